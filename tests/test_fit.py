"""The default fit, against exact maximum likelihood."""

import pickle

import numpy as np
import pytest
import scipy
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symgeo as sg
from symgeo.engines.fitting.residuals import running_products
from tests import fitting_models as models
from tests.fitting_models import CASES, a, b, kappa, maximise, mu, ou_moments, sigma


def fit(*arguments, **options):
    return sg.fit(*arguments, **({"rng": 0, "backend": "numpy"} | options))


def values(mapping):
    return np.array(list(mapping.values()))


def assert_is_maximum(found, exact):
    estimates, errors, log_likelihood = exact
    assert found.converged
    assert np.abs((values(found.params) - estimates) / errors).max() < 0.2
    np.testing.assert_allclose(values(found.stderr), errors, rtol=0.1)
    assert abs(found.log_likelihood - log_likelihood) < 4 * found.log_likelihood_error + 0.1


@pytest.mark.parametrize(
    ("name", "gap", "n"),
    [
        *(("ornstein_uhlenbeck", gap, 400) for gap in (0.01, 0.1, 1.0)),
        ("ornstein_uhlenbeck", 0.1, 20_000),
        ("square_root", 0.3, 200),
        ("circle", 0.01, 400),
        ("circle", 1.0, 400),
        ("sphere", 0.01, 300),
        ("sphere", 0.5, 100),
        ("rotations", 0.3, 60),
    ],
)
def test_default_is_the_exact_maximum(name, gap, n):
    case = CASES[name]()
    times, points = case.path(gap, n, seed=1, uneven=name != "rotations")
    found = fit(case.process, times, points)
    assert found.method == "bridge"
    assert_is_maximum(found, case.exact(times, points))


def test_aic_differences_between_nested_models_are_those_of_the_exact_likelihood():
    case = models.ornstein_uhlenbeck()
    times, points = case.path(0.5, 400, seed=1)
    whole, noise = fit(case.process, times, points), list(case.process.params)[-1]
    truth = case.process.with_params(dict(zip(case.process.params, case.truth, strict=True)))
    nested = fit(truth, times, points, free=[noise])
    rows = points[:-1], points[1:], np.diff(times)
    part = models.maximise(
        lambda theta: case.log_densities([*case.truth[:-1], *theta], *rows).sum(), case.truth[-1:]
    )
    # Two more parameters must gain two in the log-likelihood to break even.
    gain = case.exact(times, points)[2] - part[2]
    error = np.hypot(whole.log_likelihood_error, nested.log_likelihood_error)
    assert (nested.aic - whole.aic) / 2 == pytest.approx(gain - 2, abs=4 * error + 0.04)


@given(
    rate=st.floats(-4, 3), mean=st.floats(-1e3, 1e3), noise=st.floats(-3, 3), unit=st.floats(-3, 3)
)
@pytest.mark.slow
def test_neither_the_start_nor_the_unit_of_time_matters(rate, mean, noise, unit):
    case = models.ornstein_uhlenbeck()
    times, points = case.path(0.1, 200, seed=2)
    start = case.process.with_params({kappa: 10**rate, mu: mean, sigma: 10**noise})
    found = fit(start, times * 10**unit, points)
    estimates, errors, _ = case.exact(times, points)
    converted = values(found.params) * [10**unit, 1, 10 ** (unit / 2)]
    assert np.abs((converted - estimates) / errors).max() < 0.2


def test_a_phase_is_found_from_the_opposite_side():
    circle = sg.FlatTorus(1)
    potential = -kappa * sp.cos(circle.coords[0] - mu)
    X = sg.Diffusion(circle, potential=potential, params={kappa: 2, mu: 1})
    times = np.arange(600) * 0.05
    points = sg.simulate(X, 1.0, times, rng=1, backend="numpy").points[0]
    near, far = (fit(X.with_params({mu: start}), times, points) for start in (1, 1 + np.pi))
    assert abs(np.angle(np.exp(1j * (far.params[mu] - near.params[mu])))) < 0.2 * near.stderr[mu]
    assert abs(near.params[kappa] - 2) < 4 * near.stderr[kappa]


