"""Advance a block of paths through a grid of times, with extra care for the lanes that need it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.shooting import follow_geodesics
from symgeo.kernels.interface import Kernels

# A step is never cut into pieces shorter than this share of it.
_SHORTEST = 2.0**-24
_MAX_PIECES = 2000
_PIECE_STIFFNESS = 0.2**2
_EXPLODED = 1e140


@dataclass(frozen=True)
class Stepper:
    kernels: Kernels
    method: str
    project: bool = True
    # The largest (step × rate)² that is taken without cutting the step up.
    most_stiffness: float = 1.1

    def scan(
        self, x: Array, life: Array, times: Array, draws: Array, keep: bool, repeats: float = 1
    ) -> tuple[Array, Array, Array, Array]:
        """Plain steps: the last points, lives and troubled lanes, and all points if `keep`."""
        kernels = self.kernels
        done = kernels("step", self.method, self.project, kernels.reach).scan(
            len(draws),
            record=("x",) if keep else (),
            repeats=repeats,
            x=x,
            draws=draws,
            h=np.diff(times)[:, None],
            time=times[:-1, None],
            troubled=0.0,
            most_stiffness=self.most_stiffness,
            life=life,
        )
        history = done.history.x if keep else done.x[None]
        return done.x, getattr(done, "life", life), done.troubled > 0, history

    def advance(
        self,
        x: Array,
        life: Array,
        times: Array,
        draws: Array,
        rng: np.random.Generator,
        keep: bool,
        repeats: float = 1,
    ) -> tuple[Array, Array, Array]:
        """The last points and lives, and all points if `keep`. A life of zero has stopped."""
        end, end_life, troubled, history = self.scan(x, life, times, draws, keep, repeats)
        if not any(self.kernels.reach):
            stopped = life == 0  # only by exploding, which the kernel knows nothing about
            if stopped.any():
                history[:, :, stopped] = end[:, stopped] = x[:, stopped]
                troubled &= ~stopped
        if troubled.any():
            lanes, end_life = np.flatnonzero(troubled), end_life.copy()
            x, life, draws = x[:, lanes], life[lanes], draws[:, :, lanes]
            if len(draws) == 1:
                x, life = self._careful_step(x, life, times[0], times[1], draws[0], rng)
                history[0][:, lanes] = x
            else:
                # Halving finds the bad steps while most of the work stays in long scans.
                middle = len(draws) // 2
                for start, stop in ((0, middle), (middle, len(draws))):
                    piece = times[start : stop + 1], draws[start:stop]
                    x, life, kept = self.advance(x, life, *piece, rng, keep)
                    if keep:
                        history[start:stop, :, lanes] = kept
            end[:, lanes], end_life[lanes] = x, life
        return end, end_life, history

    def _careful_step(
        self,
        x: Array,
        life: Array,
        start: float,
        stop: float,
        draws: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """One step in pieces, whose noise is a Brownian bridge of the step's own."""
        kernels, whole = self.kernels, stop - start
        x, life, noise = x.copy(), life.copy(), draws * np.sqrt(whole)
        left, h = np.full(len(life), whole), np.full(len(life), whole)
        bare = kernels("bare_step", self.method, self.project)
        for _ in range(_MAX_PIECES):
            lanes = np.flatnonzero((left > 0) & (life > 0))
            if not lanes.size:
                return x, life
            here, rest = x[:, lanes], left[lanes]
            piece = np.minimum(h[lanes], rest)
            time = stop - rest
            used = noise[:, lanes] * (piece / rest)
            used += np.sqrt(piece * (1 - piece / rest)) * rng.standard_normal(used.shape)
            taken = bare(x=here, draws=used / np.sqrt(piece), h=piece, time=time)
            shortest = piece <= _SHORTEST * whole
            limit = np.where(piece == whole, self.most_stiffness, _PIECE_STIFFNESS)
            calm = (taken.stiffness < limit) | shortest
            bent = np.flatnonzero(calm & ~(taken.error < 1))
            if bent.size:
                moved = follow_geodesics(kernels, taken.start[:, bent], taken.v[:, bent], tol=1e-8)[
                    0
                ]
                if kernels.has_drift:
                    half = piece[bent] / 2
                    moved = kernels("flow")(
                        x=moved, time=time[bent] + half, duration=half, growth=0
                    ).x
                taken.end[:, bent] = moved
            good = calm & (np.abs(taken.end).max(axis=0) < _EXPLODED)
            chance = np.ones(len(lanes))
            if kernels.has_edges:
                passed = kernels("passage", kernels.reach)(x=here, y=taken.end, h=piece)
                good &= passed.strayed == 0
                chance = np.nan_to_num(passed.chance)
            # What no shorter piece can mend has left for good, unless the edge is out of reach.
            stuck = shortest & ~good
            repelled = kernels.has_edges and not any(kernels.reach)
            lost = stuck & ~(repelled & (np.abs(here).max(axis=0) < 1e12))
            after = np.where(good, life[lanes] * chance, np.where(lost, 0, life[lanes]))
            life[lanes] = np.where(after > 1, after, 0)
            x[:, lanes] = np.where(good & (after > 1), taken.end, here)
            left[lanes] -= np.where(good | stuck, piece, 0)
            noise[:, lanes] -= np.where(good | stuck, used, 0)
            growth = 0.7 * np.sqrt(_PIECE_STIFFNESS / np.nan_to_num(taken.stiffness, nan=np.inf))
            h[lanes] = piece * np.clip(growth, 1 / 16, np.where(good, 2, 0.5))
            h[lanes] = np.maximum(h[lanes], _SHORTEST * whole)
        life[left > 0] = 0
        return x, life
