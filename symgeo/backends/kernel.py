"""A program made callable on arrays, on whichever backend suits the work.

Arrays have the component axes first and the lane axis last: points are (n, lanes).
"""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends import cuda_backend, normals, numba_backend
from symgeo.backends.executable import Executable, uninterrupted
from symgeo.backends.job import Array, Job
from symgeo.backends.numba_backend import has_numba as has_numba
from symgeo.backends.parallel import stop_if_cancelled
from symgeo.errors import SymgeoError

BACKENDS = ("auto", "numpy", "numba", "cuda")

_NO_INDICES, _NO_HISTORY = np.zeros(0, dtype=np.int64), np.zeros((0, 0, 0))
_FLOAT = np.dtype(np.float64)
_MANY_DRAWS, _TRANSFORMED_AT_ONCE = 20_000, 32_768


class Indexed(NamedTuple):
    """An input with one column for many lanes: lane i reads column `columns[i]`."""

    array: Array


def check_backend(backend: str, workers: Any = None) -> str:
    """The backend as kernels are to hold it. For a GPU it carries the caller's choice of device."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise SymgeoError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    if backend in ("numba", "cuda") and (obstacle := numba_backend.obstacle()):
        extra = "fast" if backend == "numba" else "cuda"
        raise SymgeoError(
            f'backend="{backend}" needs a working Numba, but {obstacle}. Use backend="auto", or '
            f'mend that. The extra has a version that fits: pip install ".[{extra}]".'
        )
    if backend == "cuda" and not isinstance(backend, cuda_backend.Placement):
        cuda_backend.require_driver()
        return cuda_backend.place(workers)
    return backend


@functools.cache
def _normal_filler() -> Any:
    return uninterrupted(numba_backend.normal_filler)


def is_compiling(backend: str) -> bool:
    """Whether the compiler is at hand, so that a small routine will soon be machine code."""
    return backend != "numpy" and Executable.numba_started


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...], backend: str) -> Array:
    """Normal draws. Every backend gives the same ones."""
    size = math.prod(shape)
    if size < _MANY_DRAWS:
        return rng.standard_normal(shape)
    out = np.empty((2, (size + 1) // 2))
    if is_compiling(backend):
        _normal_filler()(rng, *out)
    else:
        rng.standard_exponential(out=out[0])
        for start in range(0, out.shape[1], _TRANSFORMED_AT_ONCE):
            pairs = out[:, start : start + _TRANSFORMED_AT_ONCE]
            pairs[0], pairs[1] = normals.transform(pairs[0])
    return out.reshape(-1)[:size].reshape(shape)


@functools.lru_cache(maxsize=2048)
def _ports(code: Executable) -> tuple[list[tuple[str, int, int]], list[tuple[str, Any, Any]]]:
    """Each input's rank and size, and each output's rows, with its shape if that is not theirs."""
    program, outputs = code.program, []
    for name, shape, _ in program.outputs:
        rows = program.output_rows[name]
        place = slice(rows.start, rows.stop) if shape else rows.start
        outputs.append((name, place, shape if len(shape) > 1 else None))
    return [(port.name, len(port.shape), port.size) for port in program.inputs], outputs


@functools.lru_cache(maxsize=2048)
def _accepted(code: Executable) -> frozenset[str]:
    return frozenset((*code.program.input_rows, *code.program.unused))


class Kernel:
    """Call a program by the names of its inputs, and get its outputs by name.

    An input of shape S is given as S (the same in every lane), S + (lanes,), or
    (steps,) + S + (1 or lanes,) where it changes from step to step.
    """

    def __init__(self, code: Executable, backend: str, bound: dict[str, Any]) -> None:
        self.program = code.program
        self._code, self._backend, self._bound = code, backend, bound

    def __call__(self, **inputs: Any) -> SimpleNamespace:
        return self.scan(1, **inputs)

    def scan(
        self,
        steps: int,
        *,
        record: tuple[str, ...] = (),
        columns: Array | None = None,
        repeats: float = 1,
        out: Array | None = None,
        **inputs: Any,
    ) -> SimpleNamespace:
        """Run `steps` times, feeding each output to the input of the same name.

        The result has the last outputs, and `.history` has those in `record` from every step.
        `repeats` is how many such calls are to come, for the choice of backend, which takes up to
        20 for a guess. `out` is zeros to hold the outputs, with a row for each.
        """
        stop_if_cancelled()
        if not inputs.keys() <= (accepted := _accepted(self._code)):
            raise TypeError(
                f"the kernel {self.program.name} has no input {sorted(inputs.keys() - accepted)}. "
                f"Its inputs are {sorted(accepted)}."
            )
        ports, outputs = _ports(self._code)
        arrays, indexed, lanes = self._read(ports, inputs, columns)
        index = _NO_INDICES if columns is None else _read_columns(columns, arrays, indexed)
        rows, recorded, history = self.program.output_rows, _NO_INDICES, _NO_HISTORY
        if record:
            recorded = np.array([row for name in record for row in rows[name]], dtype=np.int64)
            history = np.zeros((steps, len(recorded), lanes))
        final = np.zeros((len(self.program.results), lanes)) if out is None else out
        if lanes and steps:
            job = Job(arrays, indexed, index, lanes, steps, recorded)
            self._code.run(self._backend, job, final, history, repeats)
        result, kept, start = SimpleNamespace(), SimpleNamespace(), 0
        values = result.__dict__
        values["history"] = kept
        for name, place, shape in outputs:
            values[name] = final[place].reshape(*shape, lanes) if shape else final[place]
        for name in record:
            stop = start + len(rows[name])
            setattr(kept, name, history[:, start:stop].reshape(steps, *values[name].shape))
            start = stop
        return result

    def _read(
        self, ports: list[tuple[str, int, int]], inputs: dict[str, Any], columns: Array | None
    ) -> tuple[list[Array], bytes, int]:
        """The inputs as a `Job` holds them, which of them are indexed, and the number of lanes."""
        arrays: list[Array] = []
        indexed, lanes = bytearray(len(ports)), 1 if columns is None else len(columns)
        for name, rank, size in ports:
            given = inputs[name] if name in inputs else self._bound[name]
            is_indexed = type(given) is Indexed
            array = np.asarray(given.array if is_indexed else given, _FLOAT)
            extra = array.ndim - rank
            width = array.shape[-1] if extra else 1
            if is_indexed:
                if columns is None:
                    raise ValueError(f"{name} is indexed, but no columns were given")
                indexed[len(arrays)] = 1
            elif width != lanes and width != 1:
                if lanes != 1 or columns is not None:
                    raise ValueError(f"{name} has {width} lanes, not {lanes}")
                lanes = width
            arrays.append(array.reshape(len(array) if extra == 2 else 1, size, width))
        return arrays, bytes(indexed), lanes


def _read_columns(columns: Array, arrays: list[Array], indexed: bytes) -> Array:
    """The columns, checked here because compiled code would read outside an array."""
    index = np.ascontiguousarray(columns, dtype=np.int64)
    widths = [array.shape[2] for array, flag in zip(arrays, indexed, strict=True) if flag]
    widths = [width for width in widths if width != 1]
    if widths and len(index) and index.view(np.uint64).max() >= min(widths):
        raise IndexError(f"columns must lie in [0, {min(widths)})")
    return index