def test_a_potential_on_the_circle_with_jumps_over_its_ridge():
    circle, modes = sg.FlatTorus(1), np.arange(-20, 21)
    potential = -kappa * sp.cos(circle.coords[0])
    X = sg.Diffusion(circle, potential=potential, scale=sigma, params={kappa: 1, sigma: 1.2})
    points = sg.simulate(X, 0.0, np.arange(100), rng=2, backend="numpy").points[0, :, 0]
    waves = np.exp(1j * np.outer(modes, points))

    def log_likelihood(theta):
        coupling = np.diag(modes[1:], -1) - np.diag(modes[:-1], 1)
        flow = scipy.linalg.expm((theta[0] * coupling - np.diag(theta[1] * modes) ** 2) / 2)
        return np.log((waves[:, 1:] * (flow @ waves[:, :-1].conj())).sum(0).real / 2 / np.pi).sum()

    assert_is_maximum(fit(X, np.arange(100), points), maximise(log_likelihood, [1, 1.2]))


@pytest.mark.slow
def test_a_rate_that_the_gaps_hide_is_not_claimed():
    line = sg.Euclidean(1)
    X = sg.Diffusion(line, [-kappa * line.coords[0]], scale=sigma, params={kappa: 1, sigma: 1})
    # Negative autocorrelation puts the maximum at an infinite rate.
    points = np.diff(np.random.default_rng(0).standard_normal(61))
    with pytest.warns(sg.AccuracyWarning):
        found = fit(X, np.arange(60), points)
    assert not found.converged
    assert found.stderr[kappa] > found.params[kappa] / 2


def test_several_paths_add_their_likelihoods():
    case = models.ornstein_uhlenbeck()
    times, points = zip(*(case.path(0.5, n, n, True) for n in (0, 1, 40, 90)), strict=True)

    def log_likelihood(theta):
        paths = zip(times, points, strict=True)
        return sum(case.log_densities(theta, p[:-1], p[1:], np.diff(t)).sum() for t, p in paths)

    found = fit(case.process, list(times), list(points))
    assert_is_maximum(found, maximise(log_likelihood, case.truth))
    assert found.residuals.shape == (131, 1)


def test_a_drift_that_depends_on_time():
    t, times = sp.Symbol("t"), 5 + np.arange(200.0)
    X = sg.Diffusion(sg.Euclidean(1), [a * sp.cos(t)], None, sigma, {a: 0, sigma: 1}, time=t)
    shape = np.diff(np.sin(times))
    steps = np.random.default_rng(0).normal(2 * shape, 0.5)
    exact = maximise(lambda p: scipy.stats.norm.logpdf(steps, p[0] * shape, p[1]).sum(), [2, 0.5])
    assert_is_maximum(fit(X, times, np.append(0, np.cumsum(steps))), exact)


def test_axes_have_the_density_of_both_their_ends():
    case, axes = models.sphere(), sg.Projective(2)
    gaps, rng = np.full(80, 0.2), np.random.default_rng(3)
    points = case.sample([0, 0, 0, 1], gaps, rng) * rng.choice([-1, 1], (81, 1))

    def log_likelihood(theta):
        ends = [
            case.log_densities([0, 0, 0, *theta], points[:-1], s * points[1:], gaps)
            for s in (1, -1)
        ]
        return np.logaddexp(*np.nan_to_num(ends, nan=-np.inf)).sum()

    found = fit(sg.Diffusion(axes, scale=sigma, params={sigma: 2}), np.arange(81) * 0.2, points)
    assert_is_maximum(found, maximise(log_likelihood, [1.0]))
    assert not found.check.rejected


