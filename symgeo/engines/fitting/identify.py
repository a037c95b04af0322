"""What an information matrix says can be estimated, and how well."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.fitting.ascent import SINGULAR, unit_scales


def identify(information: Array) -> tuple[Array, Array]:
    """Which parameters take part in a flat direction, and a largest set that has none."""
    scales = unit_scales(information)
    sizes, axes = np.linalg.eigh(information * np.outer(scales, scales))
    flat = axes[:, sizes < 10 * SINGULAR]
    independent = np.ones(len(sizes), dtype=bool)
    if flat.size:
        independent[scipy.linalg.qr(flat.T, pivoting=True)[2][: flat.shape[1]]] = False
    return (flat**2).sum(axis=1) > 1e-8, independent


def covariance(information: Array) -> Array:
    """The inverse, with infinite variance for the parameters that are not identified."""
    unidentified, independent = identify(information)
    scales = np.outer(*[unit_scales(information)[independent]] * 2)
    inverse, block = np.zeros(information.shape), np.ix_(independent, independent)
    inverse[block] = np.linalg.inv(information[block] * scales) * scales
    return without(inverse, unidentified | ~(np.diag(inverse) > 0))


def without(matrix: Array, unidentified: Array) -> Array:
    kept = np.where(unidentified[:, None] | unidentified, 0.0, (matrix + matrix.T) / 2)
    kept[unidentified, unidentified] = np.inf
    return kept
