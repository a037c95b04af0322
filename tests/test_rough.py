"""Narrow features, switches, thin shapes and singular edges, under default options."""

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgeo as sg
from tests.references import wrapped_normal
from tests.rough_problems import Chain, killed_square_root, u

x, y, z, s = sp.symbols("x y z s", real=True)
PATHS = 10_000


def flat(dim, domain=None):
    return sg.Chart((x, y, z)[:dim], sp.eye(dim), domain)


def at(first, dim):
    return np.eye(dim)[0] * first


def run(X, start, t, paths=PATHS):
    return sg.simulate(X, start, t, paths, save="end", rng=0)


def assert_share(events, chance):
    assert abs(np.mean(events) - chance) < 4 * np.sqrt(chance * (1 - chance) / len(events)) + 0.001


def assert_law(values, cdf):
    assert stats.kstest(values, cdf).pvalue > 1e-4


def assert_density(X, start, end, t, truth, method="bridge"):
    found = sg.log_density(X, start, end, t, method=method, rng=0)
    assert found.error <= 0.01
    assert abs(found.value - truth) < 4 * found.error + 1e-4


BARRIER = 3 * sp.exp(-((u - 1) ** 2) / 0.005)


@pytest.mark.parametrize(
    ("potential", "t", "dim"),
    [
        (50 * sp.Max(0, abs(u) - 1) ** 2, 10, 1),
        (-3 * sp.exp(-((u - 4) ** 2) / 0.18), 25, 1),
        (3 * sp.exp(-((u - 1) ** 2) / 0.02), 1, 1),
        (2 * abs(u - 0.5), 5, 1),
        (sp.Piecewise((u**2, abs(u) < 1), (2 * abs(u) - 1, True)), 2, 1),
        (3 / (1 + ((u - 0.3) / 0.01) ** 2), 0.3, 1),
        (2 * sp.cos(u - 0.4) ** 400, 0.5, 1),
        (sp.Heaviside(u - 0.2) / 2, 0.3, 2),
        (BARRIER, 1, 3),
    ],
    ids=["walls", "far trap", "barrier", "kink", "huber", "spike", "power", "step", "in space"],
)
def test_paths_meet_features_that_no_pilot_would(potential, t, dim):
    done = run(sg.Diffusion(flat(dim), potential=potential.subs(u, x)), at(0, dim), t)
    assert not done.exited.any()
    reach = min(5 * t**0.5, 4 if potential.has(sp.Max) else 25)
    assert_law(done.end[:, 0], Chain(potential, -reach, reach, 1500).cdf(0.0, t))


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize("potential", [abs(u + 0.04) * 0.3, sp.tanh(20 * u) / 60])
def test_a_slight_feature_at_the_start_is_not_taken_for_the_whole_way(potential, dim):
    done = run(sg.Diffusion(flat(dim), potential=potential.subs(u, x)), at(0, dim), 0.15, 100_000)
    assert_law(done.end[:, 0], Chain(potential, -2.5, 2.5, 1000).cdf(0.0, 0.15))


@pytest.mark.parametrize("shared", [0, 3])
def test_paths_meet_a_barrier_between_two_coordinates(shared):
    """x − y has unit noise, whatever the noise that they share."""
    potential = 3 * sp.exp(-((u - 0.6) ** 2) / 0.02)
    force = -potential.diff(u).subs(u, x - y) / 2
    fields = [[0.5, -0.5], [shared + 0.1, shared + 0.1]]
    X = sg.Diffusion.ito(flat(2), [force, -force], sp.Matrix(fields).T)
    assert_law(run(X, [0, 0], 0.5).end @ [1, -1], Chain(potential, -4, 4, 1200).cdf(0.0, 0.5))


