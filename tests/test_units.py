"""Results do not depend on units, origin or conditioning.

Each manifold is declared twice: plainly, and with x = origin + unit·z, a metric scaled by length²,
and a clock that runs at another pace. The second's results are converted back and compared.
"""

import functools
from typing import NamedTuple

import numpy as np
import pytest
import scipy
import sympy as sp
from numpy.testing import assert_allclose

import symgeo as sg

a, b, c, t = sp.symbols("a b c t", real=True)


class Change(NamedTuple):
    units: tuple = (1, 1, 1)
    shifts: tuple = (0, 0, 0)  # in the new units' own size
    length: float = 1
    second: float = 1


CHANGES = {
    "apart": Change((1e12, 1e-12, 1e5), length=1e-12, second=1e12),
    "moved": Change((1e-12, 3e11, 1e-7), (2e5, -7e4, 1e5), length=1e12, second=1e-12),
    "small": Change((1e-12, 1e-12, 1e-12), length=1e-12, second=1e-12),
}


class Case(NamedTuple):
    M: object
    plain: list  # the plain coordinates, in terms of the declared ones
    origin: np.ndarray
    unit: np.ndarray
    length: float


POINTS = {
    "half plane": [[0.3, 1.2], [-0.9, 0.5], [1.5, 2.0]],
    "sheared": [[0.3, 1.2], [-0.9, 0.5], [1.5, -0.4]],
    "torus": [[0.3, 1.2], [5.9, 0.5], [1.5, 2.6]],
    "angles": [[0.3, 0.4], [3.2, 0.5], [1.5, 1.2]],
    "ellipsoid": [[0.6, 0, 0.4], [0, 0.48, 0.4], [-0.8, 0.48, 0]],
}


@functools.cache
def declare(name, change=Change()):  # noqa: B008
    size, length = len(POINTS[name][0]), change.length
    coords = (a, b, c)[:size]
    # A level set has the metric of its coordinates, so they share one unit.
    unit = np.full(3, length) if name == "ellipsoid" else np.array(change.units[:size], float)
    origin = unit * change.shifts[:size]
    plain = [(q - float(o)) / float(s) for q, o, s in zip(coords, origin, unit, strict=True)]
    plain = list(coords) if change == Change() else plain
    u, v = plain[:2]
    rates = sp.diag(*(length / unit).tolist())
    if name == "half plane":
        M = sg.Chart(coords, rates**2 / v**2, domain=v > 0)
    elif name == "sheared":
        cross = sp.sin(u) / 2
        M = sg.Chart(coords, rates * sp.Matrix([[2 + sp.tanh(v), cross], [cross, 1]]) * rates)
    elif name == "ellipsoid":
        M = sg.LevelSet(coords, change.units[0] * (u**2 + (v / 0.8) ** 2 + (2 * plain[2]) ** 2 - 1))
    else:
        ring, height = (2 + sp.cos(v), sp.sin(v)) if name == "torus" else (sp.sin(v), sp.cos(v) / 2)
        position = [ring * sp.cos(u), ring * sp.sin(u), height]
        M = sg.Embedding(
            coords, [length * (p + s) for p, s in zip(position, change.shifts, strict=True)]
        )
    return Case(M, plain, origin, unit, length)


def back(name, case, points):
    """Plain coordinates, with angles as points of the circle."""
    plain = (np.asarray(points) - case.origin) / case.unit
    return np.exp(1j * plain) if name in ("torus", "angles") else plain


@functools.cache
def geometry(name, change=Change()):  # noqa: B008
    case = M, plain, origin, unit, length = declare(name, change)
    x = origin + unit * np.array(POINTS[name])
    v, f = M.log(x[0], x[1:]), sp.sin(plain[0]) * sp.cos(plain[1])
    found = {
        "metric": M.metric(x) * np.outer(unit, unit) / length**2,
        "christoffel": M.christoffel(x) * np.outer(unit, unit) / unit[:, None, None],
        "curvature": M.scalar_curvature(x) * length**2,
        "laplacian": M.laplacian(f)(x) * length**2,
        "log": v / unit,
        "exp": back(name, case, M.exp(x[0], 1.7 * v)),
        "distance": M.distance(x[:, None], x) / length,
        "geodesic": back(name, case, M.geodesic(x[1], x[2], [0.3, 0.8])),
        "transport": M.transport(x[0], x[1], v[1]) / unit,
        "mean": back(name, case, sg.frechet_mean(M, x)),
    }
    if hasattr(M, "locate"):
        found["locate"] = back(name, case, M.locate(M.embed(x)))
    return found


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", POINTS)
def test_geometry_in_any_units(name, change):
    for key, value in geometry(name, CHANGES[change]).items():
        assert_allclose(value, geometry(name)[key], atol=1e-6, err_msg=key)


