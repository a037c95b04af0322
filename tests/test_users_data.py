"""Data as users hold it: batches of samples, degrees, rounded times and weights."""

import numpy as np
import pytest
import sympy as sp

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
