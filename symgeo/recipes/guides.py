"""The guides. Each shifts and narrows the Gaussian noise that drives the simulation's own step.

A guide states the tables that it needs, which have a row for each step, and its source.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.frames import Frame
from symgeo.geometry.nearby import TINY, with_length
from symgeo.geometry.riemannian import Geometry
from symgeo.program.functions import absolute, exp, less, maximum, minimum, sqrt, where
from symgeo.program.graph import Tensor, identity, is_zero, tensor
from symgeo.program.linalg import LDL, dot, symmetric
from symgeo.program.program import Inputs
from symgeo.recipes.geodesics import approximate_log, approximate_log_by_factor

Attainable = tuple[float, ...]
# Past this dimension, to factorise a step's covariance costs more than the rest of the step.
_MOST_SHAPED = 10


class GuidedStep:
    """What a guide knows of a step: its start x, its variance, and the program's other inputs."""

    def __init__(self, process: Dynamics, inputs: Inputs, attainable: Attainable) -> None:
        self.process, self.inputs, self.attainable = process, inputs, attainable
        self.x, self.geometry = inputs("x", process.declared.size), process.elliptic.geometry
        self.variance = process.elliptic.diffusivity * (inputs("clock", 3)[0] * inputs("t"))


class Guide(abc.ABC):
    tables: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def propose(self, step: GuidedStep, draws: Tensor) -> tuple[Tensor, Any, Any]:
        """The guided noise, its squared Mahalanobis length, and its geometric mean variance."""

    def score(self, step: GuidedStep, noise: Tensor) -> tuple[Any, Any]:
        """The last two of those for given noise. Only the members of a mixture need this."""
        raise NotImplementedError


class _Stretch(NamedTuple):
    """Deviations that are `factor`^dim times as long along the axis as across it, in one volume."""

    axis: Tensor
    factor: Any
    dim: int

    def unwhiten(self, v: Tensor, sign: int = 1) -> Tensor:
        along = dot(self.axis, v) / (dot(self.axis, self.axis) + TINY)
        return (
            v + self.axis * (along * (self.factor ** (sign * self.dim) - 1))
        ) * self.factor**-sign

    def whiten(self, v: Tensor) -> Tensor:
        return self.unwhiten(v, -1)


class Aim(NamedTuple):
    mean: Tensor  # of the step, in an orthonormal frame: the guiding drift times the step
    narrowing: Any  # one less the ratio of the step's variance to the process's own
    shape: _Stretch | LDL | None = None  # of the precision, with a unit determinant


class _Isotropic(Guide):
    """ξ ~ N(mean/√h, (1 − narrowing)·I), unless the aim gives it another shape.

    A Brownian bridge has narrowing = h / (time to go).
    """

    tables: ClassVar[tuple[str, ...]] = ("nodes", "narrowing")

    @abc.abstractmethod
    def free_aim(self, step: GuidedStep, narrowing: Any) -> Aim:
        """The aim with no regard for the boundary."""

    def aim(self, step: GuidedStep) -> Aim:
        aim = self.free_aim(step, step.inputs("narrowing"))
        return _repelled(step, aim) if any(step.attainable) else aim

    def propose(self, step: GuidedStep, draws: Tensor) -> tuple[Tensor, Any, Any]:
        mean, narrowing, shape = self.aim(step)
        draws = step.geometry.orthonormal_tangent(step.x, draws)
        spread = (shape.unwhiten(draws) if shape else draws) * sqrt(1 - narrowing)
        return mean * (1 / sqrt(step.variance)) + spread, dot(draws, draws), 1 - narrowing

    def score(self, step: GuidedStep, noise: Tensor) -> tuple[Any, Any]:
        mean, narrowing, shape = self.aim(step)
        miss = noise - mean * (1 / sqrt(step.variance))
        miss = shape.whiten(miss) if shape else miss
        return dot(miss, miss) / (1 - narrowing), 1 - narrowing


class ActionGuide(_Isotropic):
    """Linear feedback about a minimum-action path z: mean = offset + gain·Log_z(x).

    The tables come from a Riccati sweep along z. So this is the guided proposal of Schauer, van der
    Meulen and van Zanten (2017), whose auxiliary process is the linearisation about z.
    """

    tables = ("nodes", "narrowing", "offset", "gain")

    def free_aim(self, step: GuidedStep, narrowing: Any) -> Aim:
        geometry, inputs, x, view = step.geometry, step.inputs, step.x, step.process.elliptic
        node, k = inputs("nodes", geometry.size), geometry.components
        if k == geometry.dim + 1 and geometry.has_identity_metric and type(geometry.frame) is Frame:
            deviation, transport = _unfolded(geometry, node, x)
        else:
            deviation = approximate_log(step.process, node, x)
            transport = functools.partial(view.nearby.transport, node, x)
        w = geometry.to_orthonormal(node, inputs("offset", k)) + inputs("gain", k, k) @ deviation
        w = transport(w)
        # Where the drift or the curvature has taken the feedback away, the whole time left counts.
        h, time, _ = inputs("clock", 3)
        memory = maximum(narrowing, h / (1 - time + h / 2))
        whole, to_go = w * (1 / memory), step.variance * (1 - memory) / memory
        ricci = view.curvature.orthonormal_ricci(x, whole)
        factor = _focusing(whole, ricci, geometry.dim, to_go, 0.5)[0]
        shaped = 1 < k == geometry.dim <= _MOST_SHAPED
        shape = _shape_of(inputs("gain", k, k), narrowing) if shaped else None
        return Aim(w * factor, _bounded(narrowing * factor, narrowing), shape)