@functools.cache
def dynamics(name, change=Change()):  # noqa: B008
    M, plain, origin, unit, length = declare(name, change)
    x, second = origin + unit * np.array(POINTS[name]), change.second
    potential = sp.cos(plain[1]) * (1 + sp.sin(t / second)) * length**2 / second
    X = sg.Diffusion(M, potential=potential, scale=0.7 * length / second**0.5, time=t)
    density = sg.log_density(X, x[0], x[1], second, rng=0)
    paths = sg.simulate(X, x[0], second, paths=4000, save="end", rng=0)
    assert not paths.exited.any()
    heights = np.cos((paths.end - origin)[:, 1] / unit[1])
    return np.array(
        [
            [density.value + M.dim * np.log(length), heights.mean()],
            [density.error + 1e-4, heights.std() / len(heights) ** 0.5],
        ]
    )


@pytest.mark.parametrize(
    ("name", "change"),
    [("half plane", "apart"), ("sheared", "small"), ("torus", "moved"), ("ellipsoid", "moved")],
)
@pytest.mark.slow
def test_processes_in_any_units(name, change):
    (found, error), (plain, plain_error) = dynamics(name, CHANGES[change]), dynamics(name)
    assert (np.abs(found - plain) < 4 * np.hypot(error, plain_error)).all()


@pytest.mark.parametrize("change", CHANGES)
def test_points_off_a_level_set_are_refused_in_any_units(change):
    M, _, origin, unit, _ = declare("ellipsoid", CHANGES[change])
    printed = origin + unit * [0.601, 0, 0.399]
    assert M.distance(printed, printed) == 0
    for call in (M.scalar_curvature, lambda x: M.distance(x, x)):
        with pytest.raises(sg.SymgeoError, match="off the manifold"):
            call(origin + unit * [0.6, 0, 0.45])


@pytest.mark.parametrize("units", [(1e12, 1e-12), (1e-12, 1e-12)])
def test_noise_in_mixed_units(units):
    sigma = np.diag(units) @ [[1, 0], [0.5, 2]]
    X = sg.Diffusion.ito(sg.Chart((a, b), sp.eye(2)), [-a, -b], sigma)
    end = np.multiply(units, [0.3, -1])
    law = scipy.stats.multivariate_normal(
        cov=np.array([[1, 0.5], [0.5, 4.25]]) * (1 - np.exp(-2)) / 2
    )
    found = sg.log_density(X, [0, 0], end, 1, rng=0)
    assert abs(found.value + np.log(units).sum() - law.logpdf([0.3, -1])) < 4 * found.error + 1e-3


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_transport_across_the_seam_of_a_klein_bottle(size):
    torus = sg.Chart((a, b), sp.eye(2), periods={a: 2 * size, b: size})
    klein = sg.Quotient(torus, [[a + size, -b]])
    carried = klein.transport([0.1 * size, 0.2 * size], [0.9 * size, 0.8 * size], [1, 2])
    assert_allclose(carried, [1, -2])


def test_a_stereographic_chart_in_mixed_units_reaches_round_its_pole():
    units = np.array([3e10, 7e-9])
    u, v = a / 3e10, b / 7e-9
    M = sg.Chart((a, b), sp.diag(*(units**-2).tolist()) * 4 / (1 + u**2 + v**2) ** 2)
    assert M.distance([3, 4] * units, [-3, -4] * units) == pytest.approx(4 * np.arctan(0.2))


def test_polar_coordinates_with_a_small_shifted_radius():
    r = (a - 3e-8) / 1.5e-12
    M = sg.Chart((a, b), sp.diag(1.5e-12**-2, r**2), r > 0, {b: 2 * sp.pi})
    assert M.distance([3e-8 + 3e-12, 0], [3e-8 + 6e-12, np.pi]) == pytest.approx(6)


def test_a_group_whose_basis_mixes_units():
    scales = np.array([1e-12, 1e12])
    plain = sg.MatrixGroup([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])
    scaled = sg.MatrixGroup(plain.basis * scales[:, None, None])
    assert scaled.scalar_curvature(np.eye(2)) == pytest.approx(-2e-24)
    assert_allclose(scaled.exp(np.eye(2), [1e12, 0]), plain.exp(np.eye(2), [1, 0]))


