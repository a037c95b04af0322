"""Profile-likelihood intervals.

The profile of θⱼ is ℓⱼ(c) = max {ℓ(θ) : θⱼ = c}. Its interval is {c : 2(ℓ(θ̂) − ℓⱼ(c)) ≤ z²} (Wilks
1938), which follows skew and bounds as Wald's does not. Each end is found by secants on the root of
the left side, which is nearly linear in c.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting import continuous, maximum, transition
from symgeo.engines.fitting.euler import Euler
from symgeo.engines.fitting.observations import Observations
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.roles import periods_of
from symgeo.engines.fitting.stationary import stationary_term
from symgeo.engines.inference.optimiser import LocalMaximum, Objective, Total, ascend, unit_scales
from symgeo.engines.pairs import Pairs
from symgeo.errors import SymgeoError

# In the root of twice the drop: near enough for a last linear step, and too little to be a rise.
_NEAR, _LEVEL = 0.15, 0.02
_TRIALS, _GROWTH = 10, 2.5  # the most secants for one end, and the factor by which one may go out
# Sets of bridges, which leave an error of about 2% in the curvature.
_SETS = 4


class _Held(NamedTuple):
    """An objective on the plane row·θ = level, where θⱼ follows from the others."""

    objective: Objective
    row: Array
    j: int
    level: float

    def place(self, theta: Array) -> Array:
        others = np.where(np.arange(len(theta)) == self.j, 0, theta)
        return others + np.eye(len(theta))[self.j] * (self.level - self.row @ others)

    def value(self, theta: Array) -> float:
        return self.objective.value(self.place(theta))

    def slope(self, theta: Array) -> tuple[Array, Array]:
        score, information = self.objective.slope(self.place(theta))
        along = np.eye(len(theta)) - np.outer(np.eye(len(theta))[self.j], self.row)
        return along.T @ score, along.T @ information @ along


class _Tilted(NamedTuple):
    objective: Objective
    tilt: Array
    origin: Array

    def value(self, theta: Array) -> float:
        return self.objective.value(theta) - float(self.tilt @ (theta - self.origin))

    def slope(self, theta: Array) -> tuple[Array, Array]:
        score, information = self.objective.slope(theta)
        return score - self.tilt, information


def _climbed(held: _Held, free: Free, theta: Array) -> Array:
    if len(theta) > 1:
        theta = ascend(held, free, theta, 0.2, 8, secant=True).theta
    return held.place(theta)


# From θ and a plane through it, to the best θ on that plane and how far it is below the maximum.
Drop = Callable[[Array, Array, int], tuple[Array, float]]


def exact_drop(objective: Objective, free: Free, optimum: LocalMaximum) -> Drop:
    greatest = objective.value(optimum.theta)

    def drop(theta: Array, row: Array, j: int) -> tuple[Array, float]:
        theta = _climbed(_Held(objective, row, j, float(row @ theta)), free, theta)
        return theta, greatest - objective.value(theta)

    return drop


@dataclass
class _BridgedDrop:
    """Near the maximum one set of bridges serves. Further off, each point has its own."""

    free: Free
    pairs: Pairs
    optimum: LocalMaximum
    more: list[Objective]
    rng: np.random.Generator

    def _frozen(self, theta: Array) -> Objective:
        size = transition.FIRST_SAMPLE
        likelihood = maximum.transitions_at(self.free, theta, self.pairs, size, self.rng)
        likelihood.freeze(_SETS)
        return Total(maximum.differenced(likelihood, self.free, self.optimum), *self.more)

    @cached_property
    def _near(self) -> Drop:
        """The true score is zero at the maximum, so these bridges' slope there is noise."""
        theta, objective = self.optimum.theta, self._frozen(self.optimum.theta)
        room, scales = self.free.room(theta), unit_scales(self.optimum.information)
        steps = np.minimum(0.3 * scales, np.minimum(-room[0], room[1]))
        rises = [objective.value(theta + v) - objective.value(theta - v) for v in np.diag(steps)]
        inside = ~self.free.on_bound(theta, 100 * scales)
        tilt = np.nan_to_num(rises / (2 * steps) * inside, posinf=0, neginf=0)
        return exact_drop(_Tilted(objective, tilt, theta), self.free, self.optimum)

    def _value(self, theta: Array) -> float:
        seed = int(self.rng.integers(2**63))
        value = transition.log_likelihood(self.free.at(theta), self.pairs, seed, _NEAR / 3)[0]
        return value + sum(part.value(theta) for part in self.more)

    @cached_property
    def _greatest(self) -> float:
        return self._value(self.optimum.theta)

    def _is_far(self, start: Array, end: Array) -> bool:
        squared = (end - start) @ self.optimum.information @ (end - start) / len(self.pairs)
        of_paths = maximum.Reach.of(self.free, self.pairs, start).squared_distance(end)
        return bool(max(squared, of_paths) > 2 * maximum.LONG_MOVE)

    def __call__(self, theta: Array, row: Array, j: int) -> tuple[Array, float]:
        if not self._is_far(self.optimum.theta, theta):
            found, drop = self._near(theta, row, j)
            if np.isfinite(drop) and not self._is_far(self.optimum.theta, found):
                return found, drop
        for _ in range(4 * (len(theta) > 1)):
            held = _Held(self._frozen(theta), row, j, float(row @ theta))
            before, theta = theta, _climbed(held, self.free, theta)
            if not self._is_far(before, theta):
                break
        return theta, self._greatest - self._value(theta)


