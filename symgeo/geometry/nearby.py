"""Exp, Log, distance and transport over short distances, each in a fixed number of operations.

Γ(v) is the Christoffel contraction Γ(v, v). The chord from x to y is c, and its midpoint is m.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symgeo.geometry.frames import Frame
from symgeo.geometry.riemannian import Geometry
from symgeo.program.calculus import traced
from symgeo.program.functions import absolute, log, maximum, minimum, sqrt
from symgeo.program.graph import Tensor, is_zero, tensor, zeros
from symgeo.program.labels import named, stage
from symgeo.program.linalg import dot

# Added to squared lengths before dividing by them. Its cube is still a normal float.
TINY = 1e-100
_GEODESIC = (
    "The geodesic: Exp(v) moves by v − (k₁ + k₂ + k₃)/6, where k₁ = Γ(v, v) at x, and k₂ and k₃ "
    "are Γ at the middle, x + v/2 − k₁/8."
)
_PROJECTION = (
    "The projection on the equations F = 0: two of Newton's steps, x − Nᵀ(NNᵀ)⁻¹F, N = dF."
)


class Separation(NamedTuple):
    squared: Any  # the squared distance, to fourth order
    turning: Any  # the squared angle by which the geodesic turns against the chord. It
    # passes 20 only where the chord cuts through the surface.


def with_length(w: Tensor, squared_length: Any) -> Tensor:
    return w * sqrt((squared_length + TINY) / (dot(w, w) + TINY))


def runge_kutta(
    geometry: Geometry, field: Callable[[Tensor, Any], Tensor], x: Tensor, time: Any, h: Any
) -> tuple[Tensor, list[Tensor]]:
    """One Runge-Kutta-Munthe-Kaas step along a field V, and its four stages.

    They are at the shifts u = 0, hk₁/2, hk₂/2 and hk₃:

        k = V + [u, V]/2 + [u, [u, V]]/12,    x′ = move(x, h(k₁ + 2k₂ + 2k₃ + k₄)/6).

    The brackets vanish except on a group (Munthe-Kaas 1999).
    """
    frame, slopes = geometry.frame, [field(x, time)]
    for fraction in (0.5, 0.5, 1.0):
        shift = slopes[-1] * (h * fraction)
        slope = field(frame.move(x, shift, 2), time + h * fraction)
        twist = frame.bracket(shift, slope)
        slopes.append(slope + twist * 0.5 + frame.bracket(shift, twist) * (1 / 12))
    shift = (slopes[0] + (slopes[1] + slopes[2]) * 2.0 + slopes[3]) * (h / 6)
    for number, slope in enumerate(slopes, 1):
        named(slope, f"k{number}")
    stage("The drift's flow, by Runge and Kutta: h(k₁ + 2k₂ + 2k₃ + k₄)/6.", shift, "drifted")
    return stage("Its end.", geometry.project(frame.move(x, shift), 1), "flowed"), slopes


class Nearby:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.factors = [(Nearby(f), p, c) for f, p, c in geometry.factors]

    def exp(self, x: Tensor, v: Tensor) -> tuple[Tensor, Any]:
        """Exp by one Runge-Kutta-Nyström step, and its squared local error relative to |v|².

            k₁ = Γ(v) at x,    k₂ = Γ(v − k₁/2) and k₃ = Γ(v − k₂/2) at x + v/2 − k₁/8,
            Exp(v) = x + v − (k₁ + k₂ + k₃)/6.

        The end point of that fourth-order method (Hairer, Nørsett and Wanner 1993) needs the
        connection at two points only. A group adds a bracket, and constraints a projection.
        """
        geometry, frame = self.geometry, self.geometry.frame
        first = geometry.christoffel_contraction(x, v)
        middle = frame.move(x, v * 0.5 - first * 0.125, 2)
        second = geometry.christoffel_contraction(middle, v - first * 0.5)
        third = geometry.christoffel_contraction(middle, v - second * 0.5)
        shift = v - (first + second + third) * (1 / 6) - frame.bracket(v, second + third) * (1 / 24)
        for values, stem in ((first, "k1"), (middle, "middle"), (second, "k2"), (third, "k3")):
            named(values, stem)
        stage(_GEODESIC, named(shift, "shift", firmly=False))
        end = stage("Its end.", frame.move(x, shift), "end")
        length = geometry.squared_norm(x, v) + TINY
        turning = geometry.squared_norm(x, first) / length
        error = geometry.squared_norm(x, geometry.tangent(middle, third - second)) / (36 * length)
        projected = end
        if geometry.constrained:
            projected = named(geometry.project(end, 1), "nearer")
            error += geometry.squared_norm(x, frame.chord(end, projected)) / length
            projected = stage(_PROJECTION, geometry.project(projected, 1), "projected")
        # The second term catches steps so wild that the stages agree by chance.
        return projected, error + ((turning + absolute(frame.turn(v))) / 8) ** 4

    def retract(self, x: Tensor, w: Tensor) -> Tensor:
        """Exp to second order, x + v − Γ(v)/2, from the orthonormal components w of v."""
        v = self.geometry.tangent(x, self.geometry.from_orthonormal(x, w))
        return self.geometry.frame.move(x, v - self.geometry.christoffel_contraction(x, v) * 0.5, 2)

    def _middle(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chord = self.geometry.frame.chord(x, y)
        return chord, self.geometry.frame.move(x, chord * 0.5, 3)

    def separation(self, x: Tensor, y: Tensor) -> Separation:
        """d² ≈ E − |Γ(c)|²/12, with Γ at m, where E is the chord's energy by Simpson's rule.

        With constraints, a factor (θ / sin θ)² turns the chord into an arc that meets it at θ.
        """
        return Separation(*self._separation(x, y))

    @traced
    def _separation(self, x: Tensor, y: Tensor) -> Tensor:
        if self.factors:
            return sum((f._separation(x[p], y[p]) for f, p, _ in self.factors), zeros(2))
        geometry = self.geometry
        chord, middle = self._middle(x, y)
        ends = geometry.squared_norm(x, chord) + geometry.squared_norm(y, chord)
        squared = geometry.squared_norm(middle, chord)
        unevenness = 0.0
        if not geometry.has_identity_metric:
            unevenness = absolute(ends / 2 - squared) / ((ends + 4 * squared) / 6 + TINY)
            squared = (ends + 4 * squared) / 6
        # Bending the chord into a geodesic saves |Γ|²/12 of its energy. The saving fades for long
        # chords, or a path of least action would take one cheap leap.
        contraction = geometry.ambient_contraction(middle, chord)
        turning = geometry.squared_norm(middle, contraction) / (squared + TINY)
        squared = squared / (1 + turning / (12 + turning * turning))
        turning = minimum(turning + unevenness + absolute(geometry.frame.turn(chord)) / 4, 20.0)
        if geometry.constrained:
            normal = 0.0
            for end, leaving in ((x, chord + contraction * 0.5), (y, chord - contraction * 0.5)):
                normal += geometry.squared_norm(end, leaving - geometry.tangent(end, leaving))
            # With s = sin²θ, the series of (θ / sin θ)², made to bar chords through the surface.
            s = normal / (2 * squared + 1e-24 * dot(x, x) + TINY)
            barrier = s * s / maximum(1 - s, 1e-6)
            # Opposite normals mean that the chord joins two sheets of a thin shape.
            for here, there in zip(geometry.normals(x), geometry.normals(y), strict=True):
                opposed = minimum(dot(here, there), 0.0)
                barrier += 1e4 * opposed**2 / (dot(here, here) * dot(there, there))
            squared *= 1 + s / 3 + barrier * (8 / 45)
            turning += 4 * s + barrier
        leap = geometry.frame.leap(x, y)
        return tensor([squared + leap, turning + 10 * leap])

    @traced
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """Log in orthonormal components: its length to fourth order, its heading to second.

        The length is that of `separation`. The heading is c, transported from m to x or, with
        constraints, the tangent part of c + Γ(c)/2.
        """
        if self.factors:
            return np.concatenate([f.log(x[p], y[p]) for f, p, _ in self.factors])
        geometry = self.geometry
        chord, middle = self._middle(x, y)
        contraction = geometry.ambient_contraction(middle, chord)
        if is_zero(contraction) and not geometry.constrained:
            return geometry.to_orthonormal(x, chord)
        if geometry.constrained:
            heading = geometry.to_orthonormal(x, geometry.tangent(x, chord + contraction * 0.5))
        else:
            heading = self._turn(middle, chord * -0.5, geometry.to_orthonormal(middle, chord))
        return with_length(heading, self.separation(x, y).squared)

    def spin(self, x: Tensor, path: Tensor, w: Tensor) -> Tensor:
        """Ωw: the rate at which parallel transport along `path` turns orthonormal components."""
        geometry = self.geometry
        v = geometry.from_orthonormal(x, w)
        stretch = geometry.along(lambda z: geometry.to_orthonormal(z, v), x, [path])[0]
        return stretch - geometry.to_orthonormal(x, geometry.ambient_connection(x, path, v))

    def _turn(self, x: Tensor, path: Tensor, w: Tensor) -> Tensor:
        return w + self.spin(x, path, w + self.spin(x, path, w) * 0.5)

    def far_log(self, x: Tensor, y: Tensor) -> Tensor:
        """A guess at Log in a chart, in orthonormal components, at any distance.

        Its length is ℓ·asinh(a)/a, where ℓ² is the product of the chord's lengths at x and at y,
        and a = ℓ|Γ(c)|/2|c|² at m. That is exact in hyperbolic space.
        """
        geometry = self.geometry
        chord, middle = self._middle(x, y)
        w = geometry.to_orthonormal(middle, chord)
        contraction = geometry.ambient_contraction(middle, chord)
        if is_zero(contraction):
            return w
        # The chord, in the geometric mean of the ends' metrics, over the radius of bending.
        straight = sqrt(geometry.squared_norm(x, chord) * geometry.squared_norm(y, chord))
        bending = straight * geometry.squared_norm(middle, contraction)
        half = sqrt(bending / (dot(w, w) ** 2 + TINY) / 4 + 1e-8)
        shortened = log(half + sqrt(1 + half * half)) / half
        return with_length(w - self.spin(middle, chord, w) * 0.5, straight * shortened**2)

    def straightened(self, x: Tensor, chord: Tensor) -> Tensor:
        """A `heading` c, turned by the metric into a guess at Log: c + Γ(c)/2 + Γ(c, Γ(c))/6.

        That is exact to second order, and to third in a group's invariant metric. The terms fade
        as c bends by more than two radians, where the series is no guide.
        """
        geometry = self.geometry
        contraction = geometry.ambient_contraction(x, chord)
        if is_zero(contraction):
            return chord
        contraction = geometry.tangent(x, contraction)
        bent, length = (geometry.squared_norm(x, v) for v in (contraction, chord))
        terms = contraction * 0.5 + geometry.ambient_connection(x, chord, contraction) * (1 / 6)
        return chord + geometry.tangent(x, terms) * (1 / (1 + bent / (4 * length + TINY)))

    @traced
    def transport(self, x: Tensor, y: Tensor, w: Tensor) -> Tensor:
        """Parallel transport of orthonormal components from x to y, to second order.

        It is (1 + Ω + Ω²/2)w, with `spin`'s Ω at m, made tangent at y and as long as w.
        """
        if self.factors:
            return np.concatenate([f.transport(x[p], y[p], w[c]) for f, p, c in self.factors])
        geometry = self.geometry
        flat = geometry.has_identity_metric and type(geometry.frame) is Frame
        if geometry.dim == geometry.components == 1 or (flat and not geometry.constrained):
            return w
        moved = w
        if not flat:
            chord, middle = self._middle(x, y)
            moved = self._turn(middle, chord, w)
        if geometry.constrained:
            # Projection shortens the part along the way by cos θ. Put most of that back.
            moved = geometry.orthonormal_tangent(y, moved)
            lost = moved - geometry.orthonormal_tangent(y, geometry.orthonormal_tangent(x, moved))
            moved = moved + (lost * 0.5 if flat else 0.0)
        return with_length(moved, dot(w, w))

    def heading(self, x: Tensor, y: Tensor) -> tuple[Tensor, Any]:
        """A guess at Log from any distance, in frame components: the circular arc through y.

        Also half the angle that the arc turns, which is π/2 where y is straight across.
        """
        geometry = self.geometry
        chord, angle = geometry.frame.far_chord(x, y)
        if not geometry.constrained:
            return chord, angle
        along = geometry.tangent(x, chord)
        rounding = 1e-24 * dot(x, x) + TINY
        tangential, whole = (geometry.squared_norm(x, v) + rounding for v in (along, chord))
        cos_squared = tangential / whole
        # θ / sin θ from cos θ: exact at 0 and π/2, and within 0.05% between.
        cosine = sqrt(cos_squared + 1e-12)
        stretch = (math.pi / 2) * (1 + 0.1025 * cosine) / (1 + 0.731803 * cosine)
        return along * (stretch / cosine), stretch * sqrt(maximum(1 - cos_squared, 0.0))
