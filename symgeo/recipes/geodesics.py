"""Programs for long geodesics and for minimum-action paths."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.frames import Frame
from symgeo.geometry.nearby import with_length
from symgeo.geometry.riemannian import Geometry
from symgeo.program.calculus import Function
from symgeo.program.functions import absolute, less, log, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, is_zero, tensor, zeros
from symgeo.program.linalg import dot
from symgeo.program.program import Inputs
from symgeo.recipes.points import least
from symgeo.recipes.registry import Outputs, recipe


@recipe
def short_log(process: Dynamics, inputs: Inputs) -> Outputs:
    """Log for nearby points, in both kinds of components, and the squared angle that it bends."""
    view = process.elliptic
    x, y = inputs("x", process.declared.size), inputs("y", process.declared.size)
    w = view.nearby.log(x, y)
    squared, turning = view.nearby.separation(x, y)
    v = view.geometry.from_orthonormal(x, w)
    return {"orthonormal": w, "in_frame": v, "squared": squared, "turning": turning}


@recipe
def shift(process: Dynamics, inputs: Inputs) -> Outputs:
    """Move a short way along the orthonormal components w, by Exp to second order."""
    geometry = process.elliptic.geometry
    x, w = inputs("x", geometry.size), inputs("w", geometry.components)
    v = geometry.tangent(x, geometry.from_orthonormal(x, w))
    moved = geometry.frame.move(x, v - geometry.christoffel_contraction(x, v) * 0.5)
    return {"x": geometry.project(moved, 3)}


@recipe
def walk(process: Dynamics, inputs: Inputs) -> Outputs:
    """Go `fraction` of the way to `aim`, and aside by `stride` times the orthonormal `w`."""
    geometry = process.elliptic.geometry
    x, aim = inputs("x", geometry.size), inputs("aim", geometry.size)
    w = inputs("w", geometry.components)
    heading, angle = process.elliptic.nearby.heading(x, aim)
    # At a half turn of a group there is no heading.
    defined = less(dot(heading, heading), 1e200)
    remaining = geometry.squared_norm(x, heading)
    heading = tensor([where(defined, part, 0.0) for part in heading])
    along = geometry.orthonormal_tangent(x, w)
    along = along * sqrt((dot(w, w) + 1e-200) / (dot(along, along) + 1e-200))
    v = heading * inputs("fraction") + geometry.from_orthonormal(x, along) * inputs("stride")
    if geometry.constrained:
        contraction = geometry.christoffel_contraction(x, v)
        v = v - (contraction - geometry.tangent(x, contraction)) * 0.5
    # Straight across, the heading has no direction and vanishes, but the way is still long.
    chord = geometry.frame.far_chord(x, aim)[0]
    across = geometry.squared_norm(x, chord) * minimum(angle, 1.6) ** 2
    across = across if geometry.constrained else 0.0
    return {
        "x": geometry.project(geometry.frame.move(x, v), 3),
        "w": along,
        "remaining": sqrt(maximum(remaining, across)),
    }


@recipe
def action(process: Dynamics, inputs: Inputs, attainable: tuple[float, ...]) -> Outputs:
    """One term of a path's action, with its gradient as the ends move by the orthonormal `probe`.

    The term joins x to y, which has since followed the drift's flow Φ for the time `back`:

        d(x, Φ⁻¹y)² / (2·diffusivity·h) + back·div D − log(chance of survival).

    The sum is a discrete action of Onsager and Machlup (1953). The divergence is Φ's log Jacobian.
    """
    view = process.elliptic
    geometry, nearby = view.geometry, view.nearby
    x, y = inputs("x", geometry.size), inputs("y", geometry.size)
    h, back, time = inputs("h"), inputs("back"), inputs("time")
    probe = inputs("probe", 2 * geometry.components) * inputs("probe_length")

    def term(shifts: Tensor) -> list[object]:
        here, there = shifts.reshape(2, -1)
        start, end = nearby.retract(x, here), nearby.retract(y, there)
        before = view.flow(end, time, -back)[0]
        squared, turning = nearby.separation(start, before)
        # Moves off the constraints do nothing, and this term keeps their Hessian regular.
        normal = there - geometry.orthonormal_tangent(y, there)
        energy = (squared + dot(normal, normal)) / (2 * view.diffusivity * h)
        # Where the drift is too steep for the step, its divergence would make a bottomless pit.
        growth = back * view.divergence(end, time)
        energy += growth + geometry.dim * (growth / geometry.dim) ** 6
        if any(attainable):
            energy -= log(process.boundary.survival(start, before, h, attainable)[0])
        return [energy, squared, turning]

    function = Function(term, probe.shape)
    energy, squared, turning = function(probe)
    return {
        "energy": energy,
        "slope": function.vjp(probe, [1.0, *zeros(2)]),
        "squared": squared,
        "turning": turning,
        "defining": least(process.boundary.defining_functions(y)),
    }


def approximate_log_by_factor(
    process: Dynamics, x: Tensor, y: Tensor
) -> list[tuple[Geometry, slice, Tensor, Any]]:
    """For each factor of the space: its components, a guess at Log, and its arc's angle."""
    whole = [(process.elliptic.nearby, slice(None), slice(None))]
    parts = []
    for nearby, p, c in process.elliptic.nearby.factors or whole:
        geometry = nearby.geometry
        if type(geometry.frame) is Frame and not geometry.constrained:
            w, angle = nearby.far_log(x[p], y[p]), 0.0
        else:
            v, angle = nearby.heading(x[p], y[p])
            w = geometry.to_orthonormal(x[p], nearby.straightened(x[p], v))
        parts.append((geometry, c, w, angle))
    return parts