def test_a_barrier_lets_the_right_share_through():
    done = run(sg.Diffusion(flat(1), potential=3 * sp.exp(-((x - 1) ** 2) / 0.02)), 0, 1, 40_000)
    assert_share(done.end[:, 0] > 1, 0.0053)


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.slow
def test_a_barrier_beside_the_route(dim):
    X, chain = sg.Diffusion(flat(dim), potential=BARRIER.subs(u, x)), Chain(BARRIER, -6, 6, 1800)
    truth = chain.log_density(0.0, 0.0, 1.0) + (dim - 1) * stats.norm.logpdf(0)
    assert_density(X, at(0, dim), at(0, dim), 1, truth)
    middles = sg.bridge(X, at(0, dim), at(0.8, dim), 1, 2000, 2, rng=0).points[:, 1, 0]
    assert_law(middles, chain.cdf(0.0, 1.0, 0.8))


def test_a_ring_keeps_paths_in_the_plane_as_it_does_their_radius():
    ring = 2 * sp.exp(-(((u - 0.5) / 0.05) ** 2))
    X = sg.Diffusion(flat(2), potential=ring.subs(u, sp.sqrt(x**2 + y**2)))
    chain = Chain(ring, 0, 3, 1000, area=2 * sp.pi * u)
    assert_law(np.hypot(*run(X, [0, 0], 0.3).end.T), chain.cdf(0.0, 0.3))
    assert_density(X, [0, 0], [0.3, 0], 0.3, chain.log_density(0.0, 0.3, 0.3), "auto")


@pytest.mark.parametrize("dim", [1, 2])
def test_noise_that_jumps_is_read_as_ito_would(dim):
    sigma = sp.diag(sp.Piecewise((1, x < 0), (3, True)), *[1] * (dim - 1))
    X = sg.Diffusion.ito(flat(dim), [0] * dim, sigma)
    assert_share(run(X, at(0, dim), 1).end[:, 0] > 0, 0.25)
    with pytest.raises(sg.SymgeoError, match="no single meaning"):
        run(sg.Diffusion.stratonovich(flat(dim), [0] * dim, sigma.tolist()), at(0, dim), 1)


def test_a_metric_that_jumps_keeps_its_volume():
    M = sg.Chart([x], [[sp.Piecewise((1, x < 0), (9, True))]])
    end = run(M, -0.2, 0.5).end[:, 0]
    assert_law(np.where(end < 0, end, 3 * end), stats.norm(-0.2, 0.5**0.5).cdf)


PULSE = sp.Piecewise((20, (s > 7.1) & (s < 7.2)), (0, True))


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize(
    ("force", "decay", "t", "mean"),
    [
        (sp.cos(2 * sp.pi * s), 0, 8, 0),
        (PULSE, 0.05, 24, 400 * (np.exp(-0.84) - np.exp(-0.845))),
        (sp.tanh(5 * (s - 3)), 0, 10, 4),
        (100 * sp.exp(-(((s - 0.7) / 0.004) ** 2)), 0, 2, 0.4 * np.sqrt(np.pi)),
        (sp.Heaviside(s - 1) * 3, 0, 1, 0),
    ],
    ids=["cycle", "pulse", "ramp", "smooth pulse", "switch at the end"],
)
def test_forces_that_change_quickly_in_time(force, decay, t, mean, dim):
    X = sg.Diffusion(flat(dim), [force - decay * x, 0, 0][:dim], scale=0.3, time=s)
    law = stats.norm(mean, 0.3 * np.sqrt(t * special.exprel(-2 * decay * t)))
    assert_law(run(X, at(0, dim), t).end[:, 0], law.cdf)
    truth = law.logpdf(mean + 0.2) + (dim - 1) * stats.norm.logpdf(0, 0, 0.3 * t**0.5)
    assert_density(X, at(0, dim), at(mean + 0.2, dim), t, truth)


@pytest.mark.parametrize("onset", [0.03, 0.06, 0.072, 0.09])
def test_a_switch_where_a_step_ends_up_to_rounding(onset):
    X = sg.Diffusion(flat(1), [sp.Piecewise((50, (s > onset) & (s < 0.11)), (0, True))], time=s)
    assert_law(run(X, 0, 0.12).end[:, 0], stats.norm(50 * (0.11 - onset), 0.12**0.5).cdf)


