"""Run a process until it has forgotten where it started."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.pacing import default_step
from symgeo.engines.simulate import run_paths
from symgeo.engines.stepping import Stepper
from symgeo.errors import SymgeoError
from symgeo.geometry.declarations import free_symbols
from symgeo.kernels.interface import Kernels

_LANES = 1024
_MOST_STEPS = 4096
_DOUBLINGS = 40


class Equilibrium(NamedTuple):
    x: Array
    memory: float  # a time after which little of the start is remembered
    step: float
    mixed: bool


def no_stationary_law(cause: str) -> SymgeoError:
    return SymgeoError(
        f"no stationary law was found at these parameter values: {cause}. The process must be "
        "ergodic, as on a compact space or with a drift that confines it."
    )


def advance(
    kernels: Kernels, x: Array, duration: float, step: float, rng: np.random.Generator
) -> Array:
    grid = np.linspace(0, duration, int(np.ceil(duration / step)) + 1)
    stepper = Stepper(kernels, "geodesic", most_stiffness=0.16)
    points, exited = run_paths(stepper, x, grid, np.array([len(grid) - 1]), rng)
    if exited.any():
        raise no_stationary_law("paths leave the domain, or run off to infinity")
    return kernels.wrap(points[..., 0])


def _has_mixed(kernels: Kernels, before: Array, after: Array) -> bool:
    """Whether each coordinate has the same law at both times, and no memory of any other."""
    indices, periods, _ = kernels.periods
    ranks = []
    for x in (before, after):
        angles = 2 * np.pi * x[indices] / periods
        rows = np.vstack([np.delete(x, indices, axis=0), np.cos(angles), np.sin(angles)])
        ranks.append(rows)
    moving = np.ptp(ranks[1], axis=1) > 1e-13 * np.abs(ranks[1]).max(axis=1)
    old, new = (rows[moving] for rows in ranks)
    if not moving.any() or scipy.stats.ks_2samp(old, new, axis=1, method="asymp")[0].max() > 0.11:
        return False
    old, new = (scipy.stats.rankdata(rows, axis=1) / _LANES - 0.5 for rows in (old, new))
    return bool(np.abs(12 * old @ new.T / _LANES).max() < 0.17)


def equilibrate(kernels: Kernels, starts: Array, rng: np.random.Generator) -> Equilibrium:
    """Double the time until the paths have mixed, or until that costs too much."""
    model = kernels.model
    if model.time in free_symbols((model.drift, model.potential)):
        raise no_stationary_law("the drift depends on time")
    x = starts[:, rng.integers(starts.shape[1], size=_LANES)]
    stepper = Stepper(kernels, "geodesic")
    duration = min(4 * default_step(stepper, x, 0.0, 1.0), 1 / kernels.speed)
    for _ in range(_DOUBLINGS):
        step = min(default_step(stepper, x, 0.0, duration), duration / 2)
        if duration > _MOST_STEPS * step:
            break
        before, x = x, advance(kernels, x, duration, step, rng)
        if _has_mixed(kernels, before, x):
            return Equilibrium(x, duration, step, True)
        duration *= 2
    return Equilibrium(x, duration, step, False)