def test_euler_is_the_pseudo_likelihood():
    x = sp.Symbol("x", real=True)
    start = {a: 1, b: 1, sigma: 1, mu: 1}
    X = sg.Diffusion.ito(sg.Chart([x], [[1]], domain=x > 0), [a + b * x], sigma * x**mu, start)
    times, path = models.square_root().path(0.2, 300, seed=4)

    def log_likelihood(p):
        mean, spread = (p[0] + p[1] * path[:-1]) * 0.2, p[2] * path[:-1] ** p[3] * 0.2**0.5
        return scipy.stats.norm.logpdf(np.diff(path), mean, spread).sum()

    estimates, errors, peak = maximise(log_likelihood, [1, -1, 0.6, 0.5])
    found = fit(X, times, path, method="euler")
    np.testing.assert_allclose(values(found.params), estimates, rtol=1e-3)
    np.testing.assert_allclose(values(found.stderr), errors, rtol=1e-2)
    assert found.log_likelihood == pytest.approx(peak, abs=1e-4)
    assert "pseudo-likelihood" in found.summary()


def test_free_orders_and_bounds_hold():
    case = models.ornstein_uhlenbeck()
    times, points = case.path(0.3, 300, seed=5)
    X = case.process.with_params({mu: 2})
    found = fit(X, times, points, free=["sigma", kappa], bounds={"kappa": (None, 0.5)})
    assert list(found.params) == [sigma, kappa]
    assert found.params["kappa"] == pytest.approx(0.5)
    assert found.at_bound == ("kappa",)
    assert found.process.params[mu] == 2
    best, error, _ = maximise(
        lambda p: case.log_densities([0.5, 2, *p], points[:-1], points[1:], 0.3).sum(), [0.7]
    )
    assert abs(found.params[sigma] - best[0]) < 0.2 * error[0]


@pytest.mark.parametrize("method", ["auto", "euler", "continuous"])
def test_parameters_that_cannot_be_identified_are_named(method):
    line, (times, points) = sg.Euclidean(1), models.ornstein_uhlenbeck().path(0.2, 200, seed=6)
    drift = [a * b * (mu - line.coords[0])]
    X = sg.Diffusion(line, drift, scale=0.7, params={a: 1, b: 2, mu: 0})
    with pytest.warns(sg.AccuracyWarning, match="cannot identify a, b:"):
        found = fit(X, times, points, method=method)
    reduced = fit(X, times, points, free=[a, mu], method=method)
    assert found.unidentified == ("a", "b")
    assert "Not identified by the data: a, b." in found.summary()
    assert found.stderr[mu] == pytest.approx(reduced.stderr[mu], rel=0.05)


@pytest.mark.parametrize(
    ("name", "gap"),
    [("ornstein_uhlenbeck", 0.01), ("square_root", 1.0), ("circle", 3.0), ("sphere", 1.0)],
)
def test_residuals_are_standard_normal(name, gap):
    case = CASES[name]()
    X = case.process.with_params(dict(zip(case.process.params, case.truth, strict=True)))
    found = fit(X, *case.path(gap, 1500, seed=7), free=[])
    residuals = found.residuals
    assert residuals.shape == (1500, X.dim)
    assert scipy.stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3
    assert abs(residuals.var() - 1) < 4 * np.sqrt(2 / residuals.size)
    assert not found.check.rejected


def test_residuals_follow_the_exact_innovations():
    case = models.ornstein_uhlenbeck()
    times, points = case.path(1.0, 200, seed=8)
    found = fit(case.process, times, points)
    mean, spread = ou_moments(values(found.params), points[:-1], 1.0)
    # A rank among m replicas has an error of about 1.5/√m.
    assert np.std(found.residuals[:, 0] - (points[1:] - mean) / spread) < 0.15


def test_smooth_tracks_on_the_sphere_are_rejected():
    rng = np.random.default_rng(9)
    velocity = scipy.signal.lfilter([0.01], [1, -0.8], rng.standard_normal((10, 30, 3)), axis=1)
    tracks = rng.standard_normal((10, 1, 3)) + np.cumsum(velocity, axis=1)
    tracks /= np.linalg.norm(tracks, axis=2, keepdims=True)
    found = fit(models.sphere().process, np.arange(30), tracks)
    assert found.check.autocorrelation[0] > 0.6
    assert "reject the model" in found.summary()
    assert "too smooth" in found.summary()


