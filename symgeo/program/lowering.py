"""From SymPy expressions to expression graphs. Symbols' names play no part."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from symgeo.errors import SymgeoError
from symgeo.program.functions import call, exp, less, log, sqrt, unknown, where
from symgeo.program.graph import Scalar, Tensor, integer_power, reciprocal, tensor

# SymPy's class for each operation that has one.
OPERATIONS: dict[Any, str] = {
    sp.Add: "add",
    sp.Mul: "multiply",
    sp.Max: "maximum",
    sp.Min: "minimum",
    sp.And: "logical_and",
    sp.Or: "logical_or",
    sp.Lt: "less",
    sp.Le: "less_equal",
    sp.Eq: "equal",
    sp.Ne: "not_equal",
    sp.Abs: "abs",
    sp.atan2: "arctan2",
    **{getattr(sp, name): name for name in ("exp", "log", "erf", "sign", "floor")},
    **{getattr(sp, name): name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{getattr(sp, f"a{n}"): f"arc{n}" for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}

_COMPOSITES: dict[Any, Callable[..., Any]] = {
    sp.Gt: lambda a, b: less(b, a),
    sp.Ge: lambda a, b: call("less_equal", b, a),
    sp.cot: lambda a: call("cos", a) * reciprocal(call("sin", a)),
    sp.sec: lambda a: reciprocal(call("cos", a)),
    sp.csc: lambda a: reciprocal(call("sin", a)),
    sp.coth: lambda a: reciprocal(call("tanh", a)),
    sp.sech: lambda a: reciprocal(call("cosh", a)),
    sp.csch: lambda a: reciprocal(call("sinh", a)),
    sp.acot: lambda a: call("arctan", reciprocal(a)),
    sp.erfc: lambda a: 1 - call("erf", a),
    sp.sinc: lambda a: where(less(a * a, 1e-6), 1 - a * a / 6 + a**4 / 120, call("sin", a) / a),
    sp.ceiling: lambda a: -call("floor", -a),
    sp.Mod: lambda a, b: a - b * call("floor", a * reciprocal(b)),
    sp.Heaviside: lambda a, middle: where(less(a, 0.0), 0.0, where(less(0.0, a), 1.0, middle)),
    sp.UnevaluatedExpr: lambda a: a,
    sp.re: lambda a: a,
    sp.conjugate: lambda a: a,
    sp.im: lambda a: 0.0,
}


_exact: ContextVar[dict[Any, int] | None] = ContextVar("exact", default=None)


@contextmanager
def exactly() -> Iterator[dict[Any, int]]:
    """Lower numbers and undefined functions to unknowns, so that no constant is rounded.

    The dictionary that is yielded collects the label of each.
    """
    labels: dict[Any, int] = {}
    token = _exact.set(labels)
    try:
        yield labels
    finally:
        _exact.reset(token)


def lower(expressions: Any, values: Mapping[sp.Symbol, Scalar]) -> Tensor:
    """The graph of an array of SymPy expressions, with `values` in place of their symbols."""
    labels = _exact.get()

    @functools.cache
    def visit(expr: Any) -> Any:
        if expr in values:
            return values[expr]
        if labels is not None and isinstance(expr, AppliedUndef):
            return unknown(labels.setdefault(expr.func, len(labels)), *map(visit, expr.args))
        if labels is not None and expr.is_Number and _atom(expr):
            sign = 1.0 if expr > 0 else -1.0
            return unknown(labels.setdefault(abs(expr), len(labels))) * sign
        if expr.is_Atom:
            return _atom(expr)
        if expr.is_Pow:
            return _power(visit(expr.base), expr.exp, visit)
        if isinstance(expr, sp.Piecewise):
            result = float("nan")
            for value, condition in reversed(expr.args):
                result = where(visit(condition), visit(value), result)
            return result
        if isinstance(expr, (sp.Not, sp.ITE, sp.Xor, sp.Implies)):
            return visit(expr.to_nnf())
        if expr.func in _COMPOSITES:
            return _COMPOSITES[expr.func](*map(visit, expr.args))
        if expr.func in OPERATIONS:
            apply = functools.partial(call, OPERATIONS[expr.func])
            args = [visit(arg) for arg in expr.args]
            return apply(*args) if len(args) == 1 else functools.reduce(apply, args)
        if expr.is_number and expr.is_real:
            return float(expr)
        raise SymgeoError(
            f"no code can be generated for {expr.func.__name__} in {expr}. "
            "Write it with elementary functions, erf, Abs, Min, Max or Piecewise."
        )

    array = tensor(expressions)
    return tensor([visit(expr) for expr in array.ravel()]).reshape(array.shape)


def _atom(expr: Any) -> Any:
    if expr in (sp.pi, sp.E):
        return call("pi" if expr == sp.pi else "e")
    if expr in (sp.true, sp.false):
        return float(bool(expr))
    if expr.is_Symbol:
        raise SymgeoError(f"the symbol {expr} is not declared. Give it a value in params.")
    if not expr.is_real or not math.isfinite(expr):
        raise SymgeoError(
            f"{expr.evalf(6)} is not a finite real number. Formulas must be real, and fit float64."
        )
    return float(expr)


def _power(base: Scalar, exponent: Any, visit: Callable[[Any], Any]) -> Scalar:
    if exponent.is_Number and abs(_atom(exponent)) < 2**31 and float(2 * exponent).is_integer():
        whole, half = divmod(abs(int(2 * exponent)), 2)
        sign = 1 if exponent > 0 else -1
        result: Any = integer_power(base, sign * whole)
        return result * integer_power(sqrt(base), sign) if half else result
    if isinstance(base, float) and base > 0:
        return exp(log(base) * visit(exponent))
    return call("power", base, visit(exponent))
