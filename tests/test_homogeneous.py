"""Orbits of matrix groups, against closed forms and the same spaces declared in coordinates."""

import pickle

import numpy as np
import pytest
import scipy
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symgeo as sg
from tests.large_models import (
    agree,
    hyperboloid,
    log_hyperbolic_kernel_5,
    sphere,
    sphere_kernel,
    stiefel,
    turn,
)


def unitary(n):
    """SU(n) in real matrices. The principal logarithm of a far point is not in its algebra."""
    pairs = [(i, j) for i in range(n) for j in range(i)]
    basis = [turn(n, i, j) + 0j for i, j in pairs] + [1j * turn(n, i, j, 1) for i, j in pairs]
    basis += [
        1j * np.diag([1] * k + [-k] + [0] * (n - k - 1)) * (2 / (k * k + k)) ** 0.5
        for k in range(1, n)
    ]
    return sg.MatrixGroup([np.block([[m.real, -m.imag], [m.imag, m.real]]) for m in basis])


def plane(n, k):
    return np.diag(np.arange(n) < k).astype(float)


SPACES = {
    "SPD(12)": (lambda: sg.SPD(12), np.eye(12)),
    "SO(12)": (lambda: sg.SO(12), np.eye(12)),
    "Grassmann(9, 4)": (lambda: sg.Grassmann(9, 4), plane(9, 4)),
    "Stiefel": (lambda: stiefel(6, 3), np.eye(6, 3)),
    "frames": (lambda: stiefel(4, 2), np.eye(4, 2)),
    "sphere": (lambda: sphere(7), np.eye(8)[0]),
    "hyperboloid": (lambda: hyperboloid(5), np.eye(6)[0]),
    "SU(4)": (lambda: unitary(4), np.eye(8)),
}


def ends(M, start, t, paths, seed=0):
    return sg.simulate(M, start, t, paths=paths, save="end", rng=seed).end


@pytest.mark.parametrize("name", SPACES)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_the_identities_of_geodesics(name, seed):
    M, origin = SPACES[name][0](), SPACES[name][1]
    x, y, z = ends(M, origin, 0.04, 3, seed)
    v, u = M.log(x, [y, z])
    assert_allclose(M.exp(x, v), y, atol=1e-7)
    assert_allclose(M.transport(x, y, v), -M.log(y, x), atol=1e-7)
    assert_allclose(M.transport(y, x, M.transport(x, y, u)), u, atol=1e-7)
    assert M.distance(y, M.exp(y, M.transport(x, y, u))) == pytest.approx(M.distance(x, z))
    middle = M.geodesic(x, y, [0.5])[0]
    assert_allclose(sg.frechet_mean(M, [x, y]), middle, atol=1e-6)
    assert_allclose(M.project(x), x, atol=1e-12)


def test_distances_have_their_closed_forms():
    rng = np.random.default_rng(0)
    A, B = (m @ m.T for m in rng.standard_normal((2, 50, 80)))
    assert sg.SPD(50).distance(A, B) == pytest.approx(
        np.linalg.norm(np.log(scipy.linalg.eigvalsh(A, B)))
    )
    R, S = scipy.stats.special_ortho_group(30, seed=0).rvs(2)
    angles = np.angle(np.linalg.eigvals(R.T @ S))
    assert sg.SO(30).distance(R, S) == pytest.approx(np.linalg.norm(angles) / 2**0.5)
    U, V = np.linalg.qr(rng.standard_normal((2, 20, 5)))[0]
    assert sg.Grassmann(20, 5).distance(U @ U.T, V @ V.T) == pytest.approx(
        np.linalg.norm(scipy.linalg.subspace_angles(U, V))
    )


@pytest.mark.parametrize(
    ("M", "x", "y", "distance"),
    [
        (sg.SO(12), np.eye(12), np.diag([-1] * 4 + [1] * 8), np.pi * 2**0.5),
        (sg.Grassmann(6, 3), plane(6, 3), np.eye(6) - plane(6, 3), np.pi / 2 * 3**0.5),
        (sphere(4), np.eye(5)[0], -np.eye(5)[0], np.pi),
    ],
)
def test_the_cut_locus_has_a_log(M, x, y, distance):
    assert M.distance(x, y) == pytest.approx(distance, abs=1e-6)
    assert_allclose(M.exp(x, M.log(x, y)), y, atol=1e-6)


