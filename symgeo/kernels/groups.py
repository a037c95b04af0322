"""Find the nearest matrix in a group that is known only by its Lie algebra."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array

_RESTARTS, _ITERATIONS, _TERMS = 6, 40, 12


def _exponentials(matrices: Array) -> Array:
    """By scaling and squaring. SciPy's expm loops over a batch, and wakes BLAS threads for each."""
    halvings = np.frexp(4 * np.linalg.norm(matrices, axis=(1, 2)))[1].clip(min=0)
    small, identity = np.ldexp(matrices, -halvings[:, None, None]), np.eye(matrices.shape[1])
    change = small / _TERMS
    for term in range(_TERMS - 1, 0, -1):
        change = small @ (identity + change) / term
    for done in range(halvings.max(initial=0)):
        part = change[halvings > done]
        change[halvings > done] = 2 * part + part @ part
    return identity + change


@np.errstate(all="ignore")
def onto_group(basis: Array, targets: Array) -> Array:
    """Walk from the identity towards each of `targets`, and return where the walks come to rest."""
    dual = np.linalg.pinv(basis.reshape(len(basis), -1))
    best, miss = np.full_like(targets, np.nan), np.full(len(targets), np.inf)
    size = np.linalg.norm(targets, axis=(1, 2))
    rng = np.random.default_rng(0)
    for restart in range(_RESTARTS):
        # A half turn pulls in no direction, so later walks start elsewhere.
        start = np.tensordot(rng.standard_normal(len(basis)), basis, 1) * min(restart, 1)
        active = np.flatnonzero(miss > 0.01 * size)
        x = np.tile(_exponentials(start[None] / np.abs(basis).max()), (len(active), 1, 1))
        moving = np.arange(len(active))
        for _ in range(_ITERATIONS):
            # A walk towards a matrix that is not in the group may shrink or grow without end.
            moving = moving[np.abs(np.linalg.slogdet(x[moving])[1]) < 600]
            if not moving.size:
                break
            gap = np.linalg.solve(x[moving], targets[active[moving]]) - np.eye(basis.shape[1])
            step = np.tensordot(gap.reshape(len(moving), -1) @ dual, basis, 1)
            step = np.nan_to_num(step, posinf=0, neginf=0)
            radius = np.abs(np.linalg.eigvals(step)).max(axis=1)
            x[moving] = x[moving] @ _exponentials(step / np.maximum(radius, 1)[:, None, None])
            moving = moving[np.abs(step).max(axis=(1, 2)) > 1e-12]
        distance = np.linalg.norm(x - targets[active], axis=(1, 2))
        closer = distance < miss[active]
        best[active[closer]], miss[active[closer]] = x[closer], distance[closer]
    return best
