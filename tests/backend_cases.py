"""Small programs, and fresh processes, for the tests of the backends."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from symgeo.backends.executable import executable, pack
from symgeo.backends.kernel import Indexed, Kernel
from symgeo.program.functions import call, numeric, where
from symgeo.program.graph import workspace
from symgeo.program.lowering import OPERATIONS
from symgeo.program.program import Inputs

BINARY = ("add", "multiply", "power", "arctan2", "maximum", "minimum", "divide", "remainder")
TESTS = ("less", "less_equal", "equal", "not_equal")
UNARY = sorted({*OPERATIONS.values(), "sqrt", "reciprocal"} - {*BINARY, *TESTS})
UNARY = [op for op in UNARY if not op.startswith("logical")]
AWKWARD = np.array([0, 1, -1, 0.3, -0.7, 2.5, 30, -1e6, 1e22, 1e-200, np.inf, -np.inf, np.nan])


def kernel(recipe, backend):
    with workspace():
        inputs = Inputs()
        program = inputs.finish(recipe.__name__, recipe(inputs))
    return Kernel(executable(pack(program)), backend, {})


def every_function(inputs):
    a, b = inputs("a"), inputs("b")
    outputs = {op: call(op, a) for op in UNARY} | {op: call(op, a, b) for op in BINARY + TESTS}
    for op in ("logical_and", "logical_or"):
        outputs[op] = call(op, call("less", a, b), call("less", 0.0, a))
    return outputs | {
        "where": where(call("less", a, b), 2 * a, call("pi")),
        "z": 1 / outputs["sign"],
    }


def check_every_function(backend):
    a, b = (values.ravel() for values in np.meshgrid(AWKWARD, AWKWARD))
    found = vars(kernel(every_function, backend).scan(2, a=a, b=b))
    with np.errstate(all="ignore"):
        expected = {op: numeric(op)(a) for op in UNARY}
        expected |= {op: numeric(op)(a, b) for op in BINARY + TESTS}
        expected |= {"logical_and": (a < b) & (a > 0), "logical_or": (a < b) | (a > 0)}
        expected |= {"where": np.where(a < b, 2 * a, np.pi), "z": 1 / np.sign(a)}
    for op, value in expected.items():
        np.testing.assert_allclose(found[op], value, rtol=2e-15, err_msg=op)


def recurrence(inputs):
    """Its outputs swap two inputs, reset a third, and include a constant and a zero."""
    x, gain, push = inputs("x", 2), inputs("gain", 2, 2), inputs("push")
    h, kick = inputs("h", shared=True), inputs("kick")
    moved = gain @ x + (push + kick) * call("cos", h)
    return {"x": [x[1], moved[0]], "kick": 0.0, "other": [[moved[1], 0.0], [3.0, h * h]]}


def check_scan(backend, steps, lanes, runs, seed):
    """Shared, strided, changing and indexed inputs, against the same loop in NumPy."""
    rng = np.random.default_rng(seed)
    x, push = rng.standard_normal((lanes, 2)).T, rng.standard_normal((steps, lanes))
    gain, h = rng.standard_normal((steps, 2, 2, 7)), rng.random((steps, 1))
    columns = np.repeat(rng.integers(7, size=lanes), runs)[:lanes]
    found = kernel(recurrence, backend).scan(
        steps,
        record=("other", "x"),
        columns=columns,
        x=x,
        gain=Indexed(gain),
        push=push,
        h=h,
        kick=5,
    )
    for step in range(steps):
        moved = np.einsum("ijl,jl->il", gain[step][..., columns], x)
        moved += (push[step] + 5 * (step == 0)) * np.cos(h[step])
        x, ones = np.array([x[1], moved[0]]), np.ones(lanes)
        other = np.array([[moved[1], 0 * ones], [3 * ones, h[step] ** 2 * ones]])
        np.testing.assert_allclose(found.history.x[step], x, atol=1e-11)
        np.testing.assert_allclose(found.history.other[step], other, atol=1e-11)
    np.testing.assert_allclose(found.x, x, atol=1e-11)
    np.testing.assert_allclose(found.other, other, atol=1e-11)
    assert not found.kick.any()


def start(code, **environment):
    """A fresh Python running `code`, with its output piped."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(process):
    try:
        printed, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed


def run(code, **environment):
    return output(start(code, **environment))
