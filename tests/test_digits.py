"""Formulas at which lowering, differentiation or rewriting could lose digits, signs or range."""

import jax
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special
from sympy import Max, Min, cosh, exp, log, sqrt, tanh

import symgeo as sg
from tests.routes import every_route, exported

x, y, z = sp.symbols("x y z", real=True)
LINE, PLANE = sg.Chart([x], [[1]]), sg.Chart((x, y), sp.eye(2))
R = sqrt(x**2 + y**2)


def check(manifold, quantity, points, expected, rtol=1e-11):
    for route, found in every_route(manifold, quantity, points).items():
        assert_allclose(found, np.reshape(expected, found.shape), rtol=rtol, err_msg=route)


def truth(formula, points):
    exact = sp.nsimplify(formula.replace(sp.DiracDelta, lambda *_: 0), rational=True)
    return [float(exact.subs(x, sp.Rational(p)).evalf(30, maxn=2000)) for p in points]


@pytest.mark.parametrize(
    ("f", "points"),
    [
        (abs(x) ** 1.7, [8, -8, 1e-9, -1e9]),
        (sp.real_root(x, 3), [8, -8, -1e-9]),
        (x * abs(x) ** 0.3 + abs(x - 2) ** 2.5, [-3, 1, 2, 7]),
        (log(sp.erfc(x)), [-6, 0.5, 5.8, 12]),
        (tanh(x), [-300, -20, 1e-9, 30, 800]),
        (1 / cosh(x), [-800, 3, 400]),
        (sp.csch(x) + sp.coth(x), [0.1, 30, 800]),
        (log(cosh(x)), [-800, 0.3, 40]),
        (log(1 + exp(x)), [-800, -40, 0, 40, 800]),
        (1 / (1 + exp(-3 * x)), [-800, -150, -20, 1, 20, 800]),
        (log(1 / (1 + exp(-x))), [-300, 2, 40]),
        (sp.sinc(x), [1.1e-3, -0.02, 0.99, 1.01]),
        (sp.acot(x), [1e-7, -2, 1e7]),
        ((x - 1e6) ** 4 + (x - 1e6) ** 3, [1e6 + 0.25, 1e6 - 2]),
        (log(1 + (x - 10**9) ** 2), [1e9 + 0.25, 1e9 - 3]),
        (exp(x - 1000.0), [999, 1002]),
    ],
    ids=str,
)
def test_first_and_second_derivatives_keep_their_digits(f, points):
    column = np.array(points, float)[:, None]
    check(LINE, LINE.grad(f), column, truth(f.diff(x), points))
    check(LINE, LINE.laplacian(f), column, truth(f.diff(x, 2), points))


def test_a_shift_is_subtracted_before_anything_is_rounded():
    far, near = (0.731 * (x - c) ** 2 * (y + c) for c in (10**9, 0))
    there, here = [1e9 + 0.25, 0.5 - 1e9], [0.25, 0.5]
    for declare in (PLANE.grad, PLANE.hessian, lambda f: sg.Graph((x, y), f).christoffel):
        for route in (declare(far), exported(declare(far))):
            assert_allclose(route(there), declare(near)(here), rtol=1e-13)


def test_the_flat_face_of_a_thin_level_set():
    M, a = sg.LevelSet((x, y, z), x**2 + y**2 + (z / 1e-7) ** 2 - 1), 1e-7
    point = np.array([0.6, 0, 0.8 * a])
    gaussian = 1 / (a**2 * (0.36 + (point[2] / a**2) ** 2) ** 2)
    for route, found in every_route(M, M.ricci, [point]).items():
        assert_allclose(found[0, 4], gaussian, rtol=1e-12, err_msg=route)


def test_a_tiny_divisor_is_not_squared():
    check(LINE, LINE.grad(log(1 / (1 + exp(-x)))), [[-400], [-700]], [1, 1])


def test_a_float_beside_a_fraction_is_not_taken_for_it():
    c = 1 + 2.0**-48
    slope = LINE.grad((x - c) ** 3)
    assert slope([1])[0] == float(slope.expr[0].subs(x, 1)) == 3 * 2.0**-96


@pytest.mark.parametrize("unit", [1e12, 1e-12])
def test_high_powers_in_any_unit(unit):
    """SymPy holds (x/unit)³⁰ as a number that no float can, times x³⁰."""
    points = np.array([0.9, -1.5])
    bend = LINE.laplacian(log(1 + (x / unit) ** 30))
    expected = truth(log(1 + x**30).diff(x, 2), points)
    for route in (bend, exported(bend)):
        assert_allclose(route(points[:, None] * unit) * unit**2, expected, rtol=1e-12)


def test_curvature_with_a_power_of_abs():
    M = sg.Chart((x, y), sp.diag(1, (1 + abs(x) ** 1.7) ** 2))
    check(M, M.scalar_curvature, [[8, 1], [-8, 1]], [-2.38 * 8**-0.3 / (1 + 8**1.7)] * 2)


