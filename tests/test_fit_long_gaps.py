"""Fits over gaps in which the drift relaxes. In one or two dimensions, grids serve them."""

import numpy as np
import pytest
import scipy
import sympy as sp

import symgeo as sg
from symgeo.engines.inference.plane_batch import plane_batch
from symgeo.kernels.interface import kernels_of
from tests.fitting_models import CASES, CHARTS, kappa, maximise, mu, ou_moments, sigma, spiral
from tests.test_fit import assert_is_maximum, fit
from tests.test_fit_eigenfunctions import as_pairs

x, y, z = sp.symbols("x y z", real=True)


def at(X, theta):
    return kernels_of(X.with_params(dict(zip(X.params, theta, strict=True))))


@np.errstate(all="ignore")
def by_grid(kernels, times, points, bias=0.003):
    pairs = as_pairs(times, points)
    return plane_batch(kernels, pairs, np.arange(len(pairs)), bias, cut=10, visits=20)


@pytest.mark.parametrize("name", CHARTS)
@pytest.mark.parametrize("uneven", [False, True])
def test_a_grid_gives_exact_densities_at_nearby_parameters_too(name, uneven):
    case = spiral(name)
    times, points = case.path(2.0, 150, seed=0, uneven=uneven)
    batch = by_grid(at(case.process, case.truth), times, points)
    assert len(batch.pairs) > (120 if uneven else 145)
    for theta, most in ((case.truth, 0.004), ([1.15, 0.55, 0.66], 0.01), ([0.9, 0.5, 0.53], 0.01)):
        exact = case.log_densities(theta, points[:-1], points[1:], np.diff(times))[batch.pairs]
        assert np.sqrt(np.mean((batch.solver(at(case.process, theta)) - exact) ** 2)) < most


@pytest.mark.parametrize(("name", "uneven"), [("exponential", False), ("bent", True)])
def test_long_gaps_in_a_plane_give_the_exact_maximum(name, uneven):
    case = spiral(name)
    times, points = case.path(2.0, 200, seed=1, uneven=uneven)
    found = fit(case.process, times, points, backend="auto")
    assert_is_maximum(found, case.exact(times, points))
    assert uneven or found.numerical_error == 0


def test_a_grid_goes_round_a_cylinder():
    """The angle less the height is Brownian, and independent of the height."""
    M = sg.Chart((x, y), sp.eye(2), periods={x: 2 * sp.pi})
    X = sg.Diffusion.ito(M, [0.4 - y, -y], sp.Matrix([[1, 0.6], [0, 0.6]]))
    times = np.arange(101) * 2.0
    points = sg.simulate(X, [0, 0], times, rng=0).points[0]
    turns = np.diff(points[:, 0] - points[:, 1])[:, None] + 2 * np.pi * np.arange(-4, 5)
    exact = np.log(scipy.stats.norm.pdf(turns, 0.8, np.sqrt(2)).sum(axis=1))
    exact += scipy.stats.norm.logpdf(points[1:, 1], *ou_moments([1, 0, 0.6], points[:-1, 1], 2.0))
    batch = by_grid(kernels_of(X), times, points)
    assert np.sqrt(np.mean((batch.solver(kernels_of(X)) - exact) ** 2)) < 0.004


@pytest.mark.parametrize("noise", [0.25, 1.8])
def test_a_grid_refuses_noise_that_it_was_not_made_for(noise):
    case = spiral("sheared")
    batch = by_grid(at(case.process, case.truth), *case.path(2.0, 100, seed=0))
    with np.errstate(all="ignore"):
        assert np.isnan(batch.solver(at(case.process, [1, 0.5, noise]))).all()


@pytest.mark.parametrize(
    ("domain", "barrier"),
    [((x - 0.3) ** 2 + y**2 > 1e-4, 0), (None, 3 * sp.exp(-(((x - 0.3) / 0.004) ** 2)))],
)
def test_no_grid_steps_over_a_hole_or_a_barrier(domain, barrier):
    def process(domain, barrier):
        plane = sg.Chart((x, y), sp.eye(2), domain=domain)
        return sg.Diffusion(plane, potential=(x**2 + y**2) / 2 + barrier)

    times, smooth = np.arange(101) * 2.0, process(None, 0)
    points = sg.simulate(smooth, [0, 0], times, rng=0).points[0]
    assert by_grid(kernels_of(smooth), times, points)
    assert not by_grid(kernels_of(process(domain, barrier)), times, points)


