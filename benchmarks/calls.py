"""Every public call, on manifolds that nothing was tuned to.

"Cold" is the first call at the usual size with default options, in a fresh process with an empty
cache. "Compiling" is the first compiled call in a process that has run the rows above. The rest
are warm, at size 1 (or the least that makes sense), the usual size n and 10 n. A size is left out
where the one before it took too long. Memory is the peak at the largest compiled size.
"""

import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.stats
import sympy as sp
from timing import once, peak_bytes, quick, seconds, table

import symgeo as sg

x, y, z, pull = sp.symbols("x y z pull", real=True)
T, TOO_LONG = 0.2, 0.25
RING = 2 + sp.cos(y) * 0.7

# How to declare each, a point on it, and a function on it.
MANIFOLDS = {
    "a rounded cube, as a level set": (
        lambda: sg.LevelSet((x, y, z), [x**4 + y**4 + z**4 + x**2 + y**2 + z**2 - 2]),
        [0, 0, 1],
        -z,
    ),
    "a warped ring, as an embedding": (
        lambda: sg.Embedding(
            (x, y), [RING * sp.cos(x), RING * sp.sin(x), sp.sin(y) + sp.cos(x) / 2]
        ),
        [1.0, 0.5],
        -sp.cos(x),
    ),
}


class Problem:
    """A manifold, a process on it, and the data that the calls take."""

    def __init__(self, name, data=None):
        declare, self.start, self.f = MANIFOLDS[name]
        self.M = M = declare()
        self.X = sg.Diffusion(M, potential=pull * self.f, params={pull: 1.0})
        if data is None:
            ends = sg.simulate(M, self.start, T, 10_000, save="end", rng=0, backend="numpy").end
            path = sg.simulate(self.X, self.start, np.arange(2001) * T / 2, rng=0, backend="numpy")
            vectors = M.log(self.start, ends[:1000], backend="numpy")
            data = np.tile(ends, (10, 1)), np.tile(vectors, (10, 1)), path.times, path.points[0]
        self.data = self.points, self.vectors, self.times, self.path = data


class Call(NamedTuple):
    unit: str
    usual: int
    run: Callable  # of a problem, a size and the options
    least: int = 1


def quantity(name, of="M", given=lambda p: None):
    def run(p, n, backend, **_):
        found = getattr(getattr(p, of), name)
        return (found if given(p) is None else found(given(p)))(p.points[:n], backend=backend)

    return Call("points", 10_000, run)


def operation(run, usual=100):
    return Call("pairs", usual, lambda p, n, backend, **_: run(p, n, backend=backend))


def compare_means(p, n, **options):
    samples = p.points[:n], p.points[n : 2 * n]
    return sg.compare_means(*(sg.diffusion_mean(p.M, data, T, **options) for data in samples))


