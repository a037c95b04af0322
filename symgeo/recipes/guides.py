"""Programs for guided proposals.

A guide only shifts and narrows the white noise that drives the simulation's own step, so a
path's weight is a ratio of Gaussians, with no Jacobian.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.frames import Frame
from symgeo.geometry.nearby import TINY, with_length
from symgeo.geometry.riemannian import Geometry
from symgeo.program.calculus import Function
from symgeo.program.functions import absolute, exp, less, log, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, identity, is_zero, tensor
from symgeo.program.linalg import Factored, dot
from symgeo.program.program import Inputs
from symgeo.recipes.bounds import blind
from symgeo.recipes.points import survival
from symgeo.recipes.registry import Outputs, recipe
from symgeo.recipes.schemes import step_vector

Reach = tuple[float, ...]


class _Aim(NamedTuple):
    pull: Tensor  # the mean of the step, as a white vector
    share: Any  # the share of its variance that the step gives up


def _focusing(w: Tensor, ricci: Tensor, dim: int, variance: Any, most: Any) -> tuple[Any, Any]:
    """The factors by which the focusing of geodesics weakens a pull, and the feedback about it.

    The first comes from the gradient of the Van Vleck determinant along the Log w, in a form that
    stays positive at a conjugate point. The second is Δ(distance²) / 2·dim. `most` caps the
    squared share of the way to a conjugate point.
    """
    if is_zero(ricci):
        return 1.0, 1.0
    along = dot(w, ricci)
    near = along / (max(dim - 1, 1) * math.pi**2)
    closing, opening = minimum(maximum(near, 0.0), most), maximum(-near, 0.0)
    # (1 − α cot α) / 2α² for a geodesic that turns by α, real or imaginary, within 2%.
    spreading = along * (1 - 0.39 * closing) / (6 * (1 - closing) * sqrt(1 + 1.3 * opening))
    slowing = variance * spreading / (dot(w, w) + TINY)
    return sqrt(1 + maximum(slowing, 0.0) ** 2) - slowing, 1 - spreading * (2 / dim)


def _route(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> _Aim:
    """Linear feedback about a path of least action."""
    geometry, k = process.geometry, process.geometry.components
    node = inputs("node", geometry.size)
    deviation = np.concatenate([w for _, _, w, _ in _rough_log(process, node, x)])
    w = geometry.whiten(node, inputs("pull", k)) + inputs("gain", k, k) @ deviation
    w = process.nearby.carry(node, x, w)
    # Where the drift or the curvature has taken the feedback away, the whole time left counts.
    h, time, _ = inputs("clock", 3)
    memory = maximum(share, h / (1 - time + h / 2))
    whole = w * (1 / memory)
    ricci = process.curvature.white_ricci(x, whole)
    factor = _focusing(whole, ricci, geometry.dim, variance * (1 - memory) / memory, 0.5)[0]
    return _Aim(w * factor, _bounded(share * factor, share))


def _bounded(share: Any, flat: Any) -> Any:
    """Too narrow a step gives weights a heavy tail, and too wide a one wastes paths."""
    return minimum(maximum(share, -0.3), flat + (1 - flat) * 0.25)


def _rough_log(
    process: Dynamics, x: Tensor, y: Tensor
) -> list[tuple[Geometry, slice, Tensor, Any]]:
    """For each factor of the space: its components, a white guess at Log, and its arc's angle."""
    whole = [(process.nearby, slice(None), slice(None))]
    parts = []
    for nearby, p, c in process.nearby.factors or whole:
        geometry = nearby.geometry
        if type(geometry.frame) is Frame and not geometry.constrained:
            w, angle = nearby.far_log(x[p], y[p]), 0.0
        else:
            v, angle = nearby.heading(x[p], y[p])
            w = geometry.whiten(x[p], v)
        parts.append((geometry, c, w, angle))
    return parts


def rough_way(process: Dynamics, x: Tensor, y: Tensor) -> Tensor:
    """A white guess at Log, from any distance."""
    return np.concatenate([w for _, _, w, _ in _rough_log(process, x, y)])


@recipe
def rough_log(process: Dynamics, inputs: Inputs) -> Outputs:
    x, y = inputs("x", process.geometry.size), inputs("y", process.geometry.size)
    return {"white": rough_way(process, x, y)}


