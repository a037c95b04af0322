"""Programs for guided proposals.

A guide only shifts and narrows the white noise that drives the simulation's own step, so a
path's weight is a ratio of Gaussians, with no Jacobian.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.frames import Frame
from symgeo.geometry.nearby import TINY, with_length
from symgeo.geometry.riemannian import Geometry
from symgeo.program.functions import absolute, log, maximum, minimum, sqrt
from symgeo.program.graph import Tensor, identity, is_zero, tensor
from symgeo.program.linalg import Factored, dot
from symgeo.program.program import Inputs
from symgeo.recipes.points import survival
from symgeo.recipes.registry import Outputs, recipe
from symgeo.recipes.schemes import step_vector

Reach = tuple[float, ...]


def _focusing(w: Tensor, ricci: Tensor, dim: int, variance: Any, most: Any) -> Any:
    """The factor by which the focusing of geodesics weakens the pull along the Log w.

    It is the gradient of the Van Vleck determinant, in a form that stays positive at a conjugate
    point. `most` caps the squared share of the way to one.
    """
    if is_zero(ricci):
        return 1.0
    along = dot(w, ricci)
    near = minimum(along / (max(dim - 1, 1) * math.pi**2), most)
    slowing = variance * along / (dot(w, w) + TINY) * (1 - 0.39 * near) / (6 * (1 - near))
    return sqrt(1 + maximum(slowing, 0.0) ** 2) - slowing


def _route(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> Tensor:
    """Linear feedback about a path of least action."""
    geometry, nearby, k = process.geometry, process.nearby, process.geometry.components
    node = inputs("node", geometry.size)
    w = geometry.whiten(node, inputs("pull", k)) + inputs("gain", k, k) @ nearby.log(node, x)
    w = nearby.carry(node, x, w)
    # Where the drift or the curvature has taken the feedback away, the whole time left counts.
    h, time, _ = inputs("clock", 3)
    share = maximum(share, h / (1 - time + h / 2))
    whole = w * (1 / share)
    ricci = process.curvature.white_ricci(x, whole)
    return w * _focusing(whole, ricci, geometry.dim, variance * (1 - share) / share, 0.5)


def _rough_log(
    process: Dynamics, x: Tensor, y: Tensor
) -> list[tuple[Geometry, slice, Tensor, Any]]:
    """For each factor of the space: its components, a white guess at Log, and its arc's angle."""
    whole = [(process.nearby, slice(None), slice(None))]
    parts = []
    for nearby, p, c in process.nearby.factors or whole:
        geometry = nearby.geometry
        if type(geometry.frame) is Frame and not geometry.constrained:
            w, angle = nearby.log(x[p], y[p]), 0.0  # in a chart this is safe at any distance
        else:
            v, angle = nearby.heading(x[p], y[p])
            w = geometry.whiten(x[p], v)
        parts.append((geometry, c, w, angle))
    return parts


@recipe
def rough_log(process: Dynamics, inputs: Inputs) -> Outputs:
    x, y = inputs("x", process.geometry.size), inputs("y", process.geometry.size)
    return {"white": np.concatenate([w for _, _, w, _ in _rough_log(process, x, y)])}


