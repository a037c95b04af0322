"""The compiled loop that feeds every generated Numba kernel, one tile of lanes at a time.

This file is copied into the disk cache and imported from there, like the kernels themselves.
Indices are unsigned where a loop should be vectorised, as Numba then skips the test for negatives.
"""

from typing import Any

from numpy import uint64

WIDTH = 16  # the most lanes in a vector
TILE = 128
ROW = TILE + WIDTH  # rows a power of two apart would compete for the same lines of the cache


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
    assert final.strides[1] == 8  # so that stores are vectorised, though the rows may lie apart
    for start in range(0, lanes, TILE):
        count = TILE if lanes - start > TILE else lanes - start
        # Lanes tend to come in long runs that read one column. The spare row lists their ends.
        runs, spare = 0, len(tile) - 1
        for i in range(1, count + 1 if len(columns) else 0):
            if i == count or columns[uint64(start + i)] != columns[uint64(start + i - 1)]:
                tile[spare, runs] = i
                runs += 1
        for step in range(steps):
            top = 0
            for port in range(len(indexed)):
                array = inputs[port]
                _, size, width = array.shape
                for part in range(size if step < len(array) else 0):
                    row, source = uint64(top + part), array[step, part]
                    if width == 1:
                        value = source[0]
                        for i in range(count + WIDTH):
                            tile[row, uint64(i)] = value
                    elif not indexed[port] and source.strides[0] == 8:
                        # The loop below again. Knowing the stride, the compiler vectorises it.
                        for i in range(count):
                            tile[row, uint64(i)] = source[uint64(start + i)]
                    elif not indexed[port]:
                        for i in range(count):
                            tile[row, uint64(i)] = source[uint64(start + i)]
                    elif 12 * runs > count:
                        for i in range(count):
                            tile[row, uint64(i)] = source[uint64(columns[uint64(start + i)])]
                    else:
                        first = 0
                        for run in range(runs):
                            value, last = source[columns[start + first]], int(tile[spare, run])
                            for i in range(first, last):
                                tile[row, uint64(i)] = value
                            first = last
                top += size
            kernel(tile.ctypes, count)
            for slot in range(len(recorded)):
                done = rows[recorded[slot]]
                for i in range(count if done >= 0 else 0):
                    history[step, slot, uint64(start + i)] = tile[done, uint64(i)]
        for slot in range(len(rows)):
            done = rows[slot]
            for i in range(count if done >= 0 else 0):
                final[slot, uint64(start + i)] = tile[done, uint64(i)]
