"""The centre of a sample: accuracy on the reference samples, and time."""

import functools
import os
import subprocess
import sys
import tempfile

import numpy as np
from reference_values import DIFFUSION_MEANS, space
from timing import once, peak_bytes, quick, seconds, table, warm

import symgeo as sg

FIRST_CALL = """
import time
started = time.perf_counter()
import sympy as sp, symgeo as sg
x, y, z = sp.symbols("x y z", real=True)
sphere = sg.LevelSet((x, y, z), [x**2 + y**2 + z**2 - 1])
sg.diffusion_mean(sphere, {points}, rng=0, backend="{backend}")
print(time.perf_counter() - started)
"""
SPHERE = DIFFUSION_MEANS["sphere2"]


def reference_rows(seeds):
    for name, dataset in DIFFUSION_MEANS.items():
        manifold, exact = space(name), dataset["joint"]
        call = functools.partial(sg.diffusion_mean, manifold, dataset["points"], backend="numba")
        call(rng=seeds)
        times, means = zip(
            *(once(functools.partial(call, rng=seed)) for seed in range(seeds)), strict=True
        )
        misses = [
            (
                manifold.distance(found.mean, exact["mean"]) / exact["se_mean"],
                abs(found.t - exact["t"]) / exact["se_t"],
                100 * abs(found.model_stderr / exact["se_mean"] - 1),
                100 * abs(found.t_stderr / exact["se_t"] - 1),
            )
            for found in means
        ]
        mean, t, stderr, t_stderr = np.max(misses, axis=0)
        yield (
            name,
            f"{mean:.2f}",
            f"{t:.2f}",
            f"{stderr:.1f}%",
            f"{t_stderr:.1f}%",
            seconds(np.median(times)),
        )


def first_call(backend):
    with tempfile.TemporaryDirectory() as cache:
        code = FIRST_CALL.format(points=SPHERE["points"], backend=backend)
        environment = os.environ | {"SYMGEO_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def time_rows(counts):
    sphere, points = space("sphere2"), SPHERE["points"]
    options = {"rng": 0, "backend": "numba"}
    for backend in ("auto", "numba"):
        yield (
            f'first call, empty cache, import included, `backend="{backend}"`',
            seconds(first_call(backend)),
            "",
        )
    for count in counts:
        data = sg.simulate(sphere, [0, 0, 1], 0.5, count, save="end", rng=1).end
        call = functools.partial(sg.diffusion_mean, sphere, data, **options)
        yield (
            f"mean and t of {count:,} points",
            seconds(warm(call)[0]),
            f"{peak_bytes(call) / 1e6:.0f} MB",
        )
    time, surface = once(lambda: sg.likelihood_surface(sphere, points, 0.5, **options))
    yield (
        "likelihood surface, first call",
        seconds(time),
        f"{len(surface.points):,} centres × 100 points",
    )
    for proposal in ("langevin", "uniform"):
        time, posterior = warm(
            functools.partial(sg.mean_posterior, sphere, points, 0.5, proposal=proposal, **options)
        )
        yield (
            f"posterior, {proposal} proposals",
            seconds(time),
            f"{posterior.ess['mean']:,.0f} effective draws",
        )


def main():
    small = quick(__doc__)
    seeds = 2 if small else 20
    header = ["space", "mean, in s.e.", "t, in s.e.", "s.e. of the mean", "s.e. of t", "time"]
    table(
        header,
        reference_rows(seeds),
        f"Worst miss of the exact estimates, 100 points, {seeds} seeds",
    )
    table(
        ["on the sphere", "time", ""],
        time_rows((100,) if small else (100, 1000, 10_000, 100_000)),
        "Time",
    )


if __name__ == "__main__":
    main()
