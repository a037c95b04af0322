"""Charts that are given by their cometrics, and the estimation of a chart's own parameters."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgeo as sg
from tests.large_models import agree, half_space, log_hyperbolic_kernel_5, ring

OPTIONS = {"rng": 0, "backend": "numpy"}
TOP = np.eye(5)[-1]
x, y = sp.symbols("x y", real=True)
a, s = sp.symbols("a s", positive=True)


def ends(M, start, t, paths):
    return sg.simulate(M, start, t, paths=paths, save="end", **OPTIONS).end


def hyperbolic_distance(p, q):
    return np.arccosh(1 + ((p - q) ** 2).sum(axis=-1) / (2 * p[..., -1] * q[..., -1]))


def kernel_matrix(q, kernel):
    n = len(q)
    return sp.Matrix(n, n, lambda i, j: kernel((q[i] - q[j]) ** 2))


def test_a_small_cometric_has_formulas():
    M = sg.Chart((x, y), cometric=sp.eye(2) * y**2, domain=y > 0)
    assert M.scalar_curvature.expr == -2
    assert half_space(5).scalar_curvature(TOP, backend="numpy") == pytest.approx(-20)


def test_the_metric_of_two_landmarks_is_the_same_far_from_the_origin():
    M, pair = sg.Landmarks(2, width=1), np.array([[0.1, 0.3], [1.1, 0.3]])
    K = np.kron([[1, np.exp(-0.5)], [np.exp(-0.5), 1]], np.eye(2))
    for offset in (1e6, 1e7, 1e8):  # the last rounds the coordinates by 1e-8
        assert_allclose(M.metric(pair + offset), np.linalg.inv(K), atol=1e-7)


def test_an_inverse_is_a_cometric_and_a_users_kernel_needs_few_programs():
    q = sp.symbols("q:40", real=True)
    M = sg.Chart(q, sp.Inverse(kernel_matrix(q, lambda r2: 1 / (1 + r2))))
    assert len(M.batched.geometry.entries.forms) <= 3
    start, v = np.arange(40.0), np.sin(np.arange(40.0))
    K = 1 / (1 + (start[:, None] - start) ** 2)
    length = 0.1 * np.sqrt(v @ np.linalg.solve(K, v))
    M = pickle.loads(pickle.dumps(M))
    assert M.distance(start, M.exp(start, 0.1 * v, **OPTIONS), **OPTIONS) == pytest.approx(length)


def test_geodesics_of_hyperbolic_space():
    M = half_space(5)
    p, *q = ends(M, TOP, 0.3, 5)
    assert_allclose(M.distance(p, q, **OPTIONS), hyperbolic_distance(p, np.array(q)), rtol=1e-7)
    assert_allclose(M.transport(TOP, 2 * TOP, np.eye(5), **OPTIONS), 2 * np.eye(5), atol=1e-7)


def test_three_landmarks_agree_with_their_metric():
    M, shape = sg.Landmarks(3, width=1.5), ring(3)
    old, (other, third) = M.in_full, ends(M, shape, 0.1, 2)
    v = M.log(shape, [other, third], **OPTIONS)
    assert_allclose(old.exp(shape, v, **OPTIONS), [other, third], atol=1e-6)
    assert_allclose(
        *(each.transport(shape, other, v[1], **OPTIONS) for each in (M, old)), atol=1e-6
    )
    step = sg.simulate(M, shape, 1e-3, noise=np.zeros((1, 1, 6)), **OPTIONS).end[0] - shape
    assert_allclose(
        step.ravel() / 1e-3, old.laplace_beltrami_drift(shape, backend="numpy"), atol=1e-8
    )


def test_brownian_motion_and_its_kernel_in_hyperbolic_space():
    M = half_space(5)
    assert agree(np.cosh(hyperbolic_distance(TOP, ends(M, TOP, 0.2, 4000))), np.exp(0.5))
    others = np.array([[0.3, 0, 0, 0.2, 1.2], [0, 0.5, 0, 0, 0.7]])
    found = sg.log_density(M, TOP, others, 0.1, tol=0.02, **OPTIONS)
    truth = log_hyperbolic_kernel_5(hyperbolic_distance(TOP, others), 0.1)
    assert np.all(np.abs(found.value - truth) <= 4 * found.error)


def test_the_mean_and_a_parameter_by_bridges_and_by_moments():
    data = ends(half_space(5, stretch=3), TOP, 0.02, 24)
    exact, matched = (
        sg.diffusion_mean(half_space(5), data, method=method, free=["a"], **OPTIONS)
        for method in ("auto", "moments")
    )
    for found in (exact, matched):
        assert found.params["a"] == pytest.approx(3, abs=4 * found.params_stderr["a"])
        assert found.t == pytest.approx(0.02, abs=4 * found.t_stderr)
        assert found.process.params == found.params and found.region(0.999).contains(TOP)
    # The likelihood is against the coordinates' own measure.
    stretch = exact.params["a"]
    unit = np.array([stretch] * 4 + [1])
    densities = log_hyperbolic_kernel_5(
        hyperbolic_distance(exact.mean / unit, data / unit), exact.t
    )
    total = (densities - 5 * np.log(data[:, -1]) - 4 * np.log(stretch)).sum()
    assert exact.log_likelihood == pytest.approx(total, abs=4 * exact.log_likelihood_error)
    assert "simulated moments" in matched.summary() and "log-likelihood" in exact.summary()


def test_thirty_landmarks_give_their_mean_shape_and_width():
    shapes = ends(sg.Landmarks(30, width=0.25), ring(30), 0.003, 50)
    found = sg.diffusion_mean(sg.Landmarks(30), shapes, free="width", **OPTIONS)
    assert found.converged and found.params_stderr["width"] < 0.005
    assert found.params["width"] == pytest.approx(0.25, abs=4 * found.params_stderr["width"])
    assert found.t == pytest.approx(0.003, abs=4 * found.t_stderr)
    assert np.abs(found.mean - ring(30)).max() < 4.5 * np.sqrt(0.003 / 50)


def test_a_fit_of_the_width_of_twelve_landmarks():
    times = np.linspace(0, 0.06, 31)
    path = sg.simulate(sg.Landmarks(12, width=0.5), ring(12), times, **OPTIONS).points[0]
    for method in ("moments", "euler"):
        found = sg.fit(sg.Landmarks(12), times, path, free=["width"], method=method, **OPTIONS)
        assert found.params["width"] == pytest.approx(0.5, abs=4 * found.stderr["width"])
        assert found.method == method and not found.check.rejected


def midpoint_excess(M, start, t, paths):
    """Bridges to simulated ends are Brownian motion again, so these have mean zero."""
    free = sg.simulate(M, start, [t / 2, t], paths=paths, **OPTIONS).points
    tied = sg.bridge(M, start, free[:, 1], t, steps=2, **OPTIONS).points[:, 0]
    assert_allclose(tied[:, -1], free[:, 1], atol=1e-12)
    squares = [(z - (start + free[:, 1]) / 2) ** 2 for z in (tied[:, 1], free[:, 0])]
    return (squares[0] - squares[1]).reshape(paths, -1).sum(axis=1)


def test_bridges_of_landmarks():
    assert agree(midpoint_excess(sg.Landmarks(6, width=0.6), ring(6), 0.005, 20), 0)
    with pytest.warns(sg.AccuracyWarning, match="approximate") as caught:
        assert agree(midpoint_excess(sg.Landmarks(20, width=0.5), ring(20), 0.02, 12), 0)
    assert caught[0].filename == __file__


def test_a_small_charts_parameter_has_the_flat_estimates():
    """With the metric diag(1/a², 1), a is the root mean square of the first coordinate's steps."""
    M, rng = sg.Chart((x, y), sp.diag(1 / a**2, 1), params={a: 1}), np.random.default_rng(0)
    steps = rng.standard_normal((100, 2)) * [3, 1]
    found = sg.fit(M, np.arange(101), np.cumsum([[0, 0], *steps], axis=0), free=[a], **OPTIONS)
    size = np.sqrt(np.mean(steps[:, 0] ** 2))
    assert found.params[a] == pytest.approx(size, abs=0.1 * found.stderr[a])
    assert found.stderr[a] == pytest.approx(size / 200**0.5, rel=0.03)
    total = -(100 + (steps[:, 1] ** 2).sum()) / 2 - 100 * np.log(2 * np.pi * size)
    assert found.log_likelihood == pytest.approx(total, abs=0.05)
    assert found.process.params == found.params

    centre, (first, second) = sg.diffusion_mean(M, steps, free=[a], **OPTIONS), steps.var(axis=0)
    error = centre.params_stderr[a]
    assert centre.params[a] == pytest.approx(np.sqrt(first / second), abs=0.1 * error)
    assert error == pytest.approx(centre.params[a] / 10, rel=0.05)
    total = -100 * (1 + np.log(2 * np.pi * np.sqrt(first * second)))
    assert centre.log_likelihood == pytest.approx(total, abs=0.05 + 4 * centre.log_likelihood_error)


