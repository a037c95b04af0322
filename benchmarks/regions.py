"""Do 95% regions cover, and does the two-sample test hold its level? A simulation study."""

import warnings

import numpy as np
import sympy as sp
from scipy.spatial.transform import Rotation
from timing import quick, table

import symgeo as sg

SIZE = 50


def brownian(manifold, centre, t):
    return lambda rng, n: sg.simulate(manifold, centre, t, n, save="end", rng=rng).end


def streak(rng, n):
    """Long-tailed along one axis and narrow along the other. Symmetry fixes its centre."""
    v = np.c_[0.35 * rng.standard_t(5, n), rng.uniform(-0.25, 0.25, n), np.zeros(n)]
    return sg.Sphere(2).exp([0, 0, 1], v)


def wobble(rng, n):
    return Rotation.from_rotvec(rng.laplace(0, [0.4, 0.2, 0.1], (n, 3))).as_matrix()


def rows(samples):
    sphere, torus, rotations = sg.Sphere(2), sg.Torus(2, 1), sg.SO(3)
    for name, manifold, centre, draw in (
        ("sphere, t = 0.5", sphere, [0, 0, 1], brownian(sphere, [0, 0, 1], 0.5)),
        ("torus, t = 0.5", torus, [0.5, 1], brownian(torus, [0.5, 1], 0.5)),
        ("SO(3), t = 0.4", rotations, np.eye(3), brownian(rotations, np.eye(3), 0.4)),
        ("sphere, a long-tailed streak", sphere, [0, 0, 1], streak),
        ("SO(3), uneven Laplace turns", rotations, np.eye(3), wobble),
    ):
        rng = np.random.default_rng(0)
        means = [sg.diffusion_mean(manifold, draw(rng, SIZE), rng=rng) for _ in range(samples)]
        others = [
            sg.diffusion_mean(manifold, draw(rng, SIZE // 2), rng=rng) for _ in range(samples)
        ]
        covered = np.mean([mean.region(0.95).contains(centre) for mean in means])
        rejected = np.mean(
            [sg.compare_means(a, b).pvalue < 0.05 for a, b in zip(means, others, strict=True)]
        )
        yield name, f"{covered:.1%}", f"{rejected:.1%}"


def interval_rows(samples):
    x, m = sp.symbols("x m", real=True)
    k, s = sp.symbols("k s", positive=True)
    line, sphere, times = sg.Chart([x], [[1]]), sg.Sphere(2), 0.3 * np.arange(11)
    turn = [-m * sphere.coords[1], m * sphere.coords[0], 0]
    for name, X, start in (
        ("drift and noise on a line", sg.Diffusion(line, [m], scale=s, params={m: 1, s: 1}), 0),
        ("a spring", sg.Diffusion(line, [-k * x], scale=s, params={k: 1, s: 1}), 3),
        ("a turning sphere", sg.Diffusion(sphere, turn, scale=s, params={m: 1, s: 0.3}), [1, 0, 0]),
    ):
        paths = sg.simulate(X, start, times, samples, rng=0).points
        with warnings.catch_warnings(action="ignore", category=sg.AccuracyWarning):
            fits = [sg.fit(X, times, path, rng=0) for path in paths]
        row = [name]
        for method in ("wald", "profile"):
            ends = np.array([list(fit.intervals(method=method).values()) for fit in fits])
            truth = [X.params[symbol] for symbol in fits[0].params]
            covered = ((ends[..., 0] < truth) & (truth < ends[..., 1])).mean(axis=0)
            row.append(", ".join(f"{share:.1%}" for share in covered))
        yield row


def main():
    samples = 10 if quick(__doc__) else 400
    error = np.sqrt(0.95 * 0.05 / samples)
    title = f"{samples} samples of {SIZE} points (standard error {error:.1%})"
    table(
        ["data", "95% regions that cover", f"false rejections at 5%, against {SIZE // 2} points"],
        rows(samples),
        title,
    )
    title = f"95% intervals that cover, in {samples} fits to 10 transitions"
    table(["model", "Wald", "profile"], interval_rows(samples), title)


if __name__ == "__main__":
    main()
