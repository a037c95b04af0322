"""Run programs as machine code, through Numba.

A kernel is a loop over one tile of lanes, with a row for each input and output. The tile stays in
the processor's cache through all the steps of a scan.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from symgeo.backends import cache, normals, numba_driver
from symgeo.backends.job import Array, Driver, Job, carried_rows, nonzero_rows
from symgeo.program.program import Program

_KERNEL = "def kernel(tile, count):\n    tile_loop(tile, count)\n"
# Numba compiles the driver for one length of tuple, so inputs are padded to a multiple of this.
_PORTS = 16
_compiling = threading.RLock()


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("numba") is not None


@functools.cache
def obstacle() -> str:
    """Why Numba cannot be used, or nothing if it can. To find out, this imports it."""
    if not _is_installed():
        return "it is not installed"
    try:
        numba = importlib.import_module("numba")
        importlib.import_module("symgeo.backends.numba_body")
    except Exception as error:  # a mismatched NumPy or LLVM can raise anything
        return f"it cannot be imported ({error})"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else ""


def has_numba() -> bool:
    """Whether Numba is usable, as far as is known without importing it."""
    return not obstacle() if obstacle.cache_info().currsize else _is_installed()


def _folder(key: str) -> Path:
    return cache.path("numba", key)


def is_cached(key: str) -> bool:
    return cache.read_bytes(_folder(key) / "checksum") is not None


def _compile(key: str, text: str, name: str, decorator: Callable[..., Any], **names: Any) -> Any:
    """Compile a function of the module `text`, through Numba's disk cache where that works."""
    from numba.core.caching import FunctionCache

    folder = _folder(key)
    path, checksum = folder / f"symgeo_{folder.name}.py", folder / "checksum"

    def files() -> list[Path]:
        # NUMBA_CACHE_DIR, or a folder that cannot be written, sends them elsewhere.
        return sorted(Path(FunctionCache(function).cache_path).glob(f"{path.stem}*.nb[ic]"))

    def contents() -> bytes:
        return cache.digest(b"".join(cache.read_bytes(file) or b"" for file in files())).encode()

    with _compiling:
        module = sys.modules[path.stem] = ModuleType(path.stem)
        vars(module).update(names)
        exec(compile(text, path, "exec"), vars(module))
        function = getattr(module, name)
        # Numba would run damaged machine code, and damaged pickles can raise anything.
        with contextlib.suppress(Exception):
            if cache.read_bytes(path) == text.encode() or cache.write(path, text.encode()):
                if (stated := cache.read_bytes(checksum)) != contents():
                    for file in files():
                        file.unlink(missing_ok=True)
                compiled = decorator(cache=True)(function)
                if stated != contents():
                    cache.write(checksum, contents())
                return compiled
        cache.write(checksum, b"stale")
        return decorator(cache=False)(function)


def _from_module(module: ModuleType, name: str, signature: tuple[Any, ...], **options: Any) -> Any:
    """Compile a function of one of our own modules. It may call the module's other functions."""
    import numba

    text = inspect.getsource(module)
    helpers = [
        key for key, value in vars(module).items() if inspect.isfunction(value) and key != name
    ]
    text += "".join(f"\n{helper} = jitable({helper})" for helper in helpers)
    decorator = functools.partial(numba.njit, signature, nogil=True, **options)
    jitable = numba.extending.register_jitable
    return _compile(f"{name} {signature}", text, name, decorator, jitable=jitable).get_overload(
        signature
    )


@functools.cache
def _drive(ports: int) -> Any:
    from numba import types
    from numba.core.typing.ctypes_utils import make_function_type

    numbers, reals = types.int64[::1], types.float64
    pointer = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_double), ctypes.c_int64)
    inputs = types.UniTuple(types.Array(reals, 3, "A", readonly=True), ports)
    job = inputs, types.Bytes(types.uint8, 1, "C", readonly=True), numbers, types.int64
    places = numbers, numbers, reals[:, ::1], reals[:, :], reals[:, :, ::1]
    # Nothing outlives a call, so the driver is handed its tile and counts no references.
    return _from_module(
        numba_driver, "drive", (make_function_type(pointer(0)), *job, *places), _nrt=False
    )


@functools.cache
def normal_filler() -> Callable[[np.random.Generator, Array, Array], None]:
    import numba

    signature = numba.typeof(np.random.default_rng(0)), numba.float64[::1], numba.float64[::1]
    return _from_module(normals, "fill", signature, error_model="numpy")


def _tile_rows(program: Program) -> list[int]:
    """Where each output goes: over the input that it replaces, below the inputs, or nowhere."""
    below = {row: program.input_size + i for i, row in enumerate(nonzero_rows(program))}
    rows = below | carried_rows(program)
    return [rows.get(row, -1) for row in range(len(program.results))]


def compile_kernel(program: Program, key: str) -> Any:
    import numba

    from symgeo.backends.numba_body import tile_loop

    signature = numba.void(numba.types.CPointer(numba.float64), numba.int64)
    decorator = functools.partial(numba.cfunc, signature, error_model="numpy")
    loop = tile_loop(program, _tile_rows(program))
    return _compile(key, _KERNEL, "kernel", decorator, tile_loop=loop)


def load(program: Program, key: str) -> Driver:
    kernel, rows = compile_kernel(program, key), np.array(_tile_rows(program), dtype=np.int64)
    ports = len(program.inputs)
    padding = (np.empty((0, 0, 0)),) * (-ports % _PORTS if ports else _PORTS)
    loop = _drive(ports + len(padding))
    tile = max(program.input_size, rows.max(initial=0) + 1) + 1, numba_driver.ROW

    def drive(job: Job, final: Array, history: Array) -> None:
        inputs = (*job.inputs, *padding)
        given = inputs, job.indexed, job.columns, job.steps, rows, job.recorded
        loop(kernel.ctypes, *given, np.empty(tile), final, history)

    return drive
