"""The tensors of one equation F = 0 in flat space, from the projector P and the Hessian H.

On a thin ellipsoid H is huge along the normal. The general formulas subtract that part, and lose
as many digits. These multiply it by entries of P that are small, and right to the last digit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.geometry.riemannian import Field, Geometry
from symgeo.program.graph import Tensor, reciprocal
from symgeo.program.linalg import dot, symmetric


class Hypersurface:
    """At the point x. Each public method is the quantity of its name."""

    def __init__(self, geometry: Geometry, x: Tensor) -> None:
        self._geometry, self._x = geometry, x
        (self._normal,) = normal = geometry.normals(x)
        self._weight = reciprocal(dot(normal, normal))
        products = -np.outer(normal, normal)
        for i in range(len(x)):
            products[i, i] = dot(np.delete(normal, i), np.delete(normal, i))
        self._projector = symmetric(products) * self._weight
        hessian = geometry.along(geometry.normals, x)[:, 0]
        self._shape, self._trace = self._tangential(hessian), dot(self._projector, hessian)

    def _tangential(self, matrix: Tensor) -> Tensor:
        return symmetric(self._projector @ matrix @ self._projector)

    def _across(self, vector: Tensor) -> Any:
        return dot(self._normal, vector) * self._weight

    def _slope(self, function: Field) -> Field:
        return lambda z: self._geometry.differential(function, z)

    def projection(self) -> Tensor:
        return self._projector

    metric = inverse_metric = projection

    def christoffel(self) -> Tensor:
        return np.multiply.outer(self._normal * self._weight, self._shape)

    def riemann(self) -> Tensor:
        half = np.multiply.outer(self._shape, self._shape).transpose(0, 2, 1, 3)
        return (half - half.transpose(0, 1, 3, 2)) * self._weight

    def ricci(self) -> Tensor:
        return symmetric(np.trace(self.riemann(), axis1=0, axis2=2))

    def scalar_curvature(self) -> Any:
        return np.trace(self.ricci())

    def laplace_beltrami_drift(self) -> Tensor:
        return self._normal * (self._trace * self._weight * -0.5)

    def grad(self, function: Field) -> Tensor:
        return self._projector @ self._slope(function)(self._x)

    def div(self, field: Field) -> Any:
        slopes = self._geometry.along(field, self._x)
        return dot(self._projector, slopes) - self._trace * self._across(field(self._x))

    def laplacian(self, function: Field) -> Any:
        return self.div(self._slope(function))

    def hessian(self, function: Field) -> Tensor:
        slope = self._slope(function)
        second = self._tangential(self._geometry.along(slope, self._x))
        return second - self._shape * self._across(slope(self._x))
