"""One step of each simulation scheme."""

from __future__ import annotations

import functools
from typing import Any

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.resolution import Resolution
from symgeo.program.calculus import derivatives
from symgeo.program.functions import absolute, less, maximum, sqrt, where
from symgeo.program.graph import Tensor, is_zero
from symgeo.program.linalg import dot
from symgeo.program.program import Inputs
from symgeo.recipes.points import edge_rate, survival
from symgeo.recipes.registry import Outputs, recipe

# A Runge-Kutta step with a larger squared relative error is done again, in pieces.
_EXP_ERROR = 0.12**2
# So is one that ends further than this share of its length from the constraints.
_UNSETTLED = 1e-3
_SPIKE = 0.25**2
# The drift's second half step may be this many times as long as its first, give or take the noise.
_FLUNG = 2.0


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
    for point in [moved, end][: 1 + process.model.has_drift] if geometry.constrained else ():
        # Newton's method stalls where a step has overshot a sharp bend.
        normals, left = geometry.normals(point), geometry.constraints(point)
        miss = sum(f * f / dot(normal, normal) for f, normal in zip(left, normals, strict=True))
        error += miss * _UNSETTLED**-2 * _EXP_ERROR / (dot(v, v) + variance * 0.01 + 1e-300)
    if process.model.has_drift:
        # A rare draw can land beyond the bounds' reach, where the drift flings it far.
        first, second = (
            geometry.squared_norm(a, geometry.frame.chord(a, b))
            for a, b in ((x, start), (moved, end))
        )
        noise = geometry.squared_norm(start, v) + variance
        error += _EXP_ERROR * (second / (first * _FLUNG**2 + noise * 0.5)) ** 2
    return {
        "end": end,
        "stiffness": maximum(4 * maximum(change, later_change), curved * weight),
        "error": error / _EXP_ERROR,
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


def scheme(
    process: Dynamics,
    method: str,
    project: bool,
    x: Tensor,
    draws: Tensor,
    h: Any,
    time: Any,
    short: Any = 0.0,
) -> Outputs:
    """One step's `end`, with its `stiffness` and an `error` that is below 1 if it went well."""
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
    x, draws = inputs("x", process.declared.size), inputs("draws", process.model.noise_size)
    return scheme(process, method, project, x, draws, inputs("h"), inputs("time"))


@recipe
def step(
    process: Dynamics,
    inputs: Inputs,
    method: str,
    project: bool,
    reach: tuple[float, ...],
    elliptic: bool | None,
) -> Outputs:
    """A step that marks the lanes which need shorter ones, and stops those that meet an edge.

    `life` starts above 1 and is multiplied by each step's chance of survival. The formulas are
    bounded over the step's reach, unless `elliptic` is None.
    """
    x, draws = inputs("x", process.declared.size), inputs("draws", process.model.noise_size)
    h, time = inputs("h", shared=True), inputs("time", shared=True)
    taken = scheme(process, method, project, x, draws, h, time)
    end, most = taken["end"], inputs("most_stiffness", shared=True)
    chance, strayed = survival(process, x, end, h, reach)
    bending = sum(edge_rate(process, x, edge) for edge, factor in enumerate(reach) if factor == 1)
    fault = maximum((taken["stiffness"] + h * bending * 0.3) / most, taken["error"])
    if elliptic is not None:
        local = Resolution(process, x, time, elliptic)
        near = (h * (local.pole_rate + local.thinness_rate) * 2) ** 2 / most
        fault = functools.reduce(maximum, filter(None, [near, local.excess(h)]), fault)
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
def flow(process: Dynamics, inputs: Inputs) -> Outputs:
    """Follow the intrinsic drift."""
    x, time, duration = inputs("x", process.geometry.size), inputs("time"), inputs("duration")
    return {"x": process.flow(x, time, duration)[0], "time": time + duration}
