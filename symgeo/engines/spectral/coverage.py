"""Whether a quadrature sees the whole model, by bounds over a box round each of its nodes."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.spectral.basis import Unresolved
from symgeo.geometry.boundary import defining_function
from symgeo.geometry.resolution import REACH
from symgeo.kernels.kernels import Kernels
from symgeo.kernels.mesh import unrolled
from symgeo.recipes.bounds import POLE_STEP

# Paths meet a hidden feature at random places, so its errors cancel. Fixed nodes miss it every
# time, and may hide only this fraction of what a step may: a ledge of about 0.003 in the potential.
_HIDDEN = 0.01


class Coverage:
    """The boxes are wide enough to leave no gap between them.

    A quadrature is refused if a box may hold a boundary, or a feature that its node does not show.
    """

    def __init__(
        self, kernels: Kernels, x: Array, weights: Array, is_ambient: bool = False
    ) -> None:
        if not (weights.size and np.isfinite(weights).all()):
            raise Unresolved("the quadrature failed")
        # Half the widest spacing would do on a curve, and on a surface cells need not be square.
        spacing = (0.3 + 0.3 * kernels.dim) * weights.max() ** (1 / kernels.dim)
        radii = spacing * np.linalg.norm(kernels("unit_fields")(x=x).velocity, axis=0)
        self._kernels, self._radii = kernels, np.linalg.norm(radii, axis=0)
        self._tree = scipy.spatial.KDTree(unrolled(kernels, x).T)
        found = kernels("resolution")(x=x, h=(spacing / REACH) ** 2 / kernels.diffusivity)
        excess = found.excess if is_ambient else found.poles / POLE_STEP
        if not ((excess <= 1) & (found.hidden <= _HIDDEN)).all():
            raise Unresolved("a feature may lie between the nodes")
        if kernels.has_boundary:
            # A resolved manifold leaves its tangent by less than this within the box.
            radii += self._radii / 4 * kernels.has_equations
            functions = tuple(map(defining_function, kernels.model.space.boundaries))
            bounds = kernels("enclosure", functions)
            if not (bounds(lower=x - radii, upper=x + radii, until=0.0).low > 0).all():
                raise Unresolved("a boundary may lie between the nodes")

    def holds(self, x: Array) -> Array:
        """Which points lie among the nodes, and not on a component that they miss."""
        if not self._kernels.has_equations:
            return np.ones(x.shape[1], dtype=bool)
        distances, nearest = self._tree.query(unrolled(self._kernels, x).T)
        return distances <= self._radii[nearest]
