"""Maximise the likelihood of the transition densities, through ever dearer approximations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.bridging.common_numbers import Coupling
from symgeo.engines.bridging.following import can_follow
from symgeo.engines.control.choice import needs_steering
from symgeo.engines.fitting.euler import Euler
from symgeo.engines.fitting.objectives import Differenced, Observed, difference_steps
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.search import separation
from symgeo.engines.fitting.transition import (
    FIRST_SAMPLE,
    MOST_LOCAL_ERROR,
    Sums,
    Transitions,
    checked_densities,
    design_for,
    split_densities,
    unwrapped,
)
from symgeo.engines.inference.design import Design
from symgeo.engines.inference.differences import Stencil
from symgeo.engines.inference.optimiser import (
    LocalMaximum,
    Objective,
    Total,
    ascend,
    is_concave,
    newton_step,
    orthonormal_axes,
    unit_scales,
)
from symgeo.engines.inference.plane_batch import plane_batch
from symgeo.engines.pairs import Pairs
from symgeo.errors import SymgeoError
from symgeo.kernels.kernels import Kernels

# What sampling the pairs and the bridges' noise may each add to an estimate, in standard errors.
NUMERICAL_ERROR = 0.05
# Noise in the score adds its variance to the Hessian. This much of the information is allowed.
SET_VARIANCE = 0.025
_HESSIAN_ERROR = 0.035  # as a fraction of the information, so half as much in a standard error
_FEW_SETS = 64  # of followed paths, which are then cheaper than the risk of a heavy tail
_ROUNDS = 10  # the most times that bridges are built
# Guides are rebuilt after a move of this squared length, in standard errors of one observation.
LONG_MOVE = 0.1
# A surface's basis or grid is left at once after this one, which changes its noise by about 40%.
_LONGEST_MOVE = 0.5
COARSE_BIAS = 0.02  # in each pair, for grids that only lead near to the maximum


class Maximum(NamedTuple):
    optimum: LocalMaximum
    error: float  # the numerical error of the estimates, in their standard errors
    exact: bool = False  # whether a grid or a basis took the place of every bridge


class Reach(NamedTuple):
    """Guides and grids serve while the law of the paths stays near that which they were built for.

    Over long gaps the data say far less than whole paths would, so standard errors do not show it.
    """

    centre: Array
    information: Array  # Euler's, in one pair. That in the drift is the whole path's, by Girsanov.

    @classmethod
    def of(cls, free: Free, pairs: Pairs, centre: Array) -> Reach:
        """Degenerate noise has no Euler density, and its steering finds its own way."""
        some, information = pairs.thinned(FIRST_SAMPLE), np.zeros((len(free), len(free)))
        if not needs_steering(free.at(centre), some):
            information = np.nan_to_num(Euler(free, some).slope(centre)[1], posinf=0, neginf=0)
        return cls(centre, information / len(some))

    def squared_distance(self, theta: Array) -> float:
        return float((theta - self.centre) @ self.information @ (theta - self.centre))

    def is_beyond(self, theta: Array) -> bool:
        return self.squared_distance(theta) > _LONGEST_MOVE


def by_one_step(free: Free, pairs: Pairs, guess: Array, theta: Array) -> LocalMaximum:
    """The maximum of the one-step likelihood, over the pairs that one step can follow."""
    pairs = unwrapped(free.at(theta), pairs)
    usable = checked_densities(free.at(theta), pairs)[1] < MOST_LOCAL_ERROR
    if usable.mean() < 0.5:
        return LocalMaximum(theta, np.nan, guess, False)
    pairs = pairs if usable.all() else pairs[usable]

    def terms(theta: Array) -> Array:
        value, local_error = split_densities(free.at(theta), pairs)
        # A step that is far too long can give any density.
        return np.where(local_error < 8 * MOST_LOCAL_ERROR, value, np.nan)

    objective = Differenced(terms, free, guess)
    optimum = ascend(objective, free, theta, 0.3, 20, secant=True)
    finite = np.isfinite(optimum.information).all()
    return optimum if finite else optimum._replace(information=guess)


def _solved(solver: Callable[[Kernels], Array], free: Free, theta: Array) -> Array:
    return solver(free.at(theta))


def by_coarse_grids(free: Free, pairs: Pairs, optimum: LocalMaximum) -> LocalMaximum:
    """Nearer to the maximum, on a sample of the pairs, if they lie in a plane that grids serve.

    Fine grids would cost the most at a poor start, from which the data are far out in the tails.
    """
    some = pairs.thinned(FIRST_SAMPLE)
    lanes, design = np.arange(len(some)), design_of(free, some)._replace(bias=COARSE_BIAS)
    for _ in range(_ROUNDS):
        start = optimum.theta
        batch = plane_batch(
            free.at(start), some, lanes, design.bias, design.goal.cut, design.visits
        )
        if not batch or len(batch.pairs) < 0.9 * len(some):
            break
        terms = functools.partial(_solved, batch.solver, free)
        objective = Differenced(terms, free, optimum.information, len(pairs) / len(batch.pairs))
        reach = Reach.of(free, some, start)
        reached = ascend(
            objective,
            free,
            start,
            0.05 * np.sqrt(len(pairs)),
            10,
            secant=True,
            stop=reach.is_beyond,
        )
        if not is_concave(reached.information):
            break
        optimum = reached
        if not reach.is_beyond(reached.theta):
            break
    return optimum


def by_bridges(
    free: Free,
    pairs: Pairs,
    optimum: LocalMaximum,
    more: list[Objective],
    rng: np.random.Generator,
    known: Sequence[LocalMaximum] = (),
) -> Maximum:
    """The maximum of the bridge likelihood, plus any terms in `more`, and its observed information.

    A few bridges lead close to the maximum, and give the Hessian. Only one score needs many, so
    a climb that nears one of the maxima that are `known` already is given up before that.
    """
    n, likelihood = len(pairs), transitions_at(free, optimum.theta, pairs, FIRST_SAMPLE, rng)
    for remaining in reversed(range(_ROUNDS)):
        start, size = optimum.theta, likelihood.sample_size
        objective = Total(differenced(likelihood, free, optimum), *more)
        before = objective.value(start)
        reach = Reach.of(free, pairs, start) if likelihood.bridges.has_solver else None
        # A grid or a basis has no noise to stop short for.
        effort = (min(0.03 * np.sqrt(n), 1), 6) if likelihood.bridges.is_random else (0.02, 30)
        stop = reach.is_beyond if reach else None
        optimum = ascend(objective, free, start, *effort, secant=True, stop=stop)
        if not np.isfinite(optimum.information).all():
            values = free.values(start).tolist()
            raise SymgeoError(
                f"the likelihood is not finite near {dict(zip(free.symbols, values, strict=True))}"
                ". Give bounds that keep the parameters where the model is defined."
            )
        # The last step goes unchecked, and where the likelihood is level it can go anywhere.
        is_exact = optimum.converged and not likelihood.bridges.is_random
        if is_exact and not objective.value(optimum.theta) > optimum.value - 0.1:
            return Maximum(optimum._replace(theta=start, value=before, converged=False), 0.0, True)
        if any(separation(optimum, other) < 1 for other in known):
            raise SymgeoError("this maximum has been found before.")
        move = optimum.theta - start
        far = move @ optimum.information @ move > LONG_MOVE * n
        far |= bool(reach and reach.squared_distance(optimum.theta) > LONG_MOVE)
        # A likelihood that only levels off, as rates grow, is not followed for ever.
        if remaining and (far or (not optimum.converged and optimum.value > before + 0.1)):
            likelihood = transitions_at(free, optimum.theta, pairs, size, rng)
            continue
        score, sums = pooled_score(likelihood, free, optimum, more, NUMERICAL_ERROR)
        if likelihood.sample_size == size:
            break
        objective = Total(differenced(likelihood, free, optimum), *more)
        if likelihood.bridges.is_random:
            break
    if not np.isfinite(score).all():
        return Maximum(optimum._replace(converged=False), 0.0)
    pooled = _Pooled(likelihood, objective, free, optimum, more, (score, sums))
    if not likelihood.bridges.is_random:
        # At a kink secants find any curvature, but the scores' spread does not.
        information = pooled.observed(optimum.theta, objective.slope(optimum.theta)[1])
        # Nor does the score vanish there, so it is enough that a fresh ascent gains nothing.
        converged = (
            optimum.converged
            or ascend(objective, free, optimum.theta, 0.02, 5).value < optimum.value + 0.01
        )
        return Maximum(
            optimum._replace(information=information, converged=converged), pooled.error, True
        )
    # A Newton step's error is about its squared length over √n.
    allowed = (0.05 if sums.set_variance.max() > SET_VARIANCE else 0.01) * np.sqrt(n)
    last = ascend(pooled, free, optimum.theta, np.sqrt(allowed), 2, noise=np.inf)
    # The first score was only as precise as a guess at the information asked for.
    if not last.converged or (pooled.flattening > 1.5 and pooled.error > 2 * NUMERICAL_ERROR):
        last = ascend(pooled, free, last.theta, np.sqrt(max(0.2 * np.sqrt(n), 1)), 1, noise=np.inf)
    if not np.isfinite([objective.value(last.theta), last.information.sum()]).all():
        return Maximum(optimum._replace(converged=False), pooled.error)
    return Maximum(last._replace(value=objective.value(last.theta)), pooled.error)


@dataclass
class _Pooled:
    """The score from as many bridges as it takes, and the Hessian where its Newton step leads."""

    likelihood: Transitions
    frozen: Objective
    free: Free
    near: LocalMaximum
    more: list[Objective]
    scored: tuple[Array, Sums]  # at `near`
    observed_at: Array | None = None  # where the information of `near` is the Hessian, if it is
    flattening: float = 1.0  # how much the standard errors have grown since the score was taken

    @property
    def error(self) -> float:
        """What the last score adds to the estimates, in their standard errors."""
        sums, likelihood = self.scored[1], self.likelihood
        variance = (sums.from_pairs + sums.from_noise).max() * self.flattening**2
        # An error e in the sum that changes as the pairs' own terms do moves an estimate by e/√n.
        return float(np.sqrt(variance + likelihood.unresolved**2 / likelihood.size))

    def value(self, theta: Array) -> float:
        return self.frozen.value(theta)

    def observed(self, theta: Array, guess: Array) -> Array:
        information = _information(self.likelihood, self.free, theta, guess, self.scored[1])
        for part in self.more:
            information = information + Observed(part, self.free, guess).slope(theta)[1]
        return information if is_concave(information) else guess

    def slope(self, theta: Array) -> tuple[Array, Array]:
        if not np.array_equal(theta, self.near.theta):
            self.near = self.near._replace(theta=theta)
            self.scored = pooled_score(self.likelihood, self.free, self.near, self.more)
            self.flattening = 1.0
        score, guess = self.scored[0], self.near.information
        if np.isfinite(score).all():
            ahead = theta + newton_step(score, guess, self.free.room(theta))
            # Over one standard error the information changes by about 1/√n of itself.
            move = np.inf if self.observed_at is None else ahead - self.observed_at
            if not np.sum(move * guess.dot(move)) < _HESSIAN_ERROR**2 * self.likelihood.size / 2:
                information = self.observed(
                    ahead if np.isfinite(self.value(ahead)) else theta, guess
                )
                self.flattening = float(np.max(_errors(information) / _errors(guess)))
                self.near, self.observed_at = self.near._replace(information=information), ahead
        return score, self.near.information


def _inverse(information: Array) -> Array:
    """In units of each parameter's conditional standard error."""
    scales = unit_scales(information)
    return np.linalg.inv(information * np.outer(scales, scales) + 1e-10 * np.eye(len(scales)))


