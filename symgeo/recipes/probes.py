"""The program that leads probes to the features of a formula."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.calculus import derivatives
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe


@recipe
def rates_in_spacetime(process: Dynamics, inputs: Inputs, exprs: Any) -> Outputs:
    """Formulas, and their derivatives as time runs at `pace` and x follows v's tangent part."""
    geometry = process.declared
    x = inputs("x", geometry.size)
    v = geometry.tangent(x, inputs("v", geometry.components))
    event = np.append(x, inputs("time"))

    def values(z: Any) -> Any:
        return process.evaluate(exprs, z[:-1], z[-1])

    heading = np.append(geometry.frame.velocity(x, v), inputs("pace"))
    return {"value": values(event), "rate": derivatives(values, event, [heading])[0], "v": v}
