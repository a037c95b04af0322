import numpy as np
import pytest
from scipy import stats

import symgeo as sg
from tests.references import DIFFUSION_MEANS, space, wrapped_normal

SPHERE = DIFFUSION_MEANS["sphere2"]


def assert_moments(draws, ess, mean, deviation):
    assert abs(draws.mean() - mean) < 4 * deviation / np.sqrt(ess)
    assert abs(draws.std() - deviation) < 4 * deviation / np.sqrt(ess)


@pytest.mark.parametrize("proposal", ["langevin", "uniform"])
@pytest.mark.parametrize(("key", "count"), [("posterior", 100), ("posterior_first3", 3)])
def test_reference_posteriors(key, count, proposal):
    found = sg.mean_posterior(
        space("sphere2"), SPHERE["points"][:count], 0.5, proposal=proposal, rng=0
    )
    draws, exact = found.draws["mean"], SPHERE[key]
    assert draws.shape == (4, 1000, 3) and found.rhat["mean"] < 1.05
    assert np.allclose(np.linalg.norm(draws, axis=-1), 1)
    spread = np.sqrt(np.trace(exact["covariance"]))
    assert np.linalg.norm(draws.mean(axis=(0, 1)) - exact["expectation"]) < 0.1 * spread
    assert np.sqrt(draws.var(axis=(0, 1)).sum()) == pytest.approx(spread, rel=0.1)


def test_a_conjugate_prior_far_from_the_data():
    data = np.random.default_rng(0).normal(0, 1, 20)
    prior = {"mean": stats.norm(3, 0.2)}
    found = sg.mean_posterior(sg.Euclidean(1), data, 1.0, draws=400, prior=prior, rng=0)
    assert_moments(found.draws["mean"], found.ess["mean"], (75 + data.sum()) / 45, 45**-0.5)


def test_time_has_its_inverse_gamma_posterior():
    data = np.random.default_rng(0).normal(0, 2, 12)
    found = sg.mean_posterior(
        sg.Euclidean(1), data, draws=600, prior={"t": stats.invgamma(3, scale=5)}, rng=0
    )
    exact = stats.invgamma(3 + 5.5, scale=5 + 6 * data.var())
    ranks = exact.cdf(found.draws["t"])
    assert_moments(ranks, found.ess["t"], 0.5, 12**-0.5)
    assert set(found.to_arviz().posterior.data_vars) == {"mean", "t"}
    assert "R-hat" in found.summary() and found.plot() is not None


def test_a_wide_posterior_goes_round_the_circle():
    data, grid = np.array([0.3, 5.5]), np.linspace(0, 2 * np.pi, 400, endpoint=False)
    law = wrapped_normal(data - grid[:, None], 3.0).prod(axis=1)
    found = sg.mean_posterior(sg.FlatTorus(1), data, 3.0, draws=600, rng=0)
    assert found.draws["mean"].min() >= 0 and found.draws["mean"].max() < 2 * np.pi
    mean = law @ np.cos(grid) / law.sum()
    deviation = np.sqrt(law @ (np.cos(grid) - mean) ** 2 / law.sum())
    assert_moments(np.cos(found.draws["mean"]), found.ess["mean"], mean, deviation)


def test_bad_priors_are_refused():
    for prior in ({"centre": stats.norm()}, {"t": stats.expon()}, {"mean": 3}, [1]):
        with pytest.raises(sg.SymgeoError, match="prior"):
            sg.mean_posterior(sg.Euclidean(1), [0, 1, 2], 1.0, prior=prior)
