"""The metric that an embedding induces, as short SymPy formulas."""

from __future__ import annotations

import functools

import numpy as np
import sympy as sp

from symgeo.geometry.declarations import Rows, Vector
from symgeo.program.calculus import derivatives
from symgeo.program.graph import workspace
from symgeo.program.linalg import contract, symmetric
from symgeo.program.lowering import exactly, lower
from symgeo.program.polynomials import Abandoned
from symgeo.program.program import Inputs
from symgeo.program.raising import Raising

_BUDGET = 2e5


@functools.lru_cache(maxsize=64)
def induced_metric(coords: tuple[sp.Symbol, ...], embedding: Vector) -> Rows:
    """JᵀJ, with sin² + cos² = 1 and common factors used wherever that shortens it."""
    others = sorted(sp.Tuple(*embedding).free_symbols - set(coords), key=sp.default_sort_key)
    with workspace(), exactly() as unknowns:
        inputs = Inputs()
        params, x = inputs("params", len(others)), inputs("x", len(coords))
        tangents = derivatives(
            lambda z: lower(embedding, dict(zip((*others, *coords), (*params, *z), strict=True))),
            x,
            np.eye(len(x)),
        )
        metric = symmetric(contract(tangents, tangents, ((1,), (1,))))
        program = inputs.finish("metric", {"value": metric, "zero": [], "positive": []})
    raising = Raising(program, (*others, *coords), list(unknowns))
    try:
        entries = raising.to_compute(_BUDGET)[0]
    except Abandoned:
        entries = raising.plain()
    return tuple(tuple(entries[i : i + len(x)]) for i in range(0, len(entries), len(x)))