def _errors(information: Array) -> Array:
    return unit_scales(information) * np.sqrt(np.abs(np.diag(_inverse(information))))


def design_of(free: Free, pairs: Pairs) -> Design:
    # A bias in each pair moves an estimate by about √n times as many standard errors.
    bias, p = min(0.06 / np.sqrt(len(pairs)), 0.01), len(free)
    # An ascent takes some seven scores, and then a Hessian.
    return design_for(bias, smooth=True, visits=(p + 1) * (p + 7))


def transitions_at(
    free: Free, theta: Array, pairs: Pairs, size: float, rng: np.random.Generator
) -> Transitions:
    return Transitions(free.at(theta), pairs, size, design_of(free, pairs), rng)


def differenced(likelihood: Transitions, free: Free, optimum: LocalMaximum) -> Differenced:
    def terms(theta: Array) -> Array:
        return likelihood.terms(free.params(theta))

    return Differenced(terms, free, optimum.information, likelihood.weights)


def pooled_score(
    likelihood: Transitions,
    free: Free,
    optimum: LocalMaximum,
    more: list[Objective],
    sampling_error: float = np.inf,
) -> tuple[Array, Sums]:
    """The score, and the variances that it adds to the estimates, as fractions of their own.

    The sample of pairs grows until it adds at most `sampling_error`, in standard errors.
    """
    scales, p = unit_scales(optimum.information), len(free)
    steps = difference_steps(free, optimum.theta, 1e-3 * scales)
    variants = np.array([free.params(optimum.theta + v) for v in (np.zeros(p), *np.diag(steps))])
    slopes = np.column_stack([-np.ones(p), np.eye(p)]) / steps[:, None]
    inverse = _inverse(optimum.information)
    influence = inverse * scales / np.sqrt(np.abs(np.diag(inverse)))[:, None]

    def total(
        coupling: Coupling, sets: float, error: float = np.inf, sampling: float = np.inf
    ) -> Sums:
        likelihood.bridges.coupling = coupling
        return likelihood.total(variants, influence @ slopes, error, 1.0, sets, sampling)

    sums = total(Coupling.AIMED, 3, sampling=sampling_error)
    if not sums.from_noise.max() < NUMERICAL_ERROR**2:
        # Arcs aim by the drift run backwards, which near an unstable point is too sensitive, and
        # near a cut locus they tear paths apart. A pilot run misses most of that heavy tail.
        follows = can_follow(likelihood.bridges.kernels, in_parameters=True)
        other, sets = (Coupling.FOLLOWED, 3) if follows else (Coupling.FIXED, 8)
        aimed = sums if follows else total(Coupling.AIMED, sets)
        coupling, chosen = other, total(other, sets)
        is_cheap = follows and chosen.from_noise.max() * sets < _FEW_SETS * NUMERICAL_ERROR**2
        if not chosen.from_noise.max() < aimed.from_noise.max() * (1.5 if is_cheap else 1):
            coupling, chosen = Coupling.AIMED, aimed
        least = chosen.set_variance.max() / (2 * NUMERICAL_ERROR**2)
        sums = total(coupling, least, NUMERICAL_ERROR, sampling_error)
        if follows:
            # Second differences suffer more from that tail. Single values have no path to follow.
            likelihood.bridges.coupling = other
            sums = sums._replace(set_variance=np.maximum(sums.set_variance, aimed.set_variance))
    score = np.linalg.solve(influence, sums.value)
    return score + sum(part.slope(optimum.theta)[0] for part in more), sums


