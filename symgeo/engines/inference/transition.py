"""The transition density of a batch of pairs. Everything statistical is a sum of its logarithms.

`log_density` asks it for values and gradients. The centre, fits and posteriors freeze it, and then
ask for it at other starts, times and parameters, always on common random numbers.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.bridging.common_numbers import BridgeBatch, Coupling, Runs
from symgeo.engines.control.batch import ControlBatch, control_batches
from symgeo.engines.control.choice import assign
from symgeo.engines.control.density import log_densities
from symgeo.engines.control.gradients import gradients as control_gradients
from symgeo.engines.extrapolation import extrapolated
from symgeo.engines.inference.design import Design, design_bridges
from symgeo.engines.inference.gradients import Gradients, gradients
from symgeo.engines.inference.grid_batch import GridBatch, grid_batch
from symgeo.engines.inference.methods import Estimates
from symgeo.engines.inference.pooling import Contrasts, Pool
from symgeo.engines.inference.spectral_batch import ParameterBatch
from symgeo.engines.pairs import Pairs, Variants
from symgeo.kernels.kernels import Kernels

Batch = BridgeBatch | ControlBatch | GridBatch | ParameterBatch

_PATH_STEPS_AT_ONCE = 2**20  # which bounds the memory of the noise
# Threads cost more than they save on fewer path-steps than the first, and share a batch with more
# than the second.
_THREADED, _SHARED = 2**16, 2**20


class TransitionDensity:
    """log p(x, y; t, θ) for each pair, which may have parameter values θ of its own.

    Attributes:
        value: Each log density, after `refine`.
        error: Its standard error. After `freeze` it is the one to expect, or inf for no path.
    """

    def __init__(self, kernels: Kernels, pairs: Pairs, rng: np.random.Generator) -> None:
        self.kernels, self.pairs, self._rng = kernels, pairs, rng
        self.value, self.error = np.full(len(pairs), np.nan), np.full(len(pairs), np.inf)
        self._slopes: list[tuple[Array, Callable[..., Gradients]]] = []
        self._batches: list[Batch] = []

    def _groups(self) -> Iterator[tuple[Kernels, Array]]:
        """The lanes that have the same parameter values, with the kernels at those."""
        if self.pairs.params is None:
            yield self.kernels, np.arange(len(self.pairs))
            return
        columns, groups = np.unique(self.pairs.params, axis=1, return_inverse=True)
        for group, params in enumerate(columns.T):
            yield self.kernels.at(params), np.flatnonzero(groups.ravel() == group)

    def refine(self, tol: float, method: str = "auto", for_gradients: bool = False) -> Self:
        """Bring each value within `tol`, effort allowing, by the cheapest method that will."""
        self._slopes, rng = [], self._rng
        for kernels, lanes in self._groups():
            if method in ("spectral", "elements"):
                kernels.require_elliptic(f'method="{method}"')
            else:
                parts, rest = assign(kernels, self.pairs[lanes])
                for sampler, some in parts:
                    own, pairs = lanes[some], self.pairs[lanes[some]]
                    self.value[own], self.error[own] = log_densities(
                        sampler, pairs, tol, method, rng
                    )
                    freeze = TransitionDensity(kernels, pairs, rng).freeze
                    slopes = functools.partial(control_gradients, sampler, pairs, freeze)
                    self._slopes.append((own, slopes))
                lanes = lanes[rest]
            if lanes.size or not self._slopes:
                found = Estimates(kernels, self.pairs[lanes], tol, rng, for_gradients).by(method)
                self.value[lanes], self.error[lanes] = found.value, found.error
                self._slopes.append((lanes, functools.partial(gradients, found)))
        return self

    def gradients(self, parameters: tuple[int, ...], tol: float) -> Gradients:
        """In x, y, t and these parameters, from the guides and the bases that `refine` chose."""
        parts = [slopes(parameters, tol) for _, slopes in self._slopes]
        order = np.argsort(np.concatenate([lanes for lanes, _ in self._slopes]))
        fields = zip(*parts, strict=True)
        return Gradients(*(np.concatenate(each, axis=-1)[..., order] for each in fields))

    @np.errstate(all="ignore")
    def freeze(self, design: Design, known: TransitionDensity | None = None) -> Self:
        """Fix the guides, steps and numbers of paths. They serve for about a standard deviation.

        The first pairs may be those of `known`, which is frozen already, and whose guides are kept.
        """
        self._batches, self.order, first = [], np.ones(len(self.pairs)), 0
        if known:
            self._batches, first = list(known._batches), len(known.pairs)
            self.error[:first] = known.error
        for kernels, group in self._groups():
            if not (lanes := group[group >= first]).size:
                continue
            if grid := grid_batch(kernels, self.pairs, lanes, design.region):
                self._batches.append(grid)
                self.error[grid.pairs], lanes = grid.error, np.setdiff1d(lanes, grid.pairs)
            parts, rest = assign(kernels, self.pairs[lanes])
            for sampler, some in parts:
                steered, error = control_batches(
                    sampler, self.pairs, lanes[some], design, self._rng
                )
                self._batches += steered
                self.error[lanes[some]] = error
            if (lanes := lanes[rest]).size:
                batches, error = design_bridges(kernels, self.pairs, lanes, design, self._rng)
                self._batches += batches
                self.error[lanes] = error
        for batch in self._batches:
            self.order[batch.pairs] = batch.order
        self.is_random = any(
            isinstance(batch, BridgeBatch | ControlBatch) for batch in self._batches
        )
        self.is_gridded = all(isinstance(batch, GridBatch) for batch in self._batches)
        self.has_solver = any(isinstance(batch, ParameterBatch) for batch in self._batches)
        self.has_minimisers = any(batch.has_minimisers for batch in self._batches)
        self.path_steps = sum(batch.path_steps for batch in self._batches)
        preferred = Coupling.AIMED if design.smooth else Coupling.FIXED
        self.coupling: Coupling = known.coupling if known else preferred
        return self

    def draw(self, sets: int) -> list[Array]:
        """Independent sets of noise: standard normal arrays whose axis 2 runs over the sets."""
        return [batch.draw(self._rng, sets) for batch in self._batches]

    def _run(self, variants: Variants, tasks: list[tuple[Batch, Array, Runs]]) -> Iterator[Array]:
        """Each task's log densities on the fine and the coarse grid, as (grids, runs, pairs)."""
        work = sum(batch.path_steps * len(runs.variant) for batch, _, runs in tasks)
        run = self.kernels.run if work > _THREADED else itertools.starmap
        whole = [(b, variants.take(pairs=b.pairs), *rest, self.coupling) for b, *rest in tasks]
        return run(_evaluate, whole)

    @np.errstate(all="ignore")
    def _crossed(self, variants: Variants, draws: Sequence[Array]) -> Array:
        """Every variant on every set, as (grids, variants, sets, pairs)."""
        size, sets = variants.size, draws[0].shape[2]
        parts = [
            (batch, noise[:, :, some], some)
            for batch, noise in zip(self._batches, draws, strict=True)
            for some in split(sets, sets, max(_SHARED / (batch.path_steps * size), 1))
        ]
        tasks = [(batch, noise, Runs.crossed(size, noise.shape[2])) for batch, noise, _ in parts]
        values = np.full((2, size, sets, len(self.pairs)), -np.inf)
        for (batch, _, some), part in zip(parts, self._run(variants, tasks), strict=True):
            values[:, :, some, batch.pairs] = part.reshape(len(part), size, -1, len(batch.pairs))
        return values

    @np.errstate(all="ignore")
    def at(self, variants: Variants, draws: Sequence[Array]) -> Array:
        """Log densities as (variants, pairs), from the mean density over the sets in `draws`."""
        sets = self._crossed(variants, draws)
        fine, coarse = np.logaddexp.reduce(sets, axis=2) - np.log(sets.shape[2])
        return extrapolated(fine, coarse, self.order)

    def at_own_noise(self, variants: Variants, draws: Sequence[Array]) -> Array:
        """The same, where variant i has set i alone, as each of several chains has its own."""
        each = np.arange(variants.size)
        fine, coarse = values = np.full((2, len(each), len(self.pairs)), -np.inf)
        tasks = [(*own, Runs(each, each)) for own in zip(self._batches, draws, strict=True)]
        for batch, part in zip(self._batches, self._run(variants, tasks), strict=True):
            values[..., batch.pairs] = part
        return extrapolated(fine, coarse, self.order)

    @np.errstate(all="ignore")
    def contrasts(
        self,
        variants: Variants,
        matrix: Array,
        shortfall: Callable[[Contrasts], float],
        sets: tuple[float, float],
        limit: Any = None,
    ) -> Contrasts:
        """`matrix` times the variants' log densities, from fresh noise.

        `sets` is the least and the most to draw. More are drawn until `shortfall`, the variance
        over what is allowed, is below 1. One set's effect is capped at `limit` times their number.
        """
        # Where the likelihood is not finite, a pilot run asks for NaN sets.
        pool, wanted = Pool(matrix, self.order), min(np.fmax(sets[0], 2), sets[1])
        while True:
            count = max(min(_PATH_STEPS_AT_ONCE / self.path_steps, wanted - pool.sets), 2)
            values = self._crossed(variants, self.draw(int(np.ceil(count))))
            pool.add(values, None if limit is None else limit * wanted)
            if pool.sets >= wanted:
                ratio = shortfall(found := pool.estimate())
                if not ratio > 1 or pool.sets >= sets[1]:
                    return found
                wanted = min(pool.sets * min(1.1 * ratio, 4), sets[1])


def _evaluate(batch: Batch, *arguments: Any) -> Array:
    return batch.log_densities(*arguments)