def test_brownian_motion_has_the_known_means():
    P = ends(sg.SPD(8), np.eye(8), 0.5, 4000)
    assert agree(np.trace(P, axis1=1, axis2=2) / 8, np.exp(0.5 * 9 / 4))
    assert agree(np.linalg.slogdet(P)[1] ** 2, 8 * 0.5)
    R = ends(sg.SO(12), np.eye(12), 0.2, 2000)
    assert agree(np.trace(R, axis1=1, axis2=2) / 12, np.exp(-0.2 * 11 / 2))
    P = ends(sg.Grassmann(8, 3), plane(8, 3), 0.1, 4000)
    assert agree(np.trace(P[:, :3, :3], axis1=1, axis2=2), 9 / 8 + 15 / 8 * np.exp(-0.8))
    assert agree(ends(stiefel(6, 3), np.eye(6, 3), 0.4, 4000)[:, 0, 0], np.exp(-0.4 * 5 / 2))


def test_scale_and_until_set_the_clock():
    s = sp.Symbol("s", positive=True)
    X = pickle.loads(pickle.dumps(sg.Diffusion(sphere(7), scale=s, params={s: 1})))
    found = sg.simulate(X.with_params({s: 2}), np.eye(8)[0], until=[0.01, 0.1], paths=2000, rng=0)
    assert agree(found.end[..., 0].T, np.exp(-4 * 3.5 * np.array([0.01, 0.1])))
    again = sg.simulate(X, np.eye(8)[0], 0.1, paths=2000, save="end", rng=1, workers=1).end
    assert np.array_equal(again, ends(X, np.eye(8)[0], 0.1, 2000, seed=1))


def assert_honest(found, truth, tol=0.01):
    assert np.all(found.error <= tol)
    assert np.all(np.abs(found.value - truth) <= 4 * found.error + 5e-4)


@pytest.mark.parametrize("t", [0.1, 2.0])
def test_the_kernel_of_hyperbolic_space(t):
    r = np.array([0.3, 2.0, 6.0])
    y = np.column_stack([np.cosh(r), np.sinh(r), np.zeros((3, 4))])
    found = sg.log_density(hyperboloid(5), np.eye(6)[0], y, t, tol=0.003, gradients=True, rng=0)
    assert_honest(found, log_hyperbolic_kernel_5(r, t), 0.003)
    slope = (log_hyperbolic_kernel_5(r + 1e-5, t) - log_hyperbolic_kernel_5(r - 1e-5, t)) / 2e-5
    rate = (log_hyperbolic_kernel_5(r, t + 1e-6) - log_hyperbolic_kernel_5(r, t - 1e-6)) / 2e-6
    assert np.all(np.abs(found.grad_x[:, 1] + slope) <= 4 * found.grad_error + 1e-4)
    assert np.all(np.abs(found.grad_y[:, 1] / np.cosh(r) - slope) <= 4 * found.grad_error + 1e-4)
    assert np.all(np.abs(found.grad_t - rate) <= 6 * found.grad_t_error + 1e-3)


@pytest.mark.parametrize(("dim", "t"), [(2, 0.6), (4, 0.4), (12, 0.1)])
def test_the_kernel_of_projective_space_up_to_its_cut_locus(dim, t):
    angles = np.array([0, 0.5, 1.4, np.pi / 2])
    axes = np.column_stack([np.cos(angles), np.sin(angles), np.zeros((4, dim - 1))])
    P = axes[:, :, None] * axes[:, None]
    truth = sum(sphere_kernel(dim, side * np.cos(angles), t) for side in (1, -1))
    assert_honest(sg.log_density(sg.Grassmann(dim + 1, 1), P[0], P, t, rng=0), np.log(truth))


def test_walks_give_the_kernel_where_no_roots_do():
    angles = np.array([0, 0.8])
    y = np.column_stack([np.cos(angles), np.sin(angles), np.zeros((2, 3))])
    found = sg.log_density(sphere(4), y[0], y, 0.2, rng=0)
    assert_honest(found, np.log(sphere_kernel(4, np.cos(angles), 0.2)))


