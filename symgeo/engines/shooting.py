"""Follow geodesics to full accuracy, each lane with steps of its own."""

from __future__ import annotations

import functools

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.kernels.interface import Kernels

_MAX_STEPS = 5000


@functools.cache
def _stage_weights() -> Array:
    """For each stage, the weights of the slopes before it, with the newest first."""
    rows = enumerate(scipy.integrate.DOP853.A)
    return np.array([np.roll(row[::-1], stage)[:-1] for stage, row in rows])[..., None]


def follow_geodesics(
    kernels: Kernels,
    x: Array,
    v: Array,
    carried: Array | None = None,
    tol: float = 1e-11,
    most_steps: int = _MAX_STEPS,
) -> tuple[Array, Array]:
    """Exp_x(v), with v or `carried` transported there. A geodesic that cannot go on gives NaN.

    This is SciPy's DOP853 rule. SciPy's own driver would give all lanes the hardest one's steps.
    """
    passengers, weights = int(carried is not None), _stage_weights()
    stage, step = kernels("geodesic_stage", passengers), kernels("geodesic_step", passengers)
    state = np.concatenate([x, v] if carried is None else [x, v, carried])
    result = np.full(state.shape, np.nan)
    lanes, left, h = np.arange(x.shape[1]), np.ones(x.shape[1]), np.full(x.shape[1], 0.25)
    size, k = kernels.size, kernels.components
    zeros = np.zeros((len(weights), len(state)))
    with np.errstate(all="ignore"):
        for _ in range(most_steps):
            h = np.minimum(h, left)
            run = stage.scan(
                len(weights), repeats=4, state=state, h=h, slopes=zeros, weights=weights
            )
            taken = step.scan(1, repeats=4, state=state, h=h, slopes=run.slopes)
            moved, error = taken.moved, taken.error / tol
            if kernels.has_edges:
                error[~(kernels("validity")(x=kernels.wrap(moved[:size])).margin > 0)] = np.inf
            good = error <= 1
            state, left = np.where(good, moved, state), np.where(good, left - h, left)
            h = h * np.clip(0.9 * error**-0.125, 0.2, 6)
            going = (left > 0) & (h > 1e-13)
            if going.all() and going.size:
                continue
            result[:, lanes[left <= 0]] = state[:, left <= 0]
            if not going.any():
                break
            state, left, h, lanes = state[:, going], left[going], h[going], lanes[going]
    return kernels.settle(result[:size]), result[-k:]
