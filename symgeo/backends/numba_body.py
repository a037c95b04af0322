"""A program as a Numba intrinsic: a loop over one tile, on vectors of lanes.

A program is already typed and straight-line. Numba would spend most of its compiling time on
finding that out from Python source, and would not vectorise a loop that calls a function.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symgeo.backends.numba_driver import ROW, WIDTH
from symgeo.program.functions import COMPARISONS, CONSTANTS, PARTIALS
from symgeo.program.program import CONSTANT, Operand, Program

_INDEX = ir.IntType(64)
# Up to this size a kernel waits on its own results, and twice the lanes fill those waits.
_SMALL = 1500
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor"}
_VECTORISED = {"add", "multiply", "reciprocal", "maximum", "minimum", *_INTRINSICS}


def tile_loop(program: Program, rows: list[int]) -> Any:
    """`loop(tile, count)`, which stores each output in its row, unless that is negative."""

    def generate(context: Any, caller: Any, signature: Any, arguments: Any) -> None:
        # In a function of its own, or Numba's wrapper would have it compiled a second time.
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = ir.Function(caller.module, kind, "tile_loop")
        function.linkage = "internal"
        function.attributes.add("noinline")
        _write(context, ir.IRBuilder(function.append_basic_block()), program, rows, *function.args)
        caller.call(function, arguments)

    return intrinsic(lambda _, tile, count: (types.void(tile, count), generate))


def _write(
    context: Any, code: Any, program: Program, rows: list[int], tile: Any, count: Any
) -> None:
    scalar_calls = any(op in PARTIALS and op not in _VECTORISED for op, _ in program.instructions)
    width = WIDTH if program.operations < _SMALL and not scalar_calls else WIDTH // 2
    vector = ir.VectorType(ir.DoubleType(), width)

    def place(first: Any, row: int) -> Any:
        return code.bitcast(code.gep(first, [_INDEX(row * ROW)]), vector.as_pointer())

    def operand(scaled: Operand) -> Any:
        scale, index = scaled
        if index == CONSTANT:
            return _constant(vector, scale)
        if index not in values:
            values[index] = code.load(place(lanes, index), align=8)
        if scale == 1:
            return values[index]
        return code.fmul(values[index], _constant(vector, scale), flags=["contract"])

    shared = [
        row for port in program.inputs if port.shared for row in program.input_rows[port.name]
    ]
    values = {row: code.load(place(tile, row), align=8) for row in shared if row not in rows}
    with cgutils.for_range_slice(code, _INDEX(0), count, _INDEX(width)) as (lane, _):
        lanes = code.gep(tile, [lane])
        for index, (op, args) in enumerate(program.instructions, start=program.input_size):
            values[index] = _apply(context, code, vector, op, *map(operand, args))
        results = {
            row: operand(r) for row, r in zip(rows, program.results, strict=True) if row >= 0
        }
        for row, value in results.items():
            code.store(value, place(lanes, row), align=8)
    code.ret_void()


@functools.lru_cache(maxsize=256)
def _constant(vector: Any, value: float) -> Any:
    return vector([float(value)] * vector.count)


def _apply(context: Any, code: Any, vector: Any, op: str, *args: Any) -> Any:
    """One operation on vectors. Truth is the number 1 or 0, as it may be used in sums."""
    zero, one = _constant(vector, 0), _constant(vector, 1)
    if op in ("add", "multiply"):
        return (code.fadd if op == "add" else code.fmul)(*args, flags=["contract"])
    if op == "reciprocal":
        return code.fdiv(one, *args)
    if op in CONSTANTS:
        return _constant(vector, CONSTANTS[op])
    if op in COMPARISONS:
        compare = code.fcmp_unordered if op == "not_equal" else code.fcmp_ordered
        return code.select(compare(COMPARISONS[op], *args), one, zero)
    if op in ("logical_and", "logical_or", "where"):
        a, b = args[:2]
        choices = {"logical_and": (b, zero), "logical_or": (one, b), "where": args[1:]}[op]
        return code.select(code.fcmp_unordered("!=", a, zero), *choices)
    if op in ("maximum", "minimum"):
        best = code.select(code.fcmp_ordered(">" if op == "maximum" else "<", *args), *args)
        return code.select(code.fcmp_unordered("uno", args[0], zero), args[0], best)
    if op in _INTRINSICS:
        kind, name = ir.FunctionType(vector, [vector]), f"llvm.{_INTRINSICS[op]}.v{vector.count}f64"
        return code.call(cgutils.get_or_insert_function(code.module, kind, name), args)
    function = math.erf if op == "erf" else getattr(np, op)
    scalar = context.get_function(function, types.float64(*[types.float64] * len(args)))
    result = zero
    for lane in map(_INDEX, range(vector.count)):
        value = scalar(code, [code.extract_element(arg, lane) for arg in args])
        result = code.insert_element(result, value, lane)
    return result
