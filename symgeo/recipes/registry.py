"""Recipes by name, which is how engines ask for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from symgeo.geometry.declarations import Model
from symgeo.geometry.dynamics import CurvatureSurvey, Dynamics
from symgeo.program.graph import workspace
from symgeo.program.program import Inputs, Program

Outputs: TypeAlias = dict[str, Any]
Recipe = TypeVar("Recipe", bound=Callable[..., Outputs])

_RECIPES: dict[str, Callable[..., Outputs]] = {}


def recipe(function: Recipe) -> Recipe:
    """Register `function(process, inputs, *options)`, which returns its outputs by name."""
    _RECIPES[function.__name__] = function
    return function


def build(model: Model, name: str, options: tuple[Any, ...], survey: CurvatureSurvey) -> Program:
    with workspace():
        inputs = Inputs()
        outputs = _RECIPES[name](Dynamics(model, inputs, survey), inputs, *options)
        return inputs.finish(name, outputs)
