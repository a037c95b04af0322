"""Transition densities, on meshes that are refined until the error is small."""

from __future__ import annotations

import itertools
import math
import os

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.elements.evolution import MOST_STEPS, time_grid
from symgeo.engines.elements.fitted import nearby
from symgeo.engines.elements.formulas import formulas_of
from symgeo.engines.elements.region import Region
from symgeo.engines.elements.scrutiny import Scrutiny, scrutinise
from symgeo.engines.elements.simplices import Mesh
from symgeo.engines.elements.solution import Pairs, Solution
from symgeo.kernels.interface import Kernels

MAX_COORDINATES = 4
_STARTS_AT_ONCE = {1: 24, 2: 1}
_MOST_CELLS, _MOST_ROUNDS = {1: 12_000, 2: 60_000}, 60
# In unknowns × steps, of which about a million take a second.
_EFFORT = 2e7


def unavailable(kernels: Kernels) -> str | None:
    """Why finite elements do not apply to this process, or None if they do."""
    if kernels.dim > 2:
        return f"the manifold has dimension {kernels.dim}"
    if any(part.basis for part in kernels.model.space.parts):
        return "the manifold is declared as a matrix group"
    if kernels.size > MAX_COORDINATES:
        return f"the manifold has more than {MAX_COORDINATES} coordinates"
    return None


def groups(kernels: Kernels, x: Array, t: Array, start: Array) -> list[Array]:
    """The lanes that share each solve."""
    when = [np.floor(np.log2(t / t.max()) - 1e-9)] if formulas_of(kernels.model).steady else [start, t]
    order, found = np.lexsort([*x, *when]), []
    for lanes in np.split(order, np.flatnonzero(np.diff(np.array(when)[:, order]).any(axis=0)) + 1):
        starts = np.flatnonzero(np.diff(x[:, lanes]).any(axis=0)) + 1
        found += np.split(lanes, starts[_STARTS_AT_ONCE[kernels.dim] - 1 :: _STARTS_AT_ONCE[kernels.dim]])
    return found


def log_density(kernels: Kernels, x: Array, y: Array, t: Array, start: Array, tol: float) -> tuple[Array, Array]:
    """log p in the declared volume from x at the time `start` to y a time t later, and its error.

    The value is NaN and the error infinite where nothing could be resolved. Between components
    that are proved separate the value is −inf and the error is zero.
    """
    value, error = np.full(len(t), np.nan), np.full(len(t), np.inf)
    if not len(t):
        return value, error
    shared, tasks = groups(kernels, x, t, start), []
    for lanes in shared:
        starts, columns = np.unique(x[:, lanes], axis=1, return_inverse=True)
        pairs = Pairs(starts, columns.ravel(), kernels.orbit(y[:, lanes]), t[lanes], start[lanes[0]])
        tasks.append((kernels, pairs, tol))
    for lanes, found in zip(shared, kernels.run(_solve, tasks, "densities"), strict=True):
        value[lanes], error[lanes] = found
    return value, error


@np.errstate(all="ignore")
def _solve(kernels: Kernels, pairs: Pairs, tol: float) -> tuple[Array, Array]:
    # The kernels are small and called on few points, so compiling them would not repay.
    adaptation = _Adaptation(kernels.using("numpy", 1), pairs, tol)
    # A chart's outer cells cost next to nothing, but a level set's first mesh is even.
    reach, growth = (5.0, 4.0) if kernels.has_equations else (64.0, 256.0)
    for _ in range(4):
        if not adaptation.run(reach):
            break
        reach *= growth
    return adaptation.value, adaptation.error


