"""How many pairs of points to work on together."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.guiding.images import list_legs
from symgeo.kernels.interface import Kernels

PAIRS_A_BLOCK = 2048
_WIDER, _SAMPLED = 16, 128


def block_size(kernels: Kernels) -> int:
    """For pairs that may need routes, whose Hessians are what takes the memory."""
    return int(np.clip(PAIRS_A_BLOCK * 9 // kernels.components**2, 8, PAIRS_A_BLOCK))


def wide_blocks(kernels: Kernels, x: Array, y: Array, t: Array, cut: float) -> list[slice]:
    """For a first pass that leaves the hard pairs for later.

    Threads take turns at Python, so they only gain where each of its calls has many lanes.
    """
    some = slice(None, None, -(-len(t) // _SAMPLED))
    legs = list_legs(kernels, x[:, some], y[:, some], t[some], 0 * t[some], cut)
    narrow, images = block_size(kernels), max(len(legs) / len(t[some]), 1)
    return split(len(t), int(narrow * max(_WIDER / images, 1)), narrow)
