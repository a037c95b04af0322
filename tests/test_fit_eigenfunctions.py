"""Fits over long gaps on compact surfaces, where a basis takes the place of bridges."""

import numpy as np
import pytest
import sympy as sp

import symgeo as sg
from symgeo.engines.fitting.transition import Transitions, design_for
from symgeo.engines.pairs import Pairs
from symgeo.engines.spectral.fixed_pairs import FixedPairs
from symgeo.engines.spectral.hierarchy import hierarchy_of
from symgeo.kernels.interface import kernels_of
from tests.fitting_models import CASES, a, sigma
from tests.test_fit import assert_is_maximum, fit


def as_pairs(times, points):
    return Pairs(points[:-1].T, points[1:].T, np.diff(times), times[:-1])


def at_other_values(X, pairs, moved):
    """Log densities from a basis that was chosen at X's own values."""
    basis = hierarchy_of(kernels_of(X)).solve(1).modes.basis
    return FixedPairs(kernels_of(X), basis, pairs).log_densities(kernels_of(moved))


@pytest.mark.parametrize("uneven", [False, True])
def test_long_gaps_on_the_sphere_give_the_exact_maximum(uneven):
    case = CASES["sphere"]()
    times, points = case.path(1.0, 400, seed=2, uneven=uneven)
    found = fit(case.process, times, points, backend="auto")
    assert_is_maximum(found, case.exact(times, points))
    assert uneven or found.numerical_error == 0


@pytest.mark.parametrize("times", [np.arange(301) * 1.1, np.cumsum(np.linspace(1, 2, 301))])
def test_a_basis_chosen_at_rest_serves_a_turning_sphere(times):
    case = CASES["sphere"]()
    points, theta = case.sample(case.truth, np.diff(times), np.random.default_rng(0)), case.truth
    resting, turning = (
        case.process.with_params(dict(zip(case.process.params, values, strict=True)))
        for values in ([0, 0, 0, 1.1], theta)
    )
    exact = case.log_densities(theta, points[:-1], points[1:], np.diff(times))
    found = at_other_values(resting, as_pairs(times, points), turning)
    np.testing.assert_allclose(found, exact, atol=1e-6)


def test_a_basis_follows_the_volume_of_the_noise():
    """The angle u is Brownian in s = u + a sin u, so its density is a wrapped normal's times s′."""
    M = sg.FlatTorus(2)
    u = M.coords[0]
    fields = [[1 / (1 + a * sp.cos(u)), 0], [0, sigma]]
    X = sg.Diffusion.stratonovich(M, [0, 0], sp.Matrix(fields), params={a: 0.1, sigma: 1.0})
    times = np.arange(301) * 4.0
    points = np.random.default_rng(0).uniform(0, 2 * np.pi, (301, 2))
    moves = np.diff(points + 0.25 * np.sin(points) * [1, 0], axis=0)[..., None]
    variances = 4.0 * np.array([[1], [0.9**2]])
    images = np.exp(-((moves + 2 * np.pi * np.arange(-4, 5)) ** 2) / (2 * variances))
    exact = np.log((images / np.sqrt(2 * np.pi * variances)).sum(axis=2)).sum(axis=1)
    exact += np.log1p(0.25 * np.cos(points[1:, 0]))
    found = at_other_values(X, as_pairs(times, points), X.with_params({a: 0.25, sigma: 0.9}))
    np.testing.assert_allclose(found, exact, atol=0.002)


def test_bridges_over_long_gaps_refuse_values_that_their_steps_cannot_follow():
    egg = sg.Ellipsoid(1, 0.8, 0.5)
    X = sg.Diffusion(egg, potential=-a * egg.coords[2], scale=sigma, params={a: 4, sigma: 1.2})
    times = np.arange(7.0)
    pairs = as_pairs(times, sg.simulate(X, [0, 0, 0.5], times, rng=1).points[0])
    bridged = Transitions(kernels_of(X), pairs, 256, design_for(0.05), np.random.default_rng(0))
    near, far = (X.with_params({a: v, sigma: s}) for v, s in ((3, 1.1), (52, 14.5)))
    assert np.isfinite(bridged.terms(kernels_of(near).params)).all()
    assert np.isnan(bridged.terms(kernels_of(far).params)).all()
