"""Run independent blocks of work, here, on threads or on the user's executor.

How work is cut into blocks never depends on the workers, and each block has its own random
stream, so one seed gives one result.
"""

from __future__ import annotations

import functools
import itertools
import numbers
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
from tqdm import tqdm

from symgeo.errors import SymgeoError

Workers: TypeAlias = int | Executor | None
Result = TypeVar("Result")

_QUEUED_ON_EXECUTOR = 256
_block = threading.local()


def check_workers(workers: Workers) -> None:
    counted = isinstance(workers, numbers.Integral) and int(workers) >= 1
    if not (workers is None or counted or hasattr(workers, "submit")):
        raise SymgeoError(
            f"workers must be a thread count of at least 1 or an Executor, not {workers!r}."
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


def split(total: int, most: int) -> list[slice]:
    """Even slices of at most `most`. Their number suits two or four workers."""
    count = -(-total // most)
    count = count if count <= 2 else -(-count // 4) * 4
    edges = np.linspace(0, total, min(count, total) + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def stop_if_cancelled() -> None:
    """End a block whose caller was interrupted or has failed."""
    cancelled = getattr(_block, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def _quietly(function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    """Engines look for NaN themselves, lane by lane."""
    with np.errstate(all="ignore"):
        return function(*task)


def _run_block(
    function: Callable[..., Result], task: tuple[Any, ...], cancelled: threading.Event | None
) -> Result:
    _block.cancelled, _block.running = cancelled, True
    try:
        return _quietly(function, task)
    finally:
        _block.cancelled, _block.running = None, False


@functools.cache
def _threads(count: int, process: int) -> ThreadPoolExecutor:
    """A pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="symgeo")


def run_blocks(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    workers: Workers,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield `function(*task)` for each task in order. Long work with a `label` shows progress."""
    if len(tasks) <= 1 or getattr(_block, "running", False):
        return (_quietly(function, task) for task in tasks)
    if workers is None:
        workers = os.cpu_count() or 1
    if workers == 1:
        results = (_quietly(function, task) for task in tasks)
    else:
        results = _submit(function, tasks, workers)
    return iter(progress(results, len(tasks), label)) if label else results


def progress(items: Any, total: int, label: str) -> Any:
    """A bar that appears after two seconds, on a terminal."""
    return tqdm(items, label, total, delay=2, leave=False, disable=None)


def _submit(function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], workers: Any) -> Any:
    if hasattr(workers, "submit"):
        executor, window, cancelled = workers, _QUEUED_ON_EXECUTOR, None
    else:
        executor, window = _threads(int(workers), os.getpid()), 4 * int(workers)
        cancelled = threading.Event()
    queue: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            queue.append(executor.submit(_run_block, function, task, cancelled))
            if len(queue) >= window:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        if cancelled is not None:
            cancelled.set()
        for future in queue:
            future.cancel()
