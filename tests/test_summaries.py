"""What results say: their digits, their encoding, their export and the causes that they name."""

import re

import numpy as np
import pytest
import sympy as sp
from scipy import signal

import symgeo as sg
from symgeo.results.residual_check import check_residuals

x = sp.Symbol("x", real=True)
LINE = sg.Chart([x], [[1]])


def numbers(text):
    return np.array([float(found) for found in re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?", text)])


@pytest.mark.parametrize(("origin", "unit"), [(7.9e-10, 1e-11), (1.7e9, 1), (0, 1e12)])
def test_printed_estimates_resolve_their_errors(origin, unit):
    data = origin + unit * np.random.default_rng(0).normal(0.4, 1, 50)
    centre = sg.diffusion_mean(LINE, data, rng=0)
    for text in (centre.summary(), repr(centre), repr(centre.region())):
        assert np.abs(numbers(text) - data.mean()).min() < 0.1 * centre.stderr
    posterior = sg.mean_posterior(LINE, data, unit**2, draws=200, rng=0)
    shown = numbers(posterior.summary())
    assert np.abs(shown - posterior.draws["mean"].mean()).min() < 0.1 * centre.stderr


def test_small_covariances_do_not_print_as_zero():
    data = sg.simulate(sg.SPD(2), 7.9e-10 * np.eye(2), 0.01, paths=20, rng=0).end
    assert "e-10" in sg.diffusion_mean(sg.SPD(2), data, rng=0).summary()


def test_angles_reach_arviz_whole_and_every_result_prints_on_windows():
    import arviz_stats

    circle, data = sg.FlatTorus(1), np.random.default_rng(0).normal(0, 0.3, 40)
    data = (data - data.mean()) % (2 * np.pi)
    posterior = sg.mean_posterior(circle, data, 0.09, draws=300, rng=0)
    table = arviz_stats.summary(posterior.to_arviz(), round_to="none")
    assert abs(np.sin(float(table["mean"].iloc[0]) / 2)) < 0.01
    assert float(table["sd"].iloc[0]) == pytest.approx(0.3 / 40**0.5, rel=0.2)
    centre = sg.diffusion_mean(circle, data, rng=0)
    for result in (
        posterior,
        centre,
        centre.region(),
        sg.compare_means(centre, centre),
        sg.fit(circle, np.arange(40), data, free=[], rng=0),
        sg.log_density(circle, 0, 1, 1, rng=0),
        sg.simulate(circle, [[0], [1]], 1, rng=0),
        sg.likelihood_surface(circle, data, 0.1, [0, 0.1], rng=0),
    ):
        text = repr(result) + (result.summary() if hasattr(result, "summary") else "")
        assert text.encode("cp1252").decode("cp1252") == text


NOISE = np.random.default_rng(0).normal(size=(2000, 2))


def filtered(*taps):
    return signal.lfilter(np.array(taps) / np.linalg.norm(taps), 1, NOISE, axis=0)


CAUSES = ("trend", "wrong size", "anisotropic", "not normal", "too smooth", "too rough", "cycle")


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        (NOISE, set()),
        (NOISE + 0.5, {"trend"}),
        (NOISE * 1.5, {"wrong size"}),
        (NOISE * [1.6**0.5, 0.4**0.5], {"anisotropic"}),
        (NOISE @ np.linalg.cholesky([[1, 0.6], [0.6, 1]]).T, {"anisotropic"}),
        (NOISE * [3, 1], {"anisotropic", "wrong size"}),
        (filtered(1, 0.5), {"too smooth"}),
        (filtered(1, -0.5), {"too rough"}),
        (filtered(1, -0.07, 0.25, 0.25), {"cycle"}),
    ],
)
def test_the_residual_check_names_the_cause(residuals, expected):
    text = str(check_residuals(residuals, np.array([len(residuals)])))
    assert {cause for cause in CAUSES if cause in text} == expected


@pytest.mark.parametrize(("n", "dim"), [(10, 1), (25, 3), (300, 2)])
def test_the_residual_check_keeps_its_level(n, dim):
    samples = np.random.default_rng(1).normal(size=(200, n, dim))
    # At 1%, more than 7 of 200 has a chance of 0.001.
    assert sum(check_residuals(each, np.array([n])).rejected for each in samples) <= 7
