"""The generator's eigenfunctions in one basis, by Galerkin's method.

With the drift split as s·grad W + R, where s is the diffusivity, the density in the induced volume
is exp(W(y) − W(x)) times the heat kernel of the form

    a(f, g) = −(s/2) ∫ ⟨δf, δg⟩ + ∫ f ⟨R, δg⟩,    δf = grad f − f grad W,

which is symmetric when R = 0. In a basis φ the modes solve A v = λ M v, with Aᵢⱼ = a(φᵢ, φⱼ) and
the mass matrix Mᵢⱼ = ∫ φᵢ φⱼ; see Boyd (2001).
"""

from __future__ import annotations

import functools

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.backends.parallel import split
from symgeo.engines.spectral.basis import Basis, Map, Unresolved
from symgeo.kernels.kernels import Kernels

_NODES_AT_ONCE = 768
_COUPLED = 1e-13  # a smaller relative entry of A or M is rounding
_NEGLIGIBLE = -38.0  # the exponent of a mode that has decayed below rounding


class Modes:
    """The kernel is Σₖ exp(rates[k]·t) · (φ(x)·starts[k]) · (φ(y)·ends[k]), slowest mode first."""

    def __init__(self, kernels: Kernels, basis: Basis, reversible: bool) -> None:
        self.kernels, self.basis = kernels, basis
        mass, form = galerkin(kernels, basis, reversible)
        try:
            rates, starts, ends = _by_blocks(form, mass, reversible)
        except np.linalg.LinAlgError as error:
            raise Unresolved(str(error)) from None
        # Each component keeps its mass, however long the time.
        rates[: basis.components(basis.nodes).max() + 1] = 0
        self.rates, self.starts, self.ends = rates, starts, ends

    def project(self, function: Map, x: Array) -> Array:
        """The values at x of the basis's best approximations to a map's outputs."""
        nodes, weighted = self.basis.nodes, function(self.basis.nodes) * self.basis.weights
        parts = [self.basis.values(nodes[:, i]) @ weighted.T[i] for i in _blocks(self.basis)]
        coefficients = _real(_times(self.ends, np.sum(parts, axis=0)).T @ self.starts)
        return coefficients @ self.basis.values(x)

    def _alive(self, t: float) -> int:
        return int(np.count_nonzero(self.rates.real * t > _NEGLIGIBLE))

    def _at_ends(self, y: Array) -> Array:
        return at_images(self.kernels, self.basis, y)

    def table(self, x: Array, y: Array, t: Array | float) -> Array:
        """The kernel from every x to every y. Each x may have a time of its own."""
        count, left, right = self._alive(np.min(t)), self.basis.values(x), self._at_ends(y)
        starts, ends = self.starts[:count], self.ends[:count]
        decay = np.exp(self.rates[:count, None] * t)
        # The shorter side is folded into the modes.
        if x.shape[1] <= y.shape[1] or np.ndim(t):
            return _real((decay * _times(starts, left)).T @ ends) @ right
        return left.T @ _real(starts.T @ (decay * _times(ends, right)))

    def pairs(self, x: Array, y: Array, t: Array) -> Array:
        """The kernel in each lane."""
        return self.between(self.basis.values(_shared(x)), self._at_ends(_shared(y)), t)

    def between(self, at_x: Array, at_y: Array, t: Array) -> Array:
        """The same, from the basis at the two ends. One column may serve all lanes."""
        count = self._alive(t.min())
        left, right = _times(self.starts[:count], at_x), _times(self.ends[:count], at_y)
        decay = np.exp(self.rates[:count, None] * (t if np.ptp(t) else t[0]))
        return np.broadcast_to(np.einsum("kl,kl->l", left * decay, right).real, t.shape)

    def variants(self, x: Array, y: Array, t: Array) -> Array:
        """The kernel as (variants, lanes), for variants that move one end or the time.

        One end is folded into the modes and back, which leaves a dot product with the basis at
        the other. It is the end that all lanes share, or else the one that has not moved.
        """
        count, ends = self._alive(t.min()), (x, y)
        modes, bases = (self.starts[:count], self.ends[:count]), (self.basis.values, self._at_ends)

        @functools.cache
        def basis(side: int, i: int) -> Array:
            return bases[side](_shared(ends[side][:, i]))

        @functools.cache
        def in_modes(side: int, i: int) -> Array:
            return _times(modes[side], basis(side, i))

        @functools.cache
        def folded(side: int, i: int, when: int) -> Array:
            decay = np.exp(self.rates[:count, None] * _shared(t[None, when]))
            return _real(modes[1 - side].T @ (decay * in_modes(side, i)))

        values, widths = np.empty(t.shape), [basis(side, 0).shape[1] for side in (0, 1)]
        for i in range(len(t)):
            *at, when = (i * (not np.array_equal(a[..., i, :], a[..., 0, :])) for a in (x, y, t))
            side = int((widths[1], at[1]) < (widths[0], at[0]))
            own, other = folded(side, at[side], when), basis(1 - side, at[1 - side])
            values[i] = np.einsum("kl,kl->l", own, other)
        return values


