"""The likelihood of the transition densities, exact in the sampling interval.

One step of the splitting scheme gives each pair a cheap density whose error is of second order in
the gap. Bridges measure that error: on every pair where it is large, and on a random sample of
the rest, which grows until what it leaves uncertain is small against the standard errors.
Where the noise is degenerate, or nearly so, Laplace's density takes the place of the one step.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.control.choice import needs_steering
from symgeo.engines.control.laplace import Laplace
from symgeo.engines.fitting.forcing import is_forced
from symgeo.engines.fitting.observations import is_ambiguous
from symgeo.engines.inference.design import Design
from symgeo.engines.inference.pooling import Contrasts
from symgeo.engines.inference.transition import TransitionDensity
from symgeo.engines.pairs import Pairs, Variants
from symgeo.engines.resolution import one_step_resolves
from symgeo.errors import SymgeoError
from symgeo.kernels.kernels import Kernels

FIRST_SAMPLE = 256  # pairs to bridge, whose spread then says how many are needed
# Pairs with a greater local error than this are always bridged.
_LARGE_LOCAL_ERROR = 0.05
# Beyond this local error one step says nothing.
MOST_LOCAL_ERROR = 3.0
# The Monte Carlo error of one pair's log density from one set of bridges. Sets are pooled.
# Steered paths are dearer, so their sets have twice the error.
_NOISE = 0.1
# So few path-steps take no longer than the calls that run them.
_CHEAP = 3e4
_LOG_LIKELIHOOD_ERROR = 0.1  # for up to a thousand pairs, beyond which it grows as √n
# Path-steps that pooling may take, for each thousand pairs.
_EFFORT = 1e8


def design_for(bias: float, **options: Any) -> Design:
    return Design(_NOISE, bias, least_steps=4, **options)


def _split(kernels: Kernels, pairs: Pairs) -> Array:
    term = kernels("split_term", kernels.boundary.attainable)
    found = term.scan(1, repeats=20, x=pairs.x, y=pairs.y, time=pairs.start, h=pairs.t)
    finite = np.isfinite(found.value + found.local_error)
    return np.array([found.value, np.where(finite, found.local_error, np.inf)])


def split_densities(kernels: Kernels, pairs: Pairs) -> Array:
    """Each pair's one-step log density, and its local error, or inf where the step fails."""
    return np.concatenate(pairs.map(kernels, _split), axis=1)


def is_resolved(kernels: Kernels, pairs: Pairs) -> Array:
    """Whether one step misses no feature. The local error looks only at a pair's ends."""
    blocks = pairs.map(kernels, _is_resolved)
    return np.concatenate(blocks) & ~is_forced(kernels, pairs)


def _is_resolved(kernels: Kernels, pairs: Pairs) -> Array:
    return one_step_resolves(kernels, pairs.x, pairs.y, pairs.t, pairs.start)


def checked_densities(kernels: Kernels, pairs: Pairs) -> tuple[Array, Array]:
    """As `split_densities`, with an infinite local error where the step could miss something."""
    values, local_error = split_densities(kernels, pairs)
    return values, np.where(is_resolved(kernels, pairs), local_error, np.inf)


def unwrapped(kernels: Kernels, pairs: Pairs) -> Pairs:
    """The pairs, with the image of each end that is nearest to where the drift takes its start."""
    if not (kernels.has_drift and (kernels.quotient.periods[0] or kernels.layout.symmetries)):
        return pairs
    carried = kernels("flow")(x=pairs.x, time=pairs.start, duration=pairs.t).x
    carried = np.where(np.isfinite(carried).all(axis=0), carried, pairs.x)
    y = kernels.quotient.nearest_images(pairs.y, carried)
    return Pairs(pairs.x, y, pairs.t, pairs.start)


class Sample(NamedTuple):
    """The pairs to bridge, each with the chance that it had of being drawn."""

    lanes: Array
    chances: Array

    @classmethod
    def draw(
        cls, kernels: Kernels, pairs: Pairs, size: float, steering: bool, rng: np.random.Generator
    ) -> Sample:
        ambiguous = np.concatenate(pairs.map(kernels, is_ambiguous))
        certain, local_error = ambiguous | (ambiguous.mean() > 0.05), np.ones(len(pairs))
        if not steering:
            local_error = split_densities(kernels, pairs)[1]
            certain |= (local_error > _LARGE_LOCAL_ERROR) | ~is_resolved(kernels, pairs)
        # Half of the sample is even, in case the local error has missed a source of error.
        proportions = np.where(certain, 0, local_error)
        even = 0.5 / max((~certain).sum(), 1)
        proportions = proportions / (2 * proportions.sum() + 1e-300) + even
        chances = size * proportions
        chances[certain | (chances > 0.4)] = 1
        lanes = np.flatnonzero(rng.random(len(pairs)) < chances)
        return cls(lanes, chances[lanes])


class Sums(NamedTuple):
    """Sums over all pairs, each with the variance that its two kinds of sampling add."""

    value: Array
    from_pairs: Array
    from_noise: Array
    # What `from_noise` would be with every pair bridged, by one set.
    set_variance: Array