def test_bridges_and_imputed_points_follow_a_pulse():
    X = sg.Diffusion(flat(1), [PULSE], scale=0.3, time=s)
    law = stats.norm(2, 0.3 * np.sqrt(6))
    assert_law(sg.bridge(X, 0, 2, 24, 2000, 2, rng=0).points[:, 1, 0], law.cdf)
    assert_law(sg.impute(X, [0, 24], [0, 2], [12], 2000, rng=0).points[:, 0, 0], law.cdf)


def test_a_pulse_winds_paths_round_a_circle():
    X = sg.Diffusion(sg.FlatTorus(1), [10 * PULSE], scale=0.3, time=s)
    assert_density(X, 0, 1, 8, np.log(wrapped_normal(np.array([1 - 20]), 0.72)[0]))


def test_degenerate_noise_feels_a_pulse_too():
    X = sg.Diffusion.ito(flat(2), [y, PULSE], [[0], [0.01]], time=s)
    law = stats.norm(2 * (10 - 7.15), 0.01 * np.sqrt(1000 / 3))
    assert_law(run(X, [0, 0], 10, 2000).end[:, 0], law.cdf)


def test_paths_stay_on_a_thin_ellipse_and_round_its_tips():
    end = run(sg.LevelSet((x, y), [x**2 + (y / 0.1) ** 2 - 1]), [0, 0.1], 1).end
    assert np.abs(end**2 @ [1, 100] - 1).max() < 1e-9
    quarter = special.ellipe(0.99)
    assert_share(end[:, 1] < 0, 2 * (stats.norm.sf(quarter) - stats.norm.sf(3 * quarter)))


def test_a_long_draw_into_a_trap_is_not_flung_off_the_curve():
    trap = -2.7 * sp.exp(-(((x - 0.014) / 0.0072) ** 2))
    X = sg.Diffusion(sg.LevelSet((x, y), [(x / 0.19) ** 2 + (y / 2) ** 2 - 1]), potential=trap)
    end = sg.simulate(X, [0.19, 0], 0.6, 20_000, method="geodesic", save="end", rng=0).end
    speeds = (0.19 * sp.sin(u)) ** 2 + (2 * sp.cos(u)) ** 2
    chain = Chain(trap.subs(x, 0.19 * sp.cos(u)), 0, np.pi, 2000, speeds)
    assert_law(np.arctan2(np.abs(end[:, 1]) / 2, end[:, 0] / 0.19), chain.cdf(0.0, 0.6))


def test_paths_round_the_rim_of_a_flat_ellipsoid():
    done = run(sg.Ellipsoid(1, 1, 0.05), [0, 0, 0.05], 1, 2000)
    assert not done.exited.any()
    chain = Chain(u * 0, 0, np.pi, 600, sp.cos(u) ** 2 + (sp.sin(u) / 20) ** 2, sp.sin(u))
    assert_law(np.arccos(np.clip(done.end[:, 2] * 20, -1, 1)), chain.cdf(0.0, 1))


@pytest.mark.parametrize("dim", [2, 3])
def test_paths_do_not_hop_between_sheets(dim):
    square = sum(c**2 for c in (x, y, z)[:dim])
    shells = sg.LevelSet((x, y, z)[:dim], [(square - 1) * (square - 1.21)])
    assert np.linalg.norm(run(shells, at(1, dim), 1).end, axis=1) == pytest.approx(1)


@pytest.mark.parametrize("dim", [1, 2])
def test_exits_near_fellers_threshold(dim):
    half, rest = flat(dim, x > 0), [0] * (dim - 1)
    roots = sg.Diffusion.ito(half, [0.45 - x, *rest], sp.diag(sp.sqrt(x), *[1] * (dim - 1)))
    assert_share(run(roots, at(0.2, dim), 1).exited, special.gammaincc(0.1, 0.4 / (np.e - 1)))
    for push in (0.2, 0.45, 0.499):
        done = run(sg.Diffusion(half, [push / x, *rest]), at(0.5, dim), 1)
        assert_share(done.exited, special.gammaincc(0.5 - push, 0.125))
    assert not run(sg.Diffusion(half, [0.5 / x, *rest]), at(0.5, dim), 1).exited.any()


