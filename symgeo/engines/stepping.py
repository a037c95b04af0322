"""Advance a block of paths through a grid of times, with extra care for the lanes that need it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.shooting import follow_geodesics
from symgeo.errors import SymgeoError
from symgeo.kernels.interface import Kernels

# A piece is never shorter than the first share of the time that its step has covered, nor than
# the second share of the whole step: a start may lie far closer to trouble than a path ever gets.
_SHORTEST, _SHORTEST_AT_FIRST = 2.0**-10, 2.0**-80
_DEEPER = 2.0**-12
# Pieces shorter than this share of a step are not cut again for the curvature's sake.
_SHORT = 2.0**-5
# What an edge's bending counts for, and the share of a step below which every edge is flat.
_EDGE_WEIGHT, _FLAT = 0.3, 2.0**-9
_MAX_PIECES = 5000
_PIECE_STIFFNESS = 0.3**2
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
            bending=_EDGE_WEIGHT * kernels.edge_bending,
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
        done, h = np.zeros(len(life)), np.full(len(life), whole)
        steep = np.zeros(len(life), dtype=bool)
        repelled = kernels.has_edges and not any(kernels.reach)
        bending = np.minimum(
            _EDGE_WEIGHT * kernels.edge_bending, _PIECE_STIFFNESS / (_FLAT * whole)
        )
        for _ in range(_MAX_PIECES):
            lanes = np.flatnonzero((done < whole * (1 - 1e-12)) & (life > 0))
            if not lanes.size:
                return x, life
            here, rest = x[:, lanes], whole - done[lanes]
            floor = np.maximum(_SHORTEST * done[lanes], _SHORTEST_AT_FIRST * whole)
            # So deep in a singular drift, the drift alone decides whether the path gets out.
            deep = steep[lanes] & (h[lanes] < floor)
            floor[deep] *= _DEEPER
            piece = np.minimum(np.maximum(h[lanes], floor), rest)
            used = noise[:, lanes] * (piece / rest)
            used += np.sqrt(piece * (1 - piece / rest)) * rng.standard_normal(used.shape)
            limit = np.where(piece == whole, self.most_stiffness, _PIECE_STIFFNESS)
            used[:, deep] = 0
            time, short = start + done[lanes], piece < _SHORT * whole
            end, stiffness, chance = self._piece(here, time, piece, used, limit, short, bending)
            good = np.isfinite(chance)
            # What no shorter piece can mend has left for good, unless the edge is out of reach.
            steep[lanes] = (stiffness >= limit) | (deep & good)
            stuck = (piece <= floor) & ~good & (deep | ~steep[lanes])
            waits = stuck & repelled & (np.abs(here).max(axis=0) < 1e12)
            after = life[lanes] * np.where(good, chance, ~stuck | waits)
            life[lanes] = np.where(after > 1, after, 0)
            x[:, lanes] = np.where(good & (after > 1), end, here)
            done[lanes] += np.where(good | stuck, piece, 0)
            noise[:, lanes] -= np.where(good | stuck, used, 0)
            growth = 0.7 * np.sqrt(_PIECE_STIFFNESS / np.nan_to_num(abs(stiffness), nan=np.inf))
            h[lanes] = piece * np.clip(growth, 1 / 16, np.where(good, 4, 0.25))
        raise SymgeoError(
            f"near t = {start:.3g} the process changes so fast that {_MAX_PIECES} pieces did not "
            f"cover one step of length {whole:.3g}. Pass a larger `steps`, or check the scale of "
            "the drift. If the metric has become nearly singular in float64, shorten t."
        )

    def _piece(
        self,
        x: Array,
        time: Array,
        h: Array,
        noise: Array,
        limit: Array,
        short: Array,
        bending: Array,
    ) -> tuple[Array, Array, Array]:
        """The ends, their stiffness, and the chance of survival: NaN where the piece failed."""
        kernels = self.kernels
        taken = kernels("piece", self.method, self.project, kernels.reach).scan(
            1,
            repeats=20,
            x=x,
            draws=noise / np.sqrt(h),
            h=h,
            time=time,
            short=short,
            bending=bending,
        )
        calm, end = taken.stiffness < limit, taken.end
        calm &= np.isfinite(taken.error)
        bent = np.flatnonzero(calm & (taken.error >= 1))
        if bent.size:
            ray = taken.start[:, bent], taken.v[:, bent]
            # A geodesic that runs into an edge would use up all the steps that it is given.
            most = 6 if any(kernels.reach) or kernels.model.has_partial_noise else 100
            end[:, bent] = follow_geodesics(kernels, *ray, tol=1e-3, most_steps=most)[0]
            if kernels.has_drift:
                half = h[bent] / 2
                flow = kernels("flow")
                end[:, bent] = flow(x=end[:, bent], time=time[bent] + half, duration=half).x
        good, chance = calm & (np.abs(end).max(axis=0) < _EXPLODED), np.ones(len(h))
        if kernels.has_edges:
            passed = kernels("passage", kernels.reach)(x=x, y=end, h=h)
            good, chance = good & (passed.strayed == 0), np.nan_to_num(passed.chance)
        return end, taken.stiffness, np.where(good, chance, np.nan)
