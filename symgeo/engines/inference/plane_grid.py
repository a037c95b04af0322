"""Transition densities in a chart of two coordinates, by quadrature of Chapman and Kolmogorov.

With the density k of one step of the splitting scheme, and nodes z with the volumes w,

    p(x, y; t) = Σᵢⱼ k(x, zᵢ) wᵢ (Kⁿ⁻²)ᵢⱼ k(zⱼ, y),    Kᵢⱼ = k(zᵢ, zⱼ) wⱼ.

That is the numerical path integration of Wehner and Wolfer (1983). The trapezoid rule is all but
exact on Gaussians whose nodes lie a standard deviation apart, and no term is negative, so tails
keep their digits. A drift that confines the process keeps its paths near the data, and so the nodes
are few. Every step is scaled to a mass of one. An error in the mass would be of first order, and
would have one sign in all pairs, so it would tilt a flat likelihood.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.pairs import Pairs
from symgeo.engines.spectral.basis import cometric
from symgeo.kernels.kernels import Kernels

# In a step's standard deviations. The trapezoid rule then errs by 2·exp(−2π²/spacing²) in its mass.
_SPACING = 1.2
# Steps that are this far below the likeliest, in the log, stay negligible at nearby parameters.
_NEGLIGIBLE = 18.0
# A step's mass changes by more once it is too narrow for the nodes, or outgrows the steps kept.
_MASS_ERROR = 0.02
_AT_ONCE = 2**17  # entries of a table


class Nodes(NamedTuple):
    points: Array
    cells: Array  # their areas, in the coordinates
    is_outermost: Array

    def volumes(self, kernels: Kernels) -> Array:
        """In the metric that the noise induces."""
        return self.cells / np.sqrt(np.linalg.det(cometric(kernels, np.positive, self.points)))


class Window:
    """A rectangle round the data. Its ticks are spaced by the noise on the axes of their median."""

    def __init__(self, kernels: Kernels, pairs: Pairs, room: float) -> None:
        """It reaches `room` of the data's standard deviations beyond them, or twice a gap's."""
        points = np.hstack([pairs.x, pairs.y])
        self._kernels, self._median = kernels, np.median(points, axis=1)
        self._ends = np.column_stack([points.min(axis=1), points.max(axis=1)])
        noise = self._noise(points)
        # A coordinate's noise, given the other's, may be less than on the axis.
        metric = np.linalg.inv(cometric(kernels, np.positive, points)) / kernels.diffusivity
        self._narrowing = np.quantile(np.einsum("lii->il", metric) ** -0.5 / noise, 0.02, axis=1)
        self._least = noise.min(axis=1)
        order = np.argsort(points, axis=1)
        points, noise = (np.take_along_axis(each, order, axis=1) for each in (points, noise))
        distances = np.cumsum(np.diff(points) * 2 / (noise[:, 1:] + noise[:, :-1]), axis=1)
        gap = 2 * np.sqrt(np.quantile(pairs.t, 0.9))
        self._room = room / np.hypot(1 / distances.std(axis=1), 1 / gap)
        self._lengths = distances[:, -1] + 2 * self._room

    def _noise(self, x: Array) -> Array:
        """Each coordinate's standard deviation in unit time, on its axis, at its own row of x."""
        points = np.where(np.eye(2, dtype=bool)[..., None], x, self._median[:, None, None])
        inverse = cometric(self._kernels, np.positive, points.reshape(2, -1)).reshape(2, -1, 2, 2)
        return np.sqrt(self._kernels.diffusivity * np.einsum("ilii->il", inverse))

    def _spacings(self, h: float) -> Array:
        return _SPACING * np.sqrt(h) * self._narrowing

    def size(self, h: float) -> float:
        """About how many nodes steps of this length need."""
        return float(np.prod(self._lengths / self._spacings(h) + 2))

    def _ticks(self, spacings: Array) -> Array:
        """Rays from the median, as (coordinates, down and up, ticks), that solve dx = noise·du."""
        steps, x = spacings[:, None] * [-1, 1], [np.column_stack([self._median] * 2)]
        for _ in range(int(np.max(self._lengths / spacings)) + 1):
            moves = [self._noise(x[-1]) * steps]
            for fraction in (0.5, 0.5, 1):
                moves.append(self._noise(x[-1] + fraction * moves[-1]) * steps)
            x.append(x[-1] + np.tensordot([1, 2, 2, 1], moves, 1) / 6)
        return np.stack(x, axis=-1)

    def nodes(self, h: float) -> Nodes:
        spacings = self._spacings(h)
        rays, axes = self._ticks(spacings), []
        ticks, middle = np.hstack([rays[:, 0, :0:-1], rays[:, 1]]), rays.shape[2] - 1
        widths = self._noise(ticks) * spacings[:, None]
        for i, (low, high) in enumerate(self._ends):
            among = np.flatnonzero((ticks[i] >= low) & (ticks[i] <= high))
            more = int(np.ceil(self._room[i] / spacings[i]))
            kept = np.arange(max(among[0] - more, 0), min(among[-1] + more, 2 * middle) + 1)
            axes.append(np.array([ticks[i, kept], widths[i, kept], np.isin(kept, kept[[0, -1]])]))
        for i, (period,), (low,) in zip(*self._kernels.quotient.periods, strict=True):
            each = np.ones(int(np.ceil(period / (self._least[i] * spacings[i]))))
            axes[i] = np.array(
                [low + period * each.cumsum() / len(each), period * each / len(each), 0 * each]
            )
        both = np.broadcast_arrays(axes[0][..., None], axes[1][:, None])
        points, widths, ends = np.reshape(both, (2, 3, -1)).swapaxes(0, 1)
        return Nodes(points, widths.prod(axis=0), ends.any(axis=0))


