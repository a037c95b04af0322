"""Programs for the equation of the stationary density, (16) of Said and Manton."""

from __future__ import annotations

from typing import Any

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.functions import call, log
from symgeo.program.graph import Tensor, tensor
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe


def _generators(process: Dynamics, x: Tensor, angles: tuple[tuple[int, float], ...]) -> Tensor:
    """Functions whose polynomials can follow a log density, at an edge too. Two more come last."""
    rates = dict(angles)
    found: list[Any] = [value for i, value in enumerate(x) if i not in rates]
    found += [call(name, x[i] * rate) for i, rate in angles for name in ("sin", "cos")]
    found += [log(margin) for margin in process.margins(x)]
    potential = process.model.potential
    return tensor(
        [
            *found,
            0.0 if potential is None else process.evaluate(potential, x),
            process.volume_ratio(x),
        ]
    )


@recipe
def generators(process: Dynamics, inputs: Inputs, angles: tuple[tuple[int, float], ...]) -> Outputs:
    return {"values": _generators(process, inputs("x", process.geometry.size), angles)}


@recipe
def balance(process: Dynamics, inputs: Inputs, angles: tuple[tuple[int, float], ...]) -> Outputs:
    """The generators' white gradients and Laplacians, with 2D/speed and its divergence."""
    geometry = process.geometry
    x, scale = inputs("x", geometry.size), 2 / process.speed
    values = _generators(process, x, angles)

    def gradients(z: Tensor) -> Tensor:
        slopes = geometry.along(lambda p: _generators(process, p, angles), z)
        return tensor([geometry.sharp(z, slope) for slope in slopes.T])

    return {
        "values": values,
        "gradients": [geometry.whiten(x, row) for row in gradients(x)],
        "laplacians": [geometry.div(lambda z, i=i: gradients(z)[i], x) for i in range(len(values))],  # type: ignore[misc]
        "push": geometry.whiten(x, process.drift(x, 0.0)) * scale,
        "spread": process.divergence(x, 0.0) * scale,
    }


@recipe
def line_slope(process: Dynamics, inputs: Inputs) -> Outputs:
    """On a line no probability flows, so the log density has the slope 2D/speed."""
    x = inputs("x", 1)
    slope = process.geometry.lower_index(x, process.drift(x, 0.0))[0] * (2 / process.speed)
    return {"slope": slope, "ratio": process.volume_ratio(x)}
