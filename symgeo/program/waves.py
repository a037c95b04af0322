"""Sines and cosines as arithmetic, which a compiler vectorises where it cannot a library call."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import sympy as sp

from symgeo.program.functions import absolute, call, less, where
from symgeo.program.graph import Node, Scalar, Tensor, Term, multiply, ordered_nodes, tensor

# Up to here, a count of quarter turns times each part of π/2 is exact.
_LARGEST_ANGLE, _PART_BITS = 1e5, 33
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


def _wave(op: str, angle: Any) -> Scalar:
    turns = call("floor", angle * (2 / math.pi) + 0.5)
    rest = functools.reduce(lambda left, part: left - turns * part, _quarter_turn(), angle)
    rest = where(less(absolute(angle), _LARGEST_ANGLE), rest, math.nan)
    sine, cosine = rest * _series(rest * rest, 1), _series(rest * rest, 0)
    turns += float(op == "cos")
    quadrant = turns - 4 * call("floor", turns / 4)
    value = where(call("equal", absolute(quadrant - 2), 1.0), cosine, sine)
    return where(less(quadrant, 2.0), value, -value)


def with_polynomial_waves(values: Any) -> Tensor:
    """The same values to rounding, or NaN where an angle is too large to be reduced exactly."""
    values = tensor(values)
    nodes = ordered_nodes(values.flat)
    if any(node.op == "where" for node in nodes):
        return values  # a condition would swallow that NaN
    rebuilt: dict[Node, Scalar] = {}

    def read(value: Scalar) -> Scalar:
        if isinstance(value, Term) and value.node in rebuilt:
            return multiply(rebuilt[value.node], value.scale)
        return value

    for node in nodes:
        if node.args:
            apply = _wave if node.op in ("sin", "cos") else call
            rebuilt[node] = apply(node.op, *map(read, node.args))
    return tensor([read(value) for value in values.flat]).reshape(values.shape)
