"""Transition densities, with error bars."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator, split, streams
from symgeo.engines.guiding.refining import Goal, Refinement
from symgeo.errors import AccuracyWarning, SymgeoError
from symgeo.kernels import arrays
from symgeo.kernels.interface import Kernels, kernels_of
from symgeo.results.density import Density

PAIRS_A_BLOCK = 2048
_EFFORT = 6e7


def log_density(
    X: Any,
    x: Any,
    y: Any,
    t: Any,
    tol: float = 0.01,
    method: str = "auto",
    *,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Density:
    kernels, random = kernels_of(X, backend, workers), generator(rng)
    arrays.choice(method, "method", ("auto", "bridge", "spectral"))
    tol = arrays.positive_number(tol, "tol")
    starts, ends, times, batch = read_pairs(kernels, x, y, t, "log_density")
    value, error = log_densities(kernels, starts, ends, times, 0.0, tol, random, method)
    warn_if_short(error, tol)
    return Density(
        X, kernels.leave(ends, batch), value.reshape(batch)[()], error.reshape(batch)[()]
    )


def read_pairs(
    kernels: Kernels, x: Any, y: Any, t: Any, purpose: str
) -> tuple[Array, Array, Array, tuple[int, ...]]:
    """Starts, ends and times, broadcast to one lane each, and the shape of their batch."""
    kernels.require_elliptic(purpose)
    (starts, x_batch), (ends, y_batch) = kernels.enter(x, "x"), kernels.enter(y, "y")
    require_noise(kernels, starts, x_batch, "x")
    require_noise(kernels, ends, y_batch, "y")
    times = arrays.positive(t, "t")
    batch = arrays.broadcast(x=x_batch, y=y_batch, t=times.shape)
    arrays.check_memory(4.0 * kernels.size * np.prod(batch), "Pass fewer pairs at a time.")
    starts, ends = arrays.spread(starts, x_batch, batch), arrays.spread(ends, y_batch, batch)
    return starts, ends, np.broadcast_to(times, batch).ravel(), batch


def require_noise(kernels: Kernels, x: Array, batch: tuple[int, ...], name: str) -> None:
    spanned = kernels.spans_tangents(x)
    if not spanned.all():
        row = arrays.describe_row(name, batch, int(spanned.argmin()))
        raise SymgeoError(
            f"at {row} the noise vanishes in some direction or is not finite, so the process has "
            "no density there."
        )


def warn_if_short(error: Array, tol: float) -> None:
    short = ~(error <= tol)
    if short.any():
        warnings.warn(
            f"{short.sum()} of {short.size} log densities did not reach an error of {tol:g} with "
            f"the effort allowed. The worst error is {error.max():.2g}.",
            AccuracyWarning,
            stacklevel=3,
        )


def log_densities(
    kernels: Kernels,
    x: Array,
    y: Array,
    t: Array,
    start_time: Array | float,
    tol: float,
    rng: np.random.Generator,
    method: str = "auto",
) -> tuple[Array, Array]:
    """Each lane's log density from x at `start_time` to y a time t later, and its error."""
    start = np.broadcast_to(start_time, t.shape)
    return _by_bridges(
        kernels, x, y, t, start, tol, rng, _EFFORT * np.clip((0.01 / tol) ** 2, 1, 10)
    )


def _refine(
    kernels: Kernels, goal: Goal, rng: np.random.Generator, *pairs: Array
) -> tuple[Array, Array]:
    done = Refinement(kernels, goal, rng).run(*pairs)
    return done.value, done.error


def block_size(kernels: Kernels) -> int:
    """How many pairs to refine together. Their Hessians are what takes the memory."""
    return int(np.clip(PAIRS_A_BLOCK * 9 // kernels.components**2, 8, PAIRS_A_BLOCK))


def _by_bridges(
    kernels: Kernels,
    x: Array,
    y: Array,
    t: Array,
    start: Array,
    tol: float,
    rng: np.random.Generator,
    effort: float,
) -> tuple[Array, Array]:
    goal, blocks = (
        Goal(0.8 * tol, 0.6 * tol, effort, one_step=tol / 2),
        split(len(t), block_size(kernels)),
    )
    tasks = [
        (kernels, goal, stream, x[:, block], y[:, block], t[block], start[block])
        for block, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    value, error = np.empty(len(t)), np.empty(len(t))
    for block, done in zip(blocks, kernels.run(_refine, tasks, "densities"), strict=True):
        value[block], error[block] = done
    return value, error
