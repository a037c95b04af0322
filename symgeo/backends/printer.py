"""Print a program as Python assignments, for exported modules and for CUDA."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgeo.program.functions import COMPARISONS, CONNECTIVES, CONSTANTS
from symgeo.program.program import CONSTANT, Operand, Program

_INLINE_WIDTH = 60
_TEST, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_INFIX = COMPARISONS | CONNECTIVES


class Listing(NamedTuple):
    lines: list[str]
    results: list[str]
    names: list[str]  # the functions and constants that the lines use


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    divisor: str = ""  # set where the code is 1 / divisor
    opposite: str = ""  # b - a, where the code is a - b

    def at(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


class Style(NamedTuple):
    """How to print for people."""

    spell: Callable[[str], str]  # the name to call a function by
    fresh: Callable[[str], str]  # a free variable name, like the one asked for
    width: int = 44


def listing(program: Program, inputs: Sequence[str], *, style: Style | None = None) -> Listing:
    """The program's lines, with `inputs` as the names of its input values.

    A value that is used once is written where it is used.
    """
    operands = [arg for _, args in program.instructions for arg in args] + list(program.results)
    uses = Counter(index for _, index in operands)
    if style:
        uses.subtract(args[0][1] for op, args in program.instructions if _is_square(op, args))
    printer = _Printer(inputs, style)
    width = style.width if style else _INLINE_WIDTH
    lines: list[str] = []
    for index, (op, args) in enumerate(program.instructions, start=len(inputs)):
        text = printer.instruction(op, args)
        if op not in CONSTANTS and (uses[index] > 1 or len(text.code) > width):
            name = style.fresh(_name_for(op, args, inputs)) if style else f"t{len(lines)}"
            lines.append(f"{name} = {text.code}")
            text = _Text(name)
        printer.values.append(text)
    results = [printer.operand(result).code for result in program.results]
    return Listing(lines, results, sorted(printer.names))


def _is_square(op: str, args: tuple[Operand, ...]) -> bool:
    return op == "multiply" and args[0] == args[1]


def _name_for(op: str, args: tuple[Operand, ...], inputs: Sequence[str]) -> str:
    """A name such as sin_v for a function of one input, and an empty one for any other value."""
    if len(set(args)) > 1 or not args or args[0][0] != 1 or not 0 <= args[0][1] < len(inputs):
        return ""
    word = {"multiply": "square", "reciprocal": "inverse"}.get(op, op)
    return f"{word}_{inputs[args[0][1]]}"


class _Printer:
    def __init__(self, inputs: Sequence[str], style: Style | None) -> None:
        self._style = style
        self.values = [_Text(name) for name in inputs]
        self.names: set[str] = set()

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return "-" * (value < 0) + self._spell(repr(abs(value)))
        return repr(float(value))

    def _spell(self, name: str) -> str:
        self.names.add(name)
        return self._style.spell(name) if self._style else name

    def operand(self, operand: Operand) -> _Text:
        scale, index = operand
        if index == CONSTANT:
            return _Text(self.number(scale), _PRODUCT if scale < 0 else _ATOM)
        text = self.values[index]
        if scale == 1:
            return text
        if text.divisor:
            return _Text(f"{self.number(scale)} / {text.divisor}", _PRODUCT)
        if self._style and (readable := self._readably_scaled(scale, text)):
            return readable
        factor = "-" if scale == -1 else f"{self.number(scale)} * "
        return _Text(factor + text.at(_PRODUCT), _PRODUCT)

    def _readably_scaled(self, scale: float, text: _Text) -> _Text | None:
        if scale == -1 and text.opposite:
            return _Text(text.opposite, _SUM)
        if text.precedence == _PRODUCT and text.code.startswith("1.0 / "):
            return _Text(self.number(scale) + text.code.removeprefix("1.0"), _PRODUCT)
        if len(repr(scale)) > 12 and 1e-6 < abs(scale) < 1 and 1 / round(1 / scale) == scale:
            sign, divisor = "-" * (scale < 0), abs(round(1 / scale))
            return _Text(f"{sign}{text.at(_PRODUCT)} / {divisor}.0", _PRODUCT)
        return None

    def instruction(self, op: str, args: tuple[Operand, ...]) -> _Text:
        sign = "+"
        if op == "add" and args[1][0] < 0:
            sign, args = "-", (args[0], (-args[1][0], args[1][1]))
        texts = [self.operand(arg) for arg in args]
        if op == "add":
            first, second = texts
            if sign == "+" and second.precedence == _SUM:
                first, second = second, first
            code = f"{first.at(_SUM)} {sign} {second.at(_PRODUCT)}"
            simple = self._style and sign == "-" and first.precedence > _SUM
            return _Text(code, _SUM, "", f"{second.code} - {first.code}" if simple else "")
        if self._style and _is_square(op, args):
            return _Text(f"{texts[0].at(_ATOM)}**2", _POWER)
        if op == "multiply":
            first, second = sorted(texts, key=lambda t: (bool(t.divisor), t.precedence != _PRODUCT))
            tail = f"/ {second.divisor}" if second.divisor else f"* {second.at(_POWER)}"
            return _Text(f"{first.at(_PRODUCT)} {tail}", _PRODUCT)
        if op == "reciprocal":
            return _Text(f"1.0 / {texts[0].at(_POWER)}", _PRODUCT, texts[0].at(_POWER))
        if op in _INFIX:
            return _Text(f" {_INFIX[op]} ".join(text.at(_SUM) for text in texts), _TEST)
        if op in CONSTANTS:
            return _Text(self._spell(op))
        return _Text(f"{self._spell(op)}({', '.join(text.code for text in texts)})", _ATOM)
