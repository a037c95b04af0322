"""Which edges of its domain a process really reaches."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.kernels.core import Core

_APPROACHES = 8


def approach_edge(core: Core, x: Array, edge: Array, iterations: int) -> Array:
    """Move each point most of the way to its edge, again and again, without leaving the domain."""
    lanes, share = np.arange(x.shape[1]), np.full(x.shape[1], 0.9)
    for _ in range(iterations):
        found = core("margins")(x=x)
        v = -found.inward[edge, :, lanes].T * found.margins[edge, lanes] * share
        moved = core.settle(core("move")(x=x, v=v).x)
        after = core("margins")(x=moved).margins
        good = (after > 0).all(axis=0) & (after[edge, lanes] < found.margins[edge, lanes])
        x, share = np.where(good, moved, x), np.where(good, 0.9, share / 3)
    return x


def step_off_closed_edges(core: Core, x: Array) -> Array:
    """Move the points that lie on an edge such as x ≥ 0 a rounding error inside it."""
    found = core("margins")(x=x)
    closed = np.array(
        [getattr(edge, "rel_op", "") in ("<=", ">=") for edge in core.model.space.edges]
    )
    on = (found.margins == 0) & closed[:, None]
    inward = np.where(on[:, None], found.inward, 0).sum(axis=0)
    return core("move")(x=x, v=inward * 1e-14 * (1 + np.abs(x).max(axis=0))).x


def nearest_edge(core: Core, x: Array, reach: tuple[float, ...]) -> Array:
    """The reachable edge that each point is closest to."""
    found = core("margins")(x=x)
    distance = found.margins * np.linalg.norm(found.inward, axis=1)
    return np.where(
        (np.array(reach)[:, None] > 0) & np.isfinite(distance), distance, np.inf
    ).argmin(axis=0)


def beside_singular_edge(core: Core, x: Array) -> Array:
    """Whether the coefficients are singular at an edge, where each point is nearest to it."""
    singular = np.zeros(x.shape[1], dtype=bool)
    for edge in range(len(core.model.space.edges)):
        near = approach_edge(core, x, np.full(x.shape[1], edge), 6)
        singular |= core("edge_singularity", edge)(x=near).value > 0
    return singular


def _probes(core: Core, x: Array, edge: int) -> tuple[list[Array], Array]:
    """Three sets of points, ever closer to the edge, and their margins."""
    chosen, going = np.full(x.shape[1], edge), np.ones(x.shape[1], dtype=bool)
    for _ in range(_APPROACHES):
        x = np.where(going, approach_edge(core, x, chosen, 3), x)
        probes = [x]
        for _ in range(2):
            probes.append(approach_edge(core, probes[-1], chosen, 1))
        margin = np.array([core("margins")(x=probe).margins[edge] for probe in probes])
        # From afar a small hole looks like a point. Only close to it do steps close 90% of the gap.
        going = (margin[1] > 0.11 * margin[0]) & (margin[2] < 0.6 * margin[1])
        if not going.any():
            break
    return probes, margin


@np.errstate(all="ignore")
def measure_reach(core: Core, samples: Array) -> tuple[float, ...]:
    """For each edge, the factor from margin over standard deviation to distance; or else zero.

    Near the edge the margin b has variance ∝ bᵃ and drift μ. By Feller's test it reaches zero if
    a < 2 and 2bμ/variance < 1, or if the drift alone carries it there.
    """
    reach = [0.0] * len(core.model.space.edges)
    for edge in range(len(reach)):
        probes, margin = _probes(core, samples, edge)
        motions = [core("edge_motion")(x=x) for x in probes]
        variance = np.array([motion.variance[edge] for motion in motions])
        drift = np.array([motion.drift[edge] for motion in motions])
        depths = np.diff(np.log(margin), axis=0)
        earlier, power = np.diff(np.log(variance), axis=0) / depths
        # Rounding near a degenerate edge gives no steady power.
        steady = np.abs(power - earlier) < 0.05
        diffuses = steady & (power < 1.9) & (2 * margin[2] * drift[2] / variance[2] < 0.995)
        fading = np.diff(np.log(-drift), axis=0) / depths
        carried = (fading.max(axis=0) < 0.9) & (steady | ~variance.any(axis=0))
        close = depths.max(axis=0) < -0.5
        reached = close & (diffuses | carried)
        if reached.any() and reached.sum() >= 0.1 * close.sum():
            typical = np.median(np.nan_to_num(power[reached], posinf=0, neginf=0))
            reach[edge] = 1 / (1 - min(round(float(typical), 1), 1.8) / 2)
    return tuple(reach)


@np.errstate(all="ignore")
def measure_bending(core: Core, samples: Array, reach: tuple[float, ...]) -> Array:
    """For each edge, the rate that steps must be short against for it to seem flat.

    Where the noise fades at an edge, `reach` has already described the margin.
    """
    rates = np.zeros(len(reach))
    for edge in np.flatnonzero(np.equal(reach, 1)).tolist():
        probes, margin = _probes(core, samples, edge)
        found = core("edge_bending", edge)(x=probes[-1]).value[margin[2] < 0.2 * margin[1]]
        rates[edge] = np.nan_to_num(np.quantile(found, 0.9)) if found.size else 0
    return rates
