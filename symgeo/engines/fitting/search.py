"""Find the peaks of a cheap likelihood, from starting values that may be poor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.fitting.ascent import Objective, Peak, ascend, newton_step, unit_scales
from symgeo.engines.fitting.parameters import Free
from symgeo.engines.fitting.roles import Roles
from symgeo.errors import SymgeoError

_RESTARTS, _ITERATIONS = 8, 60
_SWEEPS, _CLIMBS_A_SCAN = 3, 2
# Peaks whose heights differ by less than this are equally high.
TIE = 0.5


class _Holding(NamedTuple):
    """An objective in which some parameters look flat, so that Newton's steps leave them alone."""

    objective: Objective
    held: Array

    def value(self, theta: Array) -> float:
        return self.objective.value(theta)

    def slope(self, theta: Array) -> tuple[Array, Array]:
        score, information = self.objective.slope(theta)
        return np.where(self.held, 0, score), np.where(
            self.held | self.held[:, None], 0, information
        )


def _leap(objective: Objective, free: Free, theta: Array) -> Array:
    """Unchecked steps. They cross the valleys that products such as κ·(μ − x) make."""
    for _ in range(3):
        score, information = objective.slope(theta)
        if not np.isfinite([score.sum(), information.sum()]).all():
            break
        theta = theta + newton_step(score, information, free.room(theta)) * ~free.in_noise
    return theta


