"""Many small matrices at once, as (rows, columns, lanes).

`numpy.linalg` and `@` call OpenBLAS for each matrix, and each call takes a lock. On 3 × 3 matrices
that is ten times slower than this, and slower still on two threads.
"""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.program.linalg import CONDITION, HUGE


def product(a: Array, b: Array) -> Array:
    return np.einsum("ijl,jkl->ikl", a, b)


def solve_positive(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Solutions and pivots, by elimination, which is stable for positive definite matrices."""
    rows = np.concatenate([matrices, right], axis=1)
    pivots = np.empty(matrices.shape[1:])
    for j, row in enumerate(rows):
        pivots[j] = row[j]
        scaled = row[j + 1 :] / row[j]
        rows[:, j + 1 :] -= rows[:, j, None] * scaled
        row[j + 1 :] = scaled
    return rows[:, len(rows) :], pivots


def pseudo_inverse(matrices: Array, rtol: float) -> Array:
    """Tikhonov's (AᵀA + rtol²‖A‖²I)⁻¹Aᵀ, which ignores singular values below rtol·‖A‖."""
    norms = np.sqrt(np.einsum("ijl,ijl->l", matrices, matrices)) + 1e-300
    transposed = matrices.transpose(1, 0, 2) / norms
    gram = product(transposed, matrices / norms) + rtol**2 * np.eye(len(transposed))[..., None]
    return solve_positive(gram, transposed)[0] / norms


def raised_eigenvalues(matrices: Array, least: Array, mirror: bool = False) -> Array:
    """The matrices, changed in place so that the eigenvalues below `least` are raised to it.

    With `mirror`, a negative one is first made positive, so that a step off a saddle is not huge.
    """
    diagonal, rows = np.einsum("iil->il", matrices), np.abs(matrices).sum(axis=1)
    largest = rows.max(axis=0)
    least = np.where(least > 0, np.maximum(least, np.fmin(largest, HUGE) / CONDITION), least)
    # Gershgorin's discs clear most of them, and Sylvester's criterion most of the rest.
    sound = largest < HUGE
    low = np.flatnonzero(~(((diagonal + np.abs(diagonal) - rows).min(axis=0) >= least) & sound))
    if not low.size:
        return matrices
    matrices[..., ~sound] = 0
    if low.size > 16:
        shifted = matrices.take(low, axis=2) - np.eye(len(matrices))[..., None] * least[low]
        low = low[~(solve_positive(shifted, shifted[:, :0])[1].min(axis=0) > 0)]
    values, vectors = np.linalg.eigh(matrices.take(low, axis=2).T)
    floored = np.maximum(np.abs(values) if mirror else values, np.minimum(least[low, None], HUGE))
    matrices[..., low] = np.einsum("lik,ljk->ijl", vectors * floored[:, None], vectors)
    return matrices
