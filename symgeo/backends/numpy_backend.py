"""Run programs on NumPy, with one array for each component."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.backends import in_place
from symgeo.backends.job import Array, Driver, Job, carried_rows, nonzero_rows
from symgeo.program.functions import numeric
from symgeo.program.program import Program

# Wide enough to hide the cost of a call, and narrow enough for temporaries to stay in the cache.
_SLICE = 12288
# Up to this many lanes, arithmetic on scalars beats arithmetic on arrays.
_SCALAR_LANES = 5


def load(program: Program, key: str) -> Driver:
    used = {op for op, _ in program.instructions} | {"inf", "nan"}
    namespace: dict[str, Any] = {name: numeric(name) for name in used}
    # For scalars np.where gives an array with no axes, which could not be overwritten by lanes.
    namespace["where"] = lambda *args: numeric("where")(*args)[()]
    exec(in_place.source(program), namespace)
    kernel = namespace["kernel"]
    carried, nonzero = carried_rows(program), nonzero_rows(program)
    rows = list(program.input_rows.values())

    def run(job: Job, lanes: slice | int, final: Array, history: Array) -> None:
        values: list[Any] = [None] * program.input_size
        for step in range(job.steps):
            for span, array, indexed in zip(rows, job.inputs, job.indexed, strict=True):
                if step < len(array):
                    if indexed and array.shape[2] != 1:
                        block = array[step].take(job.columns[lanes], axis=1)
                    else:
                        block = array[step, :, 0 if array.shape[2] == 1 else lanes]
                    values[span.start : span.stop] = block
            outputs = kernel(values)
            for row, into in carried.items():
                values[into] = outputs[row]
            for slot, row in enumerate(job.recorded.tolist()):
                history[step, slot, lanes] = outputs[row]
        for row in nonzero:
            final[row, lanes] = outputs[row]

    def drive(job: Job, final: Array, history: Array) -> None:
        with np.errstate(all="ignore"):
            if job.lanes <= _SCALAR_LANES:
                for lane in range(job.lanes):
                    run(job, lane, final, history)
            else:
                for start in range(0, job.lanes, _SLICE):
                    run(job, slice(start, start + _SLICE), final, history)

    return drive
