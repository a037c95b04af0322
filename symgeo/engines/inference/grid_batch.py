"""Pairs on a line whose densities come from a grid, where bridges would do badly.

At a kink or a narrow barrier bridges need thousands of steps, and their derivatives are noisy.
So they are over gaps in which the drift relaxes. In one dimension a grid has no such trouble, so it
takes every pair that it is measured to get right.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.bridging.common_numbers import Runs
from symgeo.engines.extrapolation import error_fraction
from symgeo.engines.geodesy.curvature import bound_curvature
from symgeo.engines.geodesy.lifts import Lifts
from symgeo.engines.inference import line_grid
from symgeo.engines.inference.line_grid import Span, Spectrum
from symgeo.engines.pairs import Pairs, Variants
from symgeo.engines.resolution import one_step_resolves
from symgeo.geometry.formulas import is_steady_on_interval
from symgeo.kernels.kernels import Kernels

# The finer grid's error that a pair may have. Extrapolation removes most of it.
_ERROR = 0.02
# A bridge by minimisers costs some twenty by arcs, so this fraction of them doubles the work.
_SEARCHED, _SAMPLED = 0.05, 128
_REMEMBERED = 64  # values of the parameters, which a few stencils fill


class _Grid:
    def __init__(self, kernels: Kernels, span: Span, cells: int, shortest: float) -> None:
        self._span, self.cells, self._shortest = span, cells, shortest
        self._spectra: dict[bytes, list[Spectrum]] = {}
        self._turns = np.zeros(1)
        if kernels.quotient.periods[0]:
            period = kernels.quotient.periods[1].item()
            most = np.ceil(np.ptp(span.points) / period)
            self._turns = period * np.arange(-most, most + 1)

    def log_densities(self, kernels: Kernels, x: Array, y: Array, t: Array) -> tuple[Array, Array]:
        """On the fine and the coarse grid, in two rows, and their errors."""
        key = kernels.params.tobytes()
        if key not in self._spectra:
            if len(self._spectra) >= _REMEMBERED:
                self._spectra.clear()
            self._spectra[key] = [
                Spectrum(kernels, self._span, cells, self._shortest)
                for cells in (self.cells, self.cells // 2)
            ]
        images = y[:, None] + self._turns
        walls = np.array(self._span.boundaries) & kernels.model.reflects & (len(self._turns) == 1)
        inside = (images > self._span.points[0]) | walls[0]
        inside &= (images < self._span.points[-1]) | walls[1]
        lanes, found = np.nonzero(inside)[0], np.full((2, 2, *images.shape), -np.inf)
        for level, spectrum in enumerate(self._spectra[key]):
            found[level][:, inside] = spectrum.log_densities(x[lanes], images[inside], t[lanes])
        values, floors = np.logaddexp.reduce(found, axis=-1).swapaxes(0, 1)
        rounding = np.exp(floors - values).max(axis=0)
        errors = np.abs(values[0] - values[1]) * error_fraction(GridBatch.order) + 1e3 * rounding
        return values, np.where(np.isnan(errors), np.inf, errors)


@dataclass
class GridBatch:
    """Stands in for a `BridgeBatch`, and has no Monte Carlo error."""

    kernels: Kernels
    pairs: Array
    error: Array
    _grid: _Grid
    _own: Pairs
    order, path_steps, has_minimisers = 2, 1, False

    def draw(self, rng: np.random.Generator, sets: int) -> Array:
        return np.zeros((0, 1, sets, 1))

    def log_densities(self, variants: Variants, draws: Array, runs: Runs, *_: bool) -> Array:
        own, (distinct, place) = self._own, np.unique(runs.variant, return_inverse=True)
        x, y, stretch, params = variants.take(distinct)
        ends = (own.x if x is None else x[0], own.y if y is None else y[0])
        times = own.t * (1 if stretch is None else stretch[0])
        shape = len(distinct), len(own)
        lanes = np.array([np.broadcast_to(part, shape).ravel() for part in (*ends, times)])
        rows, groups = self.kernels.params[None], np.zeros(shape, dtype=int)
        if params is not None:
            rows, groups = np.unique(params.reshape(len(params), -1).T, axis=0, return_inverse=True)
            groups = np.broadcast_to(groups.reshape(params.shape[1:]), shape)
        values = np.empty((2, lanes.shape[1]))
        for group, row in enumerate(rows):
            chosen, kernels = groups.ravel() == group, self.kernels.perturbed(row)
            values[:, chosen] = self._grid.log_densities(kernels, *lanes[:, chosen])[0]
        return values.reshape(2, *shape)[:, place]


def suits_a_grid(kernels: Kernels) -> bool:
    line = (
        kernels.size == kernels.components == 1
        and kernels.elliptic
        and not kernels.layout.symmetries
    )
    return line and is_steady_on_interval(kernels.model)


def _needs_minimisers(kernels: Kernels, pairs: Pairs) -> bool:
    """Whether the drift relaxes within enough of the gaps for bridges to cost more than a grid."""
    each, y = np.arange(len(pairs)), kernels.quotient.unwrap(pairs.y, pairs.x)
    bounds = bound_curvature(kernels, Lifts(each, each, pairs.x, y, pairs.t, pairs.start), cut=0)
    return bool(np.mean(~bounds.simple) > _SEARCHED)


def grid_batch(
    kernels: Kernels, pairs: Pairs, lanes: Array, region: tuple[float, float] | None
) -> GridBatch | None:
    """For those of these lanes that a grid serves, if any of them is hard for bridges."""
    if not suits_a_grid(kernels):
        return None
    x, y, t, _ = pairs[lanes].arrays
    hard, y = ~one_step_resolves(kernels, x, y, t, np.zeros(len(t))), kernels.quotient.unwrap(y, x)
    hard |= kernels.model.reflects or _needs_minimisers(kernels, pairs[lanes].thinned(_SAMPLED))
    spreads, stretch = region or (1.0, 1.5)
    # All of the pairs, unless they lie too far apart for how short some of them are.
    for chosen in (np.ones(len(t), dtype=bool), hard) if hard.any() else ():
        shortest = float(np.quantile(t[chosen], 0.05))
        longest = float(np.quantile(t[chosen], 0.99, method="higher")) * stretch
        span = line_grid.span(kernels, x[0, chosen], y[0, chosen], longest, spreads)
        cells, error = line_grid.cells_for(span.length, shortest), np.full(len(t), np.inf)
        chosen = chosen & (t >= shortest / 2) & (t <= longest)
        if not cells <= line_grid.MOST_CELLS:
            continue
        while True:
            grid = _Grid(kernels, span, int(cells), shortest / 2 / stretch**2)
            error[chosen] = grid.log_densities(kernels, x[0, chosen], y[0, chosen], t[chosen])[1]
            cells *= 2
            # Finer cells do not help the far tails that rounding hides.
            coarse = (error > _ERROR / 2) & (error < 50 * _ERROR) & hard
            if not coarse.any() or cells > line_grid.MOST_CELLS:
                break
        if (served := error < _ERROR)[hard].any():
            return GridBatch(kernels, lanes[served], error[served], grid, Pairs(x, y, t, t)[served])
    return None
