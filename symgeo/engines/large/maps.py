"""Exp, Log, distance, geodesics and parallel transport."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.batched.geometry import Batch, Geometry, require
from symgeo.batched.matrices import are_finite
from symgeo.batched.process import Brownian
from symgeo.engines.large.routing import Unserved
from symgeo.errors import SymgeoError
from symgeo.kernels import arrays


def spread(stack: Array, batch: Batch, onto: Batch) -> Array:
    """A stack for one batch shape, repeated to fill a larger one. One lane is left to broadcast."""
    if batch == onto or (len(stack) == 1 and 0 not in onto):
        return stack
    arrays.check_memory(4.0 * math.prod((*onto, *stack.shape[1:])), "Pass fewer at a time.")
    shaped = stack.reshape(*batch, *stack.shape[1:])
    return np.broadcast_to(shaped, (*onto, *stack.shape[1:])).reshape(-1, *stack.shape[1:])


def filled(stack: Array, lanes: int) -> Array:
    return np.broadcast_to(stack, (lanes, *stack.shape[1:]))


def enter(geometry: Geometry, points: Any, name: str) -> tuple[Array, Batch]:
    """Users' points, at which the geometry must be resolved."""
    x, batch = geometry.enter(points, name)
    if len(x) and (doubt := geometry.doubts(x)):
        raise SymgeoError(f"no geodesic can be followed from {name}: {doubt}.")
    return x, batch


def read_ends(
    geometry: Geometry, x: Any, y: Any, resolved: bool = True, **more: Batch
) -> tuple[Array, Array, Batch]:
    """The starts, of which one may serve for all, and an end for each pair."""
    read = functools.partial(enter, geometry) if resolved else geometry.enter
    (starts, x_batch), (ends, y_batch) = read(x, "x"), read(y, "y")
    batch = arrays.broadcast(x=x_batch, y=y_batch, **more)
    ends = filled(spread(ends, y_batch, batch), math.prod(batch))
    return spread(starts, x_batch, batch), ends, batch


def require_joined(process: Brownian, found: Array, batch: Batch, name: str = "y") -> Array:
    joined = are_finite(found)
    if not joined.all() and process.programs != "none":
        raise Unserved
    fault = (
        "was reached by no shot along a geodesic. It lies on another component, or too far away "
        "for so curved a metric."
    )
    require(joined, batch, name, fault)
    return found


def read_vectors(
    process: Brownian, x: Array, batch: Batch, v: Any, name: str = "v"
) -> tuple[Array, Array, Batch]:
    """The states and the components of users' vectors at them, on one batch shape."""
    vectors, own = process.geometry.read_vectors(v, name)
    whole = arrays.broadcast(**{"the base point": batch, name: own})
    x, vectors = spread(x, batch, whole), filled(spread(vectors, own, whole), math.prod(whole))
    if not len(vectors):
        return x, np.zeros((0, process.geometry.dim)), whole
    w = process.over_lanes(process.geometry.components, x, vectors)
    require(are_finite(w), whole, name, "is not tangent at its base point.")
    return x, w, whole


def _mapped(process: Brownian, name: str, shape: Batch, *stacks: Array) -> Array:
    if not len(stacks[-1]):
        return np.zeros((0, *shape))
    return process.over_lanes(getattr(process.geometry, name), *stacks)


def _follow(process: Brownian, x: Array, w: Array, batch: Batch) -> Array:
    points = process.geometry.leave(_mapped(process, "exp", x.shape[1:], x, w))
    fault = "cannot be followed to its end: its geodesic leaves the domain, or is too long."
    require(are_finite(points), batch, "v", fault)
    return points.reshape(*batch, *process.geometry.point_shape)


def _way(process: Brownian, x: Any, y: Any) -> tuple[Array, Array, Array, Batch]:
    starts, ends, batch = read_ends(process.geometry, x, y)
    w = _mapped(process, "log", (process.geometry.dim,), starts, ends)
    return starts, ends, require_joined(process, w, batch), batch


def _leave_vectors(process: Brownian, x: Array, w: Array, batch: Batch) -> Array:
    shape = process.geometry.vector_shape
    return _mapped(process, "vectors", shape, x, w).reshape(*batch, *shape)


def project(process: Brownian, points: Any) -> Array:
    rows, batch = process.geometry.rows(points, "points")
    return process.geometry.leave(process.geometry.lift(rows, batch, "points", True), batch)


def exp(process: Brownian, x: Any, v: Any) -> Array:
    return _follow(process, *read_vectors(process, *enter(process.geometry, x, "x"), v))


def log(process: Brownian, x: Any, y: Any) -> Array:
    starts, _, w, batch = _way(process, x, y)
    return _leave_vectors(process, starts, w, batch)


def distance(process: Brownian, x: Any, y: Any) -> Array:
    starts, ends, batch = read_ends(process.geometry, x, y)
    if len(starts) > 1 and not ends.strides[0]:  # one end serves all, so work in its frame alone
        starts, ends = ends[:1], starts
    found = _mapped(process, "distance", (), starts, ends)
    return require_joined(process, found, batch).reshape(batch)[()]


def geodesic(process: Brownian, x: Any, y: Any, times: Any) -> Array:
    fractions, shape = arrays.as_rows(arrays.as_floats(times, "times")[..., None], (1,), "times")
    starts, _, w, batch = _way(process, x, y)
    starts = spread(starts, (*batch, *(1,) * len(shape)), (*batch, *shape))
    w = (w[:, None] * fractions).reshape(-1, process.geometry.dim)
    return _follow(process, starts, w, (*batch, *shape))


def transport(process: Brownian, x: Any, y: Any, v: Any) -> Array:
    starts, ends, way, pairs = _way(process, x, y)
    starts, carried, batch = read_vectors(process, starts, pairs, v)
    dim = process.geometry.dim
    if len(way) == 1 and len(carried):  # one geodesic carries them all
        moved = process.geometry.transport(starts, ends, way, carried[None])
    else:
        ends, way = spread(ends, pairs, batch), spread(way, pairs, batch)
        moved = _mapped(process, "transport", (dim,), starts, ends, way, carried[:, None])
    return _leave_vectors(process, ends, moved.reshape(-1, dim), batch)


def in_frame(process: Brownian, x: Any, frame: Any, vectors: Any) -> Array:
    """Users' vectors at one point, in an orthonormal frame there."""
    at = process.geometry.enter(x, "mean")
    (_, w, batch), (_, axes, _) = (
        read_vectors(process, *at, v, "vectors") for v in (vectors, frame)
    )
    return (w @ axes.T).reshape(*batch, len(axes))