def profile_end(
    free: Free, optimum: LocalMaximum, drop: Drop, j: int, z: float, error: float, limit: float
) -> float:
    """Where the profile of parameter j falls by z²/2, between its estimate and `limit`."""
    row = np.eye(len(free))[j] if free.shear is None else free.shear[j]
    centre, scales = row @ optimum.theta, unit_scales(optimum.information)
    gap = limit - centre
    if not (np.isfinite(error) and abs(gap) > 1e-3 * error):
        return limit

    def level(distance: float) -> float:
        """So many standard errors away at first, but never at the limit."""
        if np.isinf(gap):
            return centre + np.sign(gap) * distance * error
        return centre - gap * np.expm1(-distance * error / abs(gap))

    # The others follow as they would if the log-likelihood were quadratic.
    inverse = np.linalg.pinv(optimum.information * np.outer(scales, scales), 1e-11)
    follow = scales * (inverse @ (row * scales))
    inner, outer, theta, distance = (0.0, 0.0), (np.inf, np.inf), optimum.theta, z
    for _ in range(_TRIALS):
        step = follow * (level(distance) - row @ theta) / (row @ follow)
        guess = theta + np.clip(step, *free.room(theta))
        guess[j] += level(distance) - row @ guess
        try:
            found, fall = drop(guess, row, j)
        except SymgeoError:
            found, fall = guess, np.inf
        root = np.sqrt(2 * max(fall, 0)) if np.isfinite(fall) else np.inf
        if root < z and np.isinf(outer[0]):
            levelled = distance > z and root < inner[1] + _LEVEL
            if levelled or abs(limit - level(distance)) < 1e-3 * abs(gap):
                return limit
        rate = (root - inner[1]) / (distance - inner[0])
        inner, outer = ((distance, root), outer) if root < z else (inner, (distance, root))
        theta = found if root < 2 * z else theta
        if np.isfinite(outer[1]):
            rate = (outer[1] - inner[1]) / (outer[0] - inner[0])
        ahead = inner[0] + (z - inner[1]) / max(rate, 1e-9)
        distance = min(ahead, _GROWTH * inner[0] or np.inf)
        if np.isfinite(outer[0]) and np.isinf(outer[1]):
            distance = (inner[0] + outer[0]) / 2
        if abs(root - z) < _NEAR and rate * ahead > z / 2:
            return level(ahead)
    return level(distance) if np.isfinite(outer[0]) or inner[1] > z - _NEAR else limit


def limits(free: Free, values: Array) -> Array:
    """The limits of each interval's ends, in two rows. An angle's are one period apart."""
    own, half = free.unsheared or free, periods_of(free) / 2
    lower, upper = np.maximum(own.lower, values - half), np.minimum(own.upper, values + half)
    return np.array([lower, upper])


@np.errstate(all="ignore")
def intervals(
    free: Free,
    data: Observations,
    optimum: LocalMaximum,
    errors: Array,
    method: str,
    stationary: bool,
    seed: int,
    z: float,
) -> Array:
    """The low and the high end for each parameter, in rows, by the likelihood of that `method`."""
    rng = np.random.default_rng(seed)
    more: list[Objective] = [stationary_term(free, data, optimum, rng)] if stationary else []
    drop: Drop = _BridgedDrop(free, data.pairs, optimum, more, rng)
    if method == "euler":
        drop = exact_drop(Total(Euler(free, data.pairs), *more), free, optimum)
    elif method != "bridge":
        connection, linear = method == "le-jan-watanabe", continuous.is_linear(free)
        girsanov = continuous.Girsanov(free, data.pairs, connection, linear)
        drop = exact_drop(Total(girsanov, *more), free, optimum)
    return np.array(
        [
            [profile_end(free, optimum, drop, j, z, errors[j], limit) for limit in ends]
            for j, ends in enumerate(limits(free, free.values(optimum.theta)).T)
        ]
    )