def _scattered(roles: Roles, widths: Array) -> Array:
    """Starts round the user's, in rows, the same on every call."""
    free, rng = roles.free, np.random.default_rng(0)
    # Where the parameters are mere factors, or one is a phase, little is left to chance.
    simple = (
        roles.inner.sum() == np.isfinite(roles.periods).sum() <= 1
        and not free.kernels.model.has_own_metric
    )
    count = 2 if simple else _RESTARTS
    draws = rng.standard_normal((count // 2, len(free)))
    start, draws = free.start, np.concatenate([draws, -draws])
    # The sign of a noise parameter is a convention, which the user's start has settled.
    signed = free.positive | free.in_noise
    starts = np.where(
        signed,
        np.where(start == 0, np.abs(draws) * widths, start * np.exp(draws)),
        start + draws * np.where(start == 0, widths, np.abs(start)),
    )
    for j in np.flatnonzero(roles.placed & (~signed | ~roles.inner)).tolist():
        values, frequencies = roles.alternatives(start, j)
        if values.size:
            starts[:, j] = start[j] if frequencies else rng.choice(values, count)
    return np.clip(starts, free.lower, free.upper)


def _profile(objective: Objective, theta: Array) -> float:
    """The height that one step of Newton's method, with no bounds, foresees."""
    value, (score, information) = objective.value(theta), objective.slope(theta)
    if not np.isfinite([value, score.sum(), information.sum()]).all():
        return -np.inf
    unbounded = np.full(len(theta), np.inf)
    return value + float(score @ newton_step(score, information, (-unbounded, unbounded))) / 2


def _zoom(objective: Objective, theta: Array, own: Array, values: Array) -> Array:
    """The place of a jump has no slope to follow, so take ever finer grids between `values`."""
    for _ in range(3):
        values = np.linspace(values[0], values[-1], 17)
        heights = np.array([_profile(objective, np.where(own, value, theta)) for value in values])
        tops = np.flatnonzero(heights == heights.max())
        values = values[max(tops[0] - 1, 0) : tops[-1] + 2]
    return np.where(own, (values[0] + values[-1]) / 2, theta)


def _scan(objective: Objective, roles: Roles, best: Peak, j: int) -> Iterator[Peak]:
    """Climb from the most promising of the other values of parameter j."""
    free, own = roles.free, np.arange(len(roles.free)) == j
    values, frequencies = roles.alternatives(best.theta, j)
    # A width at the wrong place says nothing, and neither does a step that is linear in it.
    held = own | (roles.inner & ~np.isfinite(roles.periods) & ~frequencies)
    profiled = _Holding(objective, held | free.in_noise)
    heights = np.array([_profile(profiled, np.where(own, value, best.theta)) for value in values])
    sides = np.pad(heights, 1, constant_values=-np.inf)
    tops = np.flatnonzero((heights > sides[:-2]) & (heights >= sides[2:]))
    # The highest of n peaks of mere noise stands log n above the rest.
    handicap = 2 + np.log(len(tops) + 1) if frequencies else 0.0
    for top in tops[np.argsort(-heights[tops])][:_CLIMBS_A_SCAN]:
        theta = np.where(own, values[top], best.theta)
        if not objective.slope(theta)[1][j, j] > 0:
            theta = _zoom(profiled, theta, own, values[max(top - 1, 0) : top + 2])
        for part in (profiled, _Holding(objective, own)):
            theta = ascend(part, free, theta, 0.3, 10, reach=roles.reach).theta
        peak = ascend(objective, free, theta, 1e-3, _ITERATIONS, reach=roles.reach)
        yield peak._replace(handicap=max(handicap, best.handicap))


def find_peaks(objective: Objective, roles: Roles, unimodal: bool) -> list[Peak]:
    """Distinct peaks, in the order of `ranked`. The first is no lower than the start."""
    free, start, peaks = roles.free, roles.free.start, []

    def climb(theta: Array) -> Peak:
        return ascend(objective, free, theta, 1e-3, _ITERATIONS, reach=roles.reach)

    floor = objective.value(start)
    if np.isfinite(floor):
        peaks.append(climb(start))
        if unimodal and peaks[0].converged:
            return peaks
        peaks.append(climb(_leap(objective, free, start)))
    # Four standard errors are enough to leave a saddle at zero.
    information = peaks[0].information if peaks else np.eye(len(free))
    # Places come from the data, and are held until the sizes suit them.
    sizes = _Holding(objective, roles.placed & ~np.isfinite(roles.periods))
    for theta in _scattered(roles, 4 * unit_scales(information)):
        if sizes.held.any():
            theta = ascend(sizes, free, theta, 1.0, _ITERATIONS, reach=roles.reach).theta
        peaks.append(climb(theta))
    peaks = ranked(peaks, roles, floor)
    if not peaks:
        raise SymgeoError(
            "the likelihood is not finite at the starting values, or at others near them. The "
            "drift must be finite, and the noise must not vanish, at every observation. Check "
            "params, and declare the domain that the formulas need."
        )
    scanned = np.full(len(free), -np.inf)
    for j in np.tile(np.flatnonzero(roles.inner), _SWEEPS):
        if peaks[0].value > scanned[j] + TIE:
            peaks = ranked([*peaks, *_scan(objective, roles, peaks[0], j)], roles, floor)
            scanned[j] = peaks[0].value
    return peaks


def separation(a: Peak, b: Peak) -> float:
    """How many standard errors apart two peaks are, by the sharper one's."""
    gap = a.theta - b.theta
    return float(np.sqrt(max(abs(gap @ a.information @ gap), abs(gap @ b.information @ gap))))


def ranked(peaks: list[Peak], roles: Roles, floor: float = -np.inf) -> list[Peak]:
    """The distinct peaks by falling height, but led by the nearest to the start of the highest."""
    free, start, distinct = roles.free, roles.free.start, list[Peak]()
    for peak in peaks:
        if np.isfinite([peak.value, peak.information.sum()]).all():
            peak = peak._replace(theta=roles.nearest(peak.theta, start))
            same = [
                i
                for i, other in enumerate(distinct)
                if separation(peak, other._replace(theta=roles.nearest(other.theta, peak.theta)))
                < 1
            ]
            if not same:
                distinct.append(peak)
            elif peak.value > distinct[same[0]].value + 0.01:
                distinct[same[0]] = peak._replace(
                    handicap=min(peak.handicap, distinct[same[0]].handicap)
                )
    if not distinct:
        return []
    distinct.sort(key=lambda peak: -peak.merit)
    scales = unit_scales(distinct[0].information)

    def remoteness(i: int) -> tuple[bool, bool, bool, float]:
        peak = distinct[i]
        lower = peak.merit < distinct[0].merit - TIE or peak.value < floor
        flipped = (peak.theta * start < 0)[free.in_noise].any()
        away = (np.abs(peak.theta - start) / scales).sum()
        return bool(lower), bool(flipped), not peak.converged, float(away)

    return [distinct.pop(min(range(len(distinct)), key=remoteness)), *distinct]