def approximate_log(process: Dynamics, x: Tensor, y: Tensor) -> Tensor:
    """A guess at Log in an orthonormal frame, from any distance."""
    return np.concatenate([w for _, _, w, _ in approximate_log_by_factor(process, x, y)])


@recipe
def guess_log(process: Dynamics, inputs: Inputs) -> Outputs:
    x, y = inputs("x", process.declared.size), inputs("y", process.declared.size)
    return {"orthonormal": approximate_log(process, x, y)}


@recipe
def curvature_sizes(process: Dynamics, inputs: Inputs) -> Outputs:
    """Sizes at x, along the orthonormal components w, of what bends minimum-action paths."""
    view = process.elliptic
    geometry, time = view.geometry, inputs("time")
    x = inputs("x", geometry.size)
    w = with_length(geometry.orthonormal_tangent(x, inputs("w", geometry.components)), 1.0)
    v, drift = geometry.from_orthonormal(x, w), view.drift(x, time)
    ricci = view.curvature.orthonormal_ricci(x, w)
    slope = geometry.along(lambda z: view.drift(z, time), x, [v])[0]
    slope = slope + geometry.connection(x, v, drift)
    contraction, turn = geometry.christoffel_contraction(x, v), absolute(geometry.frame.turn(v))
    # A chart's own bending can be mere distortion. That of a surface or a group can close a loop.
    on_group = not is_zero(turn) or not is_zero(geometry.frame.bracket(v, contraction))
    real = contraction if on_group else contraction - geometry.tangent(x, contraction)
    return {
        "ricci": sqrt(dot(ricci, ricci)),
        "focusing": dot(w, ricci),
        "scalar": view.curvature.scalar(x),
        "even": float(Function(view.curvature.scalar, x.shape).is_constant),
        "bending": geometry.squared_norm(x, contraction) + turn,
        "extrinsic": geometry.squared_norm(x, real) + turn,
        "drift_size": sqrt(geometry.squared_norm(x, drift)),
        "stretch": sqrt(geometry.squared_norm(x, slope)),
        "strain": absolute(dot(w, geometry.to_orthonormal(x, slope))),
    }
