"""Shortest ways round bends that no even grid resolves."""

import numpy as np
import pytest
import scipy
import sympy as sp
from numpy.testing import assert_allclose

import symgeo as sg

x, y = sp.symbols("x y", real=True)


@pytest.mark.parametrize("thickness", [0.01, 1e-3])
def test_from_pole_to_pole_of_a_thin_ellipsoid(thickness):
    top = np.array([0, 0, thickness])
    half_meridian = 2 * scipy.special.ellipe(1 - thickness**2)
    assert sg.Ellipsoid(1, 1, thickness).distance(top, -top) == pytest.approx(half_meridian, 1e-7)


def test_a_very_thin_ellipsoid_is_a_disc_with_two_sides():
    """The way to the other side is two straight lines that meet on the rim."""
    thickness, rng = 1e-5, np.random.default_rng(0)
    above, below = rng.uniform(0, 0.95, (2, 12)) * np.exp(2j * np.pi * rng.uniform(size=(2, 12)))
    rim = np.exp(1j * np.linspace(0, 2 * np.pi, 20_000))[:, None]
    start, end = (
        np.c_[z.real, z.imag, side * thickness * np.sqrt(1 - abs(z) ** 2)]
        for z, side in ((above, 1), (below, -1))
    )
    M = sg.Ellipsoid(1, 1, thickness)
    assert_allclose(M.distance(start, end), (abs(rim - above) + abs(rim - below)).min(0), atol=1e-5)
    assert_allclose(M.exp(start, M.log(start, end)), end, atol=1e-6)


def test_along_a_curve_with_many_hairpins():
    wave = sg.LevelSet((x, y), y - sp.sin(20 * x))
    length = np.hypot(1, 20 * np.cos(np.arange(20_000) * np.pi / 10_000)).mean() * np.pi
    assert wave.distance([0, 0], [np.pi, 0]) == pytest.approx(length, 1e-7)


def test_close_components_are_not_joined():
    rings = sg.LevelSet((x, y), (x**2 + y**2 - 1) * (x**2 + y**2 - 1.21))
    with pytest.raises(sg.SymgeoError, match="no geodesic"):
        rings.distance([1, 0], [0, 1.1])


def test_a_coarse_path_that_leaps_the_rim_hides_no_shorter_way():
    M = sg.Ellipsoid(1, 1, 0.05)
    ends = np.array(
        [[-0.11785174, -0.77066304, 0.03131252], [-0.61003632, 0.63772506, -0.02351395]]
    )
    rim = np.exp(1j * np.linspace(0, 2 * np.pi, 2000))[:, None]
    flattened = abs(rim - ends[:, :2] @ [1, 1j]).sum(axis=1).min()
    # Flattening shortens every curve, and on this shape by less than 1%.
    assert flattened < M.distance(*ends) < 1.01 * flattened


@pytest.mark.parametrize("form", ["chart", "level set"])
def test_a_long_geodesic_feels_a_narrow_ridge(form):
    x, y, z = sp.symbols("x y z", real=True)
    height, near = sp.exp(-(((x - 37.3) / 0.03) ** 2)) / 10, np.linspace(37, 38, 4001)
    length = 99 + np.trapezoid(np.hypot(1, sp.lambdify(x, height.diff(x))(near)), near)
    M = sg.Graph((x, y), height) if form == "chart" else sg.LevelSet((x, y, z), [z - height])
    along = np.eye(len(M.coords))[0]
    assert M.exp(0 * along, length * along) == pytest.approx(100 * along, abs=1e-7)
    assert M.distance(0 * along, 100 * along) == pytest.approx(length, rel=1e-8)


def test_a_geodesic_passes_a_kink_in_the_metric_but_not_a_jump():
    x = sp.Symbol("x", real=True)
    assert sg.Chart([x], [[(1 + abs(x)) ** 2]]).exp(-1, 1.5) == pytest.approx(1, abs=1e-7)
    with pytest.raises(sg.SymgeoError, match="singular point"):
        sg.Chart([x], [[sp.Piecewise((1, x < 0), (9, True))]]).exp(-1, 2)
