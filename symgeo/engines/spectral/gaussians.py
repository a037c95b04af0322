"""Gaussian bumps at well-spread points, for curves and surfaces of any shape."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.spectral.basis import Basis, Family, cometric, rate
from symgeo.engines.spectral.lattice import quadrature
from symgeo.kernels.interface import Kernels
from symgeo.kernels.mesh import pack, pack_about, unrolled

_SURVEY = 200
# In units of the least distance between centres.
_WIDTH, _STEP = 2.1, 0.3


class Gaussians(Family):
    nodes_per_function, seconds_per_node = 24, 4e-5
    floor = 1e-10

    def __init__(self, kernels: Kernels, points: Array) -> None:
        self.kernels, self.points = kernels, points
        survey = pack_about(kernels, points, _SURVEY)
        places = unrolled(kernels, survey).T
        spacing = float(scipy.spatial.KDTree(places).query(places, [2])[0].min())
        self._volume = survey.shape[1] * spacing**kernels.dim
        speeds = np.linalg.eigvalsh(np.nan_to_num(cometric(kernels, np.positive, survey)))
        slowest = np.quantile(speeds[:, -kernels.dim], 0.1) ** 0.5
        self.reach = self._volume * (0.45 / slowest) ** kernels.dim

    def basis(self, size: int) -> Basis:
        return _Bumps(self.kernels, self.points, (self._volume / size) ** (1 / self.kernels.dim))


class _Bumps(Basis):
    ridge = 1e-14

    def __init__(self, kernels: Kernels, seeds: Array, spacing: float) -> None:
        centres = pack(kernels, seeds, spacing)
        self._kernels, self._width, self.size = kernels, _WIDTH * spacing, centres.shape[1]
        self._centres = self._place(centres).T
        self.nodes, self.weights = quadrature(kernels, centres, _STEP * spacing)
        self._tree = scipy.spatial.KDTree(self._place(self.nodes).T)
        self._link = 3 * _STEP / _WIDTH
        pairs = self._tree.query_pairs(self._link, output_type="ndarray").T
        graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), pairs), (self._tree.n,) * 2)
        self._labels = np.append(scipy.sparse.csgraph.connected_components(graph, False)[1], -1)

    def _place(self, x: Array) -> Array:
        return unrolled(self._kernels, x) / self._width

    def values(self, x: Array) -> Array:
        return _bumps(self._centres, self._place(x))

    def with_slopes(self, x: Array, velocities: Array) -> tuple[Array, Array, list[Array]]:
        places = self._place(x)
        near = scipy.spatial.distance.cdist(self._centres, places.T[::8]).min(axis=1) < 8.5
        centres = self._centres[near]
        values, rates = _bumps(centres, places), [rate(self._place, x, v) for v in velocities]
        slopes = [values * (centres @ r - (places * r).sum(axis=0)) for r in rates]
        return np.flatnonzero(near), values, slopes

    def components(self, x: Array) -> Array:
        return self._labels[self._tree.query(self._place(x).T, distance_upper_bound=self._link)[1]]


def _bumps(centres: Array, places: Array) -> Array:
    squares = scipy.spatial.distance.cdist(centres, places.T, "sqeuclidean")
    # The limit keeps products clear of subnormal numbers, which are slow.
    return np.exp(-0.5 * np.minimum(squares, 120, out=squares), out=squares)
