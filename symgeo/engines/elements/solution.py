"""The densities on one mesh, their errors, and each cell's part in those.

The density from x to y is ∫ u(s) v(s) dm at any time s, where u runs forward from x and v backward
from y. So a cell matters as much as the product of the two does there, which is how much the bridge
from x to y sees of it. Becker and Rannacher (2001).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.elements.evolution import Evolution
from symgeo.engines.elements.fitted import Fitted, Nodes
from symgeo.engines.elements.lagrange import element
from symgeo.engines.elements.region import Region
from symgeo.engines.elements.scrutiny import Scrutiny
from symgeo.engines.elements.simplices import Mesh
from symgeo.engines.elements.system import System

_DEGREE = {1: 4, 2: 3}
_WEIGHED_STEPS = 16


class Pairs(NamedTuple):
    """Lanes from x[:, columns] at the time `start` to any of the images y, (images, size, lanes)."""

    x: Array
    columns: Array
    y: Array
    t: Array
    start: float

    def take(self, lanes: Array) -> Pairs:
        used, columns = np.unique(self.columns[lanes], return_inverse=True)
        return Pairs(self.x[:, used], columns, self.y[..., lanes], self.t[lanes], self.start)

    @property
    def points(self) -> Array:
        return np.hstack([self.x, *self.y])


class Reading:
    """A system's view of the pairs: the loads at their starts, and the rows that read their ends."""

    def __init__(self, system: System, pairs: Pairs) -> None:
        self.system, self._pairs, starts = system, pairs, pairs.x.shape[1]
        rows, logs = system.probes(pairs.points)
        self.load, images = rows[:starts].T.toarray(), logs[starts:].reshape(len(pairs.y), -1)
        level, lanes = images.max(axis=0), len(pairs.t)
        join = scipy.sparse.hstack([scipy.sparse.diags_array(np.nan_to_num(np.exp(own - level))) for own in images])
        self.ends = scipy.sparse.coo_array(join @ rows[starts:], shape=(lanes, system.size))
        self.logs = level + logs[pairs.columns]

    def read(self, u: Array) -> Array:
        terms = self.ends.data * u[self.ends.col, self._pairs.columns[self.ends.row]]
        return np.bincount(self.ends.row, terms, len(self.logs))

    def values(self, grid: Array, steady: bool, rate: float, middles: list[Array] | None = None) -> Array:
        """log u at each pair's own time. It is NaN where u is not positive."""
        self.evolution, history = Evolution(self.system, grid, steady, rate), []
        self.stride = -(-len(self.evolution.durations) // _WEIGHED_STEPS) | 1
        totals = []
        for step, (middle, end, logs) in enumerate(self.evolution.run(self.load)):
            totals.append(logs[self._pairs.columns])
            self.last = self.read(end)
            history.append(np.log(self.last) + logs[self._pairs.columns])
            if middles is not None:
                weighed = step % self.stride == 0 or step == len(self.evolution.durations) - 1
                middles.append(middle if weighed else None)
        t, steps = self._pairs.t, len(history)
        growth = history[-1] - history[-2]
        growth = np.where(np.isfinite(growth), growth, totals[-1] - totals[-2])
        self.rate = float(np.nan_to_num(np.median(growth) / self.evolution.durations[-1]))
        if not np.ptp(t):
            return history[-1] + self.logs
        # t·log u is nearly a polynomial in t, in the tails too.
        at = t / t.max() * steps
        first = np.clip(np.floor(at).astype(int) - 1, 1, steps - 3)
        known = first + np.arange(4)[:, None]
        values = np.array(history)[known - 1, np.arange(len(t))]
        weights = np.linalg.solve(np.vander(np.arange(4.0)).T, np.vander(at - first, 4).T)
        return (weights * (values - values[1]) * known).sum(axis=0) / at + values[1] + self.logs

    def separate(self) -> Array:
        """The lanes whose ends are in different components, one of which the mesh covers whole."""
        system, columns = self.system, self._pairs.columns
        graph = system.mass.copy()
        graph.data[:] = 1
        count, labels = scipy.sparse.csgraph.connected_components(graph, directed=False)
        members = scipy.sparse.csr_array(np.eye(count)[labels]) if count < 2 else scipy.sparse.csr_array(
            (np.ones(system.size), (np.arange(system.size), labels))
        )
        rim = system.nodes.rim
        leaks = np.isin(np.arange(count), labels[system.index[rim][system.scales[rim] > 0]])
        starts = (np.abs(self.load).T @ members > 0)[columns]
        ends = (abs(self.ends) @ members).toarray() > 0
        whole = ~(starts & leaks).any(axis=1) | ~(ends & leaks).any(axis=1)
        found = np.isfinite(self.logs) & starts.any(axis=1) & ends.any(axis=1)
        self.joined = (starts & ends).any(axis=1)
        return found & whole & ~self.joined


class Solution:
    """`value` and its errors `in_space` and `in_time` are for each lane.

    `blame` (the error of the elements), `doubt` (what the bounds leave open) and `visits` are for
    each uncut cell, as means over the lanes. `leak` is the share that the region's rim may affect.
    """

    def __init__(self, region: Region, mesh: Mesh, scrutiny: Scrutiny, pairs: Pairs, grid: Array, rate: float) -> None:
        kernels, steady = region.kernels, region.formulas.steady
        fitted, degree = Fitted(region, mesh, scrutiny), _DEGREE[kernels.dim]
        level = kernels("weighted_metric")(x=pairs.points).log_weight.max()
        nodes = Nodes(fitted, element(kernels.dim, degree))
        fine, coarse = (
            Reading(System(region, own, scrutiny, level, grid[[0, -1]]), pairs)
            for own in (nodes, Nodes(fitted, element(kernels.dim, degree - 1), nodes.inside))
        )
        self.size, self.separate, middles = fine.system.size, fine.separate(), []  # type: ignore[var-annotated]
        self.value, rough = fine.values(grid, steady, rate, middles), coarse.values(grid, steady, rate)
        self.in_space = np.abs(self.value - rough)
        # Steps of twice the length have at least 16 times the error, once that is small.
        self.in_time = np.abs(coarse.values(grid[::2], steady, rate) - rough) / 4
        self.value += kernels("weighted_metric")(x=pairs.y[0]).to_declared
        self.lost, self.joined, self.rate = np.isnan(fine.logs), fine.joined, fine.rate
        self._weigh(fine, coarse.system, pairs, scrutiny, middles)

    def _weigh(self, fine: Reading, coarse: System, pairs: Pairs, scrutiny: Scrutiny, middles: list[Array]) -> None:
        system, nodes, t = fine.system, fine.system.nodes, pairs.t.max()
        sizes = np.maximum(np.abs(fine.last), 1e-300)
        weights = np.zeros((len(sizes), pairs.x.shape[1]))
        weights[np.arange(len(sizes)), pairs.columns] = sizes.min() ** 0.5 / sizes * (fine.last != 0)
        energy = system.stiffness + system.masses / t
        top = nodes.element.top
        top_energy = top.T @ energy @ top * (1 + system.peclet.clip(max=1e3))[:, None, None]
        conductance = np.einsum("cnn->c", energy) / energy.shape[1]
        blame, share, visits = np.zeros((3, len(energy)))
        self.leak, portions = 0.0, np.bincount(pairs.columns) / len(sizes)
        backward = fine.evolution.run(fine.ends.T @ weights, backward=True)
        h = 0.0
        for (late, _, _), early, step in zip(backward, middles[::-1], fine.evolution.durations[::-1], strict=True):
            h += step
            if early is None:
                continue
            u, v = (own[system.index] * system.scales[..., None] for own in (early, late))
            scale = h * portions / ((np.abs(early) * np.abs(system.mass @ late)).sum(axis=0) + 1e-300)
            h = 0.0
            tops = [_norms(top_energy, nodes.element.top_dual @ own) for own in (u, v)]
            blame += tops[0] * tops[1] @ scale
            # Taking out a constant first keeps rounding from seeming a slope in a tiny cell.
            whole = [np.hypot(_norms(system.stiffness, w - w[:, :1]), _norms(system.masses, w) / t**0.5) for w in (u, v)]
            share += whole[0] * whole[1] @ scale
            peaks = [np.abs(own).max(axis=1) for own in (u, v)]
            visits += peaks[0] * peaks[1] @ scale * conductance
            if nodes.rim.any():
                # A path may leave at one place and come back at another.
                flux = [(own * conductance[:, None] ** 0.5)[nodes.rim].max(axis=0) for own in peaks]
                self.leak += flux[0] * flux[1] @ scale
        # Rounding in a cell's stiffness takes or makes that share of what passes through it.
        self.rounding, self.action = 1e-15 * visits.sum(), share.sum()
        around = np.zeros(nodes.vertices.max() + 1)
        np.maximum.at(around, nodes.vertices.ravel(), np.repeat(visits, nodes.vertices.shape[1]))
        visits = around[nodes.vertices].max(axis=1).clip(max=1)
        blame += share * (np.abs(system.log_mass - coarse.log_mass).clip(max=1) + nodes.strain + system.smeared.clip(max=10))
        hidden, smallest = scrutiny.hidden[nodes.parents], scrutiny.smallest[nodes.parents]
        wild = scrutiny.vague[nodes.parents] | (((hidden > 1) | system.broken) & ~smallest)
        doubt = np.where(wild, visits, share * np.minimum(2 * hidden, 50))
        self.blame, self.doubt, self.visits = (
            np.bincount(nodes.parents, np.nan_to_num(own, nan=1.0), len(scrutiny.side))
            for own in (blame, doubt, visits)
        )


def _norms(forms: Array, vectors: Array) -> Array:
    return np.sqrt(np.abs(np.einsum("cnk,cnk->ck", vectors, forms @ vectors)))
