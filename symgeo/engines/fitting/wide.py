"""The maximum for a model with narrow features, by Newton's method on wide differences.

Bridges that cross such a feature have noisy derivatives, and steps that suit one strength of it do
not suit another. So differences span more than a standard error, and the bridges are built for the
roughest point of each stencil.
"""

from __future__ import annotations

import contextlib

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting.maximum import COARSE_BIAS, Maximum, design_of
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.transition import (
    FIRST_SAMPLE,
    ROUGH_BIAS,
    Transitions,
    design_for,
    quick_log_likelihood,
)
from symgeo.engines.inference.design import by_solver
from symgeo.engines.inference.differences import Stencil
from symgeo.engines.inference.optimiser import (
    LocalMaximum,
    Objective,
    Total,
    ascend,
    is_concave,
    orthonormal_axes,
    unit_scales,
)
from symgeo.engines.pairs import Pairs
from symgeo.engines.resolution import can_hide
from symgeo.errors import SymgeoError
from symgeo.kernels.kernels import Kernels

# In standard errors. Differences with errors of 0.1 place a maximum to 0.07, and its width to 5%.
_WIDTH, _RISE_ERROR = 1.5, 0.1
# Curvatures within this factor of the guess are measured over about the right width.
_FACTOR = 2.5
_STENCILS = 12  # the most, as each needs new bridges


def _underresolution(kernels: Kernels, pairs: Pairs) -> float:
    some = pairs.thinned(1000)
    found = kernels("resolution_indicator")(x=some.x, time=some.start, h=some.t, safety=1).value
    return float(np.log1p(np.nan_to_num(found, nan=np.inf).clip(max=1e6)).sum())


def is_rough(free: Free, theta: Array, pairs: Pairs) -> bool:
    """Whether one pair in fifty is beside a feature much narrower than its paths' spread.

    One that a basis or a grid resolves does not count: it only shows that the gaps are long.
    """
    if not can_hide(kernels := free.at(theta)):
        return False
    some, design = pairs.thinned(1000), design_of(free, pairs)._replace(bias=COARSE_BIAS)
    found = kernels("resolution")(x=some.x, time=some.start, h=some.t / 8)
    beside = (~(found.hidden < 1e-3) | (found.poles > 0.5)).mean() > 0.02
    return bool(beside and not by_solver(kernels, some, np.arange(len(some)), design))


