"""Elementary functions of `Ratios`, with the identities between them, and the way back to SymPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import sympy as sp

from symgeo.program.polynomials import Abandoned, Polynomial
from symgeo.program.ratios import ONE, ZERO, Ratio, Ratios

# For each circular and hyperbolic function: its pair, the k in odd² = k (1 − even²), and its powers.
_WAVES = {
    name + suffix: (odd, even, k, powers)
    for suffix, odd, even, k in (("", sp.sin, sp.cos, 1), ("h", sp.sinh, sp.cosh, -1))
    for name, powers in (("sin", (1, 0)), ("cos", (0, 1)), ("tan", (1, -1)))
}
# A function of these may be zero on an open set, where its sign has no square of one.
_FLAT = (sp.Piecewise, sp.Max, sp.Min, sp.floor, sp.sign, sp.Abs)
_LARGEST_FACTORED_INTEGER = 10**12


class Rewriter(Ratios):
    """Each generator stands for a SymPy expression: a symbol, or a function of earlier ones."""

    def __init__(self, generators: int, budget: float) -> None:
        super().__init__(generators, budget)
        self._atoms: list[Any] = []
        self._known: dict[Any, int] = {}
        self._signs: dict[int, int] = {}  # the factors that keep one sign
        self._written = functools.cache(self._write_factor)

    def atom(self, expr: Any) -> Ratio:
        if expr.is_Rational:
            return Ratio(Fraction(expr.p, expr.q))
        if expr not in self._known:
            if len(self._atoms) == self.generators:
                raise Abandoned
            self._known[expr] = len(self._atoms)
            self._atoms.append(expr)
            if expr.func in (sp.exp, sp.cosh, sp.Abs) or (expr.is_Atom and expr.is_nonnegative):
                self._signs[self._known[expr]] = 1
        return Ratio(ONE.number, ((self._known[expr], 1),))

    def assume_zero(self, value: Ratio) -> None:
        zero = self.expand(pair for pair in value.powers if pair[1] > 0)
        if not zero.is_ground:
            self.zeros.append(zero)

    def assume_positive(self, value: Ratio) -> None:
        sign, unknown = self._sign_of(value)
        if len(unknown) == 1:
            self._signs[unknown[0]] = sign

    def apply(self, op: str, *args: Ratio) -> Ratio | None:
        """The value of an operation that has identities, or None for any other."""
        if op in _WAVES:
            return self._wave(op, *args)
        if op == "reciprocal":
            return self.power(args[0], -1)
        rule = {
            "add": self.add,
            "multiply": self.multiply,
            "sqrt": self.sqrt,
            "abs": self._absolute,
            "sign": self._sign,
            "exp": self._exp,
            "power": self._real_power,
        }.get(op)
        return rule(*args) if rule else None  # type: ignore[operator]

    def _wave(self, op: str, angle: Ratio) -> Ratio:
        odd, even, k, (odd_power, even_power) = _WAVES[op]
        argument = self.expression(angle)
        flip = argument.could_extract_minus_sign()
        argument = -argument if flip else argument
        if argument.is_number:
            sine, cosine = self.atom(odd(argument)), self.atom(even(argument))
        else:
            first = len(self._atoms)
            sine, cosine = (self.atom(f(argument, evaluate=False)) for f in (odd, even))
            if len(self._atoms) == first + 2:
                self.polynomials.squares[first] = (1 - self.factors[first + 1] ** 2) * k
                self.sines.append(first)
        sign = Ratio(Fraction(-1 if flip else 1))
        return self.product((sign, odd_power), (sine, odd_power), (cosine, even_power))

    def _exp(self, value: Ratio) -> Ratio:
        unit = Ratio(Fraction(1, value.number.denominator), value.powers)
        if abs(value.number.numerator) > 50:
            return self.atom(sp.exp(self.expression(value)))
        return self.power(self.atom(sp.exp(self.expression(unit))), value.number.numerator)

    def _real_power(self, base: Ratio, exponent: Ratio) -> Ratio:
        """Whole powers are taken out, so that xᵃ and xᵃ⁻¹ share a generator."""
        written = self.expression(exponent)
        constant = written.as_coeff_Add(rational=True)[0]
        whole = int(sp.floor(constant))
        rest = self.atom(sp.Pow(self.expression(base), written - whole))
        return self.multiply(rest, self.power(base, whole))

    def _known_sign(self, factor: int) -> int | None:
        if factor < self.generators or factor in self._signs:
            return self._signs.get(factor)
        signs = {
            math.prod((self._signs.get(i, 0) for i, e in enumerate(m) if e % 2), start=c // abs(c))
            for m, c in self.factors[factor].items()
        }
        return (int(signs.pop()) or None) if len(signs) == 1 else None

    def _sign_of(self, value: Ratio) -> tuple[int, list[int]]:
        """A sign, and the factors whose unknown signs multiply it."""
        odd = {factor: self._known_sign(factor) for factor, power in value.powers if power % 2}
        sign = math.prod(filter(None, odd.values()), start=1 if value.number >= 0 else -1)
        return sign, [factor for factor, known in odd.items() if known is None]

    def _root(self, expr: Any, square: Ratio) -> Ratio:
        first = len(self._atoms)
        root = self.atom(expr)
        if len(self._atoms) > first:
            self.declare_root(first, square)
            if expr.func is not sp.sign:
                self._signs[first] = 1
        return root

    def _sign(self, value: Ratio) -> Ratio:
        if not value.number:
            return ZERO
        if self.expression(value).has(*_FLAT):
            return self.atom(sp.sign(self.expression(value), evaluate=False))
        sign, unknown = self._sign_of(value)
        signs = (self._root(sp.sign(self._written(f), evaluate=False), ONE) for f in unknown)
        return self.product((Ratio(Fraction(sign)), 1), *((other, 1) for other in signs))

    def _absolute(self, value: Ratio) -> Ratio:
        return self.multiply(value, self._sign(value))

    def sqrt(self, value: Ratio) -> Ratio:
        if not value.number:
            return ZERO
        value = self.factored(value)
        sign, unknown = self._sign_of(value)
        whole = abs(value.number.numerator) * value.number.denominator
        primes = sp.factorint(whole) if whole < _LARGEST_FACTORED_INTEGER else {whole: 1}
        parts = [(Ratio(Fraction(1, value.number.denominator)), 1)]
        parts += [(self._plain_root(Ratio(Fraction(p))), k) for p, k in primes.items()]
        outside, inside = [], []
        for factor, power in value.powers:
            known = self._known_sign(factor) or (sign if [factor] == unknown else None)
            if known and power % 2:
                parts.append((self._plain_root(Ratio(Fraction(known), ((factor, 1),))), power))
            else:
                outside.append((factor, power // 2))
                inside += [(factor, 1)] * (power % 2)
        if inside or (sign < 0 and not unknown):
            parts.append((self._plain_root(Ratio(Fraction(sign), tuple(inside))), 1))
        return self.product((self._absolute(Ratio(ONE.number, tuple(outside))), 1), *parts)

    def _plain_root(self, square: Ratio) -> Ratio:
        return self._root(sp.Pow(self.expression(square), sp.S.Half), square)

    def expression(self, value: Ratio) -> Any:
        """The value in SymPy, with a leading minus sign moved into a sum if it fits there."""
        number = sp.Rational(value.number.numerator, value.number.denominator)
        powers = []
        for factor, power in value.powers:
            written = self._written(factor)
            if written.is_Add and self._reads_better_negated(factor, written):
                written, number = -written, number * (-1) ** power
            powers.append((written, power))
        for i, (written, power) in enumerate(powers):
            if number < 0 and power == 1 and written.is_Add and _minus_signs(written):
                powers[i], number = (-written, 1), -number
        return _product(number, powers)

    def _reads_better_negated(self, factor: int, written: Any) -> bool:
        known = self._known_sign(factor)
        return known < 0 if known else 2 * _minus_signs(written) > len(written.args)

    def _write_factor(self, factor: int) -> Any:
        if factor < self.generators:
            return self._atoms[factor]
        circles = [self.factors[i] ** 2 - self.polynomials.squares[i] for i in self.sines]
        poly = self.polynomials.shorten(self.factors[factor], circles + self.zeros)
        return self._write_sum(poly)

    def _write_sum(self, poly: Polynomial) -> Any:
        self.polynomials.spend(150 * len(poly))
        return sp.Add(
            *(
                _product(sp.Integer(c), ((self._atoms[i], e) for i, e in enumerate(m) if e))
                for m, c in poly.items()
            )
        )

    def shortest(self, value: Ratio) -> Any:
        """The value in SymPy, factored wherever that is no longer."""
        terms = [(Ratio(value.number), 1)]
        for factor, power in value.powers:
            parts = self.split(factor)
            split = any(k > 1 for _, k in parts.powers) or (
                sum(len(self.factors[f]) for f, _ in parts.powers) <= len(self.factors[factor])
            )
            terms.append((parts if split else Ratio(ONE.number, ((factor, 1),)), power))
        return self.expression(self.product(*terms))

    def terms(self, value: Ratio) -> int:
        """How many terms the value's sums have."""
        return sum(len(self.factors[factor]) for factor, _ in value.powers)


