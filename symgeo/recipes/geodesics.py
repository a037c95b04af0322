"""Programs for long geodesics and for paths of least action."""

from __future__ import annotations

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.calculus import Function
from symgeo.program.functions import less, log, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, tensor, zeros
from symgeo.program.linalg import dot
from symgeo.program.program import Inputs
from symgeo.recipes.points import least, survival
from symgeo.recipes.registry import Outputs, recipe


@recipe
def short_log(process: Dynamics, inputs: Inputs) -> Outputs:
    """Log for nearby points, white and plain, with the squared angle by which it bends."""
    x, y = inputs("x", process.geometry.size), inputs("y", process.geometry.size)
    w = process.nearby.log(x, y)
    squared, turning = process.nearby.separation(x, y)
    plain = process.geometry.unwhiten(x, w)
    return {"white": w, "plain": plain, "squared": squared, "turning": turning}


@recipe
def shift(process: Dynamics, inputs: Inputs) -> Outputs:
    """Move a short way along a white vector."""
    geometry = process.geometry
    x, w = inputs("x", geometry.size), inputs("w", geometry.components)
    v = geometry.tangent(x, geometry.unwhiten(x, w))
    return {"x": geometry.restore(geometry.frame.move(x, v - geometry.bend(x, v) * 0.5), 3)}


@recipe
def walk(process: Dynamics, inputs: Inputs) -> Outputs:
    """Go `share` of the way to `aim`, and `stride` times the white vector `w` aside."""
    geometry = process.geometry
    x, aim = inputs("x", geometry.size), inputs("aim", geometry.size)
    w = inputs("w", geometry.components)
    heading, angle = process.nearby.heading(x, aim)
    # At a half turn of a group there is no heading.
    defined = less(dot(heading, heading), 1e200)
    remaining = geometry.squared_norm(x, heading)
    heading = tensor([where(defined, part, 0.0) for part in heading])
    along = geometry.white_tangent(x, w)
    along = along * sqrt((dot(w, w) + 1e-200) / (dot(along, along) + 1e-200))
    v = heading * inputs("share") + geometry.unwhiten(x, along) * inputs("stride")
    if geometry.constrained:
        v = v - (geometry.bend(x, v) - geometry.tangent(x, geometry.bend(x, v))) * 0.5
    # Straight across, the heading has no direction and vanishes, but the way is still long.
    across = (
        geometry.squared_norm(x, geometry.frame.far_chord(x, aim)[0]) * minimum(angle, 1.6) ** 2
    )
    across = across if geometry.constrained else 0.0
    return {
        "x": geometry.restore(geometry.frame.move(x, v), 3),
        "w": along,
        "remaining": sqrt(maximum(remaining, across)),
    }


@recipe
def action(process: Dynamics, inputs: Inputs, reach: tuple[float, ...]) -> Outputs:
    """One term of a path's action, with its gradient as the ends move by the white `probe`.

    The term joins x to y, which has since followed the drift for the time `back`.
    """
    geometry, nearby = process.geometry, process.nearby
    x, y = inputs("x", geometry.size), inputs("y", geometry.size)
    h, back, time = inputs("h"), inputs("back"), inputs("time")
    probe = inputs("probe", 2 * geometry.components) * inputs("probe_length")

    def term(shifts: Tensor) -> list[object]:
        here, there = shifts.reshape(2, -1)
        start, end = nearby.retract(x, here), nearby.retract(y, there)
        before = process.flow(end, time, -back)[0]
        squared, turning = nearby.separation(start, before)
        # Moves off the constraints do nothing, and this term keeps their Hessian regular.
        normal = there - geometry.white_tangent(y, there)
        energy = (squared + dot(normal, normal)) / (2 * process.speed * h)
        # Where the drift is too steep for the step, its divergence would make a bottomless pit.
        growth = back * process.divergence(end, time)
        energy += growth + geometry.dim * (growth / geometry.dim) ** 6
        if any(reach):
            energy -= log(survival(process, start, before, h, reach)[0])
        return [energy, squared, turning]

    function = Function(term, probe.shape)
    energy, squared, turning = function(probe)
    return {
        "energy": energy,
        "slope": function.pull(probe, [1.0, *zeros(2)]),
        "squared": squared,
        "turning": turning,
        "margin": least(process.margins(y)),
    }
