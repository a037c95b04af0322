"""What a backend's driver is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from symgeo.program.program import CONSTANT, Program

Array: TypeAlias = NDArray[Any]


class Job(NamedTuple):
    """Run a program `steps` times on each of `lanes` independent lanes.

    An output with the name of an input replaces that input at the next step.
    """

    # One array for each input port, of shape (1 or steps, size, width). The width is 1, or
    # `lanes`, or anything where `indexed` is set: lane i then reads column `columns[i]`.
    inputs: list[Array]
    indexed: bytes  # 1 or 0 for each input port
    columns: Array
    lanes: int
    steps: int
    recorded: Array  # the output rows to keep from every step


# Fills `final` (output rows, lanes), which arrives zeroed, and `history` (steps, recorded, lanes).
Driver: TypeAlias = Callable[[Job, Array, Array], None]


def carried_rows(program: Program) -> dict[int, int]:
    """For each output row that replaces an input, that input's row."""
    return {
        row: into
        for name, rows in program.output_rows.items()
        for row, into in zip(rows, program.input_rows.get(name, ()), strict=False)
    }


def nonzero_rows(program: Program) -> list[int]:
    """The output rows that a driver must fill."""
    return [row for row, result in enumerate(program.results) if result != (0.0, CONSTANT)]