class _WideDifferences:
    """The log-likelihood plus the terms in `more`, with new bridges for each of a few stencils."""

    def __init__(
        self,
        free: Free,
        pairs: Pairs,
        start: LocalMaximum,
        more: list[Objective],
        rng: np.random.Generator,
    ) -> None:
        self._free, self._pairs, self._more, self._rng = free, pairs, Total(*more), rng
        self._stencil, self._guess = Stencil(len(free), five_point=True), start.information
        self._last = start, np.zeros(len(free))
        self.best = start._replace(value=-np.inf, converged=False)
        # Rough values serve until the maximum is near, and the stencil `suits` its curvature.
        self.precise, self.suits, self.concave = False, False, False
        self.error, self.stencils_left = 0.0, _STENCILS

    def _axes(self, theta: Array) -> tuple[Array, Array]:
        """A centre, and moves of `_WIDTH` in columns, that keep the stencil within the bounds."""
        free, axes = self._free, _WIDTH * orthonormal_axes(self._guess)
        radius = 1.01 * np.abs(axes @ self._stencil.offsets).max(axis=1)
        least = np.where(free.positive, np.maximum(free.lower, theta / 4), free.lower)
        fraction = min(np.min((free.upper - least) / (2 * radius)), 1)
        centre = np.clip(theta, least + fraction * radius, free.upper - fraction * radius)
        return centre, axes * fraction

    def _values(self, thetas: Array) -> tuple[float, Array]:
        """The value at the first row, and how much higher it is at each."""
        free, pairs, n = self._free, self._pairs, len(self._pairs)
        roughest = max(map(free.at, thetas), key=lambda own: _underresolution(own, pairs))
        params = np.array([*map(free.params, thetas)])
        error = _RISE_ERROR * (1 if self.precise else 3)
        bias = min(2 * error / np.sqrt(n), ROUGH_BIAS)
        likelihood = Transitions(roughest, pairs, 4 * FIRST_SAMPLE, design_for(bias), self._rng)
        found = likelihood.total(params, np.eye(len(thetas)) - np.eye(1, len(thetas)), error, 1.0)
        variance = (found.from_noise + found.from_pairs).max() + likelihood.unresolved**2 / n
        self.error, likelihood.most_local_error = variance**0.5 / _WIDTH, np.inf
        added = np.array([self._more.value(theta) for theta in thetas])
        value = likelihood.terms(params[0]) @ likelihood.weights + added[0]
        return value, found.value + added - added[0]

    def value(self, theta: Array) -> float:
        if not self.stencils_left:
            return np.nan
        self.stencils_left -= 1
        stencil, (centre, axes) = self._stencil, self._axes(theta)
        value, rises = np.nan, np.zeros(0)
        with contextlib.suppress(SymgeoError):  # no path may pass a barrier that is tried
            value, rises = self._values(centre + stencil.offsets.T @ axes.T)
        if not (np.isfinite(rises).all() and value > self.best.value - self.noise):
            self._guess = 4 * self._guess
            return np.nan
        own, undo = -stencil.hessian(stencil.curvatures @ rises), np.linalg.inv(axes)
        guess, (sizes, turn) = np.diag(axes.T @ self._guess @ axes), np.linalg.eigh(own)
        # Where no curvature shows, the next stencil is three times as wide.
        self._guess = undo.T @ (turn * np.maximum(sizes, guess.min() / 9)) @ turn.T @ undo
        self.concave = is_concave(own)
        self.suits = self.concave and np.abs(np.log(np.diag(own) / guess)).max() < np.log(_FACTOR)
        score = undo.T @ stencil.slopes @ rises - self._guess @ (theta - centre)
        self._last = LocalMaximum(theta, value, self._guess, False), score
        self._radius = np.abs(axes).max(axis=1)
        self.best = max(self.best, self._last[0], key=lambda each: each.value)
        return value

    def slope(self, theta: Array) -> tuple[Array, Array]:
        return self._last[1], self._last[0].information

    @property
    def noise(self) -> float:
        """Five standard errors of a value, as one set of bridges errs by about 0.1 in each pair."""
        return 3 + 0.5 * np.sqrt(len(self._pairs))

    def trust_radius(self, theta: Array) -> Array:
        """A quadratic holds for about half of the standard error from one observation."""
        return self._radius * max(self.concave * np.sqrt(len(self._pairs)) / 2 / _WIDTH, 2)


def _safer_start(
    free: Free, pairs: Pairs, optimum: LocalMaximum, start: Array, rng: np.random.Generator
) -> LocalMaximum:
    """The user's start, unless the maximum is clearly higher, with a width no more than its size.

    Where few data see a feature, Euler's maximum can be at a strength that no path could pass.
    """
    slack = 3 + 0.3 * np.sqrt(len(pairs))  # two standard errors of the difference, and more
    given, reached = (quick_log_likelihood(free.at(v), pairs, rng) for v in (start, optimum.theta))
    if not given > reached - slack:
        return optimum
    errors = unit_scales(optimum.information)
    narrowing = errors / np.clip(np.abs(start), errors / 27, errors)
    information = optimum.information * np.outer(narrowing, narrowing)
    return LocalMaximum(start, optimum.value, information, False)


def by_wide_differences(
    free: Free,
    pairs: Pairs,
    optimum: LocalMaximum,
    start: Array,
    more: list[Objective],
    rng: np.random.Generator,
) -> Maximum:
    """The maximum of the likelihood plus the terms in `more`."""
    optimum = _safer_start(free, pairs, optimum, start, rng)
    wide, theta = _WideDifferences(free, pairs, optimum, more, rng), optimum.theta
    while wide.stencils_left:
        tol = _WIDTH * (0.5 if wide.precise else 2)
        reached = ascend(wide, free, theta, tol, trust_radius=wide.trust_radius, noise=wide.noise)
        near = reached.converged and wide.suits
        if near and wide.precise:
            return Maximum(reached, wide.error)
        theta = reached.theta if np.isfinite(reached.value) else (theta + wide.best.theta) / 2
        wide.precise = near
    return Maximum(wide.best, wide.error)
