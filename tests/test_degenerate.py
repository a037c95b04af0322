"""Densities, bridges and inference for noise that does not span, against closed forms."""

import itertools

import numpy as np
import pytest
import scipy
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symgeo as sg
from symgeo.kernels.interface import kernels_of
from tests import degenerate_models as models
from tests.degenerate_models import CASES, flat, process, theta, v, x, y, z

POSE = [0.8, 0.45, 0.9]


def covers(found, exact, tol=0.01):
    assert np.all(found.error <= tol)
    assert np.all(np.abs(found.value - exact) < 4 * found.error + 1e-4)


def case(name, index):
    return [each for each in CASES if each["space"] == name][index]


@pytest.mark.parametrize("given", CASES, ids=lambda each: f"{each['space']}-{each['log_p']:.2f}")
def test_reference_densities(given):
    # The rings of routes take seconds at the default tolerance, which the benchmark runs.
    tol = (
        0.03 if given["log_p"] < -4.5 and given["space"] in ("heisenberg", "rolling_ball") else 0.01
    )
    found = sg.log_density(process(given["space"]), given["x"], given["y"], given["t"], tol, rng=0)
    covers(found, given["log_p"], tol)


def test_brackets_are_a_quantity():
    X = process("unicycle")
    a, b, c = models.speed, models.along, models.turning
    sideways = sp.Matrix([[-sp.sin(theta), sp.cos(theta), 0]])
    expected = sp.Matrix.vstack(sp.zeros(1, 3), a * c * sideways, -b * c * sideways)
    assert sp.simplify(X.brackets.expr - expected) == sp.zeros(3, 3)
    module = {}
    exec(X.brackets.source(), module)
    assert np.allclose(module["brackets"](np.array(POSE)), X.brackets(POSE))
    assert np.allclose(process("rolling_ball").brackets(np.eye(3))[1:], [[0, 0, -0.8], [0, 0, 1]])


def test_the_step_has_weak_order_two():
    """On a group the mean after n steps is the nth power of that after one, a Gaussian integral."""
    step = kernels_of(process("rolling_ball"), "numpy")("step", "bracket", True, (), None)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    draws = np.array(list(itertools.product(nodes, repeat=5))).T
    weights = np.prod(list(itertools.product(weights / weights.sum(), repeat=5)), axis=1)
    first, second = (np.cross(np.eye(3), axis) for axis in np.eye(3)[:2])
    exact = scipy.linalg.expm(0.8 * first + (first @ first + second @ second) / 2)
    errors = []
    for steps in (8, 16, 32):
        inputs = {"h": 1 / steps, "rejected": 0, "most_stiffness": 1}
        mean = step(x=np.eye(3).ravel(), draws=draws, **inputs).x @ weights
        errors.append(np.abs(np.linalg.matrix_power(mean.reshape(3, 3), steps) - exact).max())
    assert np.allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


def test_simulation_has_the_unicycles_mean():
    paths = sg.simulate(process("unicycle"), [0, 0, 0], 3, paths=100_000, save="end", rng=0)
    ahead = paths.end[:, 0]
    assert paths.method == "bracket"
    assert abs(ahead.mean() - -np.expm1(-0.245 * 3) / 0.245) < 4 * ahead.std() / np.sqrt(1e5)


def test_steps_follow_a_quick_turn_of_a_short_field():
    X = process("unicycle").with_params({"a": 1e-3, "b": 1e-3, "c": 5})
    ahead = sg.simulate(X, [0, 0, 0], 1, paths=40_000, save="end", rng=0).end[:, 0]
    assert abs(ahead.mean() - 1e-3 / 12.5) < 4 * ahead.std() / 200


@pytest.mark.parametrize("sideways", [1, 0.1, 0.01, 3e-4, 0])
@pytest.mark.slow
def test_side_slip_from_one_to_none(sideways):
    X = models.unicycle(slipping=True).with_params({models.slip: sideways})
    covers(sg.log_density(X, [0, 0, 0], POSE, 1, rng=1), models.slipping_density(sideways, POSE))


@pytest.mark.parametrize(
    ("start", "end"), [([-1, 0], [1, 0.3]), ([0, 0], [0, 0]), ([1, 0], [1, 3]), ([6, 0], [6.5, 2])]
)
def test_noise_that_degenerates_on_a_curve(start, end):
    found = sg.log_density(process("grushin"), start, end, 1, 0.02, rng=0)
    covers(found, models.grushin_density(start, end, 1), 0.02)


def test_on_a_level_set():
    sphere = sg.Sphere(2)
    a, b, c = sphere.coords
    X = sg.Diffusion.stratonovich(sphere, [-b, a, 0], [[0, -c, b]])
    for start, end, t in [([0, 0.6, 0.8], [-0.48, 0.6, 0.64], 1), ([1, 0, 0], [0, 0.6, 0.8], 2)]:
        found = sg.log_density(X, start, end, t, 0.02, rng=0)
        covers(found, models.spun_sphere_density(start, end, t), 0.02)


