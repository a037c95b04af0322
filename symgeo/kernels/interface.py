"""The object that engines work through."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import sympy as sp

from symgeo.backends.executable import Executable
from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers
from symgeo.errors import SymgeoError, TooLargeError
from symgeo.geometry.declarations import Model, Vector
from symgeo.geometry.units import Units, natural_units, rescale_field, rescale_model, rescale_space
from symgeo.kernels.arrays import (
    PRINTED,
    as_floats,
    as_rows,
    broadcast,
    by_name,
    check_near,
    check_symmetric,
    describe_row,
    shown,
    spread,
)
from symgeo.kernels.core import Core
from symgeo.kernels.edges import measure_bending, measure_reach, step_off_closed_edges
from symgeo.kernels.groups import onto_group
from symgeo.kernels.layout import Layout
from symgeo.kernels.probes import Probes, find_probes, switches
from symgeo.kernels.survey import find_points, programs_of

MAX_SYMMETRIES = 240

Batch = tuple[int, ...]


class Kernels(Core):
    """Kernels, with the way in and out for users' points, and the facts that engines need."""

    def __init__(self, model: Model, layout: Layout, params: Sequence[float]) -> None:
        super().__init__(programs_of(model), params)
        self.layout = layout
        self.point_shape = layout.points.shape
        self._facts: dict[str, Any] = {}  # shared with the copies that `using` makes

    def _fact(self, name: str, find: Callable[[Self], Any]) -> Any:
        if name not in self._facts:
            self._facts[name] = find(self.using("numpy", 1))
        return self._facts[name]

    def nudged(self, params: Array) -> Self:
        """The same process at nearby parameter values, for which the same facts hold."""
        other = self.using(self.backend, self.workers)
        other.params = np.array(params, dtype=np.float64)
        return other

    def brownian(self) -> Kernels:
        """Brownian motion on the declared manifold, whose geometry is the declared one."""
        model = Model(self.model.space, self.model.params)
        if model == self.model:
            return self
        plain = self._fact("brownian", lambda k: k._with_model(model))
        return plain.using(self.backend, self.workers)

    def _with_model(self, model: Model) -> Kernels:
        return Kernels(model, self.layout, list(self.params))

    @property
    def units(self) -> Units:
        """The origin and the unit in which each coordinate is of order one."""
        values = tuple(zip(self.model.params, self.params.tolist(), strict=True))
        return self._fact("units", lambda k: natural_units(k.model.space, values, k.layout.periods))

    @property
    def rescaled(self) -> Kernels:
        """The same process in its natural `units`. A level set is only moved, to keep its shape."""

        def find(kernels: Kernels) -> Kernels | None:
            space, (origin, unit) = kernels.model.space, kernels.units
            rigid = [bool(part.equations) for part in space.parts for _ in part.coords]
            units = Units(origin, tuple(np.where(rigid, 1.0, unit).tolist()))
            if units.trivial or kernels.layout.source:
                return None
            layout = kernels.layout.rescaled(space, units)
            return Kernels(rescale_model(kernels.model, units), layout, list(kernels.params))

        return self._fact("rescaled", find) or self

    @property
    def regular(self) -> Kernels:
        """The same process in well-conditioned coordinates, and where its noise has a value."""
        # These hold subclasses, which this module must not load first.
        from symgeo.kernels.cones import factor_cones
        from symgeo.kernels.lifted import lift

        def find(kernels: Kernels) -> Kernels | None:
            rescaled = kernels.rescaled.using("numpy", 1)
            bounded = rescaled._where_noise_exists() or rescaled
            found = factor_cones(bounded) or lift(bounded) or bounded
            return None if found.model is kernels.model else found

        return self._fact("regular", find) or self

    def _where_noise_exists(self) -> Kernels | None:
        """The process on a smaller domain, if its noise has no value in part of this one."""
        space, radicands = self.model.space, self.model.radicands
        if space.factors or not radicands:
            return None
        signs = self.evaluate(radicands, self.probes(tuple(map(sp.sqrt, radicands))).x)
        signs = np.nan_to_num(signs, nan=-1.0).reshape(len(radicands), 3, -1).max(axis=1) >= 0
        edges = [r >= 0 for r, sign in zip(radicands, signs, strict=True) if not sign.all()]
        if not edges or not signs.all(axis=0).any():
            return None
        domain = functools.reduce(operator.and_, edges, space.domain)
        return self._with_model(replace(self.model, space=replace(space, domain=domain)))

    @property
    def samples(self) -> Array:
        """Some points of the manifold."""
        return self._fact("samples", Kernels._find_samples)

    def _find_samples(self) -> Array:
        space, units = self.model.space, self.units
        if units.trivial:
            return find_points(space, self.model.params, self.params)
        found = find_points(rescale_space(space, units), self.model.params, self.params)
        return (found.T * units.unit + units.origin).T

    def probes(self, formulas: Any) -> Probes:
        """The points and times at which to test a claim about some formulas."""
        return find_probes(self, self.samples, self.units, formulas)

    @property
    def speed(self) -> float:
        """The generator is ½·speed·Δ + D, in the geometry that the kernels use."""
        if self.model.has_own_metric or self.model.scale == 1:
            return 1.0
        return float(self.evaluate(self.model.scale, np.zeros(self.size))[0] ** 2)

    @property
    def reach(self) -> tuple[float, ...]:
        """A number for each edge of the domain, which is zero if the process cannot reach it."""
        return self._fact("reach", lambda k: measure_reach(k, k.samples))

    @property
    def edge_bending(self) -> Array:
        """For each edge, the squared curvature of its margin in the metric of the noise."""
        return self._fact("bending", lambda k: measure_bending(k, k.samples, k.reach))

    @property
    def elliptic(self) -> bool:
        return self._fact("elliptic", Kernels._find_degenerate) is None

    def _find_degenerate(self) -> Array | None:
        """A point of some open set in which the noise has a value, but does not span.

        Between its switches the noise is analytic, so its rank there is the largest that it has at
        any point. Where it has no value, as √x has none below zero, the process does not go.
        """
        x, noise = self.samples, (self.model.scale, *self.model.fields)
        if not self.model.has_own_metric:
            return None if self.spans_tangents(x).all() else x[:, 0]
        conditions = switches(noise)
        if not conditions and self.spans_tangents(x).any():
            return None
        x = self.probes(noise).x
        signs = np.nan_to_num(np.sign(self.evaluate((sp.S.One, *conditions), x)))
        signs = signs.reshape(len(signs), 3, -1)
        clear = np.flatnonzero((signs == signs[:, :1]).all(axis=(0, 1)))
        x, pieces = (
            x[:, clear],
            np.unique(signs[:, 0, clear], axis=1, return_inverse=True)[1].ravel(),
        )
        defined = np.isfinite(self._noise_fields(x)).all(axis=(0, 1))
        sound = np.bincount(pieces, self.spans_tangents(x))[pieces] > 0
        return x[:, (defined & ~sound).argmax()] if (defined & ~sound).any() else None

    def _noise_fields(self, x: Array) -> Array:
        return self.evaluate(self.model.fields or ((self.model.scale,),), x)

    @np.errstate(all="ignore")
    def spans_tangents(self, x: Array) -> Array:
        """Whether the noise moves each point in every direction."""
        if not self.model.has_own_metric or self.noise_size < self.dim:
            return np.full(x.shape[1], self.noise_size >= self.dim and self.speed > 0)
        fields = self._noise_fields(x)
        # Each component and each field has a unit of its own, which must not decide the rank.
        for axis in (0, 1) * 2:
            fields = fields / (np.abs(fields).max(axis=axis, keepdims=True) + 1e-300)
        sizes = np.linalg.svd(np.nan_to_num(fields).T, compute_uv=False)
        return sizes[:, self.dim - 1 if self.model.fields else 0] > 1e-7 * sizes[:, 0]

    def require_elliptic(self, purpose: str) -> None:
        if not self.elliptic:
            point = self.leave(self._facts["elliptic"][:, None])[0].tolist()
            raise SymgeoError(
                f"{purpose} needs an elliptic process, but the noise does not span the tangent "
                f"space around {point}. Add noise fields, or declare a domain in which it does. As "
                "it is, the process can only be simulated."
            )

    @property
    def periods(self) -> tuple[list[int], Array, Array]:
        """The periodic coordinates, their periods, and the lower ends of their intervals."""
        indices = [index for index, _, _ in self.layout.periods]
        ends = tuple(tuple(rest) for _, *rest in self.layout.periods)
        if not ends:
            return [], np.zeros((0, 1)), np.zeros((0, 1))
        values = self._fact("periods", lambda k: k.evaluate(ends, np.zeros(k.size)))
        return indices, values[:, 0], values[:, 1]

    def wrap(self, x: Array) -> Array:
        indices, periods, lows = self.periods
        if not indices:
            return x
        angles = x[indices]
        inside = (angles >= lows) & (angles < lows + periods)
        if not inside.all():
            turned, x = np.mod(angles - lows, periods), x.copy()
            x[indices] = np.where(inside, angles, lows + np.where(turned < periods, turned, 0))
        return x

    def fold(self, x: Array) -> tuple[Array, Array]:
        """Wrapped points on the first sheet of a double cover, and the signs that vectors take."""
        x = self.wrap(x)
        signs = np.ones((self.components, x.shape[1] if self.layout.folds else 1))
        for angle, other, sign, shift in self.layout.folds:
            indices, periods, lows = self.periods
            half = periods[indices.index(angle)] / 2
            second, x = x[angle] >= lows[indices.index(angle)] + half, x.copy()
            x[angle, second] -= half
            x[other, second] = sign * x[other, second] + self.evaluate(shift, np.zeros(self.size))
            signs[self.model.space.axes.index(self.model.space.coords[other]), second] *= sign
            x = self.wrap(x)
        return x, signs

    def unwrap(self, x: Array, near: Array) -> Array:
        """The points x, moved by whole periods to lie closest to `near`."""
        indices, periods, _ = self.periods
        if indices:
            x = np.array(np.broadcast_arrays(x, near)[0])
            x[indices] -= periods * np.round((x[indices] - near[indices]) / periods)
        return x

    def orbit(self, x: Array) -> Array:
        """Each point's images under the quotient's group, as (images, size, lanes)."""
        images = [x]
        for earlier, generator in self._fact("group", Kernels._enumerate_group):
            images.append(self.evaluate(self.layout.symmetries[generator], images[earlier]))
        return np.array(images)

    def push(self, symmetry: Any, x: Array, v: Array) -> tuple[Array, Array]:
        """The images under a map of the points x, and of the plain vectors v there."""
        pushed = self("pushforward", symmetry)(x=x, v=v)
        if None not in self.model.space.axes:
            return pushed.value, pushed.rate
        k, lanes = v.shape
        axes = np.tile(np.eye(k), lanes)
        frames = self("whitening")(x=np.repeat(pushed.value, k, axis=1), v=axes).velocity
        frames = np.nan_to_num(frames.reshape(-1, lanes, k).transpose(1, 0, 2), posinf=0, neginf=0)
        return pushed.value, np.einsum("lij,jl->il", np.linalg.pinv(frames), pushed.rate)

    def orbit_of_vectors(self, x: Array, v: Array) -> Array:
        """The images of the vectors v, at each point of the `orbit` of x."""
        images = [(x, v)]
        for earlier, generator in self._fact("group", Kernels._enumerate_group):
            images.append(self.push(self.layout.symmetries[generator], *images[earlier]))
        return np.array([vectors for _, vectors in images])

    def images_near(self, x: Array, near: Array) -> tuple[Array, Array]:
        """The `orbit` of x, moved by whole periods towards `near`, and its squared chords."""
        images = np.array([self.unwrap(image, near) for image in self.orbit(x)])
        return images, (((images - near) / np.array(self.units.unit)[:, None]) ** 2).sum(axis=1)

    def nearest_images(self, x: Array, near: Array) -> Array:
        """The equivalent of each point, by periods and symmetries, that is closest to `near`."""
        images, squares = self.images_near(x, near)
        nearest = np.nan_to_num(squares).argmin(axis=0)
        return images[nearest, :, np.arange(x.shape[1])].T

    def _enumerate_group(self) -> list[tuple[int, int]]:
        """Each element but the identity, as an earlier element followed by a generator."""
        if not self.layout.symmetries:
            return []
        # Isometries that agree at a few points in general position agree everywhere.
        images, steps, unit = [self.samples[:, :4]], [], np.array(self.units.unit)[:, None]
        for earlier, image in enumerate(images):
            for generator, symmetry in enumerate(self.layout.symmetries):
                new = self.evaluate(symmetry, image)
                gaps = (np.abs(self.unwrap(new, old) - old) for old in images)
                if not any((gap <= 1e-6 * unit + 1e-14 * np.abs(new)).all() for gap in gaps):
                    images.append(new)
                    steps.append((earlier, generator))
            if len(images) > MAX_SYMMETRIES:
                raise TooLargeError(
                    f"the maps generate more than {MAX_SYMMETRIES} symmetries. The group must be "
                    "finite, with maps that are exact. For translations, declare periods."
                )
        return steps

    def enter(self, points: Any, name: str, on_edge: bool = False) -> tuple[Array, Batch]:
        """Users' points, checked and moved onto the manifold: columns, and their batch shape.

        With `on_edge`, points on an edge that the domain includes are moved just inside it.
        """
        x, batch = self.enter_ambient(points, name)
        x = self.fold(x)[0] if self.layout.folds else x
        found = self("validity")(x=x)
        if on_edge and (found.margin == 0).any():
            x = step_off_closed_edges(self, x)
            found.margin = self("validity")(x=x).margin
        for good, fault in (
            (found.margin > 0, f"is outside the domain, {self.describe_domain()}"),
            (
                np.isfinite(found.pivot) & (found.pivot > 0),
                "is where the metric is not positive definite",
            ),
        ):
            if not good.all():
                lane = int(good.argmin())
                point = self.leave(x[:, lane]).tolist()
                raise SymgeoError(f"{describe_row(name, batch, lane)}, {point}, {fault}.")
        return x, batch

    def describe_domain(self) -> str:
        text = " and ".join(map(str, (self.layout.source or self.model.space).edges))
        return text if len(text) < 200 else "where the declared inequalities hold"

    @property
    def declared(self) -> Kernels:
        """The kernels whose coordinates users' arrays are laid out in."""
        return self

    def rows(self, points: Any, name: str, finite: bool = True) -> tuple[Array, Batch]:
        """Users' points as they were given, one in each row. Tables are read by name."""
        if type(points) is np.ndarray and not points.dtype.names:
            return as_rows(points, self.point_shape, name, finite)
        declared = self.declared
        names = [declared.model.space.coords[i].name for i in declared.layout.points.entries]
        return as_rows(points, self.point_shape, name, finite, names)

    def enter_ambient(self, points: Any, name: str) -> tuple[Array, Batch]:
        """As `enter`, without the checks of the domain and of the metric."""
        rows, batch = self.rows(points, name)
        given = self.layout.points.gather(rows)
        x = self.onto_groups(self.settle(given))
        if self.layout.points.repeats:
            check_symmetric(rows, self.layout.points.entries, batch, name)
        if x is not given:
            check_near(rows, given.T, x.T, self.units, batch, name)
        return self.wrap(x.copy() if x is given else x), batch

    def onto_groups(self, x: Array) -> Array:
        parts = self.model.space.parts
        starts = itertools.accumulate((len(part.coords) for part in parts), initial=0)
        for part, start in zip(parts, starts, strict=False):
            span, order = slice(start, start + len(part.coords)), math.isqrt(len(part.coords))
            if part.basis and not part.membership:
                x = x.copy()
                found = onto_group(
                    np.array(part.basis, dtype=float), x[span].T.reshape(-1, order, order)
                )
                x[span] = found.reshape(-1, order**2).T
            elif part.rotation:
                blocks = x[span].T.reshape(-1, order, order)[:, : part.rotation, : part.rotation]
                x[:, np.linalg.det(np.nan_to_num(blocks)) < 0] = np.nan
        return x

    def leave(self, x: Array, batch: Batch | None = None) -> Array:
        """Columns (size, batch…) as users' points (batch…, point…)."""
        batch = x.shape[1:] if batch is None else batch
        return self.layout.points.scatter(
            self.fold(x.reshape(self.size, -1))[0].reshape(self.size, *batch)
        )

    def enter_vectors(
        self, vectors: Any, name: str, at: tuple[Array, Batch]
    ) -> tuple[Array, Array, Batch]:
        """Users' tangent vectors at the points that `enter` gave: both, on one batch shape."""
        v, own = self._read_vectors(vectors, name)
        batch = broadcast(**{"the base point": at[1], name: own})
        return spread(*at, batch), spread(v, own, batch), batch

    def _read_vectors(self, vectors: Any, name: str) -> tuple[Array, Batch]:
        """They are shaped like `M.log`'s results, or are flat components."""
        arrangement, axes = self.layout.vectors, self.model.space.axes
        shape, names = (
            arrangement.shape,
            [axes[i].name for i in arrangement.entries if axes[i] is not None],
        )
        names = names if len(names) == len(arrangement.entries) else []  # a group's have none
        array = as_floats(by_name(vectors, names, shape, name), name)
        if array.shape[-len(shape) :] != shape and array.shape[-1:] == (self.components,):
            rows, batch = as_rows(array, (self.components,), name)
            return replace(arrangement, entries=tuple(range(self.components))).gather(rows), batch
        rows, batch = as_rows(array, shape, name)
        v = arrangement.gather(rows)
        if arrangement.repeats and not np.allclose(
            arrangement.scatter(v).reshape(rows.shape),
            rows,
            atol=PRINTED * np.abs(rows).max(initial=0),
        ):
            raise SymgeoError(f"{name} must be symmetric, as the points are.")
        return v, batch

    def leave_vectors(self, v: Array, x: Array, batch: Batch) -> Array:
        """Columns of vectors at the columns x, as users' vectors (batch…, vector…)."""
        if self.layout.folds:
            v = v.reshape(self.components, -1) * self.fold(x.reshape(self.size, -1))[1]
        return self.layout.vectors.scatter(v.reshape(self.components, *batch))

    def reflect(self, vectors: Any, points: Any, name: str) -> Any:
        """Vectors at points given past a pole or a fold, as at the same points before, and back."""
        if not self.layout.folds:
            return vectors
        x, v, batch = self.enter_vectors(
            vectors, name, self.enter_ambient(points, "the base point")
        )
        return self.leave_vectors(v, x, batch)

    def enter_function(self, expr: Any) -> Any:
        """A SymPy function of the declared coordinates, in those of `model`."""
        source, units = self.layout.source, self.layout.points.units
        return units.convert(expr, source.coords) if source and units else expr

    def enter_field(self, field: Vector) -> Vector:
        """A SymPy vector field in the declared coordinates, in those of `model`."""
        source, units = self.layout.source, self.layout.points.units
        return rescale_field(field, source, units) if source and units else field

    def tangent_frames(self, x: Array) -> Array:
        """Orthonormal bases of white tangent vectors, as (lanes, components, dim)."""
        k, lanes = self.components, x.shape[1]
        if k == self.dim:
            return np.broadcast_to(np.eye(k), (lanes, k, k))
        found = self("whitening")(x=np.repeat(x, k, axis=1), v=np.tile(np.eye(k), lanes))
        projectors = found.white_tangent.reshape(k, lanes, k).transpose(1, 0, 2)
        # Unequal weights fix the axes and their signs, which rounding would otherwise choose.
        weights = 2 + np.log(np.arange(k) + np.pi)
        frames = np.linalg.eigh(projectors * weights @ projectors)[1][:, :, k - self.dim :]
        return frames * np.where(weights @ frames < 0, -1, 1)[:, None]


def kernels_of(
    process: Any, backend: str = "auto", workers: Workers = None, *, regular: bool = True
) -> Kernels:
    """The kernels of a process, or of Brownian motion on a manifold.

    Unless not `regular`, they work in other coordinates where the declared ones have poles, or
    extreme units, or are the entries of a covariance.
    """
    Executable.public_calls += 1
    kernels = getattr(process, "kernels", None)
    if not isinstance(kernels, Kernels) or not hasattr(process, "manifold"):
        raise SymgeoError(
            f"expected a manifold or a process, such as sg.Sphere(2), not {shown(process)}."
        )
    return (kernels.regular if regular else kernels).using(backend, workers)