def _arc(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> Tensor:
    """Along the circular arc to the aim, slowed where going round the other way competes."""
    parts = _rough_log(process, x, inputs("node", process.geometry.size))
    w = np.concatenate([w for _, _, w, _ in parts])
    ricci, to_go = process.curvature.white_ricci(x, w), variance * (1 - share) / (share + 1e-30)
    for geometry, c, _, angle in parts:
        half_turns = minimum(angle * (2 / math.pi), 0.999) + 1e-3
        most = 0.5 if is_zero(angle) else minimum(half_turns**2, 0.9999)
        factor = _focusing(w[c], ricci[c], geometry.dim, to_go, most)
        if not is_zero(angle):
            # The log odds of the two ways round a circle, squashed like a tanh.
            odds = dot(w[c], w[c]) * (1 - half_turns) / (half_turns**2 * (to_go + TINY))
            odds = minimum(odds + 1e3 * maximum(0.05 - half_turns, 0.0), 1e6)
            factor *= odds / sqrt(sqrt(1 + odds**2 + odds**4))
        w[c] = w[c] * factor
    return w * share


def _against(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> Tensor:
    """The arc, with the drift cancelled. A bridge hardly feels a drift that is a gradient."""
    _, time, back = inputs("clock", 3) * inputs("t")
    drift = process.geometry.whiten(x, process.drift(x, inputs("start") + time))
    return _arc(process, inputs, x, variance, share) - drift * (back * (1 - share))


def _chord(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> Tensor:
    """Delyon and Hu's pull, (y − x) / (T − t)."""
    geometry = process.geometry
    chord = geometry.frame.far_chord(x, inputs("node", geometry.size))[0]
    return geometry.whiten(x, geometry.tangent(x, chord)) * share


_PULLS = {"route": _route, "arc": _arc, "against": _against, "chord": _chord}


def _linear(
    process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, draws: Tensor
) -> tuple[Tensor, Any]:
    """Noise conditioned on the auxiliary process's density, exp(pull·x − ½ xᵀ gain x)."""
    geometry, size = process.geometry, process.geometry.size
    plain = [geometry.tangent(x, geometry.unwhiten(x, axis)) for axis in geometry.axes]
    rates = tensor([geometry.frame.velocity(x, v) for v in plain]) * sqrt(variance)
    gain = inputs("gain", size, size)
    precision = Factored(identity(len(rates)) + rates @ gain @ rates.T)
    mean = precision.solve(rates @ (inputs("pull", size) - gain @ x))
    spread = geometry.white_tangent(x, precision.unwhiten(draws))
    return mean + spread, precision.log_determinant() / 2


@recipe
def guided_step(process: Dynamics, inputs: Inputs, guide: str, reach: Reach) -> Outputs:
    """One guided step. `ratio` adds up the log of the guide's density over the process's."""
    geometry = process.geometry
    x, given = inputs("x", geometry.size), inputs("draws", geometry.components)
    h, time, back = inputs("clock", 3) * inputs("t")
    variance = process.speed * h
    draws = geometry.white_tangent(x, given)
    if guide == "linear":
        noise, narrowing = _linear(process, inputs, x, variance, draws)
    else:
        share = inputs("share")
        pull = _PULLS[guide](process, inputs, x, variance, share)
        noise = pull * (1 / sqrt(variance)) + draws * sqrt(1 - share)
        narrowing = 0.0  # the same in every lane, so the engine adds it
    moved = process.nearby.exp(x, step_vector(process, x, noise, variance))[0]
    outputs = {
        "x": process.flow(moved, inputs("start") + time, back)[0],
        "ratio": inputs("ratio") + (dot(noise, noise) - dot(draws, draws)) / 2 + narrowing,
        "before": x,
        "noise": noise,
    }
    if reach:
        outputs["alive"] = inputs("alive") * survival(process, x, moved, h, reach)[0]
    return outputs


@recipe
def guide_density(process: Dynamics, inputs: Inputs, guide: str) -> Outputs:
    """The same `ratio`, for a step that some other guide has taken."""
    x, noise = inputs("x", process.geometry.size), inputs("noise", process.geometry.components)
    variance, share = process.speed * inputs("clock", 3)[0] * inputs("t"), inputs("share")
    miss = noise - _PULLS[guide](process, inputs, x, variance, share) * (1 / sqrt(variance))
    return {"ratio": inputs("ratio") + (dot(noise, noise) - dot(miss, miss) / (1 - share)) / 2}


@recipe
def arrival(process: Dynamics, inputs: Inputs, reach: Reach) -> Outputs:
    """The log density of the last step, from the short-time expansion of the heat kernel."""
    geometry, curvature = process.geometry, process.curvature
    x, y = inputs("x", geometry.size), inputs("y", geometry.size)
    h, time, back = inputs("clock", 3) * inputs("t")
    variance, time = process.speed * h, inputs("start") + time
    before = process.flow(y, time + back, -back)[0]
    squared, turning = process.nearby.separation(x, before)
    chord = geometry.frame.chord(x, before)
    value = -geometry.dim / 2 * log(2 * math.pi * variance) - squared / (2 * variance)
    for end in (x, before):
        w = with_length(geometry.whiten(end, geometry.tangent(end, chord)), squared)
        value += (dot(w, curvature.white_ricci(end, w)) + variance * curvature.scalar(end)) / 24
    value -= back * (process.divergence(before, time) + process.divergence(y, time + back)) / 2
    if any(reach):
        value += log(survival(process, x, before, h, reach)[0])
    return {"value": value + process.volume_ratio(y), "turning": turning}


@recipe
def roughness(process: Dynamics, inputs: Inputs) -> Outputs:
    """Sizes at x, along the white direction w, of what bends paths of least action."""
    geometry, time = process.geometry, inputs("time")
    x = inputs("x", geometry.size)
    w = with_length(geometry.white_tangent(x, inputs("w", geometry.components)), 1.0)
    v, drift = geometry.unwhiten(x, w), process.drift(x, time)
    ricci = process.curvature.white_ricci(x, w)
    slope = geometry.along(lambda z: process.drift(z, time), x, [v])[0]
    bend, turn = geometry.bend(x, v), absolute(geometry.frame.turn(v))
    # A chart's own bending can be mere distortion. That of a surface or a group can close a loop.
    real = (
        bend
        if not is_zero(turn) or not is_zero(geometry.frame.bracket(v, bend))
        else bend - geometry.tangent(x, bend)
    )
    return {
        "ricci": sqrt(dot(ricci, ricci)),
        "focusing": dot(w, ricci),
        "scalar": process.curvature.scalar(x),
        "bending": geometry.squared_norm(x, bend) + turn,
        "looping": geometry.squared_norm(x, real) + turn,
        "push": sqrt(geometry.squared_norm(x, drift)),
        "stretch": sqrt(geometry.squared_norm(x, slope + geometry.connection(x, v, drift))),
    }