@pytest.mark.parametrize(("dim", "inflow"), [(1, 0.3), (1, 0.499), (1, 0.55), (2, 0.45), (3, 0.45)])
@pytest.mark.slow
def test_densities_near_fellers_threshold(dim, inflow):
    noise = sp.diag(sp.sqrt(x), *[1] * (dim - 1))
    X = sg.Diffusion.ito(flat(dim, x > 0), [inflow - x, 0, 0][:dim], noise)
    truth = killed_square_root(0.2, 0.1, 1, inflow) + (dim - 1) * stats.norm.logpdf(0)
    assert_density(X, at(0.2, dim), at(0.1, dim), 1, truth, "auto")


@pytest.mark.parametrize(
    "domain", [sp.tanh(4 * x) < np.tanh(0.4), x**3 < 0.001, abs(x - 0.101) > 0.001]
)
def test_an_edge_stops_paths_however_it_is_written(domain):
    assert_share(run(flat(1, domain), -0.4, 1, 40_000).exited, 2 * stats.norm.sf(0.5))


def test_a_small_hole_in_the_plane_is_met():
    """By Laplace's transform, E exp(−T) = K₀(√2·r) / K₀(√2·radius) for the time T to meet it."""
    times = np.linspace(0, 6, 61)
    done = sg.simulate(flat(2, x**2 + y**2 > 1e-6), [0.1, 0], times, 4000, rng=0)
    stopped = (np.linalg.norm(done.points, axis=2) < 1.001e-3).mean(axis=0)
    found = stopped[1:] @ -np.diff(np.exp(-times))
    exact = special.k0(0.1 * np.sqrt(2)) / special.k0(1e-3 * np.sqrt(2))
    # Each time is known to within 0.1, and is taken at the start of its interval.
    assert exact - 0.03 < found < exact * np.exp(0.1) + 0.03


def test_a_way_that_winds_is_not_taken_for_none():
    length = np.hypot(1, 5 * np.cos(np.linspace(0, 2 * np.pi, 500)[1:])).mean() * 2 * np.pi
    wave = sg.LevelSet((x, y), [y - sp.sin(5 * x)])
    assert_density(wave, [0, 0], [2 * np.pi, 0], 100, stats.norm.logpdf(length, 0, 10), "auto")


@pytest.mark.parametrize(
    ("declare", "start", "end"),
    [
        (lambda: flat(2, sp.sin(x) + sp.cos(y) > 1), [1.5, 0], [1.5, 6.3]),
        (lambda: flat(3, sp.Ne(x + y, 0)), [1, 0, 0], [-1, 0, 0]),
        (lambda: sg.Stiefel(3, 3), np.eye(3), np.diag([1, 1, -1])),
    ],
)
def test_separate_components_are_proved_so(declare, start, end):
    found = sg.log_density(declare(), start, end, 1.0, method="bridge", rng=0)
    assert (found.value, found.error) == (-np.inf, 0)


@pytest.mark.parametrize(("length", "clock"), [(1e-12, 1e12), (1e12, 1e-12), (1e9, 1e9)])
@pytest.mark.slow
def test_rough_models_do_not_depend_on_units_or_origin(length, clock):
    origin, chain = 1000 * length, Chain(BARRIER + abs(u), -6, 6, 1800)
    place = (x - origin) / length
    potential = (BARRIER + abs(u)).subs(u, place) * length**2 / clock
    X = sg.Diffusion(flat(1), potential=potential, scale=length / clock**0.5)
    assert_law((run(X, origin, clock).end[:, 0] - origin) / length, chain.cdf(0.0, 1))
    truth = chain.log_density(0.0, 0.5, 1.0) - np.log(length)
    assert_density(X, origin, origin + length / 2, clock, truth)
