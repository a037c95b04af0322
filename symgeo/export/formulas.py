"""A quantity as a SymPy formula, and as the shortest program that computes it."""

from __future__ import annotations

import functools
import math
from typing import Any

import sympy as sp

from symgeo import recipes
from symgeo.errors import SymgeoError, TooLargeError
from symgeo.geometry.declarations import Model
from symgeo.kernels.survey import no_survey, programs_of
from symgeo.program.lowering import exactly
from symgeo.program.polynomials import Abandoned
from symgeo.program.program import Program
from symgeo.program.raising import Raising

MAX_ENTRIES = 50_000
# In operations on terms, of which about a million take a second.
_FORMULA_BUDGET, _SOURCE_BUDGET = 2e6, 3e5
_MOST_REWRITTEN_OPERATIONS = 3000


def _raising(model: Model, request: tuple[Any, ...]) -> tuple[Raising, tuple[int, ...]]:
    with exactly() as unknowns:
        program = recipes.build(model, "quantity_in_context", request, no_survey)
    time = sp.Dummy() if model.time is None else model.time
    symbols = (*model.params, *model.space.coords, time)
    return Raising(program, symbols, list(unknowns)), program.outputs[0].shape


@functools.lru_cache(maxsize=256)
def formula(model: Model, request: tuple[Any, ...]) -> Any:
    """A scalar expression, a matrix (a vector is a column) or, with more indices, an array."""
    raising, shape = _raising(model, request)
    if math.prod(shape) > MAX_ENTRIES:
        raise TooLargeError(
            f"this formula has {math.prod(shape):,} entries, and the limit is {MAX_ENTRIES:,}. "
            "Call it on points instead."
        )
    entries = raising.formulas(_FORMULA_BUDGET)
    if len(shape) > 2:
        return sp.ImmutableDenseNDimArray(entries, shape)
    return sp.ImmutableMatrix(*(*shape, 1)[:2], entries) if shape else entries[0]


@functools.lru_cache(maxsize=256)
def shortest_program(model: Model, request: tuple[Any, ...]) -> Program:
    """The derived program or, where that is clearly shorter, the one for the compact formula."""
    derived = programs_of(model).get("quantity", *request).program
    if not 0 < derived.operations + len(derived.results) <= _MOST_REWRITTEN_OPERATIONS:
        return derived
    raising, shape = _raising(model, request)
    try:
        entries = tuple(raising.compact(_SOURCE_BUDGET))
        compact = recipes.build(model, "quantity", ("expression", entries, shape), no_survey)
    except (Abandoned, SymgeoError):
        return derived
    return compact if compact.operations < 0.9 * derived.operations else derived
