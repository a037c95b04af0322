"""Identities of Riemannian geometry, on every kind of manifold and on random ones."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symgeo as sg
from tests import zoo
from tests.zoo import x, y, z

QUANTITIES = (
    "metric",
    "inverse_metric",
    "volume_element",
    "christoffel",
    "riemann",
    "ricci",
    "scalar_curvature",
    "laplace_beltrami_drift",
)


@pytest.fixture(params=zoo.NAMES)
def M(request):
    return zoo.manifold(request.param)


def at(quantity, points):
    return quantity(points, backend="numpy")


def close(a, b, tolerance=1e-9):
    assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def projector(M, points):
    return at(M.inverse_metric, points) @ at(M.metric, points)


def along_tangents(M, function, points):
    """[point, i, …]: five-point differences of a function along the tangent part of axis i."""
    kernels, step = M.kernels.using("numpy"), 2e-4
    columns = kernels.io.enter(points, "points")[0]
    shifts = np.multiply.outer([1, -1, 2, -2], projector(M, points).transpose(2, 0, 1) * step)
    starts = np.tile(columns, 4 * kernels.components)
    moved = kernels("move")(x=starts, v=shifts.reshape(-1, kernels.components).T).x
    values = function(kernels.io.leave(kernels.project(moved)))
    values = values.reshape(4, kernels.components, len(points), *values.shape[1:])
    return np.tensordot([8, -8, -1, 1], values, 1).swapaxes(0, 1) / (12 * step)


def brackets(M):
    """[k, i, j]: the structure constants of the frame, from the basis matrices."""
    size, start = M.kernels.components, 0
    result = np.zeros((size,) * 3)
    for part in M.kernels.model.space.parts:
        span = slice(start, start := start + part.components)
        if part.basis:
            basis = np.array(part.basis, float)
            products = np.einsum("iab,jbc->ijac", basis, basis) * (-1) ** (part.side == "right")
            flat = (products - products.transpose(1, 0, 2, 3)).reshape(*products.shape[:2], -1)
            found = flat @ np.linalg.pinv(basis.reshape(len(basis), -1))
            result[span, span, span] = found.transpose(2, 0, 1)
    return result


def a_function(M):
    c = zoo.symbols(M)
    return sp.sin(c[0]) * sp.cos(c[-1]) + sp.cos(c[len(c) // 2]) / 2


def check_connection(M):
    """Compatibility with the metric and no torsion, which fix the connection."""
    points = zoo.points(M)
    g, gamma, P = at(M.metric, points), at(M.christoffel, points), projector(M, points)
    slopes = along_tangents(M, lambda p: at(M.metric, p), points)
    lowered = np.einsum("nmij,nmk->nijk", gamma, g)
    close(np.einsum("niab,naj,nbk->nijk", slopes, P, P), lowered + lowered.swapaxes(2, 3), 1e-7)
    close(gamma - gamma.swapaxes(2, 3), np.broadcast_to(brackets(M), gamma.shape))


def check_curvature(M):
    """The Riemann tensor from differences of the connection, its symmetries and its traces."""
    points = zoo.points(M)
    gamma, R, P = at(M.christoffel, points), at(M.riemann, points), projector(M, points)
    g, inverse = at(M.metric, points), at(M.inverse_metric, points)
    slopes = along_tangents(M, lambda p: at(M.christoffel, p), points)
    half = np.einsum("njlki->nlijk", slopes) + np.einsum("nljm,nmki->nlijk", gamma, gamma)
    expected = half - half.swapaxes(3, 4) - np.einsum("mjk,nlmi->nlijk", brackets(M), gamma)
    close(R, np.einsum("nal,nlijk,nib,njc,nkd->nabcd", P, expected, P, P, P, optimize=True), 1e-6)
    lowered = np.einsum("nml,nlijk->nmijk", g, R)
    close(lowered, -lowered.swapaxes(1, 2))
    close(lowered, lowered.transpose(0, 3, 4, 1, 2))
    close(R + R.transpose(0, 1, 3, 4, 2) + R.transpose(0, 1, 4, 2, 3), 0)
    close(at(M.ricci, points), np.einsum("njijk->nik", R))
    close(at(M.scalar_curvature, points), np.einsum("nij,nij->n", inverse, at(M.ricci, points)))


def check_operators(M):
    points, f = zoo.points(M), a_function(M)
    inverse, laplacian = at(M.inverse_metric, points), at(M.laplacian(f), points)
    slopes = along_tangents(M, lambda p: zoo.substituted(M, f, p)[:, 0], points)
    close(at(M.grad(f), points), np.einsum("nij,nj->ni", inverse, slopes), 1e-8)
    close(laplacian, at(M.div(list(M.grad(f).expr)), points))
    close(laplacian, np.einsum("nij,nij->n", inverse, at(M.hessian(f), points)))
    close(laplacian, 2 * at(sg.BrownianMotion(M).generator(f), points))
    drift = -np.einsum("nij,nkij->nk", inverse, at(M.christoffel, points)) / 2
    close(at(M.laplace_beltrami_drift, points), drift)


def test_connection_is_levi_civita(M):
    check_connection(M)


def test_curvature_and_first_bianchi_identity(M):
    check_curvature(M)


def test_contracted_second_bianchi_identity(M):
    points = zoo.points(M)
    gamma, ricci = at(M.christoffel, points), at(M.ricci, points)
    slopes = along_tangents(M, lambda p: at(M.ricci, p), points)
    slopes -= np.einsum("nmij,nmk->nijk", gamma, ricci) + np.einsum("nmik,njm->nijk", gamma, ricci)
    inverse, P = at(M.inverse_metric, points), projector(M, points)
    rising = along_tangents(M, lambda p: at(M.scalar_curvature, p), points)
    close(np.einsum("nij,nijk,nkl->nl", inverse, slopes, P), rising / 2, 1e-6)


def test_laplacian_is_div_grad_and_the_hessians_trace(M):
    check_operators(M)


def test_metric_inverse_and_volume_agree(M):
    points = zoo.points(M)
    P, g = projector(M, points), at(M.metric, points)
    close(P @ P, P)
    close(np.trace(P, axis1=1, axis2=2), M.dim)
    close(at(M.volume_element, points) ** 2, np.linalg.det(g + np.eye(len(P[0])) - P))


@pytest.mark.parametrize("name", ["sphere", "ellipsoid", "torus", "graph", "stiefel", "angles"])
def test_projection_is_orthogonal(name):
    M = zoo.manifold(name)
    P = at(M.projection, zoo.points(M))
    close(P @ P, P)
    close(P, P.swapaxes(1, 2))
    close(np.trace(P, axis1=1, axis2=2), M.dim)


def test_batch_equals_loop(M):
    points = zoo.points(M, 6)
    for quantity in (M.metric, M.christoffel, M.scalar_curvature):
        batch = at(quantity, points.reshape(2, 3, *M.point_shape))
        loop = np.array([at(quantity, point) for point in points])
        close(batch, loop.reshape(batch.shape), 1e-12)
        assert at(quantity, points[:0]).shape == (0, *loop.shape[1:])


def test_formulas_equal_the_kernels_that_engines_use(M):
    points = zoo.points(M)
    kernels = M.kernels.using("numpy")
    for name in QUANTITIES:
        quantity = getattr(M, name)
        values = at(quantity, points)
        derived = kernels("quantity", name)(x=kernels.io.enter(points, "points")[0]).value
        close(values, np.moveaxis(derived, -1, 0))
        if name != "riemann" or M.kernels.components < 4:
            close(zoo.substituted(M, quantity.expr, points), values.reshape(len(points), -1))


def test_numpy_equals_numba(M):
    points = zoo.points(M)
    close(M.ricci(points, backend="numba"), at(M.ricci, points), 1e-11)


@st.composite
def waves(draw, coords):
    """A smooth function with values between −1 and 1."""
    first, second = draw(st.permutations(coords))[:2]
    rate = sp.Rational(draw(st.integers(1, 4)), 3)
    inside = draw(st.sampled_from([first * rate, first * second / 2, first - second * rate]))
    shape = draw(
        st.sampled_from(
            [sp.sin, sp.cos, sp.tanh, lambda s: sp.exp(-(s**2)), lambda s: s / sp.sqrt(1 + s**2)]
        )
    )
    return shape(inside) * draw(st.sampled_from([1, -1, 0.37, sp.Rational(1, 2)]))


@st.composite
def random_manifolds(draw):
    kind = draw(st.sampled_from(["chart", "embedding", "level set"]))
    if kind == "chart":
        coords = (x, y, z)[: draw(st.integers(2, 3))]
        metric = sp.diag(*(3 + draw(waves(coords)) for _ in coords))
        metric[0, 1] = metric[1, 0] = draw(waves(coords))
        return sg.Chart(coords, metric)
    if kind == "embedding":
        return sg.Embedding((x, y), [x, y, draw(waves((x, y))), draw(waves((x, y)))])
    return sg.LevelSet((x, y, z), [x**2 + y**2 + 2 * z**2 - 2 + draw(waves((x, y, z))) / 4])


@settings(max_examples=8)
@given(random_manifolds())
@pytest.mark.slow
def test_random_metrics_and_surfaces(M):
    check_connection(M)
    check_curvature(M)
    points = zoo.points(M)
    close(zoo.substituted(M, M.scalar_curvature.expr, points)[:, 0], at(M.scalar_curvature, points))


@settings(max_examples=5)
@given(waves((x, y)))
def test_a_graph_has_one_curvature_however_it_is_declared(height):
    below = np.random.default_rng(0).normal(size=(5, 2))
    graph, level = sg.Graph((x, y), height), sg.LevelSet((x, y, z), [z - height])
    slope = sp.Matrix([height]).jacobian([x, y])
    gauss = sp.hessian(height, (x, y)).det(method="laplace") / (1 + slope.dot(slope)) ** 2
    expected = 2 * zoo.substituted(graph, gauss, below)[:, 0]
    close(at(graph.scalar_curvature, below), expected)
    close(at(level.scalar_curvature, graph.embed(below)), expected)
    close(at(level.projection, graph.embed(below)), at(graph.projection, below))
