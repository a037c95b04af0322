"""Run independent blocks of work, here, on threads or on the user's executor.

How work is cut into blocks never depends on the workers, and each block has its own random
stream, so one seed gives one result.
"""

from __future__ import annotations

import functools
import math
import numbers
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from symgeo.errors import SymgeoError

Workers: TypeAlias = int | Executor | None
Result = TypeVar("Result")

_QUEUED_ON_EXECUTOR = 256
_MOST_RESENDS = 100
_PATIENCE = 2.0
# The system may hand Ctrl-C to a worker, and Python acts on it only when the main thread wakes.
_WAKING = 0.2


def check_workers(workers: Workers) -> None:
    counted = isinstance(workers, numbers.Integral) and int(workers) >= 1
    if not (workers is None or counted or isinstance(workers, Executor)):
        raise SymgeoError(
            "workers must be a thread count of at least 1, or an Executor such as Dask's "
            f"client.get_executor(), not {workers!r}."
        )


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise SymgeoError(f"rng must be a seed or a numpy.random.Generator: {error}") from None


def streams(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Independent generators, seeded by draws from `rng`."""
    seeds = np.random.SeedSequence(rng.integers(2**63, size=2).tolist()).spawn(count)
    return [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]


def split(total: int, most: int, halve_above: float = math.inf) -> list[slice]:
    """Even slices of at most `most`. Their number suits two or four workers."""
    count = max(-(-total // most), 1 + (total > halve_above))
    if count == 1:
        return [slice(0, total)] if total else []
    count = count if count <= 2 else -(-count // 4) * 4
    count = min(count, total)
    return [slice(total * k // count, total * (k + 1) // count) for k in range(count)]


class _Lacking(Exception):
    """A block in another process needs what `args[0]()` gives in the process that sent it."""


@dataclass
class _Block:
    """One task, as an executor gets it."""

    function: Callable[..., Any]
    task: tuple[Any, ...]
    # Why the blocks of this run should stop. They all share the list.
    failures: list[BaseException] = field(default_factory=list)
    supplies: list[Any] = field(default_factory=list)  # unpickling them is what installs them
    away: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"failures": [], "away": True}

    def __dask_tokenize__(self) -> str:
        """Spares Dask from hashing the task to name it."""
        return uuid.uuid4().hex

    def __call__(self) -> Any:
        outer, _thread.block = _thread.block, self
        try:
            return _quietly(self.function, self.task)
        except _Lacking as lacking:
            return lacking.with_traceback(None)
        except BaseException as error:
            self.failures.append(error)
            raise
        finally:
            _thread.block = outer


class _Thread(threading.local):
    block: _Block | None = None


_thread = _Thread()


def stop_if_cancelled() -> None:
    """End a block whose caller was interrupted, or another of whose blocks has failed."""
    block = _thread.block
    if block is not None and block.failures:
        raise CancelledError


def ask_sender(supply: Callable[[], Any]) -> None:
    """If this is a block from another process, have it sent again, with `supply()` made there."""
    block = _thread.block
    if block is not None and block.away and len(block.supplies) < _MOST_RESENDS:
        raise _Lacking(supply)


def _quietly(function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    """Engines look for NaN themselves, lane by lane."""
    with np.errstate(all="ignore"):
        return function(*task)


@functools.cache
def _threads(count: int, process: int) -> ThreadPoolExecutor:
    """A pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="symgeo")


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_blocks(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    workers: Workers,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield `function(*task)` for each task in order. Long work with a `label` shows progress."""
    results: Iterator[Result] = (_quietly(function, task) for task in tasks)
    if len(tasks) <= 1 or _thread.block is not None:
        return results
    workers = cores() if workers is None else workers
    if isinstance(workers, Executor):
        results = _submit(function, tasks, workers, _QUEUED_ON_EXECUTOR)
    elif workers > 1:
        others = _threads(int(workers) - 1, os.getpid())
        results = _submit(function, tasks, others, 4 * int(workers), joins_in=True)
    else:
        results = (_Block(function, task)() for task in tasks)
    return iter(progress(results, len(tasks), label)) if label else results


def one_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """The items, each made on another thread while the one before it is in use."""
    thread = _threads(1, os.getpid())
    coming = thread.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = thread.submit(next, items, None)
        yield item


def progress(items: Iterable[Result], total: int, label: str) -> Iterable[Result]:
    """The items, with a bar that appears after two seconds in a terminal or a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not watched or _thread.block is not None:
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, delay=_PATIENCE, leave=False)


def _submit(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    executor: Executor,
    window: int,
    joins_in: bool = False,
) -> Iterator[Result]:
    """Results in order, with at most `window` blocks sent and not yet yielded.

    A caller that `joins_in` takes back waiting blocks and runs them, which spares it a sleep.
    """
    failures: list[BaseException] = []
    supplies: list[Any] = []
    running: dict[Future[Any], tuple[int, int]] = {}  # the task, and how many supplies it had
    ready: dict[int, Result] = {}

    def send(index: int) -> None:
        block = _Block(function, tasks[index], failures, supplies.copy())
        running[executor.submit(block)] = index, len(supplies)

    def collect(future: Future[Any]) -> None:
        (index, supplied), result = running.pop(future), future.result()
        if not isinstance(result, _Lacking):
            ready[index] = result
            return
        # Blocks tend to lack the same things, so a later supply has probably met this need.
        if supplied == len(supplies):
            supplies.append(result.args[0]())
        send(index)

    try:
        for index in range(min(window, len(tasks))):
            send(index)
        for index in range(len(tasks)):
            while index not in ready:
                waiting = next((each for each in running if joins_in and each.cancel()), None)
                if waiting:
                    own = running.pop(waiting)[0]
                    ready[own] = _Block(function, tasks[own], failures)()
                for future in wait(running, 0 if waiting else _WAKING, FIRST_COMPLETED).done:
                    collect(future)
            if index + window < len(tasks):
                send(index + window)
            yield ready.pop(index)
    except CancelledError:
        if not failures:
            raise
        raise failures[0] from failures[0].__cause__
    finally:
        failures.append(CancelledError())
        for future in running:
            future.cancel()
