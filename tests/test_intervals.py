"""Interval bounds enclose the values, and close in on them as the box shrinks."""

import numpy as np
import pytest
import sympy as sp

import symgeo as sg

x, y = sp.symbols("x y", real=True)
PLANE = sg.Chart((x, y), sp.eye(2))
FUNCTIONS = (
    *(sp.exp, sp.log, sp.sqrt, sp.erf, sp.erfc, sp.Abs, sp.sign, sp.floor, sp.Heaviside),
    *(sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.tanh, sp.sinc),
    *(sp.asin, sp.acos, sp.atan, sp.asinh, sp.acosh, sp.atanh),
)
FORMULAS = (
    *(function(2 * x - y) for function in FUNCTIONS),
    *(x * y, x / y, 1 / x**2, (x - y) ** 2, x**3 - x, abs(x) ** 1.7, abs(x) ** y, 2**x),
    *(sp.Max(x, y), sp.Min(x, -y), sp.atan2(y, x), sp.Mod(x, 0.7)),
    sp.Piecewise((x, (x > 0) & (y <= 1)), (y, (x < -1) | sp.Eq(x, y)), (3, sp.Ne(x, 7)), (0, True)),
)


@pytest.mark.parametrize("width", [3, 0.3, 1e-9])
def test_bounds_enclose_the_values_and_close_in(width):
    rng, kernels = np.random.default_rng(0), PLANE.kernels.using("numpy")
    lower = rng.uniform(-2, 2, (2, 2000))
    found = kernels("enclosure", FORMULAS)(lower=lower, upper=lower + width)
    for _ in range(10):
        values = kernels.evaluate(FORMULAS, lower + width * rng.random(lower.shape))
        slack = 1e-13 * (1 + np.abs(values))
        assert not ((values < found.low - slack) | (values > found.high + slack)).any()
    if width < 1e-6:
        tight = found.high - found.low < 1e-4 * (1 + np.abs(values))
        assert (tight | np.isnan(values)).all()


def test_a_narrow_barrier_is_seen_from_beside_it_and_not_from_afar():
    X = sg.Diffusion(PLANE, potential=3 * sp.exp(-(((x - 1) / 1e-3) ** 2)) + y**2)
    points = np.array([[0.5, 0.5, -9], [0, 0, 0]])
    found = X.kernels("resolution")(x=points, h=np.array([0.1, 0.01, 0.1]))
    assert (found.excess > 1).tolist() == [True, False, False]


def test_compiled_exponentials_are_right_to_rounding():
    pytest.importorskip("numba")
    sizes = np.r_[0, 10 ** np.random.default_rng(0).uniform(-300, 3, 2000), 0.5:760:0.37, np.inf]
    points = np.r_[sizes, -sizes, np.nan] * np.ones((2, 1))
    formulas = (sp.exp(x), sp.cosh(x), sp.tanh(x))
    fast, exact = (PLANE.kernels.using(b).evaluate(formulas, points) for b in ("numba", "numpy"))
    fits = np.abs(points[0]) != np.clip(np.abs(points[0]), 709.7, 710.5)  # cosh overflows early
    np.testing.assert_allclose(fast[:, fits], exact[:, fits], rtol=1e-15, atol=1e-323)
