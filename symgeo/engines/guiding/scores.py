"""Derivatives of log densities, as differences of guided bridges with common random numbers.

The density is a mean of weights, p = E w(Z; ϑ), over noise Z whose law does not depend on the
start, the end, the time or the parameters. So ∂ log p = E ∂w / E w. Each ∂w is a difference of two
runs on the same Z, and the result is extrapolated from two grids as the value is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.guiding.guides import Guides, on_grid
from symgeo.engines.guiding.legs import working_grid
from symgeo.engines.guiding.refining import Plan
from symgeo.engines.guiding.sampling import allocate, lanes_at_once, local_pairs, richardson_share
from symgeo.engines.guiding.smoothing import reaimed
from symgeo.engines.guiding.weights import Weigher, antithetic, coarsened
from symgeo.engines.resolution import MAX_STEPS, switch_times
from symgeo.kernels.interface import Kernels

# Antithetic pairs in a first round, and the most in any round over all pairs of points.
_PILOT, _MOST_AT_ONCE = 16, 2**18


class Variant(NamedTuple):
    """A nearby problem. `x` and `y` have a column for each pair of points."""

    kernels: Kernels
    x: Array
    y: Array
    stretch: float = 1.0  # a factor on every time


class Scores(NamedTuple):
    """Rows for the contrasts, and a column for each of the `pairs`."""

    pairs: Array
    value: Array
    error: Array


def _adapted(guides: Guides, kernels: Kernels, variant: Variant) -> Guides:
    """The guides, moved with the end point. Any guide leaves the weights' mean as it is."""
    x, y = variant.x[:, guides.pair], kernels.nearest_images(variant.y[:, guides.pair], guides.y)
    guides = replace(guides, x=x, y=y, nodes=guides.nodes + (y - guides.y))
    if variant.stretch != 1:
        # Cells that hold a switch of the drift keep their times, so only later ones lengthen.
        fractions, spans = switch_times(kernels, guides.start, guides.t)
        last = np.zeros(len(guides))
        np.maximum.at(last, spans, (1 + 99 * fractions) / 100)
        grid = guides.grid + (variant.stretch - 1) * np.maximum(guides.grid - last, 0) / (1 - last)
        guides = replace(guides, t=guides.t * variant.stretch, grid=grid / variant.stretch)
    return guides if variant.kernels is kernels else reaimed(variant.kernels, guides)


