"""Christoffel symbols and curvature: whole tensors, and the contractions that a step needs."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from symgeo.geometry.frames import Frame
from symgeo.geometry.riemannian import Field, Geometry
from symgeo.program.calculus import traced
from symgeo.program.graph import Tensor, tensor, zeros
from symgeo.program.linalg import dot, symmetric


def on_tangents(geometry: Geometry, x: Tensor, values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A tensor made to vanish on normal vectors in the slots `axes`."""
    if geometry.constrained:
        projector = geometry.projector(x)
        for axis in axes:
            values = np.moveaxis(np.tensordot(values, projector, (axis, 0)), -1, axis)
    return values


class Curvature:
    """Picks, for each contraction, the cheapest formula that the geometry allows."""

    def __init__(self, geometry: Geometry, known_symbols: Field | None = None) -> None:
        self.geometry, self._known_symbols = geometry, known_symbols
        self._factors = [(Curvature(f), p, c) for f, p, c in geometry.factors]
        self._holonomic = type(geometry.frame) is Frame
        self._in_flat_space = geometry.constrained and geometry.orthonormal and self._holonomic

    @traced
    def symbols(self, x: Tensor) -> Tensor:
        """[k, i, j] is component k of Γ(eᵢ, eⱼ). Only tangent slots have a meaning."""
        geometry = self.geometry
        if self._known_symbols:
            return self._known_symbols(x).reshape((geometry.components,) * 3)
        result = zeros((geometry.components,) * 3)
        for (i, u), (j, v) in itertools.combinations_with_replacement(enumerate(geometry.axes), 2):
            result[:, i, j] = geometry.connection(x, u, v)
            result[:, j, i] = result[:, i, j] - geometry.frame.bracket(u, v)
        return result

    def _structure(self) -> Tensor:
        axes, bracket = self.geometry.axes, self.geometry.frame.bracket
        return tensor([[bracket(u, v) for v in axes] for u in axes])

    def riemann(self, x: Tensor) -> Tensor:
        """[l, i, j, k] is component l of R(eⱼ, eₖ) eᵢ."""
        symbols = self.symbols(x)
        half = self.geometry.along(self.symbols, x).transpose(1, 3, 0, 2)
        half = half + np.tensordot(symbols, symbols, (2, 0)).transpose(0, 3, 1, 2)
        result = half - half.transpose(0, 1, 3, 2)
        result = result - np.tensordot(symbols, self._structure(), (1, 2))
        return on_tangents(self.geometry, x, result, (1, 2, 3))

    @traced
    def ricci(self, x: Tensor) -> Tensor:
        geometry = self.geometry
        if self._in_flat_space:
            columns = [self._gauss_ricci(x, column) for column in geometry.projector(x)]
            return symmetric(tensor(columns))
        if geometry.constrained:
            return symmetric(np.trace(self.riemann(x), axis1=0, axis2=2))
        symbols = self.symbols(x)
        result = np.tensordot(np.trace(symbols), symbols, 1)
        result -= geometry.along(lambda z: np.trace(self.symbols(z)), x)
        for j, axis in enumerate(geometry.axes):
            result += geometry.along(lambda z, j=j: self.symbols(z)[j], x, [axis])[0]  # type: ignore[misc]
        result -= np.tensordot(symbols, symbols, ((0, 2), (1, 0)))
        result -= np.tensordot(self._structure(), symbols, ((0, 2), (0, 1)))
        return symmetric(result)

    @traced
    def scalar(self, x: Tensor) -> Any:
        """The scalar curvature, as a number where it is known to be uniform."""
        if self._factors:
            return sum(factor.scalar(x[p]) for factor, p, _ in self._factors)
        uniform = self.geometry.uniform()
        return uniform.scalar if uniform else self.exact_scalar(x)

    def exact_scalar(self, x: Tensor) -> Any:
        if self._factors:
            return sum(factor.exact_scalar(x[p]) for factor, p, _ in self._factors)
        if self.geometry.dim == 1:
            return 0.0
        if self._in_flat_space:
            return self._gauss_scalar(x)
        return dot(self.geometry.cometric(x), self.ricci(x))

    @traced
    def white_ricci(self, x: Tensor, w: Tensor) -> Tensor:
        """The Ricci operator on a white tangent vector."""
        geometry = self.geometry
        if self._factors:
            return np.concatenate([f.white_ricci(x[p], w[c]) for f, p, c in self._factors])
        if geometry.dim <= 2:
            return w * (self.scalar(x) / 2)
        uniform = geometry.uniform()
        if uniform and uniform.ricci is not None:
            return tensor(uniform.ricci) @ w if np.ndim(uniform.ricci) else w * uniform.ricci
        if self._in_flat_space:
            return self._gauss_ricci(x, w)
        return geometry.whiten(x, geometry.sharp(x, self.ricci(x) @ geometry.unwhiten(x, w)))

    @traced
    def brownian_drift(self, x: Tensor) -> Tensor:
        """−½ Σ Γ(e, e) over an orthonormal basis: the Itô drift of Brownian motion."""
        if self._factors:
            return np.concatenate([factor.brownian_drift(x[p]) for factor, p, _ in self._factors])
        if self._in_flat_space:
            return self.geometry.normal_with(x, self._shape_operators(x)[2]) * -0.5
        return np.tensordot(self.symbols(x), symmetric(self.geometry.cometric(x)), 2) * -0.5

    # In flat space the Gauss equation needs only the constraints' Hessians, which are sparse.

    def _shape_operators(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The Hessians H, the matrices Q N H Nᵀ, and the traces of H on the tangent space."""
        normals, gram = self.geometry.normal_system(x)
        hessians = self.geometry.along(self.geometry.normals, x).transpose(1, 0, 2)
        across = tensor([gram.solve(normals @ (hessian @ normals.T)) for hessian in hessians])
        traces = np.trace(hessians, axis1=1, axis2=2) - np.trace(across, axis1=1, axis2=2)
        return hessians, across, traces

    def _gauss_ricci(self, x: Tensor, v: Tensor) -> Tensor:
        hessians, _, traces = self._shape_operators(x)
        gram = self.geometry.normal_system(x)[1]
        turned = gram.solve(tensor([self.geometry.tangent(x, h @ v) for h in hessians]))
        twice = np.tensordot(turned, hessians)
        return traces @ turned - self.geometry.tangent(x, twice)

    def _gauss_scalar(self, x: Tensor) -> Any:
        hessians, across, traces = self._shape_operators(x)
        normals, gram = self.geometry.normal_system(x)
        turned = [normals @ hessian for hessian in hessians]
        solved = [gram.solve(rows) for rows in turned]
        products = zeros((len(hessians),) * 2)
        for a, b in itertools.combinations_with_replacement(range(len(hessians)), 2):
            square = dot(hessians[a], hessians[b]) - 2 * dot(turned[a], solved[b])
            square += dot(across[a], across[b].T)
            products[a, b] = products[b, a] = traces[a] * traces[b] - square
        return dot(gram.inverse(), products)