def test_in_cylindrical_coordinates():
    r = sp.Symbol("r", positive=True)
    M = sg.Chart((r, theta, z), sp.diag(1, r**2, 1), periods={theta: 2 * sp.pi})
    c, s = sp.cos(theta), sp.sin(theta)
    X = sg.Diffusion.stratonovich(M, 0, [[c, -s / r, -r * s / 2], [s, c / r, r * c / 2]])
    found = sg.log_density(X, [0.5, np.pi, 0], [0.5, 0, 0.1], 1, rng=2)
    covers(found, case("heisenberg", 0)["log_p"])


@given(st.floats(-4, 1), st.floats(-3, 3), st.floats(-3, 3))
def test_heisenbergs_dilations_and_translations(power, a, b):
    known, size = case("heisenberg", 0), 10.0**power
    start = np.array([a, b, 0]) * size
    end = start + np.array([size, 0, 0.1 * size**2 - start[1] * size / 2])
    found = sg.log_density(process("heisenberg"), start, end, size**2, 0.03, rng=0)
    covers(found, known["log_p"] - 4 * np.log(size), 0.03)


def test_momentum_has_densities():
    for M, name in [
        (flat(x), "integrated_ou"),
        (flat(x, periods={x: 2 * sp.pi}), "integrated_ou_circle"),
    ]:
        X = sg.Kinetic(M, friction=0.7, scale=1.2)
        for known in (case(name, 1), case(name, 2)):
            covers(sg.log_density(X, known["x"], known["y"], known["t"], rng=0), known["log_p"])


def test_a_bridge_of_a_linear_process_is_gaussian():
    """With no friction, the midpoint of integrated Brownian motion has variances 1/192 and 1/16."""
    X = sg.Kinetic(flat(x))
    middle = sg.bridge(X, [0, 0], [1, 0], 1, paths=4000, steps=2, rng=0).points[:, 1]
    for values in ((middle - [0.5, 1.5]) * np.sqrt([192, 16])).T:
        assert scipy.stats.kstest(values, "norm").pvalue > 1e-3