@pytest.mark.parametrize("name", ["SPD(12)", "SO(12)", "Grassmann(9, 4)"])
def test_a_kernel_weighs_one_time_into_another(name):
    """E p(s) / p(t) = 1 over draws at t, which tests the simulation and the kernel together."""
    M, origin = SPACES[name][0](), SPACES[name][1]
    y, s = ends(M, origin, 0.15, 300), 0.15 * (1 - 0.5 / M.dim**0.5)
    sooner, later = sg.log_density(M, origin, y, [[s], [0.15]], tol=0.03, rng=0).value
    assert agree(np.exp(sooner - later), 1)


@pytest.mark.parametrize("n", [2, 3])
def test_covariances_agree_with_their_chart(n):
    M = sg.SPD(n)
    x, *y = ends(M, np.eye(n), 0.4, 4)
    chart, options = M.in_full, {"rng": 0, "backend": "numpy"}
    assert isinstance(M, sg.HomogeneousSpace) and type(chart) is sg.Chart
    assert_allclose(M.log(x, y), chart.log(x, y, backend="numpy"), atol=1e-6)
    new, old = (sg.log_density(each, x, y, 0.5, **options) for each in (M, chart))
    assert np.all(np.abs(new.value - old.value) <= 4 * np.hypot(new.error, old.error) + 0.003)


def test_the_mean_of_covariances_agrees_with_their_chart():
    M = sg.SPD(2)
    data = ends(M, [[2, 1], [1, 3]], 0.6, 60)
    new, old = (sg.diffusion_mean(each, data, rng=0, backend="numpy") for each in (M, M.in_full))
    assert M.distance(new.mean, old.mean) < 0.15 * old.stderr
    assert new.t == pytest.approx(old.t, abs=0.15 * old.t_stderr)
    for field in ("stderr", "model_stderr", "t_stderr"):
        assert getattr(new, field) == pytest.approx(getattr(old, field), rel=0.03)
    assert abs(new.log_likelihood - old.log_likelihood) < 4 * old.log_likelihood_error


@pytest.mark.parametrize("name", ["SPD(12)", "SO(12)", "Grassmann(9, 4)", "frames"])
def test_the_mean_recovers_the_start_and_the_time(name):
    M, origin = SPACES[name][0](), SPACES[name][1]
    found = sg.diffusion_mean(M, ends(M, origin, 0.08, 60), rng=0)
    assert found.converged and found.region(0.999).contains(origin)
    assert found.t == pytest.approx(0.08 * 59 / 60, abs=4 * found.t_stderr)
    assert found.stderr == pytest.approx(found.model_stderr, rel=4 / (120 * M.dim) ** 0.5)
    assert "Diffusion mean of 60 points" in found.summary()


def test_comparisons_keep_their_level_with_fewer_points_than_dimensions():
    """The data are far from isotropic, so the model's own covariance would reject too often."""
    M, rng = sg.SPD(6), np.random.default_rng(0)
    spreads = 0.3 / np.arange(1, 22)

    def mean(shift=0.0):
        data = M.exp(np.eye(6), rng.standard_normal((12, 21)) * spreads + shift)
        return sg.diffusion_mean(M, data, t=0.01, rng=0)

    means = [mean() for _ in range(80)]
    pvalues = [sg.compare_means(*pair).pvalue for pair in zip(means[::2], means[1::2], strict=True)]
    assert scipy.stats.kstest(pvalues, "uniform").pvalue > 0.01
    covered = sum(each.region(0.8).contains(np.eye(6)) for each in means)
    assert scipy.stats.binomtest(covered, 80, 0.8).pvalue > 0.01
    assert sg.compare_means(means[0], mean(0.15)).pvalue < 1e-3


@pytest.mark.parametrize("name", ["SPD(12)", "Grassmann(9, 4)", "sphere"])
@pytest.mark.slow
def test_bridges_to_simulated_ends_are_brownian_motion(name):
    M, origin = SPACES[name][0](), SPACES[name][1]
    free = sg.simulate(M, origin, [0.05, 0.15], paths=60, rng=0).points
    tied = sg.bridge(M, origin, free[:, 1], 0.15, steps=3, rng=0).points[:, 0]
    assert_allclose(tied[:, [0, -1]], np.stack([origin + 0 * free[:, 1], free[:, 1]], 1), atol=1e-9)
    for end in (origin, free[:, 1]):
        assert agree(M.distance(end, tied[:, 1]) ** 2 - M.distance(end, free[:, 0]) ** 2, 0)


