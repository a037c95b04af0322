"""Refine each pair's steps, guides and number of paths until its density meets a goal."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.guides import Guides, arc_guides, mixture, on_grid
from symgeo.engines.guiding.images import list_legs
from symgeo.engines.guiding.legs import Legs, even_grid, least, total
from symgeo.engines.guiding.one_step import one_step
from symgeo.engines.guiding.sampling import Tally, local_pairs, sample_round
from symgeo.engines.guiding.search import find_routes
from symgeo.engines.guiding.terrain import MAX_STEPS, Terrain, inspect_terrain
from symgeo.engines.guiding.tuning import tuned_mix
from symgeo.kernels.interface import Kernels

# Where the arc alone leaves more variance than this, routes are worth finding.
_ARC_VARIANCE = 0.15
_MIXTURE_PILOT = 6
_UNITS_A_ROUND = 2**20


@dataclass(frozen=True)
class Goal:
    noise: float  # the Monte Carlo error that may remain
    bias: float  # the fine grid's error that may remain
    effort: float  # the most path-steps that one pair may take
    pilot: int = 32
    # Stop as soon as the number of paths that the goal takes is known.
    rehearse: bool = False
    one_step: float = 0.0  # the error below which one step may serve a pair

    @property
    def error(self) -> float:
        return float(np.hypot(self.noise, self.bias))

    @property
    def cut(self) -> float:
        """Routes and images with less than exp(−cut) of the best one's density are left out."""
        return float(np.log(10 / min(self.error, 0.01)))


class Plan(NamedTuple):
    """Settled guides, and how many units each pair needs. One step has no coarse grid."""

    fine: Guides
    coarse: Guides | None
    units: Array


@dataclass(frozen=True)
class _Work:
    fine: Guides
    coarse: Guides
    units: Array
    earlier_bias: Array
    tally: Tally | None = None
    tentative: bool = False  # the arc alone, on trial
    tuned: bool = False

    def take(self, chosen: Array) -> _Work:
        own = chosen[local_pairs(self.fine)[1]]
        return replace(
            self,
            fine=self.fine.take(own),
            coarse=self.coarse.take(own),
            units=self.units[chosen],
            earlier_bias=self.earlier_bias[chosen],
            tally=self.tally and self.tally.take(chosen),
        )