def test_the_radii_of_a_torus_are_estimated_with_a_drift():
    M = sg.Torus(2, 0.7)
    X = sg.Diffusion(M, potential=s * sp.cos(M.coords[1]), params={s: 1})
    times = np.arange(301) * 0.05
    path = sg.simulate(X, [0, 1], times, **OPTIONS).points[0]
    found = sg.fit(X.with_params({"R": 3, "r": 1}), times, path, free=["R", "r", s], **OPTIONS)
    for name, truth in X.params.items():
        assert found.params[name] == pytest.approx(truth, abs=4 * found.stderr[name])


def test_a_scale_and_the_time_are_not_both_identified():
    X = sg.Diffusion(sg.SPD(5), scale=s, params={s: 1})
    with pytest.warns(sg.AccuracyWarning, match="cannot identify s"):
        found = sg.diffusion_mean(X, ends(X, np.eye(5), 0.1, 30), free=[s], **OPTIONS)
    assert found.params_stderr[s] == np.inf


Q = sp.symbols("q:6", real=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.Chart(Q), "either metric or cometric"),
        (lambda: sg.Chart(Q, cometric=sp.eye(5)), r"shape \(6, 6\)"),
        (lambda: sg.Chart(Q, cometric=sp.eye(6) + Q[0] * sp.ones(6).upper_triangular(1)), "symm"),
        (lambda: sg.Chart(Q, cometric=sp.eye(6) * a), "symbol a is not declared"),
        (lambda: sg.simulate(sg.Landmarks(6), np.zeros((6, 2)), 1), "not positive definite"),
        (lambda: half_space(5).distance(TOP, -TOP), "outside the domain"),
        (lambda: sg.Landmarks(30).distance(ring(30), 2 * ring(30)), "singular to rounding"),
        (lambda: sg.log_density(sg.Landmarks(20, 2, 0.6), ring(20), ring(20), 0.1), "curves too"),
        (lambda: sg.Landmarks(6).ricci, "no scalar programs"),
        (lambda: sg.Landmarks(200), "limit is 256"),
        (lambda: sg.diffusion_mean(sg.Landmarks(6), [ring(6)] * 9, free=["w"]), "w in free is unk"),
        (lambda: sg.fit(sg.Ellipsoid(1, 1, 1), [0, 1], np.eye(3)[:2], free=["a_1"]), "held fixed"),
    ],
)
def test_what_is_wrong_or_not_served_is_refused(call, message):
    with pytest.raises(sg.SymgeoError, match=message):
        call()
