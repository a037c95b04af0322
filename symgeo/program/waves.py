"""Sines and cosines as arithmetic, which a compiler vectorises where it cannot a library call."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import sympy as sp

from symgeo.program.functions import absolute, call, less, where
from symgeo.program.graph import workspace
from symgeo.program.program import Inputs, Program

# Up to here, a count of quarter turns times each part of π/2 is exact.
LARGEST_ANGLE, _PART_BITS = 1e5, 33
_DEGREE = 17


@functools.cache
def _quarter_turn() -> list[float]:
    """Three floats that add up to π/2, far beyond the precision of one."""
    rest, parts = Fraction(str((sp.pi / 2).evalf(50))), []
    for bits in (_PART_BITS, 2 * _PART_BITS):
        parts.append(math.floor(rest * 2**bits) / 2**bits)
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _series(square: Any, first: int) -> Any:
    total: Any = 0.0
    for power in reversed(range(first, _DEGREE + 1, 2)):
        total = total * square + (-1) ** (power // 2) / math.factorial(power)
    return total


@functools.cache
def wave_program() -> Program:
    """The sine and the cosine of one input, right to rounding below `LARGEST_ANGLE`."""
    with workspace():
        inputs = Inputs()
        angle = inputs("angle")
        turns = call("floor", angle * (2 / math.pi) + 0.5)
        rest = functools.reduce(lambda left, part: left - turns * part, _quarter_turn(), angle)
        sine, cosine = rest * _series(rest * rest, 1), _series(rest * rest, 0)
        quadrant = turns - 4 * call("floor", turns / 4)
        odd = call("equal", absolute(quadrant - 2), 1.0)
        sine, cosine = where(odd, cosine, sine), where(odd, -sine, cosine)
        sign = where(less(quadrant, 2.0), 1.0, -1.0)
        return inputs.finish("waves", {"sin": sine * sign, "cos": cosine * sign})
