"""Transition densities, with error bars."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator, split, streams
from symgeo.engines import elements, spectral
from symgeo.engines.guiding.blocks import block_size, wide_blocks
from symgeo.engines.guiding.refining import Goal, Refinement, Trouble
from symgeo.errors import AccuracyWarning, SymgeoError
from symgeo.kernels import arrays
from symgeo.kernels.interface import Kernels, kernels_of
from symgeo.results.density import Density

# The most path-steps for one pair, and what bridges typically cost at the default tolerance.
_EFFORT, _SECONDS_A_STEP, _SECONDS_A_PAIR = 6e7, 4e-8, 4e-4
# What it costs even to find out whether the spectral route applies.
_SECONDS_TO_SURVEY = 0.2


@np.errstate(all="ignore")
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
    """The log density, in the declared volume, of being at y a time t after starting at x.

    Paths are stopped at an edge of the domain that they reach, so near one the density's mass is
    below 1. Between separate components the density is zero.

    Args:
        X: An elliptic process, or a manifold for its Brownian motion.
        x: The start, at time 0. x, y and t broadcast.
        y: The end.
        t: The time.
        tol: The standard error to reach, Monte Carlo and discretisation together.
        method: "bridge" weighs guided bridges. "spectral" sums the generator's eigenfunctions, on
            compact curves and surfaces. "auto" takes the latter where it is accurate and cheaper.
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        A Density with `value` and `error`.

    Warns:
        AccuracyWarning: Some error is still above `tol`.
    """
    kernels, random = kernels_of(X, backend, workers), generator(rng)
    arrays.choice(method, "method", ("auto", "bridge", "spectral", "elements"))
    tol = arrays.positive_number(tol, "tol")
    starts, ends, times, batch = read_pairs(kernels, x, y, t, "log_density")
    value, error = log_densities(kernels, starts, ends, times, 0.0, tol, random, method)
    if np.isnan(value).any():
        raise SymgeoError('t is too short for the spectral method to resolve. Use method="bridge".')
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
            stacklevel=4,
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
    if method == "spectral":
        return spectral.log_density(kernels, x, y, t, tol)
    start, effort = (
        np.broadcast_to(start_time, t.shape),
        _EFFORT * np.clip((0.01 / tol) ** 2, 1, 10),
    )
    if method == "elements":
        return elements.log_density(kernels, x, y, t, start, tol)
    value, error = np.full(len(t), -np.inf), np.full(len(t), np.inf)

    def improve(estimate: Callable[[Array], tuple[Array, Array]]) -> None:
        """Try another way on the pairs that are still short of `tol`, and keep what is better."""
        lanes = np.flatnonzero(~(error <= tol))
        if lanes.size:
            new_value, new_error = estimate(lanes)
            better = (new_error < error[lanes]) | (np.isinf(value[lanes]) & np.isfinite(new_value))
            value[lanes[better]], error[lanes[better]] = new_value[better], new_error[better]

    def by_bridges(share: float, most: Trouble) -> None:
        goal = Goal(0.8 * tol, 0.6 * tol, effort * share, most=most, one_step=tol / 2)
        improve(lambda i: _by_bridges(kernels, goal, rng, x[:, i], y[:, i], t[i], start[i]))

    def by_eigenfunctions(seconds_a_pair: float) -> None:
        lanes = np.flatnonzero(~(error <= tol))
        if spectral_pays(kernels, t[lanes], len(lanes), seconds_a_pair):
            budget = seconds_a_pair * len(lanes)
            improve(lambda i: spectral.log_density(kernels, x[:, i], y[:, i], t[i], tol, budget))

    either = method == "auto" and kernels.dim <= 2
    if either:
        by_eigenfunctions(
            _SECONDS_A_PAIR * (0.01 / tol) ** 2 + _seconds_to_compile(kernels) / max(len(t), 1)
        )
    if np.count_nonzero(~(error <= tol)) > block_size(kernels):
        by_bridges(1 / 64, Trouble.ARCS)
    if either:
        by_bridges(1 / 16, Trouble.CHEAP_ROUTES)
        by_eigenfunctions(effort * _SECONDS_A_STEP)
    by_bridges(1, Trouble.ANY)
    return value, error


def _seconds_to_compile(kernels: Kernels) -> float:
    """A first call's wait for the kernels of bridges, where they are large enough to count."""
    operations = kernels("roughness").program.operations if kernels.model.has_own_metric else 0
    return operations / 1000 if operations > 2000 else 0.0


def spectral_pays(
    kernels: Kernels, t: Array, pairs: int, seconds_a_pair: float = _SECONDS_A_PAIR
) -> bool:
    """Whether eigenfunctions would serve these pairs sooner than bridges at that cost."""
    seconds = pairs * seconds_a_pair
    if kernels.dim > 2 or seconds < _SECONDS_TO_SURVEY:
        return False
    return spectral.seconds(kernels, np.median(t), pairs) < seconds


def _refine(
    kernels: Kernels, goal: Goal, rng: np.random.Generator, *pairs: Array
) -> tuple[Array, Array]:
    done = Refinement(kernels, goal, rng).run(*pairs)
    return done.value, done.error


def _by_bridges(
    kernels: Kernels, goal: Goal, rng: np.random.Generator, *pairs: Array
) -> tuple[Array, Array]:
    x, y, t, _ = pairs
    if goal.most is Trouble.ARCS:
        blocks = wide_blocks(kernels, x, y, t, goal.cut)
    else:
        blocks = split(len(t), block_size(kernels))
    tasks = [
        (kernels, goal, stream, *(part[..., block] for part in pairs))
        for block, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    value, error = np.concatenate(list(kernels.run(_refine, tasks, "densities")), axis=1)
    return value, error
