import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special, stats

import symgeo as sg
from symgeo.engines.geodesy import blocks
from symgeo.engines.geodesy.curvature import bound_curvature
from symgeo.engines.geodesy.images import list_lifts
from symgeo.engines.geodesy.search import find_minimisers
from symgeo.engines.geodesy.shooting import follow_geodesics
from symgeo.kernels.interface import kernels_of
from tests.references import HEAT_KERNELS, on_meridian, space, sphere_density, wrapped_normal

x, y, z, s, u, v = sp.symbols("x y z s u v", real=True)
NORTH = [0, 0, 1]
ANGLES = np.array([0, 0.5, 2, np.pi])


def assert_density(process, start, ends, t, truth, method="bridge"):
    found = sg.log_density(process, start, ends, t, method=method, rng=0)
    assert np.all(found.error <= 0.01)
    assert np.all(np.abs(found.value - truth) <= 4 * found.error + 1e-9), (found.value, truth)


@pytest.mark.parametrize(
    "case",
    HEAT_KERNELS,
    ids=[f"{c['space']}-{c['regime']}-{i}" for i, c in enumerate(HEAT_KERNELS)],
)
def test_reference_densities_with_default_options(case):
    found = sg.log_density(space(case["space"]), case["x"], case["y"], case["t"], rng=0)
    assert abs(found.value - case["log_p"]) < 0.04
    assert found.error <= 0.01


@pytest.mark.parametrize("name", ["torus", "hyperbolic2", "ou"])
def test_a_batch_whose_easy_pairs_are_served_first(name, monkeypatch):
    monkeypatch.setattr(blocks, "PAIRS_A_BLOCK", 8)
    cases = 2 * [c for c in HEAT_KERNELS if c["space"] == name and c["regime"] in ("near", "tail")]
    starts, ends, t, truth = (np.array([c[k] for c in cases]) for k in ("x", "y", "t", "log_p"))
    assert len(cases) > 8
    assert_density(space(name), starts, ends, t, truth)


def test_the_saddles_between_rival_geodesics_are_guided_too():
    """From pole to pole the two shortest ways leave 2% of the mass to the long ways round."""
    kernels, one = space("ellipsoid").kernels, np.ones(1)
    poles = np.array([[[0], [0], [0.5]], [[0], [0], [-0.5]]])
    lifts = list_lifts(kernels, *poles, 0.2 * one, 0 * one, 7)
    with np.errstate(all="ignore"):
        (found,) = find_minimisers(
            kernels, lifts, bound_curvature(kernels, lifts, 7), 7, True
        ).minimisers
    halves = [2 * a * special.ellipe(1 - (0.5 / a) ** 2) for a in (0.8, 0.8, 1, 1)]
    assert np.allclose(np.sort(found.length), halves, rtol=0.01)


def test_the_mass_between_rival_geodesics_is_counted():
    (case,) = (c for c in HEAT_KERNELS if c["space"] == "ellipsoid" and c["y"] == [0, 0, -0.5])
    ends, tol = np.tile(case["y"], (16, 1)), 0.005
    found = sg.log_density(
        space("ellipsoid"), case["x"], ends, case["t"], tol=tol, method="bridge", rng=0
    )
    assert np.all(found.error <= tol) and np.all(np.abs(found.value - case["log_p"]) < 4 * tol)
    assert abs(found.value.mean() - case["log_p"]) < 4 * tol / np.sqrt(len(ends))


def test_error_bars_cover():
    angles = np.tile([0.5, 2.0, 2.8], 100)
    found = sg.log_density(
        space("sphere2"), NORTH, on_meridian(angles), 0.5, method="bridge", rng=1
    )
    scores = (found.value - np.log(sphere_density(np.cos(angles), 0.5))) / found.error
    assert np.mean(np.abs(scores) < 3) >= 0.95
    # The r.m.s. of n standard normals is 1 ± 1/√(2n). The bars also count the whole of the
    # extrapolation's correction, which makes them about 5% wider than the misses here.
    slack = 4 / np.sqrt(2 * len(scores))
    assert 0.95 * (1 - slack) < np.sqrt(np.mean(scores**2)) < 1 + slack