def _arc(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> _Aim:
    """Along the circular arc to the aim, slowed where going round the other way competes."""
    parts = _rough_log(process, x, inputs("node", process.geometry.size))
    w = np.concatenate([w for _, _, w, _ in parts])
    ricci, to_go = process.curvature.white_ricci(x, w), variance * (1 - share) / (share + 1e-30)
    feedback = 0.0
    for geometry, c, _, angle in parts:
        half_turns = minimum(angle * (2 / math.pi), 0.999) + 1e-3
        most = 0.5 if is_zero(angle) else minimum(half_turns**2, 0.9999)
        factor, firmness = _focusing(w[c], ricci[c], geometry.dim, to_go, most)
        if not is_zero(angle):
            # The log odds of the two ways round a circle, squashed like a tanh.
            odds = dot(w[c], w[c]) * (1 - half_turns) / (half_turns**2 * (to_go + TINY))
            odds = minimum(odds + 1e3 * maximum(0.05 - half_turns, 0.0), 1e6)
            factor *= odds / sqrt(sqrt(1 + odds**2 + odds**4))
        w[c] = w[c] * factor
        feedback += factor * firmness * (geometry.dim / process.geometry.dim)
    return _Aim(w * share, _bounded(share * feedback, share))


def _against(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> _Aim:
    """The arc, with the drift cancelled while it pulls. A short bridge hardly feels a gradient."""
    _, time, back = inputs("clock", 3) * inputs("t")
    drift = process.geometry.whiten(x, process.drift(x, inputs("start") + time))
    aim = _arc(process, inputs, x, variance, share)
    return _Aim(aim.pull - drift * where(less(0.0, share), back * (1 - share), 0.0), aim.share)


def _chord(process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, share: Any) -> _Aim:
    """Delyon and Hu's pull, (y − x) / (T − t)."""
    geometry = process.geometry
    chord = geometry.frame.far_chord(x, inputs("node", geometry.size))[0]
    return _Aim(geometry.whiten(x, geometry.tangent(x, chord)) * share, share)


_PULLS = {"route": _route, "arc": _arc, "against": _against, "chord": _chord}


def _aim(
    process: Dynamics, inputs: Inputs, guide: str, x: Tensor, variance: Any, reach: Reach
) -> _Aim:
    """A guide's aim, turned away from edges as the method of images has it for a flat one."""
    pull, share = _PULLS[guide](process, inputs, x, variance, inputs("share"))
    if guide == "chord" or not any(reach):
        return _Aim(pull, share)
    geometry, y = process.geometry, inputs("y", process.geometry.size)
    h, time, _ = inputs("clock", 3)
    to_go = variance * (1 - time) / h
    slopes = [geometry.along(process.margins, point).T for point in (x, y)]
    for factor, here, there, slope, far_slope in zip(
        reach, process.margins(x), process.margins(y), *slopes, strict=True
    ):
        if factor:
            inward = geometry.whiten(x, geometry.sharp(x, slope)) * (1 / factor)
            steepness = dot(inward, inward)
            far_steepness = dot(far_slope, geometry.sharp(y, far_slope)) / factor**2
            z = (
                2
                * absolute(here)
                * there
                / (to_go * sqrt(steepness * maximum(far_steepness, steepness / 4)) + TINY)
            )
            z = minimum(z, 1e3)
            felt, room = (
                1 / (1 + z * (1 / 2 + z * (1 / 6 + z / 24))),
                here * here + 0.6 * variance * steepness,
            )
            pull = pull + inward * (variance * felt / sqrt(room))
            share += (1 - share) * felt**2 * variance * steepness / (4 * geometry.dim * room)
    return _Aim(pull, share)


def _linear(
    process: Dynamics, inputs: Inputs, x: Tensor, variance: Any, draws: Tensor
) -> tuple[Tensor, Any, Any]:
    """Noise conditioned on the auxiliary process's density, exp(pull·x − ½ xᵀ gain x).

    Also its squared Mahalanobis length, and its mean variance.
    """
    geometry, size = process.geometry, process.geometry.size
    plain = [geometry.tangent(x, geometry.unwhiten(x, axis)) for axis in geometry.axes]
    rates = tensor([geometry.frame.velocity(x, v) for v in plain]) * sqrt(variance)
    gain = inputs("gain", size, size)
    precision = Factored(identity(len(rates)) + rates @ gain @ rates.T)
    mean = precision.solve(rates @ (inputs("pull", size) - gain @ x))
    # The precision is 1 on the normals, so the tangent part of a whole draw has the right law.
    whole = precision.unwhiten(draws)
    spread = geometry.white_tangent(x, whole)
    surprise = dot(draws, draws) - dot(whole - spread, whole - spread)
    return mean + spread, surprise, exp(-precision.log_determinant() / geometry.dim)


def _blinder(
    process: Dynamics, inputs: Inputs, x: Tensor, elapsed: Any, h: Any, reach: Reach
) -> Any:
    """The input `blind`, set to 1 if this step could miss a feature of the formulas."""
    if not (measure := blind(process, x, inputs("start") + elapsed, h, reach)):
        return inputs("blind")
    # The tiny cell round a switch in time is measured against the noise of the whole bridge.
    share = h / inputs("t")
    return where(
        less(measure * where(less(share, 1e-5), sqrt(share), 1.0), 1.0), inputs("blind"), 1.0
    )


@recipe
def guided_step(process: Dynamics, inputs: Inputs, guide: str, reach: Reach) -> Outputs:
    """One guided step. The guide's density over the process's is exp(ratio) / width^(dim/2)."""
    geometry = process.geometry
    x, given = inputs("x", geometry.size), inputs("draws", geometry.components)
    h, time, back = inputs("clock", 3) * inputs("t")
    variance = process.speed * h
    if guide == "linear":
        noise, surprise, width = _linear(process, inputs, x, variance, given)
    else:
        pull, share = _aim(process, inputs, guide, x, variance, reach)
        draws = geometry.white_tangent(x, given)
        surprise = dot(draws, draws)
        noise, width = pull * (1 / sqrt(variance)) + draws * sqrt(1 - share), 1 - share
    moved, error = process.nearby.exp(x, step_vector(process, x, noise, variance))
    outputs = {
        "x": process.flow(moved, inputs("start") + time, back)[0],
        "ratio": inputs("ratio") + (dot(noise, noise) - surprise) / 2,
        "width": inputs("width") * width,
        "worst": maximum(inputs("worst"), error),
        "blind": _blinder(process, inputs, x, time - h / 2, h, reach),
        "before": x,
        "noise": noise,
    }
    if reach:
        outputs["alive"] = inputs("alive") * survival(process, x, moved, h, reach)[0]
    return outputs


@recipe
def guide_density(process: Dynamics, inputs: Inputs, guide: str, reach: Reach) -> Outputs:
    """The same `ratio` and `width`, for a step that some other guide has taken."""
    x, noise = inputs("x", process.geometry.size), inputs("noise", process.geometry.components)
    variance = process.speed * inputs("clock", 3)[0] * inputs("t")
    pull, share = _aim(process, inputs, guide, x, variance, reach)
    miss = noise - pull * (1 / sqrt(variance))
    return {
        "ratio": inputs("ratio") + (dot(noise, noise) - dot(miss, miss) / (1 - share)) / 2,
        "width": inputs("width") * (1 - share),
    }


@recipe
def divergence(process: Dynamics, inputs: Inputs) -> Outputs:
    return {"value": process.divergence(inputs("x", process.geometry.size), inputs("time"))}


@recipe
def arrival(process: Dynamics, inputs: Inputs, reach: Reach, checked: bool) -> Outputs:
    """The log density of a last step without drift, from the short-time heat kernel.

    It lands on `before`, which the drift then carries to y.
    """
    geometry, curvature, h = process.geometry, process.curvature, inputs("h")
    x, before = inputs("x", geometry.size), inputs("before", geometry.size)
    variance = process.speed * h
    squared = process.nearby.separation(x, before).squared
    chord = geometry.frame.chord(x, before)
    value = -geometry.dim / 2 * log(2 * math.pi * variance) - squared / (2 * variance)
    for end in (x, before):
        w = with_length(geometry.whiten(end, geometry.tangent(end, chord)), squared)
        value += (dot(w, curvature.white_ricci(end, w)) + variance * curvature.scalar(end)) / 24
    if any(reach):
        value += log(survival(process, x, before, h, reach)[0])
    found = {"value": value + process.volume_ratio(inputs("y", geometry.size))}
    return (
        found | {"blind": _blinder(process, inputs, x, inputs("t") - h, h, reach)}
        if checked
        else found
    )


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
        "even": float(Function(process.curvature.scalar, x.shape).is_constant),
        "bending": geometry.squared_norm(x, bend) + turn,
        "looping": geometry.squared_norm(x, real) + turn,
        "push": sqrt(geometry.squared_norm(x, drift)),
        "stretch": sqrt(geometry.squared_norm(x, slope + geometry.connection(x, v, drift))),
    }
