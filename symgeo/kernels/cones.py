"""Work on positive definite matrices through their Cholesky factors.

In the entries of P, the metric tr(P⁻¹AP⁻¹B) has the square of P's condition number, which float64
cannot factor. P = LLᵀ is an isometry onto the group of lower triangular matrices, whose invariant
frame is orthonormal: there is no metric left to factor.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symgeo.backends.job import Array
from symgeo.errors import SymgeoError
from symgeo.geometry.declarations import Model, Space, Vector, free_symbols
from symgeo.geometry.dynamics import margin
from symgeo.kernels.arrays import describe_row
from symgeo.kernels.interface import Batch, Kernels
from symgeo.kernels.layout import Arrangement, Layout

# Longer polynomials are not multiplied out, which could take minutes.
_MOST_EXPANDED = 400


def _pairs(order: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(order), 2))


def _symmetric(entries: Any, order: int) -> Any:
    upper = dict(zip(_pairs(order), entries, strict=True))
    return sp.Matrix(order, order, lambda i, j: upper[min(i, j), max(i, j)])


def _multiple(found: Any, wanted: Any) -> float:
    """The positive c for which found = c·wanted, or else 0."""
    found, wanted = np.array(found, float).ravel(), np.array(wanted, float).ravel()
    factor = float(found[0] / wanted[0])
    return factor if factor > 0 and np.allclose(found, factor * wanted, 1e-12, 0) else 0.0


@functools.lru_cache(maxsize=64)
def _recognise(part: Space) -> tuple[float, tuple[Any, ...]] | None:
    """The metric's multiple of tr(P⁻¹AP⁻¹B), and the edges beyond those of the cone.

    Rational functions that agree at random points, in exact arithmetic, are the same.
    """
    order = math.isqrt(2 * len(part.coords))
    if not part.metric or order < 2 or len(_pairs(order)) != len(part.coords):
        return None
    if len(part.edges) < order or free_symbols(part.metric) != set(part.coords):
        return None
    if sp.Tuple(*part.metric).has(sp.Function, sp.Max, sp.Min):
        return None
    roots = np.random.default_rng(0).integers(-999, 999, (2, order, order))
    matrices = [sp.Matrix(root @ root.T) for root in roots]
    points = [
        dict(zip(part.coords, map(P.__getitem__, _pairs(order)), strict=True)) for P in matrices
    ]
    axes = [_symmetric(row, order) for row in sp.eye(len(part.coords)).tolist()]
    turned = [[inverse * axis for axis in axes] for inverse in (P.inv() for P in matrices)]
    wanted = [a.T.vec().dot(b.vec()) for each in turned for a in each for b in each]
    found = [sp.Tuple(*part.metric).xreplace(point) for point in points]
    if not all(entry.is_real for entry in sp.flatten(found)):
        return None
    factor, others = _multiple(sp.flatten(found), wanted), list(part.edges)
    for k in range(1, order + 1):
        minors = [P[:k, :k].det() for P in matrices]
        for edge in others:
            sides = [margin(edge).xreplace(point) for point in points]
            if all(side.is_Number for side in sides) and _multiple(sides, minors):
                others.remove(edge)
                break
        else:
            return None
    return (factor, tuple(others)) if factor else None


class _Cone:
    """One factor of a space: where its entries lie, and the group that stands for it."""

    def __init__(self, part: Space, multiple: float, edges: tuple[Any, ...]) -> None:
        self.order = order = math.isqrt(2 * len(part.coords))
        self.upper = tuple(map(list, zip(*_pairs(order), strict=True)))
        # The components of V = L⁻¹AL⁻ᵀ are its upper entries, times these.
        self.weights = np.sqrt([multiple * (1 + (i != j)) for i, j in _pairs(order)])
        coords = tuple(sp.Symbol(f"{part.coords[0].name}:{i}", real=True) for i in range(order**2))
        self.factor = sp.Matrix(order, order, coords).lower_triangular()
        product = self.factor * self.factor.T
        self.change = dict(zip(part.coords, map(product.__getitem__, _pairs(order)), strict=True))
        basis = np.zeros((len(part.coords), order, order))
        for matrix, (i, j), weight in zip(basis, _pairs(order), self.weights, strict=True):
            matrix[j, i] = 1 / (weight * (1 + (i == j)))
        self.space = Space(
            coords,
            domain=sp.And(*(sp.Gt(self.function(margin(e)), 0, evaluate=False) for e in edges)),
            basis=tuple(tuple(tuple(map(sp.Float, row)) for row in matrix) for matrix in basis),
            near=tuple(np.eye(order).ravel().tolist()),
        )

    def function(self, expr: Any) -> Any:
        """Polynomials are multiplied out, so that a determinant becomes a product."""
        if not expr.args or not expr.has(*self.change):
            return expr.xreplace(self.change)
        if expr.is_Add and sp.count_ops(expr) < _MOST_EXPANDED and self._is_low(expr):
            return _shorter(expr.xreplace(self.change))
        return expr.func(*map(self.function, expr.args))

    def _is_low(self, expr: Any) -> bool:
        """Whether it is a polynomial with no power of a sum, which multiplying out would swell."""
        powers = expr.atoms(sp.Pow)
        small = all(p.base.is_Atom and p.exp in range(2, self.order + 1) for p in powers)
        return small and bool(expr.is_polynomial(*self.change))

    def field(self, entries: Vector) -> list[Any]:
        """The components of a vector field, from its entries in the new coordinates."""
        undo = self.factor.lower_triangular_solve(sp.eye(self.order))
        white = undo * _symmetric(entries, self.order) * undo.T
        return [white[ij] * w for ij, w in zip(_pairs(self.order), self.weights, strict=True)]

    def _matrices(self, entries: Array) -> Array:
        matrices = np.empty((self.order, self.order, entries.shape[1]))
        matrices[self.upper], matrices[self.upper[::-1]] = entries, entries
        return matrices

    @np.errstate(all="ignore")
    def enter(self, entries: Array) -> Array:
        """Cholesky factors, which are NaN for a matrix that is not positive definite."""
        left = self._matrices(entries)
        factors = np.zeros(left.shape)
        for j in range(self.order):
            factors[j:, j] = left[j:, j] / np.sqrt(left[j, j])
            left -= factors[:, None, j] * factors[None, :, j]
        return factors.reshape(self.order**2, -1)

    def leave(self, x: Array) -> Array:
        factors = x.reshape(self.order, self.order, -1)
        return np.einsum("ikl,jkl->ijl", factors, factors)[self.upper]

    def push(self, entries: Array, x: Array) -> Array:
        factors, white = x.reshape(self.order, self.order, -1), self._matrices(entries)
        for _ in range(2):
            for i, row in enumerate(factors):
                white[i] = (white[i] - np.einsum("kl,kjl->jl", row[:i], white[:i])) / row[i]
            white = white.transpose(1, 0, 2)
        return white[self.upper] * self.weights[:, None]

    def pull(self, v: Array, x: Array) -> Array:
        factors = x.reshape(self.order, self.order, -1)
        white = self._matrices(v / self.weights[:, None])
        return np.einsum("ikl,kml,jml->ijl", factors, white, factors)[self.upper]


def _shorter(expr: Any) -> Any:
    return min(sp.expand(expr), expr, key=sp.count_ops)


@functools.lru_cache(maxsize=64)
def _cone(part: Space) -> _Cone | None:
    found = _recognise(part)
    return _Cone(part, *found) if found else None


def _split(columns: Any, sizes: list[int]) -> list[Any]:
    ends = itertools.accumulate(sizes, initial=0)
    return [columns[start:stop] for start, stop in itertools.pairwise(ends)]


class ConeKernels(Kernels):
    """Users' matrices are factored as they enter, and multiplied out as they leave."""

    def __init__(self, model: Model, layout: Layout, declared: Kernels) -> None:
        super().__init__(model, layout, list(declared.params))
        self._declared, self.point_shape = declared, declared.point_shape
        self._cones = [_cone(part) for part in declared.model.space.parts]

    @property
    def declared(self) -> Kernels:
        return self._declared.nudged(self.params).using(self.backend, self.workers)

    @property
    def regular(self) -> Kernels:
        return self

    def _with_model(self, model: Model) -> Kernels:
        return ConeKernels(model, self.layout, self.declared)

    def _points(self, convert: Any, x: Array, space: Space) -> Array:
        parts = zip(self._cones, _split(x, [len(p.coords) for p in space.parts]), strict=True)
        return np.concatenate([convert(cone, part) if cone else part for cone, part in parts])

    def _vectors(self, convert: Any, v: Array, x: Array) -> Array:
        parts = self.model.space.parts
        vectors = _split(v.reshape(self.components, -1), [part.components for part in parts])
        points = _split(x.reshape(self.size, -1), [len(part.coords) for part in parts])
        pieces = zip(self._cones, vectors, points, strict=True)
        return np.concatenate([convert(cone, u, at) if cone else u for cone, u, at in pieces])

    def enter_ambient(self, points: Any, name: str) -> tuple[Array, Batch]:
        declared = self.declared
        given, batch = declared.enter_ambient(points, name)
        x = self._points(_Cone.enter, given, declared.model.space)
        if not np.isfinite(x).all():
            lane = int(np.isfinite(x).all(axis=0).argmin())
            raise SymgeoError(
                f"{describe_row(name, batch, lane)}, {declared.leave(given[:, lane]).tolist()}, "
                "is outside the domain: the matrix is not positive definite."
            )
        return x, batch

    def describe_domain(self) -> str:
        return self._declared.describe_domain()

    def leave(self, x: Array, batch: Batch | None = None) -> Array:
        given = self._points(_Cone.leave, x.reshape(self.size, -1), self.model.space)
        return self.declared.leave(given, x.shape[1:] if batch is None else batch)

    def enter_vectors(
        self, vectors: Any, name: str, at: tuple[Array, Batch]
    ) -> tuple[Array, Array, Batch]:
        x, v, batch = self.declared.enter_vectors(vectors, name, at)
        return x, self._vectors(_Cone.push, v, x), batch

    def leave_vectors(self, v: Array, x: Array, batch: Batch) -> Array:
        return self.declared.leave_vectors(self._vectors(_Cone.pull, v, x), x, batch)

    def enter_function(self, expr: Any) -> Any:
        return _function(self._declared.model.space, self._declared.enter_function(expr))

    def enter_field(self, field: Vector) -> Vector:
        return _field(self._declared.model.space, self._declared.enter_field(field))


