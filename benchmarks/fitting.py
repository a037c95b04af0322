"""Speed of parameter estimation, and its accuracy against exact maximum likelihood."""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from timing import once, peak_bytes, quick, ratio, seconds, table, warm

import symgeo as sg

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fitting_models import CASES, a, b, c, sigma


def values(mapping):
    return np.array(list(mapping.values()))


def dense_path(n, gap, spin):
    """A path on the sphere, from short random turns that are multiplied in blocks."""
    side = int(np.ceil(np.sqrt(n)))
    steps = np.random.default_rng(0).normal(gap * spin, np.sqrt(gap), (side * side, 3))
    turns = Rotation.from_rotvec(steps).as_matrix().reshape(side, side, 3, 3)
    for i in range(1, side):
        turns[:, i] = turns[:, i] @ turns[:, i - 1]
    path = [np.array([[0.0, 0.0, 1.0]])]
    for block in turns:
        path.append(block @ path[-1][-1])
    return np.arange(n) * gap, np.concatenate(path)[:n]


def by_hand(times, points):
    """Equation (87) of Said and Manton for the sphere, with geodesic increments."""
    x, y, gaps = points[:-1], points[1:], np.diff(times)
    axes = np.cross(x, y)
    sines = np.sqrt(np.einsum("ij,ij->i", axes, axes))
    angles = np.arctan2(sines, np.einsum("ij,ij->i", x, y))
    gram = gaps.sum() * np.eye(3) - (x.T * gaps) @ x
    return np.linalg.solve(gram, (angles / sines) @ axes)


def continuous(n):
    X = CASES["sphere"]().process.with_params({sigma: 1})
    path = dense_path(n, 0.01, np.array([0.3, -0.5, 0.8]))
    theirs, expected = warm(lambda: by_hand(*path))
    yield "by hand in NumPy", seconds(theirs), "", ""
    for workers in (1, None):
        ours, found = warm(
            lambda workers=workers: sg.fit(
                X, *path, [a, b, c], method="continuous", backend="numba", workers=workers
            )
        )
        gap = np.abs((values(found.params) - expected) / values(found.stderr)).max()
        label = "symgeo, one thread" if workers else "symgeo"
        yield label, seconds(ours), ratio(theirs, ours), f"{gap:.1e}"


def scaling(sizes):
    case = CASES["sphere"]()
    for gap, n in sizes:
        path = case.path(gap, n, seed=0)

        def call(path=path):
            return sg.fit(case.process, *path, rng=0, backend="numba")

        yield gap, f"{n:,}", seconds(warm(call)[0]), f"{peak_bytes(call) / 1e6:.0f} MB"


def accuracy(gaps, n):
    for name, make in CASES.items():
        for gap in gaps:
            case = make()
            path = case.path(gap, n, seed=0)
            estimates, errors, _ = case.exact(*path)
            took, found = once(lambda case=case, path=path: sg.fit(case.process, *path, rng=0))
            euler = sg.fit(case.process, *path, method="euler")
            misses = [np.abs((values(f.params) - estimates) / errors).max() for f in (found, euler)]
            worst = np.abs(values(found.stderr) / errors - 1).max()
            yield name, gap, f"{misses[0]:.2f}", f"{worst:.1%}", seconds(took), f"{misses[1]:.2f}"


if __name__ == "__main__":
    small = quick(__doc__)
    n = 10**5 if small else 10**6
    table(
        ["Estimator", "Time", "Speed-up", "Difference (standard errors)"],
        continuous(n),
        f"The continuous-time estimate of a rotation from {n:,} points on the sphere",
    )
    sizes = [(0.5, 1000), (0.5, 4000), (0.01, 10**4), (0.01, 10**5)]
    table(
        ["Rate × gap", "Observations", "Time", "Peak memory"],
        scaling([(0.5, 100), (0.01, 1000)] if small else sizes),
        "The default fit of 4 parameters on the sphere",
    )
    table(
        ["Model", "Rate × gap", "Worst miss", "Worst error of a standard error", "Time", "Euler"],
        accuracy([0.1] if small else [0.01, 0.1, 1.0], 200 if small else 1000),
        "The default fit against exact maximum likelihood, in standard errors",
    )
