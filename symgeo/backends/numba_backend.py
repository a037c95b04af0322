"""Run programs as machine code, through Numba.

A kernel is a loop over one tile of lanes. All its rows lie at fixed offsets in one buffer, so LLVM
can see that they do not overlap, and vectorises the loop.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from symgeo.backends import cache, numba_driver
from symgeo.backends.job import Array, Driver, Job
from symgeo.backends.numba_driver import TILE
from symgeo.backends.printer import listing
from symgeo.program.program import CONSTANT, Program

_MAX_PORTS = 16
_compiling = threading.RLock()

# These three are written so that LLVM turns them into vector selects.
_SELECTS = {
    "where": "condition, a, b: a if condition else b",
    "maximum": "a, b: a if (a > b) | (a != a) else b",
    "minimum": "a, b: a if (a < b) | (a != a) else b",
}


def preamble(names: list[str]) -> list[str]:
    """The lines that define, for scalars, the functions that a listing calls."""
    lines = ["from numba.extending import register_jitable"]
    for name in names:
        if name in _SELECTS:
            arguments, value = _SELECTS[name].split(": ")
            lines += ["@register_jitable", f"def {name}({arguments}):", f"    return {value}"]
        elif name != "abs":
            lines.append(f"from {'math' if name == 'erf' else 'numpy'} import {name}")
    return lines


def _tile_rows(program: Program) -> list[int]:
    """Where each output goes: over the input that it replaces, or below the inputs."""
    rows = [
        -1 if result == (0.0, CONSTANT) else program.input_size + i
        for i, result in enumerate(program.results)
    ]
    for name, span in program.output_rows.items():
        if name in program.input_rows:
            rows[span.start : span.stop] = program.input_rows[name]
    return rows


def source(program: Program) -> str:
    lines, results, names = listing(program, [f"x{i}" for i in range(program.input_size)])
    operands = [arg for _, args in program.instructions for arg in args] + list(program.results)
    used = {index for _, index in operands}
    shared: list[str] = []
    loads: list[str] = []
    for port in program.inputs:
        into, lane = (shared, "") if port.shared else (loads, " + i")
        into += [
            f"x{row} = tile[{row * TILE}{lane}]"
            for row in program.input_rows[port.name]
            if row in used
        ]
    stores = [
        f"tile[{row * TILE} + i] = {result}"
        for row, result in zip(_tile_rows(program), results, strict=True)
        if row >= 0
    ]
    loop = "\n        ".join(["for i in range(count):", *loads, *lines, *stores, "pass"])
    function = "\n    ".join(["def kernel(tile, count):", *shared, loop])
    return "\n".join([*preamble(names), function, ""])


def _path(text: str, function: str) -> Path:
    name = f"symgeo_{cache.digest(function + text)}"
    return cache.directory() / "numba" / name / f"{name}.py"


def is_cached(program: Program) -> bool:
    return any(_path(source(program), "kernel").parent.glob("__pycache__/*.nbc"))


def _compile(text: str, function: str, decorator: Callable[..., Any]) -> Any:
    """Compile a function of the module `text`, through Numba's disk cache where that works."""
    path = _path(text, function)
    with _compiling:
        module = sys.modules[path.stem] = ModuleType(path.stem)
        exec(compile(text, path, "exec"), module.__dict__)
        python = getattr(module, function)
        if cache.read(path) == text or cache.write(path, text):
            try:
                return decorator(cache=True)(python)
            except Exception:  # a damaged cache file can raise anything as it is unpickled
                for stale in path.parent.glob("__pycache__/*.nb?"):
                    with contextlib.suppress(OSError):
                        stale.unlink()
        return decorator(cache=False)(python)


@functools.cache
def _driver_function(name: str) -> Any:
    import numba
    from numba import types
    from numba.core.typing.ctypes_utils import make_function_type

    numbers, reals = types.int64[::1], types.float64
    pointer = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_double), ctypes.c_int64)
    ports = types.UniTuple(types.Array(reals, 3, "A", readonly=True), _MAX_PORTS)
    job = (ports, numbers, numbers, types.int64, numbers, numbers, reals[:, ::1])
    signatures = {
        "drive": (make_function_type(pointer(0)), *job, reals[:, ::1], reals[:, :, ::1]),
        "fill_normal": (numba.typeof(np.random.default_rng(0)), reals[::1]),
    }
    # Nothing outlives a call, so the driver is handed its tile and counts no references.
    options = {"_nrt": False} if name == "drive" else {}
    decorator = functools.partial(numba.njit, signatures[name], nogil=True, **options)
    dispatcher = _compile(Path(numba_driver.__file__).read_text("utf-8"), name, decorator)
    return dispatcher.get_overload(signatures[name])


def fill_normal(rng: np.random.Generator, out: Array) -> None:
    """The same numbers as `rng.standard_normal(out=out)`, sooner."""
    _driver_function("fill_normal")(rng, out.reshape(-1))


def load(program: Program) -> Driver:
    import numba

    signature = numba.void(numba.types.CPointer(numba.float64), numba.int64)
    decorator = functools.partial(
        numba.cfunc, signature, error_model="numpy", fastmath={"contract", "arcp"}
    )
    kernel = _compile(source(program), "kernel", decorator)
    loop = _driver_function("drive")
    rows = np.array(_tile_rows(program), dtype=np.int64)
    padding = (np.empty((0, 0, 0)),) * (_MAX_PORTS - len(program.inputs))

    def drive(job: Job, final: Array, history: Array) -> None:
        loop(
            kernel.ctypes,
            job.inputs + padding,
            np.array(job.indexed, dtype=np.int64),
            job.columns,
            job.steps,
            rows,
            np.array(job.recorded, dtype=np.int64),
            np.empty((program.input_size + len(rows), TILE)),
            final,
            history,
        )

    return drive
