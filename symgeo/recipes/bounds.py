"""Programs that bound the user's formulas over boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.resolution import Resolution
from symgeo.program.graph import tensor, variables
from symgeo.program.intervals import Enclosure, Interval
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe

# Step × rate for the rates that bounds leave to derivatives: a pole is then 2.2 deviations away.
POLE_STEP = 0.2


@recipe
def enclosure(process: Dynamics, inputs: Inputs, exprs: Any) -> Outputs:
    """Bounds `low` and `high` on SymPy expressions, for points from `lower` to `upper`.

    The time runs from `time` to `until`, which is an input only if the model has a time.
    """
    size = process.declared.size
    x, time = inputs("lower", size), inputs("time")
    boxes = [*map(Interval, x, inputs("upper", size))]
    boxes.append(Interval(time, time if process.model.time is None else inputs("until")))
    free = variables(size + 1)
    values, bounds = tensor(process.evaluate(exprs, free[:-1], free[-1])), Enclosure(free, boxes)
    low, high = np.reshape(
        tensor([bounds(value) for value in values.ravel()]).T, (2, *values.shape)
    )
    return {"low": low, "high": high}


@recipe
def resolution(process: Dynamics, inputs: Inputs) -> Outputs:
    """An `excess` of at most 1 where an elliptic process hides nothing from a step of length h."""
    x, h = inputs("x", process.declared.size), inputs("h")
    local = Resolution(process, x, inputs("time"), elliptic=True)
    rate = local.pole_rate + local.thinness_rate
    hidden = local.excess(h)
    return {"excess": hidden + h * rate * (1 / POLE_STEP), "hidden": hidden}