class PathIntegral:
    """The densities of some fixed pairs on one grid, as smooth functions of the parameters.

    Every step has the length h, so that the bias is proportional to h² in all pairs. Other times
    are interpolated, by a cubic in their logarithm. A pair of under two steps gets NaN.
    """

    def __init__(self, nodes: Nodes, pairs: Pairs, h: float) -> None:
        self.nodes, self._pairs, self.h = nodes, pairs, h
        steps = (pairs.t / h).round(6)
        counts = np.arange(4 if (steps % 1).any() else 1)[:, None]
        counts = counts + np.maximum(steps.astype(int) - len(counts) // 4, 2)
        self._inner, others = counts[0] - 2, ~np.eye(len(counts), dtype=bool)[..., None]
        factors = np.log(steps / counts) / np.where(others, np.log(counts[:, None] / counts), 1)
        self._weights = np.where(steps < 2, np.nan, factors.prod(axis=1, where=others))
        self._kept: dict[tuple[str, int], Array] = {}
        self._totals: Array | None = None  # each first step's mass, at the first parameter values

    def _steps(self, kernels: Kernels, role: str, points: Array, block: slice) -> Array:
        """The density of a step from each point to each node, or the other way for the "end"."""
        nodes, points, key = self.nodes.points, points[:, block], (role, block.start)
        table = np.zeros((points.shape[1], nodes.shape[1]))
        entries = self._kept[key] if key in self._kept else np.arange(table.size)
        rows, columns = np.divmod(entries, nodes.shape[1])
        x, y = (points.take(rows, 1), nodes.take(columns, 1))[:: -1 if role == "end" else 1]
        term = kernels("split_term", kernels.boundary.attainable)
        logs = term.scan(1, repeats=20, x=x, y=kernels.quotient.unwrap(y, x), h=self.h).value
        table.put(entries, np.where(logs < np.inf, np.exp(logs), 0))
        if key not in self._kept:
            table[table < table.max(axis=1, keepdims=True) * np.exp(-_NEGLIGIBLE)] = 0
            self._kept[key] = np.flatnonzero(table).astype(np.int32)
        return table

    def log_densities(self, kernels: Kernels, trimmed: bool = False) -> Array:
        """At these parameter values, or NaN if they are too far from the first for this grid.

        Paths are turned back at the rim. If `trimmed` they are killed there instead, and whatever
        lies beyond it can do no more than that.
        """
        nodes, pairs, size = self.nodes.points, self._pairs, len(self.nodes.cells)
        volumes = self.nodes.volumes(kernels) * np.exp(-kernels("gauge")(x=nodes).volume_ratio)
        alive = ~(self.nodes.is_outermost & trimmed)
        blocks = split(size, most := _AT_ONCE // size)
        matrix = np.vstack([self._steps(kernels, "inner", nodes, b) for b in blocks]) * volumes
        sums = matrix.sum(axis=1) + 1e-100
        powers = [matrix * np.outer(alive / sums, alive)]
        while 2 ** len(powers) <= self._inner.max():
            powers.append(powers[-1] @ powers[-1])
        values, totals = np.empty(self._weights.shape), np.empty(len(pairs))
        for block in split(len(pairs), most):
            masses = self._steps(kernels, "start", pairs.x, block) * volumes
            ends = self._steps(kernels, "end", pairs.y, block) * (alive / sums)
            totals[block] = masses.sum(axis=1)
            for bit, power in enumerate(powers):
                lanes = (self._inner[block] >> bit) % 2 == 1
                masses[lanes] = masses[lanes] @ power
            for more, row in enumerate(values):
                masses = masses @ powers[0] if more else masses
                row[block] = np.einsum("pn,pn->p", masses, ends)
        self._totals = totals if self._totals is None else self._totals
        if not np.mean(np.abs(totals - self._totals)) < _MASS_ERROR:
            return np.full(len(pairs), np.nan)
        return (self._weights * np.log(values / totals)).sum(axis=0)
