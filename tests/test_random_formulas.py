"""Every derived quantity of random formulas, against SymPy's own at 150 digits.

Values, `.expr` and exported code may be wrong only by as much as SymPy's own formula is in floats.
`python -m tests.test_random_formulas FIRST LAST` runs more seeds.
"""

import functools
import inspect
import math
import random
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special

import symgeo as sg
from tests import textbook
from tests.routes import entries, exported, in_floats

x, y, z = sp.symbols("x y z", real=True)
UNARY = [
    *(sp.sin, sp.cos, sp.tanh, sp.atan, sp.asinh, sp.erf, sp.erfc, sp.exp, sp.cosh, sp.Abs),
    lambda e: e**2,
    lambda e: e**3,
    lambda e: sp.exp(-(e**2)),
    lambda e: 1 / sp.cosh(e),
    lambda e: 1 / (1 + sp.exp(-e)),
    lambda e: sp.log(1 + sp.exp(e)),
    lambda e: sp.log(sp.cosh(e)),
    lambda e: sp.log(1 + e**2),
    lambda e: sp.sqrt(1 + e**2),
    lambda e: 1 / (1 + e**2),
    lambda e: 1 / (2 + sp.sin(e)),
    lambda e: (1 + e**2) ** sp.Rational(-2, 3),
    lambda e: abs(e) ** 1.75,
    lambda e: sp.sign(e) * abs(e) ** sp.Rational(1, 3),
    lambda e: sp.Piecewise((e**2, e > 1), (2 * e - 1, True)),
    lambda e: sp.Max(e, sp.Rational(1, 2)) ** 2.5,
]
NUMBERS = [2, -3, sp.Rational(1, 3), 0.731, sp.pi, 1e-12, 1e12, -1e-5, 1e4]
NUMPY = {
    sp.Add: lambda *terms: sum(terms),
    sp.Mul: lambda *factors: math.prod(factors),
    sp.Pow: np.power,
    sp.Max: np.maximum,
    sp.atan: np.arctan,
    sp.asinh: np.arcsinh,
    sp.erf: special.erf,
    sp.erfc: special.erfc,
}
POINTS, RUNS = 16, 6
# How many times SymPy's own rounding error is allowed, for another order of the same operations.
SLACK, RELATIVE = 1000, 1e-10


def exact(formulas):
    """With no float left, which SymPy would round as it multiplies."""
    if isinstance(formulas, list):
        return list(map(exact, formulas))
    return formulas.xreplace(
        {
            n: sp.Rational(str(n)) if abs(n) > 1e300 else sp.Rational(repr(float(n)))
            for n in formulas.atoms(sp.Float)
        }
    )