OF_MANIFOLDS = (
    "metric inverse_metric volume_element christoffel riemann ricci scalar_curvature "
    "projection laplace_beltrami_drift"
)
OF_PROCESSES = (
    "ito_drift stratonovich_drift ito_correction diffusion_matrix induced_metric intrinsic_drift "
    "le_jan_watanabe"
)
PRIOR = {"pull": scipy.stats.norm(0, 3)}
CALLS = {
    **{name: quantity(name) for name in OF_MANIFOLDS.split()},
    **{name: quantity(name, "M", lambda p: p.f) for name in ("grad", "laplacian", "hessian")},
    "div": quantity("div", "M", lambda p: p.M.grad(p.f).expr),
    **{name: quantity(name, "X") for name in OF_PROCESSES.split()},
    **{name: quantity(name, "X", lambda p: p.f) for name in ("generator", "adjoint")},
    "exp": operation(lambda p, n, **o: p.M.exp(p.start, p.vectors[:n], **o), 1000),
    "log": operation(lambda p, n, **o: p.M.log(p.start, p.points[:n], **o)),
    "distance": operation(lambda p, n, **o: p.M.distance(p.start, p.points[:n], **o)),
    "geodesic": operation(lambda p, n, **o: p.M.geodesic(p.start, p.points[:n], [0.3, 0.6], **o)),
    "transport": operation(
        lambda p, n, **o: p.M.transport(p.start, p.points[:n], p.vectors[0], **o)
    ),
    "simulate": Call(
        "paths", 10_000, lambda p, n, **o: sg.simulate(p.X, p.start, T, n, save="end", **o)
    ),
    "bridge": Call("paths", 100, lambda p, n, **o: sg.bridge(p.M, p.start, p.points[0], T, n, **o)),
    "guided_proposals": Call(
        "paths", 1000, lambda p, n, **o: sg.guided_proposals(p.M, p.start, p.points[0], T, n, **o)
    ),
    "impute": Call(
        "gaps",
        20,
        lambda p, n, **o: sg.impute(
            p.X, p.times[: n + 1], p.path[: n + 1], p.times[:n] + T / 4, **o
        ),
    ),
    "log_density": Call(
        "pairs", 100, lambda p, n, **o: sg.log_density(p.M, p.start, p.points[:n], T, **o)
    ),
    "frechet_mean": Call("points", 100, lambda p, n, **o: sg.frechet_mean(p.M, p.points[:n], **o)),
    "diffusion_mean": Call(
        "points", 100, lambda p, n, **o: sg.diffusion_mean(p.M, p.points[:n], **o), least=5
    ),
    "compare_means, with both means": Call("points", 100, compare_means, least=5),
    "likelihood_surface": Call(
        "centres",
        20,
        lambda p, n, **o: sg.likelihood_surface(p.M, p.points[:30], T, p.points[-n:], **o),
    ),
    "mean_posterior": Call(
        "draws",
        100,
        lambda p, n, **o: sg.mean_posterior(p.M, p.points[:30], T, n, warmup=50, **o),
        least=10,
    ),
    "fit": Call(
        "intervals",
        200,
        lambda p, n, **o: sg.fit(p.X, p.times[: n + 1], p.path[: n + 1], **o),
        least=10,
    ),
    "parameter_posterior": Call(
        "draws",
        100,
        lambda p, n, **o: sg.parameter_posterior(p.X, p.times[:50], p.path[:50], PRIOR, n, **o),
        least=10,
    ),
    "fisher_information": Call("", 1, lambda p, n, **o: sg.fisher_information(p.X, **o)),
}


def cold(manifold, name, data):
    warnings.simplefilter("ignore", sg.AccuracyWarning)
    with tempfile.TemporaryDirectory() as os.environ["SYMGEO_CACHE_DIR"]:
        if name is None:
            return once(MANIFOLDS[manifold][0])[0]
        problem, call = Problem(manifold, data), CALLS[name]
        return once(lambda: call.run(problem, call.usual, backend="auto", rng=0))[0]


def in_a_fresh_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return seconds(process.submit(cold, *arguments).result())


def best(call):
    """The least of a few timings, of which the first may include deriving or compiling."""
    times = [once(call)[0], once(call)[0]]
    while sum(times[1:]) < 0.03:
        times.append(once(call)[0])
    return min(times)


def row(manifold, problem, name, small):
    call, cells = CALLS[name], []
    sizes = [call.least, call.usual, 10 * call.usual][: 1 if call.usual == 1 else 3 - small]

    def at(size, backend):
        return lambda: call.run(problem, size, backend=backend, rng=0)

    for backend in ("numpy", "numba"):
        if backend == "numba":
            cells.append(seconds(once(at(sizes[0], backend))[0]))
        times = []
        for size in sizes:
            if not times or times[-1] < TOO_LONG:
                times.append(best(at(size, backend)))
        cells += [*map(seconds, times), *["—"] * (3 - len(times))]
    memory = f"{peak_bytes(at(sizes[len(times) - 1], 'numba')) / 1e6:.1f} MB"
    usual = f"{call.usual:,} {call.unit}" if call.unit else ""
    return f"`{name}`", usual, in_a_fresh_process(manifold, name, problem.data), *cells, memory


def rows(manifold, small):
    problem = Problem(manifold)
    declaring = seconds(best(MANIFOLDS[manifold][0]))
    yield "declaring", "", in_a_fresh_process(manifold, None, None), declaring, *[""] * 7
    for name in CALLS:
        yield row(manifold, problem, name, small)


if __name__ == "__main__":
    small = quick(__doc__)
    warnings.simplefilter("ignore", sg.AccuracyWarning)
    multiprocessing.set_forkserver_preload(["symgeo", "scipy.stats"])
    header = ["Call", "n", "Cold", "NumPy, 1", "n", "10 n", "Compiling", "Numba, 1", "n", "10 n"]
    with tempfile.TemporaryDirectory() as os.environ["SYMGEO_CACHE_DIR"]:
        for manifold in list(MANIFOLDS)[: 1 if small else None]:
            table([*header, "Memory"], rows(manifold, small), f"Every call on {manifold}")
