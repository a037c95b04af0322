"""Likelihoods and posteriors with several peaks, against exact ones."""

import numpy as np
import pytest
import scipy
import sympy as sp
from scipy import stats

import symgeo as sg
from tests import fitting_models as models
from tests.fitting_models import a, b, kappa, maximise, mu, sigma
from tests.references import wrapped_normal
from tests.test_fit import assert_is_maximum, fit, values

x, T = sp.symbols("x T", real=True)
w = sp.Symbol("w", positive=True)
LINE, CIRCLE = sg.Chart([x], [[1]]), sg.FlatTorus(1)
UNEVEN = np.random.default_rng(0).uniform(0.5, 1.5, 100)


def started(X, start):
    return X.with_params(dict(zip(X.params, start, strict=True)))


@pytest.mark.parametrize(
    ("name", "truth", "start", "even"),
    [
        ("circle", [5, 0.3], [5, 0.3], False),
        ("circle", [-9, 0.6], [0, 1], False),
        # With even gaps every alias is as good, and the start chooses.
        ("circle", [6.4, 0.3], [6, 1], True),
        ("rotations", [1, -2, 4.4, 0.2], [1, -2, 4, 1], True),
        ("sphere", [1, -2, 4.4, 0.2], [0, 0, 0, 1], False),
    ],
)
@pytest.mark.slow
def test_a_rotation_of_more_than_half_a_turn_in_a_gap(name, truth, start, even):
    case, gaps = models.CASES[name](), np.ones(60) if even else UNEVEN[:60]
    times, points = np.r_[0, gaps.cumsum()], case.sample(truth, gaps, np.random.default_rng(1))
    exact = case._replace(truth=truth).exact(times, points)
    assert_is_maximum(fit(started(case.process, start), times, points), exact)


def test_two_aliased_rates_on_a_torus():
    moves = np.random.default_rng(2).normal(np.outer(UNEVEN, [5, -7]), 0.3 * UNEVEN[:, None] ** 0.5)
    X = sg.Diffusion(sg.FlatTorus(2), [a, b], scale=sigma, params={a: 0, b: 0, sigma: 1})
    angles = np.vstack([[0, 0], moves.cumsum(axis=0)]) % (2 * np.pi)
    found = fit(X, np.r_[0, UNEVEN.cumsum()], angles)
    np.testing.assert_allclose(values(found.params)[:2], moves.sum(0) / UNEVEN.sum(), atol=0.005)


HOURS = np.arange(201) * 0.5
DAYS = np.r_[0, np.cumsum(np.r_[[1 / 24] * 96, 8, [1 / 24] * 96])]
CYCLE = mu + a * sp.cos(2 * sp.pi * T), lambda p, t: p[0] * t + p[1] * np.sinc(2 * t) * t
FORCED = {
    "a frequency": (
        a * sp.cos(w * T + b),
        lambda p, t: p[0] * np.sin(p[1] * t + p[2]) / p[1],
        HOURS,
        {a: (1, 2), w: (1, 2.3), b: (0, 1)},
    ),
    "the time of a pulse": (
        a * sp.exp(-((T - b) ** 2) / 4),
        lambda p, t: p[0] * np.pi**0.5 * scipy.special.erf((t - p[1]) / 2),
        HOURS,
        {a: (1, 4), b: (0, 70)},
    ),
    "a daily cycle with a gap": (*CYCLE, DAYS, {mu: (0, 0.1), a: (1, 2)}),
    "cycles within each gap": (*CYCLE, np.r_[0, 3 * UNEVEN.cumsum()], {mu: (0, 0.1), a: (0, 8)}),
    "a dose between observations": (
        sp.Piecewise((a, (T > 7.1) & (T < 7.2)), (0, True)),
        lambda p, t: p[0] * np.clip(t - 7.1, 0, 0.1),
        HOURS,
        {a: (0, 20)},
    ),
}


@pytest.mark.parametrize("name", FORCED)
def test_forcing_that_the_start_or_the_observations_miss(name):
    drift, integral, times, params = FORCED[name]
    start, truth = zip(*params.values(), (1, 0.3), strict=True)
    spreads = np.diff(times) ** 0.5
    moves = np.random.default_rng(0).normal(np.diff(integral(truth, times)), 0.3 * spreads)
    X = sg.Diffusion(LINE, [drift], None, sigma, dict(zip([*params, sigma], start, strict=True)), T)
    found = fit(X, times, np.r_[0, moves.cumsum()])

    def log_likelihood(p):
        return stats.norm.logpdf(moves, np.diff(integral(p, times)), p[-1] * spreads).sum()

    # A wave of the opposite sign, half a turn on, is the same one.
    exact = maximise(log_likelihood, values(found.params))
    assert exact[2] > maximise(log_likelihood, truth)[2] - 0.01
    assert_is_maximum(found, exact)
    assert not found.check.rejected


def test_a_cycle_that_cancels_in_every_gap_is_not_claimed():
    X = sg.Diffusion(LINE, [CYCLE[0]], scale=0.3, time=T, params={mu: 0, a: 1})
    moves = np.random.default_rng(0).normal(0.1, 0.3, 40)
    with pytest.warns(sg.AccuracyWarning, match="cannot identify a:"):
        found = fit(X, np.arange(41), np.r_[0, moves.cumsum()])
    assert found.params[mu] == pytest.approx(moves.mean(), abs=0.1 * found.stderr[mu])