@pytest.mark.parametrize("steps", [2, 16])
@pytest.mark.slow
def test_midpoints_have_the_law_that_densities_imply(steps):
    X, start = process("unicycle"), [0, 0, 0]
    drawn = sg.bridge(X, start, POSE, 1, paths=2000, steps=steps, rng=0).points[:, steps // 2]
    free = sg.simulate(X, start, 0.5, paths=2500, save="end", rng=1).end
    # Far ends have no weight, so they need no accuracy.
    free = free[np.abs(free[:, 1] - 0.07) < 0.25]
    proposals = sg.guided_proposals(X, free, POSE, 0.5, paths=32, steps=4, rng=2)
    weights = scipy.special.softmax(proposals.log_density)
    for function in (lambda p: p[:, 0], lambda p: p[:, 1], lambda p: np.cos(p[:, 2])):
        values, own = function(free), function(drawn)
        mean = weights @ values
        error = np.sqrt(weights**2 @ (values - mean) ** 2 + own.var() / len(own))
        assert abs(own.mean() - mean) < 4 * error


def test_proposals_weigh_to_the_density_and_impute_fills_gaps():
    X = process("unicycle")
    found = sg.guided_proposals(X, [0, 0, 0], POSE, 1, paths=4000, steps=8, rng=0)
    assert abs(found.log_density - case("unicycle", 1)["log_p"]) < 4 / np.sqrt(found.ess)
    filled = sg.impute(X, [0, 1], [[0, 0, 0], POSE], [0.5, 1, 2], paths=1000, rng=0).points
    bridged = sg.bridge(X, [0, 0, 0], POSE, 1, paths=1000, steps=2, rng=1).points
    assert scipy.stats.ks_2samp(filled[:, 0, 1], bridged[:, 1, 1]).pvalue > 1e-3
    assert np.allclose(filled[:, 1], POSE) and filled[:, 2].std(axis=0).all()


def test_gradients_of_a_linear_process():
    X = sg.Diffusion.stratonovich(flat(x, v), [v, 0], [[0, models.noise]], {models.noise: 1})
    found = sg.log_density(X, [0, 0], [0.2, 1], 0.5, gradients=True, rng=0)
    pull = np.linalg.solve([[0.5**3 / 3, 0.5**2 / 2], [0.5**2 / 2, 0.5]], [0.2, 1])
    assert np.allclose(found.grad_y, -pull, rtol=1e-3)
    assert np.allclose(found.grad_x, [pull[0], pull[0] * 0.5 + pull[1]], rtol=1e-3)
    assert np.isclose(found.grad_params["s"], pull @ [0.2, 1] - 2, atol=1e-3)


def test_a_fit_recovers_speed_and_both_noises():
    X, times = process("unicycle"), np.arange(151) * 0.5
    poses = sg.simulate(X, [0, 0, 0], times, rng=3).points[0]
    found = sg.fit(X.with_params({"a": 0.3, "b": 1, "c": 2}), times, poses, rng=0)
    assert found.converged
    for symbol, (low, high) in found.intervals(0.999).items():
        assert low < X.params[symbol] < high
    # The headings alone are Brownian motion, and nearly all that is known of their noise.
    assert 0.8 < found.stderr["c"] / (0.7 / np.sqrt(450)) < 1.35
    assert abs(found.residuals.var() - 1) < 4 * np.sqrt(2 / 450)


def test_a_fit_with_momentum_is_the_exact_one():
    k, s = models.rate, models.noise
    X, times = sg.Kinetic(flat(x), k, s, params={k: 0.7, s: 1.2}), np.arange(201) * 0.8
    states = sg.simulate(X, [0, 0], times, rng=0).points[0]

    def cost(values):
        A, Q = np.array([[0, 1], [0, -values[0]]]), np.diag([0, values[1] ** 2])
        joint = scipy.linalg.expm(np.block([[-A, Q], [0 * A, A.T]]) * 0.8)
        flow = joint[2:, 2:].T
        law = scipy.stats.multivariate_normal(cov=flow @ joint[:2, 2:])
        return -law.logpdf(states[1:] - states[:-1] @ flow.T).sum()

    exact = scipy.optimize.minimize(cost, [0.7, 1.2], method="Nelder-Mead")
    found = sg.fit(X.with_params({k: 3, s: 0.3}), times, states, rng=0)
    for symbol, value in zip((k, s), exact.x, strict=True):
        assert abs(found.params[symbol] - value) < 0.05 * found.stderr[symbol]
    assert abs(found.log_likelihood + exact.fun) < 0.05


def test_a_commanded_speed_is_a_covariate():
    X, times = process("unicycle"), np.arange(81) * 0.5
    commands = {"a": 1 + 0.9 * np.sin(times)}
    poses = sg.simulate(X, [0, 0, 0], times, covariates=commands, rng=0).points[0]
    found = sg.fit(X.with_params({"b": 1}), times, poses, covariates=commands, rng=0)
    assert all(abs(found.params[s] - X.params[s]) < 4 * found.stderr[s] for s in found.params)


def test_the_centre_of_a_linear_process_is_the_carried_mean():
    X = sg.Diffusion.stratonovich(flat(x, v), [v, 0], [[0, 1]])
    ends = sg.simulate(X, [1, 2], 0.1, paths=60, save="end", rng=0).end
    found = sg.diffusion_mean(X, ends, t=0.1, rng=0)
    middle, covariance = ends.mean(axis=0), np.array([[1e-3 / 3, -0.005], [-0.005, 0.1]]) / 60
    miss = found.mean - [middle[0] - 0.1 * middle[1], middle[1]]
    assert found.converged and miss @ np.linalg.solve(covariance, miss) < 0.01


def test_the_centre_and_time_of_a_banana():
    X = process("unicycle")
    ends = sg.simulate(X, [1, 2, 0.5], 1, paths=60, save="end", rng=0).end
    found = sg.diffusion_mean(X, ends, rng=0)
    assert found.converged and abs(found.t - 1) < 4 * found.t_stderr
    assert found.region(0.999).contains([1, 2, 0.5])


@pytest.mark.parametrize(
    ("drift", "fields", "reason"),
    [
        ([y, z, 0], [[0, 0, 1]], "needs deeper brackets"),
        ([sp.cos(z), sp.sin(z), 0], [[0, 0, 1]], "needs deeper brackets"),
        ([0, 0, 1], [[1, 0, 0], [0, 1, 0]], "never fills the space"),
        (0, [[-y, x, 0], [0, -z, y]], "never fills the space"),
    ],
)
def test_refusals_give_the_reason_and_the_remedy(drift, fields, reason):
    X = sg.Diffusion.stratonovich(flat(x, y, z), drift, fields)
    for call in (sg.log_density, sg.bridge):
        with pytest.raises(sg.SymgeoError, match=f"span 2 of its 3.*{reason}.*StateSpace"):
            call(X, [1, 0, 0], [0, 1, 0], 1)


def test_smoothing_serves_deeper_brackets():
    X = sg.Diffusion.stratonovich(flat(x, y, z), [y, z, 0], [[0, 0, 1]])
    model = sg.StateSpace(X, sg.Measurement([x], 0.1), initial=np.zeros(3))
    found = sg.smooth(model, [0, 1], [np.nan, 0.3], rng=0)
    exact = scipy.stats.norm.logpdf(0.3, 0, np.sqrt(1 / 20 + 0.01))
    assert abs(found.log_likelihood - exact) < 0.1
