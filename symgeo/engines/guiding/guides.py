"""Mixtures of guides: for each leg, its routes and perhaps the arc."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.action import Paths, Routes, lanes, stacked
from symgeo.engines.guiding.legs import Legs, clock, greatest, total
from symgeo.engines.guiding.search import flow_back, growth_back, regrid
from symgeo.kernels.interface import Kernels

KINDS = ("route", "arc", "against", "chord", "linear")
ROUTE, ARC, AGAINST, CHORD, LINEAR = range(5)
_MEMORY = 2.5


@dataclass(frozen=True)
class Guides(Paths):
    """One guide in each column. Its tables hold for any t and any size of noise."""

    kind: Array
    mix: Array  # the guide's share of its pair's paths
    share: Array  # (steps − 1, guides): the share of its variance that each step gives up
    pull: Array  # (steps − 1, components, guides): the plain step from the node
    gain: Array  # (steps − 1, components, components, guides): its change with the deviation

    def mixed(self, mix: Array) -> Guides:
        return replace(self, mix=mix / total(self.pair, mix))


def even_shares(grid: Array) -> Array:
    """The shares of a Brownian bridge: each step's length over the time that is left."""
    return (np.diff(grid, axis=0) / (1 - grid[:-1]))[:-1]


def route_guides(kernels: Kernels, routes: Routes, mix: Array) -> Guides:
    variances = (np.diff(routes.grid, axis=0) * routes.t * kernels.speed)[:-1]
    white = lanes(-routes.slope[:-1] * variances[:, None])
    gain = -routes.curvature[:-1] * variances[:, None, None]
    if any(kernels.reach):
        # The action's barrier only keeps a route inside. Guides feel edges in their own way.
        _, time, back = clock(routes.grid)[:-1].transpose(1, 0, 2) * routes.t
        ahead = kernels("flow")(
            x=lanes(routes.nodes[1:-1]),
            time=(routes.start + time + back).ravel(),
            duration=-back.ravel(),
        ).x
        white = np.nan_to_num(kernels("short_log")(x=lanes(routes.nodes[:-2]), y=ahead).white)
        gain = -even_shares(routes.grid)[:, None, None] * np.eye(kernels.components)[..., None]
    pull = kernels("whitening")(x=lanes(routes.nodes[:-2]), v=white).plain
    # One variance serves all directions, and too narrow a one gives weights a heavy tail.
    most = (1 + even_shares(routes.grid)) / 2
    share = np.clip(-np.einsum("siip->sp", gain) / kernels.dim, -0.5, np.maximum(most, 0.7))
    kind = np.full(len(routes), ROUTE)
    return routes.as_a(
        Guides, kind=kind, mix=mix, share=share, pull=stacked(pull, len(routes)), gain=gain
    )


def arc_guides(kernels: Kernels, legs: Legs, grid: Array, mix: Array, kind: int = ARC) -> Guides:
    """Guides that need no route. The arc aims at where the drift would carry a point onto y."""
    aims, share = np.repeat(legs.y[None], len(grid), axis=0), even_shares(grid)
    if kind == ARC and kernels.has_drift:
        flowed = flow_back(kernels, legs, grid)
        growth = growth_back(kernels, legs, grid, flowed)
        # A drift that contracts makes later noise count for more, and so weakens the pull.
        h, scale = np.diff(grid, axis=0), np.exp(np.clip(-2 * growth[:-1] / kernels.dim, -600, 600))
        share = np.minimum(
            (h * scale / np.cumsum((h * scale)[::-1], axis=0)[::-1])[:-1], (1 + share) / 2
        )
        good = kernels.is_valid(lanes(flowed)).reshape(grid.shape) & np.isfinite(growth)
        aims, share = np.where(good[:, None], flowed, aims), np.where(good[:-2], share, 0)
    if kind == AGAINST:
        aims[:] = flow_back(kernels, legs, grid)[-2]
        # Until the drift's memory reaches the end, a bridge is the free process.
        w, probe = np.arange(1, kernels.components + 1), kernels("roughness")
        rate = np.fmin(
            *(probe(x=x, w=w, time=legs.start + legs.t).stretch for x in (legs.x, legs.y))
        )
        share = np.where(((1 - grid[2:]) * legs.t * rate > _MEMORY), 0, share)
    k, (steps, count) = kernels.components, share.shape
    return legs.as_a(
        Guides,
        grid=grid,
        nodes=aims,
        kind=np.full(count, kind),
        mix=mix,
        share=share,
        pull=np.zeros((steps, k, count)),
        gain=np.zeros((steps, k, k, count)),
    )


def mixture(kernels: Kernels, routes: Routes, cut: float, defended: bool = True) -> Guides:
    """The routes that matter and, if they are `defended`, arcs with half the paths."""
    mass = routes.log_mass - greatest(routes.pair, routes.log_mass)
    kept = mass > -cut - 0.02 * np.abs(routes.action)
    routes = routes.take(kept)
    # Laplace's estimate is rough, so the lesser routes get more than it gives them.
    mix = np.exp(0.6 * mass[kept]) + 0.02
    parts = [route_guides(kernels, routes, mix)]
    if defended:
        first = np.unique(routes.leg, return_index=True)[1]
        arcs = routes.take(first)
        kinds = (ARC, AGAINST) if kernels.has_drift else (ARC,)
        each = total(routes.leg, mix)[first] / len(kinds)
        parts += [arc_guides(kernels, arcs, arcs.grid, each, kind) for kind in kinds]
    guides = Guides.join(parts)
    return guides.mixed(guides.mix)


def on_grid(kernels: Kernels, guides: Guides, grid: Array) -> Guides:
    """The same guides, in the same order, on another grid."""
    parts, order = [], []
    for kind in np.unique(guides.kind):
        index = np.flatnonzero(guides.kind == kind)
        some = guides.take(index)
        if kind == ROUTE:
            routes = regrid(kernels, some, grid[:, index])
            parts.append(route_guides(kernels, routes, some.mix))
        else:
            parts.append(arc_guides(kernels, some, grid[:, index], some.mix, kind))
        order.append(index)
    return (
        Guides.join(parts).take(np.argsort(np.concatenate(order))) if len(parts) > 1 else parts[0]
    )
