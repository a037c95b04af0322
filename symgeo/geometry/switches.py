"""Whether a formula that switches between branches is continuous there."""

from __future__ import annotations

import functools
from typing import Any

import sympy as sp
from sympy.core.relational import Relational

from symgeo.geometry.polar import is_guard

# SymPy's solver may take any time on more than this.
_MOST_OPERATIONS = 12


@functools.lru_cache(maxsize=256)
def may_jump(formulas: Any, coords: tuple[sp.Symbol, ...]) -> bool:
    """False if algebra shows every one of the nested `formulas` to be continuous."""
    return any(_may_jump(sp.S(formula), coords) for formula in sp.flatten([formulas]))


def _may_jump(formula: Any, coords: tuple[sp.Symbol, ...]) -> bool:
    if any(atom.has(*coords) for atom in formula.atoms(sp.floor, sp.ceiling, sp.Mod)):
        return True
    sides: dict[Any, tuple[dict[Any, Any], dict[Any, Any]]] = {}
    for atom in formula.atoms(sp.sign, sp.Heaviside, Relational):
        if not atom.has(*coords) or (atom.func is sp.sign and is_guard(atom)):
            continue
        if atom.func in (sp.Eq, sp.Ne):
            continue
        switch = atom.gts - atom.lts if atom.is_Relational else atom.args[0]
        values = {sp.sign: (-1, 1), sp.Heaviside: (0, 1)}.get(atom.func, (False, True))
        if switch.could_extract_minus_sign():
            switch, values = -switch, values[::-1]
        for side, value in zip(sides.setdefault(switch, ({}, {})), values, strict=True):
            side[atom] = sp.S(value)
    return not all(
        _vanishes(formula.xreplace(above) - formula.xreplace(below), switch, coords)
        for switch, (below, above) in sides.items()
    )


def _vanishes(gap: Any, switch: Any, coords: tuple[sp.Symbol, ...]) -> bool:
    """Whether `gap` is zero wherever `switch` is."""
    if sp.count_ops(switch) > _MOST_OPERATIONS or switch.atoms(sp.Function) - switch.atoms(sp.Abs):
        return False
    coord, real = next(c for c in coords if switch.has(c)), sp.Dummy(real=True)
    gap, switch = (sp.nsimplify(e, rational=True).xreplace({coord: real}) for e in (gap, switch))
    try:
        roots = sp.solve(switch, real, check=False, simplify=False)
    except NotImplementedError:
        return False
    return bool(roots) and all(sp.expand(gap.xreplace({real: root})) == 0 for root in roots)
