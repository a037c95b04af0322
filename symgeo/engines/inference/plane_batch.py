"""Pairs in a chart of two coordinates whose densities come from a grid, in place of bridges.

Once the drift relaxes within a gap, most of what a bridge says of the parameters is noise that the
end points do not share. A grid has no noise, and the longer the gap, the fewer nodes it needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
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


def _extrapolation_errors(grids: list[PathIntegral], values: list[Array]) -> Array:
    """For the first two of three grids, from the change with the third. Some pairs have none."""
    usable = (np.abs(np.diff(values, axis=0)) < _MOST_GAP).all(axis=0)
    errors = np.full(len(usable), np.inf)
    if usable.any():
        used = _Extrapolated(grids[0], grids[1], usable).of(*values[:2])
        finer = _Extrapolated(grids[1], grids[2], usable).of(*values[1:])
        errors[usable] = np.hypot(used - finer, _TILT * np.mean(used - finer))
    return errors


def _seconds(nodes: float, steps: float, pairs: int) -> float:
    """What one value of the parameters costs on a grid, as measured: kernels, then products."""
    return 3e-3 + (nodes + 2 * pairs) * 8e-6 + 5e-11 * nodes**2 * (nodes * np.log2(steps) + pairs)


class _Trial(NamedTuple):
    grids: list[PathIntegral]  # coarse and fine
    errors: Array
    seconds: float  # for one value of the parameters


def _trials(
    kernels: Kernels, pairs: Pairs, bias: float, affordable: Callable[..., bool]
) -> Iterator[_Trial]:
    """Ever finer grids, each with about √2 times the nodes, and wider ones if their rim matters.

    The error is the change with the next grid, plus that without the outermost nodes.
    """
    gap = float(np.median(pairs.t))
    for room in _ROOMS:
        window, grids, values, costs = (
            Window(kernels, pairs, room),
            list[PathIntegral](),
            list[Array](),
            [],
        )
        for steps in (count * 2**octave for octave in itertools.count() for count in (3, 4)):
            costs.append(_seconds(size := window.size(gap / steps), steps, len(pairs)))
            if not (size < _MOST_NODES and affordable(sum(costs[-3:-1]), costs[-1])):
                return
            grids = [*grids[-2:], PathIntegral(window.nodes(gap / steps), pairs, gap / steps)]
            values = [*values[-2:], grids[-1].log_densities(kernels)]
            if len(grids) == 3:
                errors = _extrapolation_errors(grids, values)
                rim = np.abs(grids[1].log_densities(kernels, trimmed=True) - values[1])
                yield _Trial(grids[:2], errors + rim, sum(costs[-3:-1]))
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

    def affordable(in_use: float, to_check: float) -> bool:
        """Making a grid costs about three visits."""
        return bool(visits * in_use + 3 * to_check < least)

    if least < (2 * visits + 9) * _seconds(0, 1, len(own)):
        return None
    for (coarse, fine), errors, seconds in _trials(kernels, own, bias, affordable):
        ordered = np.sort(errors)
        within = np.cumsum(ordered**2) < bias**2 * len(own)
        served = errors <= ordered[within].max(initial=-1)
        total = visits * seconds + saved[~served[some]].sum() + overhead * (not served.all())
        if total < least and _is_covered(kernels, fine):
            least, solver = total, _Extrapolated(coarse, fine, served).log_densities
            best = ParameterBatch(kernels, lanes[served], errors[served], solver)
    return best


def _is_covered(kernels: Kernels, grid: PathIntegral) -> bool:
    try:
        Coverage(kernels, grid.nodes.points, grid.nodes.volumes(kernels))
    except Unresolved:
        return False
    return True
