"""Write `Ratios` as the SymPy expressions that a person would."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import sympy as sp

from symgeo.program.polynomials import Polynomial
from symgeo.program.ratios import ONE, Ratio, Ratios

_TERM_COST = 150


class Writer(Ratios):
    """Each generator stands for an atom: a symbol, or a function of earlier generators."""

    def __init__(self, generators: int, budget: float) -> None:
        super().__init__(generators, budget)
        self.atoms: list[Any] = []
        self.signs: dict[int, int] = {}  # the factors that keep one sign
        self._shortened = functools.cache(self._shorten)
        self.written = functools.cache(self._write)

    def known_sign(self, factor: int) -> int | None:
        if factor < self.generators or factor in self.signs:
            return self.signs.get(factor)
        signs = {self._sign_of_term(*term) for term in self.factors[factor].items()}
        return (signs.pop() or None) if len(signs) == 1 else None

    def _sign_of_term(self, monomial: tuple[int, ...], coefficient: int) -> int:
        odd = {self.atoms[i]: self.signs.get(i, 0) for i, e in enumerate(monomial) if e % 2}
        for atom in odd:
            if atom.func is sp.sign and atom.args[0] in odd:
                odd[atom] = odd[atom.args[0]] = 1
        return math.prod(odd.values(), start=1 if coefficient > 0 else -1)

    def is_stable(self, value: Ratio) -> bool:
        """Whether it keeps its digits, unlike x² − 2cx + c² + 1 for (x − c)² + 1."""
        return all(
            factor in self.unexpanded
            or len(self._shortened(factor)) <= 2
            or {self._sign_of_term(*term) for term in self._shortened(factor).items()}
            in ({1}, {-1})
            for factor, _ in self.factored(value).powers
            if factor >= self.generators
        )

    def expression(self, value: Ratio) -> Any:
        return self._assemble(value, {})

    def shortest(self, value: Ratio) -> Any:
        """The value, factored and with divisors moved into its sums, wherever that is shorter."""
        terms = [(Ratio(value.number), 1)]
        for factor, power in value.powers:
            parts = self.split(factor)
            split = any(k > 1 for _, k in parts.powers) or (
                sum(len(self.factors[f]) for f, _ in parts.powers) <= len(self.factors[factor])
            )
            terms.append((parts if split else Ratio(ONE.number, ((factor, 1),)), power))
        value = self.product(*terms)
        powers = dict(value.powers)
        divisors = {f: self._divisor(f, powers) for f, _ in value.powers if f >= self.generators}
        return self._assemble(Ratio(value.number, tuple(powers.items())), divisors)

    def _divisor(self, factor: int, powers: dict[int, int]) -> tuple[tuple[int, int], ...]:
        """What to take out of a sum and into `powers`, so that x²b² + y²a² reads x²/a² + y²/b²."""
        taken = []
        columns = zip(*self._shortened(factor), strict=True)
        for i, (atom, column) in enumerate(zip(self.atoms, columns, strict=False)):
            top = max(column)
            before, after = powers.get(i, 0), powers.get(i, 0) + top * powers[factor]
            saved = column.count(top) - column.count(0)
            if atom.is_Symbol and atom.is_positive:
                worthwhile = saved > 0 or (saved == 0 and top > 1 and before < 0 == after)
            else:
                # Anything else may be zero, so it must be a divisor already.
                worthwhile = before < 0 == after and powers[factor] == 1 and saved >= 0
            if top and worthwhile:
                powers[i] = after
                taken.append((i, top))
        return tuple(taken)

    def _assemble(self, value: Ratio, divisors: dict[int, tuple[tuple[int, int], ...]]) -> Any:
        """A leading minus sign is moved into a sum, if it fits there."""
        number = sp.Rational(value.number.numerator, value.number.denominator)
        powers = []
        for factor, power in value.powers:
            written = self.written(factor, divisors.get(factor, ()))
            if written.is_Add and self._reads_better_negated(factor, written):
                written, number = -written, -number if power % 2 else number
            powers.append((written, power))
        for i, (written, power) in enumerate(powers):
            if number < 0 and power == 1 and written.is_Add and _minus_signs(written):
                powers[i], number = (-written, 1), -number
        return _product(number, powers)

    def _reads_better_negated(self, factor: int, written: Any) -> bool:
        known = self.known_sign(factor)
        return known < 0 if known else 2 * _minus_signs(written) > len(written.args)

    def _shorten(self, factor: int) -> Polynomial:
        circles = [self.factors[i] ** 2 - self.polynomials.squares[i] for i in self.sines]
        return self.polynomials.shorten(self.factors[factor], circles + self.zeros)

    def _write(self, factor: int, divisor: tuple[tuple[int, int], ...] = ()) -> Any:
        if factor < self.generators:
            return self.atoms[factor]
        poly, below = self._shortened(factor), [(self.atoms[i], -e) for i, e in divisor]
        self.polynomials.spend(_TERM_COST * len(poly))
        return sp.Add(
            *(
                _product(sp.Integer(c), [(self.atoms[i], e) for i, e in enumerate(m) if e] + below)
                for m, c in poly.items()
            )
        )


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

    def merge(base: Any, exponent: Any) -> None:
        exponents[base] = exponents.get(base, 0) + exponent

    for base in list(exponents):
        if base.func is sp.sign and exponents[base] == 1:
            inner = base.args[0]
            for candidate, sign in ((inner, 1), (-inner, -1)):
                if exponents[base] and sp.S(exponents.get(candidate, 0)).is_odd:
                    merge(sp.Abs(inner, evaluate=False), exponents[candidate])
                    exponents[base] = exponents[candidate] = 0
                    number *= sign
        elif base.func is sp.sin and sp.S(exponents[base]).is_positive:
            cosine = sp.cos(*base.args, evaluate=False)
            if sp.S(exponents[base]).is_integer and exponents.get(cosine) == -exponents[base]:
                merge(sp.tan(*base.args), exponents[base])
                exponents[base] = exponents[cosine] = 0
    return sp.Mul(number, *(base**exponent for base, exponent in exponents.items()))
