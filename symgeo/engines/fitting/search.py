"""Find the highest peak of a cheap likelihood, from starting values that may be poor."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting.ascent import Objective, Peak, ascend, newton_step
from symgeo.engines.fitting.parameters import Free
from symgeo.errors import SymgeoError

_RESTARTS = 8
_ITERATIONS = 60
# A peak must be this much higher to be preferred to one that is nearer the user's start.
_CLEARLY_HIGHER = 1.0


def _leap(objective: Objective, free: Free, theta: Array) -> Array:
    """Unchecked steps. They cross the valleys that products such as κ·(μ − x) make."""
    for _ in range(3):
        score, information = objective.slope(theta)
        if not np.isfinite([score.sum(), information.sum()]).all():
            break
        theta = theta + newton_step(score, information, free.room(theta)) * ~free.in_noise
    return theta


def _scattered(free: Free) -> list[Array]:
    """Starts round the user's, the same on every call."""
    start, draws = free.start, np.random.default_rng(0).standard_normal((_RESTARTS // 2, len(free)))
    draws = np.concatenate([draws, -draws])
    shifted = start + 1.5 * draws * np.maximum(np.abs(start) / 2, 1)
    # The sign of a noise parameter is a convention, which the user's start has settled.
    scaled = np.where(start == 0, np.abs(draws), start * np.exp(draws))
    starts = np.where(free.positive | free.in_noise, scaled, shifted)
    return list(np.clip(starts, free.lower, free.upper))


def highest_peak(objective: Objective, free: Free, unimodal: bool) -> Peak:
    start, peaks = free.start, []
    if np.isfinite(objective.value(start)):
        peaks.append(ascend(objective, free, start, 1e-3, _ITERATIONS, cautious=not unimodal))
        if unimodal and peaks[0].converged:
            return peaks[0]
        leapt = _leap(objective, free, start)
        peaks.append(ascend(objective, free, leapt, 1e-3, _ITERATIONS))
    for other in _scattered(free):
        peaks.append(ascend(objective, free, other, 1e-3, _ITERATIONS, cautious=True))
    peaks = [peak for peak in peaks if np.isfinite([peak.value, peak.information.sum()]).all()]
    if not peaks:
        raise SymgeoError(
            "the likelihood is not finite at the starting values, or at others near them. The "
            "drift must be finite, and the noise must not vanish, at every observation. Check "
            "params, and declare the domain that the formulas need."
        )
    best = max(peak.value for peak in peaks)
    rivals = [peak for peak in peaks if peak.value > best - _CLEARLY_HIGHER]

    def remoteness(peak: Peak) -> tuple[bool, bool, float]:
        flipped = (peak.theta * start < 0)[free.in_noise].any()
        away = np.abs(peak.theta - start) / np.maximum(np.abs(start), 1)
        return bool(flipped), not peak.converged, float(away.sum())

    return min(rivals, key=remoteness)
