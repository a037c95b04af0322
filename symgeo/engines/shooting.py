"""Follow geodesics to full accuracy, each lane with steps of its own."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.kernels.interface import Kernels

_MAX_STEPS = 5000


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
    rule = scipy.integrate.DOP853
    spray = kernels("spray", int(carried is not None))
    state = np.concatenate([x, v] if carried is None else [x, v, carried])
    result = np.full(state.shape, np.nan)
    lanes, left, h = np.arange(x.shape[1]), np.ones(x.shape[1]), np.full(x.shape[1], 0.25)
    size, k = kernels.size, kernels.components
    with np.errstate(all="ignore"):
        for _ in range(most_steps):
            h = np.minimum(h, left)
            slopes = np.empty((rule.n_stages, state.size))
            for stage, weights in enumerate(rule.A):
                shift = (weights[:stage] @ slopes[:stage]).reshape(state.shape)
                slopes[stage] = spray.scan(1, repeats=50, state=state + h * shift).rate.ravel()
            mean, fifth, third = (
                (weights[: rule.n_stages] @ slopes).reshape(state.shape)
                for weights in (rule.B, rule.E5, rule.E3)
            )
            # Errors are measured against each vector's own size, so that units do not matter.
            scale = (
                np.concatenate(
                    [np.broadcast_to(np.abs(mean[:size]).max(axis=0), (size, len(h)))]
                    + [
                        np.broadcast_to(np.abs(part).max(axis=0), part.shape)
                        for part in state[size:].reshape(-1, k, len(h))
                    ]
                )
                + 1e-300
            )
            fifth, third = (((error / scale) ** 2).sum(axis=0) for error in (fifth, third))
            error = h * fifth / np.sqrt(fifth + 0.01 * third + 1e-300) / tol
            moved = state + h * mean
            error[~np.isfinite(moved).all(axis=0) | np.isnan(error)] = np.inf
            if kernels.has_edges:
                error[~(kernels("validity")(x=kernels.wrap(moved[:size])).margin > 0)] = np.inf
            good = error <= 1
            state, left = np.where(good, moved, state), np.where(good, left - h, left)
            h = h * np.clip(0.9 * error**-0.125, 0.2, 6)
            result[:, lanes[left <= 0]] = state[:, left <= 0]
            going = (left > 0) & (h > 1e-13)
            if not going.any():
                break
            state, left, h, lanes = state[:, going], left[going], h[going], lanes[going]
    return kernels.settle(result[:size]), result[-k:]