def congruence(order, kind):
    """A matrix A for which AAᵀ has condition 10¹⁰."""
    turn = scipy.linalg.qr(np.random.default_rng(order).normal(size=(order, order)))[0]
    scales = np.diag([1e-3] + [1e-8] * (order - 1))
    return scales if kind == "diagonal" else turn @ scales


@pytest.mark.parametrize("kind", ["diagonal", "rotated"])
@pytest.mark.parametrize("order", [2, 3])
def test_covariances_of_condition_1e10(order, kind):
    """Rounding a rotated matrix's entries moves it by about 10⁻⁶."""
    M, A = sg.SPD(order), congruence(order, kind)
    close = functools.partial(assert_allclose, atol=1e-4 if kind == "rotated" else 1e-7)
    undo = np.linalg.inv(A)
    logs = np.random.default_rng(0).normal(0, 0.5, (2, order, order))
    logs += logs.transpose(0, 2, 1)
    base, (y, v) = A @ A.T, A @ [scipy.linalg.expm(logs[0]), logs[1]] @ A.T
    half = scipy.linalg.expm(logs[0] / 2)
    close(M.distance(base, y), np.linalg.norm(logs[0]))
    close(M.distance(1e-6 * np.eye(order), base), np.log(1e10) * (order - 1) ** 0.5)
    close(undo @ M.log(base, y) @ undo.T, logs[0])
    close(undo @ M.exp(base, v) @ undo.T, scipy.linalg.expm(logs[1]))
    close(undo @ M.geodesic(base, y, [0.5])[0] @ undo.T, half)
    close(undo @ M.transport(base, y, v) @ undo.T, half @ logs[1] @ half)
    close(undo @ sg.frechet_mean(M, [base, y]) @ undo.T, half)

    # log det P is Brownian motion of variance n·t, here with the drift −n·2.
    X = sg.Diffusion(M, drift=-M.coords, potential=sp.log(M.coords.det()))
    ends = undo @ sg.simulate(X, base, 1, paths=2000, save="end", rng=0).end @ undo.T
    assert abs(np.linalg.slogdet(ends)[1].mean() + 2 * order) < 4 * (order / 2000) ** 0.5
    far = sg.log_density(M, base, A @ half @ A.T, 0.4, rng=0)
    near = sg.log_density(M, np.eye(order), half, 0.4, rng=0)
    assert abs(far.value - near.value) < 4 * np.hypot(far.error, near.error) + 1e-4


@pytest.mark.parametrize("kind", ["diagonal", "rotated"])
@pytest.mark.parametrize("order", [2, 3])
def test_quantities_at_covariances_of_condition_1e10(order, kind):
    M, A = sg.SPD(order), congruence(order, kind)
    P, f = A @ A.T, sp.log(M.coords.det())
    close = functools.partial(assert_allclose, rtol=1e-4)
    close(M.scalar_curvature(P), -order * (order - 1) * (order + 2) / 8)
    close(
        M.volume_element(P), M.volume_element(np.eye(order)) / abs(np.linalg.det(A)) ** (order + 1)
    )
    close(M.laplacian(f**2)(P), 2 * order)
    close(M.grad(f)(P), P[np.triu_indices(order)])
    close(M.laplace_beltrami_drift(P), (order + 1) / 4 * P[np.triu_indices(order)])


def test_covariances_declared_by_hand_and_in_a_product():
    P = sp.Matrix([[a, b], [b, c]])
    axes = [P.inv() * P.diff(q) for q in (a, b, c)]
    fisher = sg.Chart(
        (a, b, c), [[(p * q).trace() / 2 for q in axes] for p in axes], [a > 0, P.det() > 0]
    )
    A = congruence(2, "rotated")
    x, y = (
        np.append((A @ np.diag(d) @ A.T)[np.triu_indices(2)], d[1]) for d in ([1, 6], [np.e, 0.5])
    )
    expected = np.hypot(np.hypot(1, np.log(12)) / 2**0.5, 2 * np.pi - 5.5)
    assert sg.Product(fisher, sg.FlatTorus(1)).distance(x, y) == pytest.approx(expected, abs=1e-4)


def test_small_matrices_must_be_symmetric_too():
    with pytest.raises(sg.SymgeoError, match="not symmetric"):
        sg.SPD(2).distance([[1, 5e-9], [0, 1e-16]], np.eye(2))
