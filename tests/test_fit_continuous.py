"""The estimators of Said and Manton, the stationary term and the Fisher information."""

import numpy as np
import pytest
import scipy
import sympy as sp
from scipy.spatial.transform import Rotation

import symgeo as sg
from tests import fitting_models as models
from tests.fitting_models import a, b, c, kappa, maximise, mu, sigma
from tests.test_fit import assert_is_maximum, fit, values

LINE, SPHERE = sg.Euclidean(1), sg.Sphere(2)
(U,), POSITION = LINE.coords, sp.Matrix(SPHERE.coords)


def information(*arguments):
    return sg.fisher_information(*arguments, rng=0, backend="numpy")


def under_rotations():
    fields = [sp.eye(3)[:, i].cross(POSITION) for i in range(3)]
    drift = sp.Matrix([a, b, c]).cross(POSITION)
    return sg.Diffusion.stratonovich(SPHERE, drift, fields, {a: 0.3, b: -0.5, c: 0.8})


@pytest.mark.parametrize("drift", [[a + b * U], [-b * (a / -b - U)]])
def test_a_line_gives_weighted_least_squares(drift):
    times, points = models.ornstein_uhlenbeck().path(0.02, 5000, seed=1, uneven=True)
    X = sg.Diffusion(LINE, drift, scale=0.7, params={a: 50, b: -3})
    design, gaps = np.array([np.ones(5000), points[:-1]]), np.diff(times)
    gram = (design * gaps) @ design.T
    found = fit(X, times, points, method="continuous")
    expected = np.linalg.solve(gram, design @ np.diff(points))
    np.testing.assert_allclose(values(found.params), expected, rtol=1e-4)
    np.testing.assert_allclose(found.covariance, 0.49 * np.linalg.inv(gram), rtol=1e-3)


@pytest.mark.parametrize("method", ["continuous", "le-jan-watanabe"])
def test_a_group_gives_the_mean_increment(method):
    case = models.rotations()
    times, points = case.path(0.2, 300, seed=2)
    found = fit(case.process.with_params({sigma: 1}), times, points, [a, b, c], method=method)
    increments = Rotation.from_matrix(points[:-1].mT @ points[1:]).as_rotvec()
    np.testing.assert_allclose(values(found.params), increments.sum(axis=0) / 60, atol=1e-3)
    np.testing.assert_allclose(found.covariance, np.eye(3) / 60, atol=1e-12)


def test_the_sphere_solves_its_normal_equations():
    case = models.sphere()
    times, points = case.path(0.01, 3000, seed=3)
    x, y = points[:-1], points[1:]
    axes = np.cross(x, y)
    turns = axes / np.sinc(np.arcsin(np.linalg.norm(axes, axis=1, keepdims=True)) / np.pi)
    gram = 0.01 * (3000 * np.eye(3) - x.T @ x)
    found = fit(under_rotations(), times, points, method="continuous")
    np.testing.assert_allclose(values(found.params), np.linalg.solve(gram, turns.sum(0)), atol=1e-3)
    exact = case.log_densities([*values(found.params), 1], x, y, np.diff(times)).sum()
    assert abs(found.log_likelihood - exact) < 4 * found.log_likelihood_error + 0.1


def test_the_two_connections_agree_where_they_differ():
    # Here D − H is (0, −y/2), which is 5 standard errors of the second parameter.
    plane = sg.Hyperbolic(2)
    y = plane.coords[1]
    X = sg.Diffusion.stratonovich(plane, [a * y, b * y], [[y, 0], [0, y]], {a: 0.3, b: 0})
    times = np.arange(201) * 0.005
    points = sg.simulate(X, [0, 1], times, paths=100, rng=4, backend="numpy").points
    expected = np.log(points[:, -1, 1]).mean()
    for method in ("continuous", "le-jan-watanabe"):
        found = fit(X, times, points, method=method)
        assert abs(found.params[b] - expected) < 0.2 * found.stderr[b]
        assert abs(found.params[a] - 0.3) < 4 * found.stderr[a]


def test_the_disc_under_its_group_where_chords_are_bent():
    disc = sg.PoincareDisc()
    z = disc.coords[0] + sp.I * disc.coords[1]
    generators = sp.I * z, (1 - z**2) / 2, sp.I * (1 + z**2) / 2
    fields = [sp.Matrix(sp.expand(g).as_real_imag()) for g in generators]
    drift = a * fields[0] + b * fields[1] + c * fields[2]
    X = sg.Diffusion.stratonovich(disc, drift, fields, {a: 0, b: 0, c: 0})
    truth, rng, path = (
        np.array([0.8, 0.3, -0.2]),
        np.random.default_rng(0),
        [np.full(100, 0.8 + 0j)],
    )
    for turn, *shift in rng.normal(truth[:, None] * 1e-3, 1e-3**0.5, (500, 3, 100)) / 2:
        # The Möbius map of a small element of the group.
        push = shift[0] + 1j * shift[1]
        path.append(((1 + 1j * turn) * path[-1] + push) / (push.conj() * path[-1] + 1 - 1j * turn))
    points = np.stack([np.real(path), np.imag(path)], axis=-1)[::10].swapaxes(0, 1)
    found = fit(X, np.arange(51) * 0.01, points, method="continuous")
    assert np.abs((values(found.params) - truth) / values(found.stderr)).max() < 4


