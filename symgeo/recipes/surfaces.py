"""Programs for work on a manifold as a whole."""

from __future__ import annotations

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe


@recipe
def equations(process: Dynamics, inputs: Inputs) -> Outputs:
    """The constraints' values, and their differentials in rows."""
    geometry = process.declared
    x = inputs("x", geometry.size)
    return {"values": geometry.constraints(x), "normals": geometry.normals(x)}


@recipe
def slide(process: Dynamics, inputs: Inputs) -> Outputs:
    """The tangent part of v, and the point that it leads to before constraints are restored."""
    geometry = process.declared
    x = inputs("x", geometry.size)
    v = geometry.tangent(x, inputs("v", geometry.components))
    return {"velocity": geometry.frame.velocity(x, v), "x": geometry.frame.move(x, v)}
