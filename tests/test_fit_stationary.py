"""Stationary laws with wells that paths do not pass between, against integrals on a grid."""

import numpy as np
import pytest
import scipy
import sympy as sp

import symgeo as sg
from tests.test_fit import fit

x, y, z = sp.symbols("x y z", real=True)
LINE, PLANE, SPACE = (sg.Chart((x, y, z)[:d], sp.eye(d)) for d in (1, 2, 3))
SPHERE, TORUS = sg.Sphere(2), sg.FlatTorus(2)
WELLS = 10 * (x**2 - 1) ** 2 + x / 2
NARROW = x**2 / 2 - 22 * sp.exp(-100 * (x - 6) ** 2)


def exact(potential, point, low=-12, high=12):
    grid = np.linspace(low, high, 100_001)
    total = np.trapezoid(np.exp(-2 * sp.lambdify(x, potential)(grid)), grid)
    return -2 * float(potential.subs(x, point)) - np.log(total)


def swirled(U, swirl):
    return sg.Diffusion(PLANE, [-U.diff(x) - swirl * U.diff(y), -U.diff(y) + swirl * U.diff(x)])


CASES = {
    "deep": lambda: (sg.Diffusion(LINE, potential=WELLS), [1], exact(WELLS, 1)),
    "narrow and far": lambda: (sg.Diffusion(LINE, [-NARROW.diff(x)]), [1], exact(NARROW, 1)),
    "kinks": lambda: (sg.Diffusion(LINE, potential=8 * abs(abs(x) - 2)), [1.9], np.log(4) - 1.6),
    "eight": lambda: (
        sg.Diffusion(SPACE, potential=sum(WELLS.subs(x, c) for c in (x, y, z))),
        [1, 1, 1],
        3 * exact(WELLS, 1),
    ),
    "a gradient given as a drift": lambda: (
        swirled(WELLS + sp.sqrt(1 + y**2), 0),
        [1, 0],
        exact(WELLS, 1) + exact(sp.sqrt(1 + x**2), 0),
    ),
    "no gradient": lambda: (swirled(WELLS + y**2, 0.5), [1, 0], exact(WELLS, 1) + exact(x**2, 0)),
    "torus": lambda: (
        sg.Diffusion(TORUS, potential=-20 * sum(sp.cos(3 * c) for c in TORUS.coords)),
        [0, 0],
        -2 * np.log(2 * np.pi * scipy.special.i0e(40)),
    ),
    "poles": lambda: (
        sg.Diffusion(SPHERE, potential=(x / 2 - 30 * x**2).subs(x, SPHERE.coords[2])),
        [0, 0, 1],
        exact(x / 2 - 30 * x**2, 1, -1, 1) - np.log(2 * np.pi),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_well_has_its_mass(name):
    X, point, expected = CASES[name]()
    given, free = (fit(X, [0, 1e-6], [point] * 2, free=[], stationary=s) for s in (False, True))
    assert free.log_likelihood_error < 0.01
    miss = free.log_likelihood - given.log_likelihood - expected
    assert abs(miss) < 4 * free.log_likelihood_error + 0.002


@pytest.mark.parametrize("potential", [5 * x**2 - x**4 / 10, -8 * sp.exp(-(x**2))])
def test_a_well_that_only_seems_to_confine_is_refused(potential):
    X = sg.Diffusion(LINE, potential=potential)
    with pytest.raises(sg.SymgeoError, match="no stationary law"):
        fit(X, [0, 1e-3], [0, 0], free=[], stationary=True).summary()
