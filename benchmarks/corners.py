"""Calls that are hard for one reason or another, each beside the time that it should keep within.

Times are warm and with default workers, unless a row says otherwise. Use a quiet machine.
"""

import functools
import statistics

import numpy as np
import scipy
import sympy as sp
import threads
from reference_values import DIFFUSION_MEANS, space, sphere_density
from timing import in_turn, once, quick, seconds, table, warm

import symgeo as sg
from tests.fitting_models import CASES, spiral

NORTH = [0, 0, 1.0]


def gradients(small):
    sphere, ratios, misses = sg.Sphere(2), [], []
    for t in (0.05,) if small else (0.01, 0.03, 0.05, 0.1, 0.5, 2.0):
        ends = sg.simulate(sphere, NORTH, t, 512, save="end", rng=0).end
        call = functools.partial(sg.log_density, sphere, NORTH, ends, t, rng=0, backend="numba")
        (values, _), (both, found) = in_turn(
            [call, functools.partial(call, gradients=True)], 3, 0.1
        )
        up, down = (np.log(sphere_density(ends[:, 2] + step, t)) for step in (1e-7, -1e-7))
        score = ((up - down) / 2e-7)[:, None] * ends * [1, 1, 0]
        ratios.append(both / values)
        misses.append(np.sqrt(t * ((found.grad_x - score) ** 2).sum(axis=1).mean()))
    yield (
        "Gradients over values, 512 pairs on the sphere, t from 0.01 to 2",
        f"{min(ratios):.1f}× to {max(ratios):.1f}×",
        "3×",
        f"√t × score: {max(misses):.3f} r.m.s.",
    )


def centres(small):
    dataset, ellipsoid = DIFFUSION_MEANS["ellipsoid"], space("ellipsoid")
    took, found = warm(lambda: sg.diffusion_mean(ellipsoid, dataset["points"], rng=0))
    miss = ellipsoid.distance(found.mean, dataset["joint"]["mean"]) / dataset["joint"]["se_mean"]
    yield (
        "Mean of 100 points on the ellipsoid (1, 0.8, 0.5)",
        seconds(took),
        "0.3 s",
        f"{miss:.2f} s.e.",
    )
    x = sp.symbols("x:4", real=True)
    axes = 1, 0.8, 0.7, 0.5
    solid = sg.LevelSet(x, [sum((c / a) ** 2 for c, a in zip(x, axes, strict=True)) - 1])
    for name, M, top in (
        ("(1, 0.8, 0.2)", sg.Ellipsoid(1, 0.8, 0.2), [0, 0, 0.2]),
        (f"{axes}, by bridges", solid, [0, 0, 0, 0.5]),
    )[: 1 if small else 2]:
        data = sg.simulate(M, top, 0.3, 100, save="end", rng=1).end
        took = warm(functools.partial(sg.diffusion_mean, M, data, rng=0, backend="numba"))[0]
        yield f"The same on {name}", seconds(took), "0.3 s", ""


def fits(small):
    for name, goal in (("rotations", "3 s"), ("sphere", "1 s")):
        case, times, misses = CASES[name](), [], []
        for seed in (0, 0) if small else (0, 0, 1, 2):
            path = case.path(1.0, 100 if small else 1000, seed)
            took, found = once(functools.partial(sg.fit, case.process, *path, rng=seed))
            estimates, errors, _ = case.exact(*path)
            times.append(took)
            misses.append(np.abs((list(found.params.values()) - estimates) / errors).max())
        took = seconds(statistics.median(times[1:]))
        yield f"Fit at rate × gap = 1, {name}", took, goal, f"{max(misses):.2f} s.e."


def long_gaps(small):
    for name, case in (
        ("a square-root process", CASES["square_root"]()),
        ("a plane", spiral("exponential")),
    ):
        path = case.path(2.0, 100 if small else 1000, seed=0)
        took, found = warm(functools.partial(sg.fit, case.process, *path, rng=0))
        estimates, errors, _ = case.exact(*path)
        miss = np.abs((list(found.params.values()) - estimates) / errors).max()
        yield f"Fit at rate × gap = 2, {name}", seconds(took), "", f"{miss:.2f} s.e."


def densities(small):
    t, rng = np.geomspace(0.01, 2, 512), np.random.default_rng(0)
    x, y, z = sp.symbols("x y z", real=True)
    # A declaration that no other row has, so that nothing is solved for yet.
    sphere = sg.LevelSet((x, y, z), [1 - x**2 - y**2 - z**2])
    ends = sphere.exp(NORTH, np.sqrt(t)[:, None] * rng.standard_normal((512, 3)) * [1, 1, 0])
    took, found = once(lambda: sg.log_density(sphere, NORTH, ends, t, rng=0))
    exact = np.log([sphere_density(*each) for each in zip(ends[:, 2], t, strict=True)])
    miss = f"{np.abs(found.value - exact).max():.3f} at worst"
    yield "512 densities on the sphere, t from 0.01 to 2, first call", seconds(took), "2 s", miss

    interval, size = sg.Chart([x], [[1]], domain=(x > 0) & (x < 1)), 2500
    alleles = sg.Diffusion.ito(interval, [0], sp.sqrt(x * (1 - x) / (2 * size)))
    took, found = warm(lambda: sg.log_density(alleles, 0.975, 0.975, 1380, rng=0))
    # Kimura's series, in Gegenbauer's polynomials.
    i = np.arange(1, 200)
    terms = scipy.special.eval_gegenbauer(i - 1, 1.5, -0.95) ** 2 * 4 * (2 * i + 1) / (i * (i + 1))
    exact = np.log(0.975 * 0.025 * terms @ np.exp(-i * (i + 1) * 1380 / (4 * size)))
    miss = f"{abs(np.squeeze(found.value) - exact):.3f}"
    yield "Wright–Fisher density beside an edge", seconds(took), "0.1 s", miss


def two_threads(small):
    for name, _, call in threads.calls(1 if small else 20):
        if name.startswith("fit") or "far" in name:
            sides = [functools.partial(call, backend="numba", workers=count) for count in (1, 2)]
            (alone, _), (together, _) = in_turn(sides, rounds=1 if small else 3)
            yield f"Two threads against one: {name}", f"{alone / together:.2f}×", "1.6×", ""


def euler_steps(small):
    from simulation import AXES, by_hand, jax

    paths, egg, top = 4000 if small else 20_000, sg.Ellipsoid(*AXES), [0, 0, AXES[2]]
    options = {"method": "euler", "save": "end", "rng": 0, "backend": "numba"}
    sides = [
        lambda: np.asarray(by_hand(AXES, paths, 200, 0.5, jax.random.key(0))),
        lambda: sg.simulate(egg, top, 0.5, paths, 200, **options),
    ]
    runs = [in_turn(sides, rounds=2) for _ in range(1 if small else 5)]
    ratios = [theirs / ours for (theirs, _), (ours, _) in runs]
    found = f"{min(ratios):.0f}× to {max(ratios):.0f}×"
    yield "Euler steps on an ellipsoid, against JAX, in five runs", found, "10×", ""


if __name__ == "__main__":
    small = quick(__doc__)
    sections = gradients, centres, fits, long_gaps, densities, two_threads, euler_steps
    table(
        ["Call", "Now", "Aim", "Miss"], (row for rows in sections for row in rows(small)), "Corners"
    )