def _minus_signs(total: Any) -> int:
    return sum(bool(term.as_coeff_Mul()[0] < 0) for term in total.args)


def _product(number: Any, powers: Iterable[tuple[Any, int]]) -> Any:
    """A product in which x·sign(x) is |x|, sin/cos is tan, and equal bases are merged."""
    exponents: dict[Any, Any] = {}
    for written, power in powers:
        base, exponent = written.args if written.is_Pow else (written, 1)
        if written.func is sp.exp:
            base, exponent = sp.E, written.args[0]
        exponents[base] = exponents.get(base, 0) + exponent * power
    for base in list(exponents):
        if base not in exponents:
            continue
        if base.func is sp.sign and exponents[base] == 1:
            inner = base.args[0]
            for candidate, sign in ((inner, 1), (-inner, -1)):
                if exponents.get(candidate, 0) % 2 == 1 and exponents.pop(base, None):
                    exponents[sp.Abs(inner, evaluate=False)] = exponents.pop(candidate)
                    number *= sign
        elif base.func in (sp.sin, sp.sinh) and sp.S(exponents[base]).is_positive:
            even, ratio = (sp.cos, sp.tan) if base.func is sp.sin else (sp.cosh, sp.tanh)
            cosine = even(*base.args, evaluate=False)
            if exponents.get(cosine) == -exponents[base]:
                exponents[ratio(*base.args)] = exponents.pop(base)
                exponents[cosine] = 0
    return sp.Mul(number, *(base**exponent for base, exponent in exponents.items()))
