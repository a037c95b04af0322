"""Pairs whose densities come from eigenfunctions, where bridges would do badly.

Where paths can go more than one way, the derivatives of their weights are noisy, and a sharp bend
needs hundreds of steps. On a compact curve or surface one basis serves every start and
time, and nearby values of the parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines import spectral
from symgeo.engines.bridging.common_numbers import Runs
from symgeo.engines.geodesy.curvature import bound_curvature
from symgeo.engines.geodesy.images import list_lifts
from symgeo.engines.pairs import Pairs, Variants
from symgeo.engines.spectral.fixed_pairs import FEW_TIMES, FixedPairs, distinct_times
from symgeo.engines.spectral.hierarchy import hierarchy_of
from symgeo.kernels.kernels import Kernels

# What a centre's bridges cost for each step of a pair that needs a search for minimisers, as
# measured on ellipsoids. It is estimated on so many of the pairs.
_SECONDS_A_STEP, _SAMPLED = 2e-3, 32
# To have any bridges costs a fit as much as so many pairs. A basis takes at least these seconds.
OVERHEAD, _LEAST_SOLVE, _SAMPLED_IN_FITS = 200, 0.007, 256
# A fit builds its likelihood again before the noise's variance has shrunk by this factor.
_SHRINKING = 1.5
# The standard deviations by which a start may move, and the factor by which a time may shrink.
_REGION = 0.6, 1.4
# Only the sum over the pairs counts, so those that a basis serves worst may have this many times
# the error. At the edge of that region it is enough that a density is clearly above rounding.
_LENIENCE, _AT_THE_EDGE = 4, 0.4


@dataclass
class SpectralBatch:
    """Stands in for a `BridgeBatch` whose start and time vary, and has no Monte Carlo error."""

    kernels: Kernels
    pairs: Array
    error: Array
    _level: int
    _own: Pairs
    order, path_steps, has_minimisers = 2, 1, False

    def draw(self, rng: np.random.Generator, sets: int) -> Array:
        return np.zeros((0, 1, sets, 1))

    def log_densities(self, variants: Variants, draws: Array, runs: Runs, *_: bool) -> Array:
        own, (distinct, place) = self._own, np.unique(runs.variant, return_inverse=True)
        x, _y, stretch, _params = variants.take(distinct)
        starts = np.broadcast_to(
            own.x[:, :1] if x is None else x[..., 0], (len(own.x), len(distinct))
        )
        t = np.full(len(distinct), own.t[0]) * (1 if stretch is None else stretch[0, :, 0])
        return spectral.table_at_level(self.kernels, starts, own.y, t, self._level)[None, place]


def spectral_batch(
    kernels: Kernels,
    pairs: Pairs,
    lanes: Array,
    tol: float,
    cut: float,
    region: tuple[float, float] | None,
) -> SpectralBatch | None:
    """For those of these lanes that a basis resolves, if it is cheaper than their bridges."""
    own = pairs[lanes]
    some = own.thinned(_SAMPLED)
    lifts = list_lifts(kernels, *some.arrays, cut)
    bounds = bound_curvature(kernels, lifts, cut)
    budget = _SECONDS_A_STEP * bounds.steps[~bounds.simple].sum() * len(own) / len(some)
    # A move away from a point four standard deviations off is as hard as a shorter time.
    spreads, stretch = np.maximum(region or _REGION, _REGION)
    t = own.t / (stretch * (1 + spreads / 4) ** 2)
    if not (budget and spectral.seconds(kernels, t, len(own)) < budget):
        return None
    _, error, levels, _ = spectral.resolve(kernels, own.x, own.y, own.t, tol, budget)
    _, farther, needed, _ = spectral.resolve(kernels, own.x, own.y, t, _AT_THE_EDGE, budget)
    if not (served := (error <= _LENIENCE * tol) & np.isfinite(farther)).any():
        return None
    level = int(np.maximum(levels, needed)[served].max())
    return SpectralBatch(kernels, lanes[served], error[served], level, own[served])


@dataclass
class ParameterBatch:
    """Stands in for a `BridgeBatch` whose parameters vary, and has no Monte Carlo error."""

    kernels: Kernels
    pairs: Array
    error: Array
    solver: Callable[[Kernels], Array]
    _found: dict[bytes, Array] = field(default_factory=dict)
    order, path_steps, has_minimisers = 2, 1, False

    def draw(self, rng: np.random.Generator, sets: int) -> Array:
        return np.zeros((0, 1, sets, 1))

    def log_densities(self, variants: Variants, draws: Array, runs: Runs, *_: bool) -> Array:
        assert variants.params is not None
        rows = variants.params[..., 0].T
        # Bridges on the other pairs come back to the same values, with more noise.
        known, self._found = self._found, {}
        for row in rows:
            if (values := known.get(row.tobytes())) is None:
                values = self.solver(self.kernels.perturbed(row))
            self._found[row.tobytes()] = values
        return np.array([self._found[row.tobytes()] for row in rows])[None, runs.variant]


def parameter_batch(
    kernels: Kernels, pairs: Pairs, lanes: Array, tol: float, cut: float, visits: int
) -> ParameterBatch | None:
    """For the lanes that one basis resolves: that which saves the most time, if any saves some."""
    saved, some = bridging_seconds(kernels, own := pairs[lanes], cut, visits)
    # Checking a basis costs about three visits, and uneven times double the cost of each.
    solves = 3 + visits * (1 + (len(distinct_times(own.t)[0]) > FEW_TIMES))
    if saved.sum() < solves * _LEAST_SOLVE or isinstance(hierarchy := hierarchy_of(kernels), str):
        return None
    sizes, shorter = hierarchy.sizes[:-1], own.t / _SHRINKING
    # A solve is a quadrature, a matrix exponential, and a matrix's product with each pair's end.
    costs = [
        solves * (hierarchy.solving_seconds(k) + 5e-10 * n**3 + 7e-11 * n**2 * len(own))
        for k, n in enumerate(sizes)
    ]
    firsts = np.array([*map(hierarchy.first_level, shorter[some])])
    gains = np.array([saved[firsts <= level].sum() - cost for level, cost in enumerate(costs)])
    if not gains.max() > 0:
        return None
    # A pair may need a finer basis than its time alone suggests. The next basis checks it.
    top = min(int(np.flatnonzero(gains > 0).max()), int(gains.argmax()) + 2)
    tried = np.flatnonzero(own.t >= own.t[some][firsts <= top].min() / 1.2)
    (x, y, t, _), budget = own[tried].arrays, hierarchy.solving_seconds(top + 1)
    needed, error = np.full((2, len(own)), np.inf)
    _, error[tried], levels, _ = spectral.resolve(kernels, x, y, t, tol, budget)
    _, farther, further, _ = spectral.resolve(kernels, x, y, shorter[tried], _AT_THE_EDGE, budget)
    resolved = (error[tried] <= tol) & np.isfinite(farther)
    needed[tried[resolved]] = np.maximum(levels, further)[resolved] - 1

    def gain(level: int) -> float:
        left = (needed > level).any() * OVERHEAD * saved.sum() / (len(own) + OVERHEAD)
        return float(saved[needed[some] <= level].sum() - left - costs[level])

    level = max(range(top + 1), key=gain)
    if not (gain(level) > 0 and (solved := hierarchy.solve(level))):
        return None
    served = needed <= level
    fixed = FixedPairs(kernels, solved.modes.basis, own[served])
    return ParameterBatch(kernels, lanes[served], error[served], fixed.log_densities)


def bridging_seconds(
    kernels: Kernels, pairs: Pairs, cut: float, visits: int
) -> tuple[Array, slice]:
    """What the pairs would cost a fit, as measured on spheres, ellipsoids and tori.

    The whole is shared out among a sample of them, which is given too.
    """
    some = slice(None, None, len(pairs) // _SAMPLED_IN_FITS + 1)
    lifts, seconds = list_lifts(kernels, *pairs[some].arrays, cut), np.zeros(len(pairs.t[some]))
    bounds = bound_curvature(kernels, lifts, cut)
    # An arc's weights get noisier with the steps that it needs, and a search is dearer still.
    each = np.where(bounds.simple, 2e-6 * bounds.steps, 2e-5) * bounds.steps
    # So is each relaxation time of the drift, whose noise the end points have forgotten.
    np.maximum.at(seconds, lifts.pair, each * np.maximum(bounds.mixing, 1) * (8 + visits))
    return seconds * (len(pairs) + OVERHEAD) / len(seconds), some