def test_guided_proposals_average_to_the_kernel():
    M = sg.SPD(12)
    y = ends(M, np.eye(12), 0.1, 1)[0]
    found = sg.guided_proposals(M, np.eye(12), y, 0.1, paths=100, steps=16, rng=0)
    assert agree(np.exp(found.log_weights - sg.log_density(M, np.eye(12), y, 0.1, rng=0).value), 1)


def test_a_fit_recovers_the_scale():
    s = sp.Symbol("s", positive=True)
    X, times = sg.Diffusion(sg.SPD(6), scale=s, params={s: 0.7}), np.linspace(0, 8, 41)
    path = sg.simulate(X, np.eye(6), times, rng=0).points[0]
    found = sg.fit(X.with_params({s: 20}), times, path, rng=0)
    assert found.converged and found.params[s] == pytest.approx(0.7, abs=4 * found.stderr[s])
    assert_allclose(found.intervals()[s], found.intervals(method="wald")[s], rtol=0.005)
    total = sg.log_density(found.process, path[:-1], path[1:], 0.2, rng=0).value.sum()
    assert found.log_likelihood == pytest.approx(total, abs=4 * found.log_likelihood_error + 0.05)
    assert found.residuals.shape == (40, 21) and not found.check.rejected


def test_a_way_round_that_walks_miss_is_in_their_error():
    turns = np.pi / 4 + np.pi * np.arange(-9, 9)
    with pytest.warns(sg.AccuracyWarning):
        found = sg.log_density(sg.Grassmann(2, 1), plane(2, 1), np.ones((2, 2)) / 2, 2.0, rng=0)
    assert (
        abs(found.value - np.log(scipy.stats.norm.pdf(turns, scale=2**0.5).sum())) < 2 * found.error
    )


def test_uniform_planes_have_no_centre():
    frames = scipy.stats.ortho_group(4, seed=0).rvs(60)[..., :2]
    with pytest.warns(sg.AccuracyWarning, match="do not determine"):
        assert not sg.diffusion_mean(sg.Grassmann(4, 2), frames @ frames.mT, rng=0).converged


def test_results_can_be_drawn_and_tabled():
    M = sg.SPD(6)
    paths = sg.simulate(M, np.eye(6), 0.1, paths=30, steps=2, rng=0)
    table = paths.to_dataframe()
    assert_allclose(M.distance(table[-1:], paths.end[-1]), 0, atol=1e-12)
    assert paths.plot().has_data() and sg.diffusion_mean(M, paths.end, rng=0).plot().has_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.SPD(6).distance(np.eye(6), [np.eye(6), -np.eye(6)]), "row 1 .* not positive"),
        (lambda: sg.SPD(6).log(np.eye(6), np.tri(6)), "not symmetric"),
        (lambda: sg.SO(12).distance(np.eye(12), np.diag([-1] + [1] * 11)), "off the manifold"),
        (lambda: sg.Grassmann(5, 2).log(plane(5, 2), plane(5, 3)), "off the manifold"),
        (lambda: sg.Grassmann(5, 2).exp(plane(5, 2), np.eye(5)), "not tangent"),
        (lambda: sg.Grassmann(5, 5), "k < n"),
        (lambda: sg.HomogeneousSpace([1, 0, 0], [turn(3, 0, 1), turn(3, 1, 2)]), "independent"),
        (lambda: sg.HomogeneousSpace([1, 0, 0], [turn(3, 0, 1), 2 * turn(3, 0, 2)]), "invariant"),
        (lambda: sg.HomogeneousSpace([1, 0, 0], [np.eye(2)]), "3 × 3"),
        (lambda: sg.SPD(6).christoffel, "no scalar programs"),
        (lambda: sg.mean_posterior(sg.SPD(6), [np.eye(6)] * 9), "no scalar programs"),
        (lambda: sg.Diffusion(M := sg.SPD(6), drift=-M.coords), "no scalar programs"),
        (lambda: sg.BrownianMotion(sg.SPD(6), boundary="reflect"), "no scalar programs"),
        (lambda: sg.simulate(sg.SPD(6), np.eye(6), 1, method="heun"), "cannot serve method"),
        (lambda: sg.simulate(sg.SPD(6), np.eye(6), 1, project=False), "option project"),
    ],
)
def test_what_is_wrong_or_not_served_is_refused(call, message):
    with pytest.raises(sg.SymgeoError, match=message):
        call()
