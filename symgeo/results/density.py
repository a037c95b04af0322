"""Results that hold a value at each of some points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symgeo import plots
from symgeo.backends.job import Array
from symgeo.results.digits import number


@dataclass(frozen=True, repr=False, eq=False)
class Density:
    """Log densities at the end `points`. The gradients are None unless they were asked for.

    Attributes:
        value: The log densities.
        error: One standard error of each.
        grad_x: The Riemannian gradient in the start, with components as `M.grad` gives them.
        grad_y: That in the end.
        grad_error: The root mean square length of the error in either.
        grad_t: The derivative in the time.
        grad_t_error: Its standard error.
        grad_params: The derivatives in the process's own parameters, by symbol or by name.
        grad_params_error: Their standard errors.
    """

    process: Any
    points: Array
    value: Any
    error: Any
    grad_x: Any = None
    grad_y: Any = None
    grad_error: Any = None
    grad_t: Any = None
    grad_t_error: Any = None
    grad_params: Any = None
    grad_params_error: Any = None

    def __repr__(self) -> str:
        if np.ndim(self.value) == 0:
            return (
                f"Density(log p = {number(self.value, max(self.error, 0.01))} ± {self.error:.2g})"
            )
        worst = np.max(self.error, initial=0)
        return f"Density(log p of shape {self.value.shape}, with errors up to {worst:.2g})"

    def plot(self, ax: Any = None) -> Any:
        """The log density over the end points."""
        return plots.field(self.process, self.points, self.value, "log density", ax)


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodSurface:
    """A sample's log-likelihood, with its standard `error`, for a centre at each of `points`."""

    process: Any
    points: Array
    log_likelihood: Array
    error: Array

    @property
    def best(self) -> Array:
        """The point with the greatest likelihood."""
        return self.points[
            np.unravel_index(self.log_likelihood.argmax(), self.log_likelihood.shape)
        ]

    def __repr__(self) -> str:
        greatest = self.log_likelihood.max(initial=-np.inf)
        return f"LikelihoodSurface({self.log_likelihood.size} centres, at most {greatest:.2f})"

    def plot(self, ax: Any = None) -> Any:
        """The log-likelihood over the centres."""
        return plots.field(self.process, self.points, self.log_likelihood, "log-likelihood", ax)
