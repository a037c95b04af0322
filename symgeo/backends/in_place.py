"""Print a program for speed on NumPy: one operation a line, overwriting arrays that are done with.

That saves most allocations, and keeps the live arrays few enough to stay in the cache.
"""

from __future__ import annotations

from collections import Counter

from symgeo.program.functions import CONSTANTS
from symgeo.program.program import CONSTANT, Operand, Program

_SIGNS = {"add": "+", "multiply": "*"}


def source(program: Program) -> str:
    """`kernel(inputs)`, which calls functions by their names in NumPy. Values may be scalars."""
    operands = [arg for _, args in program.instructions for arg in args] + list(program.results)
    uses = Counter(index for _, index in operands)
    names = [f"x{i}" for i in range(program.input_size)]
    lines, free = [f"[{', '.join(names)}] = inputs"], list[str]()

    def assign(text: str) -> str:
        name = free.pop() if free else f"t{len(lines)}"
        lines.append(f"{name} = {text}")
        return name

    def read(operand: Operand, spent: list[str]) -> str:
        """The operand's name. It is added to `spent` if nothing else will read it."""
        scale, index = operand
        if index == CONSTANT:
            return f"({scale!r})"
        uses[index] -= 1
        name, last = names[index], not uses[index] and index >= program.input_size
        if scale != 1 and last and name not in held:
            lines.append(f"{name} *= {scale!r}")
        elif scale != 1:
            spent += [name] * last
            name, last = assign(f"{scale!r} * {name}"), True
        held.append(name)
        spent += [name] * last
        return name

    for op, args in program.instructions:
        sign, spent, held = _SIGNS.get(op), list[str](), list[str]()
        if op == "add" and args[1][0] == -1:
            sign, args = "-", (args[0], (1.0, args[1][1]))
        texts = [read(arg, spent) for arg in args]
        if sign in ("+", "*") and texts[0] not in spent:
            texts.reverse()
        if sign and texts[0] in spent:
            lines.append(f"{texts[0]} {sign}= {texts[1]}")
            spent.remove(texts[0])
            names.append(texts[0])
        elif sign or op == "reciprocal":
            names.append(assign(f" {sign} ".join(texts) if sign else f"1.0 / {texts[0]}"))
        else:
            names.append(assign(op if op in CONSTANTS else f"{op}({', '.join(texts)})"))
        free += spent
    results = [
        f"{s!r}" if i == CONSTANT else names[i] if s == 1 else f"{s!r} * {names[i]}"
        for s, i in program.results
    ]
    return "\n    ".join(["def kernel(inputs):", *lines, f"return [{', '.join(results)}]"])
