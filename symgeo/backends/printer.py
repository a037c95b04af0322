"""Print a program as Python assignments. Every backend wraps these same lines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symgeo.program.functions import COMPARISONS, CONNECTIVES, CONSTANTS
from symgeo.program.program import CONSTANT, Operand, Program

_INLINE_WIDTH = 60
_TEST, _SUM, _PRODUCT, _ATOM = range(4)
_INFIX = COMPARISONS | CONNECTIVES


class Listing(NamedTuple):
    lines: list[str]
    results: list[str]
    names: list[str]  # the functions and constants that the lines use


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    reads: tuple[int, ...] = ()
    divisor: str = ""  # set where the code is 1 / divisor

    def at(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


def listing(program: Program, inputs: Sequence[str], *, recycle: bool = False) -> Listing:
    """The program's lines, with `inputs` as the names of its input values.

    A value that is used once is written where it is used. With `recycle`, a name is given out
    again after its last use, so that arrays are freed while they are still in the cache.
    """
    operands = [arg for _, args in program.instructions for arg in args] + list(program.results)
    uses = Counter(index for _, index in operands)
    printer = _Printer(inputs)
    free: list[str] = []
    named: dict[int, str] = {}
    lines: list[str] = []
    for index, (op, args) in enumerate(program.instructions, start=len(inputs)):
        text = printer.instruction(op, args)
        if op not in CONSTANTS and (uses[index] > 1 or len(text.code) > _INLINE_WIDTH):
            for read in text.reads if recycle else ():
                uses[read] -= 1
                if not uses[read]:
                    free.append(named[read])
            named[index] = free.pop() if free else f"t{len(lines)}"
            lines.append(f"{named[index]} = {text.code}")
            text = _Text(named[index], reads=(index,))
        printer.values.append(text)
    results = [printer.operand(result).code for result in program.results]
    return Listing(lines, results, sorted(printer.names))


class _Printer:
    def __init__(self, inputs: Sequence[str]) -> None:
        self.values = [_Text(name) for name in inputs]
        self.names: set[str] = set()

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            self.names.add(repr(abs(value)))
        return repr(value)

    def operand(self, operand: Operand) -> _Text:
        scale, index = operand
        if index == CONSTANT:
            return _Text(self.number(scale), _PRODUCT if scale < 0 else _ATOM)
        text = self.values[index]
        if scale == 1:
            return text
        if text.divisor:
            return _Text(f"{self.number(scale)} / {text.divisor}", _PRODUCT, text.reads)
        factor = "-" if scale == -1 else f"{self.number(scale)} * "
        return _Text(factor + text.at(_PRODUCT), _PRODUCT, text.reads)

    def instruction(self, op: str, args: tuple[Operand, ...]) -> _Text:
        sign = "+"
        if op == "add" and args[1][0] < 0:
            sign, args = "-", (args[0], (-args[1][0], args[1][1]))
        texts = [self.operand(arg) for arg in args]
        reads = tuple(read for text in texts for read in text.reads)
        if op == "add":
            first, second = texts
            if sign == "+" and second.precedence == _SUM:
                first, second = second, first
            return _Text(f"{first.at(_SUM)} {sign} {second.at(_PRODUCT)}", _SUM, reads)
        if op == "multiply":
            first, second = sorted(texts, key=lambda t: (bool(t.divisor), t.precedence != _PRODUCT))
            tail = f"/ {second.divisor}" if second.divisor else f"* {second.at(_ATOM)}"
            return _Text(f"{first.at(_PRODUCT)} {tail}", _PRODUCT, reads)
        if op == "reciprocal":
            return _Text(f"1.0 / {texts[0].at(_ATOM)}", _PRODUCT, reads, texts[0].at(_ATOM))
        if op in _INFIX:
            return _Text(f" {_INFIX[op]} ".join(text.at(_SUM) for text in texts), _TEST, reads)
        self.names.add(op)
        if op in CONSTANTS:
            return _Text(op)
        return _Text(f"{op}({', '.join(text.code for text in texts)})", _ATOM, reads)