class ArcGuide(_Isotropic):
    """mean = narrowing·c·Logₓ(z), along the circular arc to the drift's path z that ends at y.

    With c = 1 this is the Fermi bridge of Thompson (2018). The factor c slows it where geodesics
    focus, and where the other way round competes, so that it serves at the cut locus too.
    """

    def free_aim(self, step: GuidedStep, narrowing: Any) -> Aim:
        process, x = step.process, step.x
        parts = approximate_log_by_factor(process, x, step.inputs("nodes", len(x)))
        w = np.concatenate([w for _, _, w, _ in parts])
        ricci = process.elliptic.curvature.orthonormal_ricci(x, w)
        to_go, dim = step.variance * (1 - narrowing) / (narrowing + 1e-30), step.geometry.dim
        feedback = along = 0.0
        for geometry, c, _, angle in parts:
            half_turns = minimum(angle * (2 / math.pi), 0.999) + 1e-3
            most = 0.5 if is_zero(angle) else minimum(half_turns**2, 0.9999)
            factor, firmness = _focusing(w[c], ricci[c], geometry.dim, to_go, most)
            if not is_zero(angle):
                factor *= _preference(dot(w[c], w[c]), half_turns, to_go)
            w[c] = w[c] * factor
            feedback += factor * firmness * (geometry.dim / dim)
            along += factor * (geometry.dim / dim)
        if dim == 1 or is_zero(ricci):
            return Aim(w * narrowing, _bounded(narrowing * feedback, narrowing))
        # Focusing acts only across the way. A feedback H adds H/τ to the step's precision 1/h.
        lengthwise, across = (
            _bounded(narrowing * H / maximum(1 - narrowing * (1 - H), 0.3), narrowing)
            for H in (along, (dim * feedback - along) / (dim - 1))
        )
        stretch = 1 + (across - lengthwise) / (dim * (2 - across - lengthwise))
        return Aim(w * narrowing, 1 - (1 - across) * stretch**2, _Stretch(w, stretch, dim))


class DriftlessArcGuide(ArcGuide):
    """The arc straight to y, less the drift D: a short bridge hardly feels a gradient.

    It is Durham and Gallant's (2002) modified bridge, along geodesics.
    """

    def free_aim(self, step: GuidedStep, narrowing: Any) -> Aim:
        _, time, back = step.inputs("clock", 3) * step.inputs("t")
        drift = step.process.elliptic.drift(step.x, step.inputs("start") + time)
        cancelled = where(less(0.0, narrowing), back * (1 - narrowing), 0.0)
        aim = super().free_aim(step, narrowing)
        return aim._replace(mean=aim.mean - step.geometry.to_orthonormal(step.x, drift) * cancelled)


class ChordGuide(_Isotropic):
    """The guiding drift (y − x)/(T − t) of Delyon and Hu (2006), made tangent."""

    def free_aim(self, step: GuidedStep, narrowing: Any) -> Aim:
        geometry, x = step.geometry, step.x
        chord = geometry.frame.far_chord(x, step.inputs("nodes", geometry.size))[0]
        return Aim(geometry.to_orthonormal(x, geometry.tangent(x, chord)) * narrowing, narrowing)

    def aim(self, step: GuidedStep) -> Aim:
        return self.free_aim(step, step.inputs("narrowing"))


class AuxiliaryGuide(Guide):
    """The step conditioned on a user's linear process, whose density is ∝ exp(Fᵀx − ½ xᵀHx).

    F and H are the tables, in the declared coordinates (Corstanje 2019, §4.3).
    """

    tables = ("information_vector", "information_matrix")

    def propose(self, step: GuidedStep, draws: Tensor) -> tuple[Tensor, Any, Any]:
        geometry, x = step.geometry, step.x
        axes = [geometry.tangent(x, geometry.from_orthonormal(x, axis)) for axis in geometry.axes]
        rates = tensor([geometry.frame.velocity(x, v) for v in axes]) * sqrt(step.variance)
        F = step.inputs("information_vector", len(x))
        H = step.inputs("information_matrix", len(x), len(x))
        precision = LDL(identity(len(rates)) + rates @ H @ rates.T)
        # The precision is 1 on the normals, so the tangent part of a whole draw has the right law.
        whole = precision.unwhiten(draws)
        spread = geometry.orthonormal_tangent(x, whole)
        surprise = dot(draws, draws) - dot(whole - spread, whole - spread)
        width = exp(-precision.log_determinant() / geometry.dim)
        return precision.solve(rates @ (F - H @ x)) + spread, surprise, width


