"""Christoffel symbols and Ricci tensor, beside plain SymPy and, if it is installed, EinsteinPy.

Deriving is timed in a fresh process with an empty cache, from the declaration to the values at one
point. Evaluating is timed warm, and every side returns both tensors in full.
"""

import importlib.util
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import sympy as sp
from timing import once, quick, ratio, seconds, table, warm

import symgeo as sg

u, v, p, q, r = sp.symbols("u v p q r", real=True)
CASES = ("torus", "ellipsoid in angles", "SPD(2)")


def position(case):
    if case == "torus":
        return [(2 + sp.cos(v)) * sp.cos(u), (2 + sp.cos(v)) * sp.sin(u), sp.sin(v)]
    return [sp.cos(u) * sp.sin(v), sp.sin(u) * sp.sin(v) * 4 / 5, sp.cos(v) / 2]


def peer_metric(case):
    if case != "SPD(2)":
        jacobian = sp.Matrix(position(case)).jacobian([u, v])
        return (u, v), jacobian.T * jacobian
    P = sp.Matrix([[p, q], [q, r]])
    turned = [P.adjugate() / P.det() * P.diff(c) for c in (p, q, r)]
    return (p, q, r), sp.Matrix(3, 3, lambda i, j: (turned[i] * turned[j]).trace())


def points(case, count):
    rng = np.random.default_rng(0)
    if case != "SPD(2)":
        return rng.uniform(0.2, 2.9, (count, 2))
    a, c = rng.uniform(1, 2, (2, count))
    b = rng.uniform(-0.5, 0.5, count)
    return np.stack([a, b, b, c], axis=1).reshape(count, 2, 2)


def lambdified(coords, christoffel, ricci):
    n = len(coords)
    function = sp.lambdify(coords, [*christoffel, *ricci], cse=True)

    def evaluate(x):
        columns = x.T if n == 2 else (x[:, 0, 0], x[:, 0, 1], x[:, 1, 1])
        rows = np.array(np.broadcast_arrays(*function(*columns), columns[0])[:-1])
        return rows[: n**3].T.reshape(-1, n, n, n), rows[n**3 :].T.reshape(-1, n, n)

    return evaluate


def plain_sympy(case, tidy=lambda matrix: matrix):
    """The textbook formulas with no simplification, which is SymPy's quickest way to derive."""
    x, g = peer_metric(case)
    g, n = tidy(g), range(len(x))
    inverse = tidy(g.adjugate(method="laplace") / g.det(method="laplace"))
    gamma = {
        (k, i, j): sum(
            inverse[k, m] * (g[m, i].diff(x[j]) + g[m, j].diff(x[i]) - g[i, j].diff(x[m])) / 2
            for m in n
        )
        for k, i, j in itertools.product(n, repeat=3)
    }
    ricci = [
        sum(gamma[k, i, j].diff(x[k]) - gamma[k, k, i].diff(x[j]) for k in n)
        + sum(
            gamma[k, k, m] * gamma[m, i, j] - gamma[k, j, m] * gamma[m, k, i] for k in n for m in n
        )
        for i, j in itertools.product(n, repeat=2)
    ]
    return lambdified(x, gamma.values(), ricci)


def tidy_sympy(case):
    """With the metric and its inverse simplified first, which is quicker to evaluate."""
    return plain_sympy(case, sp.simplify)


def einstein(case):
    from einsteinpy.symbolic import ChristoffelSymbols, MetricTensor, RicciTensor

    x, g = peer_metric(case)
    symbols = ChristoffelSymbols.from_metric(MetricTensor(g.tolist(), x))
    ricci = RicciTensor.from_christoffels(symbols)
    return lambdified(x, *(sp.flatten(t.tensor().tolist()) for t in (symbols, ricci)))


def symgeo(case, backend="numpy"):
    M = sg.SPD(2) if case == "SPD(2)" else sg.Embedding((u, v), position(case))
    return lambda x: (M.christoffel(x, backend=backend), M.ricci(x, backend=backend))


def derive_cold(side, case):
    with tempfile.TemporaryDirectory() as os.environ["SYMGEO_CACHE_DIR"]:
        x = points(case, 1)
        return once(lambda: side(case)(x))[0]


def deriving():
    for case in CASES:
        times = []
        for side in (plain_sympy, tidy_sympy, symgeo):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                times.append(fresh.submit(derive_cold, side, case).result())
        yield case, *map(seconds, times), ratio(min(times[:2]), times[2])


def evaluating(count, peers):
    for case in CASES:
        x = points(case, count)
        sides = [peer(case) for peer in peers] + [symgeo(case), symgeo(case, "numba")]
        times, expected = [], sides[0](x[:100])
        for side in sides:
            elapsed, found = warm(lambda side=side, x=x: side(x))
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_allclose(ours[:100], theirs, rtol=1e-8, atol=1e-9)
            times.append(elapsed)
        *theirs, on_numpy, compiled = times
        yield (
            case,
            *map(seconds, times),
            ratio(min(theirs[:2]), on_numpy),
            ratio(min(theirs), compiled),
        )


if __name__ == "__main__":
    small = quick(__doc__)
    count, peers = (
        10**5 if small else 10**6,
        {"SymPy": plain_sympy, "SymPy, simplified": tidy_sympy},
    )
    header = ["Case", *peers, "symgeo", "Against the faster"]
    table(header, deriving(), "Deriving Christoffel and Ricci")
    if not small and importlib.util.find_spec("einsteinpy"):
        peers["EinsteinPy"] = einstein
    ours = ["symgeo, NumPy", "symgeo, Numba", "NumPy against SymPy", "Numba against the fastest"]
    title = f"Evaluating both at {count:,} points"
    table(["Case", *peers, *ours], evaluating(count, peers.values()), title)