def test_the_far_end_of_the_pseudosphere():
    M = sg.Embedding((x, y), [sp.cos(y) / cosh(x), sp.sin(y) / cosh(x), x - tanh(x)], domain=x > 0)
    check(M, M.scalar_curvature, [[1e-3, 1], [1, 1], [100, 1], [1000, 1]], [-2] * 4)


def test_values_are_found_where_floats_overflow_on_the_way():
    points = np.array([26.7, 30, 1e4])
    found = LINE.grad(log(sp.erfc(x)))(points[:, None])[:, 0]
    assert_allclose(found, -2 / np.sqrt(np.pi) / special.erfcx(points), rtol=1e-14)
    assert LINE.grad(log(exp(-((x - 1) ** 2)) + exp(-((x + 1) ** 2))))([100])[0] == -198


def test_remainders_and_floors_are_exact():
    check(LINE, LINE.grad(sp.Mod(x, 49) ** 2 / 2), [[49], [-49], [98.5], [-1]], [0, 0, 0.5, 48])
    check(LINE, LINE.grad(sp.Mod(x, 0.3) ** 2 / 2), [[1e12]], 1e12 % 0.3)
    slope = LINE.grad(x * sp.floor(x / 49) + 10 * x * sp.ceiling(x / 49))
    assert slope([[49], [-49]]).ravel().tolist() == [11, -11]
    check(PLANE, PLANE.grad(sp.Mod(x, y)), [[49, 49], [-7, 2]], [[1, -1], [1, 4]])


CLIPPED = [
    (sqrt(Max(0, 4 - x**2 - y**2)), [[3, 1], [2, 0], [-1e9, 0]]),
    (Max(0, 1 - x * y) ** 0.3, [[3, 1]]),
    (sqrt(Max(0, x - 1) ** 2 + Max(0, y - 1) ** 2), [[0, 0], [-3, 1]]),
    (sqrt(y * Max(x, 0)), [[-1, 2]]),
    (Max(0, R - 1) ** 2, [[0, 0], [0.3, 0]]),
    (Min(1, 1 / R), [[0, 0]]),
    (sp.acos(Min(1, x + y)), [[1, 2]]),
    (exp(-1 / Max(0, 1 - x**2 - y**2) ** 2), [[1, 0], [2, 3]]),
    (sqrt(sp.Piecewise((x * y, x > 0), (0, True))), [[-1, 2]]),
    (sqrt(x * sp.Heaviside(x)) + sp.Heaviside(y) * sqrt(y), [[-1, -2]]),
    (sqrt((x - y + abs(x - y)) / 2), [[-1, 2]]),
    (abs(x) ** 2.5 + R**5, [[0, 0]]),
]


@pytest.mark.parametrize(("f", "points"), CLIPPED, ids=str)
def test_derivatives_vanish_where_a_formula_is_clipped(f, points):
    check(PLANE, PLANE.grad(f), points, np.zeros((len(points), 2)))
    if not f.has(R**5):  # whose second derivative has a term 0/0 in SymPy too
        check(PLANE, PLANE.hessian(f), points, np.zeros((len(points), 4)))


def test_a_dome_keeps_its_curvature_at_the_top_and_is_flat_outside():
    M = sg.Graph((x, y), sqrt(Max(0, 4 - x**2 - y**2)))
    check(M, M.scalar_curvature, [[0, 0], [1, 0.5], [3, 1]], [0.5, 0.5, 0])


def test_a_true_singularity_is_still_refused():
    with pytest.raises(sg.SymgeoError, match="not finite"):
        LINE.grad(sp.real_root(x, 3))([0])


def test_paths_go_on_outside_a_clipped_root():
    X = sg.Diffusion(PLANE, potential=CLIPPED[0][0])
    assert not sg.simulate(X, [9, 1], 0.1, paths=100, save="end", rng=0).exited.any()


def test_backends_and_targets_agree():
    f = CLIPPED[2][0] + CLIPPED[8][0] + log(sp.erfc(x)) + sp.Mod(x, y) ** 2 + x * sp.floor(y / 49)
    slope, points = PLANE.grad(f), np.array([[-1, 0.5], [5.8, 50], [-7, -2]] * 3)
    expected = slope(points, backend="numpy")
    assert_allclose(slope(points, backend="numba"), expected, rtol=1e-13)
    assert_allclose(exported(slope, "numba")(points), expected, rtol=1e-13)
    with jax.enable_x64():
        assert_allclose(exported(slope, "jax")(points), expected, rtol=1e-13)


@pytest.mark.parametrize("kinds", [("positive", "real"), ("negative", "positive")])
def test_assumptions_are_part_of_a_programs_key(kinds, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGEO_CACHE_DIR", str(tmp_path))
    for kind in kinds:
        r, value = sp.Symbol("r", **{kind: True}), 2 if kind == "positive" else -2
        assert sg.Chart([r], [[r**2]]).volume_element(value) == 2
        assert sg.Chart([x], [[r**2 * exp(2 * x)]], params={r: value}).volume_element(0) == 2
