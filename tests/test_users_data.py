"""Data as users hold it: batches of samples, degrees, rounded times and weights."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgeo as sg

x, y, m = sp.symbols("x y m", real=True)
k, s = sp.symbols("k s", positive=True)
LINE, PLANE = sg.Chart([x], [[1]]), sg.Chart((x, y), sp.eye(2))
BATCH = np.arange(3.0)[:, None, None] + np.random.default_rng(0).normal(size=(3, 20, 2))


def test_each_sample_of_a_batch_gets_its_frechet_mean():
    np.testing.assert_allclose(sg.frechet_mean(PLANE, BATCH), BATCH.mean(1), atol=1e-6)
    deep = BATCH.reshape(3, 2, 10, 2)
    np.testing.assert_allclose(sg.frechet_mean(PLANE, deep), deep.mean(2), atol=1e-6)
    assert sg.frechet_mean(PLANE, BATCH[:0]).shape == (0, 2)


def test_weights_broadcast_against_a_batch():
    counts = np.random.default_rng(1).multinomial(20, np.full(20, 0.05), size=4)
    resampled = sg.frechet_mean(PLANE, BATCH[0], counts)
    np.testing.assert_allclose(resampled, counts @ BATCH[0] / 20, atol=1e-6)
    shared = sg.frechet_mean(PLANE, BATCH, counts[0])
    np.testing.assert_allclose(shared, counts[0] @ BATCH / 20, atol=1e-6)
    with pytest.raises(sg.SymgeoError, match="row 1 of data is empty"):
        sg.frechet_mean(PLANE, BATCH[0], counts * [[1], [0], [1], [1]])


@pytest.mark.parametrize("call", [sg.diffusion_mean, sg.mean_posterior, sg.likelihood_surface])
def test_a_batch_of_samples_is_never_pooled(call):
    with pytest.raises(sg.SymgeoError, match=r"one sample.*batch of samples of shape \(3,\)"):
        call(PLANE, BATCH, 1.0)


CIRCLE, TORUS = sg.FlatTorus(1), sg.FlatTorus(2)
WANDER = sg.Diffusion(CIRCLE, scale=s, params={s: 1})
HOURS = np.arange(60.0)
BEARINGS = (290 + np.cumsum(np.random.default_rng(0).normal(0, 15, 60))) % 360
READERS = {
    "fit": lambda a: sg.fit(WANDER, HOURS, a),
    "parameter_posterior": lambda a: sg.parameter_posterior(WANDER, HOURS, a, {s: stats.expon()}),
    "impute": lambda a: sg.impute(WANDER, HOURS, a, 0.5),
    "frechet_mean": lambda a: sg.frechet_mean(TORUS, np.c_[np.radians(a), a]),
    "diffusion_mean": lambda a: sg.diffusion_mean(CIRCLE, a),
    "mean_posterior": lambda a: sg.mean_posterior(CIRCLE, a),
    "likelihood_surface": lambda a: sg.likelihood_surface(CIRCLE, a - 180, 1),
}


@pytest.mark.parametrize("name", READERS)
def test_degrees_are_not_wrapped_as_radians(name):
    with pytest.raises(sg.SymgeoError, match="degrees"):
        READERS[name](5 * np.round(BEARINGS / 5))
    with pytest.raises(sg.AccuracyWarning, match="degrees"):
        READERS[name](BEARINGS)


@pytest.mark.parametrize(("rate", "noise", "first"), [(0.5, 0.3, 0), (0, 0.8, 100), (5, 0.3, 1)])
def test_unwrapped_radians_are_accepted(rate, noise, first):
    rng = np.random.default_rng(1)
    gaps = rng.uniform(0.5, 1.5, 59)
    times = np.r_[0, gaps.cumsum()]
    angles = first + np.r_[0, rng.normal(rate * gaps, noise * gaps**0.5).cumsum()]
    for given in (angles, angles % (2 * np.pi) + 2 * np.pi * rng.integers(-3, 4, 60) * (rate < 1)):
        found = sg.impute(CIRCLE, times, given, times[7]).points
        assert found.item() == pytest.approx(angles[7] % (2 * np.pi))
    sample = rng.normal(1, 0.3, 30)
    turned = sample + 2 * np.pi * rng.integers(-9, 10, 30)
    assert sg.frechet_mean(CIRCLE, turned).item() == pytest.approx(sample.mean())


def test_a_period_of_360_takes_degrees():
    compass = sg.Chart([x], [[1]], periods={x: 360})
    assert sg.frechet_mean(compass, [350, 20]).item() == pytest.approx(5)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-12), (1.7e9, 1), (0, 1e12)])
def test_times_equal_up_to_rounding(origin, unit):
    times = origin + unit * np.array([0.3, 0.6, 0.9])
    below, above = np.nextafter(times, -np.inf), np.nextafter(times, np.inf)
    middle = origin + unit * 0.45
    at = np.sort([*below, *above, middle, np.nextafter(middle, np.inf)])
    X = sg.Diffusion(LINE, scale=unit**-0.5)
    found = sg.impute(X, times, [1, 2, 3], at, rng=0)
    assert np.array_equal(found.times, at)
    drawn = found.points[0, :, 0]
    assert drawn[[0, 1, 4, 5, 6, 7]].tolist() == [1, 1, 2, 2, 3, 3] and drawn[2] == drawn[3]
    with pytest.raises(sg.SymgeoError, match="before the first"):
        sg.impute(X, times, [1, 2, 3], origin + unit * 0.299)
    with pytest.raises(sg.SymgeoError, match="repeated at row 3, up to rounding"):
        sg.fit(WANDER, [*times, above[-1]], [1, 2, 3, 2.5])


def test_single_precision_times():
    found = sg.impute(LINE, np.array([0.3, 0.6], np.float32), [1, 2], [0.3, 0.6])
    assert found.points.ravel().tolist() == [1, 2]


@pytest.mark.parametrize("scale", [1e-9, 0.07, 1e6])
def test_weights_that_are_not_counts_are_relative(scale):
    rng = np.random.default_rng(2)
    variances = rng.uniform(0.5, 5, 40)
    data, shares = rng.normal(0, variances**0.5), 1 / variances / (1 / variances).sum()
    found = sg.diffusion_mean(LINE, data, weights=scale / variances, rng=0)
    mean = shares @ data
    error = np.sqrt((shares**2 / (1 - shares)) @ (data - mean) ** 2)
    assert found.mean.item() == pytest.approx(mean, abs=0.02 * error)
    assert found.stderr == pytest.approx(error, rel=0.02)
    assert found.size == pytest.approx(1 / (shares @ shares))
    exact = scale / variances @ stats.norm.logpdf(data, mean, found.t**0.5)
    assert found.log_likelihood == pytest.approx(exact, rel=1e-3)


def test_a_region_that_goes_round_the_manifold_is_flagged():
    points = sg.from_latlon([50, 70, 30], [0, 40, 45])
    with pytest.warns(sg.AccuracyWarning, match="right round"):
        sg.diffusion_mean(sg.Sphere(2), points, rng=0)
    with pytest.warns(sg.AccuracyWarning, match="count as 1"):
        sg.diffusion_mean(sg.Sphere(2), points, 0.1, weights=[1, 0.01, 0.01], rng=0)