def _log_weights(
    variants: Sequence[Variant],
    grids: list[Guides],
    columns: Array,
    mix: Array,
    rng: np.random.Generator,
) -> Array:
    """As (grids, variants, antithetic pairs). The first variant is the problem itself."""
    kernels, steps = variants[0].kernels, grids[0].steps
    weighers = [[Weigher(_adapted(grid, kernels, v)) for v in variants] for grid in grids]
    found = np.empty((len(grids), len(variants), len(columns)))
    for chunk in split(len(columns), lanes_at_once(kernels, steps) // 2):
        lanes = columns[chunk]
        noises = [kernels.normal(rng, steps - 1, kernels.components, len(lanes))]
        if steps > 1:
            noises = [antithetic(n) for n in (noises[0], coarsened(noises[0], grids[0].grid[:, 0]))]
            lanes = np.repeat(lanes, 2)
        for level, index in np.ndindex(found.shape[:2]):
            logs = weighers[level][index].weigh(
                variants[index].kernels, lanes, noises[level], mix=mix, repeats=len(variants)
            )
            both = logs.log_weights
            found[level, index, chunk] = np.logaddexp(both[::2], both[1::2]) if steps > 1 else both
    return found


def _round(
    variants: Sequence[Variant], contrasts: Array, plan: Plan, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The extrapolated scores and the fine grid's errors, and the variances of those two."""
    assert plan.coarse
    counts, mix = allocate(plan.fine, plan.units)
    columns = np.repeat(np.arange(len(plan.fine)), counts)
    owner = local_pairs(plan.fine)[1][columns]
    columns, owner = columns[np.argsort(owner, kind="stable")], np.sort(owner)
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    logs = _log_weights(variants, [plan.fine, plan.coarse], columns, mix, rng)
    # Each weight is taken over the first variant's sum for its pair of points.
    weights = np.exp(logs - np.logaddexp.reduceat(logs[:, :1], firsts, axis=-1)[..., owner])
    ratios = np.add.reduceat(weights, firsts, axis=-1)
    # To first order, each weight adds its departure from the mean to the logarithm.
    influences = contrasts @ (weights / ratios[..., owner] - weights[:, :1])
    shrink = richardson_share(variants[0].kernels)
    richardson = np.array([[1 + shrink, -shrink], [shrink, -shrink]])
    squares = np.tensordot(richardson, influences, 1) ** 2
    scores = np.tensordot(richardson, contrasts @ np.log(ratios), 1)
    return scores, np.add.reduceat(squares, firsts, axis=-1)


def one_step_scores(variants: Sequence[Variant], contrasts: Array, legs: Guides) -> Scores:
    pairs, owner = local_pairs(legs)
    order, rng = np.argsort(owner, kind="stable"), np.random.default_rng(0)
    logs = _log_weights(variants, [legs], order, np.ones(len(legs)), rng)[0]
    firsts = np.flatnonzero(np.diff(owner[order], prepend=-1))
    value = contrasts @ np.logaddexp.reduceat(logs, firsts, axis=-1)
    return Scores(pairs, value, np.zeros(value.shape))


def sampled_scores(
    variants: Sequence[Variant],
    contrasts: Array,
    plan: Plan,
    tol: float,
    effort: float,
    rng: np.random.Generator,
) -> list[Scores]:
    """`contrasts` @ the variants' log densities, with paths added and steps halved to reach `tol`.

    A pair may take `effort` path-steps in each variant.
    """
    kernels, done = variants[0].kernels, []
    pairs, position = local_pairs(plan.fine)
    units = np.maximum(plan.units, _PILOT * np.bincount(position))
    total, sums, squares = np.zeros(len(pairs)), 0.0, 0.0
    while True:
        units = np.maximum(units * min(1, _MOST_AT_ONCE / units.sum()), 2)
        scores, variances = _round(variants, contrasts, plan._replace(units=units), rng)
        total, sums, squares = total + units, sums + units * scores, squares + units**2 * variances
        (value, bias), (noise, gap_noise) = sums / total, np.sqrt(squares) / total
        # Extrapolation removes most of the fine grid's error, so half of what is sure of it counts.
        bias = np.maximum(np.abs(bias) - 2 * gap_noise, 0) / 2
        error = np.nan_to_num(np.hypot(noise, bias), nan=np.inf, posinf=np.inf)
        going = (error.max(axis=0) > tol) & (6 * total * plan.fine.steps < effort)
        going &= np.isfinite(error).all(axis=0)
        finer = going & (bias.max(axis=0) > 0.7 * tol)
        done.append(Scores(pairs[~going | finer], *(a[:, ~going | finer] for a in (value, error))))
        if finer.any() and 2 * plan.fine.steps <= MAX_STEPS:
            coarse = plan.fine.take(finer[position])
            fine = on_grid(kernels, coarse, working_grid(kernels, 2 * coarse.steps, coarse))
            again = Plan(fine, coarse, total[finer])
            done += sampled_scores(variants, contrasts, again, tol, effort, rng)
        if not (more := going & ~finer).any():
            return done
        needed = total * (noise**2 / (tol**2 - np.minimum(bias, 0.7 * tol) ** 2)).max(axis=0)
        units = np.clip(1.1 * needed - total, 0.3 * total, 8 * total)[more]
        assert plan.coarse
        plan = Plan(plan.fine.take(more[position]), plan.coarse.take(more[position]), units)
        total, sums, squares = total[more], sums[..., more], squares[..., more]
        pairs, position = local_pairs(plan.fine)
