"""Choose the smooth stand-in for a likelihood: frozen bridges, or a grid where those do badly.

At a kink or a narrow barrier bridges need thousands of steps, and their derivatives are noisy. In
one dimension a grid has no such trouble, so it takes every pair that it is measured to get right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgeo.backends.job import Array
from symgeo.engines import line_grid
from symgeo.engines.frozen import FrozenBridges, extrapolated
from symgeo.engines.line_grid import Span, Spectrum
from symgeo.engines.resolution import one_step_resolves
from symgeo.geometry.declarations import free_symbols
from symgeo.geometry.dynamics import margin
from symgeo.kernels.interface import Kernels

# The finer grid's error that a pair may have. Extrapolation removes most of it.
_ERROR = 0.02
_REMEMBERED = 64


class _Grid:
    def __init__(self, kernels: Kernels, span: Span, cells: int, shortest: float) -> None:
        self._span, self.cells, self._shortest = span, cells, shortest
        self._spectra: dict[bytes, list[Spectrum]] = {}
        self._turns = np.zeros(1)
        if kernels.periods[0]:
            period = kernels.periods[1].item()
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
        inside = (images > self._span.points[0]) & (images < self._span.points[-1])
        lanes, found = np.nonzero(inside)[0], np.full((2, 2, *images.shape), -np.inf)
        for level, spectrum in enumerate(self._spectra[key]):
            found[level][:, inside] = spectrum.log_densities(x[lanes], images[inside], t[lanes])
        values, floors = np.logaddexp.reduce(found, axis=-1).swapaxes(0, 1)
        errors = np.abs(values[0] - values[1]) / 3 + 1e3 * np.exp(floors - values).max(axis=0)
        return values, np.where(np.isnan(errors), np.inf, errors)


class GridAndBridges:
    """Stands in for `FrozenBridges`, with bridges only where the grid has a large `error`."""

    def __init__(
        self,
        kernels: Kernels,
        grid: _Grid,
        error: Array,
        pairs: tuple[Array, Array, Array],
        **options: Any,
    ) -> None:
        self.kernels, self._grid, self._served = kernels, grid, error < _ERROR
        self.error, self._pairs = error, [part[..., self._served].ravel() for part in pairs]
        self.has_routes, self.follow, self.path_steps = False, False, 1
        self._bridges, self.is_random = None, not self._served.all()
        if self.is_random:
            rest = (part[..., ~self._served] for part in pairs)
            self._bridges = bridges = FrozenBridges(kernels, *rest, **options)
            self.has_routes, self.follow = bridges.has_routes, bridges.follow
            self.error[~self._served], self.path_steps = bridges.error, bridges.path_steps

    def draw(self, rng: np.random.Generator, variants: int) -> list[Array]:
        none = [np.zeros((0, 1, variants, 1))]
        return self._bridges.draw(rng, variants) if self._bridges else none

    @np.errstate(all="ignore")
    def log_densities(
        self,
        kernels: Kernels | None = None,
        *,
        x: Array | None = None,
        stretch: Any = 1.0,
        draws: Sequence[Array] | None = None,
        copy: int = 0,
        by_grid: bool = False,
    ) -> Array:
        kernels, (starts, ends, times) = kernels or self.kernels, self._pairs
        starts = starts if x is None else x[0, :, None]
        pairs = np.broadcast_arrays(starts, ends, np.multiply.outer(stretch, times))
        found = self._grid.log_densities(kernels, *(part.ravel() for part in pairs))[0]
        shape = np.broadcast_shapes(pairs[0].shape[:-1], draws[0].shape[2:3] if draws else ())
        values = np.empty((2, *shape, len(self._served)))
        for level in range(2):
            values[level][..., self._served] = found[level].reshape(pairs[0].shape)
        if self._bridges:
            self._bridges.follow = self.follow
            values[..., ~self._served] = self._bridges.log_densities(
                kernels, x=x, stretch=stretch, draws=draws, copy=copy, by_grid=True
            )
        return values if by_grid else extrapolated(*values)


StandIn = FrozenBridges | GridAndBridges


def suits_a_grid(kernels: Kernels) -> bool:
    model = kernels.model
    steady = model.time not in free_symbols((model.drift, model.potential))
    # A grid could step over a gap in the domain, but not over an edge of a convex one.
    convex = all(
        margin(edge).as_poly(*model.space.coords) is not None
        and sp.degree(margin(edge), model.space.coords[0]) == 1
        and free_symbols(margin(edge)) <= set(model.space.coords)
        for edge in model.space.edges
    )
    line = kernels.size == kernels.components == 1 and not kernels.layout.symmetries
    return line and steady and convex


@np.errstate(all="ignore")
def stand_in(
    kernels: Kernels,
    x: Array,
    y: Array,
    t: Array,
    start_time: Array | float = 0.0,
    **options: Any,
) -> StandIn:
    """The arguments are those of `FrozenBridges`."""
    hard = np.zeros(len(t), dtype=bool)
    if suits_a_grid(kernels):
        hard = ~one_step_resolves(kernels, x, y, t, np.zeros(len(t)))
    spreads, stretch = options.get("roam") or (1.0, 1.5)
    # All of the pairs, unless they lie too far apart for how short some of them are.
    for chosen in (np.ones(len(t), dtype=bool), hard) if hard.any() else ():
        near, shortest = kernels.unwrap(y, x), float(np.quantile(t[chosen], 0.05))
        longest = float(np.quantile(t[chosen], 0.99, method="higher")) * stretch
        span = line_grid.span(kernels, x[0, chosen], near[0, chosen], longest, spreads)
        cells, error = line_grid.cells_for(span.length, shortest), np.full(len(t), np.inf)
        chosen = chosen & (t >= shortest / 2) & (t <= longest)
        if not cells <= line_grid.MOST_CELLS:
            continue
        while True:
            grid = _Grid(kernels, span, int(cells), shortest / 2 / stretch**2)
            error[chosen] = grid.log_densities(kernels, x[0, chosen], near[0, chosen], t[chosen])[1]
            cells *= 2
            # Finer cells do not help the far tails that rounding hides.
            coarse = (error > _ERROR / 2) & (error < 50 * _ERROR) & hard
            if not coarse.any() or cells > line_grid.MOST_CELLS:
                break
        if (error[hard] < _ERROR).any():
            return GridAndBridges(kernels, grid, error, (x, near, t), **options)
    return FrozenBridges(kernels, x, y, t, start_time, **options)
