"""Programs that a search among the peaks of a likelihood looks through."""

from __future__ import annotations

from typing import Any

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.program import Inputs
from symgeo.recipes.likelihoods import sensitivities, with_params
from symgeo.recipes.registry import Outputs, recipe


@recipe
def arguments(process: Dynamics, inputs: Inputs, exprs: Any, free: tuple[int, ...]) -> Outputs:
    """Parts of the model's formulas, and their derivatives as (parameters, parts)."""
    x, time = inputs("x", process.geometry.size), inputs("time")
    return {
        "values": process.evaluate(exprs, x, time),
        "slopes": sensitivities(process, free, lambda other: other.evaluate(exprs, x, time)),
    }


@recipe
def drift_effects(process: Dynamics, inputs: Inputs, free: tuple[int, ...]) -> Outputs:
    """The declared drift's derivative in each parameter, as a white vector."""
    x, time = inputs("x", process.geometry.size), inputs("time")
    slopes = sensitivities(process, free, lambda other: other.given_drift(x, time))
    return {"white": [process.declared.whiten(x, slope) for slope in slopes]}


@recipe
def varied_flow(process: Dynamics, inputs: Inputs) -> Outputs:
    """Follow the drift, with other values of the parameters in each lane."""
    x, time, duration = inputs("x", process.geometry.size), inputs("time"), inputs("duration")
    other = with_params(process, inputs("varied", len(process.params)))
    return {"x": other.flow(x, time, duration)[0], "time": time + duration}


@recipe
def tangent_flow(process: Dynamics, inputs: Inputs) -> Outputs:
    """Follow the drift from x, and from a short white vector w away, which gives w's image."""
    geometry, time, duration = process.geometry, inputs("time"), inputs("duration")
    x, w = inputs("x", geometry.size), inputs("w", geometry.components)
    end, change = process.flow(x, time, duration)
    beside = geometry.frame.move(x, geometry.tangent(x, geometry.unwhiten(x, w)))
    chord = geometry.frame.chord(end, process.flow(beside, time, duration)[0])
    return {"x": end, "w": geometry.whiten(end, geometry.tangent(end, chord)), "change": change}


@recipe
def volume_ratio(process: Dynamics, inputs: Inputs) -> Outputs:
    return {"value": process.volume_ratio(inputs("x", process.geometry.size))}
