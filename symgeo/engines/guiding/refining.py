"""Refine each pair's steps, guides and number of paths until its density meets a goal."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.adaptive import AdaptiveBridge
from symgeo.engines.guiding.guides import Guides, arc_guides, mixture, on_grid
from symgeo.engines.guiding.images import list_legs
from symgeo.engines.guiding.legs import Legs, least, total, working_grid
from symgeo.engines.guiding.one_step import one_step
from symgeo.engines.guiding.sampling import Tally, local_pairs, sample_round, weak_order
from symgeo.engines.guiding.search import find_routes
from symgeo.engines.guiding.terrain import Terrain, inspect_terrain
from symgeo.engines.guiding.tuning import tuned_mix
from symgeo.engines.resolution import MAX_STEPS, off_singular_points, one_step_resolves
from symgeo.kernels.components import are_walled_off
from symgeo.kernels.interface import Kernels

# Where the arc alone leaves more variance than this, routes are worth finding.
_ARC_VARIANCE = 0.15
_MIXTURE_PILOT, _FEW_STEPS = 6, 32
_SEARCH_EFFORT = 2e4  # in path-steps, for each step of each leg
_UNITS_A_ROUND = 2**20
# How far a feature is taken to move a path's relative weight: a wall doubles it, or makes it zero.
_UNSEEN_WEIGHT = 1.5
# A feature that so many steps do not resolve is left to paths with steps of their own. Those cost
# more, so they do not take over from an error that is as small as the default tolerance.
_BLIND_STEPS, _LOOSE = 256, 0.01
# They are the last resort, and get this many attempts for each step of the effort: about 12 s.
_ATTEMPTS = 8


class Trouble(Enum):
    """The most that is done for a pair. One that needs more keeps an error above the goal."""

    ARCS = "arcs of few steps"
    CHEAP_ROUTES = "routes, unless the search for them alone would use the effort up"
    ANY = "whatever the effort allows"


@dataclass(frozen=True)
class Goal:
    noise: float  # the Monte Carlo error that may remain
    bias: float  # the fine grid's error that may remain
    effort: float  # the most path-steps that one pair may take
    pilot: int = 32
    # Stop as soon as the number of paths that the goal takes is known, and keep `plans` for them.
    rehearse: bool = False
    most: Trouble = Trouble.ANY
    blind_steps: int = _BLIND_STEPS
    one_step: float = 0.0  # the error below which one step may serve a pair

    @property
    def error(self) -> float:
        return float(np.hypot(self.noise, self.bias))

    @property
    def most_steps(self) -> int:
        return _FEW_STEPS if self.most is Trouble.ARCS else MAX_STEPS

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
    earlier_variance: Array  # inf unless the steps were halved to bring it down
    tally: Tally | None = None
    most_variance: float = np.inf  # beyond this, the arc alone has failed its trial
    tuned: bool = False

    def take(self, chosen: Array) -> _Work:
        own = chosen[local_pairs(self.fine)[1]]
        return replace(
            self,
            fine=self.fine.take(own),
            coarse=self.coarse.take(own),
            units=self.units[chosen],
            earlier_bias=self.earlier_bias[chosen],
            earlier_variance=self.earlier_variance[chosen],
            tally=self.tally and self.tally.take(chosen),
        )


class _Verdict(NamedTuple):
    error: Array
    bias: Array
    gap: Array  # the part of the bias that falls at the scheme's order
    needed: Array  # units
    noisy: Array
    refine: Array
    more: Array
    settled: Array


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
    _uneven: Array = field(init=False)  # the pairs with some feature within their reach
    _queue: list[_Work] = field(default_factory=list)

    def run(self, x: Array, y: Array, t: Array, start: Array) -> Refinement:
        kernels, goal = self.kernels, self.goal
        self.value, self.error = np.full(len(t), -np.inf), np.zeros(len(t))
        self.foreseen_error = np.zeros(len(t))
        x, y = (off_singular_points(kernels, *ends, t) for ends in ((x, start), (y, start + t)))
        legs = list_legs(kernels, x, y, t, start, goal.cut)
        if kernels.has_edges:
            legs = legs.take(~are_walled_off(kernels, x, y)[legs.pair])
        if goal.one_step:
            served, value, error = one_step(kernels, legs, goal.one_step)
            self.value[served.pair] = value
            self.error[served.pair] = self.foreseen_error[served.pair] = error
            if len(served):
                self.plans.append(Plan(served, None, np.zeros(0)))
                legs = legs.take(np.isinf(self.value[legs.pair]))
        if not len(legs):
            return self
        self._uneven = np.zeros(len(t), dtype=bool)
        if not goal.rehearse:
            self._uneven[
                legs.pair[~one_step_resolves(kernels, legs.x, legs.y, legs.t, legs.start)]
            ] = True
        terrain = inspect_terrain(kernels, legs, goal.cut)
        searched = (total(legs.pair, ~terrain.simple) > 0) | (2 * terrain.steps > goal.most_steps)
        is_round = total(legs.pair, ~terrain.round) == 0
        for steps, even in itertools.product(np.unique(terrain.steps), (False, True)):
            chosen = ~searched & (terrain.steps == steps) & (is_round == even)
            if chosen.any():
                self._try_arcs(legs.take(chosen), steps, np.inf if even else _ARC_VARIANCE)
        searched |= np.isin(legs.pair, self._drain())
        if goal.most is not Trouble.ANY:
            allowed = goal.effort if goal.most is Trouble.CHEAP_ROUTES else 0
            costly = searched & (total(legs.pair, terrain.steps) * _SEARCH_EFFORT > allowed)
            self.error[legs.pair[costly]], searched = np.inf, searched & ~costly
        if searched.any():
            self._try_routes(legs.take(searched), Terrain(*(part[searched] for part in terrain)))
            self._drain()
        if goal.most is Trouble.ANY and not goal.rehearse:
            self._try_own_steps(x, y, t, start)
        return self

    def _try_own_steps(self, x: Array, y: Array, t: Array, start: Array) -> None:
        """For the pairs that no grid of times has served."""
        goal = self.goal
        for i in np.flatnonzero(~(self.error <= max(goal.error, _LOOSE))):
            pair = x[:, i], y[:, i], t[i], start[i]
            bridge = AdaptiveBridge(self.kernels, *pair, self.rng, _ATTEMPTS * goal.effort)
            value, error = bridge.log_density(max(goal.error, _LOOSE / 3))
            if error < self.error[i] or np.isinf(self.value[i]):
                self.value[i], self.error[i] = value, error

    def _try_arcs(self, legs: Legs, steps: int, most_variance: float) -> None:
        energy = self.kernels("short_log")(x=legs.x, y=legs.y).squared / (
            2 * self.kernels.speed * legs.t
        )
        mix = np.exp(-0.6 * np.clip(np.nan_to_num(energy - least(legs.pair, energy)), 0, 30))
        coarse = arc_guides(self.kernels, legs, working_grid(self.kernels, steps, legs), mix).mixed(
            mix
        )
        self._start(coarse, self.goal.pilot, most_variance)

    def _try_routes(self, legs: Legs, terrain: Terrain) -> None:
        # Once a drift has had time to mix, one path says little about the mass of a whole route.
        cut = self.goal.cut * (1 + min(terrain.mixing.max() / 4, 2))
        search = find_routes(self.kernels, legs, terrain, cut, passes=not self.goal.rehearse)
        self.error[legs.pair] = 0
        self.value[legs.pair], self.error[search.unresolved] = -np.inf, np.inf
        for routes in search.routes:
            self._start(mixture(self.kernels, routes, cut), self.goal.pilot * _MIXTURE_PILOT)

    def _start(self, coarse: Guides, pilot: int, most_variance: float = np.inf) -> None:
        guides = np.bincount(local_pairs(coarse)[1])
        units = np.maximum(pilot, guides * self.goal.pilot // 3)
        work = _Work(
            coarse,
            coarse,
            units,
            np.zeros(len(units)),
            np.full(len(units), np.inf),
            most_variance=most_variance,
        )
        self._queue.append(self._finer(work))

    def _finer(self, work: _Work) -> _Work:
        grid = working_grid(self.kernels, 2 * work.fine.steps, work.fine)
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
        """Sample once more, and send each pair on its way. Returns those that the arc failed."""
        goal, pairs = self.goal, local_pairs(work.fine)[0]
        tune = not work.tuned and np.bincount(work.fine.leg).max() > 1
        units = np.maximum(work.units * min(1, _UNITS_A_ROUND / work.units.sum()), 2)
        done = sample_round(self.kernels, work.fine, work.coarse, units, self.rng, detailed=tune)
        tally = work.tally + done.tally if work.tally else done.tally
        verdict = self._judge(work, tally, tune)
        self.value[pairs] = np.where(np.isfinite(verdict.error), tally.value, tally.fine)
        self.error[pairs], needed = verdict.error, verdict.needed
        work = replace(work, tally=tally)
        if done.weighed is not None:
            mix = tuned_mix(work.fine, done.weighed, done.columns, done.tally.fine, goal.rehearse)
            fine, coarse = (replace(g, mix=mix).take(mix > 0) for g in (work.fine, work.coarse))
            work = replace(work, fine=fine, coarse=coarse, tuned=True)
        if verdict.settled.any() and goal.rehearse:
            part = work.take(verdict.settled)
            units = np.clip(needed, 2, goal.effort / (3 * work.fine.steps))
            foreseen = np.sqrt(tally.variance / units + verdict.bias**2)
            self.foreseen_error[pairs[verdict.settled]] = foreseen[verdict.settled]
            self.plans.append(Plan(part.fine, part.coarse, units[verdict.settled]))
        if verdict.refine.any():
            fewest = goal.pilot * (_MIXTURE_PILOT if len(work.fine) > len(pairs) else 1)
            finer = replace(
                work,
                units=np.clip(needed / 4, fewest, np.clip(work.units, fewest, 32 * goal.pilot)),
                tuned=False,
                earlier_bias=np.nan_to_num(verdict.gap),
                earlier_variance=np.where(verdict.noisy, tally.variance, np.inf),
            )
            self._queue.append(self._finer(finer.take(verdict.refine)))
        if verdict.more.any():
            # A mixture that has just been tuned may need far fewer paths than its pilot says.
            most = 8 * goal.pilot if goal.rehearse else tally.units * (4 if tune else 24)
            extra = np.minimum(np.maximum(1.15 * needed - tally.units, 0.3 * tally.units), most)
            self._queue.append(replace(work, units=extra).take(verdict.more))
        return pairs[~(verdict.settled | verdict.refine | verdict.more)].tolist()

    def _judge(self, work: _Work, tally: Tally, untuned: bool) -> _Verdict:
        goal, steps = self.goal, work.fine.steps
        # A feature that few paths meet may have met none so far, so one such path is counted in.
        unseen = self._uneven[local_pairs(work.fine)[0]] * _UNSEEN_WEIGHT**2
        variance = tally.variance + unseen / tally.units
        # A bias that falls faster than the scheme's order is two errors cancelling.
        bias = np.maximum(
            np.abs(tally.bias), work.earlier_bias / 2 ** (1 + weak_order(self.kernels))
        )
        # Two grids can also agree because both step clean over a sharp bend.
        gap = np.maximum(bias, (tally.wild - 1 / tally.units) / 3)
        # Or over a feature of the formulas, which may stop or divert every path that meets it.
        bias = np.maximum(gap, -np.log1p(-np.minimum(tally.blind, 1 - 1e-9)))
        error = np.nan_to_num(np.sqrt(variance / tally.units + bias**2), nan=np.inf, posinf=np.inf)
        biased = ~(bias - 1.5 * np.sqrt(tally.gap_variance / tally.units) <= goal.bias)
        if goal.rehearse:
            needed = np.nan_to_num(variance / goal.noise**2)
            met = ~biased & (tally.units >= np.minimum(needed / 8, 8 * goal.pilot))
        else:
            room = goal.error**2 - np.minimum(bias, goal.bias) ** 2
            needed = np.nan_to_num(tally.variance / room + np.sqrt(unseen / room))
            met = error <= goal.error
        failed = ~(tally.variance < work.most_variance) & np.isfinite(work.most_variance)
        going = ~failed & ~met & (tally.units * steps * 6 < goal.effort)
        going &= (tally.blind < 3 * goal.bias + 0.01) | (steps < goal.blind_steps)
        # Heavy weights often come from steps that are too long, so halve them while that helps.
        helped = (variance < work.earlier_variance / 2) | (variance > 8 * work.earlier_variance)
        noisy = (variance > 1) & helped & (not untuned or bool(work.earlier_bias.any()))
        refine = going & (biased | noisy) & (2 * steps <= goal.most_steps)
        more = going & ~refine & ~biased & (untuned | (needed * steps * 3 < 4 * goal.effort))
        return _Verdict(error, bias, gap, needed, noisy, refine, more, ~(failed | refine | more))
