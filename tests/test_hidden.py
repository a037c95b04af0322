"""State-space models, against Kalman's recursions, filters on grids, and the reference file."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symgeo as sg
from tests.hidden_models import (
    CASES,
    LINE,
    beta,
    data,
    features,
    kappa,
    model,
    n,
    sigma,
    size,
    tau,
    x,
)

norm = scipy.stats.norm
WALK = sg.Diffusion(LINE, scale=sigma, params={sigma: 1})


def assert_likelihood(found, truth, slack=1e-4):
    assert abs(found.log_likelihood - truth) < 3.5 * found.log_likelihood_error + slack


def on_a_grid(grid, transition, likelihoods, first):
    """The log-likelihood, and the filtered and smoothed laws, by the forward and backward sums."""
    filtered, total, law = [], 0, first * (grid[1] - grid[0])
    for i, own in enumerate(likelihoods):
        law = (law @ transition if i else law) * own
        total, law = total + np.log(law.sum()), law / law.sum()
        filtered.append(law)
    smoothed, later = [law], np.ones(len(grid))
    for law, own in zip(filtered[-2::-1], likelihoods[:0:-1], strict=True):
        later = transition @ (later * own)
        later /= later.max()
        smoothed.append(law * later / (law @ later))
    return total, np.array(filtered), np.array(smoothed[::-1])


def assert_means(means, grid, laws, within=0.1):
    mean = laws @ grid
    assert np.abs((means.ravel() - mean) / np.sqrt(laws @ grid**2 - mean**2)).max() < within


def steps_of(grid, mean, sd):
    return norm.pdf(grid, mean[:, None], sd) * (grid[1] - grid[0])


@pytest.mark.parametrize("name", CASES)
def test_the_reference_likelihoods_and_means(name):
    case, (times, seen, options) = CASES[name], data(name)
    # On a curved space the reference's moments are the embedding's, which the draws give.
    curved = name in ("angle", "sphere")
    found = sg.smooth(model(name), times, seen, paths=4000 if curved else 10, rng=0, **options)
    assert_likelihood(found, case["log_likelihood"], 3 * case["error"])
    assert found.log_likelihood_error < 0.1
    mean = features(name, found.points).mean(axis=0) if curved else found.mean
    assert (np.abs(mean - case["mean"]) < 0.1 * np.array(case["sd"]) + 1e-4).all()


@pytest.mark.parametrize("name", ["ou", "track", "angle", "sphere", "alleles"])
def test_the_reference_estimates_from_starts_that_are_off_by_two(name):
    case, (times, seen, options) = CASES[name], data(name)
    start = {key: value * 2 ** (-1) ** i for i, (key, value) in enumerate(case["params"].items())}
    found = sg.fit(model(name).with_params(start), times, seen, rng=0, **options)
    for key, error in case["stderr"].items():
        assert found.params[key] == pytest.approx(case["estimate"][key], abs=0.2 * error)
        assert found.stderr[key] == pytest.approx(error, rel=0.15)
    assert found.converged
    assert not found.check.rejected


def test_profile_intervals_and_the_posterior_follow_the_exact_likelihood():
    times, grid = np.arange(12.0), np.geomspace(0.05, 20, 2000)
    seen = sg.simulate(
        space := sg.StateSpace(WALK, sg.PositionError(0.5), [0.0]), 0, times, rng=3
    ).observations[0]
    law = scipy.stats.multivariate_normal
    logs = np.array(
        [
            law(cov=s * s * np.minimum.outer(times, times) + np.eye(12) / 4).logpdf(seen.ravel())
            for s in grid
        ]
    )
    found = sg.fit(space, times, seen, rng=0)
    assert found.log_likelihood == pytest.approx(logs.max(), abs=1e-3)
    assert found.intervals()[sigma] == pytest.approx(
        grid[logs > logs.max() - 1.9207][[0, -1]], rel=0.02
    )
    assert sg.fit(found.process, times, seen, free=[]).log_likelihood == pytest.approx(
        logs.max(), abs=1e-3
    )
    assert "12 observations" in found.summary()
    prior = scipy.stats.lognorm(1)
    weights = scipy.special.softmax(logs + prior.logpdf(grid) + np.log(grid))
    posterior = sg.parameter_posterior(space, times, seen, {sigma: prior}, rng=0)
    draws = posterior.draws["sigma"]
    assert abs(draws.mean() - weights @ grid) < 4 * draws.std() / np.sqrt(posterior.ess["sigma"])


def test_a_posterior_with_heavy_tailed_errors():
    times, grid, scales = np.arange(15.0), np.linspace(-25, 25, 501), np.geomspace(0.15, 6, 60)
    space = sg.StateSpace(WALK, sg.PositionError(0.7, dof=2))
    seen = sg.simulate(space, 0, times, rng=1).observations[0]
    likelihoods = scipy.stats.t.pdf(seen, 2, grid, 0.7)
    logs = np.array(
        [on_a_grid(grid, steps_of(grid, grid, s), likelihoods, np.ones(501))[0] for s in scales]
    )
    weights = scipy.special.softmax(
        logs + (prior := scipy.stats.lognorm(0.5)).logpdf(scales) + np.log(scales)
    )
    draws = sg.parameter_posterior(space, times, seen, {sigma: prior}, rng=0).draws["sigma"]
    # The emulator and the filters are each allowed about 0.07 deviations.
    assert abs(draws.mean() - weights @ scales) < 0.2 * draws.std()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_ties_missing_values_and_gaps_that_differ_by_a_million(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(10 ** rng.uniform(-3, 3, 12) * (rng.random(12) < 0.8))
    sizes, missing = rng.uniform(0.2, 3, 12), rng.random(12) < 0.25
    since = times - times[0]
    covariance = np.minimum.outer(since, since) + np.diag(sizes**2)
    seen = np.ma.masked_array(rng.multivariate_normal(np.zeros(12), covariance), missing)
    space = sg.StateSpace(WALK, sg.Measurement([x], size), [0.0], {size: 1})
    found = sg.smooth(space, times, seen, paths=2, covariates={size: sizes}, rng=0)
    known = covariance[np.ix_(~missing, ~missing)]
    assert_likelihood(found, scipy.stats.multivariate_normal(cov=known).logpdf(seen.compressed()))
    mean = np.minimum.outer(since, since)[:, ~missing] @ np.linalg.solve(known, seen.compressed())
    assert found.mean.ravel() == pytest.approx(mean, abs=1e-5)


def test_outliers_under_students_errors():
    times, grid = np.arange(40.0), np.linspace(-40, 40, 1601)
    seen = np.cumsum(np.random.default_rng(0).normal(0, 0.5, 40))
    seen[[0, 7, 20, 21, 39]] += [6, 25, -5, -5, 4]
    likelihoods = scipy.stats.t.pdf(seen[:, None], 3, grid, 0.2)
    truth, filtered, smoothed = on_a_grid(
        grid, steps_of(grid, grid, 0.5), likelihoods, np.ones(1601)
    )
    found = sg.smooth(
        sg.StateSpace(WALK.with_params({sigma: 0.5}), sg.PositionError(0.2, dof=3)),
        times,
        seen,
        rng=0,
    )
    assert_likelihood(found, truth)
    assert_means(found.mean, grid, smoothed)
    # At the second of two like outliers the filter has a mode ten deviations out, which it misses.
    known = np.arange(40) != 21
    assert_means(found.filtered.mean[known], grid, filtered[known], 0.2)


def test_a_square_hides_the_sign_and_both_modes_are_kept():
    times, grid = np.arange(25.0), np.linspace(-8, 8, 801)
    X = sg.Diffusion(LINE, drift=[(sp.Rational(1, 2) - x) / 5], scale=0.6)
    space = sg.StateSpace(
        X, sg.Measurement([x**2], 0.3), initial=-(x**2) / 2 - sp.log(2 * sp.pi) / 2
    )
    seen = sg.simulate(space, 1.5, times, rng=2).observations[0]
    steps = steps_of(grid, 0.5 + (grid - 0.5) * np.exp(-0.2), 0.6 * np.sqrt(-np.expm1(-0.4) / 0.4))
    truth, _, smoothed = on_a_grid(grid, steps, norm.pdf(seen, grid**2, 0.3), norm.pdf(grid))
    found = sg.smooth(space, times, seen, rng=0)
    assert_likelihood(found, truth)
    assert_means(found.mean, grid, smoothed)


def test_counts_with_a_stationary_start():
    times, grid = np.arange(30.0), np.linspace(-5, 5, 501)
    X = sg.Diffusion(LINE, drift=[-kappa * x], params={kappa: 0.5})
    space = sg.StateSpace(
        X, sg.Likelihood(n, n * x - sp.exp(x) - sp.log(sp.factorial(n))), "stationary"
    )
    seen = sg.simulate(space, 0, times, rng=0).observations[0]
    assert (seen == 0).any()
    steps = steps_of(grid, grid * np.exp(-0.5), np.sqrt(-np.expm1(-1)))
    truth, _, smoothed = on_a_grid(
        grid, steps, scipy.stats.poisson.pmf(seen, np.exp(grid)), norm.pdf(grid)
    )
    found = sg.smooth(space, times, seen, rng=0)
    assert_likelihood(found, truth)
    assert_means(found.mean, grid, smoothed)


def test_counts_on_a_circle_whose_log_density_is_not_concave():
    grid, counts = np.arange(200) * np.pi / 100, np.array([[3, 2, 7, 0, 1, 5, 4, 0]]).T
    circle = sg.Chart((x,), [[1]], periods={x: 2 * sp.pi})
    sensor = sg.Likelihood(n, n * sp.cos(x) - sp.exp(sp.cos(x)) - sp.loggamma(n + 1))
    steps = sum(steps_of(grid, grid + 2 * np.pi * turns, 1) for turns in (-1, 0, 1))
    truth = on_a_grid(
        grid, steps, scipy.stats.poisson.pmf(counts, np.exp(np.cos(grid))), np.ones(200)
    )[0]
    assert_likelihood(sg.smooth(sg.StateSpace(circle, sensor), np.arange(8), counts, rng=0), truth)


def test_a_state_that_is_absorbed_stays_at_the_wall():
    grid, seen = np.arange(601) / 100, np.array([1.1, 0.7, 0.2, 0.1, -0.2, 0.05, 0.1])
    steps = steps_of(grid, grid, 0.5) - steps_of(grid, -grid, 0.5)
    steps[:, 0] = 2 * norm.cdf(-grid / 0.5)
    truth, _, smoothed = on_a_grid(
        grid, steps, norm.pdf(seen[:, None], grid, 0.2), 100.0 * (grid == 1)
    )
    X = sg.Diffusion(sg.Chart((x,), [[1]], domain=x > 0), scale=0.5)
    found = sg.smooth(
        sg.StateSpace(X, sg.Measurement([x], 0.2), [1.0]), np.arange(7), seen, paths=2000, rng=0
    )
    assert_likelihood(found, truth, 0.002)
    assert (found.points[..., 0] < 1e-6).mean(axis=0) == pytest.approx(smoothed[:, 0], abs=0.05)


@pytest.mark.slow
def test_an_allele_that_is_lost():
    grid, counts = np.arange(401) / 400, np.array([[8, 5, 2, 0, 1, 0, 0, 0]]).T
    spread, push = 0.08 * 400**2 * grid * (1 - grid), 0.15 * 400 * grid * (1 - grid)
    rates = (
        np.diag((spread + push)[:-1], 1) + np.diag((spread - push)[1:], -1) - np.diag(2 * spread)
    )
    likelihoods = scipy.stats.binom.pmf(counts, 40, grid)
    truth, _, smoothed = on_a_grid(grid, scipy.linalg.expm(rates / 2), likelihoods, np.ones(401))
    M = sg.Chart((x,), [[1]], domain=(x > 0) & (x < 1))
    X = sg.Diffusion.ito(M, [0.3 * x * (1 - x)], [[0.4 * sp.sqrt(x * (1 - x))]])
    found = sg.smooth(
        sg.StateSpace(X, model("alleles").observations[0]), np.arange(8) / 2, counts, rng=0
    )
    assert_likelihood(found, truth)
    assert_means(found.mean, grid, smoothed)


def test_a_track_without_momentum_is_named_as_such():
    times, rng = np.arange(300.0), np.random.default_rng(4)
    # The steps are a little anticorrelated, which no momentum can give.
    seen = np.cumsum(rng.normal(size=300)) + rng.normal(0, 0.6, 300)
    X = sg.Kinetic(LINE, beta, sigma, params={beta: 1, sigma: 1})
    with pytest.warns(sg.AccuracyWarning, match="beta.* grows without bound"):
        found = sg.fit(sg.StateSpace(X, sg.PositionError(0.3)), times, seen, rng=0)
    walk = sg.fit(sg.StateSpace(WALK, sg.PositionError(0.3)), times, seen, rng=0)
    assert found.params[sigma] / found.params[beta] == pytest.approx(
        walk.params[sigma], abs=0.2 * walk.stderr[sigma]
    )


def test_kinetic_moments_and_a_flight_along_a_geodesic():
    ends = sg.simulate(
        sg.Kinetic(LINE, 2, 3, potential=2 * x**2), [1, 0], [8], paths=20_000, rng=0
    ).end
    # Gibbs's law has the variances σ²/(2β·4) and σ²/2β.
    assert ends.var(axis=0) == pytest.approx([9 / 16, 9 / 4], rel=4 * np.sqrt(2 / 20_000))
    flight = sg.simulate(sg.Kinetic(sg.Sphere(2), 0, 1e-9), [1, 0, 0, 0, 0, 2], [2], rng=0).end[0]
    assert flight == pytest.approx(
        [np.cos(4), 0, np.sin(4), -2 * np.sin(4), 0, 2 * np.cos(4)], abs=2e-3
    )


@pytest.mark.slow
def test_a_track_over_the_pole_is_the_same_in_any_chart_and_its_regions_cover():
    times, (lat, lon) = np.linspace(0, 6, 60), sp.symbols("lat lon", real=True)
    space = sg.StateSpace(sg.Kinetic(sg.Sphere(2), 0.02, 0.06), sg.PositionError(0.02))
    truth = sg.simulate(
        space,
        [np.sin(0.5), 0, np.cos(0.5), -0.3 * np.cos(0.5), 0, 0.3 * np.sin(0.5)],
        times,
        paths=40,
        rng=0,
    )
    found = sg.smooth(space, [times] * 40, list(truth.observations), paths=2, rng=0)
    covered = [
        track.region(0.9).contains(path).mean()
        for track, path in zip(found, truth.points, strict=True)
    ]
    assert abs(np.mean(covered) - 0.9) < 4 * np.std(covered) / np.sqrt(40)
    ahead = [
        track.filtered.region(0.9).contains(path)[5:].mean()
        for track, path in zip(found, truth.points, strict=True)
    ]
    assert abs(np.mean(ahead) - 0.9) < 4 * np.std(ahead) / np.sqrt(40)
    chart = sg.Chart(
        (lat, lon),
        sp.diag(1, sp.cos(lat) ** 2),
        domain=(lat > -sp.pi / 2) & (lat < sp.pi / 2),
        periods={lon: 2 * sp.pi},
    )
    fixes = np.radians(np.column_stack(sg.to_latlon(truth.observations[0])))
    other = sg.smooth(
        sg.StateSpace(sg.Kinetic(chart, 0.02, 0.06), sg.PositionError(0.02)), times, fixes, rng=0
    )
    assert_likelihood(other, found[0].log_likelihood, 3 * found[0].log_likelihood_error + 0.01)
    assert sg.from_latlon(*np.degrees(other.mean[:, :2].T)) == pytest.approx(
        found[0].mean[:, :3], abs=1e-3
    )
    assert list(found.to_dataframe())[:2] == ["track", "time"]
    assert "observations" in found[0].plot().get_legend_handles_labels()[1]


@pytest.mark.parametrize(
    ("M", "start"),
    [
        (sg.Torus(2, 1), [0, 0, 0, 0]),
        (sg.PoincareDisc(), [0, 0, 0, 0]),
        (sg.Projective(2), [0, 0, 1, 0.3, 0, 0]),
    ],
    ids=["torus", "disc", "projective"],
)
@pytest.mark.slow
def test_regions_cover_in_curved_charts_and_quotients(M, start):
    space, times = sg.StateSpace(sg.Kinetic(M, 1, 0.4), sg.PositionError(0.1)), np.arange(30) / 2
    truth = sg.simulate(space, start, times, paths=10, rng=0)
    found = sg.smooth(space, [times] * 10, list(truth.observations), paths=2, tol=0.3, rng=0)
    covered = [
        s.region(0.8).contains(path).mean() for s, path in zip(found, truth.points, strict=True)
    ]
    assert abs(np.mean(covered) - 0.8) < 4 * np.std(covered, ddof=1) / np.sqrt(10)


def test_normalised_vectors_are_named_as_a_cause_of_an_unbounded_likelihood():
    space = sg.StateSpace(
        sg.Diffusion(M := sg.Sphere(2), scale=sigma, params={sigma: 0.1}),
        sg.Measurement(M.coords, tau),
        params={tau: 0.01},
    )
    seen = sg.simulate(M, [0, 0, 1], np.arange(1, 50) / 100, rng=0).points[0]
    with pytest.raises(sg.SymgeoError, match="grows without bound as tau shrinks"):
        sg.fit(space, np.arange(49), seen, rng=0)


def test_degenerate_noise_with_two_sensors_and_missing_components():
    v, times = sp.Symbol("v", real=True), np.arange(1.0, 9)
    X = sg.Diffusion.ito(sg.Chart((x, v), sp.eye(2)), [v, 0], [[0], [1]])
    space = sg.StateSpace(
        X, [sg.Measurement([x, v], [0.3, 0.5]), sg.Measurement([x + v], 1)], [0, 0]
    )
    seen = [each[0] for each in sg.simulate(space, [0, 0], np.append(0, times), rng=0).observations]
    seen[0][0], seen[1][0], seen[0][3, 1], seen[1][5] = [np.nan] * 4
    s, t = np.meshgrid(times, times, indexing="ij")
    low, high = np.minimum(s, t), np.maximum(s, t)
    crossed = low * (s - low / 2)
    state = np.block([[low**2 * (3 * high - low) / 6, crossed], [crossed.T, low]])
    reading = np.kron([[1, 0], [0, 1], [1, 1]], np.eye(8))
    covariance = reading @ state @ reading.T + np.diag(np.repeat([0.09, 0.25, 1], 8))
    known = np.isfinite(values := np.hstack(seen)[1:].T.ravel())
    found = sg.smooth(space, np.append(0, times), seen, rng=0)
    assert_likelihood(
        found,
        scipy.stats.multivariate_normal(cov=covariance[np.ix_(known, known)]).logpdf(values[known]),
    )


@pytest.mark.slow
def test_attitude_from_a_gyroscope_and_two_directions():
    group, rates, times = sg.SO(3), sp.symbols("w0:3", real=True), np.arange(300) * 0.02
    X = sg.Diffusion(
        group, drift=rates, scale=sigma, params={sigma: 0.05, **dict.fromkeys(rates, 0)}
    )
    R = sp.Matrix(group.coords).reshape(3, 3)
    space = sg.StateSpace(X, sg.Measurement([*R[2, :], *R[0, :]], tau), params={tau: 0.1})
    gyroscope = dict(zip(rates, [np.sin(times), 1 + 0 * times, 2 * np.cos(3 * times)], strict=True))
    truth = sg.simulate(space, np.diag([-1, -1, 1]), times, covariates=gyroscope, rng=0)
    start = space.with_params({sigma: 0.2, tau: 0.3})
    found = sg.fit(start, times, truth.observations[0], covariates=gyroscope, rng=0)
    assert found.params[sigma] == pytest.approx(0.05, abs=4 * found.stderr[sigma])
    assert found.params[tau] == pytest.approx(0.1, abs=4 * found.stderr[tau])
    track = sg.smooth(space, times, truth.observations[0], covariates=gyroscope, rng=0)
    assert track.region(0.999).contains(truth.points[0]).mean() > 0.95
    assert track.region().semi_axes.max() < 0.1


@pytest.mark.parametrize("angle", [0.5, 1.5, 3])
def test_a_fix_far_round_the_sphere_is_at_its_true_distance(angle):
    space = sg.StateSpace(sg.Sphere(2), sg.PositionError(0.1), [0, 0, 1])
    found = sg.smooth(space, [0], [[np.sin(angle), 0, np.cos(angle)]], rng=0).log_likelihood
    # The volume's factor moves the distance that this implies by under 1%.
    assert 0.1 * np.sqrt(2 * (2 * norm.logpdf(0, 0, 0.1) - found)) == pytest.approx(angle, rel=0.01)


def test_an_error_ellipse_lies_along_its_axes():
    plane, angle = sg.Euclidean(2), sp.Symbol("angle", real=True)
    axes = [[sp.cos(angle), sp.sin(angle)], [-sp.sin(angle), sp.cos(angle)]]
    space = sg.StateSpace(plane, sg.PositionError([3, 0.1], axes=axes), params={angle: 0})
    found = sg.smooth(space, [0, 0], [[0, 1], [2, 0]], covariates={angle: [0, np.pi / 2]}, rng=0)
    assert found.mean[0] == pytest.approx(np.array([2, 1]) * 100 / (100 + 1 / 9))


def test_a_continuous_likelihood_is_drawn_from_its_density():
    space = sg.StateSpace(LINE, sg.Likelihood(n, -abs(n - 50 * x) - sp.log(2)))
    found = sg.simulate(space, 3, [1], paths=2000, rng=0)
    assert (
        scipy.stats.kstest((found.observations - 50 * found.points).ravel(), "laplace").pvalue
        > 1e-3
    )


def test_workers_do_not_change_the_result():
    times, seen, _ = data("ou")
    arguments = model("ou"), [times, times[:50]], [seen, seen[:50]]
    with ThreadPoolExecutor(2) as pool:
        first, second = (
            sg.smooth(*arguments, rng=1, backend="numpy", workers=w) for w in (1, pool)
        )
    assert np.array_equal(first[1].points, second[1].points)


SPACE = sg.StateSpace(WALK, sg.PositionError(size), params={size: 1})
PLANE = sg.Euclidean(2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sg.smooth(WALK, [0, 1], [0, 1]), "needs a StateSpace"),
        (lambda: sg.smooth(SPACE, [1, 0], [0, 1]), "must not decrease"),
        (lambda: sg.smooth(SPACE, [0, 1], [0, 1, 2]), "one row for each time"),
        (lambda: sg.smooth(SPACE, [0, 1], [0, np.inf]), "infinite"),
        (lambda: sg.smooth(SPACE, [0, 1], [np.nan, np.nan]), "do not determine"),
        (lambda: sg.smooth(SPACE, [0, 1], [0, 1], at=[-1]), "before the first time"),
        (lambda: sg.smooth(SPACE, [0, 1], [0, 1], covariates={size: [1, -1]}), "row 1"),
        (lambda: sg.fit(SPACE, [0, 1], [0, 1], [size], covariates={size: 1}), "is a covariate"),
        (lambda: sg.fit(SPACE, [0, 1], [0, 1], method="euler"), "exact points"),
        (lambda: sg.smooth(sg.Kinetic(LINE), [0, 1], [0, 1]), "needs a StateSpace"),
        (lambda: sg.log_density(SPACE, 0, 1, 1), "elliptic process"),
        (lambda: sg.StateSpace(LINE, sg.PositionError(0)), "must be positive"),
        (lambda: sg.StateSpace(LINE, sg.PositionError(tau)), "tau"),
        (
            lambda: sg.StateSpace(PLANE, sg.PositionError([1, 2], axes=[[1, 0], [1, 1]])),
            "orthonormal",
        ),
        (lambda: sg.simulate(sg.Kinetic(sg.Sphere(2)), [0, 0, 1, 0, 0, 1], 1), "not tangent"),
        (
            lambda: sg.smooth(sg.StateSpace(PLANE, sg.Measurement([PLANE.coords[0]], 1)), [0], [0]),
            "do not determine",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(sg.SymgeoError, match=cause):
        call()