class Transitions:
    """The terms of the log-likelihood, on common random numbers, so smooth in the parameters.

    They are the bridged pairs' log densities, then the one-step ones. Their sum with `weights`
    estimates the log-likelihood: it is Σ one step + Σ (bridged − one step) / chance, the difference
    estimator of survey sampling (Quiroz, Kohn, Villani and Tran 2019).

    Attributes:
        unresolved: The error in that sum from the pairs on which the bridges' effort ran out.
    """

    def __init__(
        self,
        kernels: Kernels,
        pairs: Pairs,
        size: float,
        design: Design,
        rng: np.random.Generator,
    ) -> None:
        self._kernels = kernels = kernels.at(kernels.params)
        self.size, self._effort = len(pairs), _EFFORT * max(len(pairs) / 1000, 1)
        steering = needs_steering(kernels, pairs)
        pairs = pairs if steering else unwrapped(kernels, pairs)
        self.lanes, self.chances = Sample.draw(kernels, pairs, size, steering, rng)
        some = pairs[self.lanes]
        design = design._replace(noise=design.noise * (1 + steering))
        self.bridges = TransitionDensity(kernels, some, rng).freeze(design)
        if np.isinf(self.bridges.error).any():
            raise SymgeoError(
                "no path of the process was found from the observation at time "
                f"{some.start[self.bridges.error.argmax()]} to the next. Check those rows and "
                "params, and that the domain connects them, or split the path there."
            )
        self.unresolved = float(np.maximum(self.bridges.error - 3 * _NOISE, 0) @ (1 / self.chances))
        weights = np.ones(len(pairs))
        weights[self.lanes] -= 1 / self.chances
        self._stepped = np.flatnonzero(weights)
        self._rest = pairs if len(self._stepped) == len(pairs) else pairs[self._stepped]
        self.weights = np.concatenate([1 / self.chances, weights[self._stepped]])
        self._laplace = Laplace(kernels, self._rest) if steering else None
        self._subsample = probes = some.thinned(FIRST_SAMPLE)
        # Over gaps that one step cannot follow, its error no longer grows with the parameters.
        for fraction in 0.5 ** np.arange(1, 12):
            if self._local_error(kernels.params, 0.75) < MOST_LOCAL_ERROR:
                break
            self._subsample = Pairs(probes.x, probes.x, probes.t * fraction, probes.start)
        # At a kink each local error jumps, so the median is held to a higher quantile than its own.
        self.most_local_error = 3 * self._local_error(kernels.params, 0.75) + 1
        self.freeze(1)

    def _local_error(self, params: Array, level: float = 0.5) -> float:
        if self._laplace:
            return 0.0
        local_error = split_densities(self._kernels.perturbed(params), self._subsample)[1]
        return float(np.quantile(local_error, level, method="higher"))

    def freeze(self, sets: float) -> None:
        """Fix the noise of `terms`: at least this many sets of bridges, if they are affordable."""
        if np.isnan(sets):
            raise SymgeoError(
                "the likelihood is not finite at the parameter values that were reached. Check "
                "that params, and the bounds or the prior, suit the data."
            )
        cost = self.bridges.path_steps
        wanted = max(sets, min(_CHEAP / cost, 16)) if self.bridges.is_random else 1
        self._sets = int(max(min(wanted, self._effort / (100 * cost)), 1))
        self._draws = self.bridges.draw(self._sets)

    def _by_one_step(self, params: Array) -> Array:
        if self._laplace:
            return self._laplace.moments(params)[0]
        return split_densities(self._kernels.perturbed(params), self._rest)[0]

    def terms(self, params: Array) -> Array:
        if self.bridges.is_random and self._local_error(params) > self.most_local_error:
            # The steps are too long for these values, and could give any density.
            return np.full(len(self.weights), np.nan)
        bridged = self.bridges.at(Variants(params=params[:, None, None]), self._draws)[0]
        return np.concatenate([bridged, self._by_one_step(params)])

    def total(
        self, params: Array, matrix: Array, error: float, effort: float, least: float = 2
    ) -> Sums:
        """`matrix` times the log-likelihoods at nearby `params`, which are in rows.

        Noise is averaged down to `error`, over `least` sets or more, with the fraction `effort` of
        the path-steps allowed.
        """
        stepped = matrix @ [self._by_one_step(row) for row in params]
        chances, sampled = self.chances, self.chances < 1
        seen = stepped[:, np.searchsorted(self._stepped, self.lanes[sampled])]
        most = max(effort * self._effort / (self.bridges.path_steps * len(params)), 2)

        def shortfall(found: Contrasts) -> float:
            return float((found.variance @ chances**-2.0).max() / error**2)

        variants, sets = Variants(params=params.T[..., None]), (max(least, self._sets), most)
        found = self.bridges.contrasts(variants, matrix, shortfall, sets, 2 * error * chances)
        errors = (found.value[:, sampled] - seen) ** 2 - found.variance[:, sampled]
        return Sums(
            stepped @ self.weights[len(chances) :] + found.value @ (1 / chances),
            np.maximum(errors @ ((1 - chances) / chances**2)[sampled], 0),
            found.variance @ chances**-2.0,
            found.variance @ (found.sets / chances),
        )


@np.errstate(all="ignore")
def log_likelihood(
    kernels: Kernels, pairs: Pairs, seed: int, error: float = _LOG_LIKELIHOOD_ERROR
) -> tuple[float, float]:
    """The sum of the log transition densities, and its standard error."""
    n, rng, size = len(pairs), np.random.default_rng(seed), 2.0 * FIRST_SAMPLE
    goal = error**2 * max(n / 1000, 1)
    # Errors of one sign add up over the pairs, so each must be far smaller than the noise.
    bias = np.clip(0.3 / n, 0.01 / np.sqrt(n), 0.003)
    while True:
        terms = Transitions(kernels, pairs, size, design_for(bias, visits=1), rng)
        found = terms.total(kernels.params[None], np.ones((1, 1)), np.sqrt(goal), 0.15)
        if not found.from_pairs[0] > goal:
            variance = found.from_pairs[0] + found.from_noise[0] + terms.unresolved**2
            return float(found.value[0]), float(np.sqrt(variance))
        size *= max(1.5 * found.from_pairs[0] / goal, 2)
