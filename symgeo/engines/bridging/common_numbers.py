"""Bridges as smooth functions of their ends, times and parameters: common random numbers.

The density is a mean of weights, p = E w(ξ; ϑ), over noise ξ whose law does not depend on ϑ, and
any guide leaves that mean as it is. So one plan and one ξ serve every ϑ nearby, and differences
between them are nearly free of Monte Carlo error; see Glasserman and Yao (1992).
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.bridging.following import Problem, followed_weights
from symgeo.engines.bridging.guides import Guides, arc_guides
from symgeo.engines.bridging.importance import allocate, lanes_at_once, local_pairs
from symgeo.engines.bridging.refinement import Plan
from symgeo.engines.bridging.weights import Weigher, antithetic, coarsened
from symgeo.engines.pairs import Variants
from symgeo.engines.resolution import has_switch_times, switch_times
from symgeo.kernels.kernels import Kernels
from symgeo.recipes.guides import ACTION, ARC

# About how many times a batch is run, which decides whether its kernels are compiled.
_REPEATS = 20


class Coupling(IntEnum):
    """How the paths of variants that share their noise are tied together."""

    FIXED = 0  # by the same guides
    AIMED = 1  # likewise, with the arcs aimed anew at each variant's parameters
    FOLLOWED = 2  # by following the paths of the first variant, whose arcs are aimed


class Runs(NamedTuple):
    """Which variant each run is of, and which of the independent sets of noise it uses."""

    variant: Array
    noise: Array

    @classmethod
    def crossed(cls, variants: int, sets: int) -> Runs:
        return cls(*np.indices((variants, sets)).reshape(2, -1))


class BridgeBatch:
    """Pairs with one number of steps, few enough to run at once. A set of noise serves them all."""

    def __init__(
        self, kernels: Kernels, grids: list[Guides], mix: Array, counts: Array, order: Array
    ) -> None:
        self.kernels, self.order, fine = kernels, order, grids[0]
        self.pairs, self._position = local_pairs(fine)
        self.steps, self.has_minimisers = fine.steps, bool((fine.kind == ACTION).any())
        self._weighers, self._mix = [Weigher(grid) for grid in grids], mix
        self._columns = np.repeat(np.arange(len(fine)), counts * (2 if self.steps > 1 else 1))
        owner = self._position[self._columns]
        self._by_pair, self._counts = np.argsort(owner, kind="stable"), np.bincount(owner)
        self.path_steps = len(self._columns) * self.steps

    def draw(self, rng: np.random.Generator, sets: int) -> Array:
        """Standard normal noise, as (steps − 1, components, sets, antithetic pairs)."""
        shape = self.steps - 1, self.kernels.components, sets, len(self._columns) // 2
        return self.kernels.normal(rng, *shape)

    def log_densities(
        self, variants: Variants, draws: Array, runs: Runs, coupling: Coupling
    ) -> Array:
        """As (grids, runs, pairs). To be followed, every variant must run on every set."""
        kernels, count = self.kernels, len(self._columns)
        reaim = (
            bool(coupling) and kernels.has_drift and self.steps > 1 and variants.params is not None
        )
        grid = self._weighers[0].guides.grid[:, 0]
        noises = [draws]
        if len(self._weighers) > 1:
            noises.append(coarsened(draws.reshape(*draws.shape[:2], -1), grid))
        noises = [antithetic(own.reshape(len(own), *draws.shape[1:])) for own in noises]
        if coupling == Coupling.FOLLOWED and min(self.steps, variants.size) > 1:
            return self._followed(variants, noises, reaim)

        @functools.lru_cache(1)
        def problems(chosen: tuple[int, ...]) -> list[Problem]:
            moves = reaim or variants.y is not None
            weighers = self._moved(variants, reaim, chosen) if moves else self._weighers
            return [self._problem(weigher, variants, chosen) for weigher in weighers]

        values = np.empty((len(self._weighers), len(runs.variant), len(self.pairs)))
        for some in self._chunks(runs):
            distinct, place = np.unique(runs.variant[some], return_inverse=True)
            slots = (self._columns + len(self._mix) * place[:, None]).ravel()
            for level, (weigher, ends) in enumerate(problems(tuple(distinct))):
                copies = len(weigher.guides) // len(self._mix)
                columns = slots if copies == len(distinct) else np.tile(self._columns, len(place))
                own = noises[level].take(runs.noise[some], axis=2)
                weighed = weigher.weigh(
                    kernels,
                    columns,
                    own.reshape(*own.shape[:2], len(slots)),
                    mix=np.tile(self._mix, copies),
                    ends=ends.take(slots),
                    repeats=_REPEATS,
                )
                values[level, some] = self._log_means(weighed.log_weights.reshape(-1, count))
        return values

    @property
    def _runs_at_once(self) -> int:
        """Larger arrays are given back to the system, and cost a page fault on each use."""
        return max(1, lanes_at_once(self.kernels, self.steps) // (2 * len(self._columns)))

    def _chunks(self, runs: Runs) -> list[slice]:
        """Whole variants, or parts of one, so that the guides of each are moved only once."""
        most, sets = self._runs_at_once, int(np.count_nonzero(runs.variant == runs.variant[0]))
        if sets <= most:
            whole = split(-(-len(runs.variant) // sets), most // sets)
            return [slice(some.start * sets, some.stop * sets) for some in whole]
        firsts, parts = range(0, len(runs.variant), sets), split(sets, most)
        return [slice(first + part.start, first + part.stop) for first in firsts for part in parts]

    def _followed(self, variants: Variants, noises: list[Array], reaim: bool) -> Array:
        kernels, count, sets = self.kernels, len(self._columns), noises[0].shape[2]
        first = self._moved(variants, reaim, (0,))
        y = variants.y if variants.y is not None and variants.y.shape[1] > 1 else None
        weighers = [
            first
            if y is None or np.array_equal(y[:, i], y[:, 0])
            else self._moved(variants, False, (i,))
            for i in range(variants.size)
        ]
        values = np.empty((len(first), variants.size, sets, len(self.pairs)))
        for level, noise in enumerate(noises):
            each = [self._problem(own[level], variants, (i,)) for i, own in enumerate(weighers)]
            for some in split(sets, self._runs_at_once):
                runs = some.stop - some.start
                columns = np.tile(self._columns, runs)
                problems = [Problem(weigher, ends.take(columns)) for weigher, ends in each]
                draws = noise[:, :, some].reshape(*noise.shape[:2], -1)
                found = followed_weights(
                    kernels, problems, columns, draws, mix=self._mix, repeats=_REPEATS
                )
                means = self._log_means(found.reshape(-1, count))
                values[level, :, some] = means.reshape(variants.size, runs, -1)
        return values.reshape(len(values), -1, len(self.pairs))

    def _problem(self, weigher: Weigher, variants: Variants, chosen: tuple[int, ...]) -> Problem:
        """With ends for each guide, in one chosen variant after another."""
        x, _, stretch, params = variants._replace(y=None).take(list(chosen), self._position)
        shape = len(chosen), len(self._mix)

        def flat(field: Array) -> Array:
            return np.broadcast_to(field, (len(field), *shape)).reshape(len(field), len(columns))

        columns = np.arange(shape[0] * shape[1]) % len(weigher.guides)
        if params is not None:
            params = params[:, 0] if params.shape[1:] == (1, 1) else flat(params)
        x, factor = None if x is None else flat(x), 1.0 if stretch is None else flat(stretch)[0]
        return Problem(weigher, weigher.ends(self.kernels, columns, x, factor, params))

    def _log_means(self, log_weights: Array) -> Array:
        """(runs, lanes) to (runs, pairs)."""
        counts = self._counts
        starts, ordered = np.cumsum(counts) - counts, log_weights.take(self._by_pair, axis=1)
        peak = np.maximum(np.maximum.reduceat(ordered, starts, axis=1), -1e300)
        ordered -= peak.repeat(counts, axis=1)
        sums = np.add.reduceat(np.exp(ordered, out=ordered), starts, axis=1)
        return peak + np.log(sums / counts if self.steps > 1 else sums)

    def _moved(self, variants: Variants, reaim: bool, chosen: tuple[int, ...]) -> list[Weigher]:
        """A copy of the guides for each chosen variant, moved to its end and its parameters."""
        kernels, weighers = self.kernels, []
        _, y, stretch, params = variants.take(list(chosen), self._position)
        for guides in (weigher.guides for weigher in self._weighers):
            copies = [guides] * len(chosen)
            if reaim and params is not None and params.shape[2] == 1:
                rows = np.broadcast_to(params[..., 0].T, (len(chosen), len(params)))
                same = (rows == kernels.params).all(axis=1)
                copies = [
                    guides if stay else _reaimed(kernels.perturbed(row), guides)
                    for row, stay in zip(rows, same, strict=True)
                ]
            joined = _side_by_side(copies)
            if y is not None:
                ends = np.broadcast_to(y, (len(y), len(chosen), len(guides))).reshape(len(y), -1)
                ends = kernels.quotient.nearest_images(ends, joined.y)
                joined = replace(joined, y=ends, nodes=joined.nodes + (ends - joined.y))
            if stretch is not None and has_switch_times(kernels):
                factors = np.broadcast_to(stretch[0], (len(chosen), len(guides))).ravel()
                joined = replace(joined, grid=_keeping_switches(kernels, joined, factors))
            weighers.append(Weigher(joined))
        return weighers


def _side_by_side(parts: Sequence[Guides]) -> Guides:
    """Joined, with their lifts numbered apart, so that no mixture spans two parts."""
    ends = np.cumsum([0, *(part.lift.max() + 1 for part in parts)])
    joined = Guides.join(parts)
    return replace(joined, lift=joined.lift + np.repeat(ends[:-1], [len(part) for part in parts]))


def _keeping_switches(kernels: Kernels, guides: Guides, stretch: Array) -> Array:
    """The grid for stretched times, on which the cells round switches of the drift stay put."""
    fractions, spans = switch_times(kernels, guides.start, guides.t)
    last = np.zeros(len(guides))
    np.maximum.at(last, spans, (1 + 99 * fractions) / 100)
    return (guides.grid + (stretch - 1) * np.maximum(guides.grid - last, 0) / (1 - last)) / stretch


def _reaimed(kernels: Kernels, guides: Guides) -> Guides:
    """The arcs as they would be built at these parameter values, which steadies the weights."""
    arcs = guides.kind == ARC
    if not arcs.any():
        return guides
    some = guides if arcs.all() else guides.take(arcs)
    new = arc_guides(kernels, some, some.grid, some.mix)
    nodes, narrowing = guides.nodes.copy(), guides.narrowing.copy()
    nodes[..., arcs], narrowing[..., arcs] = new.nodes, new.narrowing
    return replace(guides, nodes=nodes, narrowing=narrowing)


def batches_of(
    kernels: Kernels,
    plans: Sequence[Plan],
    extrapolate: bool = True,
    least: int = 2,
) -> Iterator[BridgeBatch]:
    """Each guide gets at least `least` antithetic pairs of paths in a set."""
    by_steps = sorted(plans, key=lambda plan: plan.fine.steps)
    for steps, group in itertools.groupby(by_steps, key=lambda plan: plan.fine.steps):
        fines, coarses, paths, orders = zip(*group, strict=True)
        fine = _side_by_side(fines)
        grids = [fine, _side_by_side(coarses)] if extrapolate and steps > 1 else [fine]
        position = local_pairs(fine)[1]
        by_pair = np.argsort(np.concatenate([local_pairs(part)[0] for part in fines]))
        counts, mix = np.ones(len(fine), dtype=int), np.ones(len(fine))
        if steps > 1:
            counts, mix = allocate(fine, np.concatenate(paths)[by_pair], least)
        filled = np.cumsum(np.bincount(position, counts)) // lanes_at_once(kernels, steps)
        for part in np.unique(filled):
            own = np.flatnonzero(filled[position] == part)
            own = own[np.argsort(fine.kind[own], kind="stable")]
            order = np.concatenate(orders)[by_pair][filled == part]
            guides = [grid.take(own) for grid in grids]
            yield BridgeBatch(kernels, guides, mix[own], counts[own], order)
