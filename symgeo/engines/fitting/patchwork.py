"""The likelihood over the whole of a posterior, from guides and grids that each serve a part."""

from __future__ import annotations

import contextlib
from functools import cached_property

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting import maximum
from symgeo.engines.fitting.candidates import rough_log_likelihood
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.priors import Prior
from symgeo.engines.fitting.transition import FIRST_SAMPLE
from symgeo.engines.inference.optimiser import LocalMaximum
from symgeo.engines.pairs import Pairs
from symgeo.errors import SymgeoError

_MOST_PATCHES = 12  # each costs about a fit
_HOPELESS = 10.0  # a fall in the log-likelihood, past which no patch is worth making
_LEVEL_ERROR = 0.1


def covariance_root(pilot: Array) -> Array:
    covariance = np.atleast_2d(np.cov(pilot))
    return np.linalg.cholesky(covariance + np.diag(1e-9 * np.diag(covariance) + 1e-300))


class _Patch:
    """The bridge likelihood on common random numbers, less their error in its centre's score."""

    def __init__(
        self, free: Free, pairs: Pairs, near: LocalMaximum, rng: np.random.Generator
    ) -> None:
        self._free, self.near, self.reach = free, near, maximum.Reach.of(free, pairs, near.theta)
        self._terms = terms = maximum.transitions_at(free, near.theta, pairs, FIRST_SAMPLE, rng)
        score, sums = maximum.pooled_score(terms, free, near, [], maximum.NUMERICAL_ERROR)
        terms.freeze(sums.set_variance.max() / maximum.SET_VARIANCE)
        self._frozen = maximum.differenced(terms, free, near)
        self._tilt = score - self._frozen.slope(near.theta)[0]
        # A tail has little mass, so it may have more local error than an ascent would accept.
        terms.most_local_error *= 4
        self.peak = self(near.theta)

    @cached_property
    def offset(self) -> float:
        """What the fixed noise takes from the value at the centre."""
        params = self._free.params(self.near.theta)[None]
        return self._terms.total(params, np.ones((1, 1)), _LEVEL_ERROR, 0.15).value[0] - self.peak

    @property
    def is_all_bridges(self) -> bool:
        return self._terms.bridges.is_random and not self._terms.bridges.has_solver

    def __call__(self, theta: Array) -> float:
        return self._frozen.value(theta) + float(self._tilt @ (theta - self.near.theta))


class Patchwork:
    """One patch at the pilot draws' median, and more where a ridge leads out of its reach."""

    def __init__(self, prior: Prior, pairs: Pairs, pilot: Array, rng: np.random.Generator) -> None:
        self._prior, self._pairs, self._rng = prior, pairs, rng
        self._build(pilot)

    @property
    def has_ridge(self) -> bool:
        return len(self._patches) > 1

    def _log_posterior(self, pilot: Array) -> float:
        middle = np.median(pilot, axis=1, keepdims=True)
        return float((self(middle) + self._prior.log_density(middle))[0])

    def _build(self, pilot: Array) -> None:
        self._pilot, theta = pilot, self._prior.constrained(pilot)
        whitening = np.linalg.inv(covariance_root(theta))
        self._optimum = LocalMaximum(np.median(theta, axis=1), 0.0, whitening.T @ whitening, True)
        self._patches = [_Patch(self._prior.free, self._pairs, self._optimum, self._rng)]
        self._least = self._patches[0].peak - _HOPELESS
        self._left = _MOST_PATCHES

    def follow(self, pilot: Array) -> bool:
        """Build again if the cloud has moved far, and say whether it has."""
        away = np.median(self._prior.constrained(pilot), axis=1) - self._optimum.theta
        squared_radius = np.clip(maximum.LONG_MOVE * len(self._pairs), 2, 25)
        far = bool(away @ self._optimum.information @ away > squared_radius)
        # An emulator can have a false maximum where it has no knots, and must not be followed.
        far = far and self._log_posterior(pilot) > self._log_posterior(self._pilot) - 1
        if far:
            self._build(pilot)
        return far

    def _value(self, theta: Array) -> float:
        first = self._patches[0]
        if first.is_all_bridges:
            return first(theta)  # the seams between patches of noise would defeat an emulator
        patch = min(self._patches, key=lambda each: each.reach.squared_distance(theta))
        value = patch(theta) + (0 if patch is first else patch.offset - first.offset)
        if not patch.reach.is_beyond(theta):
            return value
        # Out of reach a value can be anything, so it may rule a point out and never in.
        if value < self._least or not self._left:
            return -np.inf
        if sum(rough_log_likelihood(self._prior.free.at(theta), self._pairs)) < self._least:
            return -np.inf
        self._left -= 1
        with contextlib.suppress(SymgeoError):
            near = self._optimum._replace(theta=theta)
            self._patches.append(_Patch(self._prior.free, self._pairs, near, self._rng))
            return self._value(theta)
        return -np.inf

    def __call__(self, u: Array) -> Array:
        theta, values = self._prior.constrained(u), np.empty(u.shape[1])
        # Outwards, so that each new patch borders on the others.
        for i in np.argsort([*map(self._patches[0].reach.squared_distance, theta.T)]):
            values[i] = self._value(theta[:, i])
        return np.where(np.isfinite(values), values, -np.inf)
