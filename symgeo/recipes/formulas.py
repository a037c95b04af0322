"""Quantities as SymPy formulas, and the shorter programs that those formulas give."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import sympy as sp

from symgeo.errors import SymgeoError
from symgeo.geometry.curvature import Curvature
from symgeo.geometry.declarations import Model, Vector
from symgeo.geometry.dynamics import Dynamics
from symgeo.program.functions import call, less, where
from symgeo.program.graph import Tensor, tensor
from symgeo.program.linalg import Factored
from symgeo.program.lowering import exactly
from symgeo.program.polynomials import Abandoned
from symgeo.program.program import Inputs
from symgeo.program.raising import Raising
from symgeo.recipes.registry import Outputs, build, recipe
from symgeo.recipes.tensors import quantity

# Budgets count operations on terms, of which about a million take a second.
_FORMULA_BUDGET = 3e6
_LEAST_BUDGET, _BUDGET_PER_OPERATION, _MOST_BUDGET = 5e4, 300, 1e6
# Past this size, rewriting is not tried for the sake of speed alone.
_MOST_REWRITTEN = 6000
_FROM_SYMBOLS = ("riemann", "ricci", "scalar_curvature")


@recipe
def in_context(process: Dynamics, inputs: Inputs, symbols: Vector | None, *request: Any) -> Outputs:
    """A quantity, with what is zero and what is positive on the manifold."""
    found = _derive(process, inputs, symbols, request)
    x = inputs("x", process.declared.size)
    equations = [e for part in process.model.space.parts for e in part.equations + part.membership]
    return found | {"zero": process.evaluate(equations, x), "positive": process.margins(x)}


def _derive(process: Dynamics, inputs: Inputs, symbols: Vector | None, request: Any) -> Outputs:
    if symbols:
        process.declared_curvature = Curvature(process.declared, process.field(symbols))
    return quantity(process, inputs, *request)


def _short_symbols(model: Model, name: str) -> Vector | None:
    """Compact Christoffel symbols, which are far cheaper to differentiate than derived ones."""
    in_chart = not any(part.equations or part.basis for part in model.space.parts)
    if name not in _FROM_SYMBOLS or not in_chart or model.space.components > 20:
        return None
    found = _short_formulas(model, ("christoffel",))
    return None if found is None else tuple(found.ravel())


def _raising(model: Model, request: tuple[Any, ...]) -> Raising:
    options = (_short_symbols(model, request[0]), *request)
    with exactly() as unknowns:
        program = build(model, "in_context", options, lambda _: None)
    time = sp.Dummy() if model.time is None else model.time
    return Raising(program, (*model.params, *model.space.coords, time), list(unknowns))


@functools.lru_cache(maxsize=256)
def formula(model: Model, request: tuple[Any, ...]) -> Any:
    """A scalar expression, a matrix (a vector is a column) or, with more indices, an array."""
    raising = _raising(model, request)
    entries, shape = raising.formulas(_FORMULA_BUDGET), raising.shape
    if len(shape) > 2:
        return sp.ImmutableDenseNDimArray(entries, shape)
    return sp.ImmutableMatrix(*(*shape, 1)[:2], entries) if shape else entries[0]


@functools.lru_cache(maxsize=256)
def _short_formulas(model: Model, request: tuple[Any, ...]) -> Tensor | None:
    """Compact formulas that are fit to compute with, if they are cheap to find and shorter."""
    if request[0] == "expression":
        return None
    raising = _raising(model, request)
    if not 0 < raising.operations <= _MOST_REWRITTEN:
        return None
    budget = min(_LEAST_BUDGET + _BUDGET_PER_OPERATION * raising.operations, _MOST_BUDGET)
    try:
        entries = tuple(raising.compact(budget, to_compute=True))
        lowered = build(model, "quantity", ("expression", entries), lambda _: None)
    except (Abandoned, SymgeoError):
        return None
    shorter = lowered.operations < 0.8 * raising.operations
    return tensor(entries).reshape(raising.shape) if shorter else None


@recipe
def short_quantity(process: Dynamics, inputs: Inputs, *request: Any) -> Outputs:
    """A quantity in as few operations as cheap rewriting finds. It holds on the manifold only."""
    x, time = inputs("x", process.declared.size), inputs("time")
    found = _short_formulas(process.model, request)
    if found is None:
        return _derive(process, inputs, _short_symbols(process.model, request[0]), request)
    return {"value": process.evaluate(found, x, time)}


@recipe
def checked_quantity(process: Dynamics, inputs: Inputs, *request: Any) -> Outputs:
    """A quantity, with a fault of 1 outside the domain and −1 where the metric is indefinite."""
    found = short_quantity(process, inputs, *request)
    x, space = inputs("x", process.declared.size), process.model.space
    fault: Any = 0.0
    if any(part.metric for part in space.parts):
        metric = process.declared.metric(x)
        # A pivot of zero is a pole of the coordinates, where many quantities still have a value.
        for pivot, entry in zip(Factored(metric).pivots, np.diagonal(metric), strict=True):
            floor = 0.0 if pivot is entry else call("abs", entry) * -1e-8
            fault = where(less(pivot, floor), -1.0, fault)
    if request[0] == "expression":
        inside = [call("less_equal", 0.0, margin) for margin in process.margins(x)]
    else:
        inside = process.evaluate(space.edges, x)
    for condition in inside:
        fault = where(condition, fault, 1.0)
    return found | {"fault": fault}
