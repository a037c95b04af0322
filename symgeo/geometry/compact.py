"""Cheap, bounded rewriting of small SymPy formulas."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import sympy as sp

from symgeo.geometry.declarations import Rows, Vector

_MAX_OPERATIONS = 150


@functools.lru_cache(maxsize=64)
def induced_metric(coords: tuple[sp.Symbol, ...], embedding: Vector) -> Rows:
    """JᵀJ, with sin² + cos² = 1 used wherever that shortens it."""
    real = {symbol: sp.Dummy(real=True) for symbol in sp.Tuple(*coords, *embedding).free_symbols}
    back = {dummy: symbol for symbol, dummy in real.items()}
    columns = [[entry.xreplace(real).diff(real[c]) for entry in embedding] for c in coords]
    entries = {}
    for i, j in itertools.combinations_with_replacement(range(len(coords)), 2):
        entry = sp.Add(*(a * b for a, b in zip(columns[i], columns[j], strict=True)))
        entry = entry.replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        entries[i, j] = entries[j, i] = _shorten(entry).xreplace(back)
    return tuple(tuple(entries[i, j] for j in range(len(coords))) for i in range(len(coords)))


def _shorten(expr: Any) -> Any:
    angles = sorted({f.args[0] for f in expr.atoms(sp.sin, sp.cos)}, key=sp.default_sort_key)
    if not angles or sp.count_ops(expr) > _MAX_OPERATIONS:
        return expr
    for angle in angles:
        sine, cosine = sp.sin(angle), sp.cos(angle)
        if expr.has(sine) and expr.has(cosine):
            options = [expr]
            for old, new in ((sine, cosine), (cosine, sine)):
                options.append(sp.factor(sp.expand(expr).subs(old**2, 1 - new**2)))
            expr = min(options, key=sp.count_ops)
    return expr
