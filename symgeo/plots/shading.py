"""Spread values at scattered points over the cells of a figure."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array

_FEWEST, _NEIGHBOURS = 40, 12


def fills_area(positions: Array) -> bool:
    """Whether there are enough points, and not just along a curve, to colour a surface by."""
    rows = np.unique(positions.T, axis=0)
    if len(rows) < _FEWEST:
        return False
    _, near = scipy.spatial.KDTree(rows).query(rows[:: 1 + len(rows) // 200], _NEIGHBOURS)
    sizes = np.linalg.svd(rows[near] - rows[near].mean(axis=1, keepdims=True), compute_uv=False)
    return bool(np.median(sizes[:, 1] / sizes[:, 0]) > 0.25)


def interpolate(positions: Array, values: Array, cells: Array) -> Array:
    """Local linear fits at the cells, and NaN at those that no point is near."""
    rows, first = np.unique(positions.T, axis=0, return_index=True)
    tree = scipy.spatial.KDTree(rows)
    gaps, near = tree.query(cells.T, _NEIGHBOURS)
    spacing = tree.query(rows, [_NEIGHBOURS])[0][:, 0]
    radius, known = 1.001 * gaps[:, -1:], values[first][near]
    offsets = (rows[near] - cells.T[:, None]) / radius[..., None]
    design = np.concatenate([np.ones_like(offsets[..., :1]), offsets], axis=-1)
    weights = (1 - gaps / radius) ** 2 / (gaps / radius + 0.05)
    weighted = (design * (weights / weights.sum(axis=1, keepdims=True))[..., None]).mT
    # The ridge stops slopes across the surface, which the points say nothing about.
    normal = weighted @ design + np.diag([0] + [2e-3] * len(cells))
    fitted = np.linalg.solve(normal, weighted @ known[..., None])[:, 0, 0]
    fitted = np.clip(fitted, known.min(axis=1), known.max(axis=1))
    surrounded = np.linalg.norm(offsets.mean(axis=1), axis=1) < 0.6
    reach = np.where(surrounded, 1.5 * spacing[near[:, 0]], 0.5 * np.median(spacing))
    return np.where(gaps[:, 0] < reach, fitted, np.nan)
