"""Programs that check points and declarations, and that measure the edges of a domain."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.frames import Frame
from symgeo.geometry.riemannian import Geometry
from symgeo.program.calculus import derivatives
from symgeo.program.functions import call, exp, less, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, is_zero, tensor
from symgeo.program.linalg import Factored, dot
from symgeo.program.program import Inputs
from symgeo.recipes.registry import Outputs, recipe


def least(values: Any) -> Any:
    return functools.reduce(minimum, values) if len(values) else 1.0


def edge_variances(process: Dynamics, x: Tensor) -> Tensor:
    """The rate of quadratic variation of each edge's margin."""
    slopes = process.declared.along(process.margins, x)
    if process.model.form == "intrinsic":
        scale = process.evaluate(process.model.scale, x)
        return tensor([dot(s, process.declared.sharp(x, s)) * scale**2 for s in slopes.T])
    return tensor([dot(rates, rates) for rates in (process.fields(x) @ slopes).T])


def _edge_distance(process: Dynamics, x: Tensor, edge: int, factor: float) -> Any:
    """The distance to an edge in the metric of the noise: ∫ db/σ, where b is the margin."""
    declared = process.declared

    def variance(z: Tensor) -> Any:
        return edge_variances(process, z)[edge] + 1e-100

    margin = process.margins(x)[edge]
    if factor == 1:
        # The noise does not fade at the edge, so take σ² to be linear in b. That is exact for
        # a margin which is quadratic in the distance, as a disc's is.
        across = process.diffusion_matrix(x) @ declared.along(process.margins, x)[:, edge]
        growth = declared.along(variance, x, [across])[0] * (margin / variance(x)) / variance(x)
        factor = 2 / (1 + sqrt(maximum(1 - growth, 1e-12)))
        # Where that has no root the edge is far, so take the margin as a power of the distance.
        factor = where(less(growth, 1.0), factor, 1 / maximum(1 - growth / 2, 1e-3))
    return margin * factor / sqrt(variance(x))


def misses_edge(
    process: Dynamics, x: Tensor, y: Tensor, h: Any, edge: int, factor: float = 1
) -> Any:
    """The chance 1 − exp(−2·d(x)·d(y)/h) that a Brownian bridge keeps off a flat edge."""
    here, there = (_edge_distance(process, z, edge, factor) for z in (x, y))
    return 1 - exp(-2 * here * there / h)


def survival(
    process: Dynamics, x: Tensor, y: Tensor, h: Any, reach: tuple[float, ...]
) -> tuple[Any, Any]:
    """The chance that a bridge from x to y meets no edge, and whether y is past an unreachable one.

    `reach` turns each margin over its standard deviation into a distance. It is zero for an edge
    that the process cannot reach.
    """
    chance: Any = 1.0
    strayed: Any = 0.0
    if not reach:
        return chance, strayed
    for edge, (factor, after) in enumerate(zip(reach, process.margins(y), strict=True)):
        missed: Any = 1.0
        if factor:
            missed = misses_edge(process, x, y, h, edge, factor)
        else:
            strayed += where(less(0.0, after), 0.0, 1.0)
        chance *= where(less(0.0, after), missed, 0.0)
    return chance, strayed


def _bending(process: Dynamics, x: Tensor, edge: int) -> Any:
    """The squared rate at which the noise feels a margin to be other than linear."""
    declared = process.declared

    def slopes(z: Tensor) -> Tensor:
        return declared.differential(lambda p: process.margins(p)[edge], z)

    second = declared.along(slopes, x)
    trace = 0.0 if is_zero(second) else dot(process.diffusion_matrix(x), second)
    return trace**2 / (edge_variances(process, x)[edge] + 1e-300)


def edge_rate(process: Dynamics, x: Tensor, edge: int) -> Any:
    """The rate that a step must be short against, for an edge to seem flat or else far off."""
    bending = _bending(process, x, edge)
    return bending and minimum(bending, 2 / _edge_distance(process, x, edge, 1) ** 2)


class EdgeLaw(NamedTuple):
    """A margin m moves locally as if its variance were ∝ m^power, and its drift κ·variance/2m."""

    singular: Any  # whether the coefficients change on the scale of the distance to the edge
    delay: Any  # m² over the variance
    kappa: Any
    power: Any
    across: Tensor  # the shortest move that doubles m, to first order


def edge_law(process: Dynamics, x: Tensor, time: Any, edge: int, pole_rate: Any) -> EdgeLaw:
    declared, margin = process.declared, process.margins(x)[edge]
    variance = edge_variances(process, x)[edge]
    across = process.diffusion_matrix(x) @ declared.along(process.margins, x)[:, edge]
    across = across * (margin / variance)
    (growth,) = declared.along(lambda z: edge_variances(process, z)[edge], x, [across])
    delay = margin * margin / variance
    singular = call("logical_or", less(0.2, pole_rate * delay), less(1.5 * variance, growth))
    drift = process.generator(lambda z: process.margins(z)[edge], x, time)
    singular = call("logical_and", singular, less(0.0, variance))
    return EdgeLaw(singular, delay, 2 * margin * drift / variance, growth / variance, across)