def test_a_line_takes_its_grid_once_the_drift_relaxes_within_a_gap():
    case = CASES["square_root"]()
    times, points = case.path(2.0, 300, seed=0)
    found = fit(case.process, times, points)
    assert_is_maximum(found, case.exact(times, points))
    assert found.numerical_error == 0


@pytest.mark.parametrize("case", [CASES["ornstein_uhlenbeck"], lambda: spiral("exponential")])
def test_an_interval_follows_the_ridge_that_long_gaps_leave(case):
    """Its upper end is at rates and noise for which the maximum's guides and grids are no use."""
    case = case()
    times, points = case.path(2.0, 200, seed=1)
    ends = fit(case.process, times, points, backend="auto").intervals()[kappa]
    estimates, _, greatest = case.exact(times, points)
    for rate in filter(np.isfinite, ends):

        def loss(rest, rate=rate):
            return -case.log_densities([rate, *rest], points[:-1], points[1:], 2.0).sum()

        least = scipy.optimize.minimize(loss, estimates[1:], method="Nelder-Mead").fun
        assert greatest + least == pytest.approx(1.92, abs=0.1)


@pytest.mark.slow
def test_a_posterior_keeps_the_tail_along_that_ridge():
    case = spiral("exponential")
    times, points = case.path(1.5, 40, seed=1)
    prior = dict.fromkeys((kappa, sigma), scipy.stats.lognorm(0.7))
    X = case.process.with_params({mu: 0.5})
    draws = sg.parameter_posterior(X, times, points, prior, rng=0).draws["kappa"]
    rates, noises = np.meshgrid(np.geomspace(0.2, 20, 120), np.geomspace(0.3, 3, 120))
    theta = [rates[..., None], 0.5, noises[..., None]]
    logs = case.log_densities(theta, points[:-1], points[1:], 1.5).sum(axis=-1)
    logs += prior[kappa].logpdf(rates) + prior[sigma].logpdf(noises) + np.log(rates * noises)
    masses = scipy.special.softmax(logs).sum(axis=0)
    for level in (0.1, 0.5, 0.9):
        quantile = np.interp(level, masses.cumsum() - masses / 2, rates[0])
        # Four standard errors at 500 effective draws.
        assert abs(np.mean(draws < quantile) - level) < 4 * np.sqrt(level * (1 - level) / 500)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_bridges_over_long_gaps_take_steps_enough_for_a_flat_likelihood(seed):
    """A double well, by a fine Markov chain, beside two Ornstein–Uhlenbeck processes."""
    drift, start = (
        [kappa * x * (mu - x**2) / 2, -kappa * y, -kappa * z],
        {kappa: 1, mu: 1, sigma: 0.6},
    )
    X = sg.Diffusion.ito(sg.Chart((x, y, z), sp.eye(3)), drift, sigma * sp.eye(3), params=start)
    times = np.arange(301) * 2.5
    points = sg.simulate(X, [1, 0, 0], times, rng=1).points[0]
    nodes, width = np.linspace(-3, 3, 900, retstep=True)

    def log_likelihood(theta):
        rate, level, noise = theta
        log_speed = np.polynomial.Polynomial([0, 0, level / 2, 0, -1 / 4]) * rate / noise**2
        jump, ratios = (noise / width) ** 2 / 2, np.exp(np.diff(log_speed(nodes)) / 2)
        leaving = jump * (np.append(ratios, 0) + np.append(0, 1 / ratios))
        decays, modes = scipy.linalg.eigh_tridiagonal(
            leaving, np.full(899, -jump), select="i", select_range=(0, 30)
        )
        modes = scipy.interpolate.CubicSpline(nodes, modes)(points[:, 0])
        well = np.log((modes[:-1] * modes[1:]) @ np.exp(-2.5 * decays) / width)
        rest = scipy.stats.norm.logpdf(
            points[1:, 1:], *ou_moments([rate, 0, noise], points[:-1, 1:], 2.5)
        )
        return (well + np.diff(log_speed(points[:, 0])) / 2).sum() + rest.sum()

    estimates, errors, _ = maximise(log_likelihood, [1, 1, 0.6])
    found = sg.fit(X, times, points, rng=seed)
    assert np.abs((list(found.params.values()) - estimates) / errors).max() < 0.2
