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
# What a pair may err by while the maximum is far. Most of it is common to nearby values.
ROUGH_BIAS = 0.05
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


class Sampling(NamedTuple):
    """Poisson sampling of the pairs to bridge. A larger sample contains every smaller one."""

    proportions: Array  # of the sample, or inf for a pair that is always bridged
    uniforms: Array

    @classmethod
    def of(
        cls, kernels: Kernels, pairs: Pairs, steering: bool, rng: np.random.Generator
    ) -> Sampling:
        ambiguous = np.concatenate(pairs.map(kernels, is_ambiguous))
        certain, local_error = ambiguous | (ambiguous.mean() > 0.05), np.ones(len(pairs))
        if not steering:
            local_error = split_densities(kernels, pairs)[1]
            certain |= (local_error > _LARGE_LOCAL_ERROR) | ~is_resolved(kernels, pairs)
        # Half of the sample is even, in case the local error has missed a source of error.
        proportions = np.where(certain, 0, local_error)
        even = 0.5 / max((~certain).sum(), 1)
        proportions = proportions / (2 * proportions.sum() + 1e-300) + even
        return cls(np.where(certain, np.inf, proportions), rng.random(len(pairs)))

    def chances(self, size: float) -> Array:
        """Each pair's chance of being in a sample of about this size."""
        return np.where(size * self.proportions > 0.4, 1.0, size * self.proportions)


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
        sample_size: About how many pairs are bridged, besides those that always are.
        unresolved: The error in that sum from the pairs on which the bridges' effort ran out.
    """

    bridges: TransitionDensity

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
        self._steering = steering = needs_steering(kernels, pairs)
        self._pairs = pairs = pairs if steering else unwrapped(kernels, pairs)
        self._sampling, self._rng = Sampling.of(kernels, pairs, steering, rng), rng
        self._design = design._replace(noise=design.noise * (1 + steering))
        self.lanes = np.zeros(0, dtype=int)
        self._bridge(size)
        self._subsample = probes = self.bridges.pairs.thinned(FIRST_SAMPLE)
        # Over gaps that one step cannot follow, its error no longer grows with the parameters.
        for fraction in 0.5 ** np.arange(1, 12):
            if self._local_error(kernels.params, 0.75) < MOST_LOCAL_ERROR:
                break
            self._subsample = Pairs(probes.x, probes.x, probes.t * fraction, probes.start)
        # At a kink each local error jumps, so the median is held to a higher quantile than its own.
        self.most_local_error = 3 * self._local_error(kernels.params, 0.75) + 1

    def _bridge(self, size: float) -> None:
        """Grow the sample to this size. Guides are kept, but one grid or basis serves all pairs."""
        kernels, pairs, chances = self._kernels, self._pairs, self._sampling.chances(size)
        added = np.setdiff1d(np.flatnonzero(self._sampling.uniforms < chances), self.lanes, True)
        keeps = self.lanes.size and self.bridges.is_random
        self.sample_size, self.lanes = size, np.concatenate([self.lanes, added])
        self.chances = chances[self.lanes]
        density = TransitionDensity(kernels, pairs[self.lanes], self._rng)
        self.bridges = density.freeze(self._design, self.bridges if keeps else None)
        if np.isinf(self.bridges.error).any():
            raise SymgeoError(
                "no path of the process was found from the observation at time "
                f"{density.pairs.start[density.error.argmax()]} to the next. Check those rows and "
                "params, and that the domain connects them, or split the path there."
            )
        self.unresolved = float(np.maximum(density.error - 3 * _NOISE, 0) @ (1 / self.chances))
        weights = np.ones(len(pairs))
        weights[self.lanes] -= 1 / self.chances
        self._stepped = np.flatnonzero(weights)
        self._rest = pairs if len(self._stepped) == len(pairs) else pairs[self._stepped]
        self.weights = np.concatenate([1 / self.chances, weights[self._stepped]])
        self._laplace = Laplace(kernels, self._rest) if self._steering else None
        self.freeze(1)

    def _local_error(self, params: Array, level: float = 0.5) -> float:
        """A quantile of one step's local error over the bridged pairs."""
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
        self,
        params: Array,
        matrix: Array,
        error: float,
        effort: float,
        least: float = 2,
        sampling_error: float = np.inf,
    ) -> Sums:
        """`matrix` times the log-likelihoods at nearby `params`, which are in rows.

        Noise is averaged down to `error`, over `least` sets or more, with the fraction `effort` of
        the path-steps allowed. The sample grows until it adds at most `sampling_error`, and the
        `terms` and their `weights` change with it.
        """
        stepped = matrix @ [self._by_one_step(row) for row in params]
        chances, sampled = self.chances, self.chances < 1
        seen = stepped[:, np.searchsorted(self._stepped, self.lanes[sampled])]
        most = max(effort * self._effort / (self.bridges.path_steps * len(params)), 2)

        def sums(found: Contrasts) -> Sums:
            errors = (found.value[:, sampled] - seen) ** 2 - found.variance[:, sampled]
            return Sums(
                stepped @ self.weights[len(chances) :] + found.value @ (1 / chances),
                np.maximum(errors @ ((1 - chances) / chances**2)[sampled], 0),
                found.variance @ chances**-2.0,
                found.variance @ (found.sets / chances),
            )

        def shortfall(found: Contrasts) -> float:
            """Paths are better spent on more pairs, if those are wanted anyway."""
            _, from_pairs, from_noise, _ = sums(found)
            return 0.0 if from_pairs.max() > sampling_error**2 else from_noise.max() / error**2

        variants, sets = Variants(params=params.T[..., None]), (max(least, self._sets), most)
        found = sums(self.bridges.contrasts(variants, matrix, shortfall, sets, 2 * error * chances))
        if not (excess := found.from_pairs.max() / sampling_error**2) > 1:
            return found
        self._bridge(self.sample_size * max(1.5 * excess, 2))
        return self.total(params, matrix, error, effort, least, sampling_error)


@np.errstate(all="ignore")
def log_likelihood(
    kernels: Kernels, pairs: Pairs, seed: int, error: float = _LOG_LIKELIHOOD_ERROR
) -> tuple[float, float]:
    """The sum of the log transition densities, and its standard error."""
    n, rng = len(pairs), np.random.default_rng(seed)
    goal = error * np.sqrt(max(n / 1000, 1))
    # Errors of one sign add up over the pairs, so each must be far smaller than the noise.
    bias = np.clip(0.3 / n, 0.01 / np.sqrt(n), 0.003)
    terms = Transitions(kernels, pairs, 2 * FIRST_SAMPLE, design_for(bias, visits=1), rng)
    found = terms.total(kernels.params[None], np.ones((1, 1)), goal, 0.15, sampling_error=goal)
    variance = found.from_pairs[0] + found.from_noise[0] + terms.unresolved**2
    return float(found.value[0]), float(np.sqrt(variance))


@np.errstate(all="ignore")
def quick_log_likelihood(kernels: Kernels, pairs: Pairs, rng: np.random.Generator) -> float:
    """From one set of coarse bridges, or −inf where some pair has no path."""
    try:
        terms = Transitions(kernels, pairs, FIRST_SAMPLE, design_for(ROUGH_BIAS), rng)
    except SymgeoError:
        return -np.inf
    return float(terms.terms(kernels.params) @ terms.weights)
