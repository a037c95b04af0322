"""The images of an end point, under periods and quotients, that a path could well go to."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.legs import Legs, least
from symgeo.engines.resolution import has_switch_times
from symgeo.errors import TooLargeError
from symgeo.kernels.interface import Kernels

MAX_IMAGES = 20_000
_TIME_CELLS = 32


def rough_distance(kernels: Kernels, x: Array, y: Array) -> tuple[Array, Array]:
    """The lesser and the greater length of the arc between two points, as seen from its ends."""
    ends = np.concatenate([x, y], axis=1), np.concatenate([y, x], axis=1)
    still = np.zeros(kernels.components)
    lengths = kernels("walk")(x=ends[0], aim=ends[1], w=still, share=0, stride=0).remaining
    lengths = lengths.reshape(2, -1)
    return np.fmin(*lengths), np.fmax(*lengths)


def list_legs(kernels: Kernels, x: Array, y: Array, t: Array, start: Array, cut: float) -> Legs:
    """A leg to each image of y whose density may be within exp(−cut) of the best one's."""
    pairs = np.arange(len(t))
    if has_switch_times(kernels):
        # A drift that switches just as a leg starts or ends must be read on the leg's own side.
        hair = np.minimum(np.maximum(1e-12 * t, 8 * np.spacing(np.abs(start) + t)), t / 4)
        start, t = start + hair, t - 2 * hair
    legs = Legs(pairs, pairs, x, y, t, start)
    indices = kernels.periods[0]
    orbit = kernels.orbit(y)
    if len(orbit) == 1 and not indices:
        return legs
    legs = legs.take(np.repeat(pairs, len(orbit)))
    images = kernels.unwrap(orbit.transpose(1, 2, 0).reshape(len(x), -1), legs.x)
    near, far = rough_distance(kernels, legs.x, images)
    carried = _most_push(kernels, legs) * legs.t
    best = least(legs.pair, np.nan_to_num(far, nan=np.pi))
    spread = 2 * (cut + len(indices)) * kernels.speed * legs.t
    radius = np.sqrt((1.2 * best + carried) ** 2 + spread) + carried
    if indices:
        chosen, images = _windings(kernels, legs.x, images, radius)
    else:
        # An arc is at most π/2 times its chord.
        chosen = np.flatnonzero(~(near * (2 / np.pi) > radius))
        images = images[:, chosen]
    legs = legs.take(chosen).as_a(Legs, y=images, leg=np.arange(len(chosen)))
    return legs.take(kernels.is_valid(legs.y)) if kernels.has_edges else legs


def _most_push(kernels: Kernels, legs: Legs) -> Array | float:
    if not kernels.has_drift:
        return 0.0
    probe = kernels("roughness")
    w = np.ones(kernels.components)
    at_ends = [
        probe(x=x, w=w, time=time).push
        for x, time in ((legs.x, legs.start), (legs.y, legs.start + legs.t))
    ]
    typical = np.nanquantile(probe(x=kernels.samples, w=w).push, 0.75)
    if kernels.model.time is not None:
        # A pulse shows at no sample time, so its mean over the leg is bounded.
        cells = legs.start + legs.t * np.arange(_TIME_CELLS)[:, None] / _TIME_CELLS
        spans = {"time": cells.ravel(), "h": np.tile(legs.t / _TIME_CELLS, _TIME_CELLS)}
        bounds = kernels("most_push")(x=np.tile(legs.x, _TIME_CELLS), **spans).value
        typical = np.fmax(
            typical, np.where(bounds < np.inf, bounds, 0).reshape(cells.shape).mean(0)
        )
    return np.fmax(np.fmax(*at_ends), typical)


def _windings(kernels: Kernels, x: Array, y: Array, radius: Array) -> tuple[Array, Array]:
    """All shifts of y by whole periods that a lower bound on the distance puts within `radius`."""
    indices, periods, _ = kernels.periods
    rates = [_angle_rates(kernels, points) for points in (kernels.samples, x, y)]
    fastest = np.fmax(np.nanquantile(rates[0], 0.9, axis=1)[:, None], np.fmax(*rates[1:]))
    chosen, left = np.arange(y.shape[1]), radius**2
    for index, period, rate in zip(indices, periods[:, 0], fastest, strict=True):
        reach, gap = np.sqrt(left * rate[chosen]), y[index] - x[index, chosen]
        first, last = np.ceil((-reach - gap) / period), np.floor((reach - gap) / period)
        counts = np.maximum(last - first + 1, 0)
        if not np.bincount(chosen, counts).max(initial=0) <= MAX_IMAGES:
            raise TooLargeError(
                f"paths could wind round the periods in more than {MAX_IMAGES:,} ways, which is "
                "the limit. By then the law is uniform in the angles: check the unit of t."
            )
        parent = np.repeat(np.arange(len(chosen)), counts.astype(int))
        turns = first[parent] + np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
        chosen, y = chosen[parent], y[:, parent]
        y[index] += turns * period
        left = np.maximum(left[parent] - (y[index] - x[index, chosen]) ** 2 / rate[chosen], 0)
    return chosen, y


def _angle_rates(kernels: Kernels, x: Array) -> Array:
    """Rates r with |v|² ≥ Σ vᵢ² / rᵢ, where the sum is over the periodic coordinates."""
    k, indices = kernels.components, kernels.periods[0]
    lanes, axes = np.repeat(x, k, axis=1), np.tile(np.eye(k), x.shape[1])
    plain = kernels("whitening")(x=lanes, v=axes).plain
    rows = kernels("whitening")(x=lanes, v=plain).velocity[indices].reshape(len(indices), -1, k)
    cometric = np.einsum("ilk,jlk->ijl", rows, rows)
    scale = np.sqrt(np.einsum("iil->il", cometric))
    return scale * (np.abs(cometric) / scale).sum(axis=1)