@recipe
def validity(process: Dynamics, inputs: Inputs) -> Outputs:
    """The least margin of the domain, and the metric's least pivot beyond rounding."""
    x = inputs("x", process.declared.size)
    pivots: Any = ()
    if not process.declared.orthonormal:
        metric = process.declared.metric(x)
        pivots = Factored(metric).pivots - np.diagonal(metric) * 1e-15
    return {"margin": least(process.margins(x)), "pivot": least(pivots)}


@recipe
def restore(process: Dynamics, inputs: Inputs) -> Outputs:
    """One Newton step onto the equations, and its squared length."""
    x = inputs("x", process.declared.size)
    equations = tuple(e for p in process.model.space.parts for e in p.equations + p.membership)
    ambient = Geometry(Frame(len(x)), len(x) - len(equations), None, process.field(equations))
    restored = ambient.restore(x, 1)
    return {"x": restored, "moved": dot(restored - x, restored - x)}


@recipe
def move(process: Dynamics, inputs: Inputs) -> Outputs:
    geometry = process.declared
    return {"x": geometry.frame.move(inputs("x", geometry.size), inputs("v", geometry.components))}


@recipe
def margins(process: Dynamics, inputs: Inputs) -> Outputs:
    """Each edge's margin, and the tangent vector along which it grows at unit rate."""
    geometry = process.declared
    x = inputs("x", geometry.size)
    slopes = geometry.along(process.margins, x).T
    inward = [geometry.tangent(x, slope) if geometry.orthonormal else slope for slope in slopes]
    return {"margins": process.margins(x), "inward": [v * (1 / dot(v, v)) for v in inward]}


@recipe
def edge_motion(process: Dynamics, inputs: Inputs) -> Outputs:
    """The variance and the drift of each edge's margin."""
    x = inputs("x", process.declared.size)
    drifts = [
        process.generator(lambda z, i=i: process.margins(z)[i], x, 0.0)  # type: ignore[misc]
        for i in range(len(process.model.space.edges))
    ]
    return {"variance": edge_variances(process, x), "drift": drifts}


@recipe
def edge_bending(process: Dynamics, inputs: Inputs, edge: int) -> Outputs:
    return {"value": _bending(process, inputs("x", process.declared.size), edge)}


@recipe
def noise_at(process: Dynamics, inputs: Inputs) -> Outputs:
    x, draws = inputs("x", process.declared.size), inputs("draws", process.model.noise_size)
    return {"value": process.noise(x, draws)}


@recipe
def coefficients(process: Dynamics, inputs: Inputs) -> Outputs:
    """What shows whether a process stays on its constraints, and whether it is elliptic."""
    geometry, time = process.declared, inputs("time")
    x, draws = inputs("x", geometry.size), inputs("draws", process.model.noise_size)
    noise, drift = process.noise(x, draws), process.given_drift(x, time)
    excess = drift - geometry.tangent(x, drift)
    if process.model.form == "ito" and geometry.constrained:
        for field in process.fields(x):
            bend = geometry.bend(x, field)
            excess += (bend - geometry.tangent(x, bend)) * 0.5
    return {
        "noise": geometry.whiten(x, noise),
        "noise_excess": noise - geometry.tangent(x, noise),
        "drift": drift,
        "drift_excess": excess,
    }


@recipe
def curvature_probe(process: Dynamics, inputs: Inputs) -> Outputs:
    geometry = process.geometry
    x = inputs("x", geometry.size)
    w = geometry.white_tangent(x, inputs("w", geometry.components))
    curvature = process.curvature
    return {"tangent": w, "ricci": curvature.white_ricci(x, w), "scalar": curvature.scalar(x)}


@recipe
def pushforward(process: Dynamics, inputs: Inputs, exprs: Any) -> Outputs:
    """A map of the coordinates, and its derivative along v."""
    geometry = process.declared
    x, v = inputs("x", geometry.size), inputs("v", geometry.components)
    field = process.field(exprs)
    return {"value": field(x), "rate": derivatives(field, x, [geometry.frame.velocity(x, v)])[0]}


@recipe
def whitening(process: Dynamics, inputs: Inputs) -> Outputs:
    """A plain vector's tangent part, plain and white; and a white one's, likewise."""
    geometry = process.geometry
    x, v = inputs("x", geometry.size), inputs("v", geometry.components)
    plain = geometry.tangent(x, geometry.unwhiten(x, v))
    return {
        "tangent": geometry.tangent(x, v),
        "white": geometry.whiten(x, geometry.tangent(x, v)),
        "plain": plain,
        "white_tangent": geometry.white_tangent(x, v),
        "velocity": geometry.frame.velocity(x, v),
    }
