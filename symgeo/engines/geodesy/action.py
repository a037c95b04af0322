"""Minimum-action paths, by Newton's method, and the linear feedback about them.

With the diffusivity s, the drift D and its flow Φ over the time bₖ, the action is the discrete form
of that of Onsager and Machlup (1953),

    S = Σₖ d(xₖ, Φ⁻¹xₖ₊₁)² / (2 s hₖ) + bₖ div D(xₖ₊₁).

Its Hessian is block tridiagonal, so one backward Riccati sweep gives both the Newton step and a
quadratic model of the action still to come, whose gradient sets the guiding drift.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.kernel import Indexed, is_compiling
from symgeo.engines.geodesy.lifts import Lifts, clock
from symgeo.engines.small_matrices import raised_eigenvalues, solve_positive
from symgeo.kernels.kernels import Kernels
from symgeo.recipes.riccati import step_back

_ITERATIONS, _BACKTRACKS = 100, 3
# Nearly all paths settle within so many iterations. The rest creep, and stop if their grid is too
# coarse for them, or if their action is this far above their pair's lowest.
_PATIENCE, _HOPELESS = 10, 15.0
_DIFFERENCE = 1e-5  # for the Hessian, in standard deviations of one step
# The Newton decrement at which a guide's path is accepted. Weights correct for what is left.
_GUIDE_TOLERANCE = 0.1
_SADDLE_ITERATIONS = 6
# Past this many components, Jacobi's rotations take longer to compile than a sweep on arrays does.
_MOST_UNROLLED = 3


@dataclass(frozen=True)
class Paths(Lifts):
    grid: Array  # (steps + 1, paths): fractions of t
    nodes: Array  # (steps + 1, size, paths)

    @property
    def steps(self) -> int:
        return len(self.grid) - 1


@dataclass(frozen=True)
class Minimisers(Paths):
    """Local minimisers. The action from node k on is about slope·δ + ½ δᵀ curvature δ."""

    slope: Array  # (steps, components, paths)
    curvature: Array  # (steps, components, components, paths)
    action: Array
    log_mass: Array  # Laplace's estimate of the minimiser's density, up to a constant
    length: Array
    turning: Array  # the most that one step turns, squared
    decrement: Array  # Newton's estimate of how much more the action might fall


class _Floors(NamedTuple):
    """The least eigenvalues that a sweep allows. None leaves them as they are."""

    model: float | None  # of the action still to come, times the whole variance
    step: float | None  # of what a step solves with, times the step's variance


# A guide needs a cautious model of the softest mode, a geodesic its true minimum, and a saddle
# the Hessian as it is.
_FOR_GUIDES, _FOR_GEODESICS = _Floors(-2, 0.3), _Floors(None, 1e-3)
_FOR_SADDLES = _Floors(None, None)


class _Sweep(NamedTuple):
    slope: Array
    curvature: Array
    log_determinant: Array
    decrement: Array
    shifts: Array


def lanes(nodes: Array) -> Array:
    """(steps, size, paths) as (size, steps × paths)."""
    return nodes.transpose(1, 0, 2).reshape(nodes.shape[1], -1)


def stacked(columns: Array, paths: int) -> Array:
    """The inverse of `lanes`."""
    steps = columns.shape[1] // max(paths, 1)
    return columns.reshape(len(columns), steps, paths).transpose(1, 0, 2)


def first_node(kernels: Kernels, x: Array, start: Array, half_step: Array) -> Array:
    """Where the drift has taken x by the middle of the first step."""
    if not kernels.has_drift:
        return x
    return kernels("flow")(x=x, time=start, duration=half_step).x


def node_times(kernels: Kernels, grid: Array) -> Array:
    """The fractions of the time at which nodes lie. With a drift they are half a step ahead."""
    return np.concatenate([clock(grid)[:, 1], grid[-1:]]) if kernels.has_drift else grid


def resample(kernels: Kernels, lifts: Lifts, nodes: Array, marks: Array, grid: Array) -> Paths:
    """Paths on `grid`, through `nodes` that lie at the fractions `marks` of the time."""
    count = len(lifts)
    columns, offsets = np.arange(count), 2.0 * np.arange(count)
    ramp = np.tile(np.arange(len(marks), dtype=float), count)
    wanted = np.clip(node_times(kernels, grid), marks[0], 1)
    position = np.interp(wanted + offsets, (marks + offsets).T.ravel(), ramp)
    below = np.clip(position.astype(int), 0, len(marks) - 2)
    here, there = (lanes(nodes[i, :, columns].transpose(0, 2, 1)) for i in (below, below + 1))
    fraction, way = (position - below).ravel(), kernels("short_log")(x=here, y=there)
    moved = kernels("shift")(x=here, w=way.orthonormal * fraction).x
    long = ~(way.turning < 1)
    if kernels.has_boundary:
        long |= ~kernels.is_valid(moved)
    if long.any():
        x, aim, w = here[:, long], there[:, long], way.orthonormal[:, long]
        moved[:, long] = kernels("walk")(x=x, aim=aim, w=w, fraction=fraction[long], stride=0).x
    moved = stacked(moved, count).copy()
    moved[0], moved[-1] = first_node(kernels, lifts.x, lifts.start, lifts.t * grid[1] / 2), lifts.y
    return lifts.as_a(Paths, grid=grid, nodes=moved)


def _terms(kernels: Kernels, paths: Paths, hessian: bool) -> SimpleNamespace:
    """Each step's action, as (steps, paths), with derivatives by differences of its gradient."""
    size, shape = 2 * kernels.components, (paths.steps, len(paths))
    h, time, back = clock(paths.grid).transpose(1, 0, 2) * paths.t
    probes = np.eye(size, size + 1, 1) if hessian else np.zeros((size, 1))
    length = _DIFFERENCE * np.sqrt(kernels.diffusivity * h).ravel()
    found = kernels("action", kernels.boundary.attainable).scan(
        1,
        columns=np.tile(np.arange(h.size), probes.shape[1]),
        repeats=4,
        x=Indexed(lanes(paths.nodes[:-1])),
        y=Indexed(lanes(paths.nodes[1:])),
        h=Indexed(h.ravel()),
        back=Indexed(back.ravel()),
        time=Indexed((paths.start + time + back).ravel()),
        probe=np.repeat(probes, h.size, axis=1),
        probe_length=Indexed(length),
    )
    energy, defining, squared, turning = (
        values[: h.size].reshape(shape)
        for values in (found.energy, found.defining, found.squared, found.turning)
    )
    action = np.where((defining > 0) & np.isfinite(energy), energy, np.inf).sum(axis=0)
    terms = SimpleNamespace(
        action=action, length=np.sqrt(squared).sum(axis=0), turning=turning.max(axis=0)
    )
    if hessian:
        slopes = found.slope.reshape(size, size + 1, *shape)
        second = (slopes[:, 1:] - slopes[:, :1]) / (2 * length.reshape(shape))
        broken = ~np.isfinite(second).all(axis=(0, 1, 2))
        if broken.any():
            terms.action[broken], second[..., broken], slopes[..., broken] = np.inf, 0, 0
        # Each is (rows, columns, steps, paths).
        terms.gradient, terms.hessian = slopes[:, :1], second + second.transpose(1, 0, 2, 3)
    return terms


