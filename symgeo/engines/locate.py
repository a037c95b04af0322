"""Invert an embedding numerically."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.kernels.arrays import as_rows, check_near
from symgeo.kernels.interface import Kernels

_SEEDS, _TRIES, _ITERATIONS = 4096, 8, 60


def locate(kernels: Kernels, embedding: Any, ambient_points: Any) -> Array:
    """Coordinates whose images are the given points, by Gauss-Newton from the nearest seeds."""
    embedding = tuple(map(kernels.enter_function, embedding))
    rows, batch = as_rows(ambient_points, (len(embedding),), "ambient_points")
    seeds = _seeds(kernels, embedding)
    tree = scipy.spatial.KDTree(kernels.evaluate(embedding, seeds).T)
    # Distances count against the surface's own size, wherever it lies.
    images = kernels.evaluate(embedding, kernels.samples)
    centre = np.median(images, axis=1)
    unit = np.median(np.linalg.norm(images.T - centre, axis=1))
    centre *= np.abs(centre) > 100 * unit
    best, miss = np.zeros((kernels.size, len(rows))), np.full(len(rows), np.inf)
    for rank in range(_TRIES):
        lanes = np.flatnonzero(miss > 1e-9 * np.linalg.norm(rows - centre, axis=1))
        nearest = tree.query(rows[lanes], [1 + rank**2])[1][:, 0]
        x, found = _descend(kernels, embedding, seeds[:, nearest], rows[lanes].T)
        better = found < miss[lanes]
        best[:, lanes[better]], miss[lanes[better]] = x[:, better], found[better]
    nearest = kernels.evaluate(embedding, best).T
    check_near(rows, rows, nearest, (centre, unit), batch, "ambient_points")
    return kernels.leave(best, batch)


def _seeds(kernels: Kernels, embedding: Any) -> Array:
    rng, samples = np.random.default_rng(0), kernels.samples
    spread = rng.standard_normal((kernels.size, _SEEDS)) * 10 ** rng.uniform(-1, 1, _SEEDS)
    seeds = samples[:, np.arange(_SEEDS) % samples.shape[1]] + spread * samples.std(axis=1)[:, None]
    seeds = np.concatenate([np.tile(samples, 2), kernels.wrap(kernels.settle(seeds))], axis=1)
    finite = np.isfinite(kernels.evaluate(embedding, seeds)).all(axis=0)
    return seeds[:, kernels.is_valid(seeds) & finite]


def _descend(kernels: Kernels, embedding: Any, x: Array, target: Array) -> tuple[Array, Array]:
    size, unit = kernels.size, min(kernels.units.unit)
    gap = target - kernels.evaluate(embedding, x)
    damping, lanes = np.ones(x.shape[1]), np.arange(x.shape[1])
    for _ in range(_ITERATIONS):
        if not lanes.size:
            break
        here = np.repeat(x[:, lanes], size, axis=1)
        axes = kernels("whitening")(x=here, v=np.tile(np.eye(size), len(lanes))).tangent
        rates = kernels("pushforward", embedding)(x=here, v=axes).rate
        jacobians = np.nan_to_num(rates.reshape(len(rates), -1, size).transpose(1, 0, 2))
        step = np.einsum("lij,jl->il", np.linalg.pinv(jacobians, 1e-12), gap[:, lanes])
        step = kernels("whitening")(x=x[:, lanes], v=step * damping[lanes]).tangent
        trial = kernels.wrap(kernels.settle(x[:, lanes] + step))
        left = target[:, lanes] - kernels.evaluate(embedding, trial)
        good = ((left**2).sum(axis=0) < (gap[:, lanes] ** 2).sum(axis=0)) & kernels.is_valid(trial)
        x[:, lanes[good]], gap[:, lanes[good]] = trial[:, good], left[:, good]
        damping[lanes] = np.where(good, np.minimum(2 * damping[lanes], 1), damping[lanes] / 4)
        lanes = lanes[np.abs(step).max(axis=0) > 1e-13 * (unit + np.abs(trial).max(axis=0))]
    return x, np.linalg.norm(gap, axis=0)
