"""Bridges with their noise, steps and guides held fixed: a smooth stand-in for the likelihood."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split, streams
from symgeo.engines.guiding.blocks import wide_blocks
from symgeo.engines.guiding.guides import ROUTE, Guides, arc_guides, on_grid
from symgeo.engines.guiding.images import list_legs
from symgeo.engines.guiding.legs import Legs, working_grid
from symgeo.engines.guiding.refining import Goal, Plan, Refinement
from symgeo.engines.guiding.sampling import allocate, lanes_at_once, local_pairs
from symgeo.engines.guiding.smoothing import prefer_arcs, reaimed
from symgeo.engines.guiding.terrain import inspect_terrain
from symgeo.engines.guiding.weights import Weigher, antithetic, coarsened
from symgeo.engines.resolution import MAX_STEPS
from symgeo.kernels.interface import Kernels

_PILOT, _EFFORT = 16, 1e6
# The guides of all blocks are kept anyway, and each block adds a few short batches of hard pairs.
_WIDER = 8
_ROAMING_VARIANCE = 0.1
# Beyond this many numbers, noise is drawn again from its seed rather than kept.
_KEPT_NOISE = 2**24


@dataclass
class _Batch:
    """Pairs with one step count, few enough to run at once."""

    pairs: Array
    weighers: list[Weigher]  # the fine grid, and the coarse one if it is used
    mix: Array
    columns: Array
    owner: Array  # the position in `pairs` of each lane's pair
    order: Array  # the lanes, sorted by pair
    seed: int
    noise: list[Array] | None = None

    def draw(self, kernels: Kernels, rng: np.random.Generator, *variants: int) -> Array:
        steps = self.weighers[0].guides.steps
        units = len(self.columns) if steps == 1 else len(self.columns) // 2
        return kernels.normal(rng, steps - 1, kernels.components, *variants, units)

    def expand(self, draws: Array) -> list[Array]:
        """The noise of each grid's lanes, from the fine grid's independent draws."""
        if not len(draws):
            return [draws]
        grids = [draws]
        if len(self.weighers) > 1:
            flat = coarsened(
                draws.reshape(*draws.shape[:2], -1), self.weighers[0].guides.grid[:, 0]
            )
            grids.append(flat.reshape(len(flat), *draws.shape[1:]))
        return [antithetic(grid) for grid in grids]

    def frozen_noise(self, kernels: Kernels, copy: int = 0) -> list[Array]:
        if self.noise and not copy:
            return self.noise
        return self.expand(self.draw(kernels, np.random.default_rng(self.seed + copy), 1))

    def log_means(self, log_weights: Array, trim: bool) -> Array:
        """(variants, lanes) to (variants, pairs). `trim` caps a lone weight far above the rest."""
        owner, counts = self.owner[self.order], np.bincount(self.owner)
        starts, ordered = np.cumsum(counts) - counts, log_weights.take(self.order, axis=1)
        peak = np.maximum(np.maximum.reduceat(ordered, starts, axis=1), -1e300)
        sums = np.add.reduceat(np.exp(ordered - peak.take(owner, axis=1)), starts, axis=1)
        if self.weighers[0].guides.steps == 1:
            return peak + np.log(sums)
        if trim:
            rest = np.maximum(sums - 1, 1e-6 * sums)
            sums = rest + np.minimum(1, rest / (counts - 1) * (8 + np.sqrt(counts)))
        return peak + np.log(sums / counts)


def _batches(
    kernels: Kernels, plans: Sequence[Plan], extrapolate: bool, rng: np.random.Generator
) -> list[_Batch]:
    batches = []
    by_steps = sorted(plans, key=lambda plan: plan.fine.steps)
    for steps, group in itertools.groupby(by_steps, key=lambda plan: plan.fine.steps):
        fines, coarses, needs = zip(*group, strict=True)
        fine = Guides.join(fines)
        grids = [fine, Guides.join(coarses)] if extrapolate and steps > 1 else [fine]
        pairs, position = local_pairs(fine)
        repeats, mix = np.ones(len(fine), dtype=int), np.ones(len(fine))
        if steps > 1:
            order = np.argsort(np.concatenate([local_pairs(part)[0] for part in fines]))
            counts, mix = allocate(fine, np.concatenate(needs)[order])
            repeats = 2 * counts
        filled = np.cumsum(np.bincount(position, repeats)) // (2 * lanes_at_once(kernels, steps))
        for part in np.unique(filled):
            own = np.flatnonzero(filled[position] == part)
            own = own[np.argsort(fine.kind[own], kind="stable")]
            columns = np.repeat(np.arange(len(own)), repeats[own])
            owner = np.unique(position[own], return_inverse=True)[1][columns]
            weighers = [Weigher(grid.take(own)) for grid in grids]
            lanes, seed = np.argsort(owner, kind="stable"), int(rng.integers(2**63))
            batches.append(
                _Batch(pairs[filled == part], weighers, mix[own], columns, owner, lanes, seed)
            )
    return batches


def _roaming_plans(
    kernels: Kernels, goal: Goal, roam: tuple[float, float], *pairs: Array
) -> list[Plan]:
    """Arcs, which suit any start, to every image that a start within reach could need."""
    x, y, t, start = pairs
    spreads, stretch = roam
    legs = list_legs(kernels, x, y, t * stretch, start, (np.sqrt(goal.cut) + spreads) ** 2)
    steps = max(8, 2 * int(np.median(inspect_terrain(kernels, legs, goal.cut).steps)))
    legs, mix = legs.as_a(Legs, t=t[legs.pair]), np.ones(len(legs))
    fine, coarse = (
        arc_guides(kernels, legs, working_grid(kernels, m, legs), mix).mixed(mix)
        for m in (steps, steps // 2)
    )
    return [Plan(fine, coarse, np.full(len(t), _ROAMING_VARIANCE / goal.noise**2))]


def _with_steps(kernels: Kernels, plan: Plan, least: int) -> Plan:
    while 1 < plan.fine.steps < least:
        grid = working_grid(kernels, 2 * plan.fine.steps, plan.fine)
        plan = Plan(on_grid(kernels, plan.fine, grid), plan.fine, plan.units)
    return plan


class _Design(NamedTuple):
    goal: Goal
    extrapolate: bool
    roam: tuple[float, float] | None
    least_steps: int
    smooth: bool


def _plan_block(
    kernels: Kernels, design: _Design, rng: np.random.Generator, first: int, *pairs: Array
) -> tuple[list[_Batch], Array]:
    goal = design.goal
    if design.roam:
        plans, error = (
            _roaming_plans(kernels, goal, design.roam, *pairs),
            np.full(len(pairs[2]), goal.noise),
        )
    else:
        done = Refinement(kernels, goal, rng).run(*pairs)
        plans, error = done.plans, np.where(np.isfinite(done.value), done.foreseen_error, np.inf)
        if design.smooth:
            plans = [part for plan in plans for part in prefer_arcs(done, plan)]
        # Only the sum's error counts, and that is least when paths go by standard deviation.
        typical = np.sqrt(np.concatenate([[1.0], *(plan.units for plan in plans)])).mean()
        plans = [plan._replace(units=np.sqrt(plan.units) * typical) for plan in plans]
    plans = [_with_steps(kernels, plan, design.least_steps) for plan in plans]
    batches = _batches(kernels, plans, design.extrapolate, rng)
    return [replace(batch, pairs=batch.pairs + first) for batch in batches], error


def _evaluate(
    kernels: Kernels,
    batch: _Batch,
    x: Array | None,
    stretch: Array,
    draws: Array | None,
    copy: int,
    repeats: int,
    follow: bool,
) -> Array:
    """Log densities as (grids, variants, pairs)."""
    noises = batch.frozen_noise(kernels, copy) if draws is None else batch.expand(draws)
    count, guides = len(batch.columns), batch.weighers[0].guides
    weighers = batch.weighers
    if follow:
        weighers = [Weigher(reaimed(kernels, w.guides)) for w in weighers]
    values = np.empty((len(noises), len(stretch), len(batch.pairs)))
    for some in split(len(stretch), max(1, 2 * lanes_at_once(kernels, guides.steps) // count)):
        variants = some.stop - some.start
        columns, t = (
            np.tile(batch.columns, variants),
            np.outer(stretch[some], guides.t[batch.columns]).ravel(),
        )
        starts = None if x is None else np.repeat(x[:, some], count, axis=1)
        for level, (weigher, noise) in enumerate(zip(weighers, noises, strict=True)):
            noise = noise if noise.shape[2] == 1 else noise[:, :, some]
            noise = np.broadcast_to(noise, (*noise.shape[:2], variants, count)).reshape(
                *noise.shape[:2], len(t)
            )
            weighed = weigher.weigh(
                kernels, columns, noise, mix=batch.mix, x=starts, t=t, repeats=repeats
            )
            values[level, some] = batch.log_means(
                weighed.log_weights.reshape(variants, count), trim=draws is None
            )
    return values


def extrapolated(fine: Array, coarse: Array) -> Array:
    # Where the grids are far apart, the coarse one says nothing about the fine one's error.
    return fine + np.clip(np.nan_to_num(fine - coarse), -3, 3) / 3


class FrozenBridges:
    """Log densities of pairs that are smooth in the parameters, the start and the time.

    The guides suit the values that they were built at. They stay valid elsewhere, but their
    variance grows, so build again after a move of more than a few standard errors.

    Args:
        kernels: The process, at the parameter values to build at.
        x: The starts, as columns.
        y: The ends.
        t: The times between them.
        start_time: The times at the starts.
        rng: The source of the frozen noise.
        noise: The Monte Carlo error to allow in each log density.
        bias: The discretisation error to allow in each. The default keeps the bias of an
            estimate from all the pairs below a tenth of its standard error.
        unbiased: Give the log of an unbiased estimate of the discretised density, as a
            pseudo-marginal chain needs, rather than extrapolate from two grids.
        roam: Serve starts that are up to so many standard deviations of a pair away, and times up
            to so many times longer, with guides that suit them all but are not tuned.
        least_steps: For the pairs that one step does not serve. Two coarse grids can agree by
            chance, to within less than a sum over many pairs needs. The default is 4 or 8.
        smooth: Choose guides for derivatives in the parameters, and let the arcs follow those.

    Attributes:
        error: The expected error of each log density. It is inf where no path joins the pair.
        follow: Whether the arcs are aimed anew at each parameter value.
        has_routes: Whether any pair is guided along a route, and not by arcs alone.
    """

    is_random = True

    def __init__(
        self,
        kernels: Kernels,
        x: Array,
        y: Array,
        t: Array,
        start_time: Array | float = 0.0,
        *,
        rng: np.random.Generator,
        noise: float = 0.03,
        bias: float | None = None,
        unbiased: bool = False,
        roam: tuple[float, float] | None = None,
        least_steps: int | None = None,
        smooth: bool = False,
    ) -> None:
        self.kernels, self.size, self.follow = kernels, len(t), smooth
        allowed = min(0.1 / np.sqrt(self.size), 0.02) if bias is None else bias
        # Extrapolation removes most of the fine grid's error.
        goal = Goal(
            noise,
            allowed * (1 if unbiased else 1.5),
            _EFFORT,
            _PILOT,
            rehearse=True,
            blind_steps=MAX_STEPS,
            one_step=allowed,
        )
        least_steps = least_steps or (4 if allowed > 0.004 else 8)
        design = _Design(goal, not unbiased, roam, least_steps, smooth)
        start = np.broadcast_to(start_time, t.shape)
        blocks = wide_blocks(kernels, x, y, t, goal.cut, _WIDER)
        tasks = [
            (kernels, design, stream, b.start, x[:, b], y[:, b], t[b], start[b])
            for b, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
        ]
        batches, errors = zip(*kernels.run(_plan_block, tasks, "bridges"), strict=True)
        self._batches: list[_Batch] = list(itertools.chain(*batches))
        self.error: Array = np.concatenate(errors)
        self.has_routes = any((b.weighers[0].guides.kind == ROUTE).any() for b in self._batches)
        self.path_steps = sum(len(b.columns) * b.weighers[0].guides.steps for b in self._batches)
        if self.path_steps * kernels.components < _KEPT_NOISE:
            for batch in self._batches:
                batch.noise = batch.frozen_noise(kernels)

    def draw(self, rng: np.random.Generator, variants: int) -> list[Array]:
        """Other noise for `log_densities`: standard normal arrays whose axis 2 is the variant."""
        return [batch.draw(self.kernels, rng, variants) for batch in self._batches]

    @np.errstate(all="ignore")
    def log_densities(
        self,
        kernels: Kernels | None = None,
        *,
        x: Array | None = None,
        stretch: Any = 1.0,
        draws: Sequence[Array] | None = None,
        copy: int = 0,
        by_grid: bool = False,
    ) -> Array:
        """Each pair's log density, as (pairs,) or, given several variants, as (variants, pairs).

        Args:
            kernels: The process at other parameter values, from `kernels.nudged`.
            x: A start for all the pairs in each variant, as (size, variants). It must not be
                wrapped round a period.
            stretch: A factor on all the times, in each variant.
            draws: Noise from `draw`, in place of the frozen noise.
            copy: Which of any number of independent frozen noises to use.
            by_grid: Give the fine and the coarse grid's values, along a first axis. Densities can
                be averaged over variants without bias only before they are `extrapolated`.
        """
        kernels = kernels or self.kernels
        counts = [
            np.shape(stretch),
            () if x is None else x.shape[1:],
            draws[0].shape[2:3] if draws else (),
        ]
        shape = np.broadcast_shapes(*counts)
        factors = np.broadcast_to(stretch, shape).ravel()
        settings = copy, 10 * len(self._batches), self.follow
        tasks = [
            (kernels, batch, x, factors, draws[i] if draws else None, *settings)
            for i, batch in enumerate(self._batches)
        ]
        # Threads cost more than they save on a few short batches.
        heavy = self.path_steps * len(factors) > 2**16
        found = kernels.run(_evaluate, tasks) if heavy else itertools.starmap(_evaluate, tasks)
        values = np.full((2, len(factors), self.size), -np.inf)
        for batch, part in zip(self._batches, found, strict=True):
            values[..., batch.pairs] = part
        values = values.reshape(2, *shape, self.size)
        return values if by_grid else extrapolated(*values)