def test_residuals_of_a_geodesic_are_constant():
    angles = np.arange(400) * 0.02
    points = np.outer(np.cos(angles), [0.6, 0, 0.8]) + np.outer(np.sin(angles), [0, 1, 0])
    for space in (sg.Sphere(2), sg.Projective(2)):
        signs = 1 if space.name == "Sphere" else np.sign(points[:, :1])
        residuals = fit(space, np.arange(400) * 4e-4, points * signs, free=[]).residuals
        np.testing.assert_allclose(residuals, np.tile(residuals[0], (399, 1)), atol=1e-3)
        assert np.linalg.norm(residuals[0]) == pytest.approx(1, abs=1e-3)


@given(st.integers(1, 40))
def test_running_products(count):
    matrices = np.random.default_rng(count).standard_normal((count, 2, 2))
    expected = [matrices[0]]
    for matrix in matrices[1:]:
        expected.append(matrix @ expected[-1])
    np.testing.assert_allclose(running_products(matrices), expected, rtol=1e-7, atol=1e-9)


def test_result_pickles_plots_and_repeats():
    case = models.square_root()
    path = case.path(0.3, 60, seed=10)
    found, again = fit(case.process, *path), fit(case.process, *path, workers=2)
    copy = pickle.loads(pickle.dumps(found))
    assert copy.summary() == found.summary() == again.summary()
    assert "reject" not in found.summary()
    assert "kappa=" in repr(found)
    assert len(found.plot().lines[1].get_ydata()) == 60
    low, high = found.intervals(0.9, "wald")["mu"]
    assert high - low == pytest.approx(2 * 1.644854 * found.stderr[mu])


TIMES, POINTS = np.arange(6.0), np.array([0.1, 0.5, -0.2, 0.3, 0.9, 0.4])


@pytest.mark.parametrize(
    ("times", "points", "options", "message"),
    [
        ([0, 2, 1, 3, 4, 5], POINTS, {}, "unsorted at row 2"),
        ([0, 1, 1, 3, 4, 5], POINTS, {}, "repeated at row 2"),
        (TIMES[:-1], POINTS, {}, "lengths differ"),
        ([TIMES, TIMES], [POINTS], {}, "2 paths"),
        ([TIMES, TIMES], [POINTS, POINTS[1:]], {}, r"points\[1\]"),
        (TIMES.astype("datetime64[D]"), POINTS, {}, "dates"),
        (TIMES, [0, 1, np.nan, 0, 1, 0], {}, "row 2"),
        ([0], [1], {}, "two observations"),
        (TIMES, np.ones(6), {}, "without bound"),
        (TIMES, POINTS, {"free": ["tau"]}, "tau"),
        (TIMES, POINTS, {"free": [mu, "mu"]}, "twice"),
        (TIMES, POINTS, {"bounds": {mu: (2, 1)}}, "no room"),
        (TIMES, POINTS, {"bounds": {mu: 3}}, "low, high"),
        (TIMES, POINTS, {"method": "exact"}, "method"),
        (TIMES, POINTS, {"method": "continuous"}, "noise depends on sigma"),
        (TIMES, POINTS, {"free": [mu], "estimating_fields": [[1], [1]]}, "one vector field"),
    ],
)
def test_bad_input(times, points, options, message):
    with pytest.raises(sg.SymgeoError, match=message):
        fit(models.ornstein_uhlenbeck().process, times, points, **options)


def test_bad_models_and_rows():
    ellipse = sg.Diffusion(sg.Ellipsoid(1, 2), scale=sigma, params={sigma: 1})
    with pytest.raises(sg.SymgeoError, match="manifold's"):
        fit(ellipse, TIMES, np.tile([1, 0], (6, 1)), free=["a_1"])
    with pytest.raises(sg.SymgeoError, match="no parameters"):
        fit(sg.Torus(), TIMES, np.zeros((6, 2)))
    flat = sg.Diffusion.ito(sg.Euclidean(2), [a, 0], [[1], [0]], {a: 1})
    with pytest.raises(sg.SymgeoError, match="elliptic"):
        fit(flat, TIMES, np.zeros((6, 2)))
    points = np.tile([0.0, 0, 1], (40_000, 1))
    points[30_000] *= 2
    with pytest.raises(sg.SymgeoError, match="row 30000 of points"):
        fit(models.sphere().process, np.arange(40_000), points)
