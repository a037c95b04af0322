"""A program made callable on arrays, on whichever backend suits the work.

Arrays have the component axes first and the lane axis last: points are (n, lanes).
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import threading
import time
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends import numba_backend
from symgeo.backends.job import Array, Driver, Job
from symgeo.backends.parallel import stop_if_cancelled
from symgeo.errors import SymgeoError
from symgeo.program.program import Program

BACKENDS = ("auto", "numpy", "numba", "cuda")

# What "auto" expects things to cost, in seconds.
_NUMBA_START = 0.25
_COMPILE_KERNEL, _COMPILE_OPERATION = 0.05, 5e-4
_NUMPY_CALL, _NUMPY_LANE = 4e-7, 5e-10
# Compiled code is kept on disk and used again, so it need only repay this share at first.
_REPAY = 0.1
_NO_COLUMNS = np.zeros(0, dtype=np.int64)


class Indexed(NamedTuple):
    """An input with one column for many lanes: lane i reads column `columns[i]`."""

    array: Array


@functools.cache
def has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None


def check_backend(backend: str) -> None:
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise SymgeoError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    if backend in ("numba", "cuda") and not has_numba():
        extra = "fast" if backend == "numba" else "cuda"
        raise SymgeoError(f'backend="{backend}" needs the extra: pip install ".[{extra}]".')


class Executable:
    """A program with the drivers loaded for it so far. All users in a process share it."""

    numpy_seconds_in_process = 0.0
    numba_started = False

    def __init__(self, program: Program) -> None:
        self.program = program
        self._drivers: dict[str, Driver] = {}
        self._numpy_seconds = 0.0
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return executable, (self.program,)

    def run(self, backend: str, job: Job, final: Array, history: Array, repeats: float) -> None:
        if backend == "auto":
            backend = "numba" if self._worth_compiling(job, repeats) else "numpy"
        with self._loading:
            if backend not in self._drivers:
                module = importlib.import_module(f"symgeo.backends.{backend}_backend")
                self._drivers[backend] = module.load(self.program)
                Executable.numba_started |= backend == "numba"
        started = time.thread_time()
        self._drivers[backend](job, final, history)
        if backend == "numpy":
            seconds = time.thread_time() - started
            self._numpy_seconds += seconds
            Executable.numpy_seconds_in_process += seconds

    @functools.cached_property
    def _on_disk(self) -> bool:
        return numba_backend.is_cached(self.program)

    def _worth_compiling(self, job: Job, repeats: float) -> bool:
        if "numba" in self._drivers or not has_numba():
            return has_numba()
        size = self.program.operations + len(self.program.results)
        ahead = repeats * job.steps * size * (_NUMPY_CALL + _NUMPY_LANE * job.lanes)
        if not self.numba_started and self.numpy_seconds_in_process + ahead < _NUMBA_START:
            return False
        # Numba's passes grow faster than the program does.
        cost = _COMPILE_KERNEL + _COMPILE_OPERATION * size * (1 + size / 3000)
        share = min(1.0, _REPAY * max(1.0, cost))
        return self._numpy_seconds + ahead > share * cost or self._on_disk


executable = functools.lru_cache(maxsize=2048)(Executable)


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...], backend: str) -> Array:
    """Normal draws. Every backend gives the same ones."""
    out = np.empty(shape)
    if out.size > 20_000 and backend != "numpy" and Executable.numba_started:
        numba_backend.fill_normal(rng, out)
    else:
        rng.standard_normal(out=out)
    return out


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
        **inputs: Any,
    ) -> SimpleNamespace:
        """Run `steps` times, feeding each output to the input of the same name.

        The result has the last outputs, and `.history` has those in `record` from every step.
        `repeats` is how many such calls are to come, for the choice of backend.
        """
        stop_if_cancelled()
        program, arrays, indexed = self.program, [], []
        lanes = 1 if columns is None else len(columns)
        for port in program.inputs:
            given = inputs[port.name] if port.name in inputs else self._bound[port.name]
            indexed.append(isinstance(given, Indexed))
            array = np.asarray(given.array if indexed[-1] else given, dtype=np.float64)
            extra = array.ndim - len(port.shape)
            width = array.shape[-1] if extra else 1
            arrays.append(array.reshape(len(array) if extra == 2 else 1, port.size, width))
            if width != 1 and not indexed[-1]:
                if lanes not in (1, width):
                    raise ValueError(f"{port.name} has {width} lanes, not {lanes}")
                lanes = width
        recorded = tuple(row for name in record for row in program.output_rows[name])
        final = np.zeros((len(program.results), lanes))
        history = np.zeros((steps, len(recorded), lanes))
        index = _NO_COLUMNS if columns is None else np.ascontiguousarray(columns, dtype=np.int64)
        if lanes:
            job = Job(tuple(arrays), tuple(indexed), index, lanes, steps, recorded)
            self._code.run(self._backend, job, final, history, repeats)
        result = SimpleNamespace(history=SimpleNamespace())
        for port in program.outputs:
            rows = program.output_rows[port.name]
            setattr(result, port.name, final[rows.start : rows.stop].reshape(*port.shape, lanes))
        start = 0
        for name in record:
            stop = start + len(program.output_rows[name])
            shape = getattr(result, name).shape
            setattr(result.history, name, history[:, start:stop].reshape(steps, *shape))
            start = stop
        return result
