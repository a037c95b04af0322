"""Approximate bridges in a chart, for where the curvature is too great for any guide.

A path's noise is drawn freely. At each step it is moved by the least that would bring the end to y
if K and the drift stayed as they are, which is how a Gaussian draw is conditioned (Hoffman and
Ribak 1991). Steps are Euler's, so no geodesic is needed, and the cometric may be nearly singular.
"""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import stop_if_cancelled
from symgeo.batched.cometric import Cometric
from symgeo.batched.matrices import norms

# The greatest miss that may be spread along a path, as a fraction of the way or of the noise.
_SPREADABLE = 0.25
# Paths are steered only along what K reaches with more than this fraction of its variance.
_STEERED = 0.003


def land(geometry: Cometric, x: Array, y: Array, t: float, draws: Array) -> Array:
    """Paths from x to y, for noise shaped (paths, steps, dim). One that misses y is NaN.

    With the time τ and the noise W still to come, a step adds h·K(τK)⁻¹(y − x − τb − LW).
    """
    (paths, steps, dim), times = draws.shape, geometry.entries.times
    h, path = t / steps, [x.repeat(paths, axis=0)]
    noise = np.sqrt(h) * draws[..., None]
    to_come = np.cumsum(noise[:, ::-1], axis=1)[:, ::-1]
    for k in range(steps):
        stop_if_cancelled()
        (drift, block, factor), left = geometry.coefficients(path[-1]), t - k * h
        miss = (y - path[-1] - drift * left)[..., None] - times(factor, to_come[:, k])
        pull = geometry.solved(block * (left + _STEERED * t * np.eye(block.shape[-1])), miss)
        move = times(factor, noise[:, k]) + h * times(block, pull)
        path.append(geometry.inside(path[-1] + drift * h + move[..., 0]))
    spreads, miss = geometry.spreads(y) * np.sqrt(t), y - path[-1]
    miss[~(norms(miss / spreads) < _SPREADABLE * max(dim**0.5, *norms((y - x) / spreads)))] = np.nan
    return np.stack(path, axis=1) + np.linspace(0, 1, steps + 1)[:, None] * miss[:, None]
