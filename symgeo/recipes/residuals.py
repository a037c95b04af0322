"""Programs that turn observed transitions into the noise that drove them."""

from __future__ import annotations

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.functions import sqrt
from symgeo.program.program import Inputs
from symgeo.recipes.points import survival
from symgeo.recipes.registry import Outputs, recipe
from symgeo.recipes.schemes import step_vector


@recipe
def innovation(process: Dynamics, inputs: Inputs) -> Outputs:
    """The white noise with which one step of the simulation goes from x to y, and where it acts."""
    x, y = inputs("x", process.geometry.size), inputs("y", process.geometry.size)
    time, h = inputs("time"), inputs("h")
    start, variance = process.flow(x, time, h / 2)[0], process.speed * h
    w = process.nearby.log(start, process.flow(y, time + h, -h / 2)[0])
    w = w + process.curvature.white_ricci(start, w) * (variance / 12)
    return {"white": w * (1 / sqrt(variance)), "base": start}


@recipe
def replica_step(process: Dynamics, inputs: Inputs, reach: tuple[float, ...]) -> Outputs:
    """A step of the simulation that is driven by white draws, with a length for each lane."""
    geometry = process.geometry
    x, time, h = inputs("x", geometry.size), inputs("time"), inputs("h")
    start = process.flow(x, time, h / 2)[0]
    noise = geometry.white_tangent(start, inputs("draws", geometry.components))
    moved = process.nearby.exp(start, step_vector(process, start, noise, process.speed * h))[0]
    end = process.flow(moved, time + h / 2, h / 2)[0]
    alive = inputs("alive") * survival(process, x, end, h, reach)[0]
    return {"x": end, "time": time + h, "alive": alive}


@recipe
def carry_along(process: Dynamics, inputs: Inputs) -> Outputs:
    geometry = process.geometry
    x, y = inputs("x", geometry.size), inputs("y", geometry.size)
    return {"white": process.nearby.carry(x, y, inputs("w", geometry.components))}
