"""One step of each simulation scheme, and the rate that steps must be short against."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.nearby import TINY
from symgeo.program.calculus import derivatives
from symgeo.program.functions import absolute, call, less, maximum, sqrt, where
from symgeo.program.graph import Tensor, is_zero, tensor
from symgeo.program.linalg import dot
from symgeo.program.program import Inputs
from symgeo.recipes.points import edge_stiffness, survival
from symgeo.recipes.registry import Outputs, recipe

# A Runge-Kutta step with a larger squared relative error is done again, adaptively.
_EXP_ERROR = 0.12**2
_SPIKE = 0.25**2


def step_vector(
    process: Dynamics, x: Tensor, w: Tensor, variance: Any, weight: Any = 1.0
) -> Tensor:
    """From standard white noise w, the plain vector v ~ N(−h²∇S/24, h·exp(−h·Ric/6)).

    The curvature's terms are multiplied by `weight`.
    """
    geometry, curvature, felt = process.geometry, process.curvature, variance * weight
    shrink = curvature.white_ricci(x, w) * (felt / 12)
    w = w - shrink + curvature.white_ricci(x, shrink) * (felt / 24)
    v = geometry.unwhiten(x, w) * sqrt(variance)
    return v - geometry.grad(curvature.scalar, x) * (felt**2 / 24)


def _geodesic(
    process: Dynamics, x: Tensor, draws: Tensor, h: Any, time: Any, short: Any
) -> Outputs:
    """A `short` step does not shrink further for a spike in the curvature, but ignores it."""
    geometry, scalar = process.geometry, process.curvature.scalar
    start, change = process.flow(x, time, h / 2)
    variance = process.speed * h
    curved = (variance * scalar(start) / geometry.dim) ** 2
    curved += geometry.squared_norm(start, geometry.grad(scalar, start)) * variance**3 / 100
    weight = 1 - short * where(less(curved, _SPIKE), 0.0, 1.0)
    v = step_vector(process, start, process.white_noise(start, draws), variance, weight)
    moved, error = process.nearby.exp(start, v)
    end, later_change = process.flow(moved, time + h / 2, h / 2)
    return {
        "end": end,
        "stiffness": maximum(4 * maximum(change, later_change), curved * weight),
        "error": error / _EXP_ERROR,
        "start": start,
        "v": v,
    }


def _increment(
    process: Dynamics, method: str, x: Tensor, draws: Tensor, h: Any, time: Any, project: bool
) -> Tensor:
    """The end of an Euler, Heun or 2-jet step, before any return to the constraints."""
    frame, draws = process.declared.frame, draws * sqrt(h)

    def move(v: Tensor) -> Tensor:
        return frame.move(x, v) if project else x + frame.velocity(x, v)

    def stratonovich(z: Tensor, at: Any) -> Tensor:
        return process.stratonovich_drift(z, at) * h + process.noise(z, draws)

    def twice(z: Tensor, v: Tensor) -> Tensor:
        """What a group's exponential adds at second order, which a plain sum must supply."""
        return derivatives(lambda p: frame.velocity(p, v), z, [frame.velocity(z, v)])[0] * 0.5

    if method == "heun":
        first = stratonovich(x, time)
        second = stratonovich(move(first), time + h)
        if project:
            return move((first + second) * 0.5)
        return x + (frame.velocity(x, first) + frame.velocity(move(first), second)) * 0.5
    noise = process.noise(x, draws)
    if method == "jet":
        curve = process.declared.along(lambda z: process.noise(z, draws), x, [noise])[0]
        end = move(stratonovich(x, time) + curve * 0.5)
        return end if project else end + twice(x, noise)
    end = move(process.ito_increment(x, time, h, draws))
    if project or is_zero(twice(x, noise)):
        return end
    return end + sum(twice(x, field) for field in process.fields(x)) * h


def _scheme(
    process: Dynamics, inputs: Inputs, method: str, project: bool, shared: bool, short: Any = 0.0
) -> Outputs:
    x, draws = inputs("x", process.declared.size), inputs("draws", process.model.noise_size)
    h, time = inputs("h", shared=shared), inputs("time", shared=shared)
    if method == "geodesic":
        taken = _geodesic(process, x, draws, h, time, short)
    else:
        end = _increment(process, method, x, draws, h, time, project)
        # One Newton step leaves O(h²), far below Euler's own error, and saved points are settled
        # later. That last move must not carry a point over an edge.
        iterations = 1 if method == "euler" and not process.model.space.edges else 2
        end = process.declared.restore(end, iterations) if project else end
        taken = {"end": end, "stiffness": 0.0, "error": 0.0}
    if process.model.has_partial_noise:
        # A step that lands where the noise has no value fails, for this is then NaN.
        taken["error"] += absolute(sum(process.noise(taken["end"], draws))) * 1e-150
    return taken


@recipe
def bare_step(process: Dynamics, inputs: Inputs, method: str, project: bool) -> Outputs:
    """A step with a length of its own in each lane, and the measures of how well it went."""
    return _scheme(process, inputs, method, project, shared=False)


