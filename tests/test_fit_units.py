"""Estimates do not depend on the units or the origins of the coordinates and the time."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgeo as sg
from tests import fitting_models as models
from tests.fitting_models import a, b, kappa, mu, sigma
from tests.test_fit import fit, values

x, y, T = sp.symbols("x y T", real=True)
LINE = sg.Chart([x], [[1]])
OU = models.ornstein_uhlenbeck()
TIMES, POINTS = OU.path(0.05, 200, seed=1, uneven=True)
ESTIMATES, ERRORS, _ = OU.exact(TIMES, POINTS)
# A unit of length and one of time, and then origins in those units.
every_unit = pytest.mark.parametrize(
    ("length", "time", "origin", "epoch"),
    [(1e12, 1e-12, 0, 0), (1e-12, 1e12, 5000, 0), (1, 1e-12, 0, 1.7e9), (1, 1, 1e9, 1.7e9)],
)


@every_unit
def test_a_fit_from_starting_values_in_other_units(length, time, origin, epoch):
    X = OU.process.with_params({kappa: 1, mu: 0, sigma: 1})
    found = fit(X, (TIMES + epoch) * time, (POINTS + origin) * length)
    back = np.array([time, 1 / length, time**0.5 / length])
    assert np.abs((values(found.params) * back - [0, origin, 0] - ESTIMATES) / ERRORS).max() < 0.2
    np.testing.assert_allclose(values(found.stderr) * back, ERRORS, rtol=0.1)


@every_unit
@pytest.mark.parametrize("method", ["bridge", "continuous", "posterior"])
def test_a_trend_far_from_the_origin_of_time(method, length, time, origin, epoch):
    middles = np.arange(100) + 0.5
    moves, unit = np.random.default_rng(0).normal(0.02 * middles), length / time**2
    X = sg.Diffusion(LINE, [a + b * T], None, length / time**0.5, {a: 0, b: 0}, T)
    path = (np.arange(101) + epoch) * time, (np.r_[0, moves.cumsum()] + origin) * length
    slope, error = np.polyfit(middles, moves, 1)[0], 0.1 / middles.std()
    if method == "posterior":
        prior = {a: stats.norm(0, 10 * (100 + epoch) * unit * time), b: stats.norm(0, unit)}
        posterior = sg.parameter_posterior(X, *path, prior, draws=200, rng=0, backend="numpy")
        found = posterior.draws[b].mean(), posterior.draws[b].std()
        allowed = 4 / np.sqrt(posterior.ess[b])
    else:
        result = fit(X, *path, method=method)
        found, allowed = (result.params[b], result.stderr[b]), 0.02
        assert result.stderr[a] / time == pytest.approx(
            found[1] * np.hypot(epoch + 50, middles.std()), rel=0.02
        )
    np.testing.assert_allclose(np.divide(found, unit), [slope, error], rtol=0, atol=allowed * error)


@every_unit
def test_a_centre(length, time, origin, epoch):
    data, units = np.random.default_rng(0).normal(size=(50, 2)), np.array([length, 1 / length])
    X = sg.Diffusion(sg.Chart([x, y], np.diag(units**-2.0)), scale=time**-0.5)
    found = sg.diffusion_mean(X, (data + origin) * units, rng=0)
    assert np.linalg.norm(found.mean / units - origin - data.mean(axis=0)) < 0.05 * found.stderr
    assert found.t / time == pytest.approx(data.var(axis=0).mean(), rel=0.01)
    assert found.stderr == pytest.approx(np.sqrt(data.var(axis=0).sum() / 49), rel=0.02)
