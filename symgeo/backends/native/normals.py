"""NumPy's own normal draws from an SFC64 generator, bit for bit, and a few times sooner.

NumPy's ziggurat makes 99 draws in 100 from one random word and a table. That case is compiled
here with the generator inside it, and NumPy's C function is called for the others.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.native import jit
from symgeo.backends.native.words import REAL, WORD, Function, Variable, Word

_LAYERS, _BITS = 256, 52


def _source(name: str) -> str:
    code = Function(name, 6)
    generator, out, count, widths, limits, numpy_draw = code.arguments
    builder, stored = code.builder, generator[0]
    state = [Variable(code, stored[i]) for i in range(4)]

    def keep(*words: Word) -> None:
        for variable, word in zip(state, words, strict=True):
            variable.set(word)

    def publish() -> None:
        for i, variable in enumerate(state):
            stored[i] = variable.get()

    for i in code.range(count):
        a, b, c, counter = (variable.get() for variable in state)
        word = a + b + counter
        layer, size = word & (2 * _LAYERS - 1), (word >> 9) & (2**_BITS - 1)
        with code.either(size < limits[layer]) as (inside, outside):
            with inside:
                keep(b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + word, counter + 1)
                width = builder.bitcast(widths[layer].value, REAL)
                draw = builder.fmul(builder.sitofp(size.value, REAL), width)
                out[i] = Word(code, builder.bitcast(draw, WORD))
            with outside:
                publish()
                draw = code.call(numpy_draw, generator, returns=REAL)
                out[i] = Word(code, builder.bitcast(draw, WORD))
                keep(*(stored[j] for j in range(4)))
    publish()
    return code.finish()


def _tables() -> tuple[bytes, bytes]:
    """Each layer's signed width, read off NumPy, and the size below which a draw is accepted."""
    bits = np.random.SFC64(0)
    rng, state, widths = np.random.Generator(bits), bits.state, np.empty(_LAYERS)
    for layer in range(_LAYERS):
        state["state"]["state"][:] = layer + (1 << 9), 0, 0, 0
        bits.state = state
        widths[layer] = rng.standard_normal()
    limits = (np.roll(widths, 1) / widths * (1 - 1e-12) * 2**_BITS).astype(np.int64)
    limits[1] = 0  # the top layer has no part that lies wholly under the density
    return np.concatenate([widths, -widths]).tobytes(), np.tile(limits, 2).tobytes()


@functools.cache
def filler() -> Callable[[np.random.Generator, Array], object]:
    """`fill(rng, out)`, for an SFC64 generator and a contiguous array."""
    pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, pointer, pointer, ctypes.c_int64, pointer, pointer, pointer)
    loop, tables = signature(jit.address("normals", _source, optimise=True)), _tables()
    numpy_draw = getattr(ctypes.CDLL(np.random._generator.__file__), "random_standard_normal", None)
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def fill(rng: np.random.Generator, out: Array) -> None:
        with rng.bit_generator.lock:
            generator = unwrap(rng.bit_generator.capsule, b"BitGenerator")
            loop(generator, out.ctypes.data, out.size, *tables, numpy_draw)

    # NumPy does not promise to keep its method, and another one would make these draws wrong.
    ours, theirs = (np.random.Generator(np.random.SFC64(0)) for _ in range(2))
    trial = np.zeros(4096)
    if numpy_draw:
        fill(ours, trial)
    if np.array_equal(trial, theirs.standard_normal(trial.size)):
        return fill
    return lambda rng, out: rng.standard_normal(out=out)