@recipe
def piece(
    process: Dynamics, inputs: Inputs, method: str, project: bool, reach: tuple[float, ...]
) -> Outputs:
    """A part of a step that is being taken with care."""
    taken = _scheme(process, inputs, method, project, shared=False, short=inputs("short"))
    bent = edge_stiffness(process, inputs, inputs("h"), reach)
    return taken | {"stiffness": taken["stiffness"] + bent}


@recipe
def step(
    process: Dynamics, inputs: Inputs, method: str, project: bool, reach: tuple[float, ...]
) -> Outputs:
    """A step that marks the lanes which need more care, and stops those that meet an edge.

    `life` starts above 1 and is multiplied by each step's chance of survival.
    """
    taken = _scheme(process, inputs, method, project, shared=True)
    x, end = inputs("x", process.declared.size), taken["end"]
    h = inputs("h", shared=True)
    chance, strayed = survival(process, x, end, h, reach)
    stiffness = taken["stiffness"] + edge_stiffness(process, inputs, h, reach)
    fault = maximum(stiffness / inputs("most_stiffness", shared=True), taken["error"])
    fault += 2 * strayed + absolute(sum(end)) * 1e-150
    troubled = where(less(fault, 1.0), inputs("troubled"), 1.0)
    if not any(reach):
        return {"x": end, "troubled": troubled}
    life = inputs("life")
    was_alive, alive = less(1.0, life), less(1.0, life * chance)
    return {
        "x": [where(alive, new, old) for new, old in zip(end, x, strict=True)],
        "troubled": where(was_alive, troubled, inputs("troubled")),
        "life": where(alive, life * chance, 0.0),
    }


@recipe
def passage(process: Dynamics, inputs: Inputs, reach: tuple[float, ...]) -> Outputs:
    size = process.declared.size
    chance, strayed = survival(process, inputs("x", size), inputs("y", size), inputs("h"), reach)
    return {"chance": chance, "strayed": strayed}


@recipe
def flow(process: Dynamics, inputs: Inputs) -> Outputs:
    """Follow the intrinsic drift."""
    x, time, duration = inputs("x", process.geometry.size), inputs("time"), inputs("duration")
    return {"x": process.flow(x, time, duration)[0], "time": time + duration}


def _two_thirds(squared: Any) -> Any:
    return call("power", squared, 1 / 3)


@recipe
def pace(process: Dynamics, inputs: Inputs, elliptic: bool) -> Outputs:
    """Rates, per unit time, of what a step leaves out. `draws` picks a direction to probe."""
    x, time = inputs("x", process.declared.size), inputs("time")
    v = process.noise(x, inputs("draws", process.model.noise_size))
    geometry = process.geometry if elliptic else process.declared
    drift = process.drift if elliptic else process.ito_drift
    length = geometry.squared_norm(x, v) + TINY
    speed = length / geometry.dim
    # A step follows a surface's bend through space far better than a stretch of its coordinates.
    bend = geometry.bend(x, v)
    stretch = geometry.squared_norm(x, geometry.tangent(x, bend))
    bending = (geometry.squared_norm(x, bend) + 1.5 * stretch) / length
    bending += absolute(geometry.frame.turn(v))

    def slope(z: Tensor) -> Tensor:
        return geometry.along(lambda p: drift(p, time), z, [v])[0]

    second = geometry.along(slope, x, [v])[0]
    aging = derivatives(lambda s: drift(x, s[0]), tensor([time]), [[1.0]])[0]
    if elliptic:
        w = geometry.whiten(x, v)
        turned = process.curvature.white_ricci(x, w)
        rising = geometry.grad(process.curvature.scalar, x)
        curving = (
            sqrt(dot(turned, turned) / length) + _two_thirds(geometry.squared_norm(x, rising)) / 4
        )
        curving *= process.speed
        stretching = geometry.squared_norm(x, slope(x) + geometry.connection(x, v, drift(x, time)))
        stretching /= length
        speed = process.speed
    else:
        # The noise may miss the directions in which the drift is steep, so look along them all.
        slopes = geometry.along(lambda p: drift(p, time), x)
        stretching = absolute(dot(slopes, slopes.T)) + absolute(np.trace(slopes)) ** 2
        varying = geometry.along(
            lambda p: process.noise(p, inputs("draws", process.model.noise_size)), x
        )
        curving = dot(varying, varying) / geometry.dim
    push, change = (geometry.squared_norm(x, rate) for rate in (drift(x, time), aging))
    # With little or no noise, a drift's change in time is measured against the drift itself.
    least = 0.0 if elliptic else 0.01 * push * sqrt(push / (change + TINY))
    roughness = geometry.squared_norm(x, second) / geometry.dim / (speed + TINY)
    roughness += change / (speed + least + TINY)
    sweeping = geometry.squared_norm(x, geometry.bend(x, drift(x, time))) / (push + TINY)
    sweeping += absolute(geometry.frame.turn(drift(x, time)))
    return {
        "curving": curving,
        "bending": bending,
        "drifting": sqrt(stretching) + sqrt(sweeping) / 4 + _two_thirds(roughness) / 2,
    }
