"""Print a program as LLVM IR: a loop over one tile, on vectors of lanes."""

from __future__ import annotations

import struct

from symgeo.backends.job import carried_rows, nonzero_rows
from symgeo.backends.native.jit import vector_function
from symgeo.backends.native.tiles import ROW, WIDTH
from symgeo.program.functions import CONSTANTS
from symgeo.program.program import CONSTANT, Operand, Program

_VECTOR, _MASK = f"<{WIDTH} x double>", f"<{WIDTH} x i1>"
_ARITHMETIC = {"add": "fadd", "multiply": "fmul"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
_CONNECTIVES = {"logical_and": "and", "logical_or": "or"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil"}


def output_rows(program: Program) -> list[int]:
    """Each output's row in the tile: over the input that it replaces, or below the inputs.

    An output that is always zero gets -1, and is never written.
    """
    rows = {row: program.input_size + row for row in nonzero_rows(program)} | carried_rows(program)
    return [rows.get(row, -1) for row in range(len(program.results))]


def source(program: Program, name: str) -> str:
    """`void name(tile, lanes)`. What depends on shared inputs alone comes before the loop."""
    printer = _Printer(program)
    rows = output_rows(program)
    # An output leaves the registers as soon as it is ready, unless it would overwrite an input.
    early: dict[int, list[int]] = {}
    for output, (_, index) in enumerate(program.results):
        if rows[output] >= program.input_size <= index:
            early.setdefault(index, []).append(output)
    for index, (op, args) in enumerate(program.instructions, start=program.input_size):
        printer.instruction(index, op, args)
        for output in early.get(index, ()):
            printer.store(printer.operand(program.results[output]), rows[output])
            rows[output] = -1
    late = [
        (printer.operand(result), row)
        for result, row in zip(program.results, rows, strict=True)
        if row >= 0
    ]
    for value, row in late:
        printer.store(value, row)
    return "\n".join(
        [
            *printer.functions.values(),
            f"define void @{name}({_VECTOR}* noalias %tile, i64 %lanes) nounwind {{",
            "entry:",
            *printer.before,
            "br label %loop",
            "loop:",
            "%lane = phi i64 [0, %entry], [%next, %loop]",
            f"%here = phi {_VECTOR}* [%tile, %entry], [%there, %loop]",
            *printer.loop,
            f"%there = getelementptr {_VECTOR}, {_VECTOR}* %here, i64 1",
            f"%next = add i64 %lane, {WIDTH}",
            "%more = icmp slt i64 %next, %lanes",
            "br i1 %more, label %loop, label %exit",
            "exit:",
            "ret void",
            "}",
        ]
    )


def _constant(value: float) -> str:
    return "<" + ", ".join([f"double 0x{struct.pack('>d', value).hex()}"] * WIDTH) + ">"


def _function(op: str, arity: int) -> tuple[str, str]:
    """The symbol that applies `op` to vectors, and the text that declares it."""
    if op in _INTRINSICS:
        symbol = f"llvm.{_INTRINSICS[op]}.v{WIDTH}f64"
        return symbol, f"declare {_VECTOR} @{symbol}({_VECTOR})"
    name = "pow" if op == "power" else op.replace("arc", "a")
    symbol, kind, count = name, "double", WIDTH
    if on_four := vector_function(name, arity):
        symbol, kind, count = on_four, "<4 x double>", WIDTH // 4
    # The C function takes a part of each vector at a time, so view the vectors as arrays of parts.
    parts = f"[{count} x {kind}]"
    vectors = ", ".join(f"{_VECTOR} %x{i}" for i in range(arity))
    lines = [
        f"declare {kind} @{symbol}({', '.join([kind] * arity)})",
        f"define internal {_VECTOR} @each_{name}({vectors}) nounwind readnone {{",
    ]
    for i in range(arity):
        lines += [
            f"%whole{i} = alloca {_VECTOR}",
            f"store {_VECTOR} %x{i}, {_VECTOR}* %whole{i}",
            f"%parts{i} = bitcast {_VECTOR}* %whole{i} to {parts}*",
        ]
    for n in range(count):
        for i in range(arity):
            lines += [
                f"%at{i}.{n} = getelementptr {parts}, {parts}* %parts{i}, i64 0, i64 {n}",
                f"%x{i}.{n} = load {kind}, {kind}* %at{i}.{n}",
            ]
        arguments = ", ".join(f"{kind} %x{i}.{n}" for i in range(arity))
        lines += [
            f"%y{n} = call {kind} @{symbol}({arguments})",
            f"store {kind} %y{n}, {kind}* %at0.{n}",
        ]
    lines += [f"%y = load {_VECTOR}, {_VECTOR}* %whole0", f"ret {_VECTOR} %y", "}"]
    return f"each_{name}", "\n".join(lines)


class _Printer:
    def __init__(self, program: Program) -> None:
        self.before: list[str] = []
        self.loop: list[str] = []
        self.functions: dict[str, str] = {}
        self._lines = self.loop
        self._values: dict[int, str] = {}
        self._shared = {CONSTANT} | {
            row
            for port in program.inputs
            if port.shared and port.name not in program.output_rows
            for row in program.input_rows[port.name]
        }

    def _emit(self, text: str) -> str:
        name = f"%v{len(self.before) + len(self.loop)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _row(self, row: int) -> str:
        base = "%here" if self._lines is self.loop else "%tile"
        place = self._emit(f"getelementptr {_VECTOR}, {_VECTOR}* {base}, i64 {row * ROW // WIDTH}")
        return f"{_VECTOR}* {place}, align {8 * WIDTH}"

    def _load(self, row: int) -> str:
        lines, self._lines = self._lines, self.before if row in self._shared else self.loop
        value = self._emit(f"load {_VECTOR}, {self._row(row)}")
        self._lines = lines
        return value

    def store(self, value: str, row: int) -> None:
        self.loop.append(f"store {_VECTOR} {value}, {self._row(row)}")

    def operand(self, operand: Operand) -> str:
        scale, index = operand
        if index == CONSTANT:
            return _constant(scale)
        if index not in self._values:
            self._values[index] = self._load(index)
        if scale == 1:
            return self._values[index]
        if scale == -1:
            return self._emit(f"fneg contract {_VECTOR} {self._values[index]}")
        return self._emit(f"fmul contract {_VECTOR} {self._values[index]}, {_constant(scale)}")

    def instruction(self, index: int, op: str, args: tuple[Operand, ...]) -> None:
        if all(source in self._shared for _, source in args):
            self._shared.add(index)
            self._lines = self.before
        self._values[index] = self._apply(op, *map(self.operand, args))
        self._lines = self.loop

    def _compare(self, test: str, a: str, b: str) -> str:
        return self._emit(f"fcmp {test} {_VECTOR} {a}, {b}")

    def _select(self, mask: str, yes: str, no: str) -> str:
        return self._emit(f"select {_MASK} {mask}, {_VECTOR} {yes}, {_VECTOR} {no}")

    def _apply(self, op: str, *args: str) -> str:
        """Truth is the number 1 or 0, as it may be used in sums."""
        if op in _ARITHMETIC:
            return self._emit(f"{_ARITHMETIC[op]} contract {_VECTOR} {args[0]}, {args[1]}")
        zero, one = _constant(0), _constant(1)
        if op == "reciprocal":
            return self._emit(f"fdiv {_VECTOR} {one}, {args[0]}")
        if op in CONSTANTS:
            return _constant(CONSTANTS[op])
        if op in _COMPARISONS:
            return self._select(self._compare(_COMPARISONS[op], *args), one, zero)
        if op in _CONNECTIVES:
            masks = ", ".join(self._compare("une", arg, zero) for arg in args)
            return self._select(self._emit(f"{_CONNECTIVES[op]} {_MASK} {masks}"), one, zero)
        if op == "where":
            return self._select(self._compare("une", args[0], zero), *args[1:])
        if op in ("maximum", "minimum"):
            best = self._select(self._compare("ogt" if op == "maximum" else "olt", *args), *args)
            return self._select(self._compare("uno", args[0], zero), args[0], best)
        if op == "sign":
            rest = self._select(self._compare("olt", args[0], zero), _constant(-1), args[0])
            return self._select(self._compare("ogt", args[0], zero), one, rest)
        symbol, self.functions[op] = _function(op, len(args))
        return self._emit(f"call {_VECTOR} @{symbol}({', '.join(f'{_VECTOR} {a}' for a in args)})")
