"""The stationary density with its normalising constant: (19) and (20) of Said and Manton."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.fitting.ascent import Differenced, Peak
from symgeo.engines.fitting.collocation import LogDensity
from symgeo.engines.fitting.equilibrium import Equilibrium, equilibrate, no_stationary_law
from symgeo.engines.fitting.observations import Observations
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.quadrature import RULES, quadrature
from symgeo.kernels.interface import Kernels

_WORST_ERROR = 0.05


def _gibbs(kernels: Kernels, x: Array) -> Array:
    potential = kernels.model.potential
    if potential is None:
        return np.zeros(x.shape[1])
    return -2 * kernels.evaluate(potential, x) / kernels.speed


def _on_a_line(kernels: Kernels, x: Array) -> Array:
    """The integral of the slope, over points that are dense, outwards from their middle."""
    order = np.argsort(x[0])
    found, values = kernels("line_slope")(x=x[:, order]), np.empty(len(order))
    for side in (slice(len(order) // 2, None), slice(len(order) // 2, None, -1)):
        rise = scipy.integrate.cumulative_trapezoid(found.slope[side], x[0, order[side]], initial=0)
        values[order[side]] = rise + found.ratio[side]
    return np.where(np.isnan(values), -np.inf, values)


class StationaryLaw:
    """The law for parameter values near those of `kernels`.

    Attributes:
        nodes: Points that, with `shares`, stand for the law at the values that it was built at.
        error: The error of a log density.
    """

    def __init__(self, kernels: Kernels, cloud: Equilibrium, rng: np.random.Generator) -> None:
        # A formula weighs the wells itself, so it needs no paths to pass between them.
        gibbs = kernels.model.drift is None and not kernels.model.has_own_metric
        known = gibbs or (kernels.size == kernels.dim == 1 and not kernels.periods[0])
        if not (known or cloud.mixed):
            raise no_stationary_law("long paths do not forget their start")
        nodes, log_weights = quadrature(kernels, cloud.x, rng)
        self._unnormalised: Callable[[Kernels, Array], Array] = _gibbs if gibbs else _on_a_line
        used, misfit = np.isfinite(log_weights), 0.0
        if not known:
            self._unnormalised = solved = LogDensity(kernels, cloud.x, nodes)
            used, misfit = used & solved.covered, solved.error
        self.nodes, self._log_weights = nodes[:, used], log_weights[used]
        self.shares = scipy.special.softmax(
            self._unnormalised(kernels, self.nodes) + self._log_weights
        )
        totals = RULES * np.bincount(np.flatnonzero(used) % RULES, self.shares, RULES)
        self.error = float(np.hypot(totals.std(ddof=1) / np.sqrt(RULES), misfit))
        if not self.error < _WORST_ERROR:
            raise no_stationary_law(
                "its normalising constant is infinite, or too hard to integrate"
            )

    def log_density(self, kernels: Kernels, x: Array) -> Array:
        values = self._unnormalised(kernels, np.hstack([x, self.nodes]))
        at_x, at_nodes = np.split(values, [x.shape[1]])
        return at_x - scipy.special.logsumexp(at_nodes + self._log_weights)


def law_of(kernels: Kernels, data: Observations, rng: np.random.Generator) -> StationaryLaw:
    return StationaryLaw(kernels, equilibrate(kernels, data.pairs.thinned(1024).x, rng), rng)


def stationary_term(
    free: Free, data: Observations, peak: Peak, rng: np.random.Generator
) -> Differenced:
    """The log density of each path's first point, as a function of parameters near the peak."""
    law = law_of(free.at(peak.theta), data, rng)
    return Differenced(
        lambda theta: law.log_density(free.at(theta), data.first), free, peak.information
    )
