"""A chart with a given cometric K. A state is a point, and its frame is K's Cholesky factor.

Geodesics are Hamilton's equations for H = ½ pᵀKp. Brownian motion is dX = b dt + L dB, with
LLᵀ = K and b = ½ div K − ¼ K ∇ log det K. Nothing is inverted but numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.backends.parallel import split, stop_if_cancelled
from symgeo.batched.entries import Entries, Formulas, Jet
from symgeo.batched.geometry import EXACT, Batch, Geometry, Shot, require
from symgeo.batched.matrices import are_finite, cholesky, inverse, norms, solve
from symgeo.kernels.layout import Arrangement

# Where K is singular to rounding, its factor is that of K with this fraction more on the diagonal.
_JITTER = 1e-13
# Below this least eigenvalue, of K with a unit diagonal, that changes the geometry by over 1%.
_UNRESOLVED = 100 * _JITTER
# The shortest step of a geodesic, as a fraction of it, is this times the fifth root of the
# tolerance. One that needs shorter steps is given up.
_SHORTEST = 0.005
# Euler's step times the rate at which the coefficients change, and the fewest steps. The spread in
# a direction that K hardly reaches comes from turning, and errs by one part in the number of steps.
_STEP, _FEWEST_STEPS = 0.01, 50
_PROBES, _NUMBERS_AT_ONCE = 16, 2**16
# A survey's shots, and the evaluations of Hamilton's equations past which one is too curved.
_SHOTS, _MOST_CALLS = 8, 150

Rates = Callable[[Array], tuple[Array, Array]]


class Cometric(Geometry):
    weak_order, scheme = 1, "euler"
    blurs = (0.0, *10.0 ** np.arange(-7, 0))

    def __init__(
        self, entries: Entries, domain: Formulas | None, points: Arrangement, key: Any
    ) -> None:
        self.entries, self._domain, self._points, self._key = entries, domain, points, key
        self.dim, self.point_shape, self.vector_shape = entries.size, points.shape, points.shape
        self.shot_cost = _least_cost(self.dim)

    @property
    def key(self) -> Any:
        return self._key, *self.params

    @property
    def lanes_at_once(self) -> int:
        return max(4 * _NUMBERS_AT_ONCE // self.dim**2, 8)

    def _jet(self, x: Array, order: int) -> Jet:
        return self.entries.jet(np.ascontiguousarray(x.T), order, self.params, self.backend)

    def _factor(self, block: Array, blur: float = 0) -> Array:
        return cholesky(block * (1 + (_JITTER + blur) * np.eye(block.shape[-1])))

    def factor(self, x: Array, blur: float = 0) -> Array:
        """One block of L."""
        return self._factor(self.entries.block(self._jet(x, 0)), blur)

    def solved(self, block: Array, vectors: Array) -> Array:
        block = np.broadcast_to(block, (len(vectors), *block.shape[1:]))
        return self.entries.blockwise(solve, block, vectors)

    def inside(self, x: Array) -> Array:
        """The points, with NaN for those outside the domain."""
        if self._domain is None:
            return x
        values = self._domain.jet(np.ascontiguousarray(x.T), 0, self.params, self.backend).values
        return np.where(values[:-1].min(axis=0)[:, None] > 0, x, np.nan)

    def lift(self, rows: Array, batch: Batch, name: str, nearest: bool = False) -> Array:
        x = np.ascontiguousarray(self._points.gather(rows).T)
        if self._points.repeats and not nearest:
            near = norms(self.points(x).reshape(rows.shape) - rows) <= 1e-2 * norms(rows)
            require(near, batch, name, "is off the manifold: the matrix is not symmetric.")
        require(are_finite(self.inside(x)), batch, name, "is outside the domain.")
        good = np.ones(len(x), dtype=bool)
        for lanes in split(len(x), self.lanes_at_once):
            block = self.entries.block(self._jet(x[lanes], 0))
            tied = (np.abs(_correlations(block)) >= 1 - 1e-15).sum(axis=(1, 2)) > block.shape[1]
            good[lanes] = are_finite(self._factor(block)) & ~tied
        require(good, batch, name, "is where the cometric is not positive definite.")
        return x

    def doubts(self, x: Array) -> str | None:
        x = x[:: max(len(x) // _PROBES, 1)]
        least = np.linalg.eigvalsh(_correlations(self.entries.block(self._jet(x, 0))))[:, 0]
        if not (least < _UNRESOLVED).any():
            return None
        return (
            "the cometric is singular to rounding at these points, as a kernel's is when it is "
            "several times wider than the gaps between them"
        )

    def points(self, x: Array) -> Array:
        return self._points.scatter(x.T)

    def components(self, x: Array, vectors: Array) -> Array:
        columns = self._points.gather(vectors.reshape(len(vectors), -1))
        return self.solved(self.factor(x), columns.T[..., None])[..., 0]

    def vectors(self, x: Array, w: Array) -> Array:
        return self.points(self._pushed(x, w))

    def _pushed(self, x: Array, w: Array, blur: float = 0) -> Array:
        return self.entries.times(self.factor(x, blur), w[..., None])[..., 0]

    def along_chord(self, x: Array, w: Array, blur: float = 0) -> Array:
        return x + self._pushed(x, w, blur)

    def chord(self, x: Array, y: Array, blur: float = 0) -> tuple[Array, Array]:
        factor = self.factor(x, blur)
        w = self.entries.times(inverse(factor), (y - x)[..., None])[..., 0]
        return w, np.broadcast_to(-self._log_determinant(factor), len(w))

    def _log_determinant(self, factor: Array) -> Array:
        return np.log(np.einsum("lii->li", factor)).sum(axis=1) * len(self.entries.blocks)

    def log_volume_element(self, x: Array) -> Array:
        return -self._log_determinant(self.factor(x))

    def coefficients(self, x: Array) -> tuple[Array, Array, Array]:
        """The drift, and a block of K and of L."""
        entries, jet = self.entries, self._jet(x, 1)
        block = entries.block(jet)
        factor = self._factor(block)
        whitening = inverse(factor)
        weights = entries.gathered(whitening.mT @ whitening)
        pull = entries.times(block, entries.force(jet, weights).T[..., None])[..., 0]
        return entries.divergence(jet).T / 2 + pull / 4, block, factor

    def step(self, x: Array, h: Array, draws: Array) -> Array:
        """Euler's. K and b vary gently in the chart even where the curvature is vast."""
        drift, _, factor = self.coefficients(x)
        noise = self.entries.times(factor, draws[..., None])[..., 0]
        return self.inside(x + drift * h[:, None] + noise * np.sqrt(h)[:, None])

    def longest_step(self, x: Array, t: float, rng: np.random.Generator) -> float:
        """From how fast K and b change along a few pilot paths, in each coordinate's own spread."""
        x, rate, time = x[np.linspace(0, len(x) - 1, _PROBES).astype(int)], 1e-300, 0.0
        h = t * 1e-6
        for _ in range(4 * _FEWEST_STEPS):
            drift, block, _ = self.coefficients(x)
            y = self.step(x, np.full(len(x), h), rng.standard_normal(x.shape))
            moved, turned, _ = self.coefficients(y)
            lengths = np.sqrt(np.einsum("lii->li", block))
            change = (turned - block) / lengths[:, None] / lengths[..., None]
            rates = norms(change) ** 2 / norms(_correlations(block)) ** 2 / h
            rates += norms((moved - drift) / self.spreads(x)) / (h * self.dim) ** 0.5
            if (finite := np.isfinite(rates)).any():
                rate = max(rate, float(rates[finite].mean()))
            x, time = np.where(finite[:, None], y, x), time + h
            h = min(10 * _STEP / rate, t / 8)
            if time > t:
                break
        return min(_STEP / rate, t / _FEWEST_STEPS)

    def surveyed(self, x: Array, y: Array, t: Array) -> Self:
        """From a few random shots, as long as the paths' spread or, if longer, as a plain chord."""
        some = np.linspace(0, len(t) - 1, _SHOTS).astype(int)
        x, other = np.broadcast_to(x, y.shape)[some], self.at()
        lengths = np.maximum(np.sqrt(t[some]), norms(self.relative(x, y[some])) / self.dim**0.5 / 2)
        w = np.random.default_rng(0).standard_normal(x.shape) * lengths[:, None]
        calls = []

        def counted(state: Array) -> tuple[Array, Array]:
            calls.append(len(state))
            return self._hamilton(state)

        self._flow(counted, x, w[..., None], 3e-4)
        other.shot_cost = _least_cost(self.dim) * max(sum(calls) / (7 * _SHOTS), 1)
        other.unevenness = np.inf
        if sum(calls) < _MOST_CALLS * _SHOTS and not self.doubts(x):
            found = self.shoot(x, w, 1e-2).log_volume
            landed = found[np.isfinite(found)]
            other.unevenness = float(landed.std()) if 2 * len(landed) > _SHOTS else np.inf
        return other

    def _hamilton(self, state: Array) -> tuple[Array, Array]:
        """The rates of (lanes, x or p, dim, columns). Later columns are variations of the first."""
        entries, varied = self.entries, state.shape[-1] > 1
        jet, p = self._jet(state[:, 0, :, 0], 1 + varied), np.ascontiguousarray(state[:, 1, :, 0].T)
        block, weights, rates = entries.block(jet), entries.weights(p), np.empty(state.shape)
        rates[:, 0], rates[:, 1, :, 0] = (
            entries.times(block, state[:, 1]),
            entries.force(jet, weights).T,
        )
        if varied:
            mixed, moves, kicks = entries.mixed(jet, p), state[:, 0, :, 1:], state[:, 1, :, 1:]
            rates[:, 0, :, 1:] += mixed @ moves
            rates[:, 1, :, 1:] = -(entries.second(jet, weights) @ moves + mixed.mT @ kicks)
        return rates, block

    def _parallel(self, state: Array) -> tuple[Array, Array]:
        """As `_hamilton`, with parallel covectors q: 2q′ = K⁻¹(AKq − K′q) − Aᵀq, for A = ∂ₓ(Kp)."""
        entries, rates, carried = self.entries, np.zeros(state.shape), state[:, 1, :, 1:]
        rates[..., :1], block = self._hamilton(state[..., :1])
        jet = self._jet(state[:, 0, :, 0], 1)
        mixed = entries.mixed(jet, state[:, 1, :, 0].T)
        changing = entries.block(entries.along(jet, rates[:, 0, :, 0].T))
        bent = mixed @ entries.times(block, carried) - entries.times(changing, carried)
        rates[:, 1, :, 1:] = (self.solved(block, bent) - mixed.mT @ carried) / 2
        return rates, block

    def _flow(self, rates: Rates, x: Array, w: Array, tol: float) -> tuple[Array, Array, Array]:
        """From x with velocities (lanes, dim, columns): the end states, L there, and rounding."""
        x, parts = np.broadcast_to(x, w.shape[:2]), []
        for lanes in split(len(w), max(_NUMBERS_AT_ONCE // (self.dim * max(w.shape[2], 8)), 4)):
            factor, state = self.factor(x[lanes]), np.zeros((len(w[lanes]), 2, *w.shape[1:]))
            whitening, length = inverse(factor), norms(w[lanes, :, 0])
            state[:, 0, :, 0], state[:, 1] = x[lanes], self.entries.times(whitening.mT, w[lanes])
            spreads = np.sqrt(np.einsum("lij,lij->li", factor, factor))
            condition = norms(whitening * spreads[:, None]) ** 2
            places = np.abs(x[lanes][:, self.entries.blocks]).max(axis=1)
            rounding = 1e-15 * (condition * length + norms(whitening * places[:, None]))
            state = self._integrate(rates, state, tol * length + rounding, _SHORTEST * tol**0.2)
            state[:, 0, :, 0] = self.inside(state[:, 0, :, 0])
            parts.append((state, self.factor(state[:, 0, :, 0]), rounding))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))  # type: ignore[return-value]

    def _integrate(self, rates: Rates, state: Array, allowed: Array, shortest: float) -> Array:
        """Dormand and Prince's pair, with steps for each lane and errors measured by the metric.

        SciPy's driver would give all the lanes one step, and measure errors in the chart.
        """
        tableau, count = scipy.integrate.RK45, len(state)
        left, h, lanes = np.ones(count), np.ones(count), np.arange(count)
        first = rates(state)[0]
        while lanes.size:
            stop_if_cancelled()
            stages, start = np.empty((7, len(lanes), *state.shape[1:])), state[lanes]
            stages[0], size = first[lanes], h[lanes, None, None, None]
            for k, row in enumerate([*tableau.A[1:], np.append(tableau.B, 0)], start=1):
                end = start + size * np.tensordot(row[:k], stages[:k], 1)
                stages[k], block = rates(end)
            error, factor = size * np.tensordot(tableau.E, stages[..., :1], 1), self._factor(block)
            in_x, in_p = (
                self.solved(factor, error[:, 0]),
                self.entries.times(factor.mT, error[:, 1]),
            )
            excess = np.hypot(norms(in_x), norms(in_p)) / (allowed[lanes] + 1e-300)
            good = excess <= 1
            state[lanes[good]], first[lanes[good]] = end[good], stages[6, good]
            left[lanes[good]] -= h[lanes[good]]
            h[lanes] *= np.clip(0.85 * np.nan_to_num(excess, nan=np.inf) ** -0.2, 0.3, 4)
            failed = (h[lanes] < shortest) & (left[lanes] > h[lanes])
            state[lanes[failed]] = np.nan
            lanes = lanes[~failed & (left[lanes] > 1e-12)]
            h[lanes] = left[lanes] / np.ceil(left[lanes] / h[lanes] - 0.1).clip(1)
        return state

    def exp(self, x: Array, w: Array, tol: float = EXACT) -> Array:
        return self._flow(self._hamilton, x, w[..., None], tol / 10)[0][:, 0, :, 0]

    def transport(self, x: Array, y: Array, w: Array, carried: Array) -> Array:
        columns = np.concatenate([w[:, None], carried], axis=1).mT
        state, factor, _ = self._flow(self._parallel, x, columns, EXACT / 10)
        return self.entries.times(factor.mT, state[:, 1, :, 1:]).mT

    def spreads(self, x: Array) -> Array:
        return np.sqrt(self.entries.diagonal(self._jet(x, 0)))

    def relative(self, x: Array, y: Array) -> Array:
        return (y - x) / self.spreads(x)

    def shoot(self, x: Array, w: Array, tol: float) -> Shot:
        axes = np.broadcast_to(np.eye(self.dim), (len(w), self.dim, self.dim))
        columns = np.concatenate([w[..., None], axes], axis=2)
        # The Jacobian costs ten times what the geodesic does, and needs far fewer digits.
        state, factor, rounding = self._flow(self._hamilton, x, columns, max(tol, 1e-4))
        end, jacobian = state[:, 0, :, 0], state[:, 0, :, 1:]
        end = self.exp(x, w, 10 * tol) if tol < 1e-4 else end
        log_volume = np.linalg.slogdet(jacobian)[1] - self._log_determinant(factor)
        spreads = self.spreads(x)
        return Shot((end - x) / spreads, jacobian / spreads[..., None], log_volume, rounding)


def _least_cost(dim: int) -> float:
    return 50 + dim**2 / 5


def _correlations(block: Array) -> Array:
    lengths = np.sqrt(np.einsum("lii->li", block))
    return block / lengths[:, None] / lengths[..., None]
