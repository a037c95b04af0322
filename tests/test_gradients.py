"""Gradients of log densities, against differences of closed forms."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgeo as sg
from tests.references import sphere_density, wrapped_normal
from tests.rough_problems import Chain, u

x, y, m, clock = sp.symbols("x y m clock", real=True)
k, s = sp.symbols("k s", positive=True)
LINE = sg.Chart([x], [[1]])


def slopes(function, *point, step=1e-5):
    moves = step * np.eye(len(point))
    return [(function(*(point + v)) - function(*(point - v))) / (2 * step) for v in moves]


def assert_slopes(X, start, end, t, exact, **params):
    """`exact` takes the start, the end, the time and the parameters, on a line."""
    found = sg.log_density(X, start, end, t, gradients=True, rng=0)
    got = [*found.grad_x, *found.grad_y, found.grad_t, *(found.grad_params[p] for p in params)]
    errors = [found.grad_error] * 2 + [found.grad_t_error, *found.grad_params_error.values()]
    truth = slopes(exact, start, end, t, *params.values(), step=1e-3)
    assert np.all(np.abs(np.subtract(got, truth)) < 4 * np.array(errors) + 0.005)


@pytest.mark.parametrize(("dim", "t"), [(2, 0.01), (2, 0.3), (2, 2), (3, 0.01), (3, 0.5)])
def test_scores_on_spheres(dim, t):
    M, rng = sg.Sphere(dim), np.random.default_rng(0)
    start = np.eye(dim + 1)[0]
    ends = sg.simulate(M, start, t, 64, save="end", rng=rng).end
    if dim == 2:
        (rates,) = slopes(
            lambda shift: np.log(sphere_density(ends[:, 0] + shift, t)), 0.0, step=1e-7
        )
    else:
        angles = np.arccos(ends[:, 0])
        rates = (angles / t - 1 / angles + 1 / np.tan(angles)) / np.sin(angles)
    found = sg.log_density(M, start, ends, t, gradients=True, rng=rng)
    for got, here, there in ((found.grad_x, start, ends), (found.grad_y, ends, start)):
        misses = np.linalg.norm(got - rates[:, None] * (there - ends[:, :1] * here), axis=1)
        assert np.sqrt(t * np.mean(misses**2)) < 0.03
        assert np.mean((misses / (found.grad_error + 1e-3)) ** 2) < 2


def test_parameters_of_the_drift_and_the_noise():
    def exact(start, end, t, k, m, s):
        spread = s * np.sqrt(-np.expm1(-2 * k * t) / (2 * k))
        return stats.norm.logpdf(end, m + (start - m) * np.exp(-k * t), spread)

    X = sg.Diffusion(LINE, [k * (m - x)], scale=s, params={k: 1.5, m: 0, s: 0.7})
    assert_slopes(X, 0.5, -0.4, 0.8, exact, k=1.5, m=0, s=0.7)


def test_a_pulse_keeps_its_time_as_the_end_moves():
    X = sg.Diffusion(
        LINE, [sp.Piecewise((20, (clock > 0.5) & (clock < 0.6)), (0, True))], time=clock
    )
    assert_slopes(X, 0, 1, 1, lambda start, end, t: stats.norm.logpdf(end, start + 2, t**0.5))


@pytest.mark.parametrize("t", [0.59, 0.61])
def test_the_time_derivative_just_before_and_after_a_switch(t):
    X = sg.Diffusion(LINE, [sp.Piecewise((5, clock < 0.6), (0, True))], time=clock)
    assert_slopes(
        X, 0, 2, t, lambda start, end, t: stats.norm.logpdf(end, start + 5 * min(t, 0.6), t**0.5)
    )


@pytest.mark.slow
def test_a_kink_and_its_place():
    X = sg.Diffusion(LINE, potential=abs(x - m), params={m: 0.1})
    chain = Chain(abs(u), -6, 6, 2400)
    assert_slopes(X, 0.6, -0.3, 0.7, lambda a, b, t, m: chain.log_density(a - m, b - m, t), m=0.1)


def test_beside_an_edge():
    def exact(start, end, t):
        return stats.norm.logpdf(end, start, t**0.5) + np.log(-np.expm1(-2 * start * end / t))

    assert_slopes(sg.Chart([x], [[1]], x > 0), 0.2, 0.7, 1, exact)


def test_round_a_circle():
    def exact(start, end, t):
        return np.log(wrapped_normal(np.array([end - start]), t)[0])

    assert_slopes(sg.FlatTorus(1), 0.01, 2.8, 1, exact)


def test_gradients_are_raised_by_the_declared_metric():
    M = sg.Chart((x, y), sp.diag(4, 1e6))
    X = sg.Diffusion.ito(M, [0, 0], sp.Matrix([[1, 0], [1, 1]]))
    found = sg.log_density(X, [0, 0], [1, 3], 1, gradients=True, rng=0)
    assert found.grad_x == pytest.approx([-1 / 4, 2e-6], rel=1e-3)


@pytest.mark.parametrize(
    ("M", "start", "end"),
    [
        (sg.SPD(2), [[2, 0.5], [0.5, 1]], [[2.1, 0.45], [0.45, 1]]),
        (sg.SO(3), np.eye(3), sg.SO(3).exp(np.eye(3), [0.03, -0.02, 0.01])),
        (sg.Chart((x, y), sp.diag(1, sp.sin(x) ** 2)), [1, 0.01], [1.03, 6.25]),
    ],
    ids=["covariances", "rotations", "angles"],
)
def test_the_score_of_a_short_time_points_along_the_log(M, start, end):
    found = sg.log_density(M, start, end, 1e-3, tol=0.001, gradients=True, rng=0)
    assert found.grad_x.shape == M.grad(M.coords[0])(start).shape
    assert M.distance(M.exp(start, 1e-3 * found.grad_x), end) < 1e-4


def test_no_pairs_and_separate_pairs():
    assert sg.log_density(LINE, np.zeros((0, 1)), 1, 1, gradients=True).grad_x.shape == (0, 1)
    found = sg.log_density(sg.Chart([x], [[1]], sp.Ne(x, 0)), 1, [-1, 2], 1, gradients=True, rng=0)
    assert np.isnan(found.grad_x[0]) and np.isfinite(found.grad_x[1])
