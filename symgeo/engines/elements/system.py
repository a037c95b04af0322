"""Galerkin's equations for the density over the speed measure m, which is continuous.

With the generator as div(m grad)/2m + R, that ratio u obeys, for every test function φ,

    d/dt ∫ u φ dm = −½ ∫ ⟨grad u, grad φ⟩ dm + ∫ u ⟨R, grad φ⟩ dm.

Each unknown is scaled by √m near its node, so m may span more than a float can.
"""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.elements.fitted import Nodes
from symgeo.engines.elements.region import Region
from symgeo.engines.elements.scrutiny import Scrutiny

# Within a cell, log m is kept this close to its greatest, so that the cell's matrices have full rank.
_DEPTH = 20.0
# Past this Péclet number a cell gets more diffusion, without which its solution could grow.
_PECLET = 8.0


class System:
    """`level` is the log weight up to which a wild cell is given the benefit of the doubt."""

    def __init__(
        self, region: Region, nodes: Nodes, scrutiny: Scrutiny, level: float, span: Array
    ) -> None:
        self.kernels, self.nodes, element = region.kernels, nodes, nodes.element
        size, cells, _ = nodes.x.shape
        self._points = (nodes.x @ element.values.T).reshape(size, -1)
        found = self.kernels("weighted_metric")(x=self._points)
        count, dim, width = element.slopes.shape
        offsets = nodes.x - nodes.x[..., :1]
        tangents = (offsets @ element.slopes.transpose(1, 2, 0)[:, None]).reshape(dim, size, -1)
        lowered = np.einsum("ijl,ajl->ail", found.metric, tangents)
        inverse, volume = _invert(np.einsum("ail,bil->abl", lowered, tangents))
        # Where a formula has no value the cell is wild, and any stand-in will do.
        broken = ~np.isfinite(inverse.sum(axis=(0, 1)) + np.log(volume) + np.tanh(found.log_weight))
        plain = np.einsum(
            "ail,ij,bjl->abl", tangents[..., broken], region.metric, tangents[..., broken]
        )
        inverse[..., broken], volume[broken] = map(np.nan_to_num, _invert(plain))
        self.broken = broken.reshape(cells, count).any(axis=1)
        self._duals = np.einsum("abl,bil->ail", inverse, np.where(broken, 0, lowered))
        weight = np.where(broken, level, found.log_weight).clip(-1e300, 1e300).reshape(cells, count)
        wild = (scrutiny.hidden > 1)[nodes.parents]
        if not self.kernels.model.has_own_metric:
            hope = np.fmin(scrutiny.most_weight[nodes.parents[wild]], level)
            weight[wild] = np.maximum(weight[wild].max(axis=1), hope)[:, None]
        weight += np.log(volume.reshape(cells, count) + 1e-300)
        top = weight.max(axis=1)
        self._weights = np.exp(np.maximum(weight - top[:, None], -_DEPTH)) * element.weights
        self._levels = np.full(len(nodes.killed), -np.inf)
        np.maximum.at(self._levels, nodes.index.ravel(), np.repeat(top, width))
        free = np.isfinite(self._levels) & ~nodes.killed
        self.size = int(free.sum())
        self.index = np.where(free, np.cumsum(free) - 1, 0)[nodes.index]
        self.scales = np.exp((top[:, None] - self._levels[nodes.index]) / 2) * free[nodes.index]
        self.free, self.steady = free[nodes.index], region.formulas.steady
        self._pattern(self.free)

        self._tests = np.einsum("qan,qm->aqnm", element.slopes, element.values).reshape(
            dim * count, -1
        )
        # A pulse has no time to make the solution grow, so the typical flow is what counts.
        times = np.linspace(*span, 1 if region.formulas.steady else 7)
        speeds = [np.abs(self._flow(time)).sum(axis=0) for time in times]
        flow = np.median(speeds, axis=0).reshape(cells, count).max(axis=1)
        self.flows = bool(flow.any()) or not region.formulas.steady
        inverse = inverse.reshape(dim, dim, cells, count) / 2
        self.peclet = np.nan_to_num(flow / np.einsum("aacq->cq", inverse).mean(axis=1))
        self.smeared = np.maximum(self.peclet / _PECLET - 1, 0)
        extra = self.smeared * np.einsum("aacq->cq", inverse).mean(axis=1) / dim
        inverse = inverse + np.eye(dim)[..., None, None] * extra[:, None]
        products = np.einsum("qan,qbm->abqnm", element.slopes, element.slopes).reshape(-1, width**2)
        self.stiffness = (
            (inverse * self._weights).transpose(2, 0, 1, 3).reshape(cells, -1) @ products
        ).reshape(cells, width, width)
        squares = np.einsum("qn,qm->qnm", element.values, element.values).reshape(count, -1)
        self.masses = (self._weights @ squares).reshape(cells, width, width)
        self.log_mass = top + np.log(self._weights.sum(axis=1))
        self.mass, self._stiffness = (
            self._matrix(self._gather(self.masses)),
            self._gather(self.stiffness),
        )

    def _pattern(self, free: Array) -> None:
        self._entries = np.flatnonzero(free[:, :, None] & free[:, None])
        keys = (self.index[:, :, None] + self.size * self.index[:, None]).ravel()[self._entries]
        keys, self._slots = np.unique(keys, return_inverse=True)
        columns, rows = np.divmod(keys, max(self.size, 1))
        self._layout = (
            rows.astype(np.int32),
            np.searchsorted(columns, np.arange(self.size + 1)).astype(np.int32),
        )
        self._factors = (self.scales[:, :, None] * self.scales[:, None]).ravel()[self._entries]

    def _gather(self, blocks: Array) -> Array:
        return np.bincount(self._slots, blocks.ravel()[self._entries] * self._factors)

    def _matrix(self, data: Array) -> scipy.sparse.csc_array:
        return scipy.sparse.csc_array((data, *self._layout), shape=(self.size, self.size))

    def _flow(self, times: Array | float, shares: Array | float = 1.0) -> Array:
        """A weighted sum of R over times, in each cell's own coordinates."""
        kernel, total = self.kernels("current"), 0.0
        for time, share in zip(np.ravel(times), np.ravel(shares), strict=True):
            total = total + share * kernel(x=self._points, time=time).value
        flow = np.einsum("ail,il->al", self._duals, total)
        return np.where(np.abs(flow) < 1e100, flow, 0)

    def implicit(
        self, step: float, rate: float, times: Array, shares: Array
    ) -> scipy.sparse.linalg.SuperLU:
        """The factors of mass − step·(generator − rate), with R averaged over the times."""
        data = self.mass.data * (1 + step * rate) + step * self._stiffness
        if self.flows:
            flow = self._flow(times, shares).reshape(-1, *self._weights.shape) * self._weights
            data -= step * self._gather(
                flow.transpose(1, 0, 2).reshape(len(self._weights), -1) @ self._tests
            )
        # SuperLU's default supernodes can take 40 times as long on these matrices.
        return scipy.sparse.linalg.splu(
            self._matrix(data),
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            relax=1,
            panel_size=4,
            options={"SymmetricMode": True},
        )

    def probes(self, points: Array) -> tuple[scipy.sparse.csr_array, Array]:
        """Rows that give u at the points, once times exp(the logs). A lost point's log is NaN."""
        cells, shapes = self.nodes.locate(points)
        levels = self._levels[self.nodes.index[cells]]
        least = levels.min(axis=1)
        shapes *= (
            np.exp((least[:, None] - levels) / 2) * ~self.nodes.killed[self.nodes.index[cells]]
        )
        entries = (np.repeat(np.arange(len(cells)), shapes.shape[1]), self.index[cells].ravel())
        rows = scipy.sparse.csr_array(
            (np.nan_to_num(shapes).ravel(), entries), (len(cells), self.size)
        )
        return rows, np.where(np.isnan(shapes[:, 0]), np.nan, -least / 2)


def _invert(metric: Array) -> tuple[Array, Array]:
    """The inverses of 1 × 1 or 2 × 2 metrics, and their volume elements."""
    if len(metric) == 1:
        return 1 / metric, np.sqrt(metric[0, 0])
    (a, b), (_, d) = metric
    # The sum keeps a cell that is flat to rounding from having no area.
    determinant = np.where(a > 0, a * d * (1 + 1e-14) - b * b, np.nan)
    return np.array([[d, -b], [-b, a]]) / determinant, np.sqrt(determinant)
