"""One step of the Riccati recursion that gives Newton's step for a path's action."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.graph import Tensor
from symgeo.program.linalg import LDL, raised_eigenvalues, symmetric
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe


def step_back(
    solve: Callable[..., Any],
    raised: Callable[..., Any],
    model: Any,
    gradient: Any,
    hessian: Any,
    damping: Any,
    least_step: Any = None,
    least_model: Any = None,
) -> Outputs:
    """As in the differential dynamic programming of Mayne (1966), on a graph or on lanes.

    If term k has the gradient (a, c) and the Hessian [[A, Bᵀ], [B, C]], and Q = C + Pₖ₊₁, then

        Pₖ = A − BᵀQ⁻¹B,    pₖ = a − BᵀQ⁻¹(c + pₖ₊₁),    δₖ₊₁ = −Q⁻¹(c + pₖ₊₁ + Bδₖ).

    The `model` is [p | P], and the `rule` for δₖ₊₁ multiplies [1, δₖ]. The eigenvalues of Q and
    of P are raised to the least values given.
    """
    k = len(model)
    both, block = np.concatenate([gradient, hessian[:, :k]], axis=1), hessian[k:, k:] + model[:, 1:]
    both[k:, 0] += model[:, 0]
    block[range(k), range(k)] += damping
    rule, pivots = solve(
        block if least_step is None else raised(block, least_step, True), -both[k:]
    )
    model = both[:k] + np.einsum("ij...,jk...->ik...", hessian[:k, k:], rule)
    if least_model is not None:
        model[:, 1:] = raised(model[:, 1:], least_model)
    gain = -(rule[:, 0] * both[k:, 0]).sum(axis=0) / 2
    return {"model": model, "rule": rule, "pivots": pivots, "gain": gain}


def _solve(matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    factors = LDL(symmetric(matrix))
    return factors.solve(right), factors.pivots


@recipe
def riccati_step(process: Dynamics, inputs: Inputs, k: int, *floors: str) -> Outputs:
    term = inputs("gradient", 2 * k, 1), inputs("hessian", 2 * k, 2 * k), inputs("damping")
    least = {name: inputs(name) for name in floors}
    return step_back(_solve, raised_eigenvalues, inputs("model", k, k + 1), *term, **least)
