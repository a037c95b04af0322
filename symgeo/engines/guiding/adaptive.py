"""Weighted paths with steps of their own, for models too rough for one grid of times.

A path follows the process itself, as in simulation, and only in a last `window` of the time is it
pulled to the end point (Delyon and Hu 2006). Its weight is the ratio of the Gaussians that drove
it, times the heat kernel of a last, tiny step. A pilot run chooses the window, and whether the pull
should cancel the drift.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.backends.parallel import split, streams
from symgeo.engines.guiding.drawing import TRUNCATED
from symgeo.engines.stepping import random_inputs, run_lanes
from symgeo.kernels.interface import Kernels

# The shares of the time to pull for, each with and without cancelling the drift.
_PULLS = np.array(list(itertools.product(4.0 ** -np.arange(4), (0, 1)))).T
_PILOT, _BLOCK = 256, 8192
# The share of the time that the last step takes, in which no drift is felt.
_LANDING = 1e-8
# Step × rate, and the floor's share of the time, on the first level. Each level halves the steps.
_ORDER, _FLOOR = 0.25, 2e-5
# A path whose log weight has fallen this far below that of the straight way is dropped.
_HOPELESS = 60.0
# With fewer effective paths than this, their variance is itself a guess.
_FEWEST_EFFECTIVE = 200


class Sample(NamedTuple):
    log_weights: Array
    points: Array  # (size, paths, times)
    work: float  # attempts at a step, over all paths


def _moments(log_weights: Array) -> tuple[float, float]:
    """The log of the mean weight, and the relative variance of one weight."""
    first, second = (scipy.special.logsumexp(k * log_weights) for k in (1, 2))
    count = len(log_weights)
    return first - np.log(count), np.nan_to_num(count * np.exp(second - 2 * first), nan=count) - 1


@dataclass
class AdaptiveBridge:
    """From x at the time `start` to y, a time t later. `effort` is the path-steps still allowed."""

    kernels: Kernels
    x: Array
    y: Array
    t: float
    start: float
    rng: np.random.Generator
    effort: float

    def _run(self, pull: Array, level: int, fractions: Array, rng: np.random.Generator) -> Sample:
        kernels, t, lanes = self.kernels, self.t, pull.shape[1]
        images, (angles, lengths, _) = kernels.orbit(self.y[:, None])[..., 0], kernels.periods
        periods = np.zeros(kernels.size)
        periods[angles] = lengths[:, 0]
        x, y = np.tile(self.x[:, None], lanes), images[np.arange(lanes) % len(images)].T
        straight = kernels("short_log")(x=x[:, :1], y=kernels.nearest_images(y[:, :1], x[:, :1]))
        least = -np.nan_to_num(straight.squared[0]) / (2 * kernels.speed * t) - _HOPELESS
        kernel, fine = kernels("adaptive_guided_step"), 0.5**level
        state = {
            "x": x,
            "y": y,
            "window": pull[0] * t,
            "cancel": pull[1],
            "weight": np.zeros(lanes),
        }
        state |= {"h": np.full(lanes, t), "probe": rng.standard_normal((kernels.noise_size, lanes))}
        points, work = np.empty((kernels.size, lanes, len(fractions) + 1)), 0.0
        for k, (now, then) in enumerate(itertools.pairwise([0, *fractions, 1 - _LANDING])):
            state["left"] = np.where(state["weight"] > least, (then - now) * t, 0)
            state["time"] = np.full(lanes, self.start + now * t)
            work += lanes * run_lanes(
                kernel,
                state,
                random_inputs(kernels, kernel, rng),
                max(self.effort / _PILOT, 1e4),
                rule=(_ORDER * fine, 1, 0, _FLOOR * fine**2 * t, np.sqrt(fine)),
                longest=t * fine / (32 if kernels.has_edges else 8),
                stop=self.start + then * t,
                beyond=(1 - then) * t,
                periods=periods,
                least=least,
            )
            points[..., k] = x
        landing = {"before": kernels.unwrap(y, x), "y": y, "h": _LANDING * t}
        arrival = kernels("arrival", (), False)(x=x, **landing).value + np.log(len(images))
        found = np.where(state["weight"] > least, state["weight"] + arrival, -np.inf)
        return Sample(np.nan_to_num(found, nan=-np.inf, neginf=-np.inf), points[..., :-1], work)

    def sample(self, pull: Array, paths: float, level: int = 0, fractions: Any = ()) -> Sample:
        """About so many paths under each column of `pull`, which follow one another."""
        pull = np.repeat(pull, int(paths), axis=1)
        blocks = split(pull.shape[1], _BLOCK, _BLOCK // 2)
        tasks = [
            (self, pull[:, block], level, fractions, stream)
            for block, stream in zip(blocks, streams(self.rng, len(blocks)), strict=True)
        ]
        weights, points, work = zip(*self.kernels.run(AdaptiveBridge._run, tasks), strict=True)
        self.effort -= sum(work)
        return Sample(np.concatenate(weights), np.concatenate(points, axis=1), sum(work))

    def tune(self) -> tuple[Array, float]:
        """The pull whose weights vary least, and the attempts that one path takes."""
        pilot = self.sample(_PULLS, _PILOT, level=-1)
        means, variances = np.transpose([*map(_moments, pilot.log_weights.reshape(-1, _PILOT))])
        # Weights with a heavy tail seem steady, and their mean is then too low.
        trusted = np.max(means - 2 * np.sqrt(variances / _PILOT))
        variances += (
            np.nan_to_num(np.expm1(2 * np.maximum(trusted - means, 0)), nan=np.inf) * _PILOT
        )
        return _PULLS[:, [variances.argmin()]], 2 * pilot.work / len(pilot.log_weights)

    def _estimate(self, pull: Array, level: int, cost: float, error: float) -> tuple[float, float]:
        """The log density on one level, with its Monte Carlo error."""
        log_weights, wanted, found = np.zeros(0), 8.0 * _PILOT, (-np.inf, np.inf)
        while (more := min(wanted - len(log_weights), self.effort / cost)) >= _PILOT:
            log_weights = np.append(log_weights, self.sample(pull, more, level).log_weights)
            (value, variance), count = _moments(log_weights), len(log_weights)
            enough = count > _FEWEST_EFFECTIVE * (variance + 1)
            found = value, np.sqrt(variance / count) if enough else np.inf
            needed = max(variance / error**2, _FEWEST_EFFECTIVE * (variance + 1))
            wanted = count if needed < count else min(1.1 * needed + _PILOT, 8 * count)
        return found

    def log_density(self, tol: float) -> tuple[float, float]:
        """The value on the finest level needed. Half its gap to the one before is its bias."""
        pull, cost = self.tune()
        spare, self.effort = 0.7 * self.effort, 0.3 * self.effort
        coarse, best = self._estimate(pull, -1, cost / 2, 0.6 * tol), (-np.inf, np.inf)
        self.effort += spare
        for level in itertools.count():
            value, noise = self._estimate(pull, level, cost * 2**level, 0.6 * tol)
            error = np.hypot(noise, np.hypot(value - coarse[0], coarse[1]) / 2)
            best, coarse = (value, error) if error < best[1] or not level else best, (value, noise)
            if not (error > tol and noise < 0.7 * tol):
                break
        return best[0], float(np.nan_to_num(best[1], nan=np.inf, posinf=np.inf))

    def draw(self, paths: int, fractions: Array) -> tuple[Array, float, float]:
        """Bridges at these fractions of the time, the acceptance, and the share of the law missed.

        They are the paths with the greatest weight / uniform, as in `Drawer.rejection`.
        """
        pull = self.tune()[0]
        points, keys = np.zeros((self.kernels.size, 0, len(fractions))), np.zeros(0)
        log_weights, missed = np.zeros(0), 1.0
        while missed > TRUNCATED and (self.effort > 0 or len(keys) <= paths):
            more = np.clip(
                max(len(log_weights), 2 * paths), 4 * _PILOT, 2**22 / (len(fractions) + 1)
            )
            new = self.sample(pull, more, fractions=fractions)
            log_weights = np.append(log_weights, new.log_weights)
            keys = np.append(keys, new.log_weights + self.rng.standard_exponential(int(more)))
            best = np.argsort(-keys)[: paths + 1]
            keys, points = keys[best], np.concatenate([points, new.points], axis=1)[:, best]
            whole = scipy.special.logsumexp(log_weights)
            above = np.maximum(np.exp(log_weights - whole) - np.exp(keys[-1] - whole), 0).sum()
            missed = max(
                np.nan_to_num(above, nan=1), (_moments(log_weights)[1] + 1) / len(log_weights)
            )
            missed = missed if len(keys) > paths and np.isfinite(keys[-2]) else 1.0
        return points[:, self.rng.permutation(paths)], paths / len(log_weights), float(missed)
