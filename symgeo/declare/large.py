"""Manifolds and processes that run on batched linear algebra, and derive programs only if asked."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator
from symgeo.batched.process import Brownian
from symgeo.declare import reading
from symgeo.declare.base import Declared
from symgeo.declare.manifold import Manifold
from symgeo.declare.processes import BrownianMotion, Diffusion
from symgeo.engines.large import maps
from symgeo.engines.large.routing import Unserved
from symgeo.errors import TooLargeError
from symgeo.geometry.declarations import Model, Space, free_symbols
from symgeo.kernels.kernels import Kernels
from symgeo.kernels.layout import Layout
from symgeo.results.by_parameter import ByParameter

SERVED = (
    "Brownian motion at a constant scale, in simulate, log_density, bridge, guided_proposals, "
    "diffusion_mean and fit, and for geodesics and frechet_mean"
)


class Large(Declared):
    """The engines for large manifolds use `batched`. All else goes to the declaration `in_full`."""

    batched: Brownian
    manifold: Any

    def _in_full(self) -> Declared:
        raise NotImplementedError

    @cached_property
    def in_full(self) -> Any:
        if self.batched.programs == "none":
            raise TooLargeError(
                f"{self.manifold.name} of dimension {self.dim} has no scalar programs, which "
                "formulas, exports, drifts, reflection, products, hidden states, posteriors and "
                f"likelihood surfaces need. It serves for {SERVED}."
            )
        return self._in_full()

    @property
    def kernels(self) -> Kernels:  # type: ignore[override]
        return self.in_full.kernels

    @property
    def params(self) -> dict[sp.Symbol, float]:
        return ByParameter(zip(self.batched.symbols, self.batched.values, strict=True))

    @property
    def dim(self) -> int:
        return self.batched.geometry.dim

    @property
    def point_shape(self) -> tuple[int, ...]:
        return self.batched.geometry.point_shape

    @property
    def noise_size(self) -> int:
        return self.dim

    @property
    def coords(self) -> Any:
        flat = self.manifold.flat_kernels
        symbols, points = flat.model.space.coords, flat.layout.points
        if len(points.shape) == 2:
            return sp.ImmutableMatrix(*points.shape, [symbols[i] for i in points.entries])
        return symbols

    def with_params(self, params: Any) -> Self:
        values = self.params | reading.parameter_values(params, self.params)
        other = copy.copy(self)
        other.batched = self.batched.at(list(values.values()))
        if other.__dict__.pop("in_full", None) is not None:
            other.in_full = self.in_full.with_params(params)
        if self.manifold is not self:
            other.manifold = self.manifold.with_params({s: values[s] for s in self.manifold.params})
        return other

    def _repr_latex_(self) -> Any:
        return super()._repr_latex_() if self.batched.programs == "cheap" else None


class LargeManifold(Large, Manifold):
    def _arrangement(self) -> tuple[tuple[sp.Symbol, ...], Layout]:
        """The coordinates, and how points and vectors hold them."""
        raise NotImplementedError

    @cached_property
    def flat_kernels(self) -> Kernels:
        """The space that the points' entries lie in, by which they are read, tabled and drawn."""
        symbols, layout = self._arrangement()
        return Kernels(Model(Space(symbols)), layout, [])

    def process_class(self, kind: type, args: Any, options: Any) -> type:
        return _class_for(self, kind, args, options)

    def _by_matrices(
        self, function: Callable[..., Array], *arguments: Any, **options: Any
    ) -> Array:
        def process(backend: str = "auto", workers: Workers = None, rng: Any = None) -> Brownian:
            if rng is not None:
                generator(rng)
            return self.batched.using(backend, workers)

        try:
            with np.errstate(all="ignore"):
                return function(process(**options), *arguments)
        except Unserved:
            return getattr(self.in_full, function.__name__)(*arguments, **options)

    def project(self, points: Any) -> Array:
        return self._by_matrices(maps.project, points)

    def exp(self, x: Any, v: Any, **options: Any) -> Array:
        return self._by_matrices(maps.exp, x, v, **options)

    def log(self, x: Any, y: Any, **options: Any) -> Array:
        return self._by_matrices(maps.log, x, y, **options)

    def distance(self, x: Any, y: Any, **options: Any) -> Array:
        return self._by_matrices(maps.distance, x, y, **options)

    def geodesic(self, x: Any, y: Any, times: Any, **options: Any) -> Array:
        return self._by_matrices(maps.geodesic, x, y, times, **options)

    def transport(self, x: Any, y: Any, v: Any, **options: Any) -> Array:
        return self._by_matrices(maps.transport, x, y, v, **options)

    def components(self, x: Any, frame: Any, vectors: Any) -> Array:
        """Tangent vectors at the point x, in an orthonormal frame there."""
        return self._by_matrices(maps.in_frame, x, frame, vectors)


def _scaled(M: LargeManifold, scale: Any, params: Any) -> Brownian:
    """Brownian motion on M, at a scale that may hold parameters of its own."""
    scale = reading.expression(scale, "scale")
    own = reading.parameters(params, scale)
    reading.distinct_names((*M.flat_kernels.model.space.coords, *M.params, *own))
    symbols, values = (*M.params, *own), (*M.params.values(), *own.values())
    return replace(M.batched, symbols=symbols, values=values, scale=reading.resolve(scale, symbols))


class LargeDiffusion(Large, Diffusion):
    def __init__(self, *args: Any, **options: Any) -> None:
        given = _given(type(self).__bases__[-1], args, options)
        self.manifold = given["M"]
        self.batched = _scaled(self.manifold, given.get("scale", 1), given.get("params"))

    def _in_full(self) -> Diffusion:
        own = {s: value for s, value in self.params.items() if s not in self.manifold.params}
        return Diffusion(self.manifold.in_full, scale=self.batched.scale, params=own)

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Large")


class LargeBrownianMotion(LargeDiffusion, BrownianMotion):
    pass


def _given(kind: type, args: Any, options: Any) -> dict[str, Any]:
    """The arguments that are not their defaults."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
    bound = inspect.Signature(parameters).bind(*args, **options).arguments
    plain = (str, int, type(None))
    return {
        p.name: bound[p.name]
        for p in parameters
        if p.name in bound and not (isinstance(bound[p.name], plain) and bound[p.name] == p.default)
    }


def _class_for(M: LargeManifold, kind: type, args: Any, options: Any) -> type:
    """The class that serves this declaration: a large one, if it is scaled Brownian motion."""
    large = {Diffusion: LargeDiffusion, BrownianMotion: LargeBrownianMotion}.get(kind)
    if large is None:
        return kind
    given = _given(kind, args, options)
    names = {symbol.name for symbol in free_symbols(given.get("scale"))}
    varies = names & {symbol.name for symbol in M.flat_kernels.model.space.coords}
    unset = isinstance(params := given.get("params"), dict) and any(
        v is None for v in params.values()
    )
    undefined = isinstance(scale := given.get("scale"), sp.Basic) and scale.has(AppliedUndef)
    return (
        kind if given.keys() - {"M", "scale", "params"} or varies or unset or undefined else large
    )
