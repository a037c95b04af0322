"""A process as ½·speed·Δ + D in the metric that its noise induces (Said and Manton, Theorem 1)."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symgeo.errors import SymgeoError
from symgeo.geometry.compact import induced_metric
from symgeo.geometry.curvature import Curvature
from symgeo.geometry.declarations import Model, Space, substitute
from symgeo.geometry.frames import Frame, GroupFrame, JoinedFrame
from symgeo.geometry.nearby import Nearby
from symgeo.geometry.polar import is_guard
from symgeo.geometry.riemannian import Field, Geometry, UniformCurvature, block_diagonal
from symgeo.program.calculus import traced
from symgeo.program.functions import absolute
from symgeo.program.graph import Tensor, tensor, zeros
from symgeo.program.linalg import Factored, dot
from symgeo.program.lowering import lower
from symgeo.program.program import Inputs

# Gives a space's curvature if that is uniform, and a point if a model's noise is isotropic.
CurvatureSurvey = Callable[[Space | Model], Any]


class Dynamics:
    """Everything that recipes build programs from. It lives for one derivation."""

    def __init__(self, model: Model, inputs: Inputs, survey: CurvatureSurvey) -> None:
        self.model, self._survey = model, survey
        self.params = inputs("params", len(model.params), shared=True)
        self.declared = self._geometry(model.space)
        self.geometry = self.declared
        self.speed: Any = 1.0
        self.variance: Any = None  # the noise's, where it is the same everywhere and every way
        if model.has_own_metric:
            self.geometry = self._induced_geometry()
        else:
            self.speed = self.evaluate(model.scale, zeros(self.declared.size)) ** 2
        self.curvature = Curvature(self.geometry)
        self.declared_curvature = Curvature(self.declared)
        self.nearby = Nearby(self.geometry)

    def evaluate(self, exprs: Any, x: Tensor, time: Any = 0.0, space: Space | None = None) -> Any:
        """SymPy expressions in the model's symbols, at the point x."""
        symbols = (*(space or self.model.space).coords, *self.model.params, self.model.time)
        return lower(exprs, dict(zip(symbols, (*x, *self.params, time), strict=True)))[()]

    def unguarded(self) -> Dynamics:
        """The same process, without the jumps by a hair that keep its formulas off their poles."""
        parts = self.model.space.parts
        formulas = [(part.metric or (), part.embedding or ()) for part in parts]
        formulas += [(self.model.drift or (), self.model.fields)]
        signs = sp.Tuple(*formulas, self.model.scale, self.model.potential or 0).atoms(sp.sign)
        if not (guards := {sign: sp.S.NegativeOne for sign in signs if is_guard(sign)}):
            return self
        other = copy.copy(self)
        other.model, other.__dict__["_traced"] = substitute(self.model, guards), {}
        other.declared = other._geometry(other.model.space)
        return other

    def field(self, exprs: Any, time: Any = 0.0, space: Space | None = None) -> Field:
        return lambda x: self.evaluate(exprs, x, time, space)

    def _geometry(self, space: Space) -> Geometry:
        if space.factors:
            return _product([self._geometry(factor) for factor in space.factors])
        frame = Frame(len(space.coords))
        if space.basis:
            frame = GroupFrame(np.array(space.basis, dtype=float), space.side)
        metric = induced_metric(space.coords, space.embedding) if space.embedding else space.metric
        return Geometry(
            frame,
            space.dim,
            None if metric is None else self.field(metric, space=space),
            self.field(space.equations, space=space) if space.equations else None,
            functools.cache(lambda: self._survey(space)),
        )

    def _induced_geometry(self) -> Geometry:
        declared, point = self.declared, self._survey(self.model)
        if point is None:
            return declared.with_metric(self._induced_metric)
        x = tensor(point)
        variance = sum(declared.squared_norm(x, field) for field in self.fields(x)) / declared.dim
        if isinstance(variance, float) and abs(variance - 1) < 1e-9:
            self.variance = 1.0
            return declared
        self.variance = variance

        def uniform() -> UniformCurvature | None:
            found = self._survey(self.model.space)
            if found is None:
                return None
            ricci = None if found.ricci is None else tensor(found.ricci)[()] * variance
            return UniformCurvature(found.scalar * variance, ricci)

        scaled = declared.with_metric(lambda z: declared.metric(z) * (1 / variance))
        scaled.uniform = uniform
        return scaled

    def _induced_metric(self, x: Tensor) -> Tensor:
        if self.model.form == "intrinsic":
            return self.declared.metric(x) * (1 / self.evaluate(self.model.scale, x) ** 2)
        fields = self.fields(x)
        inverse = fields.T @ fields
        if self.declared.constrained:
            # Any length will do for the normals. This one keeps the matrix well conditioned.
            vectors, gram = self.declared.normal_system(x)
            inverse = inverse + vectors.T @ gram.solve(vectors) * (
                np.trace(inverse) / self.model.space.dim
            )
        return Factored(inverse).inverse()

    @traced
    def noise(self, x: Tensor, draws: Tensor) -> Tensor:
        """Σ Vᵣ ξᵣ, a plain vector."""
        declared = self.declared
        if self.model.form == "intrinsic":
            unit = declared.tangent(x, declared.unwhiten(x, draws))
            return unit * self.evaluate(self.model.scale, x)
        return draws @ self.evaluate(self.model.fields, x)

    def white_noise(self, x: Tensor, draws: Tensor) -> Tensor:
        """The same noise as a white vector, which is standard normal on the tangent space."""
        if self.model.form == "intrinsic":
            return self.declared.white_tangent(x, draws)
        return self.geometry.whiten(x, self.noise(x, draws))

    def fields(self, x: Tensor) -> Tensor:
        """The noise fields Vᵣ, one in each row."""
        return tensor([self.noise(x, row) for row in np.eye(self.model.noise_size)])

    def diffusion_matrix(self, x: Tensor) -> Tensor:
        if self.model.form == "intrinsic":
            return self.declared.cometric(x) * self.evaluate(self.model.scale, x) ** 2
        return self.fields(x).T @ self.fields(x)

    @traced
    def ito_correction(self, x: Tensor) -> Tensor:
        """½ Σ (Vᵣ·∇)Vᵣ."""
        in_flat_space = self.declared.orthonormal and type(self.declared.frame) is Frame
        if in_flat_space and not self.model.has_own_metric:
            return self.curvature.brownian_drift(x) * self.speed
        total = zeros(self.declared.components)
        for row in np.eye(self.model.noise_size):
            field = functools.partial(lambda draws, z: self.noise(z, draws), row)
            total += self.declared.along(field, x, [field(x)])[0]
        return total * 0.5

    def given_drift(self, x: Tensor, time: Any) -> Tensor:
        """The declared drift, with the potential's part."""
        model = self.model
        drift = zeros(self.declared.components)
        if model.drift is not None:
            drift = self.evaluate(model.drift, x, time)
        if model.potential is not None:
            drift = drift - self.declared.grad(self.field(model.potential, time), x)
        return drift

    @traced
    def ito_drift(self, x: Tensor, time: Any) -> Tensor:
        drift = self.given_drift(x, time)
        if self.model.form == "intrinsic":
            scale = self.evaluate(self.model.scale, x)
            return drift + self.declared_curvature.brownian_drift(x) * scale**2
        return drift if self.model.form == "ito" else drift + self.ito_correction(x)

    def ito_increment(self, x: Tensor, time: Any, h: Any, draws: Tensor) -> Tensor:
        """The Itô drift for a time h, and the noise from `draws` of variance h."""
        if self.model.form != "intrinsic":
            return self.ito_drift(x, time) * h + self.noise(x, draws)
        scale = self.evaluate(self.model.scale, x)
        brownian = self.declared_curvature.brownian_increment(x, draws * scale, h * scale**2)
        return self.given_drift(x, time) * h + brownian

    @traced
    def stratonovich_drift(self, x: Tensor, time: Any) -> Tensor:
        if self.model.form == "stratonovich":
            return self.given_drift(x, time)
        return self.ito_drift(x, time) - self.ito_correction(x)

    @traced
    def drift(self, x: Tensor, time: Any) -> Tensor:
        """D: what the generator has beyond the Laplacian of the induced metric."""
        if not self.model.has_own_metric:
            return self.geometry.tangent(x, self.given_drift(x, time))
        if self.variance is None:
            brownian = self.curvature.brownian_drift(x)
        else:
            brownian = self.declared_curvature.brownian_drift(x) * self.variance
        return self.geometry.tangent(x, self.ito_drift(x, time) - brownian)

    @traced
    def divergence(self, x: Tensor, time: Any) -> Any:
        if not self.model.has_drift:
            return 0.0
        return self.geometry.div(lambda z: self.drift(z, time), x)

    def flow(self, x: Tensor, time: Any, duration: Any) -> tuple[Tensor, Any]:
        """One Runge-Kutta step along D, and the squared rate at which D changes on the way."""
        if not self.model.has_drift:
            return x, 0.0
        frame = self.geometry.frame
        slopes = [self.drift(x, time)]
        for fraction in (0.5, 0.5, 1.0):
            shift = slopes[-1] * (duration * fraction)
            slope = self.drift(frame.move(x, shift, 2), time + duration * fraction)
            # On a group these are Munthe-Kaas's corrections.
            twist = frame.bracket(shift, slope)
            slopes.append(slope + twist * 0.5 + frame.bracket(shift, twist) * (1 / 12))
        first, second, third, fourth = slopes
        shift = (first + (second + third) * 2.0 + fourth) * (duration / 6)
        sizes = [self.geometry.squared_norm(x, v) for v in (third - second, second - first)]
        # Differences as small as rounding, or far below the noise, say nothing about the rate.
        floor = 1e-4 * self.geometry.squared_norm(x, first) + 1e-100
        floor += 1e-8 * self.speed / (absolute(duration) + 1e-100)
        change = 4 * sizes[0] / (sizes[1] + floor)
        return self.geometry.restore(frame.move(x, shift), 1), change

    def volume_ratio(self, x: Tensor) -> Any:
        """What turns a log density in the induced volume into one in the declared volume."""
        return self.geometry.log_volume(x) - self.declared.log_volume(x)

    def generator(self, function: Field, x: Tensor, time: Any) -> Any:
        declared = self.declared
        second = declared.along(lambda z: declared.differential(function, z), x)
        first = dot(self.ito_drift(x, time), declared.differential(function, x))
        return first + dot(self.diffusion_matrix(x), second) / 2

    def margins(self, x: Tensor) -> Tensor:
        """A function for each edge of the domain, positive inside it."""
        return self.evaluate([margin(edge) for edge in self.model.space.edges], x)


