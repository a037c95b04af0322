"""What a backend's driver is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Job(NamedTuple):
    """Run a program `steps` times on each of `lanes` independent lanes.

    An output with the name of an input replaces that input at the next step.
    """

    # One array for each input port, of shape (1 or steps, size, width). The width is 1, or
    # `lanes`, or anything where `indexed` is set: lane i then reads column `columns[i]`.
    inputs: tuple[Array, ...]
    indexed: tuple[bool, ...]
    columns: Array
    lanes: int
    steps: int
    recorded: tuple[int, ...]  # the output rows to keep from every step


# Fills `final` (output rows, lanes), which arrives zeroed, and `history` (steps, recorded, lanes).
Driver: TypeAlias = Callable[[Job, Array, Array], None]