def _sweep(
    kernels: Kernels, paths: Paths, terms: SimpleNamespace, damping: Array, floors: _Floors
) -> _Sweep:
    """The `slope` and `curvature` of the action still to come, and the Newton step's `shifts`."""
    k, steps, count = kernels.components, paths.steps, len(paths)
    variance, back = kernels.diffusivity * paths.t, slice(-2, None, -1)
    gradient, hessian = (np.moveaxis(part, 2, 0) for part in (terms.gradient, terms.hessian))
    model = np.concatenate([gradient[-1, :k], hessian[-1, :k, :k]], axis=1)
    given = {"gradient": gradient[back], "hessian": hessian[back], "damping": damping[None]}
    if damping.any():
        sizes = np.abs(hessian).sum(axis=2).max(axis=1)
        given["damping"] = damping * (sizes[1:] + sizes[:-1])[::-1]
    if floors.step is not None:
        given["least_step"] = floors.step / (np.diff(paths.grid, axis=0)[back] * variance)
    if floors.model is not None:
        given["least_model"] = floors.model / variance[None]
        raised_eigenvalues(model[:, 1:], given["least_model"][0])
    models, rules, pivots, gains = (each[::-1] for each in _steps_back(kernels, model, given))
    models, shifts = np.concatenate([models, model[None]]), np.zeros((steps, k, count))
    for step, rule in enumerate(rules):
        shifts[step + 1] = rule[:, 0] + np.einsum("ijp,jp->ip", rule[:, 1:], shifts[step])
    log_determinant = np.log(np.abs(pivots)).sum(axis=(0, 1))
    return _Sweep(models[:, :, 0], models[:, :, 1:], log_determinant, gains.sum(axis=0), shifts[1:])