def _information(
    likelihood: Transitions, free: Free, theta: Array, guess: Array, sums: Sums
) -> Array:
    """Minus the Hessian, by central differences along axes that `guess` makes orthonormal."""
    axes = orthonormal_axes(guess)
    # At the end of a positive parameter's range, the stencil stands just inside it.
    theta = np.where(free.positive, np.maximum(theta, 0.2 * np.abs(axes).max(axis=1)), theta)
    longest = np.min((theta / np.abs(axes).max(axis=1))[free.positive] / 2, initial=np.inf)

    def contrasts(stencil: Stencil, axes: Array, matrix: Array, *effort: float) -> Sums:
        params = np.array([free.params(theta + axes @ offset) for offset in stencil.offsets.T])
        return likelihood.total(params, matrix, _HESSIAN_ERROR, *effort)

    # Near a cut locus each path's weight has kinks, and so has a rough model's likelihood. Only a
    # long difference smooths over them.
    width, diagonal = min(0.1, longest), axes.sum(axis=1, keepdims=True) / np.sqrt(len(theta))
    line = Stencil(1, width)
    trial = contrasts(line, diagonal, np.vstack([line.curvatures, line.slopes]), 0, 2)
    if not trial.from_noise[0] < (_HESSIAN_ERROR / 3) ** 2 or likelihood.bridges.is_gridded:
        width = min(0.07 * np.sqrt(likelihood.size), longest)
    followed = likelihood.bridges.coupling == Coupling.FOLLOWED
    variance = trial.set_variance[1] if followed else sums.set_variance.max()
    stencil, undo = Stencil(len(theta), width), np.linalg.inv(axes)
    found = contrasts(stencil, axes, stencil.curvatures, 0.5, variance / SET_VARIANCE)
    return -undo.T @ stencil.hessian(found.value) @ undo