class _Adaptation:
    def __init__(self, kernels: Kernels, pairs: Pairs, tol: float) -> None:
        self.kernels, self.pairs, self.tol = kernels, pairs, tol
        self.value, self.error = np.full(len(pairs.t), np.nan), np.full(len(pairs.t), np.inf)
        self.effort = _EFFORT

    def run(self, reach: float) -> bool:
        """Refine within one region. Returns whether a larger one is needed."""
        lanes, tol = np.flatnonzero(~(self.error <= self.tol)), self.tol
        pairs = self.pairs.take(lanes)
        self.region = region = Region(self.kernels, pairs.points, pairs.t.max(), reach)
        self.mesh, self.span = region.mesh, (pairs.start, pairs.t.max())
        if not len(self.mesh.cells):
            return False
        self.scrutiny = scrutinise(region, self.mesh, *self.span)
        self._close_in(pairs.points, math.sqrt(pairs.t.max()))
        seen, halvings = self._beside(pairs.points), 1 + region.formulas.steady + (np.ptp(pairs.t) > 0)
        rate = 0.0
        for _ in range(_MOST_ROUNDS):
            grid = self._grid(pairs, seen, halvings)
            if len(grid) > MOST_STEPS or len(self.mesh.cells) > _MOST_CELLS[self.kernels.dim]:
                break
            try:
                found = Solution(region, self.mesh, self.scrutiny, pairs, grid, rate)
            except RuntimeError:  # SuperLU met a zero pivot
                if os.environ.get("ELDEBUG"): raise
                break
            self.effort -= found.size * len(grid) * (1 if region.formulas.steady else 6) * math.sqrt(pairs.x.shape[1])
            # One lane among many may have more than the mean.
            crowd = min(len(lanes), 30)
            in_space = np.maximum(found.in_space, 0.5 * found.blame.sum())
            # Two grids whose steps are both far too long can agree by chance.
            hasty = (len(grid) - 1) ** 2 < 4 * found.action
            in_time = np.maximum(found.in_time, hasty)
            error = in_space + in_time + found.rounding + (found.doubt.sum() + found.leak) * crowd
            error = np.where(found.separate, 0, np.where(error < 0.5, error, np.inf))
            if os.environ.get("ELDEBUG"):
                print(f"cells {len(self.mesh.cells)} dofs {found.size} steps {len(grid)-1} lanes {len(lanes)} v {found.value[0]:.5f} space {found.in_space.max():.2g} blame {found.blame.sum():.2g} time {found.in_time.max():.2g} doubt {found.doubt.sum():.2g} leak {found.leak:.2g} rate {rate:.3g} S {found.action:.3g} wild {self.scrutiny.wild.sum()} vague {self.scrutiny.vague.sum()}")
            better = error <= self.error[lanes]
            self.value[lanes[better]] = np.where(found.separate, -np.inf, found.value)[better]
            self.error[lanes[better]] = error[better]
            going = ~(error <= tol)
            if not going.any() or self.effort < 0:
                break
            if not (found.joined | found.lost)[going].all():
                return True
            if found.leak * crowd > tol / 4 and np.median((in_space + in_time)[going]) < 0.3 and found.doubt.sum() < max(3 * found.leak, 0.3):
                return True
            in_time, in_space = (np.nan_to_num(e[going], nan=1).max() for e in (in_time, in_space))
            slow = in_time > max(tol / 4, in_space / 8) and (in_space < 1 or found.blame.sum() < 1)
            halvings += slow
            rate = found.rate if region.formulas.steady else 0.0
            seen = np.array([self.scrutiny.lower, self.scrutiny.upper])[..., (found.visits > 0.01) & ~self.scrutiny.wild]
            seen = np.concatenate([seen, self._beside(pairs.points)], axis=2)
            if not self._refine(found, in_space, crowd, pairs.take(np.flatnonzero(found.lost)).points) and not slow:
                break
            lanes, pairs = lanes[going], pairs.take(np.flatnonzero(going))
        return False

    def _beside(self, points: Array) -> Array:
        cells = nearby(self.region, self.scrutiny.lower, self.scrutiny.upper, points)[0]
        return np.array([self.scrutiny.lower, self.scrutiny.upper])[..., np.unique(cells)]

    def _grid(self, pairs: Pairs, seen: Array, halvings: int) -> Array:
        grid = pairs.start + np.linspace(0, pairs.t.max(), 3)
        if not self.region.formulas.steady:
            grid = time_grid(self.region, *_merged(seen), pairs.start, pairs.t.max())
        return np.interp(np.arange((len(grid) - 1) * 2**halvings + 1) / 2**halvings, np.arange(len(grid)), grid)

    def _bisect(self, marked: Array) -> Array:
        self.mesh, parents = self.mesh.bisect(marked & ~self.scrutiny.smallest, self.region.shapes)
        self.scrutiny = scrutinise(self.region, self.mesh, *self.span)
        return parents

    def _close_in(self, points: Array, side: float) -> None:
        for _ in range(200):
            scrutiny, marked = self.scrutiny, np.zeros(len(self.mesh.cells), dtype=bool)
            marked[nearby(self.region, scrutiny.lower, scrutiny.upper, points)[0]] = True
            marked &= (~(scrutiny.side <= side) | scrutiny.wild) & ~scrutiny.outside & ~scrutiny.smallest
            if not marked.any() or len(marked) > _MOST_CELLS[self.kernels.dim]:
                return
            self._bisect(marked)

    def _refine(self, found: Solution, in_space: float, crowd: int, lost: Array) -> bool:
        """Halve the cells that carry most of the error. Returns whether any could be."""
        dim, before = self.kernels.dim, len(self.mesh.cells)
        left = np.zeros(before)
        if in_space > self.tol / 2:
            left = dim * _bulk(found.blame, max(0.1, self.tol / 4 / in_space) * found.blame.sum())
        if lost.size:
            left[nearby(self.region, self.scrutiny.lower, self.scrutiny.upper, lost)[0]] = dim
        doubted = _bulk(found.doubt, self.tol / 8 / crowd) & (found.doubt.sum() * crowd > self.tol / 4)
        # Bounds can be consulted again without a solve, for as long as that adds few cells.
        for sweep in range(20 * dim):
            marked = (left > 0) | doubted
            if not marked.any():
                break
            parents = self._bisect(marked)
            left = left[parents] - np.log2(np.bincount(parents))[parents].round()
            unknown = self.scrutiny.wild if sweep >= dim - 1 else self.scrutiny.wild | (self.scrutiny.hidden > 0)
            doubted = doubted[parents] & unknown & ~self.scrutiny.smallest
            doubted &= len(parents) < 2 * before + 100
        return len(self.mesh.cells) > before


def _bulk(sizes: Array, rest: float) -> Array:
    """The largest entries, such that the others add up to no more than `rest`. Dörfler (1996)."""
    order = np.argsort(sizes)
    return (np.cumsum(sizes[order]) > rest)[np.argsort(order)]


def _merged(boxes: Array, count: int = 16) -> Array:
    """A few boxes that cover the given ones."""
    groups = np.array_split(np.argsort(boxes[0, 0]), min(count, boxes.shape[2]))
    return np.array([[boxes[0][:, g].min(axis=1), boxes[1][:, g].max(axis=1)] for g in groups]).transpose(1, 2, 0)
