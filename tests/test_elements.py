"""Finite elements on curves and surfaces, against closed forms and a Markov chain."""

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgeo as sg
from tests.references import on_meridian, sphere_density
from tests.rough_problems import Chain, u

x, y, z, s = sp.symbols("x y z s", real=True)
LINE = sg.Chart([x], [[1]])


def plane(domain=None):
    return sg.Chart((x, y), sp.eye(2), domain)


def assert_density(X, start, end, t, truth, method="elements", doubt=2e-4):
    found = sg.log_density(X, start, end, t, method=method, rng=0)
    assert np.all(np.abs(found.value - truth) < 3 * found.error + doubt)


@pytest.mark.parametrize(
    "potential",
    [3 * sp.exp(-((u - 1) ** 2) / 0.005), 2 * abs(u - 0.3), sp.Heaviside(u - 0.5), sp.cos(15 * u)],
)
def test_rough_potentials_on_a_line(potential):
    ends, X = np.array([-1, 0, 0.8, 1.5]), sg.Diffusion(LINE, potential=potential.subs(u, x))
    truth = Chain(potential, -6, 6, 2400).log_density(0.0, ends, 1.0)
    assert_density(X, 0, ends, 1, truth, doubt=0.002)


def test_many_starts_and_times_share_solves():
    starts, ends, t = np.random.default_rng(0).uniform([-1, -1, 0.2], [1, 1, 2], (50, 3)).T
    truth = stats.norm.logpdf(ends, starts * np.exp(-t), np.sqrt(-np.expm1(-2 * t) / 2))
    assert_density(sg.Diffusion(LINE, [-x]), starts, ends, t, truth)


def test_a_drift_that_switches_in_time():
    X = sg.Diffusion(LINE, [3 * sp.sign(sp.sin(2 * sp.pi * s))], scale=0.5, time=s)
    assert_density(X, 0, 1, 2.5, stats.norm.logpdf(1, 1.5, 0.5 * 2.5**0.5))


def test_the_sphere():
    angles = np.array([0, 1, 3])
    truth = np.log(sphere_density(np.cos(angles), 0.5))
    assert_density(sg.Sphere(2), [0, 0, 1], on_meridian(angles), 0.5, truth)


def test_a_disc_stops_paths_as_its_bessel_series_says():
    zeros = special.jn_zeros(0, 20)
    terms = special.j0(0.6 * zeros) * np.exp(-(zeros**2)) / (np.pi * special.j1(zeros) ** 2)
    assert_density(plane(x**2 + y**2 < 1), [0, 0], [0, 0.6], 2, np.log(terms.sum()))


def test_a_winding_river_is_one_piece():
    """Brownian motion is symmetric, and so is the river under a half turn."""
    river = plane(abs(y - 2 * sp.sin(x)) < 1)
    found = sg.log_density(river, [0, 0], [[4 * np.pi, 0], [-4 * np.pi, 0]], 20, rng=0)
    assert abs(found.value[0] - found.value[1]) < 3 * found.error.sum()
    # Its paths are among those of the straight strip that holds it.
    assert found.value[0] < stats.norm.logpdf(4 * np.pi, 0, 20**0.5) - np.pi**2 / 72 * 20


def test_a_slab_in_space_is_beyond_elements_but_not_bridges():
    slab = sg.Chart((x, y, z), sp.eye(3), abs(y) < 0.5)
    with pytest.raises(sg.SymgeoError, match="dimension 3"):
        sg.log_density(slab, [0, 0, 0], [1, 0, 0], 3, method="elements")
    found = sg.log_density(slab, [0, 0, 0], [1, 0, 0], 3, tol=0.05, rng=0)
    truth = np.log(2) - 1.5 * np.pi**2 + stats.norm.logpdf([1, 0], 0, 3**0.5).sum()
    assert abs(found.value - truth) < 4 * found.error


def test_eigenfunctions_do_not_step_over_a_narrow_barrier():
    circle, barrier = sg.FlatTorus(1), 3 * sp.exp(100_000 * (sp.cos(u - 1) - 1))
    X, ends = (
        sg.Diffusion(circle, potential=barrier.subs(u, circle.coords[0])),
        np.linspace(0, 0.9, 2000),
    )
    with pytest.raises(sg.SymgeoError, match="cannot resolve"):
        sg.log_density(X, 0.5, ends, 0.1, method="spectral")
    truth = Chain(barrier, -1.5, 2.5, 3000).log_density(0.5, ends, 0.1)
    assert_density(X, 0.5, ends, 0.1, truth, "auto", doubt=0.002)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.slow
def test_ends_in_a_deep_narrow_well_are_drawn_from_the_solved_density(dim):
    well, M = -2.5 * sp.exp(-(((u - 0.3) / 0.01) ** 2)), sg.Sphere(dim)
    X = sg.Diffusion(M, potential=well.subs(u, M.coords[-1]))
    found = sg.simulate(X, np.eye(dim + 1)[-1], 1, 20_000, save="end", rng=0)
    assert found.method == "elements"
    assert np.linalg.norm(found.end, axis=1) == pytest.approx(1)
    chain = Chain(well.subs(u, sp.cos(u)), 0, np.pi, 2500, area=sp.sin(u) ** (dim - 1))
    assert stats.kstest(np.arccos(found.end[:, -1]), chain.cdf(0.0, 1)).pvalue > 1e-4
