"""Bridges and guided proposals."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split, streams
from symgeo.batched.cometric import Cometric
from symgeo.batched.geometry import Batch, Geometry, require
from symgeo.batched.matrices import are_finite
from symgeo.batched.process import Brownian
from symgeo.engines.large.density import EFFORT, HOPELESS, require_noise
from symgeo.engines.large.landing import land
from symgeo.engines.large.maps import filled, read_ends
from symgeo.engines.large.moments import steps_for
from symgeo.engines.large.routing import Unserved, require_method
from symgeo.engines.large.walks import STEPPED, Walked, Walks
from symgeo.engines.large.weights import UNEVEN, standard_bridges
from symgeo.errors import warn
from symgeo.kernels import arrays
from symgeo.results.paths import Bridges, Proposals

_STEPS_TO_PLOT, _PILOT, _FEWEST_STEPS = 64, 16, 8
# The fraction of the law that rejection may miss, that past which it warns, and that past which
# landing a free path is the better approximation.
_MISSED, _POOR, _VERY_POOR = 0.01, 0.1, 0.3
_MOST_LANDED_STEPS, _TRIES = 96, 3
_NUMBERS_AT_ONCE = 2**20


class _Ends(NamedTuple):
    """The checked arguments of a call. `span` is the time, for Brownian motion of unit scale."""

    process: Brownian
    x: Array
    y: Array
    batch: Batch
    times: Array
    span: float
    paths: int


def _read(process: Brownian, x: Any, y: Any, t: Any, paths: Any, steps: Any) -> _Ends:
    require_noise(process)
    paths, t = arrays.count(paths, "paths"), arrays.positive_number(t, "t")
    steps = _STEPS_TO_PLOT if steps is None else arrays.count(steps, "steps")
    starts, ends, batch = read_ends(process.geometry, x, y, resolved=False)
    floats = 3.0 * paths * (steps + _STEPS_TO_PLOT) * ends.size
    arrays.check_memory(floats, "Ask for fewer paths or fewer steps.")
    if not len(ends):
        raise Unserved("an empty batch")
    span, starts = t * process.rate, filled(starts, len(ends))
    process = process.surveyed(starts, ends, np.full(len(ends), span))
    return _Ends(process, starts, ends, batch, np.linspace(0, t, steps + 1), span, paths)


def _walk(walks: Walks, t: float, steps: int, paths: int, rng: np.random.Generator) -> Walked:
    times = np.linspace(0, 1, steps + 1)
    walked = walks.walk(np.array([t]), standard_bridges(rng, (1, paths), times, walks.geometry.dim))
    return walked._replace(
        log_weights=np.nan_to_num(walked.log_weights, nan=-np.inf, neginf=-np.inf)
    )


def _proposals(
    process: Brownian, walks: Walks, t: float, steps: int, paths: int, rng: Any
) -> Walked:
    """Of one pair."""
    blocks = split(paths, max(_NUMBERS_AT_ONCE // (steps * walks.y.size), 1), 8)
    tasks = [
        (walks, t, steps, block.stop - block.start, stream)
        for block, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    return Walked(*map(np.concatenate, zip(*process.run(_walk, tasks), strict=True)))


def guided_proposals(
    X: Any, process: Brownian, x: Any, y: Any, t: Any, paths: Any, steps: Any, rng: Any
) -> Proposals:
    process, starts, ends, batch, times, span, paths = _read(process, x, y, t, paths, steps)
    geometry, points, logs = process.geometry, [], []
    if geometry.unevenness > HOPELESS:
        raise Unserved("these ends: the metric curves too much between them for any guide")
    for pair in np.arange(len(ends))[:, None]:
        walks = Walks(process, starts[pair], ends[pair])
        walked = _proposals(process, walks, span, len(times) - 1, paths, rng)
        points.append(_ending_at(geometry, walked.states, ends[pair]))
        logs.append(walked.log_weights)
    shape = (*batch, paths, len(times), *geometry.point_shape)
    return Proposals(X, times, np.reshape(points, shape), np.reshape(logs, (*batch, paths)))


def _ending_at(geometry: Geometry, states: Array, y: Array) -> Array:
    whole = np.concatenate([states, y[None].repeat(len(states), axis=0)], axis=1)
    return geometry.leave(whole.reshape(-1, *y.shape[1:]), whole.shape[:2])


def bridge(
    X: Any, process: Brownian, x: Any, y: Any, t: Any, paths: Any, steps: Any, method: str, rng: Any
) -> Bridges:
    require_method(method, ("auto", "pcn"), ("auto",))
    process, starts, ends, batch, times, span, paths = _read(process, x, y, t, paths, steps)
    geometry, points, rates, worst, landed = process.geometry, [], list[float](), 0.0, False
    follow: Any = functools.partial(geometry.exp, tol=STEPPED)
    for pair in np.arange(len(ends))[:, None]:
        missed = rate = 1.0
        if geometry.unevenness < UNEVEN:
            walks = Walks(process, starts[pair], ends[pair])
            kept, rate, missed = _thinned(process, walks, span, paths, EFFORT / len(ends), rng)
        if missed > _POOR and process.programs != "none":
            raise Unserved
        along = follow
        if missed > _VERY_POOR and isinstance(geometry, Cometric):
            kept = _landed(process, starts[pair], ends[pair], span, paths, rng)
            along, landed, missed, rate = geometry.along_chord, True, 0.0, 1.0
        states = _filled_in(process, along, kept, span, len(times) - 1, rng)
        points.append(_ending_at(geometry, states, ends[pair]))
        rates, worst = [*rates, rate], max(worst, missed)
    fault = "was reached by no path. It is too unlikely at this time, or on another component."
    require(are_finite(np.array(points)), batch, "y", fault)
    faults = {
        f"the guides fit these bridges poorly: about {worst:.0%} of their law is missed.": (
            worst > _POOR
        ),
        "the metric curves too much between these points for exact bridges. These are paths whose "
        "noise was moved by the least that lands them, so their law is approximate.": landed,
    }
    for text in (text for text, present in faults.items() if present):
        warn(text)
    return Bridges(X, times, np.reshape(points, (*batch, *points[0].shape)), float(np.mean(rates)))


def _landed(
    process: Brownian, x: Array, y: Array, t: float, paths: int, rng: np.random.Generator
) -> Walked:
    geometry = process.geometry
    assert isinstance(geometry, Cometric)
    steps = min(steps_for(process, x, np.array([t])), _MOST_LANDED_STEPS)
    states, lost = np.full((paths, steps + 1, geometry.dim), np.nan), np.arange(paths)
    for _ in range(_TRIES):
        draws = rng.standard_normal((len(lost), steps, geometry.dim))
        states[lost] = process.over_lanes(functools.partial(land, geometry, x, y, t), draws)
        lost = np.flatnonzero(~are_finite(states))
        if not 0 < len(lost) < max(paths, 4):
            break
    before, after = (
        states[:, part].reshape(-1, geometry.dim) for part in (slice(-1), slice(1, None))
    )
    chords = process.over_lanes(geometry.chord, before, after)[0].reshape(paths, steps, -1)
    return Walked(np.zeros(paths), states[:, :-1], chords)


def _thinned(
    process: Brownian, walks: Walks, t: float, paths: int, effort: float, rng: np.random.Generator
) -> tuple[Walked, float, float]:
    """Draws by rejection, the acceptance, and the fraction of the law that is missed.

    A walk is kept if its weight over a uniform draw is above a bound, which is set so that just
    enough are. Weights above the bound count for less than they should, so more walks raise it.
    """
    steps = _FEWEST_STEPS
    while True:
        pool = _proposals(process, walks, t, steps, _PILOT, rng)
        spread = np.nan_to_num(pool.log_weights.max() - np.median(pool.log_weights), nan=np.inf) / 2
        # The walk's own bias is about the spread over the number of steps.
        dear = walks.cost * steps * 3 * paths > effort / 2
        if spread < UNEVEN * steps / 64 or steps >= walks.most_steps or dear:
            break
        steps *= 2
    most = max(effort / (walks.cost * steps), 3 * paths)
    logs, keys = pool.log_weights, pool.log_weights + rng.standard_exponential(_PILOT)
    while True:
        best = np.argsort(-keys)
        bound = keys[best[paths]] if len(logs) > paths else -np.inf
        pool, keys = Walked(*(field[best[: paths + 1]] for field in pool)), keys[best[: paths + 1]]
        weights = np.exp(logs - logs.max())
        missed = np.maximum(weights - np.exp(bound - logs.max()), 0).sum() / weights.sum()
        if (missed <= _MISSED and len(logs) >= 2 * paths) or len(logs) >= most:
            break
        count = int(max(min(len(logs), most - len(logs)), 2 * paths - len(logs), 2))
        more = _proposals(process, walks, t, steps, count, rng)
        pool = Walked(*map(np.concatenate, zip(pool, more, strict=True)))
        keys = np.append(keys, more.log_weights + rng.standard_exponential(count))
        logs = np.append(logs, more.log_weights)
    # A pool of uneven weights has yet to meet most of the large ones.
    unseen = np.expm1(np.var(logs[np.isfinite(logs)]) * (spread > UNEVEN)) / len(logs)
    order = rng.permutation(paths)
    kept = Walked(*(field[order] for field in pool))
    kept.steps[:] = np.where(np.isfinite(kept.log_weights)[:, None, None], 1, np.nan) * kept.steps
    return kept, paths / len(logs), float(np.fmin(max(missed, unseen / (1 + unseen)), 1))


def _filled_in(
    process: Brownian, follow: Any, kept: Walked, t: float, count: int, rng: np.random.Generator
) -> Array:
    """The states at all even times but the last. Within a step, a walk is a flat bridge."""
    paths, steps, dim = kept.steps.shape
    ticks = np.union1d(np.arange(count + 1) * steps, np.arange(steps + 1) * count)
    noise = standard_bridges(rng, (paths,), ticks / ticks[-1], dim) * np.sqrt(t)
    step, within = divmod(np.arange(count) * steps, count)
    here, before, after = (
        noise[:, np.searchsorted(ticks, tick * count + offset)]
        for tick, offset in ((step, within), (step, 0), (step + 1, 0))
    )
    fractions = (within / count)[:, None]
    w = fractions * (kept.steps[:, step] - (after - before)) + here - before
    x = kept.states[:, step]
    return process.over_lanes(follow, x.reshape(-1, *x.shape[2:]), w.reshape(-1, dim)).reshape(
        x.shape
    )
