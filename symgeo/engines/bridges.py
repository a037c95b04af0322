"""Bridges and guided proposals: whole paths between two given points."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator, split, streams
from symgeo.engines.density import read_pairs
from symgeo.engines.guiding.blocks import block_size
from symgeo.engines.guiding.drawing import TRUNCATED, Drawer, Drawn
from symgeo.engines.guiding.guides import CHORD, ROUTE, Guides, arc_guides, mixture, on_grid
from symgeo.engines.guiding.legs import Legs, even_grid
from symgeo.engines.guiding.linear import LinearGuide, linear_guides
from symgeo.engines.guiding.refining import Goal, Refinement
from symgeo.engines.guiding.sampling import local_pairs
from symgeo.engines.guiding.search import find_routes
from symgeo.engines.guiding.terrain import inspect_terrain
from symgeo.errors import AccuracyWarning, SymgeoError
from symgeo.kernels import arrays
from symgeo.kernels.interface import Kernels, kernels_of
from symgeo.results.paths import Bridges, Proposals

_GOAL = Goal(noise=0.02, bias=0.005, effort=3e6, rehearse=True)
_STEPS_TO_PLOT, _DRAWS_A_BLOCK = 64, 1024


@np.errstate(all="ignore")
def bridge(
    X: Any,
    x: Any,
    y: Any,
    t: float,
    paths: int = 1,
    steps: int | None = None,
    method: str = "auto",
    *,
    rho: float = 0.5,
    iterations: int | None = None,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Bridges:
    """Independent draws of the process that starts at x and is at y at time t.

    Args:
        X: An elliptic process, or a manifold for its Brownian motion.
        x: The start. x and y broadcast.
        y: The end.
        t: The time.
        paths: The number of draws for each pair.
        steps: The number of even intervals to report. More are taken where accuracy needs them.
        method: "auto" thins guided proposals by rejection. "pcn" runs a preconditioned
            Crank-Nicolson chain for each draw (Corstanje's Algorithm 1).
        rho: That chain's correlation between the old noise and the proposed.
        iterations: Its length. The default is 40 / (1 − rho²).
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        Bridges whose `points` have shape (batch…, paths, times, point…).
    """
    problem = _Problem(kernels_of(X, backend, workers), x, y, t, paths, steps, rng, "bridge")
    options: tuple[Any, ...] = ("rejection",)
    if arrays.choice(method, "method", ("auto", "pcn")) == "pcn":
        correlation = arrays.as_floats(rho, "rho")
        if correlation.ndim or not 0 <= correlation < 1:
            raise SymgeoError(f"rho must be one number, at least 0 and below 1, not {rho}.")
        rho = float(correlation)
        default = np.ceil(min(40 / (1 - rho**2), 1e4))
        length = arrays.count(default if iterations is None else iterations, "iterations")
        options = ("crank_nicolson", rho, length)
    finer = [problem.steps * -(-plan.steps // problem.steps) for plan in problem.plans]
    guides = [
        on_grid(problem.kernels, p, even_grid(m, len(p)))
        for p, m in zip(problem.plans, finer, strict=True)
    ]
    points, _, acceptance = problem.draw(guides, options)
    return Bridges(X, problem.times, points, acceptance)


@np.errstate(all="ignore")
def guided_proposals(
    X: Any,
    x: Any,
    y: Any,
    t: float,
    paths: int = 1,
    steps: int | None = None,
    guide: str | LinearGuide = "auto",
    *,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Proposals:
    """Paths that are steered from x to y, with their weights against the true bridge.

    Args:
        X: An elliptic process, or a manifold for its Brownian motion.
        x: The start. x and y broadcast.
        y: The end.
        t: The time.
        paths: The number of paths for each pair.
        steps: The number of even steps. The default leaves a bias of about 0.005 in log p.
        guide: "geodesic" steers along the paths of least action, and "auto" mixes in a guide that
            needs none. "delyon-hu" adds the drift (y − x)/(t − s). Or pass a LinearGuide.
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        Proposals. The mean of exp(`log_weights`) estimates the transition density.
    """
    if not isinstance(guide, LinearGuide):
        arrays.choice(guide, "guide, if it is no LinearGuide,", ("auto", "geodesic", "delyon-hu"))
    kernels = kernels_of(X, backend, workers, regular=not isinstance(guide, LinearGuide))
    problem = _Problem(kernels, x, y, t, paths, steps, rng, "guided_proposals")
    guides = [
        g for plan in problem.plans for g in _guided_by(problem.kernels, plan, guide, problem.steps)
    ]
    points, log_weights, _ = problem.draw(guides, ("proposals",))
    return Proposals(X, problem.times, points, log_weights)


def _guided_by(
    kernels: Kernels, plan: Guides, guide: str | LinearGuide, steps: int
) -> Iterator[Guides]:
    legs = plan.take(np.unique(plan.leg, return_index=True)[1]).as_a(Legs)
    grid, mix = even_grid(steps, len(legs)), np.bincount(plan.leg, plan.mix)[legs.leg]
    if isinstance(guide, LinearGuide):
        yield linear_guides(kernels, legs, grid, guide)
    elif guide == "delyon-hu" or steps == 1:
        yield arc_guides(kernels, legs, grid, mix, CHORD)
    elif guide == "auto" or (plan.kind == ROUTE).all():
        yield on_grid(kernels, plan, even_grid(steps, len(plan)))
    else:
        terrain = inspect_terrain(kernels, legs, _GOAL.cut)
        for routes in find_routes(kernels, legs, terrain, _GOAL.cut).routes:
            found = mixture(kernels, routes, _GOAL.cut, defended=False)
            yield on_grid(kernels, found, even_grid(steps, len(found)))


def _plan(kernels: Kernels, rng: np.random.Generator, first: int, *pairs: Array) -> list[Guides]:
    done = Refinement(kernels, _GOAL, rng).run(*pairs)
    found = [plan.fine.take(np.isfinite(done.value[plan.fine.pair])) for plan in done.plans]
    return [guides.as_a(Guides, pair=guides.pair + first) for guides in found if len(guides)]


def plan_bridges(
    kernels: Kernels, x: Array, y: Array, t: Array, start: Array, rng: np.random.Generator
) -> list[Guides]:
    """Tuned guides for every pair, on grids that are fine enough."""
    blocks = split(len(t), block_size(kernels))
    tasks = [
        (kernels, stream, b.start, x[:, b], y[:, b], t[b], start[b])
        for b, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    plans = [guides for found in kernels.run(_plan, tasks, "guides") for guides in found]
    missing = np.setdiff1d(np.arange(len(t)), np.concatenate([[], *(plan.pair for plan in plans)]))
    if missing.size:
        ends = kernels.leave(np.stack([x[:, missing[0]], y[:, missing[0]]], axis=1)).tolist()
        raise SymgeoError(
            f"no path was found from {ends[0]} to {ends[1]}. Are they on separate components?"
        )
    return plans


def _draw(
    kernels: Kernels, guides: Guides, rng: np.random.Generator, paths: int, how: tuple[Any, ...]
) -> Drawn:
    return getattr(Drawer(kernels, guides, rng), how[0])(paths, *how[1:])


def draw_in_blocks(
    kernels: Kernels,
    mixtures: Iterable[Guides],
    paths: int,
    how: tuple[Any, ...],
    rng: np.random.Generator,
) -> Iterator[tuple[Array, slice, Drawn]]:
    """Run the `Drawer` method `how[0]`, and yield the pairs and the paths of each block with it."""
    blocks = []
    for guides in mixtures:
        pairs, position = local_pairs(guides)
        for some in split(len(pairs), max(1, _DRAWS_A_BLOCK // max(paths, 16))):
            part = guides.take((position >= some.start) & (position < some.stop))
            blocks += [(pairs[some], span, part) for span in split(paths, _DRAWS_A_BLOCK)]
    tasks = [
        (kernels, part, stream, span.stop - span.start, how)
        for (_, span, part), stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    truncated = 0.0
    for (pairs, span, _), drawn in zip(blocks, kernels.run(_draw, tasks, "bridges"), strict=True):
        truncated = max(truncated, drawn.truncated)
        yield pairs, span, drawn
    if truncated > 10 * TRUNCATED:
        warnings.warn(
            f"the guides fit these bridges poorly: about {truncated:.0%} of their law is missed.",
            AccuracyWarning,
            stacklevel=5,
        )


class _Problem:
    """The checked arguments of a call, and the guides for its pairs."""

    def __init__(
        self, kernels: Kernels, x: Any, y: Any, t: Any, paths: Any, steps: Any, rng: Any, name: str
    ) -> None:
        self.kernels, self.rng, self.paths = kernels, generator(rng), arrays.count(paths, "paths")
        steps = None if steps is None else arrays.count(steps, "steps")
        t = arrays.positive_number(t, "t")
        self.x, self.y, times, self.batch = read_pairs(kernels, x, y, t, name)
        floats = 3.0 * len(times) * self.paths * (steps or _STEPS_TO_PLOT) * kernels.size
        arrays.check_memory(floats, "Ask for fewer paths or fewer steps.")
        self.plans = plan_bridges(kernels, self.x, self.y, times, np.zeros(len(times)), self.rng)
        self.steps = steps or max([_STEPS_TO_PLOT, *(plan.steps for plan in self.plans)])
        self.times = np.linspace(0, t, self.steps + 1)

    def draw(self, mixtures: list[Guides], how: tuple[Any, ...]) -> tuple[Array, Array, float]:
        """Users' points, the log weights and the mean acceptance."""
        points = np.empty((*self.x.shape, self.paths, self.steps + 1))
        log_weights, rates = np.empty(points.shape[1:3]), []
        for pairs, span, drawn in draw_in_blocks(self.kernels, mixtures, self.paths, how, self.rng):
            points[:, pairs, span] = drawn.points[
                ..., :: (drawn.points.shape[-1] - 1) // self.steps
            ]
            log_weights[pairs, span] = drawn.log_weights
            rates.append(drawn.acceptance)
        points[..., 0], points[..., -1] = self.x[..., None], self.y[..., None]
        shape = (*self.batch, self.paths)
        points = self.kernels.leave(points.reshape(len(points), *shape, self.steps + 1))
        return points, log_weights.reshape(shape), float(np.mean(rates or [1.0]))
