"""The step that exported modules have."""

from __future__ import annotations

from typing import Any

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.functions import call
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe
from symgeo.recipes.schemes import bare_step


@recipe
def exported_step(
    process: Dynamics, inputs: Inputs, method: str, periods: Any, entries: tuple[int, ...]
) -> Outputs:
    """The engines' step, with angles wrapped and the end laid out as users' points are."""
    end = bare_step(process, inputs, method, True)["end"].copy()
    for index, *ends in periods:
        period, low = process.evaluate(ends, end)
        end[index] -= period * call("floor", (end[index] - low) / period)
    return {"value": end[list(entries)]}