class Case:
    """A quantity, SymPy's formulas for it, and points. Coordinates have any origin and unit."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.origins = [rng.choice([0, 0, 0, 1, 10**6, -3 * 10**9]) for _ in (x, y)]
        self.units = [1 if o else rng.choice([1, 1, 1, 1e-12, 1e12]) for o in self.origins]
        self.leaves = [
            (q - o) / u for q, o, u in zip((x, y), self.origins, self.units, strict=True)
        ]
        self.coords, self.points = (x, y), np.array([self.point() for _ in range(POINTS)])
        families = [self.plane, self.chart, self.embedding, self.level_set, self.process]
        self.quantity, self.formulas = families[seed % len(families)]()

    def point(self):
        low, high = self.rng.choice([(-1, 0.7), (-1, 1.7), (-6, 3), (-12, 12)])
        sizes = [self.rng.choice([-1, 1]) * 10 ** self.rng.uniform(low, high) for _ in (x, y)]
        return np.array(self.origins) + np.array(self.units) * sizes

    def formula(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice(self.leaves)
        inner, kind = self.formula(depth - 1), rng.random()
        if kind < 0.55:
            return rng.choice(UNARY)(inner)
        other = rng.choice(NUMBERS) if kind < 0.7 else self.formula(rng.randrange(depth))
        return inner * other if rng.random() < 0.5 else inner + other

    def pick(self, ours, theirs, depth, names=None):
        names = names or [name for name in dir(type(theirs)) if not name.startswith("_")]
        if getattr(theirs, "tangents", True) is None and "projection" in names:
            names.remove("projection")
        name = self.rng.choice(names)
        method = getattr(theirs, name)
        if not inspect.signature(method).parameters:
            return getattr(ours, name), method()
        given = [self.formula(depth) for _ in (x, y)] if name == "div" else self.formula(depth)
        return getattr(ours, name)(given), method(exact(given))

    def surface(self, g, tangents=None):
        """Points where the metric is singular to rounding are dropped: no formula has digits."""
        first, shear, _, last = jittered((x, y), g, self.points)[0].T
        self.points = self.points[1 - shear / first * shear / last > 1e-8]
        return textbook.Surface((x, y), g, tangents)

    def plane(self):
        if self.rng.random() < 0.1:
            V, W = ([self.formula(2) for _ in (x, y)] for _ in range(2))
            return sg.lie_bracket((x, y), V, W), textbook.lie_bracket((x, y), exact(V), exact(W))
        ours, theirs = sg.Chart((x, y), sp.eye(2)), textbook.Surface((x, y), sp.eye(2))
        return self.pick(ours, theirs, 3, ["grad", "hessian", "laplacian", "div"])

    def chart(self):
        a, b = self.formula(2), self.formula(1)
        shear = self.rng.choice([0, 0, sp.sin(self.formula(0)) / 2])
        lengths = sp.diag(*(1 / sp.S(unit) for unit in self.units))
        g = lengths * sp.Matrix([[1 + a**2, shear], [shear, 1 + b**2]]) * lengths
        return self.pick(sg.Chart((x, y), g), self.surface(exact(g)), 2)

    def embedding(self):
        position = [*self.leaves, self.formula(2)]
        J = textbook.jacobian(exact(position), (x, y))
        return self.pick(sg.Embedding((x, y), position), self.surface(J.T * J, J), 1)

    def level_set(self):
        height = self.formula(2)
        self.coords = (x, y, z)
        points = np.c_[self.points, in_floats((x, y), [height], self.points)]
        self.points = points[np.abs(points[:, 2]) < 1e50]
        ours = sg.LevelSet(self.coords, z - height)
        return self.pick(ours, textbook.Hypersurface(self.coords, exact(z - height)), 1)

    def process(self):
        V = sp.Matrix(
            [[1 + self.formula(1) ** 2, 0], [self.formula(1), 2 + sp.sin(self.formula(0))]]
        )
        V, drift = sp.diag(*self.units) * V, [self.formula(2), self.formula(1)]
        ours = sg.Diffusion.stratonovich(sg.Chart((x, y), sp.eye(2)), drift, V.T.tolist())
        return self.pick(ours, textbook.Process((x, y), exact(drift), exact(V)), 2)


def precisely(symbols, formulas, points):
    function = sp.lambdify(symbols, formulas, "mpmath", cse=True)
    with mpmath.workdps(150):
        return np.array([function(*map(mpmath.mpf, point)) for point in points], float)


def jittered(symbols, formulas, points):
    """Runs of formulas in floats, with each operation's result moved by about its rounding."""
    rng, shape = np.random.default_rng(0), (RUNS, len(points))
    known = dict(zip(symbols, points.T, strict=True))

    @functools.cache
    def run(expr):
        if expr.func is sp.Piecewise:
            return np.select(
                [run(c) * np.ones(shape) > 0 for _, c in expr.args], [run(v) for v, _ in expr.args]
            )
        if expr.is_Relational:
            return run(expr.gts) - run(expr.lts)
        if expr.is_number or expr is sp.true:
            return np.float64(1 if expr is sp.true else expr)
        if expr.is_Symbol:
            value = known[expr]
        else:
            operation = NUMPY.get(expr.func) or getattr(np, expr.func.__name__.lower())
            args = list(map(run, expr.args))
            value = operation(*args)
        size = sum(map(np.abs, args)) if expr.is_Add else value
        return value + size * rng.uniform(-1, 1, shape) * 2.0**-51

    return np.stack([np.broadcast_to(run(sp.S(formula)), shape) for formula in formulas], axis=-1)


@np.errstate(all="ignore")
def faults(seed):
    """The routes on which a case loses digits, each with its worst point."""
    case = Case(seed)
    own = jittered(case.coords, case.formulas, case.points)
    # Where SymPy's own formula overflows, nothing can be lost.
    usable = (np.abs(own) < 1e100).all(axis=(0, 2)) & (case.points[:, :2] != case.origins).all(1)
    points, own = case.points[usable], own[:, usable]
    if not len(points):
        return []
    truth = precisely(case.coords, case.formulas, points)
    allowed = SLACK * np.abs(own - truth).max(axis=0) + RELATIVE * np.abs(truth) + 1e-100
    if len(case.coords) == 3:  # a point is on a level set only to the rounding of its largest part
        allowed += 1e-13 * np.abs(truth).max(axis=1, keepdims=True)
    quantity = case.quantity
    routes = {
        "values": lambda: quantity(points, backend="numpy"),
        "exported": lambda: exported(quantity)(points),
        "expr": lambda: in_floats(case.coords, entries(quantity.expr), points),
    }
    found = []
    for route, compute in routes.items():
        values = compute().reshape(truth.shape)
        excess = np.nan_to_num(np.abs(values - truth) / allowed, nan=np.inf)
        if excess.max() > 1:
            i, j = np.unravel_index(excess.argmax(), excess.shape)
            found.append(
                f"{route} of {quantity.name}[{j}] at {points[i].tolist()} is {values[i, j]}, not "
                f"{truth[i, j]} ± {allowed[i, j]:.1g}"
            )
    return found


@pytest.mark.parametrize("seed", range(60))
def test_no_route_loses_digits(seed):
    assert not faults(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, *faults(seed), sep="\n    ", flush=True)