def _function(space: Space, expr: Any) -> Any:
    for cone in filter(None, map(_cone, space.parts)):
        expr = cone.function(sp.S(expr))
    return expr


def _field(space: Space, field: Vector) -> Vector:
    entries = [_function(space, entry) for entry in field]
    pieces = _split(entries, [part.components for part in space.parts])
    parts = zip(map(_cone, space.parts), pieces, strict=True)
    return tuple(entry for cone, own in parts for entry in (cone.field(own) if cone else own))


@functools.lru_cache(maxsize=64)
def _factored(model: Model) -> Model:
    space = model.space
    parts = tuple(cone.space if (cone := _cone(part)) else part for part in space.parts)
    coords = tuple(coord for part in parts for coord in part.coords)
    return replace(
        model,
        space=Space(coords, factors=parts) if space.factors else parts[0],
        drift=model.drift and _field(space, model.drift),
        potential=None if model.potential is None else _function(space, model.potential),
    )


def factor_cones(declared: Kernels) -> Kernels | None:
    """The same process on Cholesky factors, if it has any and moves in the declared metric.

    Noise of its own may reach singular matrices, an edge that the factors put out of sight.
    """
    model, layout = declared.model, declared.layout
    if model.has_own_metric or layout.symmetries or not any(map(_cone, model.space.parts)):
        return None
    factored = _factored(model)
    space = factored.space
    periods = [(space.coords.index(model.space.coords[i]), p, low) for i, p, low in layout.periods]
    plain = Arrangement.plain(len(space.coords)), Arrangement.plain(space.components)
    return ConeKernels(factored, Layout(*plain, tuple(periods)), declared)