def margin(condition: Any) -> Any:
    """An expression that is positive where `condition` holds."""
    if isinstance(condition, (sp.And, sp.Or)):
        combine = sp.Min if isinstance(condition, sp.And) else sp.Max
        return combine(*map(margin, condition.args), evaluate=False)
    if isinstance(condition, (sp.Gt, sp.Ge, sp.Lt, sp.Le)):
        held = condition.atoms(sp.UnevaluatedExpr)  # symbols that SymPy knows the sign of
        return (condition.gts - condition.lts).xreplace({h: h.args[0] for h in held})
    if isinstance(condition, sp.Ne):
        return sp.Abs(condition.lhs - condition.rhs, evaluate=False)
    raise SymgeoError(
        f"the domain must be made of inequalities joined by & and |, but has {condition}. "
        "Declare equations with LevelSet."
    )


def _product(factors: list[Geometry]) -> Geometry:
    frame = JoinedFrame([factor.frame for factor in factors])
    parts = [(factor, part[1]) for factor, part in zip(factors, frame.parts, strict=True)]

    def metric(x: Tensor) -> Tensor:
        return block_diagonal([factor.metric(x[span]) for factor, span in parts])

    def constraints(x: Tensor) -> Tensor:
        return np.concatenate([factor.constraints(x[span]) for factor, span in parts])

    return Geometry(
        frame,
        sum(factor.dim for factor in factors),
        None if all(factor.orthonormal for factor in factors) else metric,
        constraints if any(factor.constrained for factor in factors) else None,
        factors=factors,
    )