@pytest.mark.parametrize("t", [1e-6, 1e-3])
def test_tiny_times_follow_the_short_time_expansion(t):
    angles = np.array([0, np.sqrt(t), 4 * np.sqrt(t), 0.5, 2])
    truth = -np.log(2 * np.pi * t * np.sqrt(np.sinc(angles / np.pi))) - angles**2 / (2 * t) + t / 6
    found = sg.log_density(space("sphere2"), NORTH, on_meridian(angles), t, rng=0)
    assert np.all(np.abs(found.value - truth) <= 4 * found.error + t)
    # One step serves the typical pairs, so they take no random numbers.
    again = sg.log_density(space("sphere2"), NORTH, on_meridian(angles[:2]), t, rng=1)
    assert np.array_equal(again.value, found.value[:2])


def test_a_long_time():
    truth = np.log(sphere_density(np.cos(ANGLES), 10))
    assert_density(space("sphere2"), NORTH, on_meridian(ANGLES), 10, truth)


def test_hyperbolic_space_over_a_long_time():
    r, t = np.array([0.01, 1, 4]), 5
    truth = -1.5 * np.log(2 * np.pi * t) - t / 2 - r**2 / (2 * t) + np.log(r / np.sinh(r))
    assert_density(sg.Hyperbolic(3), NORTH, np.c_[np.tanh(r), 0 * r, 1 / np.cosh(r)], t, truth)


def test_scale_and_radius_change_the_clock_and_the_volume():
    truth = np.log(sphere_density(np.cos(ANGLES), 0.5))
    assert_density(sg.Diffusion(space("sphere2"), scale=0.1), NORTH, on_meridian(ANGLES), 50, truth)
    earth, points = sg.Sphere(2, 6371), 6371 * on_meridian(ANGLES)
    assert_density(earth, points[0], points, 0.5 * 6371**2, truth - 2 * np.log(6371))


def test_a_quotient_adds_its_images():
    truth = np.log(sphere_density(np.cos(ANGLES), 0.6) + sphere_density(-np.cos(ANGLES), 0.6))
    assert_density(sg.Projective(2), NORTH, on_meridian(ANGLES), 0.6, truth)


def test_a_product_multiplies():
    both = sg.Product(space("sphere2"), sg.FlatTorus(1))
    truth = np.log(sphere_density(np.cos(ANGLES), 0.7) * wrapped_normal(ANGLES, 0.7))
    assert_density(both, [*NORTH, 0], np.c_[on_meridian(ANGLES), ANGLES], 0.7, truth)


def test_a_strong_drift_winds_round_the_circle():
    truth = np.log(wrapped_normal(ANGLES - 20, 1))
    assert_density(sg.Diffusion(sg.FlatTorus(1), [20]), 0, ANGLES, 1, truth)
    spun = sg.Diffusion(space("circle"), [-20 * y, 20 * x])
    assert_density(spun, [1, 0], np.c_[np.cos(ANGLES), np.sin(ANGLES)], 1, truth)


def test_angles_with_poles():
    sphere = sg.Embedding((u, v), [sp.cos(u) * sp.sin(v), sp.sin(u) * sp.sin(v), sp.cos(v)])
    truth = np.log(sphere_density(np.cos(ANGLES), 0.5))
    assert_density(sphere, [0, 0], np.c_[ANGLES, ANGLES], 0.5, truth)


@given(seed=st.integers(0, 2**32 - 1))
def test_random_linear_processes_are_gaussian(seed):
    rng = np.random.default_rng(seed)
    B, sigma = (
        rng.uniform(-3, 3, (2, 2)) - 2 * np.eye(2),
        np.eye(2) + rng.uniform(-0.4, 0.4, (2, 2)),
    )
    names = sp.symbols("b:4 s:4")
    matrices = sp.Matrix(2, 2, names[:4]), sp.Matrix(2, 2, names[4:])
    values = dict(zip(names, [*B.ravel(), *sigma.ravel()], strict=True))
    process = sg.Diffusion.ito(
        sg.Euclidean(2), matrices[0] @ sp.Matrix([x, y]), matrices[1], values
    )
    t, start = rng.uniform(0.05, 1), rng.normal(size=2)
    blocks = linalg.expm(np.block([[-B, sigma @ sigma.T], [0 * B, B.T]]) * t)
    law = stats.multivariate_normal(blocks[2:, 2:].T @ start, blocks[2:, 2:].T @ blocks[:2, 2:])
    end = law.rvs(random_state=rng)
    assert_density(process, start, end, t, law.logpdf(end))


