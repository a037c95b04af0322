"""Pairs in a chart of two coordinates whose densities come from a grid, in place of bridges.

Once the drift relaxes within a gap, most of what a bridge says of the parameters is noise that the
end points do not share. A grid has no noise, and the longer the gap, the fewer nodes it needs.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.inference.plane_grid import PathIntegral, Window
from symgeo.engines.inference.spectral_batch import OVERHEAD, ParameterBatch, bridging_seconds
from symgeo.engines.pairs import Pairs
from symgeo.engines.spectral.basis import Unresolved
from symgeo.engines.spectral.coverage import Coverage
from symgeo.engines.spectral.hierarchy import unsteady
from symgeo.kernels.kernels import Kernels

# A few dense matrices of this size take 100 MB, and a second to multiply.
_MOST_NODES = 2000
_LEAST = 3e-3  # the seconds that even the smallest grid takes
# Beyond the data, in their standard deviations. Steep walls need the first, and Gaussian tails 2.
_ROOMS = (0.8, 2.0, 3.2, 5.0)
_MOST_GAP = 1.0  # between two grids' values, beyond which extrapolation says nothing
# An error that the pairs share grows as a rate's fourth power, where their terms may hardly change.
# So it counts this many times, which was seen to keep estimates within 0.1 standard errors.
_TILT = 10


class _Extrapolated(NamedTuple):
    """Richardson's rule ℓ + α·d, with the gap d between two grids whose bias is of second order.

    That adds α(1 + α)·d²/2 to the mass, which would draw a fit to rates that the grids cannot
    follow. Its mean over the pairs is taken off again.
    """

    coarse: PathIntegral
    fine: PathIntegral
    served: Array

    def of(self, coarse: Array, fine: Array) -> Array:
        gap, factor = (fine - coarse)[self.served], 1 / ((self.coarse.h / self.fine.h) ** 2 - 1)
        return fine[self.served] + factor * gap - factor * (1 + factor) * np.mean(gap**2) / 2

    def log_densities(self, kernels: Kernels) -> Array:
        return self.of(*(grid.log_densities(kernels) for grid in self[:2]))


class _Grid:
    """One of a window's grids, which is made only once it is found worth its cost.

    Attributes:
        to_visit: Seconds for one value of the parameters, as measured: kernels, then products.
        to_make: Those for the first value, at which every step is tried.
    """

    def __init__(self, kernels: Kernels, pairs: Pairs, window: Window, steps: int) -> None:
        self._kernels, self._pairs, self._window = kernels, pairs, window
        self._h = float(np.median(pairs.t)) / steps
        self.size = n = window.size(self._h)
        rows = n + 2 * len(pairs)
        self.to_visit = _LEAST + 8e-6 * rows + 5e-11 * n**2 * (n * np.log2(steps) + len(pairs))
        self.to_make = 2 * self.to_visit + 8e-8 * rows * n

    @cached_property
    def integral(self) -> PathIntegral:
        return PathIntegral(self._window.nodes(self._h), self._pairs, self._h)

    @cached_property
    def values(self) -> Array:
        return self.integral.log_densities(self._kernels)


def _step_counts() -> Iterator[int]:
    """For a typical gap. Each grid has about √2 times the nodes of the last."""
    return (count * 2**octave for octave in itertools.count() for count in (3, 4))


def _extrapolation_errors(grids: Sequence[_Grid]) -> Array:
    """For the first two of three grids, from the change with the third. Some pairs have none."""
    usable = (np.abs(np.diff([grid.values for grid in grids], axis=0)) < _MOST_GAP).all(axis=0)
    errors = np.full(len(usable), np.inf)
    if usable.any():
        used, finer = (
            _Extrapolated(coarse.integral, fine.integral, usable).of(coarse.values, fine.values)
            for coarse, fine in itertools.pairwise(grids)
        )
        errors[usable] = np.hypot(used - finer, _TILT * np.mean(used - finer))
    return errors


def _trials(
    kernels: Kernels, pairs: Pairs, bias: float, affordable: Callable[[Sequence[_Grid]], bool]
) -> Iterator[tuple[_Grid, _Grid, Array]]:
    """Ever finer grids, and wider ones if their rim matters, with each pair's error.

    That is the change with the next grid, plus that from killing paths at the rim.
    """
    for room in _ROOMS:
        window, grids = Window(kernels, pairs, room), deque[_Grid](maxlen=3)
        for steps in _step_counts():
            grids.append(_Grid(kernels, pairs, window, steps))
            if len(grids) < 3:
                continue
            coarse, fine, finer = grids
            if not (finer.size < _MOST_NODES and affordable(grids)):
                return
            if not kernels.is_valid(finer.integral.nodes.points).all():
                return
            errors = _extrapolation_errors(grids)
            rim = np.abs(fine.integral.log_densities(kernels, trimmed=True) - fine.values)
            yield coarse, fine, errors + rim
            if np.sum(np.fmin(rim, _MOST_GAP)[errors < np.inf] ** 2) > bias**2 * len(rim) / 2:
                break


def plane_batch(
    kernels: Kernels, pairs: Pairs, lanes: Array, bias: float, cut: float, visits: int
) -> ParameterBatch | None:
    """For the lanes that two grids serve with an r.m.s. error below `bias`, if that saves time."""
    is_chart = kernels.size == kernels.components == 2 and not kernels.layout.symmetries
    if not is_chart or kernels.layout.folds or unsteady(kernels):
        return None
    own, best = pairs[lanes], None
    saved, some = bridging_seconds(kernels, own, cut, visits)
    least, overhead = saved.sum(), saved.sum() * OVERHEAD / (len(own) + OVERHEAD)

    def affordable(grids: Sequence[_Grid]) -> bool:
        """The trial may fail, and the coarser ones before it cost as much again."""
        return bool(visits * (grids[0].to_visit + grids[1].to_visit) + 3 * grids[2].to_make < least)

    if least < (2 * visits + 6) * _LEAST:
        return None
    for coarse, fine, errors in _trials(kernels, own, bias, affordable):
        ordered = np.sort(errors)
        within = np.cumsum(ordered**2) < bias**2 * len(own)
        served = errors <= ordered[within].max(initial=-1)
        total = visits * (coarse.to_visit + fine.to_visit) + saved[~served[some]].sum()
        total += overhead * (not served.all())
        if total < least and _is_covered(kernels, fine.integral):
            solver = _Extrapolated(coarse.integral, fine.integral, served).log_densities
            least, best = total, ParameterBatch(kernels, lanes[served], errors[served], solver)
    return best


def _is_covered(kernels: Kernels, grid: PathIntegral) -> bool:
    try:
        Coverage(kernels, grid.nodes.points, grid.nodes.volumes(kernels))
    except Unresolved:
        return False
    return True
