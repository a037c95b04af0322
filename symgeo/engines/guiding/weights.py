"""Run guided paths, and weigh each by the whole mixture that could have drawn it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.kernel import Indexed
from symgeo.engines.guiding.action import first_node, lanes, stacked
from symgeo.engines.guiding.guides import KINDS, Guides
from symgeo.engines.guiding.legs import clock
from symgeo.kernels.interface import Kernels

# The most numbers that one call holds for the noise of its paths.
NUMBERS_AT_ONCE = 2**18
_WILD = 0.15**2  # a step's squared relative error


class Weighed(NamedTuple):
    log_weights: Array  # the mean of their exponentials estimates the pair's density
    log_ratios: Array  # (rivals, lanes): each rival guide's log density over the bridge's
    rivals: Array  # (rivals, lanes): the guides of the lane's leg, padded with −1
    nodes: Array  # (steps − 1, size, lanes), if they were asked for
    wild: Array  # whether a step was far too long for the shape that it met
    blind: Array  # whether one could have missed a feature of the formulas


def _tables(guides: Guides, clocks: Array) -> dict[str, Any]:
    tables = {
        "clock": clocks[:-1],
        "node": guides.nodes[:-2],
        "share": guides.share,
        "pull": guides.pull,
        "gain": guides.gain,
        "start": guides.start,
        "y": guides.y,
    }
    return {name: Indexed(table) for name, table in tables.items()}


def _rivals(guides: Guides) -> Array:
    """For each guide, itself and then the other guides of its leg, as (rivals, guides)."""
    if np.bincount(guides.leg).max(initial=0) <= 1:
        return np.arange(len(guides))[None]
    order = np.argsort(guides.leg, kind="stable")
    _, first, leg, counts = np.unique(guides.leg[order], True, True, True)
    turn = np.arange(counts.max())[:, None]
    rank = np.arange(len(guides)) - first[leg]
    rivals = np.empty((len(turn), len(guides)), dtype=int)
    rivals[:, order] = np.where(
        turn < counts[leg], order[first[leg] + (rank + turn) % counts[leg]], -1
    )
    return rivals


def _log_ratio(kernels: Kernels, run: SimpleNamespace) -> Array:
    return run.ratio - kernels.dim / 2 * np.log(run.width)


class Weigher:
    """Holds a mixture's tables, ready for many runs."""

    def __init__(self, guides: Guides) -> None:
        self.guides = guides
        clocks = clock(guides.grid)
        self._tables, self._last = _tables(guides, clocks), clocks[-1]
        self._rivals, self._kinds = (
            _rivals(guides),
            np.flatnonzero(np.bincount(guides.kind)).tolist(),
        )

    def weigh(
        self,
        kernels: Kernels,
        columns: Array,
        draws: Array,
        *,
        mix: Array | None = None,
        x: Array | None = None,
        t: Array | None = None,
        keep: bool = False,
        repeats: float = 1,
    ) -> Weighed:
        """Run guide `columns[i]` on `draws[..., i]`, from the guides' own x and t or others."""
        guides = self.guides
        t = guides.t[columns] if t is None else t
        x = guides.x.take(columns, axis=1) if x is None else x
        x, before, target = self._ends(kernels, columns, x, t)
        rivals = self._rivals.take(columns, axis=1)
        record = ("before", "noise") if len(rivals) > 1 else ("before",) if keep else ()
        ratios = np.where(rivals >= 0, 0.0, -np.inf)
        nodes = np.empty((guides.steps - 1, *x.shape) if keep else 0)
        x, wild, blind = np.array(x), np.zeros(len(columns), dtype=bool), np.zeros(len(columns))
        for kind in self._kinds if guides.steps > 1 else ():
            own = self._lanes(columns, kind) if len(self._kinds) > 1 else slice(None)
            run = kernels("guided_step", KINDS[kind], kernels.reach).scan(
                guides.steps - 1,
                record=record,
                columns=columns[own],
                repeats=repeats,
                x=x[:, own],
                t=t[own],
                draws=draws[..., own],
                ratio=0,
                width=1,
                alive=1,
                worst=0,
                blind=0,
                **self._tables,
            )
            x[:, own], wild[own], blind[own] = run.x, run.worst > _WILD, run.blind
            ratios[0, own] = _log_ratio(kernels, run)
            if kernels.has_edges:
                target[own] += np.log(run.alive)
            if keep:
                nodes[..., own] = np.concatenate([run.history.before[1:], run.x[None]])
            for rank in range(1, len(rivals)):
                ratios[rank, own] += self._score(
                    kernels, run.history, rivals[rank, own], t[own], repeats
                )
        landing = {"before": before, "y": self._tables["y"], "h": t * self._last[0].take(columns)}
        landing |= {"start": self._tables["start"], "t": t, "blind": blind}
        arrival = kernels("arrival", kernels.reach, True)
        landed = arrival.scan(1, columns=columns, repeats=repeats, x=x, **landing)
        target += landed.value
        ratios -= target
        # A path that a step or a guide cannot follow has no weight under it.
        ratios[0, np.isnan(ratios[0])] = np.inf
        ratios[np.isnan(ratios)] = -np.inf
        mixed = ratios + np.log(guides.mix if mix is None else mix)[rivals]
        log_weights = -(np.logaddexp.reduce(mixed) if len(rivals) > 1 else mixed[0])
        return Weighed(
            np.where(log_weights < np.inf, log_weights, -np.inf),
            ratios,
            rivals,
            nodes,
            wild,
            landed.blind > 0,
        )

    def _ends(
        self, kernels: Kernels, columns: Array, x: Array, t: Array
    ) -> tuple[Array, Any, Array]:
        """Where the first step starts and the last one lands, and the log Jacobian from there to y.

        Neighbouring lanes mostly share these, so they are found once for each run of lanes.
        """
        if not kernels.has_drift:
            return x, self._tables["y"], np.zeros(len(columns))
        new = np.ones(len(columns), dtype=bool)
        new[1:] = (
            (columns[1:] != columns[:-1]) | (t[1:] != t[:-1]) | (x[:, 1:] != x[:, :-1]).any(axis=0)
        )
        firsts, guides = np.flatnonzero(new), self.guides
        columns, t, lengths = columns[firsts], t[firsts], np.diff(firsts, append=len(new))
        start, y = guides.start[columns], guides.y.take(columns, axis=1)
        back = t * self._last[2, columns]
        x = first_node(kernels, x.take(firsts, axis=1), start, t * guides.grid[1, columns] / 2)
        before = kernels("flow")(x=y, time=start + t, duration=-back)
        ends = {"x": np.hstack([y, before.x]), "time": np.append(start + t, before.time)}
        growth = kernels("divergence")(**ends).value.reshape(2, -1).mean(axis=0) * back
        return x.repeat(lengths, 1), before.x.repeat(lengths, 1), -growth.repeat(lengths)

    def _lanes(self, columns: Array, kind: int) -> slice | Array:
        """The lanes whose guide is of this kind: a slice if they are adjacent, to save copies."""
        index = np.flatnonzero((self.guides.kind[columns] == kind) & (columns >= 0))
        if index.size and index[-1] - index[0] == index.size - 1:
            return slice(index[0], index[-1] + 1)
        return index

    def _score(
        self, kernels: Kernels, history: SimpleNamespace, columns: Array, t: Array, repeats: float
    ) -> Array:
        ratio = np.zeros(len(columns))
        for kind in self._kinds:
            own = self._lanes(columns, kind)
            if columns[own].size:
                run = kernels("guide_density", KINDS[kind], kernels.reach).scan(
                    len(history.noise),
                    columns=columns[own],
                    repeats=repeats,
                    x=history.before[..., own],
                    noise=history.noise[..., own],
                    t=t[own],
                    ratio=0,
                    width=1,
                    **self._tables,
                )
                ratio[own] = _log_ratio(kernels, run)
        return ratio

    def points(self, kernels: Kernels, columns: Array, nodes: Array) -> Array:
        """Whole paths at the grid's own times, as (size, lanes, steps + 1)."""
        guides = self.guides
        if kernels.has_drift and nodes.size:
            h, time, _ = clock(guides.grid[:, columns])[1:].transpose(1, 0, 2) * guides.t[columns]
            back = {"time": (guides.start[columns] + time).ravel(), "duration": -h.ravel() / 2}
            nodes = stacked(kernels("flow")(x=lanes(nodes), **back).x, len(columns))
        ends = guides.x[None, :, columns], guides.y[None, :, columns]
        return np.concatenate([ends[0], nodes, ends[1]]).transpose(1, 2, 0)


def antithetic(draws: Array) -> Array:
    """Each lane followed by its mirror image."""
    both = np.empty((*draws.shape[:-1], 2 * draws.shape[-1]))
    both[..., ::2] = draws
    np.negative(draws, out=both[..., 1::2])
    return both


def coarsened(draws: Array, grid: Array) -> Array:
    """The draws that lead a Brownian bridge through the same points on every other time."""
    weights = np.sqrt(np.diff(1 / (1 - grid[:-1])))[:-1].reshape(-1, 2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return draws[:-1:2] * weights[:, :1, None] + draws[1::2] * weights[:, 1:, None]