def test_a_drift_that_depends_on_time():
    process, ends = (
        sg.Diffusion(sg.Euclidean(1), [3 * sp.sin(4 * s) - x], time=s),
        np.array([-1, 2]),
    )
    mean = 3 * (np.sin(8) - 4 * np.cos(8) + 4 * np.exp(-2)) / 17
    assert_density(process, 0, ends, 2, stats.norm.logpdf(ends, mean, np.sqrt(-np.expm1(-4) / 2)))


def test_state_dependent_noise():
    positive, ends = sg.Chart([x], [[1]], domain=x > 0), np.array([0.005, 0.3, 1.5])
    truth = stats.lognorm.logpdf(ends, 0.8 * np.sqrt(10), scale=np.exp(-0.2))
    assert_density(sg.Diffusion.ito(positive, [0.3 * x], 0.8 * x), 1, ends, 10, truth)
    c = 16 / -np.expm1(-1)
    truth = np.log(c) + stats.ncx2.logpdf(c * ends, 8, c * 0.2 * np.exp(-1))
    assert_density(sg.Diffusion.ito(positive, [0.5 - x], sp.sqrt(x) / 2), 0.2, ends, 1, truth)


def test_paths_stop_at_an_edge():
    half_line, ends = sg.Chart([x], [[1]], domain=x > 0), np.array([0.01, 0.5, 2])
    truth = np.log(stats.norm.pdf(ends, 0.2) - stats.norm.pdf(ends, -0.2))
    assert_density(half_line, 0.2, ends, 1, truth)
    disc, r = sg.Chart((x, y), sp.eye(2), domain=x**2 + y**2 < 1), np.array([0, 0.5, 0.95])
    j = special.jn_zeros(0, 50)[:, None]
    modes = special.j0(j * r) / (np.pi * special.j1(j) ** 2) * np.exp(-0.2 * j**2)
    assert_density(disc, [0, 0], np.c_[r, 0 * r], 0.4, np.log(modes.sum(axis=0)))


@pytest.mark.parametrize(
    ("declare", "start", "end"),
    [
        (lambda: sg.LevelSet((x, y, z), z**2 - x**2 - y**2 - 1), NORTH, [0, 0, -1]),
        (lambda: sg.LevelSet((x, y), (x**2 + y**2 - 1) * (x**2 + y**2 - 1.21)), [1, 0], [0, 1.1]),
        (lambda: sg.Chart([x], [[1]], domain=x**2 > 1), 2, -2),
        (lambda: sg.Diffusion.ito(sg.Euclidean(1), [x], 2 * x), 1, -0.7),
        (lambda: sg.Stiefel(2, 2), np.eye(2), np.diag([1, -1])),
    ],
)
def test_separate_components_have_no_density(declare, start, end):
    found = sg.log_density(declare(), start, end, 1.0, rng=0)
    assert (found.value, found.error) == (-np.inf, 0)


@pytest.fixture(scope="module")
def hill():
    """A surface with no closed form, and a grid with its areas."""
    surface = sg.Graph((x, y), sp.exp(-(x**2) - 2 * y**2) + x * y / 4)
    ticks = np.linspace(-2.4, 2.4, 25)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    return surface, grid, surface.volume_element(grid) * 0.2**2


def test_normalisation_symmetry_and_chapman_kolmogorov(hill):
    surface, grid, areas = hill
    a, b = [0.3, -0.2], [-0.5, 0.4]
    there, onward = (
        sg.log_density(surface, *ends, 0.2, 0.03, rng=0) for ends in ((a, grid), (grid, b))
    )
    masses = np.exp(there.value) * areas
    assert (
        abs(masses.sum() - 1) < 4 * np.linalg.norm(masses * there.error) + masses @ there.error / 3
    )
    direct = sg.log_density(surface, [a, b], [b, a], 0.4, rng=1)
    assert abs(direct.value[0] - direct.value[1]) < 4 * np.linalg.norm(direct.error)
    through = masses * np.exp(onward.value)
    error = np.linalg.norm(through * np.hypot(there.error, onward.error)) / through.sum()
    assert abs(np.log(through.sum()) - direct.value[0]) < 4 * np.hypot(error, direct.error[0])


