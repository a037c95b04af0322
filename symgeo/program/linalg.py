"""Small dense linear algebra, unrolled into the program."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from symgeo.program.calculus import gradient
from symgeo.program.functions import absolute, less, log, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, identity, reciprocal, spend, tensor, zeros
from symgeo.program.labels import named

# A matrix with a larger norm counts as broken, and one that is made positive has this condition.
HUGE, CONDITION = 1e100, 1e10


def dot(a: Tensor, b: Tensor) -> Any:
    """The sum of the products of all entries, which is zero for empty arrays."""
    return sum(filter(None, np.ravel(a * b)), 0.0)


def contract(a: Tensor, b: Tensor, axes: tuple[tuple[int, ...], tuple[int, ...]]) -> Tensor:
    """`numpy.tensordot`, in a time that depends on the entries which are not zero."""
    spend((a.size + b.size) / 20)
    a, b = (np.moveaxis(t, own, range(len(own))) for t, own in zip((a, b), axes, strict=True))
    count = len(axes[0])
    shape, size = a.shape[count:] + b.shape[count:], math.prod(a.shape[:count])
    left, right = a.reshape(size, -1), b.reshape(size, -1)
    result = zeros((left.shape[1], right.shape[1]))
    in_left, in_right = left.astype(bool), right.astype(bool)
    spend(in_left.sum(axis=1) @ in_right.sum(axis=1))
    for k in np.flatnonzero(in_left.any(axis=1) & in_right.any(axis=1)):
        rows, columns = np.flatnonzero(in_left[k]), np.flatnonzero(in_right[k])
        result[rows[:, None], columns] += np.outer(left[k, rows], right[k, columns])
    return result.reshape(shape)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """`matrix @ vector`, for a matrix that may be large and sparse."""
    return contract(matrix, tensor(vector), ((1,), (0,)))


def _combine(weights: Tensor, rows: Tensor) -> Any:
    """`weights @ rows`, without the zero weights."""
    used = np.flatnonzero(weights)
    return weights[used] @ rows[used] if used.size else 0.0


class LDL:
    """A symmetric positive definite matrix as L D Lᵀ. Solving with it takes no square root."""

    def __init__(self, matrix: Tensor) -> None:
        size = len(matrix)
        self.lower = identity(size)
        self.pivots = zeros(size)
        scaled = zeros((size, size))
        for j in range(size):
            scaled[j:, j] = matrix[j:, j] - _combine(self.lower[j, :j], scaled[j:, :j].T)
            self.pivots[j] = named(scaled[j, j], "pivot", firmly=False)
            below = j + 1 + np.flatnonzero(scaled[j + 1 :, j])
            self.lower[below, j] = scaled[below, j] * reciprocal(self.pivots[j])

    @property
    def roots(self) -> Tensor:
        return tensor([sqrt(pivot) for pivot in self.pivots])

    def log_determinant(self) -> Any:
        return sum((log(pivot) for pivot in self.pivots), 0.0)

    def whiten(self, v: Tensor) -> Tensor:
        """√D Lᵀ v, whose squared length is vᵀ A v."""
        return self.roots * apply(self.lower.T, v)

    def unwhiten(self, w: Tensor) -> Tensor:
        return self._back(tensor([reciprocal(root) for root in self.roots]) * w)

    def solve(self, b: Tensor) -> Tensor:
        x = tensor(b)
        for i in range(1, len(x)):
            x[i] = x[i] - _combine(self.lower[i, :i], x[:i])
        for i, pivot in enumerate(self.pivots):
            x[i] = x[i] * reciprocal(pivot)
        return self._back(x)

    def inverse(self) -> Tensor:
        return symmetric(self.solve(identity(len(self.pivots))))

    def _back(self, x: Tensor) -> Tensor:
        for i in reversed(range(len(x) - 1)):
            x[i] = x[i] - _combine(self.lower[i + 1 :, i], x[i + 1 :])
        return x


def symmetric(matrix: Tensor) -> Tensor:
    """A matrix known to be symmetric, with each entry computed once."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def eigensystem(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a symmetric matrix of norm up to 1, and its eigenvectors in columns.

    By cyclic Jacobi rotations (Golub and Van Loan 2013, §8.5), of which a sweep squares the error.
    """
    a, vectors = symmetric(matrix), identity(len(matrix))
    planes = list(itertools.combinations(range(len(a)), 2))
    for p, q in planes * (1 if len(a) == 2 else len(a) + 1):
        off, gap = a[p, q], (a[q, q] - a[p, p]) / 2
        tangent = off / (absolute(gap) + sqrt(gap * gap + off * off + 1e-300))
        tangent = where(less(gap, 0.0), -tangent, tangent)
        cosine = reciprocal(sqrt(1 + tangent * tangent))
        corners, sine = (a[p, p] - tangent * off, a[q, q] + tangent * off), tangent * cosine
        for m in (a, vectors):
            m[:, p], m[:, q] = m[:, p] * cosine - m[:, q] * sine, m[:, p] * sine + m[:, q] * cosine
        a[p], a[q] = a[:, p].copy(), a[:, q].copy()
        a[p, p], a[q, q], a[p, q], a[q, p] = *corners, 0.0, 0.0
    return np.diagonal(a), vectors


def raised_eigenvalues(matrix: Tensor, least: Any, mirror: bool = False) -> Tensor:
    """`small_matrices.raised_eigenvalues`, with no branches."""
    matrix = symmetric(matrix)
    largest = functools.reduce(maximum, (sum(map(absolute, row)) for row in matrix))
    sound = less(largest, HUGE)
    matrix = np.frompyfunc(lambda entry: where(sound, entry, 0.0), 1, 1)(matrix)
    size = where(sound, largest, HUGE) + 1e-300
    least = minimum(where(less(0.0, least), maximum(least, size / CONDITION), least), HUGE)
    values, vectors = eigensystem(matrix * reciprocal(size))
    rises = [maximum(absolute(v) if mirror else v, least) - v for v in values * size]
    return symmetric(matrix + (vectors * tensor(rises)) @ vectors.T)


def determinant(matrix: Tensor) -> Any:
    """By cofactors, which need no pivoting and so hold at every matrix."""

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Any:
        row = matrix[len(matrix) - len(columns)]
        if len(columns) == 1:
            return row[columns[0]]
        return sum(
            (-1) ** k * row[column] * minor(columns[:k] + columns[k + 1 :])
            for k, column in enumerate(columns)
            if row[column]
        )

    return minor(tuple(range(len(matrix))))


def inverse(matrix: Tensor) -> Tensor:
    cofactors = gradient(lambda flat: determinant(flat.reshape(matrix.shape)), matrix.ravel())
    return cofactors.reshape(matrix.shape).T * reciprocal(determinant(matrix))


def solve_near_identity(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination with no pivoting."""
    rows = np.concatenate([matrix, right], axis=1)
    for j in range(len(matrix)):
        rows[j] = named(rows[j] * named(reciprocal(rows[j, j]), "inverse_pivot"), f"row{j + 1}")
        for i in range(len(matrix)):
            if i != j:
                rows[i] = named(rows[i] - rows[j] * rows[i, j], f"row{i + 1}")
    return rows[:, len(matrix) :]


def exponential(matrix: Tensor, degree: int) -> Tensor:
    """The diagonal Padé approximant, which is exactly orthogonal for a skew matrix."""
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity(len(matrix))]
    for _ in range(degree // 2):
        powers.append(named(powers[-1] @ (matrix @ matrix), f"a{2 * len(powers)}"))
    even = sum(power * weight for power, weight in zip(powers, weights[::2], strict=True))
    rest = sum(power * weight for power, weight in zip(powers, weights[1::2], strict=False))
    odd = named(matrix @ named(rest, "odd_over_a"), "odd", firmly=False)
    even = named(even, "even")
    return solve_near_identity(even - odd, even + odd)


def logarithm(matrix: Tensor) -> Tensor:
    """Three-point Gauss quadrature of ∫ (I + sE)⁻¹ E ds, with E = matrix − I."""
    unit = identity(len(matrix))
    excess = matrix - unit
    total = zeros(matrix.shape)
    for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
        along = unit + excess * float((node + 1) / 2)
        total = total + solve_near_identity(along, excess) * float(weight / 2)
    return total