def test_estimating_fields_have_the_sandwich_covariance():
    times, points = models.ornstein_uhlenbeck().path(0.02, 4000, seed=5)
    X = sg.Diffusion(LINE, [-kappa * U], scale=0.7, params={kappa: 5})
    x, steps = points[:-1] - 2, np.diff(points)
    found = fit(X, times, points - 2, estimating_fields=[[U**3]])
    assert found.params[kappa] == pytest.approx(-(x**3) @ steps / (0.02 * (x**4).sum()))
    assert found.covariance[0, 0] == pytest.approx(0.49 * (x**6).sum() / (0.02 * (x**4).sum() ** 2))
    assert found.stderr[kappa] > fit(X, times, points - 2, method="continuous").stderr[kappa]


def _short_paths(case, first):
    rng = np.random.default_rng(6)
    paths = [case.sample(case.truth, np.full(14, 0.4), rng)[-first:] for _ in range(40)]
    return np.arange(first) * 0.4, np.array(paths)


@pytest.mark.parametrize("form", ["potential", "drift", "square root"])
def test_the_stationary_term(form):
    case = models.square_root() if form == "square root" else models.ornstein_uhlenbeck()
    X = case.process
    if form == "potential":
        X = sg.Diffusion(LINE, None, kappa * (U - mu) ** 2 / 2, sigma, X.params)
    times, paths = _short_paths(case, 4)

    def log_likelihood(theta):
        first = case.log_densities(theta, 1.0, paths[:, 0], 60 / theta[0]).sum()
        return first + case.log_densities(theta, paths[:, :-1], paths[:, 1:], 0.4).sum()

    assert_is_maximum(fit(X, times, paths, stationary=True), maximise(log_likelihood, case.truth))


def test_the_stationary_law_of_a_spiral():
    plane = sg.Euclidean(2)
    rates, noise = np.array([[-1, 2], [-0.5, -1.5]]), np.array([[1, 0], [0.5, 0.7]])
    X = sg.Diffusion.ito(plane, sp.Matrix(rates) * sp.Matrix(plane.coords), noise)
    times, points = np.array([0, 1e-3]), np.array([[0.6, -0.4], [0.61, -0.4]])
    given, free = (fit(X, times, points, free=[], stationary=s) for s in (False, True))
    covariance = scipy.linalg.solve_continuous_lyapunov(rates, -noise @ noise.T)
    exact = scipy.stats.multivariate_normal(cov=covariance).logpdf(points[0])
    assert abs(free.log_likelihood - given.log_likelihood - exact) < 0.005


def test_the_normalising_constant_on_the_sphere():
    X = sg.Diffusion(SPHERE, potential=-kappa * POSITION[2], params={kappa: 1.5})
    times, points = np.array([0, 1e-3]), np.array([[0.6, 0, 0.8], [0.6, 0.01, 0.8]])
    given, free = (fit(X, times, points, free=[], stationary=s) for s in (False, True))
    exact = scipy.stats.vonmises_fisher([0, 0, 1], 3).logpdf(points[0])
    assert free.log_likelihood_error < 0.01
    assert abs(free.log_likelihood - given.log_likelihood - exact) < 4 * free.log_likelihood_error


def test_information():
    # The stated error is 0.3%, and the steps add about 0.1%.
    np.testing.assert_allclose(information(under_rotations()), np.eye(3) * 2 / 3, atol=0.009)
    X = models.ornstein_uhlenbeck().process.with_params({kappa: 2, mu: 30, sigma: 0.5})
    np.testing.assert_allclose(information(X), np.diag([0.25, 16]), rtol=0.013, atol=0.025)
    np.testing.assert_allclose(information(X, ["mu"]), [[16]])
    group = sg.Diffusion(sg.SE(2), [a, b, c], params={a: 1, b: 0, c: 0})
    np.testing.assert_allclose(information(group), np.eye(3))


def test_information_weighs_wells_that_paths_do_not_cross():
    X = sg.Diffusion(LINE, potential=kappa * (U**2 - 1) ** 2 + 0.3 * U, params={kappa: 8})
    grid = np.linspace(-2, 2, 4001)
    weights = scipy.special.softmax(-16 * (grid**2 - 1) ** 2 - 0.6 * grid)
    assert information(X)[0, 0] == pytest.approx(
        weights @ (4 * grid * (grid**2 - 1)) ** 2, rel=0.01
    )


def test_what_has_no_stationary_law_or_information_is_refused():
    repelled = sg.Diffusion(LINE, [a * sp.tanh(U)], params={a: 1})
    with pytest.raises(sg.SymgeoError, match="no stationary law"):
        information(repelled)
    with pytest.raises(sg.SymgeoError, match="noise depends on sigma"):
        information(models.ornstein_uhlenbeck().process, [sigma])
    wandering = sg.Diffusion(LINE, scale=sigma, params={sigma: 1})
    with pytest.raises(sg.SymgeoError, match="no stationary law"):
        fit(wandering, [0, 1, 2], [0, 1, 0.5], stationary=True)
