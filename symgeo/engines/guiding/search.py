"""Find every route that carries a share of a pair's density, from many starting paths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.action import (
    Paths,
    Routes,
    first_node,
    lanes,
    node_times,
    relax,
    resample,
    stationary,
)
from symgeo.engines.guiding.legs import Legs, clock, greatest, total, working_grid
from symgeo.engines.guiding.terrain import Terrain
from symgeo.engines.resolution import MAX_STEPS
from symgeo.kernels.components import are_separate
from symgeo.kernels.interface import Kernels

_MOST_ROUTES, _HALVINGS, _WALKED_AT_ONCE = 8, 48, 2**22
# A step that turns by more is halved, and one that turns by far more passes through the surface.
_TURNING, _BROKEN = 1.0, 50.0
# For each attempt: the directions to set out in, how far in units of the reach, and the strides.
_ATTEMPTS = (
    (8, (0.3, 0.6), 24),
    (24, (0.25, 0.5, 1, 2), 96),
    (64, (0.5, 1, 2, 4, 8, 16, 32, 64), 384),
)


class Search(NamedTuple):
    routes: list[Routes]  # in groups of equal step count
    unresolved: Array  # the pairs with no route, though nothing proves their points separate


def find_routes(
    kernels: Kernels, legs: Legs, terrain: Terrain, cut: float, passes: bool = False
) -> Search:
    """Distinct routes within exp(−cut) of their pair's best. Separated pairs get none.

    With `passes`, so are the saddles between rival routes, whose mass no other guide would reach.
    """
    found: list[Routes] = []
    pending, walked = np.ones(len(legs), dtype=bool), np.zeros(len(legs), dtype=bool)
    for attempt, (directions, lengths, strides) in enumerate(_ATTEMPTS):
        reach = terrain.reach * (~terrain.simple | (attempt > 0)) * (kernels.size > 1)
        # Whole pairs go together, and few enough of them for their walks to fit in memory.
        load = np.cumsum(pending * (1 + directions * (reach > 0)) * strides * kernels.size)
        levels = np.stack([terrain.steps, greatest(legs.pair, load) // _WALKED_AT_ONCE])
        for level in np.unique(levels[:, pending], axis=1).T:
            chosen = pending & (levels == level[:, None]).all(axis=0)
            some = legs.take(chosen)
            walkers, nodes, marks = _starts(
                kernels, some, reach[chosen], directions, lengths, strides
            )
            steps = int(min(max(level[0], 4 * reach[chosen].any()) * 4**attempt, MAX_STEPS // 4))
            if len(walkers):
                paths = resample(
                    kernels, walkers, nodes, marks, working_grid(kernels, steps, walkers)
                )
                if kernels.has_drift:
                    riding = ~terrain.simple[chosen] & np.isin(some.leg, walkers.leg)
                    paths = Paths.join([paths, _along_drift(kernels, some.take(riding), steps)])
                for routes in _resolve(kernels, paths, cut):
                    found.append(_with_passes(kernels, routes, paths, cut) if passes else routes)
                walked |= np.isin(legs.pair, walkers.pair)
        for routes in found:
            pending &= ~np.isin(legs.pair, routes.pair)
        doubtful = np.flatnonzero(pending & ~walked)
        if attempt == 0 and doubtful.size:
            separate = are_separate(kernels, legs.x[:, doubtful], legs.y[:, doubtful])
            pending[doubtful] = total(legs.pair[doubtful], ~separate) > 0
        # On a line there is no other way to try.
        if kernels.size == 1 and not (pending & walked).any():
            break
        if not pending.any():
            break
    return Search(found, np.unique(legs.pair[pending]))


def regrid(kernels: Kernels, routes: Paths, grid: Array, exact: bool = False) -> Routes:
    """The same routes on another grid."""
    paths = resample(kernels, routes, routes.nodes, node_times(kernels, routes.grid), grid)
    return relax(kernels, paths, exact)


def _resolve(kernels: Kernels, paths: Paths, cut: float) -> Iterator[Routes]:
    """Relax, keep the routes that matter, and halve the steps of pairs whose routes turn fast."""
    routes = relax(kernels, paths)
    while True:
        routes = routes.take(np.isfinite(routes.log_mass) & (routes.turning < _BROKEN))
        if not len(routes):
            return
        score = routes.log_mass
        # A rough route's action is not to be trusted, so it cannot rule others out.
        trusted = np.where(routes.turning > _TURNING, -np.inf, score)
        slack = np.where(routes.turning > _TURNING, 0.3, 0.02) * np.abs(routes.action)
        kept = score + slack > greatest(routes.pair, trusted) - cut
        routes = _distinct(kernels, routes.take(kept), score[kept])
        rough = greatest(routes.pair, routes.turning) > _TURNING
        if not rough.all():
            yield routes.take(~rough)
        if not rough.any() or 4 * routes.steps > MAX_STEPS:
            return
        routes = routes.take(rough)
        routes = regrid(kernels, routes, working_grid(kernels, 2 * routes.steps, routes))


def _with_passes(kernels: Kernels, routes: Routes, starts: Paths, cut: float) -> Routes:
    """The routes, and on each leg that has several, the saddles that its starts come to rest at."""
    starts = starts.take(np.isin(starts.leg, np.flatnonzero(np.bincount(routes.leg) > 1)))
    if len(starts):
        grid = working_grid(kernels, routes.steps, starts)
        marks = node_times(kernels, starts.grid)
        starts = stationary(kernels, resample(kernels, starts, starts.nodes, marks, grid))
    if not len(starts):
        return routes
    both = Routes.join([routes, relax(kernels, starts)])
    added = np.arange(len(both)) >= len(routes)
    best = greatest(both.pair, np.where(added, -np.inf, both.log_mass))
    kept = ~added | ((both.log_mass > best - cut) & (both.turning < 2 * _TURNING))
    # The true routes rank first, so that no saddle displaces one.
    return _distinct(kernels, both.take(kept), (both.log_mass - 2 * cut * added)[kept])


def _distinct(kernels: Kernels, routes: Routes, score: Array) -> Routes:
    """The best routes of each leg that lie more than a bridge's half width from one another."""
    order = np.lexsort((-score, routes.leg))
    if (np.diff(routes.leg[order]) > 0).all():
        return routes
    places = np.unique(np.clip(np.arange(1, 4) * routes.steps // 4, 1, routes.steps - 1))
    kept = []
    for _ in range(_MOST_ROUTES):
        _, first, leader = np.unique(routes.leg[order], return_index=True, return_inverse=True)
        kept.append(order[first])
        ends = [lanes(routes.nodes[places][..., index]) for index in (order, order[first][leader])]
        squared = kernels("short_log")(x=ends[0], y=ends[1]).squared.reshape(len(places), -1)
        order = order[~(squared.max(axis=0) < kernels.speed * routes.t[order] / 8)]
        if not order.size:
            break
    return routes.take(np.sort(np.concatenate(kept)))


def _directions(kernels: Kernels, x: Array, count: int) -> Array:
    """White unit vectors at each point, as (components, points × count), in opposite pairs."""
    if kernels.dim == 2:
        angles = 0.3 + np.arange(count) * (2 * np.pi / count)
        weights = np.array([np.cos(angles), np.sin(angles)])
    else:
        weights = np.random.default_rng(0).standard_normal((kernels.dim, count // 2))
        weights = np.concatenate([weights, -weights], axis=1) / np.tile(
            np.linalg.norm(weights, axis=0), 2
        )
    return (kernels.tangent_frames(x) @ weights).transpose(1, 0, 2).reshape(kernels.components, -1)


def _starts(
    kernels: Kernels,
    legs: Legs,
    reach: Array,
    directions: int,
    lengths: tuple[float, ...],
    strides: int,
) -> tuple[Legs, Array, Array]:
    """Walks to y: straight there, and where `reach` is positive also after setting out aside.

    Returns the legs of the unbroken ones, their nodes, and the share of the length up to each.
    """
    bent = np.flatnonzero(reach > 0)
    index = np.concatenate([np.arange(len(legs)), np.repeat(bent, directions)])
    w = np.zeros((kernels.components, len(index)))
    if bent.size:
        distances = np.outer(reach[bent], np.resize(lengths, directions)).ravel()
        w[:, len(legs) :] = _directions(kernels, legs.x[:, bent], directions) * distances
    legs, outward = legs.take(index), strides // 3
    setting_out = (np.arange(strides) < outward)[:, None] & w.any(axis=0)
    share = np.where(setting_out, 0, 1 / np.arange(strides, 0, -1)[:, None])
    walked = kernels("walk").scan(
        strides, record=("x",), x=legs.x, aim=legs.y, w=w, share=share, stride=setting_out / outward
    )
    nodes = np.concatenate([legs.x[None], walked.history.x[:-1], legs.y[None]])
    here, there = lanes(nodes[:-1]), lanes(nodes[1:])
    steps = kernels("short_log")(x=here, y=there)
    good = np.isfinite(steps.squared) & (steps.turning < _BROKEN) & kernels.is_valid(there)
    sharp = np.flatnonzero(good & (steps.turning > 2))
    good[sharp] = ~_is_singular(kernels, here[:, sharp], there[:, sharp])
    good = good.reshape(strides, -1).all(axis=0)
    covered = np.cumsum(np.sqrt(steps.squared.reshape(strides, -1)[:, good]) + 1e-100, axis=0)
    marks = np.concatenate([np.zeros((1, good.sum())), covered / covered[-1]])
    return legs.take(good), nodes[..., good], marks


def _is_singular(kernels: Kernels, x: Array, y: Array) -> Array:
    """Whether a step crosses a place where the metric is infinite: halving never tames it."""
    active, still, singular = (
        np.arange(x.shape[1]),
        np.zeros(kernels.components),
        np.zeros(x.shape[1], dtype=bool),
    )
    for _ in range(_HALVINGS if active.size else 0):
        middle = kernels("walk")(x=x, aim=y, w=still, share=0.5, stride=0).x
        halves = kernels("short_log")(x=np.hstack([x, middle]), y=np.hstack([middle, y]))
        first, second = np.nan_to_num(halves.turning, nan=np.inf).reshape(2, -1)
        x, y, wild = (
            np.where(first > second, x, middle),
            np.where(first > second, middle, y),
            np.maximum(first, second) > 1,
        )
        x, y, active = x[:, wild], y[:, wild], active[wild]
        if not active.size:
            break
    singular[active] = True
    return singular


def _durations_back(legs: Legs, grid: Array) -> Array:
    return -clock(grid)[::-1, 2] * legs.t


def flow_back(kernels: Kernels, legs: Legs, grid: Array) -> Array:
    """The path of the drift that ends at y."""
    steps = len(grid) - 1
    if not kernels.has_drift:
        return np.repeat(legs.y[None], steps + 1, axis=0)
    durations = _durations_back(legs, grid)
    flowed = kernels("flow").scan(
        steps, record=("x",), x=legs.y, time=legs.start + legs.t, duration=durations
    )
    return np.concatenate([flowed.history.x[::-1], legs.y[None]])


def growth_back(kernels: Kernels, legs: Legs, grid: Array, nodes: Array) -> Array:
    """The log growth of volumes back from y, along the nodes that `flow_back` gave."""
    times, durations = legs.start + legs.t * node_times(kernels, grid), _durations_back(legs, grid)
    rates = kernels("divergence")(x=lanes(nodes), time=times.ravel()).value.reshape(grid.shape)
    growth = np.cumsum((rates[1:] + rates[:-1])[::-1] / 2 * durations, axis=0)[::-1]
    return np.concatenate([growth, np.zeros((1, len(legs)))])


def _along_drift(kernels: Kernels, legs: Legs, steps: int) -> Paths:
    """Paths that ride the drift, and meanwhile close the gap to its path that ends at y."""
    grid = working_grid(kernels, steps, legs)
    aims = flow_back(kernels, legs, grid)
    h, time, back = clock(grid).transpose(1, 0, 2)
    x = first_node(kernels, legs.x, legs.start, legs.t * h[0] / 2)
    nodes, still = [x], np.zeros(kernels.components)
    for k in range(steps - 1):
        x = kernels("walk")(x=x, aim=aims[k], w=still, share=h[k] / (1 - grid[k]), stride=0).x
        x = kernels("flow")(x=x, time=legs.start + legs.t * time[k], duration=legs.t * back[k]).x
        nodes.append(x)
    return legs.as_a(Paths, grid=grid, nodes=np.array([*nodes, legs.y]))
