"""Euler's pseudo-likelihood: each increment is taken as N(b·h, σσᵀ·h), with Itô coefficients."""

from __future__ import annotations

import copy

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting.observations import Pairs
from symgeo.engines.fitting.parameters import Free
from symgeo.kernels.interface import Kernels


def _chords(kernels: Kernels, pairs: Pairs) -> Array:
    # Exactly opposite points have no direction between them.
    return np.nan_to_num(kernels("chord")(x=pairs.x, y=pairs.y).v, posinf=0, neginf=0)


def _values(kernels: Kernels, steps: Pairs) -> Array:
    return kernels("euler_term", ())(x=steps.x, v=steps.y, h=steps.gap, time=steps.time).value


def _slope(kernels: Kernels, steps: Pairs, free: tuple[int, ...], shear: Array | None) -> Array:
    found = kernels("euler_term", free)(x=steps.x, v=steps.y, h=steps.gap, time=steps.time)
    scores, roots = found.score, found.roots.reshape(len(free), -1)
    if shear is not None:
        scores, roots = shear.T @ scores, shear.T @ roots
    return np.vstack([scores.sum(axis=1), roots @ roots.T])


class Euler:
    def __init__(self, free: Free, pairs: Pairs) -> None:
        v = np.concatenate(pairs.map(free.kernels, _chords), axis=1)
        self.free, self._steps = free, Pairs(pairs.x, v, pairs.time, pairs.gap)

    def __len__(self) -> int:
        return len(self._steps)

    def of(self, free: Free) -> Euler:
        """The same likelihood as a function of other parameters."""
        other = copy.copy(self)
        other.free = free
        return other

    def terms(self, theta: Array) -> Array:
        return np.concatenate(self._steps.map(self.free.at(theta), _values))

    def value(self, theta: Array) -> float:
        return float(self.terms(theta).sum())

    def slope(self, theta: Array) -> tuple[Array, Array]:
        total = self._steps.total(self.free.at(theta), _slope, self.free.indices, self.free.shear)
        return total[0], total[1:]