def test_starts_ends_and_times_broadcast():
    ends, times = on_meridian(np.array([0.3, 0.6, 0.9])), np.array([[0.2], [0.4]])
    found = sg.log_density(space("sphere2"), NORTH, ends, times, rng=0)
    truth = np.log([sphere_density(ends[:, 2], t) for t in times[:, 0]])
    assert found.value.shape == found.error.shape == (2, 3)
    assert np.all(np.abs(found.value - truth) < 4 * found.error)
    assert np.array_equal(pickle.loads(pickle.dumps(found)).value, found.value)
    assert sg.log_density(space("sphere2"), NORTH, np.zeros((0, 3)), 1.0).value.shape == (0,)


def test_an_unreachable_tolerance_warns_and_says_so():
    with pytest.warns(sg.AccuracyWarning, match="did not reach"):
        found = sg.log_density(space("sphere2"), NORTH, [1, 0, 0], 0.5, 1e-6, "bridge", rng=0)
    assert 1e-6 < found.error < 0.1
    assert abs(found.value - np.log(sphere_density(0, 0.5))) < 4 * found.error


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"t": 0}, "t must be positive"),
        ({"t": np.nan}, "t must be positive"),
        ({"y": [0, 0, 2]}, "off the manifold"),
        ({"y": [[1, 0, 0], [np.nan, 0, 0]]}, "row 1 of y"),
        ({"x": [0, 1]}, "shape"),
        ({"y": np.eye(3), "t": [1, 2]}, "broadcast"),
        ({"method": "exact"}, "method"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(sg.SymgeoError, match=cause):
        sg.log_density(space("sphere2"), **({"x": NORTH, "y": [1, 0, 0], "t": 1} | change))


def test_the_solvers_refuse_degenerate_noise():
    kinetic = sg.Diffusion.ito(sg.Euclidean(2), [y, 0], [[0], [1]])
    with pytest.raises(sg.SymgeoError, match="elliptic"):
        sg.log_density(kinetic, [0, 0], [1, 1], 1.0, method="elements")


def test_a_drift_that_jumps():
    start, ends, t = 0.3, np.array([0, 0.1, -0.5]), 1.0
    rate = np.abs(ends) + start
    near = np.exp(start - np.abs(ends) - t / 2) * stats.norm.pdf(ends, start, np.sqrt(t))
    truth = np.log(near + np.exp(-2 * np.abs(ends)) * stats.norm.sf(rate, t, np.sqrt(t)))
    process = sg.Diffusion(sg.Euclidean(1), [-sp.sign(x)])
    found = sg.log_density(process, start, ends, t, tol=0.03, rng=0)
    assert np.all(np.abs(found.value - truth) < 4 * found.error), (found.value - truth, found.error)


@pytest.mark.parametrize(
    "X",
    [
        sg.SE(3),
        sg.SL(2),
        sg.Diffusion(sg.Sphere(2), scale=sp.exp(sg.Sphere(2).coords[0])),
    ],
    ids=["rigid motions", "shears", "uneven noise on a sphere"],
)
def test_the_arcs_guess_at_log_is_right_to_second_order(X):
    """So halving the way cuts its miss eightfold, where the plain chord's falls fourfold."""
    kernels, rng = kernels_of(X, "numpy"), np.random.default_rng(0)
    start = kernels.facts.samples[:, :1].repeat(8, axis=1)
    way = kernels.tangent_frames(start[:, :1])[0] @ rng.standard_normal((kernels.dim, 8))
    misses = []
    for w in (0.02 * way, 0.01 * way):
        end = follow_geodesics(kernels, start, kernels("change_basis")(x=start, v=w).in_frame)[0]
        misses.append(np.linalg.norm(kernels("guess_log")(x=start, y=end).orthonormal - w))
    assert misses[0] > 7 * misses[1]
