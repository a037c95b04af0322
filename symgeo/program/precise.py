"""Run a program in float64 or in long decimals, and see how far rounding moves its results.

Each operation's result is jittered by about its own rounding, so digits that cancel differ from
run to run. This is Monte Carlo arithmetic. Decimals also have no overflow to speak of.
"""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import mpmath
import numpy as np
from numpy.typing import NDArray

from symgeo.program.functions import CONSTANTS, SPECIAL, STEPS, numeric, read_unknown
from symgeo.program.program import Operand, Program

Array = NDArray[Any]

# What only picks among its arguments, or is a whole number, is not rounded.
_UNROUNDED = STEPS | {"where", "maximum", "minimum", "abs"}
# Past 10 to this power, mpmath would take long over a sine or an exponential.
_LARGEST_EXPONENT = 30
# It climbs from a negative argument of a polygamma function one unit at a time.
_LEAST_POLYGAMMA = -100
# Two runs that are jittered alike agree by chance once in fifty times. So one has more digits.
_GUARD_DIGITS = 6


def in_floats(
    program: Program,
    results: Sequence[Operand],
    inputs: Array,
    unknowns: Sequence[Any] = (),
    rng: np.random.Generator | None = None,
    exact_inputs: bool = False,
) -> Array:
    """The results in rows, for inputs in rows. With `rng`, each value is jittered."""
    lanes = inputs.shape[1]
    noise = None if rng is None else 1 + rng.integers(-2, 3, 1024 + lanes) * 2.0**-52

    def jitter(value: Any) -> Any:
        if rng is None or noise is None:
            return value
        return value * noise[rng.integers(1024) :][:lanes]

    def apply(op: str, *args: Any) -> Any:
        if not args:
            number = np.float64(CONSTANTS.get(op) or unknowns[read_unknown(op)[0]])
            return number if exact_inputs else jitter(number)
        value = numeric(op)(*args)
        doubles = op == "multiply" and not np.ndim(args[0]) and abs(np.frexp(args[0])[0]) == 0.5
        return value * 1.0 if doubles or op in _UNROUNDED else jitter(value)

    with np.errstate(all="ignore"):
        found = program.run(
            results, inputs if exact_inputs else map(jitter, inputs), np.float64, apply
        )
    return np.array([np.broadcast_to(row, lanes) for row in found]).reshape(len(results), lanes)


def in_decimals(
    program: Program,
    results: Sequence[Operand],
    inputs: Array,
    unknowns: Sequence[Any],
    digits: int,
) -> tuple[Array, Array]:
    """The results, worked to over so many digits and rounded to floats, and their errors."""
    rng, lanes, library = np.random.default_rng(0), inputs.shape[1], mpmath.MPContext()
    library.dps = digits = digits + _GUARD_DIGITS

    def apply(op: str, *args: Any) -> Any:
        if not args:
            known = op in CONSTANTS
            number = getattr(library, op) if known else unknowns[read_unknown(op)[0]].evalf(digits)
            return Decimal(str(number))
        if op in _EXACT:
            value = _EXACT[op](*args)
        else:
            value = np.frompyfunc(lambda *each: _call(library, op, *each), len(args), 1)(*args)
        if op in _UNROUNDED:
            return value
        return value * noise[:, rng.integers(64) :][:, :lanes].ravel()

    context = decimal.Context(digits + 5, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
    with decimal.localcontext(context), np.errstate(all="ignore"):
        jitter = rng.uniform(-1, 1, (2, 64 + lanes)) * [[1], [10**_GUARD_DIGITS]]
        noise = 1 + _decimals(jitter) * Decimal(10) ** -digits
        found = program.run(results, _decimals(np.tile(inputs, 2)), Decimal, apply)
        runs = np.array([np.broadcast_to(row, 2 * lanes) for row in found], dtype=object)
        first, second = runs[:, :lanes], runs[:, lanes:]
        return first.astype(float), np.abs((first - second).astype(float))


_decimals = np.frompyfunc(Decimal, 1, 1)


def _remainder(a: Decimal, b: Decimal) -> Decimal:
    return a - b * (a / b).to_integral_value(decimal.ROUND_FLOOR)


def _each(function: Any, count: int = 2) -> Any:
    return np.frompyfunc(lambda *args: Decimal(function(*args)), count, 1)


_EXACT: dict[str, Any] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "reciprocal": lambda a: 1 / a,
    "abs": abs,
    "sqrt": _each(Decimal.sqrt, 1),
    "sign": _each(lambda a: a.compare(0), 1),
    "floor": _each(lambda a: a.to_integral_value(decimal.ROUND_FLOOR), 1),
    "remainder": _each(_remainder),
    "where": _each(lambda condition, a, b: a if condition else b, 3),
    "maximum": _each(lambda a, b: a if a.is_nan() or a > b else b),
    "minimum": _each(lambda a, b: a if a.is_nan() or a < b else b),
    "less": _each(lambda a, b: a < b),
    "less_equal": _each(lambda a, b: a <= b),
    "equal": _each(lambda a, b: a == b),
    "not_equal": _each(lambda a, b: a != b),
    "logical_and": _each(lambda a, b: bool(a and b)),
    "logical_or": _each(lambda a, b: bool(a or b)),
}


def _call(library: Any, op: str, *args: Decimal) -> Decimal:
    """A transcendental function. At zero, and too far out for mpmath, floats have its limit."""
    last = args[0 if op in SPECIAL else -1]
    extreme = not all(arg.is_finite() and arg for arg in ((last,) if op in SPECIAL else args))
    extreme = extreme or (op == "polygamma" and last < _LEAST_POLYGAMMA)
    if extreme or (last.adjusted() > _LARGEST_EXPONENT and not op.startswith(("log", "arc"))):
        return Decimal(float(numeric(op)(*map(float, args))))
    numbers = [library.mpf(str(arg)) for arg in (args[::-1] if op in SPECIAL else args)]
    if op in SPECIAL and len(args) == 2:  # a whole order must stay whole, whatever the jitter
        numbers[0] = library.mpf(float(args[1]))
    if op == "lower_lambertw":
        op, numbers = "lambertw", [*numbers, -1]
    try:
        value = getattr(library, op.replace("arc", "a"))(*numbers)
    except (ValueError, ZeroDivisionError):  # a pole
        return Decimal("NaN")
    value = value.real if op == "loggamma" else value
    if not isinstance(value, library.mpf):
        return Decimal("NaN")
    in_range = abs(library.mag(value)) < decimal.MAX_EMAX
    return Decimal(str(value) if in_range else float(value))
