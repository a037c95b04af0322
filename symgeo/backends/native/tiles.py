"""The loop that feeds every compiled kernel, one tile of lanes at a time.

A tile has a row for each input and output. It stays in the processor's cache through all the
steps of a scan, and the kernel finds each row at a fixed, aligned offset.
"""

from __future__ import annotations

from symgeo.backends.native.words import Function, Variable, Word

WIDTH = 8  # doubles in a vector
LANES = 128
ROW = LANES + 2 * WIDTH  # a fill may run over the last lane
_ALIGNMENT = 8 * WIDTH


def room(rows: int) -> int:
    """How many words a tile needs, with the plan for indexed inputs and slack for aligning."""
    return (rows + 3) * ROW


class _Array:
    """A NumPy array, by the fields of `PyArrayObject` that NumPy's C interface fixes."""

    def __init__(self, address: Word) -> None:
        fields = address + object.__basicsize__
        self.data, self.shape, self.strides = fields[0], fields[2], fields[3]


class _Pieces:
    """A tile's lanes, cut into pieces that read the same column and fit in one vector."""

    def __init__(self, code: Function, memory: Word, columns: Word, count: Word) -> None:
        self.lanes, self.columns = memory, memory + 8 * ROW
        found, lane, column = Variable(code, 0), Variable(code, -WIDTH), Variable(code, 0)
        for i in code.range(count):
            with code.when(columns[i].differs(column.get()) | (i >= lane.get() + WIDTH)):
                lane.set(i)
                column.set(columns[i])
                self.lanes[found.get()], self.columns[found.get()] = i, column.get()
                found.set(found.get() + 1)
        self.count = found.get()


def source(name: str) -> str:
    """The loop. Its arguments are the words unpacked below, and `Job.indexed`."""
    code = Function(name, 2)
    words, indexed = code.arguments
    kernel, steps, ports = words[0], words[1], words[2]
    memory, rows, columns, recorded, final, history = (_Array(words[i]) for i in range(3, 9))
    tile = (memory.data + (8 * 2 * ROW + _ALIGNMENT)) & -_ALIGNMENT
    lanes = final.shape[1]

    def save(output: Word, into: Word) -> None:
        with code.when(rows.data[output] >= 0):
            code.copy(into + start * 8, tile + rows.data[output] * (8 * ROW), count)

    for start in code.range(lanes, LANES):
        count = code.minimum(lanes - start, LANES)
        chosen = code.minimum(count, columns.shape[0])
        pieces = _Pieces(code, memory.data, columns.data + start * 8, chosen)
        for step in code.range(steps):
            top = Variable(code, tile)
            for port in code.range(ports):
                array, first = _Array(words[port + 9]), top.get()
                top.set(first + array.shape[1] * (8 * ROW))
                with code.when(step < array.shape[0]):
                    _load(code, first, array, indexed.byte(port), pieces, step, start, count)
            code.call(kernel, tile, count)
            for slot in code.range(recorded.shape[0]):
                place = step * history.strides[0] + slot * history.strides[1]
                save(recorded.data[slot], history.data + place)
        for output in code.range(rows.shape[0]):
            save(output, final.data + output * final.strides[0])
    return code.finish()


def _load(
    code: Function,
    first: Word,
    array: _Array,
    indexed: Word,
    pieces: _Pieces,
    step: Word,
    start: Word,
    count: Word,
) -> None:
    """Copy one step of an input into its rows of the tile."""
    stride, varies = array.strides[2], array.shape[2].differs(1)
    for part in code.range(array.shape[1]):
        row = first + part * (8 * ROW)
        values = array.data + step * array.strides[0] + part * array.strides[1]
        with code.when(array.shape[2].equals(1)):
            value = values[0]
            for i in code.range(count, WIDTH):
                code.fill(row + i * 8, value, WIDTH)
        with code.when(varies & indexed.differs(0)):
            for i in code.range(pieces.count):
                value = (values + pieces.columns[i] * stride)[0]
                code.fill(row + pieces.lanes[i] * 8, value, WIDTH)
        with code.when(varies & indexed.equals(0)), code.either(stride.equals(8)) as (dense, other):
            with dense:
                code.copy(row, values + start * 8, count)
            with other:
                for i in code.range(count):
                    row[i] = (values + (start + i) * stride)[0]