GUIDES = (ActionGuide(), ArcGuide(), DriftlessArcGuide(), ChordGuide(), AuxiliaryGuide())
ACTION, ARC, DRIFTLESS_ARC, CHORD, AUXILIARY = range(len(GUIDES))


def _shape_of(gain: Tensor, narrowing: Any) -> LDL:
    """That of the covariance I + gain, to first order, and bounded so that it stays positive."""
    unit = identity(len(gain))
    uneven = (symmetric(gain) - unit * (np.trace(gain) / len(gain))) * (1 / (1 - narrowing))
    shape = LDL(unit - uneven * (1 / sqrt(1 + 2 * dot(uneven, uneven))))
    shape.pivots[-1] = 1 / math.prod(shape.pivots[:-1])
    return shape


def _unfolded(geometry: Geometry, z: Tensor, x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    """Guesses at Log from z to x on a hypersurface, and at transport, from the turn of its normal.

    Unlike projections they hold round a rim, so a path that crosses one late is still led on.
    """

    def turned(w: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """By the rotation that takes one unit vector to the other, for w across the first."""
        return w - (start + end) * (dot(end, w) / (1 + 1e-9 + dot(start, end)))

    here, there = (with_length(geometry.normals(point)[0], 1.0) for point in (z, x))
    middle, chord = with_length(here + there, 1.0), geometry.frame.chord(z, x)
    heading = turned(chord - middle * dot(middle, chord), middle, here)
    # An arc over its chord is θ / sin θ, or about 3 / (2 + cos θ).
    log = with_length(heading, dot(chord, chord)) * (3 / (2 + dot(here, middle)))
    return log, lambda w: geometry.orthonormal_tangent(x, turned(w, here, there))


def _focusing(w: Tensor, ricci: Tensor, dim: int, variance: Any, most: Any) -> tuple[Any, Any]:
    """The factors by which the focusing of geodesics weakens a guiding drift, and its feedback.

    The first comes from the gradient of the Van Vleck determinant along the Log w, in a form that
    stays positive at a conjugate point. The second is Δ(distance²) / 2·dim. `most` caps the
    squared fraction of the way to a conjugate point.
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


def _preference(squared: Any, half_turns: Any, to_go: Any) -> Any:
    """About tanh of half the log odds of the short way round a circle against the long one."""
    odds = squared * (1 - half_turns) / (half_turns**2 * (to_go + TINY))
    # An arc that is nearly straight has no other way round, however short it is.
    odds = minimum(odds + 1e3 * maximum(0.05 - half_turns, 0.0), 1e6)
    return odds / sqrt(sqrt(1 + odds**2 + odds**4))


def _bounded(narrowing: Any, flat: Any) -> Any:
    """Too narrow a step gives weights a heavy tail, and too wide a one wastes paths."""
    return minimum(maximum(narrowing, -0.3), flat + (1 - flat) * 0.25)


def _repelled(step: GuidedStep, aim: Aim) -> Aim:
    """Add Doob's drift for not being absorbed, ∇ log(1 − e⁻ᶻ), z = 2·d(x)·d(y) / (variance to go).

    That is exact at a flat boundary, by the method of images. d is the distance to it.
    """
    geometry, x, variance, (mean, narrowing, _) = step.geometry, step.x, step.variance, aim
    y, defining = step.inputs("y", len(x)), step.process.boundary.defining_functions
    h, time, _ = step.inputs("clock", 3)
    to_go = variance * (1 - time) / h
    slopes = [geometry.along(defining, point).T for point in (x, y)]
    for factor, here, there, slope, far_slope in zip(
        step.attainable, defining(x), defining(y), *slopes, strict=True
    ):
        if factor:
            inward = geometry.to_orthonormal(x, geometry.sharp(x, slope)) * (1 / factor)
            steepness = dot(inward, inward)
            far = maximum(dot(far_slope, geometry.sharp(y, far_slope)) / factor**2, steepness / 4)
            z = minimum(2 * absolute(here) * there / (to_go * sqrt(steepness * far) + TINY), 1e3)
            felt = 1 / (1 + z * (1 / 2 + z * (1 / 6 + z / 24)))  # z / (eᶻ − 1)
            # Within a step of the boundary, the drift 1/d levels off at that of a Bessel step.
            room = here * here + 0.6 * variance * steepness
            mean = mean + inward * (variance * felt / sqrt(room))
            narrowing += (
                (1 - narrowing) * felt**2 * variance * steepness / (4 * geometry.dim * room)
            )
    return aim._replace(mean=mean, narrowing=narrowing)
