"""Sines and exponentials as arithmetic, which a compiler vectorises where it cannot a call."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import sympy as sp

from symgeo.program.functions import absolute, call, less, maximum, minimum, where
from symgeo.program.graph import workspace
from symgeo.program.program import Inputs, Program

# Up to here, a count of quarter turns times each part of π/2 is exact.
LARGEST_ANGLE, _PART_BITS = 1e5, 33
_DEGREE = 17
# The series of exp is right to rounding with this many terms, up to half of log 2.
_TERMS = 13


def _parts(constant: Any) -> list[float]:
    """Three floats that add up to a constant near 1, far beyond the precision of one."""
    rest, parts = Fraction(str(constant.evalf(50))), []
    for bits in (_PART_BITS, 2 * _PART_BITS):
        parts.append(math.floor(rest * 2**bits) / 2**bits)
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _reduced(value: Any, unit: Any) -> tuple[Any, Any]:
    """The nearest whole number of units, and what is left (Cody and Waite's reduction)."""
    count = call("floor", value * float(1 / unit) + 0.5)
    return count, functools.reduce(lambda left, part: left - count * part, _parts(unit), value)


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
        turns, rest = _reduced(inputs("angle"), sp.pi / 2)
        sine, cosine = rest * _series(rest * rest, 1), _series(rest * rest, 0)
        quadrant = turns - 4 * call("floor", turns / 4)
        odd = call("equal", absolute(quadrant - 2), 1.0)
        sine, cosine = where(odd, cosine, sine), where(odd, -sine, cosine)
        sign = where(less(quadrant, 2.0), 1.0, -1.0)
        return inputs.finish("waves", {"sin": sine * sign, "cos": cosine * sign})


@functools.cache
def growth_program() -> Program:
    """n and q with exp(x) = 2ⁿ (1 + q). Beyond the range of floats, x is taken at its end."""
    with workspace():
        inputs = Inputs()
        doublings, rest = _reduced(minimum(maximum(inputs("x"), -750.0), 710.0), sp.log(2))
        total: Any = 0.0
        for power in range(_TERMS, 0, -1):
            total = (total + 1 / math.factorial(power)) * rest
        return inputs.finish("growth", {"doublings": doublings, "excess": total})
