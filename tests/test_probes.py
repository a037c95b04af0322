"""A fault in a small region, at another time or at another scale is found when it is declared."""

import numpy as np
import pytest
import sympy as sp

import symgeo as sg

x, y, z, u, v, t = sp.symbols("x y z u v t", real=True)
SPHERE, CIRCLE, LINE, PLANE = sg.Sphere(2), sg.FlatTorus(1), sg.Euclidean(1), sg.Euclidean(2)
CYLINDER = sg.Chart((u, v), sp.eye(2), periods={u: 2 * sp.pi})


def box(*conditions):
    return sp.Piecewise((1, sp.And(*conditions)), (0, True))


# Each is negligible but in a small part of the sphere, or of time.
ON_THE_SPHERE = [
    sp.exp(-1e5 * ((x - 0.6) ** 2 + y**2 + (z - 0.8) ** 2)),
    box(z > 0.99999),
    box(abs(x - 0.3) < 1e-4, abs(y + 0.2) < 1e-4),
    sp.Max(0, 1e-6 - (z - 0.5) ** 2),
    box(t > 7000.1, t < 7000.2),
    sp.exp(-((t - 3e-9) ** 2) * 1e22),
    sp.Heaviside(t - 50) * sp.Heaviside(x - 0.999),
    1 + sp.tanh(1e4 * (y - 0.9999)),
    (t / 1e9) ** 4,
]


@pytest.mark.parametrize("patch", ON_THE_SPHERE, ids=str)
def test_a_drift_is_tangent_everywhere_and_always(patch):
    turn = sp.Matrix([-y, x, 0])
    sg.Diffusion(SPHERE, drift=turn * (1 + patch), time=t)
    with pytest.raises(sg.SymgeoError, match="drift is not tangent"):
        sg.Diffusion(SPHERE, drift=turn + patch * sp.Matrix([x, y, z]), time=t)


@pytest.mark.parametrize("patch", ON_THE_SPHERE[:4], ids=str)
def test_noise_and_quotients_are_checked_in_small_regions(patch):
    with pytest.raises(sg.SymgeoError, match="noise is not tangent"):
        sg.Diffusion.stratonovich(SPHERE, 0, [[-y, x, patch]])
    with pytest.raises(sg.SymgeoError, match="changes under map"):
        sg.Diffusion(sg.Projective(2), scale=1 + patch)
    sg.Diffusion(sg.Projective(2), scale=1 + patch + patch.xreplace({c: -c for c in (x, y, z)}))


def test_a_weak_field_must_be_tangent_too():
    with pytest.raises(sg.SymgeoError, match="noise is not tangent"):
        sg.Diffusion.stratonovich(SPHERE, 0, [[-y, x, 0], [0, 0, 1e-9]])


@pytest.mark.parametrize(
    "patch",
    [
        sp.exp(-((u - 3) ** 2) * 1e6),
        u * box(v > 500),
        u * (v / 1e5) ** 8,
        1 / (1 + 1e16 * (u - 2) ** 2),
    ],
    ids=str,
)
def test_periods_hold_everywhere(patch):
    with pytest.raises(sg.SymgeoError, match="not periodic in u"):
        sg.Diffusion(CYLINDER, drift=[sp.sin(u) + patch, 0])
    with pytest.raises(sg.SymgeoError, match="not periodic in u"):
        sg.Chart((u, v), sp.diag(1 + patch**2, 1), periods={u: 2 * sp.pi})
    assert not sg.Embedding((u, v), [sp.cos(u), sp.sin(u), v, patch]).kernels.layout.periods


@pytest.mark.parametrize(
    "term",
    [
        sp.sign(sp.sin(u)),
        sp.exp(1e4 * (sp.cos(u - 2) - 1)),
        sp.Mod(u, 2 * sp.pi),
        sp.Abs(sp.sin(u / 2)),
        1 / (1 - sp.cos(u)),
        sp.tan(u / 2),
        sp.atan2(sp.sin(u), sp.cos(u)),
        sp.cos(u - 1e3 * t),
    ],
    ids=str,
)
def test_rough_periodic_terms_are_accepted(term):
    assert sg.Diffusion(CIRCLE, drift=[term], time=t).dim == 1


def test_a_quotient_sees_a_small_bump_and_a_small_hole():
    bump, turn = sp.exp(-1e6 * ((x - 3) ** 2 + (y - 4) ** 2)), [[-x, -y]]
    outside = x**2 + y**2 > 1
    with pytest.raises(sg.SymgeoError, match="not an isometry"):
        sg.Quotient(sg.Chart((x, y), sp.eye(2) * (1 + bump), outside), turn)
    with pytest.raises(sg.SymgeoError, match="off the manifold"):
        sg.Quotient(sg.Chart((x, y), sp.eye(2), outside & ((x - 3) ** 2 + y**2 > 1e-6)), turn)


def test_noise_that_stops_in_a_small_region_is_not_elliptic():
    X = sg.Diffusion.ito(PLANE, [1, 0], sp.diag(1, 1 - box(x > 8, x < 8.01)))
    with pytest.raises(sg.SymgeoError, match=r"elliptic.* around \[8\.00"):
        sg.log_density(X, [0, 0], [10, 0], 10)


@pytest.mark.parametrize(
    "sigma",
    [sp.diag(1e12, 1e-12), sp.diag(x, abs(y)), sp.diag(sp.exp(-1e4 * x**2), sp.Max(y, 0.1))],
)
def test_noise_in_any_units_that_fails_on_no_open_set_is_elliptic(sigma):
    point = [0.001, 2]
    X = sg.Diffusion.ito(PLANE, [0, 0], sigma)
    expected = np.array(sigma.subs({x: point[0], y: point[1]}).diagonal(), float)[0] ** -2
    np.testing.assert_allclose(np.diag(X.induced_metric(point)), expected)


def test_a_distant_end_of_the_noise_is_an_edge():
    X = sg.Diffusion.ito(LINE, [0], sp.sqrt(1e4 - x**2))
    with pytest.raises(sg.SymgeoError, match="outside the domain"):
        sg.simulate(X, 101, 1)


def test_a_process_may_live_far_from_the_origin():
    X = sg.Diffusion.ito(
        PLANE, [0, 0], sp.diag(sp.cosh(x + 3 * 10**9), sp.exp(-((y - 10**6) ** 2)))
    )
    np.testing.assert_allclose(X.induced_metric([-3e9, 1e6]), np.eye(2))
