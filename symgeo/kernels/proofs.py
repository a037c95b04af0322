"""Shortcuts that hold on the whole manifold. Each is proved in exact arithmetic, or is not taken.

Floats serve only to refute a claim early, which saves the algebra.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp

from symgeo import recipes
from symgeo.errors import TooLargeError
from symgeo.geometry.declarations import Model, Space, is_smooth, substitute
from symgeo.geometry.polar import is_guard
from symgeo.program.polynomials import Abandoned
from symgeo.recipes.formulas import raising

# Operations on terms. Stiefel manifolds, the dearest of the catalogue, need a third of this.
_LEAST_BUDGET, _BUDGET_PER_OPERATION = 2e5, 400


def _unguarded(model: Model) -> Model:
    """Without the signs that keep regular coordinates off a pole, which no user wrote."""
    signs = sp.Tuple(model.fields, _geometry(model.space)).atoms(sp.sign)
    guards = [sign for sign in signs if is_guard(sign)]
    return substitute(model, dict.fromkeys(guards, sp.S.NegativeOne)) if guards else model


def _constants(model: Model, claim: str) -> list[Any] | None:
    """The claim's values, if it can be shown that they depend on the parameters alone."""
    try:
        found = raising(model, claim)
        if found.trial.varies(len(model.params)):
            return None
        values = found.exactly(_LEAST_BUDGET + _BUDGET_PER_OPERATION * found.operations)
    except (Abandoned, TooLargeError):
        return None
    return values if sp.Tuple(*values).free_symbols <= set(model.params) else None


def _geometry(space: Space) -> tuple[Any, ...]:
    return tuple((part.metric or (), part.embedding or (), part.equations) for part in space.parts)


def is_isotropic(model: Model) -> bool:
    """Whether the noise's covariance is a constant multiple of the declared inverse metric."""
    model = _unguarded(model)
    if not is_smooth((model.fields, _geometry(model.space))):
        return False
    found = _constants(model, "isotropy_claim")
    return found is not None and found[0] != 0 and not any(found[1:])


def constant_curvature(space: Space) -> list[Any] | None:
    """The fields of a `UniformCurvature`, if the scalar curvature is the same everywhere."""
    model, dim = _unguarded(Model(space)), space.dim
    # Algebra sees each side of a switch, and not the curvature that lies along it.
    if not is_smooth(_geometry(model.space)):
        return None
    if len(space.equations) == 1 and not space.metric and not space.embedding:
        program = recipes.build(model, "sphere_radius", (), lambda _: None)
        if not program.operations and (square := program.results[0][0]) > 0:
            return [dim * (dim - 1) / square, (dim - 1) / square, True]
    found = _constants(model, "scalar_claim")
    if found is None or not found[0].is_real or not np.isfinite(scalar := float(found[0])):
        return None
    if dim == 2 or _constants(model, "einstein_claim"):
        # Up to three dimensions, the Ricci tensor determines all of the curvature.
        return [scalar, scalar / dim, dim <= 3]
    return [scalar, None, False]
