"""Invert an embedding numerically."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.kernels.arrays import as_rows, check_near
from symgeo.kernels.interface import Kernels

_SEEDS, _TRIES, _ITERATIONS = 4096, 8, 60


def locate(kernels: Kernels, ambient_points: Any) -> Array:
    """Coordinates whose images are the given points, by Gauss-Newton from the nearest seeds."""
    embedding: Any = kernels.model.space.embedding
    rows, batch = as_rows(ambient_points, (len(embedding),), "ambient_points")
    seeds = _seeds(kernels)
    tree = scipy.spatial.KDTree(kernels.evaluate(embedding, seeds).T)
    best, miss = np.zeros((kernels.size, len(rows))), np.full(len(rows), np.inf)
    for rank in range(_TRIES):
        lanes = np.flatnonzero(miss > 1e-9 * np.linalg.norm(rows, axis=1))
        x, found = _descend(
            kernels, seeds[:, tree.query(rows[lanes], [1 + rank**2])[1][:, 0]], rows[lanes].T
        )
        better = found < miss[lanes]
        best[:, lanes[better]], miss[lanes[better]] = x[:, better], found[better]
    check_near(rows, miss, batch, "ambient_points")
    return kernels.leave(best, batch)


def _seeds(kernels: Kernels) -> Array:
    rng, samples = np.random.default_rng(0), kernels.samples
    spread = rng.standard_normal((kernels.size, _SEEDS)) * 10 ** rng.uniform(-1, 1, _SEEDS)
    seeds = samples[:, np.arange(_SEEDS) % samples.shape[1]] + spread * samples.std(axis=1)[:, None]
    seeds = np.concatenate([np.tile(samples, 2), kernels.wrap(seeds)], axis=1)
    finite = np.isfinite(kernels.evaluate(kernels.model.space.embedding, seeds)).all(axis=0)
    return seeds[:, kernels.is_valid(seeds) & finite]


def _descend(kernels: Kernels, x: Array, target: Array) -> tuple[Array, Array]:
    embedding, size = kernels.model.space.embedding, kernels.size
    gap = target - kernels.evaluate(embedding, x)
    damping, lanes = np.ones(x.shape[1]), np.arange(x.shape[1])
    for _ in range(_ITERATIONS):
        if not lanes.size:
            break
        axes = np.tile(np.eye(size), len(lanes))
        rates = kernels("pushforward", embedding)(
            x=np.repeat(x[:, lanes], size, axis=1), v=axes
        ).rate
        jacobians = np.nan_to_num(rates.reshape(len(rates), -1, size).transpose(1, 0, 2))
        step = np.einsum("lij,jl->il", np.linalg.pinv(jacobians), gap[:, lanes]) * damping[lanes]
        trial = kernels.wrap(x[:, lanes] + step)
        left = target[:, lanes] - kernels.evaluate(embedding, trial)
        good = ((left**2).sum(axis=0) < (gap[:, lanes] ** 2).sum(axis=0)) & kernels.is_valid(trial)
        x[:, lanes[good]], gap[:, lanes[good]] = trial[:, good], left[:, good]
        damping[lanes] = np.where(good, np.minimum(2 * damping[lanes], 1), damping[lanes] / 4)
        lanes = lanes[np.abs(step).max(axis=0) > 1e-13 * (1 + np.abs(trial).max(axis=0))]
    return x, np.linalg.norm(gap, axis=0)