@dataclass
class Refinement:
    """The state of one block of pairs. A pair with no path between its points keeps −inf."""

    kernels: Kernels
    goal: Goal
    rng: np.random.Generator
    value: Array = field(init=False)
    error: Array = field(init=False)
    foreseen_error: Array = field(init=False)  # with the units of its plan
    plans: list[Plan] = field(default_factory=list)
    _queue: list[_Work] = field(default_factory=list)

    def run(self, x: Array, y: Array, t: Array, start: Array) -> Refinement:
        kernels, goal = self.kernels, self.goal
        self.value, self.error = np.full(len(t), -np.inf), np.zeros(len(t))
        self.foreseen_error = np.zeros(len(t))
        legs = list_legs(kernels, x, y, t, start, goal.cut)
        if goal.one_step:
            served, value, error = one_step(kernels, legs, goal.one_step)
            self.value[served.pair] = value
            self.error[served.pair] = self.foreseen_error[served.pair] = error
            if len(served):
                self.plans.append(Plan(served, None, np.zeros(0)))
                legs = legs.take(np.isinf(self.value[legs.pair]))
        if not len(legs):
            return self
        terrain = inspect_terrain(kernels, legs, goal.cut)
        searched = total(legs.pair, ~terrain.simple) > 0
        for steps in np.unique(terrain.steps[~searched]):
            self._try_arcs(legs.take(~searched & (terrain.steps == steps)), steps)
        searched |= np.isin(legs.pair, self._drain())
        if searched.any():
            self._try_routes(legs.take(searched), Terrain(*(part[searched] for part in terrain)))
            self._drain()
        return self

    def _try_arcs(self, legs: Legs, steps: int) -> None:
        energy = self.kernels("short_log")(x=legs.x, y=legs.y).squared / (
            2 * self.kernels.speed * legs.t
        )
        mix = np.exp(-0.6 * np.clip(np.nan_to_num(energy - least(legs.pair, energy)), 0, 30))
        coarse = arc_guides(self.kernels, legs, even_grid(steps, len(legs)), mix).mixed(mix)
        self._start(coarse, self.goal.pilot, tentative=True)

    def _try_routes(self, legs: Legs, terrain: Terrain) -> None:
        search = find_routes(self.kernels, legs, terrain, self.goal.cut)
        self.error[legs.pair] = 0
        self.value[legs.pair], self.error[search.unresolved] = -np.inf, np.inf
        for routes in search.routes:
            defended = routes.focused | np.isin(routes.leg, legs.leg[~terrain.simple])
            coarse = mixture(self.kernels, routes, self.goal.cut, defended)
            self._start(coarse, self.goal.pilot * (_MIXTURE_PILOT if defended.any() else 1))

    def _start(self, coarse: Guides, pilot: int, tentative: bool = False) -> None:
        pairs = len(local_pairs(coarse)[0])
        work = _Work(coarse, coarse, np.full(pairs, pilot), np.zeros(pairs), tentative=tentative)
        self._queue.append(self._finer(work))

    def _finer(self, work: _Work) -> _Work:
        grid = even_grid(2 * work.fine.steps, len(work.fine))
        return replace(
            work, fine=on_grid(self.kernels, work.fine, grid), coarse=work.fine, tally=None
        )

    def _drain(self) -> list[int]:
        """Work until every pair is settled or given up, and list those that the arc failed."""
        failed: list[int] = []
        while self._queue:
            failed += self._advance(self._queue.pop())
        return failed

    def _advance(self, work: _Work) -> list[int]:
        goal, pairs, steps = self.goal, local_pairs(work.fine)[0], work.fine.steps
        tune = not work.tuned and len(work.fine) > len(pairs)
        units = np.maximum(work.units * min(1, _UNITS_A_ROUND / work.units.sum()), 2)
        done = sample_round(self.kernels, work.fine, work.coarse, units, self.rng, detailed=tune)
        tally = work.tally + done.tally if work.tally else done.tally
        work = replace(work, tally=tally)

        # A bias that falls faster than the scheme's order is two errors cancelling.
        bias = np.maximum(np.abs(tally.bias), work.earlier_bias / 8)
        error = np.nan_to_num(
            np.sqrt(tally.variance / tally.units + bias**2), nan=np.inf, posinf=np.inf
        )
        room = goal.noise**2 if goal.rehearse else goal.error**2 - np.minimum(bias, goal.bias) ** 2
        needed = np.nan_to_num(tally.variance / room, nan=0)
        self.value[pairs], self.error[pairs] = (
            np.where(np.isfinite(error), tally.value, tally.fine),
            error,
        )

        failed = ~(tally.variance < _ARC_VARIANCE) & work.tentative
        biased = ~(bias - 1.5 * np.sqrt(tally.gap_variance / tally.units) <= goal.bias)
        met = (
            ~biased & (tally.units >= np.minimum(needed, 8 * goal.pilot))
            if goal.rehearse
            else error <= goal.error
        )
        affordable = tally.units * steps * 6 < goal.effort
        refine = ~failed & ~met & biased & affordable & (2 * steps <= MAX_STEPS)
        # An untuned mixture may yet do far better than its pilot.
        affordable &= tune | (needed * steps * 3 < 4 * goal.effort)
        more = ~failed & ~met & ~biased & affordable
        settled = ~(failed | refine | more)
        if done.weighed is not None:
            work, gain = self._tune(
                work,
                tuned_mix(work.fine, done.weighed, done.columns, done.tally.fine, goal.rehearse),
            )
            needed = (
                np.where(gain, np.minimum(needed, 2 * tally.units), needed)
                if not goal.rehearse
                else needed
            )
        if settled.any():
            part = work.take(settled)
            units = np.clip(needed, 2, goal.effort / (3 * steps))
            self.foreseen_error[pairs[settled]] = np.sqrt(tally.variance / units + bias**2)[settled]
            self.plans.append(Plan(part.fine, part.coarse, units[settled]))
        if refine.any():
            again = np.clip(needed / 4, goal.pilot, np.maximum(work.units, goal.pilot))
            self._queue.append(
                self._finer(
                    replace(work, units=again, earlier_bias=np.nan_to_num(bias)).take(refine)
                )
            )
        if more.any():
            extra = np.clip(1.15 * needed - tally.units, 0.3 * tally.units, 24 * tally.units)
            extra = np.minimum(extra, 8 * goal.pilot) if goal.rehearse else extra
            self._queue.append(replace(work, units=extra).take(more))
        return pairs[failed].tolist()

    def _tune(self, work: _Work, mix: Array) -> tuple[_Work, Array]:
        position = local_pairs(work.fine)[1]
        changed = np.bincount(position, np.abs(mix - work.fine.mix)) > 0.3
        fine, coarse = (
            replace(guides, mix=mix).take(mix > 0) for guides in (work.fine, work.coarse)
        )
        return replace(work, fine=fine, coarse=coarse, tuned=True), changed
