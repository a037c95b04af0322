"""Profile intervals, against likelihoods in closed form, and parameters that are angles."""

import pickle

import numpy as np
import pytest
import scipy
import sympy as sp

import symgeo as sg

x, m, a, clock = sp.symbols("x m a clock", real=True)
k, s = sp.symbols("k s", positive=True)
LINE, Z = sg.Chart([x], [[1]]), scipy.stats.norm.isf(0.025)


def walk(n):
    steps = np.random.default_rng(n).normal(0.3, 0.8, n)
    return np.arange(n + 1.0), np.append(0, np.cumsum(steps)), steps


@pytest.mark.parametrize("method", ["bridge", "euler"])
@pytest.mark.parametrize("n", [5, 10, 200])
def test_a_normal_samples_mean_and_spread(n, method):
    times, path, steps = walk(n)
    found = sg.fit(
        sg.Diffusion(LINE, [m], scale=s, params={m: 0, s: 1}), times, path, method=method, rng=0
    )
    ends = pickle.loads(pickle.dumps(found)).intervals()
    ratios = steps.std() / np.array(ends[s])
    assert np.sqrt(n * (ratios**2 - 1 - 2 * np.log(ratios))) == pytest.approx([Z, Z], abs=0.05)
    gaps = (np.array(ends[m]) - steps.mean()) / steps.std()
    assert np.sign(gaps) * np.sqrt(n * np.log1p(gaps**2)) == pytest.approx([-Z, Z], abs=0.05)
    wald = found.intervals(method="wald")[m]
    assert wald == pytest.approx(found.params[m] + np.array([-Z, Z]) * found.stderr[m])


@pytest.mark.parametrize("n", [30, 300])
def test_a_rate_at_coarse_sampling(n):
    X, times = sg.Diffusion(LINE, [-k * x], scale=s, params={k: 1, s: 1}), 0.4 * np.arange(n + 1)
    path = sg.simulate(X, 1, times, rng=0).points[0, :, 0]

    def profile(rate):
        return -n / 2 * np.log(np.mean((path[1:] - np.exp(-0.4 * rate) * path[:-1]) ** 2))

    top = profile(-np.log(path[1:] @ path[:-1] / (path[:-1] @ path[:-1])) / 0.4)
    roots = [
        np.sqrt(2 * (top - profile(end))) for end in sg.fit(X, times, path, rng=0).intervals()[k]
    ]
    assert roots == pytest.approx([Z, Z], abs=0.2)


@pytest.mark.parametrize("method", ["bridge", "continuous"])
def test_an_intercept_far_from_the_data(method):
    times, path, _ = walk(50)
    X = sg.Diffusion(LINE, [m + a * clock], time=clock, params={m: 0, a: 0})
    found = sg.fit(X, times + 1e5, path, method=method, rng=0)
    for symbol, ends in found.intervals().items():
        assert (np.array(ends) - found.params[symbol]) / found.stderr[symbol] == pytest.approx(
            [-Z, Z], abs=0.05
        )


def test_a_bound_ends_an_interval():
    times, path, steps = walk(10)
    X = sg.Diffusion(LINE, [m], params={m: 0})
    low, high = sg.fit(X, times, path, bounds={m: (None, steps.mean() + 0.1)}, rng=0).intervals()[m]
    assert (low, high) == pytest.approx(steps.mean() + np.array([-Z / 10**0.5, 0.1]), abs=0.02)


@pytest.mark.parametrize("strength", [0.02, 1])
def test_an_angle_and_its_interval_stay_within_one_turn(strength):
    circle, times = sg.FlatTorus(1), 0.2 * np.arange(100)
    X = sg.Diffusion(circle, potential=-strength * sp.cos(circle.coords[0] - m), params={m: 0.5})
    path = sg.simulate(X, 0, times, rng=0).points[0]
    found = sg.fit(X.with_params({m: 6.2 + 2 * np.pi}), times, path, rng=0)
    assert 0 <= found.params[m] < 2 * np.pi
    for method in ("profile", "wald"):
        low, high = found.intervals(method=method)[m]
        assert high - low == pytest.approx(2 * np.pi) if strength < 1 else high - low < 2
        assert (0.5 - low) % (2 * np.pi) < high - low
