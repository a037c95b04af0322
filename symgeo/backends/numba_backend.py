"""Run programs as machine code, through llvmlite, the code generator that Numba is built on.

Programs are already typed, straight-line and free of repeats. Numba's front end would spend
many times longer on finding that out than LLVM spends on compiling them, so they skip it.
"""

from __future__ import annotations

import ctypes
import functools
import struct

import numpy as np

from symgeo.backends.job import Array, Driver, Job
from symgeo.backends.native import jit, tiles, vectors
from symgeo.program.program import Program

# Below this many operations, handing the interpreter to another thread costs more than it gives.
_BRIEF = 300_000


@functools.cache
def _loop() -> int:
    return jit.address("tiles", tiles.source, optimise=True)


def load(program: Program, key: str) -> Driver:
    kernel = jit.address(key, functools.partial(vectors.source, program))
    signature = None, ctypes.c_char_p, ctypes.c_char_p
    brief, long = ctypes.PYFUNCTYPE(*signature)(_loop()), ctypes.CFUNCTYPE(*signature)(_loop())
    rows, ports = np.array(vectors.output_rows(program), dtype=np.int64), len(program.inputs)
    room, size = tiles.room(program.input_size + len(rows)), program.operations + len(rows)
    pack = struct.Struct(f"{9 + ports}Q").pack

    def drive(job: Job, final: Array, history: Array) -> None:
        tile = np.empty(room)
        arrays = tile, rows, job.columns, job.recorded, final, history, *job.inputs
        loop = brief if size * job.lanes * job.steps < _BRIEF else long
        loop(pack(kernel, job.steps, ports, *map(id, arrays)), job.indexed)

    return drive
