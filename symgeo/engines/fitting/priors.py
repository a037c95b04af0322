"""Independent priors, in variables that are free of bounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.chains import log_prior
from symgeo.engines.fitting.parameters import read_free
from symgeo.errors import SymgeoError
from symgeo.kernels.interface import Kernels


class Prior:
    """A variable u is θ itself, the log of its distance from a bound, or a logit."""

    def __init__(self, X: Any, kernels: Kernels, prior: Any) -> None:
        if not isinstance(prior, Mapping) or not prior:
            raise SymgeoError(
                "prior must be a dict from each parameter to draw to a SciPy distribution or a "
                f"log density, not {prior!r}."
            )
        self._densities: list[Callable[[Array], Array]] = []
        supports = {}
        for key, given in prior.items():
            self._densities.append(log_prior(given, str(key)))
            if hasattr(given, "support") and hasattr(given, "logpdf"):
                try:
                    supports[key], self._densities[-1] = given.support(), given.logpdf
                except TypeError:
                    raise SymgeoError(
                        f"the prior of {key} needs its parameters, as in scipy.stats.gamma(2)."
                    ) from None
        self.free = read_free(X, kernels, list(prior), supports)
        self._lower, self._upper = self.free.lower[:, None], self.free.upper[:, None]
        self._cases = [np.isfinite(self._lower), np.isfinite(self._upper)]
        self._cases.insert(0, self._cases[0] & self._cases[1])

    def constrained(self, u: Array) -> Array:
        lower, upper = self._lower, self._upper
        between = lower + (upper - lower) * scipy.special.expit(u)
        return np.select(self._cases, [between, lower + np.exp(u), upper - np.exp(u)], u)

    def _unconstrained(self, theta: Array) -> Array:
        above, below = np.log(theta - self._lower), np.log(self._upper - theta)
        return np.select(self._cases, [above - below, above, below], theta)

    def _log_jacobians(self, u: Array) -> Array:
        logistic = np.log(self._upper - self._lower) - np.logaddexp(0, u) - np.logaddexp(0, -u)
        return np.select(self._cases, [logistic, u, u], 0.0)

    def _marginals(self, u: Array) -> Array:
        rows = zip(self._densities, self.constrained(u), strict=True)
        values = np.array([density(row) for density, row in rows]) + self._log_jacobians(u)
        return np.where(np.isfinite(values), values, -np.inf)

    def log_density(self, u: Array) -> Array:
        return self._marginals(u).sum(axis=0)

    def inside(self, theta: Array, widths: Array) -> tuple[Array, Array]:
        """The variables, and their scales, where the prior times N(θ, widths²) is highest."""
        offsets = np.geomspace(1e-2, 1e6, 300)
        tried = theta[:, None] + widths[:, None] * np.concatenate([-offsets[::-1], offsets])
        inner = self.constrained(np.tile(np.linspace(-8, 8, 200), (len(theta), 1)))
        tried = np.sort(np.hstack([tried, inner, self.free.start[:, None]]), axis=1)
        u = self._unconstrained(tried)
        allowed = np.isfinite(u)
        u = np.where(allowed, u, 0.0)
        heights = np.where(allowed, self._marginals(u), -np.inf)
        heights -= ((tried - theta[:, None]) / widths[:, None]) ** 2 / 2
        if not np.isfinite(heights.max(axis=1)).all():
            names = self.free.names(~np.isfinite(heights.max(axis=1)))
            raise SymgeoError(
                f"the prior of {names} is zero at every value tried. Start it, in params, from a "
                "value that the prior allows."
            )
        best = np.take_along_axis(u, heights.argmax(axis=1)[:, None], axis=1)
        near = heights > heights.max(axis=1, keepdims=True) - 1
        spread = np.where(near, np.abs(u - best), 0).max(axis=1)
        return best[:, 0], np.where(spread > 0, spread, 0.01 * np.minimum(widths, 1)) / 2
