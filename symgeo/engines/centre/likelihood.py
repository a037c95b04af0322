"""The likelihood of a centre and a time, near one point, and the climb to its maximum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.centre.sample import Sample, nearest_image
from symgeo.engines.frozen import FrozenBridges
from symgeo.engines.shooting import follow_geodesics
from symgeo.errors import SymgeoError
from symgeo.kernels.interface import Kernels

# Lengths here are in units of the spread of one observation, and times are in logarithms.
_LONGEST_STEP, _REBUILD = 0.7, 0.35
_NOISE = 0.03
_NEWTON_STEPS, _ASCENT_STEPS = 40, 1000
# A time this many times the first guess is on its way to infinity.
_RUNAWAY = 12.0
# So is one at which each point holds less than this share of a Gaussian one's information.
_FLAT = 0.05
_VALUES_AT_ONCE = 2**22


def noise_rate(kernels: Kernels, x: Array) -> float:
    """The variance that the noise adds per unit time and dimension, in the declared metric."""
    if not kernels.model.has_own_metric:
        return kernels.speed
    noise = kernels("coefficients")(x=x[:, 0], draws=np.eye(kernels.noise_size)).noise
    return float((noise**2).sum() / kernels.dim)


@dataclass(frozen=True)
class Expansion:
    """The log-likelihood to second order: along the frame, then in log t if it is free."""

    x: Array
    t: float
    frame: Array  # white vectors in columns
    units: Array  # the length, or the change in log t, that counts as one in what follows
    value: float
    error: float
    gradient: Array
    information: Array
    score_products: Array


@dataclass(frozen=True)
class Summit:
    expansion: Expansion
    converged: bool
    trace: Array  # the iterates, as columns
    times: Array


class _Stencil:
    """Central differences of the given widths: along each axis, and along each pair of axes."""

    def __init__(self, widths: Array, crossed: bool) -> None:
        size, self._widths = len(widths), widths
        self._pairs = np.triu_indices(size, 1 if crossed else size)
        axes = np.hstack([np.eye(size), np.eye(size)[:, self._pairs].sum(axis=1)])
        signs = np.hstack([np.zeros((size, 1)), axes, -axes])
        self.offsets = signs * widths[:, None]
        self.slopes = signs * (np.abs(signs).sum(axis=0) == 1) / (2 * widths[:, None])

    def hessian(self, values: Array) -> Array:
        size, (i, j) = len(self._widths), self._pairs
        bends = values[1:].reshape(2, -1).sum(axis=0) - 2 * values[0]
        hessian = np.diag(bends[:size])
        hessian[i, j] = hessian[j, i] = (bends[size:] - bends[i] - bends[j]) / 2
        return hessian / np.outer(self._widths, self._widths)


class Likelihood:
    """Builds frozen bridges from the centre to the data, and again after a long move."""

    def __init__(
        self,
        kernels: Kernels,
        sample: Sample,
        free_time: bool,
        rng: np.random.Generator,
        rough: bool = False,
    ) -> None:
        self.kernels, self.geometry = kernels, kernels.brownian()
        self.sample, self.free_time, self.rng = sample, free_time, rng
        # Wide differences smooth over the roughness of single paths. Their own error, which grows
        # as their square, stays small against the standard error.
        self._difference = float(np.clip(0.45 / max(sample.total, 1) ** 0.25, 0.04, 0.25))
        self._coarseness = 3 if rough else 1
        self._bridges: FrozenBridges | None = None
        self._built_for, self._moved, self._efficiency = 0.0, 0.0, 1.0

    def _build(self, x: Array, t: float) -> FrozenBridges:
        points, weights = self.sample
        # Where the data say little, Monte Carlo error must be smaller still.
        noise = _NOISE * float(np.clip(np.sqrt(self._efficiency), 0.4, 1))
        # A point that stands for many repeats its Monte Carlo error as often.
        noise /= np.sqrt(max((weights**2).sum() / weights.sum(), 1.0))
        bias = min(0.1 / np.sqrt(max(self.sample.total, len(weights))), 0.02)
        starts, times = np.broadcast_to(x, points.shape), np.full(len(weights), t)
        bridges = FrozenBridges(
            self.kernels,
            starts,
            points,
            times,
            rng=self.rng,
            noise=max(noise, 0.004) * self._coarseness,
            bias=bias * self._coarseness,
        )
        if not np.isfinite(bridges.error).all():
            raise SymgeoError(
                f"no path was found from the centre to point {bridges.error.argmax()} of the data. "
                "Points on separate components have no common centre."
            )
        self._built_for, self._moved = t, 0.0
        return bridges

    def expand(self, x: Array, t: float, second_order: bool = True) -> Expansion:
        """By central differences, all in one batch."""
        geometry, weights = self.geometry, self.sample.weights
        if self._bridges is None or self._moved > _REBUILD:
            self._bridges = self._build(x, t)
        dim, size = geometry.dim, geometry.dim + self.free_time
        spread = np.sqrt(noise_rate(self.kernels, x) * t)
        # Over a long time the manifold's own size, not the noise's, limits a difference.
        bending = geometry("roughness")(x=x[:, 0], w=np.eye(geometry.components)).bending.max()
        units = np.where(
            np.arange(size) < dim, spread / np.fmax(1, spread * np.sqrt(bending) / 2), 1.0
        )
        stencil = _Stencil(np.full(size, self._difference), second_order)
        offsets = stencil.offsets * units[:, None]
        frame = geometry.tangent_frames(x)[0]
        starts = geometry("shift")(x=x[:, 0], w=frame @ offsets[:dim]).x
        stretch = t / self._built_for * np.exp(offsets[dim:].sum(axis=0))
        totals, scores = np.zeros(len(stretch)), np.zeros((size, len(weights)))
        for some in np.array_split(
            np.arange(len(stretch)), -(-len(stretch) * len(weights) // _VALUES_AT_ONCE)
        ):
            values = self._bridges.log_densities(x=starts[:, some], stretch=stretch[some])
            totals[some] = values @ weights
            scores += stencil.slopes[:, some] @ values
        if not np.isfinite(totals).all():
            raise SymgeoError(
                "the likelihood is not finite here: the centre has run into an edge of the domain."
            )
        information = -stencil.hessian(totals)
        self._efficiency = abs(np.trace(information[:dim, :dim])) / (dim * self.sample.total)
        error = float(np.linalg.norm(self._bridges.error * weights))
        products, gradient = (scores * weights) @ scores.T, scores @ weights
        # In s = log t the likelihood is near a(x)·exp(−s) + b·s, and that gives these errors.
        information[dim:, :dim] -= np.diag(information)[:dim] * self._difference**2 / 4
        information[:dim, dim:] = information[dim:, :dim].T
        gradient[dim:] -= np.diag(information)[dim:] * self._difference**2 / 5
        return Expansion(
            x, t, frame, units, float(totals[0]), error, gradient, information, products
        )

    def moved(self, at: Expansion, step: Array, method: str) -> tuple[Array, float]:
        """The centre and the time after `step`, shortened until the centre is in the domain."""
        geometry, dim = self.geometry, self.geometry.dim
        while True:
            w = at.frame @ (step * at.units)[:dim, None]
            v = geometry("whitening")(x=at.x, v=w).plain
            if method == "exp-ascent":
                x = follow_geodesics(geometry, at.x, v)[0]
            elif method == "projected-ascent":
                x = geometry.settle(geometry("move")(x=at.x, v=v).x)
            else:
                x = geometry.settle(geometry("shift")(x=at.x, w=w).x)
            if geometry.is_valid(x).all():
                self._moved += float(np.linalg.norm(step))
                return x, at.t * float(np.exp(step[dim:].sum()))
            step = step / 2

    def climb(
        self,
        x: Array,
        t: float,
        method: str = "auto",
        step_size: float | None = None,
        found: Array | None = None,
    ) -> Summit:
        """Newton's method, or gradient ascent with a fixed step (Corstanje's Algorithms 3 and 4).

        A climb that nears one of the summits already `found` is given up.
        """
        newton, first_t, total = method == "auto", t, self.sample.total
        dim, trace, times = self.geometry.dim, [x], [t]
        self._bridges, converged, caution, last = None, False, 1.0, None
        for _ in range(_NEWTON_STEPS if newton else _ASCENT_STEPS):
            at = self.expand(x, t, second_order=newton)
            if newton:
                values, vectors = np.linalg.eigh(at.information)
                step = vectors @ (
                    vectors.T @ at.gradient / np.maximum(np.abs(values), 1e-3 * total)
                )
                # Newton's method leaves an error of about the square of its last step.
                converged = bool(
                    step @ step
                    < min(0.1 / np.sqrt(total), 0.01) * min(self._efficiency, 1) * self._coarseness
                )
            else:
                rate = 0.5 / total if step_size is None else step_size / at.units[0] ** 2
                step = at.gradient * np.where(
                    np.arange(len(at.units)) < dim, rate, 1 / (total * dim)
                )
                converged = bool(np.linalg.norm(at.gradient) < 1e-3 * np.sqrt(total))
            heading = np.concatenate([at.frame @ step[:dim], step[dim:]])
            if last is not None and step_size is None and last @ heading < -0.7 * last @ last:
                caution /= 2  # it is swinging from side to side
            last = heading
            step = step * min(
                1 if converged else caution, _LONGEST_STEP / (np.linalg.norm(step) + 1e-300)
            )
            x, t = self.moved(at, step, method)
            trace.append(x)
            times.append(t)
            if found is not None and _is_near(self.geometry, x, found, 0.4 * at.units[0]):
                return Summit(at, False, x, np.array([t]))
            flat = self._efficiency < _FLAT and t > 2 * first_t and not self.kernels.has_drift
            if (
                converged
                or flat
                or t > _RUNAWAY * first_t * (1 if not self.kernels.has_drift else 100)
            ):
                break
        at = self._last_step(at, x, t, step) if newton and converged else self.expand(x, t)
        converged &= bool(np.linalg.eigvalsh(at.information)[0] > 0)
        return Summit(at, converged, np.concatenate(trace, axis=1), np.array(times))

    def _last_step(self, at: Expansion, x: Array, t: float, step: Array) -> Expansion:
        """The expansion after a step too short to change its second-order terms."""
        carried = self.geometry("whitening")(x=x[:, 0], v=at.frame).white_tangent
        left, _, right = np.linalg.svd(carried, full_matrices=False)
        units = at.units * np.where(np.arange(len(step)) < self.geometry.dim, np.sqrt(t / at.t), 1)
        products = at.score_products - np.outer(at.gradient, at.gradient) / self.sample.total
        # A longer time weakens the pull on the centre, and that pull is now zero.
        dim, information = self.geometry.dim, at.information.copy()
        information[dim:, :dim] -= at.gradient[:dim]
        information[:dim, dim:] = information[dim:, :dim].T
        value = at.value + float(step @ at.gradient) / 2
        return Expansion(
            x, t, left @ right, units, value, at.error, 0 * step, information, products
        )


def _is_near(geometry: Kernels, x: Array, others: Array, radius: float) -> bool:
    x = np.broadcast_to(x, others.shape)
    return bool(
        (
            geometry("short_log")(x=x, y=nearest_image(geometry, x, others)[0]).squared < radius**2
        ).any()
    )
