"""Evaluate a derived quantity at users' points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.kernel import Kernel
from symgeo.backends.parallel import split
from symgeo.errors import SymgeoError
from symgeo.kernels.arrays import as_rows, broadcast, check_memory, describe_row, spread
from symgeo.kernels.interface import Kernels
from symgeo.program.program import CONSTANT

# The numbers in one block's result: few enough to stay in the cache while they are checked.
_BLOCK, _LEAST_LANES = 2**18, 8192


def evaluate(kernels: Kernels, request: tuple[Any, ...], points: Any, time: Any) -> Array:
    """The values, with shape (batch…, indices…)."""
    x, batch = _enter(kernels, points, has_formulas=len(request) > 1)
    if type(time) is not float or not math.isfinite(time):
        times, own = as_rows(time, (), "time")
        whole = broadcast(points=batch, time=own)
        x, time, batch = spread(x, batch, whole), spread(times.T, own, whole)[0], whole
    kernel = kernels("checked_quantity", *request)
    port, lanes = kernel.program.outputs[0], x.shape[1]
    most, times = max(_BLOCK // port.size, _LEAST_LANES), np.broadcast_to(time, lanes)

    def accept(block: slice, part: Array, faults: Array | None) -> Array:
        if faults is None:
            return part
        again = np.flatnonzero(~np.isfinite(part).all(axis=0) & (faults == 0))
        if again.size:
            # The short formula may overflow where this one does not.
            derived = kernels("quantity", *request)(
                x=x[:, block][:, again], time=times[block][again]
            )
            part[:, again] = derived.value.reshape(port.size, -1)
        bad = np.flatnonzero(~np.isfinite(part).all(axis=0) | (faults != 0))
        if bad.size:
            _refuse(kernels, request[0], x, batch, block.start + bad[0], faults[bad[0]])
        return part

    if lanes <= most:
        value = accept(slice(0, lanes), *_block(kernel, x, time, 1))
    else:
        check_memory(port.size * lanes, "Pass fewer points at a time.")
        # Pages that hold only zeros are never touched, and so cost nothing.
        value, blocks = np.zeros((port.size, lanes)), split(lanes, most)
        filled = [i for i, r in enumerate(kernel.program.output("value")) if r != (0.0, CONSTANT)]
        tasks = [
            (kernel, x[:, b], times[b] if np.ndim(time) else time, len(blocks)) for b in blocks
        ]
        for block, found in zip(blocks, kernels.run(_block, tasks), strict=True):
            part = accept(block, *found)
            for row in filled:
                value[row, block] = part[row]
    return value.T.reshape((*batch, *port.shape))[()]


def _enter(kernels: Kernels, points: Any, has_formulas: bool) -> tuple[Array, tuple[int, ...]]:
    """Points as columns. In a chart they are used where they lie, with no copy."""
    if kernels.size == kernels.dim and not any(part.basis for part in kernels.model.space.parts):
        rows, batch = as_rows(points, kernels.point_shape, "points")
        entries = kernels.layout.points.entries
        firsts = [entries.index(entry) for entry in entries]
        if all(i == j or np.array_equal(rows[:, i], rows[:, j]) for i, j in enumerate(firsts)):
            x = rows.T[sorted(set(firsts))] if kernels.layout.points.repeats else rows.T
            # The declaration is known to be periodic, but a domain or a user's formula is not.
            return kernels.wrap(x) if has_formulas or kernels.has_edges else x, batch
    return kernels.enter_ambient(points, "points")


def _block(kernel: Kernel, x: Array, time: Any, repeats: int) -> tuple[Array, Array | None]:
    """The entries in rows, and each lane's fault unless all is well."""
    found = kernel.scan(1, x=x, time=time, repeats=repeats)
    value = found.value.reshape(kernel.program.outputs[0].size, -1)
    return value, None if np.isfinite(value).all() and not found.fault.any() else found.fault


def _refuse(
    kernels: Kernels, name: str, x: Array, batch: tuple[int, ...], lane: int, fault: float
) -> None:
    point = kernels.layout.points.scatter(x[:, lane]).tolist()
    row = f"{describe_row('points', batch, lane)}, {point},"
    if fault < 0:
        raise SymgeoError(
            f"{row} is where the metric is not positive definite. Declare a domain without it."
        )
    if fault:
        raise SymgeoError(f"{row} is outside the domain, {kernels.describe_domain()}.")
    raise SymgeoError(
        f"{name} is not finite at {row} where its formula is singular or overflows. At a pole of "
        "the coordinates, declare the manifold as a LevelSet."
    )
