"""Maximise the true likelihood from each candidate, and check the best against the user's start."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting import candidates
from symgeo.engines.fitting.euler import Euler
from symgeo.engines.fitting.roles import Roles
from symgeo.engines.fitting.search import TIE, ranked, separation
from symgeo.engines.fitting.transition import ROUGH_BIAS, quick_log_likelihood
from symgeo.engines.inference.optimiser import LocalMaximum, unit_scales
from symgeo.engines.pairs import Pairs
from symgeo.errors import SymgeoError
from symgeo.kernels.kernels import Kernels

# Within this many standard errors of a maximum, its own expansion describes the likelihood.
_NEAR = 5.0
_SAME = 0.2  # two climbs to one maximum end within this, by their Monte Carlo errors
# Another maximum is inside the 95% likelihood-ratio region if it is no more than this lower.
_PLAUSIBLE = 1.92


@dataclass(frozen=True)
class Estimate:
    """A maximum. `optimum.value` is rough, as it comes from the few bridges that the climb used."""

    optimum: LocalMaximum
    covariance: Array
    error: float = 0.0
    others: tuple[tuple[Array, float], ...] = ()  # plausible maxima, and how much lower they are


class _Candidate:
    def __init__(self, estimate: Estimate, measure: Callable[[Array], float]) -> None:
        self.estimate, self.optimum, self._measure = estimate, estimate.optimum, measure

    @cached_property
    def measured(self) -> LocalMaximum:
        return self.optimum._replace(value=self._measure(self.optimum.theta))


def _is_below(kernels: Kernels, pairs: Pairs, value: float) -> bool:
    """Whether closed forms, or else a few bridges, put the log-likelihood well below this value."""
    if sum(candidates.rough_log_likelihood(kernels, pairs)) < value:
        return True
    # The bias at its worst, and five errors of one set of bridges.
    slack = ROUGH_BIAS * len(pairs) + 3 + 0.5 * np.sqrt(len(pairs))
    return bool(quick_log_likelihood(kernels, pairs, np.random.default_rng(0)) + slack < value)


def best_of(
    roles: Roles,
    pairs: Pairs,
    euler: Euler,
    optima: list[LocalMaximum],
    climb: Callable[[LocalMaximum, bool, list[LocalMaximum]], Estimate],
    measure: Callable[[Array], float],
) -> Estimate:
    """The highest maximum that `climb` reaches, which is no lower than the user's start.

    `climb(maximum, direct, known)` goes through cheaper likelihoods first, unless `direct`, and may
    refuse to reach a `known` maximum again. `measure` is the log-likelihood, which is costly, so it
    is only taken where there is a choice to make.
    """
    free, start = roles.free, roles.free.start
    climbed = [_Candidate(climb(optima[0], False, []), measure)]

    def enter(optimum: LocalMaximum, direct: bool) -> None:
        # The model may have no likelihood near a candidate, which only rules that one out.
        with contextlib.suppress(SymgeoError):
            known = [each.optimum for each in climbed if each.optimum.converged]
            candidate = _Candidate(climb(optimum, direct, [] if direct else known), measure)
            is_new = all(separation(candidate.optimum, other) > _SAME for other in known)
            if is_new and np.isfinite(candidate.measured.value):
                climbed.append(candidate)

    def enter_at(theta: Array, penalty: float = 0.0) -> None:
        enter(LocalMaximum(theta, np.nan, euler.slope(theta)[1], False, penalty), True)

    def leader() -> _Candidate:
        order = ranked([each.measured for each in climbed], roles) if climbed[1:] else []
        best = (each for each in climbed if order and each.measured.value == order[0].value)
        return next(best, climbed[0])

    for optimum in candidates.inequivalent(free, pairs, optima)[1:]:
        if all(separation(optimum, each.optimum) > 1 for each in climbed):
            enter(optimum, False)
    best = leader().optimum
    bounded = free.on_bound(best.theta, unit_scales(best.information))
    if bounded.any():
        # A bound on a sign is no wall if the same process lies on its other side too.
        slope = euler.slope(best.theta)[0][bounded]
        for theta in candidates.mirrors(roles, pairs, best, bounded):
            if not np.allclose(euler.slope(theta)[0][bounded], slope, rtol=0.01, atol=0):
                enter_at(theta, best.penalty)
    best, floor = leader().optimum, -np.inf
    settled = best.converged and not bounded.any()
    if not (settled and separation(best, best._replace(theta=start)) < _NEAR):
        with contextlib.suppress(SymgeoError):
            floor = floor if _is_below(free.at(start), pairs, best.value) else measure(start)
    if floor > -np.inf and floor > leader().measured.value + TIE:
        enter_at(start)
        if floor > leader().measured.value + TIE:
            optimum = LocalMaximum(start, floor, euler.slope(start)[1], False)
            return Estimate(optimum, leader().estimate.covariance)
    winner = leader()
    others = [
        (each.optimum.theta, winner.measured.value - each.measured.value)
        for each in climbed
        if each is not winner
        and each.optimum.converged
        and each.measured.penalised > winner.measured.penalised - _PLAUSIBLE
        and separation(each.optimum, winner.optimum) > _NEAR
        and candidates.distance(free, pairs, each.optimum.theta, winner.optimum.theta) > _NEAR
    ]
    optimum = winner.optimum._replace(theta=roles.nearest(winner.optimum.theta, start))
    return Estimate(optimum, winner.estimate.covariance, winner.estimate.error, tuple(others))