def _steps_back(kernels: Kernels, model: Array, given: dict[str, Array]) -> list[Array]:
    """Each step's outputs. Inputs have a first axis for the steps, or one entry for them all."""
    (k, _, count), steps = model.shape, len(given["hessian"])
    shapes = {"model": (k, k + 1), "rule": (k, k + 1), "pivots": (k,), "gain": ()}
    if k <= _MOST_UNROLLED and is_compiling(kernels.backend):
        kernel = kernels.declared("riccati_step", k, *(name for name in given if "least" in name))
        run = kernel.scan(steps, record=tuple(shapes), repeats=4, model=model, **given)
        return [getattr(run.history, name) for name in shapes]
    kept = {name: np.empty((steps, *shape, count)) for name, shape in shapes.items()}
    for step in range(steps):
        own = {name: values[step % len(values)] for name, values in given.items()}
        for name, value in step_back(solve_positive, raised_eigenvalues, model, **own).items():
            kept[name][step] = value
        model = kept["model"][step]
    return list(kept.values())


def relax(kernels: Kernels, paths: Paths, exact: bool = False) -> Minimisers:
    """Lower each path's action, as far as a guide needs or else to its `exact` minimum.

    A broken path gets an infinite action.
    """
    tol = 1e-9 if exact else _GUIDE_TOLERANCE
    finished, order = [], []
    index, damping = np.arange(len(paths)), np.zeros(len(paths))
    lowest = np.full(paths.pair.max(initial=0) + 1, np.inf)
    for iteration in range(_ITERATIONS):
        terms = _terms(kernels, paths, hessian=True)
        sweep = _sweep(kernels, paths, terms, damping, _FOR_GEODESICS if exact else _FOR_GUIDES)
        going = ~(sweep.decrement <= tol + 1e-13 * np.abs(terms.action)) | (damping > 0)
        going &= np.isfinite(terms.action) & (damping < 10) & (iteration < _ITERATIONS - 1)
        if iteration >= _PATIENCE and not exact:
            going &= (terms.turning < 1) & (terms.action < lowest[paths.pair] + _HOPELESS)
        np.minimum.at(lowest, paths.pair, np.where(terms.turning < 1, terms.action, np.inf))
        if going.any():
            shifts, action = sweep.shifts[..., going], terms.action[going]
            onward, improved = _descend(kernels, paths.take(going), shifts, action)
            # Far from a minimum the quadratic model misleads, and Levenberg's damping takes over.
            nearly = sweep.decrement[going] < np.maximum(10 * tol, 1e-9 * np.abs(action))
            nearly &= damping[going] < 0.01
            damping = np.where(improved, damping[going] / 8, np.maximum(30 * damping[going], 1e-3))
            damping[(damping < 1e-6) | nearly] = 0
            stalled = ~improved & nearly
            going[going], damping = ~stalled, damping[~stalled]
        if not going.all():
            minimisers = paths.as_a(
                Minimisers,
                slope=sweep.slope,
                curvature=sweep.curvature,
                action=terms.action,
                log_mass=-terms.action - sweep.log_determinant / 2,
                length=terms.length,
                turning=terms.turning,
                decrement=sweep.decrement,
            )
            finished.append(minimisers.take(~going) if going.any() else minimisers)
            order.append(index[~going])
        if not going.any():
            break
        paths, index = onward.take(~stalled), index[going]
    minimisers = Minimisers.join(finished)
    return minimisers.take(np.argsort(np.concatenate(order))) if len(finished) > 1 else minimisers


def stationary(kernels: Kernels, paths: Paths) -> Paths:
    """The paths on which undamped Newton steps converge, which may be to a saddle."""
    for _ in range(_SADDLE_ITERATIONS):
        terms = _terms(kernels, paths, hessian=True)
        shifts = _sweep(kernels, paths, terms, np.zeros(len(paths)), _FOR_SADDLES).shifts
        widths = np.linalg.norm(shifts, axis=1).max(axis=0) / np.sqrt(kernels.diffusivity * paths.t)
        w = lanes(shifts / np.maximum(widths, 1))
        moved = kernels("shift")(x=lanes(paths.nodes[1:-1]), w=w)
        nodes = np.concatenate([paths.nodes[:1], stacked(moved.x, len(paths)), paths.nodes[-1:]])
        paths = replace(paths, nodes=nodes)
    return paths.take(widths < 0.05)


def _descend(kernels: Kernels, paths: Paths, shifts: Array, action: Array) -> tuple[Paths, Array]:
    """Take as much of each Newton step as lowers the action, and say where any did."""
    nodes, pending = paths.nodes.copy(), np.arange(len(paths))
    for backtrack in range(_BACKTRACKS):
        trial = paths.take(pending)
        w = lanes(shifts[..., pending]) / 3.0**backtrack
        moved = kernels("shift")(x=lanes(trial.nodes[1:-1]), w=w).x
        trial.nodes[1:-1] = stacked(moved, len(pending))
        better = _terms(kernels, trial, hessian=False).action < action[pending]
        nodes[..., pending[better]] = trial.nodes[..., better]
        pending = pending[~better]
        if not pending.size:
            break
    improved = np.ones(len(paths), dtype=bool)
    improved[pending] = False
    return replace(paths, nodes=nodes), improved
