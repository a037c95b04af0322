"""Fits and centres under kinks, barriers and singular edges, against independent likelihoods."""

import numpy as np
import pytest
import scipy
import sympy as sp

import symgeo as sg
from tests.rough_problems import Chain, killed_square_root, u

x, m, a = sp.symbols("x m a", real=True)
k, s = sp.symbols("k s", positive=True)
LINE, GAP, SIZE = sg.Chart([x], [[1]]), 0.5, 200
TIMES = GAP * np.arange(SIZE)


def assert_maximum(model, path, exact):
    """No move of a quarter of a standard error, along an axis of the covariance, does better."""
    found = sg.fit(model, TIMES, path, rng=0)
    theta = np.array(list(found.params.values()))
    moves = 0.5 * np.linalg.cholesky(found.covariance).T
    drops = exact(*theta) - np.array([[exact(*theta + way * v) for v in moves] for way in (1, -1)])
    assert drops.min() > 0
    # A quadratic falls by 1/8 there.
    assert drops.mean(axis=0) == pytest.approx(1 / 8, rel=0.7)
    assert abs(found.log_likelihood - exact(*theta)) < 4 * found.log_likelihood_error + 0.05


def chain_likelihood(potential, path, speed=1):
    chain = Chain(potential / speed, -5, 5, 700)
    return chain.log_density(path[:-1], path[1:], np.full(SIZE - 1, GAP * speed)).sum()


@pytest.mark.parametrize(
    "force", [{"potential": k * abs(x - m)}, {"drift": [sp.Piecewise((k, x < m), (-k, True))]}]
)
@pytest.mark.slow
def test_the_place_of_a_kink_is_estimated(force):
    truth = sg.Diffusion(LINE, **force, scale=s, params={k: 1, m: 0.3, s: 1})
    path = sg.simulate(truth, 0, TIMES, rng=3).points[0, :, 0]
    model = truth.with_params({k: 0.5, m: 0, s: 0.7})
    assert_maximum(model, path, lambda k, m, s: chain_likelihood(k * abs(u - m), path, s**2))


def test_the_height_of_a_barrier_between_observations():
    potential = u**2 / 2 + a * sp.exp(-(((u - 0.3) / 0.07) ** 2))
    truth = sg.Diffusion(LINE, potential=potential.subs(u, x), params={a: 1.5})
    path = sg.simulate(truth, 0, TIMES, rng=3).points[0, :, 0]
    model = truth.with_params({a: 0.5})
    assert_maximum(model, path, lambda height: chain_likelihood(potential.subs(a, height), path))


@pytest.mark.parametrize("inflow", [0.65, 0.9])
def test_a_square_root_process_near_fellers_threshold(inflow):
    rng, path, unit = np.random.default_rng(1), [0.3], -np.expm1(-GAP) / 4
    while len(path) < SIZE:
        path.append(unit * rng.noncentral_chisquare(4 * inflow, path[-1] * np.exp(-GAP) / unit))
    path, half = np.array(path), sg.Chart([x], [[1]], domain=x > 0)
    model = sg.Diffusion.ito(half, [a - k * x], s * sp.sqrt(x), params={a: 0.7, k: 1.3, s: 0.8})
    assert_maximum(
        model, path, lambda *theta: killed_square_root(path[:-1], path[1:], GAP, *theta).sum()
    )


def test_an_edge_at_infinity_is_not_taken_for_a_critical_one():
    disc = sg.PoincareDisc()
    square = sum(coord**2 for coord in disc.coords)
    X = sg.Diffusion(disc, potential=k * (1 + square) / (1 - square), params={k: 1})
    found = sg.fit(X, TIMES, sg.simulate(X, [0, 0], TIMES, rng=1).points[0], rng=1)
    assert found.numerical_error < 0.1
    assert abs(found.params[k] - 1) < 4 * found.stderr[k]


def test_a_centre_against_a_barrier_is_found_and_flagged():
    barrier = 1.5 * sp.exp(-(((u + 0.06) / 0.053) ** 2))
    X, chain = sg.Diffusion(LINE, potential=barrier.subs(u, x)), Chain(barrier, -5, 5, 1500)
    data = sg.simulate(X, 0, 0.4, 60, save="end", rng=0).end[:, 0]
    with pytest.warns(sg.AccuracyWarning, match="narrow feature"):
        found = sg.diffusion_mean(X, data, t=0.4, rng=0)
    heights = [chain.log_density(start, data, 0.4).sum() for start in np.linspace(-0.2, 0.3, 101)]
    assert chain.log_density(found.mean[0], data, 0.4).sum() > max(heights) - 0.125


@pytest.mark.parametrize("potential", [abs(u - 0.3), 2 * sp.exp(-(((u - 0.5) / 0.07) ** 2))])
def test_the_centre_beside_a_feature(potential):
    X, chain = sg.Diffusion(LINE, potential=potential.subs(u, x)), Chain(potential, -6, 6, 1500)
    data = sg.simulate(X, 0, 0.6, 80, save="end", rng=0).end[:, 0]
    exact = scipy.optimize.minimize_scalar(
        lambda start: -chain.log_density(start, data, 0.6).sum(), bounds=(-1, 0.45)
    )
    found = sg.diffusion_mean(X, data, t=0.6, rng=0)
    assert abs(found.mean - exact.x) < 0.2 * found.stderr
