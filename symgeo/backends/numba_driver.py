"""The compiled loop that feeds every generated Numba kernel, one tile of lanes at a time.

This file is copied into the disk cache and imported from there, like the kernels themselves.
"""

from typing import Any

import numpy as np

TILE = 64


def drive(
    kernel: Any,
    inputs: Any,
    indexed: Any,
    columns: Any,
    steps: int,
    rows: Any,
    recorded: Any,
    tile: Any,
    final: Any,
    history: Any,
) -> None:
    """`rows` gives the tile's row for each output, or -1 for an output that is always zero."""
    lanes = final.shape[1]
    for start in range(0, lanes, TILE):
        count = min(TILE, lanes - start)
        for step in range(steps):
            row = 0
            for port in range(len(indexed)):
                array = inputs[port]
                if step < array.shape[0]:
                    for part in range(array.shape[1]):
                        source, into = array[step, part], tile[row + part]
                        if indexed[port]:
                            chosen = columns[start:]
                            for i in range(count):
                                into[i] = source[np.uint64(chosen[i])]
                        elif len(source) == 1:
                            value = source[0]
                            for i in range(count):
                                into[i] = value
                        else:
                            source = source[start:]
                            for i in range(count):
                                into[i] = source[i]
                row += array.shape[1]
            kernel(tile.ctypes, count)
            for slot in range(len(recorded)):
                if rows[recorded[slot]] >= 0:
                    done, out = tile[rows[recorded[slot]]], history[step, slot, start:]
                    for i in range(count):
                        out[i] = done[i]
        for slot in range(len(rows)):
            if rows[slot] >= 0:
                done, out = tile[rows[slot]], final[slot, start:]
                for i in range(count):
                    out[i] = done[i]


def fill_normal(rng: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = rng.standard_normal()
