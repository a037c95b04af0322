"""Posteriors of parameters, against the exact likelihood on a grid."""

import numpy as np
import pytest
import scipy

import symgeo as sg
from tests import fitting_models as models
from tests.fitting_models import kappa, mu, sigma

CASE = models.ornstein_uhlenbeck()


def draw(X, path, prior, **options):
    return sg.parameter_posterior(X, *path, prior, rng=0, backend="numpy", **options)


def assert_matches(posterior, name, grid, log_weights):
    weights, draws = scipy.special.softmax(log_weights).ravel(), posterior.draws[name]
    mean = weights @ grid.ravel()
    spread = np.sqrt(weights @ (grid.ravel() - mean) ** 2)
    # Four standard errors of the chain, and the 0.1 that the likelihood may add.
    allowed = 4 / np.sqrt(posterior.ess[name]) + 0.1
    assert abs(draws.mean() - mean) < allowed * spread
    assert abs(draws.std() / spread - 1) < allowed
    assert posterior.rhat[name] < 1.05


@pytest.mark.parametrize(
    ("n", "rate_prior"),
    [
        (30, scipy.stats.gamma(2)),
        (200, scipy.stats.uniform(0.2, 0.7)),
        (100, scipy.stats.norm(2, 0.1)),
    ],
)
@pytest.mark.slow
def test_drift_and_noise_at_coarse_sampling(n, rate_prior):
    times, points = path = CASE.path(0.7, n, seed=1)
    prior = {kappa: rate_prior, "sigma": lambda s: -(np.log(s) ** 2) / 2}
    posterior = draw(CASE.process.with_params({mu: 2}), path, prior, draws=400)
    rates, noises = np.meshgrid(np.arange(0.005, 6, 0.01), np.linspace(0.3, 2, 170))
    theta = rates[..., None], 2, noises[..., None]
    log_weights = CASE.log_densities(theta, points[:-1], points[1:], np.diff(times)).sum(axis=2)
    log_weights += rate_prior.logpdf(rates) - np.log(noises) ** 2 / 2
    assert posterior.draws["kappa"].shape == (4, 400)
    assert_matches(posterior, "kappa", rates, log_weights)
    assert_matches(posterior, "sigma", noises, log_weights)


def test_a_parameter_that_does_nothing_keeps_its_prior():
    X = sg.Diffusion(sg.Euclidean(1), scale=sigma, params={sigma: 1, mu: 0})
    prior = {mu: scipy.stats.norm(3, 2), sigma: scipy.stats.expon()}
    grid = np.linspace(-10, 16, 500)
    posterior = draw(X, CASE.path(0.1, 50, seed=2), prior, draws=500)
    assert_matches(posterior, "mu", grid, prior[mu].logpdf(grid))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (None, "must be a dict"),
        ({"tau": scipy.stats.norm()}, "tau"),
        ({mu: 3}, "SciPy distribution"),
        ({mu: lambda _: -np.inf}, "zero at every value"),
    ],
)
def test_bad_priors(prior, message):
    with pytest.raises(sg.SymgeoError, match=message):
        draw(CASE.process, CASE.path(0.1, 20, seed=3), prior)


def test_a_funnel():
    # A short path leaves room for a rate near zero, where the mean is hardly known.
    _, points = path = CASE.path(0.05, 100, seed=3)
    prior = {kappa: scipy.stats.gamma(2), mu: scipy.stats.norm(2, 1)}
    posterior = draw(CASE.process.with_params({sigma: 0.7}), path, prior, draws=400)
    rates, means = np.meshgrid(np.arange(0.02, 9, 0.04), np.linspace(-2, 6, 200))
    theta = rates[..., None], means[..., None], 0.7
    log_weights = CASE.log_densities(theta, points[:-1], points[1:], 0.05).sum(axis=2)
    log_weights += prior[kappa].logpdf(rates) + prior[mu].logpdf(means)
    assert_matches(posterior, "kappa", rates, log_weights)
    assert_matches(posterior, "mu", means, log_weights)