def at_images(kernels: Kernels, basis: Basis, y: Array) -> Array:
    """The basis at y, summed over its images on a quotient."""
    first, *others = kernels.quotient.orbit(y)
    return sum((basis.values(image) for image in others), basis.values(first))


def _shared(points: Array) -> Array:
    """One column, if all are the same."""
    return points if np.ptp(points, axis=1).any() else points[:, :1]


def _real(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix.real)


def _times(modes: Array, values: Array) -> Array:
    if np.iscomplexobj(modes):
        return _real(modes) @ values + 1j * (_real(modes.imag) @ values)
    return modes @ values


def _blocks(basis: Basis) -> list[slice]:
    return split(len(basis.weights), _NODES_AT_ONCE)


def galerkin(kernels: Kernels, basis: Basis, reversible: bool) -> tuple[Array, Array]:
    """The matrices M and A."""
    x, roots = basis.nodes, np.sqrt(basis.weights)
    frames, drift = kernels.tangent_frames(x), kernels("weak_form")(x=x)
    velocities = np.einsum("lcd,cil->dil", frames, kernels("unit_fields")(x=x).velocity)
    slope, rest = (np.einsum("lcd,cl->dl", frames, v) for v in (drift.slope, drift.rest))
    mass, form = np.zeros((2, basis.size, basis.size))
    for block in _blocks(basis):
        used, values, slopes = basis.with_slopes(x[:, block], velocities[..., block])
        values *= roots[block]
        deltas = [
            s * roots[block] - values * w for s, w in zip(slopes, slope[:, block], strict=True)
        ]
        stacked = np.hstack(deltas)
        part = (stacked @ stacked.T) * (-kernels.diffusivity / 2)
        if not reversible:
            part += values @ np.einsum("dnl,dl->ln", deltas, rest[:, block])
        entries = ... if len(used) == basis.size else np.ix_(used, used)
        mass[entries] += values @ values.T
        form[entries] += part
    if not np.isfinite(form).all():
        raise Unresolved("the coefficients are not finite")
    diagonal = np.diag_indices(basis.size)
    fast = -(form[diagonal] / mass[diagonal]).min()
    # Combinations that nearly cancel are given a little mass, and a fast decay.
    ridge = basis.ridge * mass.sum(axis=0).max()
    mass[diagonal] += ridge
    form[diagonal] -= 100 * fast * ridge
    return mass, form


def _by_blocks(form: Array, mass: Array, reversible: bool) -> tuple[Array, Array, Array]:
    """A symmetry uncouples groups of functions, and each group is a far smaller problem."""
    coupled = np.any([np.abs(m) > _COUPLED * np.abs(m).max() for m in (form, mass)], axis=0)
    count, labels = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(coupled))
    groups = [np.flatnonzero(labels == label) for label in range(count)]
    solved = [_decompose(form[np.ix_(g, g)], mass[np.ix_(g, g)], reversible) for g in groups]
    rates = np.concatenate([part[0] for part in solved])
    order = np.argsort(-rates.real)
    places = np.split(np.argsort(order), np.cumsum([len(part[0]) for part in solved]))
    sides = np.zeros((1 if reversible else 2, len(rates), len(form)), dtype=rates.dtype)
    for group, rows, part in zip(groups, places, solved, strict=False):
        for side, vectors in zip(sides, part[1:], strict=False):
            side[np.ix_(rows, group)] = vectors
    return rates[order], sides[0], sides[-1]


def _decompose(form: Array, mass: Array, reversible: bool) -> tuple[Array, Array, Array]:
    if reversible:
        rates, vectors = scipy.linalg.eigh(form, mass, overwrite_a=True, overwrite_b=True)
        return rates, vectors.T, vectors.T
    # All by NumPy, because SciPy has a BLAS of its own, whose idle threads spin on the same cores.
    orthonormal = np.linalg.inv(np.linalg.cholesky(mass))
    rates, vectors = np.linalg.eig(orthonormal @ form @ orthonormal.T)
    # A conjugate pair adds up to twice the real part of either.
    kept = rates.imag >= 0
    duals = np.linalg.inv(vectors)[kept] * np.where(rates.imag[kept, None] > 0, 2, 1)
    return rates[kept], _times(vectors.T[kept], orthonormal), _times(duals, orthonormal)