@pytest.mark.parametrize(
    ("drift", "shift"),
    [(sp.cos(2 * sp.pi * T), 0), (sp.Piecewise((200, (T > 7.1) & (T < 7.2)), (0, True)), 20)],
)
def test_the_centre_under_a_drift_that_a_grid_aliases(drift, shift):
    data = np.random.default_rng(0).normal(0, 8**0.5, 40)
    found = sg.diffusion_mean(sg.Diffusion(LINE, [drift], time=T), data, 8, rng=0, backend="numpy")
    assert found.mean.item() == pytest.approx(data.mean() - shift, abs=0.1 * found.stderr)


def test_a_bound_on_a_sign_is_crossed_by_its_mirror_image():
    from symgeo.engines.fitting import candidates, estimate
    from symgeo.engines.fitting.parameters import read_free
    from symgeo.engines.fitting.roles import Roles
    from symgeo.engines.fitting.selection import best_of

    # The climb is put on the bound κ = 0, with the phase on the side where κ would be negative.
    drift = kappa * sp.cos(T - mu) + a * sp.sin(2 * T - mu)
    X = sg.Diffusion(LINE, [drift], time=T, params={kappa: 1e-9, mu: 1 + np.pi, a: -3})
    times, rng = np.arange(301) * 0.1, np.random.default_rng(0)
    points = np.sin(times - 1) - 1.5 * np.cos(2 * times - 1) + rng.normal(0, 0.1**0.5, 301).cumsum()
    free = read_free(X, X.kernels.using("numpy"), None)
    data = estimate.read_data(free, times, points)
    roles, euler = Roles(free, data.pairs), candidates.guiding_euler(free, data.pairs)

    def climb(peak, direct, known=()):
        return estimate._climb(free, data, peak, None, False, True, rng)

    trapped = estimate.LocalMaximum(free.start, np.nan, euler.slope(free.start)[1], True)
    with np.errstate(all="ignore"):
        assert climb(trapped, True).optimum.theta[0] < 1e-6
        found = best_of(roles, data.pairs, euler, [trapped], climb, euler.value).optimum.theta
    best = fit(X, times, points)
    assert best.params[kappa] > 2 * best.stderr[kappa]
    assert found[0] == pytest.approx(best.params[kappa], abs=0.2 * best.stderr[kappa])


def test_a_rival_maximum_is_reported():
    # Two bursts of about one size, and a model with room for one.
    pulse = sg.Diffusion(LINE, [3 * sp.exp(-((T - b) ** 2) / 4)], time=T, params={b: 50})
    points = 3 * np.pi**0.5 * scipy.special.erf((HOURS[:, None] - [20, 70]) / 2) @ [1, 1.02]
    with pytest.warns(sg.AccuracyWarning, match="another maximum"):
        found = fit(pulse, HOURS, points)
    assert found.params[b] == pytest.approx(70, abs=0.05)
    assert found.other_maxima[0][0][b] == pytest.approx(20, abs=0.05)
    assert "Another maximum" in found.summary()


def draw(X, times, points, prior):
    return sg.parameter_posterior(X, times, points, prior, draws=400, rng=0, backend="numpy")


def assert_share(chosen, share, ess):
    """Four standard errors of the draws, and the 0.03 that a mode's weight may be off by."""
    assert abs(chosen.mean() - share) < 4 * np.sqrt(share * (1 - share) / ess) + 0.03


@pytest.mark.parametrize("prior", [stats.uniform(0, 2 * np.pi), stats.triang(1, 0, 2 * np.pi)])
def test_a_posterior_across_the_ends_of_a_prior(prior):
    X = sg.Diffusion(LINE, [sp.cos(T - mu)], time=T, params={mu: 4})
    times = np.arange(101) * 0.3
    moves = np.random.default_rng(3).normal(np.diff(np.sin(times - 0.4)), 0.3**0.5)
    grid = np.linspace(0, 2 * np.pi, 2000)
    heights = stats.norm.logpdf(moves, np.diff(np.sin(times - grid[:, None])), 0.3**0.5).sum(axis=1)
    weights = scipy.special.softmax(heights + prior.logpdf(grid))
    posterior = draw(X, times, np.r_[0, moves.cumsum()], {mu: prior})
    angles = posterior.draws[mu]
    assert angles.min() >= 0 and angles.max() <= 2 * np.pi and 0.02 < weights[:1000].sum() < 0.98
    assert_share(angles < np.pi, weights[:1000].sum(), posterior.ess[mu])
    assert float(posterior.to_arviz().posterior["mu"].std()) < 0.5


def test_a_posterior_weighs_aliases_and_mirror_images():
    case, times = models.circle(), np.arange(41)
    points = case.sample([1, 0.3], np.ones(40), np.random.default_rng(0))
    prior = stats.uniform(-7, 10)
    posterior = draw(case.process, times, points, {a: prior})
    assert_share(posterior.draws[a] > 0, 0.5, posterior.ess[a])
    X = sg.Diffusion(LINE, [a**2], scale=0.3, params={a: 1})
    posterior = draw(X, times, np.unwrap(points), {a: stats.norm(0.5, 1)})
    odds = np.abs(posterior.draws[a]).mean()
    assert_share(posterior.draws[a] > 0, scipy.special.expit(odds), posterior.ess[a])


def test_the_posterior_of_a_centre_weighs_its_modes():
    half, grid = np.random.default_rng(0).normal(0, 0.15, 30), np.linspace(0, 2 * np.pi, 2000)
    data = np.r_[half, half + np.pi + 0.003]
    weights = scipy.special.softmax(np.log(wrapped_normal(data - grid[:, None], 0.5)).sum(axis=1))
    posterior = sg.mean_posterior(CIRCLE, data, 0.5, draws=400, rng=0, backend="numpy")
    assert_share(posterior.draws["mean"] < np.pi, weights[:1000].sum(), posterior.ess["mean"])
