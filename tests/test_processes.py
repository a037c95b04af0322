"""The quantities of processes, against closed forms."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy import cos, sin

import symgeo as sg
from tests import zoo
from tests.zoo import POLAR, same, u, v, x, y, z

k, s = sp.symbols("k s", positive=True)
t = sp.Symbol("t", real=True)
POINT = sp.Matrix([x, y, z])
TURNS = [list(sp.eye(3)[:, i].cross(POINT)) for i in range(3)]


def at(quantity, points):
    return quantity(points, backend="numpy")


def test_geometric_brownian_motion_both_ways():
    line, values = sg.Chart([x], [[1]], domain=x > 0), {k: 0.3, s: 0.5}
    ito = sg.Diffusion.ito(line, [k * x], s * x, values)
    stratonovich = sg.Diffusion.stratonovich(line, [(k - s**2 / 2) * x], [[s * x]], values)
    f = sp.Function("f")(x)
    for X in (ito, stratonovich):
        assert X.ito_drift.expr[0] == k * x
        assert same(X.stratonovich_drift.expr, [(k - s**2 / 2) * x])
        assert X.ito_correction.expr[0] == s**2 * x / 2
        assert X.diffusion_matrix.expr[0] == s**2 * x**2
        assert X.induced_metric.expr[0] == 1 / (s * x) ** 2
        assert same(X.intrinsic_drift.expr, [(k - s**2 / 2) * x])
        assert X.le_jan_watanabe.expr[0, 0, 0] == -1 / x
        assert same(X.generator(f).expr, k * x * f.diff(x) + s**2 * x**2 * f.diff(x, 2) / 2)
        assert same(X.adjoint(f).expr, (s**2 * x**2 * f).diff(x, 2) / 2 - (k * x * f).diff(x))
        assert_allclose(X.with_params({"s": 2}).ito_correction([1.0, 3.0]), [[2.0], [6.0]])


def test_conversions_with_noise_that_is_neither_square_nor_diagonal():
    sigma = sp.Matrix([[1 + y**2, sin(x), 0], [x * y, 2, cos(y)]])
    drift, plane = sp.Matrix([y, -x]), sg.Euclidean(2)
    fields = [sigma.col(i) for i in range(3)]
    correction = sum((V.jacobian([x, y]) * V for V in fields), sp.zeros(2, 1)) / 2
    assert same(sg.ito_correction((x, y), fields).expr, correction)
    assert same(sg.Diffusion.ito(plane, drift, sigma).stratonovich_drift.expr, drift - correction)
    X, points = sg.Diffusion.stratonovich(plane, drift, fields), zoo.points(plane)
    assert same(X.ito_drift.expr, drift + correction)
    assert_allclose(at(X.induced_metric, points), np.linalg.inv(at(X.diffusion_matrix, points)))
    # The generator is ½Δ + D in the induced metric.
    induced, f = sg.Chart((x, y), X.induced_metric.expr), sin(x) * y**2
    slope = at(plane.grad(f), points)
    expected = at(induced.laplacian(f), points) / 2 + (at(X.intrinsic_drift, points) * slope).sum(1)
    assert_allclose(at(X.generator(f), points), expected)
    # The Le Jan-Watanabe connection keeps that metric, and has Σ ∇(V, V) = 0.
    gamma, g = at(X.le_jan_watanabe, points), at(X.induced_metric, points)
    lowered = np.einsum("nmij,nmk->nijk", gamma, g)
    slopes = zoo.substituted(plane, sp.derive_by_array(X.induced_metric.expr, [x, y]), points)
    assert_allclose(lowered + lowered.swapaxes(2, 3), slopes.reshape(lowered.shape), atol=1e-10)
    trace = np.einsum("nkij,nij->nk", gamma, at(X.diffusion_matrix, points))
    assert_allclose(trace, -2 * at(X.ito_correction, points), atol=1e-10)


def test_brownian_motion_on_the_sphere_in_four_forms():
    M, P = sg.Sphere(2), sp.eye(3) - POINT * POINT.T
    gradient = sg.Diffusion.stratonovich(M, 0, [P.col(i) for i in range(3)])
    turning = sg.Diffusion.stratonovich(M, 0, TURNS)
    points = zoo.points(M)
    for X in (sg.BrownianMotion(M), gradient, turning, sg.Diffusion.ito(M, -POINT, P)):
        assert_allclose(at(X.ito_drift, points), -points, atol=1e-14)
        assert_allclose(at(X.stratonovich_drift, points), 0, atol=1e-14)
        assert_allclose(at(X.intrinsic_drift, points), 0, atol=1e-13)
        for matrix in (X.diffusion_matrix, X.induced_metric):
            assert_allclose(at(matrix, points), at(M.projection, points), atol=1e-14)
        # x·y is a spherical harmonic of degree 2.
        for operator in (X.generator, X.adjoint):
            assert_allclose(at(operator(x * y), points), -3 * points[:, 0] * points[:, 1])
        assert_allclose(at(X.le_jan_watanabe, points), at(M.christoffel, points), atol=1e-13)
    assert turning.ito_drift.expr == -POINT


@pytest.mark.parametrize("name", ["sphere", "torus", "hyperbolic", "so3", "affine_right", "spd2"])
def test_the_stationary_density_of_a_potential(name):
    M = zoo.manifold(name)
    first, last = zoo.symbols(M)[0], zoo.symbols(M)[-1]
    U, points = k * cos(first) + sin(last) / 2, zoo.points(M)
    X = sg.Diffusion(M, potential=U, scale=s, params={k: 0.7, s: 1.3})
    assert_allclose(at(X.adjoint(sp.exp(-2 * U / s**2)), points), 0, atol=1e-11)
    assert np.abs(at(X.adjoint(sp.exp(-U / s**2)), points)).max() > 1e-3
    assert_allclose(at(X.intrinsic_drift, points), -at(M.grad(U.subs(k, 0.7)), points), atol=1e-13)
    assert_allclose(at(X.induced_metric, points), at(M.metric, points) / 1.3**2, atol=1e-13)


def test_the_adjoint_is_taken_in_the_declared_volume():
    M = sg.Torus()
    angles = np.arange(48) * 2 * np.pi / 48
    grid = np.stack(np.meshgrid(angles, angles), axis=-1).reshape(-1, 2)
    f, g, volume = sp.exp(sin(u) + cos(v)), cos(u - v + 1) + sin(v + 2), at(M.volume_element, grid)
    for X in (
        sg.Diffusion(M, [sin(v), cos(u)], scale=2 + sin(u)),
        sg.Diffusion.ito(M, [sin(v), 1], [[2 + cos(v), 0], [sin(u), 1]]),
        sg.Diffusion.stratonovich(M, [1, cos(u)], [[sin(v), cos(u)]]),
    ):
        left = at(X.generator(f), grid) * zoo.substituted(M, g, grid)[:, 0]
        right = at(X.adjoint(g), grid) * zoo.substituted(M, f, grid)[:, 0]
        assert abs(left @ volume) > 1
        assert left @ volume == pytest.approx(right @ volume, rel=1e-10)


def test_a_scale_that_varies_gives_a_conformal_metric():
    X = sg.Diffusion(sg.Chart((x, y, z), sp.eye(3), domain=z > 0), scale=z)
    assert X.induced_metric.expr == sp.eye(3) / z**2
    assert list(X.intrinsic_drift.expr) == [0, 0, z / 2]
    assert list(X.stratonovich_drift.expr) == [0, 0, -z / 2]


def test_the_curvature_that_steps_use_in_an_induced_metric():
    """The metric e²ᶠg on the unit sphere has scalar curvature 2e⁻²ᶠ(1 − Δf)."""
    X, points = sg.Diffusion(sg.Sphere(2), scale=sp.exp(-x * y)), zoo.points(zoo.manifold("sphere"))
    found = X.kernels.using("numpy")("curvature_probe")(x=points.T, w=points.T).scalar
    f = points[:, 0] * points[:, 1]
    assert_allclose(found, 2 * np.exp(-2 * f) * (1 + 6 * f))


@pytest.mark.parametrize("side", ["left", "right"])
def test_invariant_fields_on_a_group_that_is_not_unimodular(side):
    G = zoo.manifold(f"affine_{side}")
    X = sg.Diffusion.stratonovich(G, 0, [[1, 0], [0, 1]])
    (a, b), sign = G.coords[0, :], 1 if side == "left" else -1
    # X·σ moves (a, b) by (a, 0) and (0, a), and σ·X by (a, b) and (0, 1).
    assert X.generator(b**2).expr == (a**2 if side == "left" else 2 * b**2 + G.coords[1, 1] ** 2)
    assert G.scalar_curvature.expr == -2
    assert list(G.laplace_beltrami_drift.expr) == [-sp.Rational(sign, 2), 0]
    assert list(X.intrinsic_drift.expr) == [sp.Rational(sign, 2), 0]
    assert set(sp.flatten(X.le_jan_watanabe.expr.tolist())) == {0}


def test_the_casimir_of_rotations():
    G = sg.SO(3)
    points, trace = zoo.points(G), G.coords.trace()
    found = at(sg.BrownianMotion(G).generator(trace), points)
    assert_allclose(found, -np.trace(points, axis1=1, axis2=2))


def test_one_process_in_a_chart_an_embedding_and_a_level_set():
    angles = np.array([[0.3, 0.7], [2.0, 2.5]])
    surface = sg.Embedding((u, v), POLAR)
    chart = sg.Chart((u, v), sp.diag(sin(v) ** 2, 1))
    U, f, inside = x * z + y, sp.exp(x) * z, dict(zip((x, y, z), POLAR, strict=True))
    expected = at(sg.Diffusion(sg.Sphere(2), potential=U).generator(f), surface.embed(angles))
    for M in (chart, surface):
        X = sg.Diffusion(M, potential=U.subs(inside))
        assert_allclose(at(X.generator(f.subs(inside)), angles), expected)


def test_time_is_a_symbol_in_formulas_and_an_argument_in_calls():
    X = sg.Diffusion(sg.Euclidean(1), [sin(t) * x], time=t)
    assert X.ito_drift.expr[0] == x * sin(t)
    assert_allclose(X.ito_drift(2.0, time=[0, np.pi / 2]), [[0], [2]])
    with pytest.raises(sg.SymgeoError, match="time"):
        X.ito_drift(2.0, time=np.nan)


def test_degenerate_noise_has_no_metric():
    X = sg.Diffusion.stratonovich(sg.Sphere(2), 0, TURNS[2:])
    assert list(X.ito_drift.expr) == [-x / 2, -y / 2, 0]
    for name in ("induced_metric", "intrinsic_drift", "le_jan_watanabe"):
        with pytest.raises(sg.SymgeoError, match="does not span"):
            getattr(X, name)
