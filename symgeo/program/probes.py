"""Random inputs at which a formula is likely to show its faults: large, small, and far out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgeo.program.functions import UNKNOWN, read_unknown
from symgeo.program.precise import Array, in_floats
from symgeo.program.program import CONSTANT, Operand, Program

_POINTS = 320
# The decades that a point's numbers spread over. In the last, exponentials start to overflow.
_DECADES = np.resize([(-0.5, 0.5), (-1.5, 1.5), (-4, 4), (-12, 12), (1.3, 3)], (_POINTS, 2)).T
_WALK, _NEWTON_STEPS = 40, 80
# The first operations of a program are mostly the user's own.
_MOST_RULES = 200
_POWERS = {"reciprocal": -1, "sqrt": 0.5, "abs": 1, "sign": 0}


def probe_points(program: Program, symbols: Sequence[Any], unknowns: Sequence[Any]) -> Array:
    """Columns of inputs at which the outputs `zero` vanish and those in `positive` are so.

    The output `normals` is the Jacobian of `zero` by the input `x`.
    """
    rng = np.random.default_rng(0)
    signs = np.array([bool(s.is_nonnegative) - bool(s.is_nonpositive) for s in symbols])[:, None]
    whole = np.array([bool(symbol.is_integer) for symbol in symbols])[:, None]
    shifts, balances = _shifts(program), _balances(program, unknowns)

    def run(results: Sequence[Operand], x: Array) -> Array:
        return in_floats(program, results, x, unknowns)

    def draw() -> Array:
        shape = len(symbols), _POINTS
        x = 10 ** rng.uniform(_DECADES[0], _DECADES[1], shape)
        units = np.zeros(shape)
        for row in rng.permutation(len(x)) if len(balances) else ():
            # Half of the points are in units that make two terms, or an argument and 1, alike.
            rules = balances[balances[:, row] != 0]
            if len(rules):
                rules = rules[rng.integers(len(rules), size=_POINTS)].T
                excess = (rules[:-1] * units).sum(axis=0) + rules[-1]
                units[row, ::2] = np.clip(-excess / rules[row], -100, 100)[::2]
        x *= 10**units * np.where(signs, signs, rng.choice([-1, 1], shape))
        x[:, -_POINTS // 8 :] *= rng.random((len(x), _POINTS // 8)) < 0.5
        return np.where(whole, np.round(x), x)

    def faults(x: Array) -> Array:
        strict = np.array([bool(s.is_nonzero) for s in symbols])[:, None]
        wrong = (signs * x < 0) | (strict & (x == 0)) | ~np.isfinite(x)
        return wrong.sum(axis=0) + (~(run(program.output("positive"), x) > 0)).sum(axis=0)

    def centred(x: Array) -> Array:
        """A third of the points go close to where sums such as x − c vanish."""
        for row in rng.permutation([row for row in shifts if not whole[row]]).astype(int):
            chosen = rng.integers(len(shifts[row]), size=_POINTS), np.arange(_POINTS)
            trial = x.copy()
            trial[row] = 0
            start = run(shifts[row], trial)[chosen]
            trial[row] = np.abs(start) * 1e20
            centre = -start * trial[row] / (run(shifts[row], trial)[chosen] - start)
            near = 10 ** rng.uniform(-9, -1, _POINTS) * centre
            offset = np.where(np.abs(x[row]) < np.abs(centre), x[row], near)
            moved = (np.arange(_POINTS) % 3 == 0) & (np.abs(offset) > 1e-13 * np.abs(centre))
            x[row] = np.where(moved & np.isfinite(centre), centre + offset, x[row])
        return x

    with np.errstate(all="ignore"):
        x = centred(draw())
        wrong = faults(x)
        for _ in range(_WALK):
            if np.mean(wrong > 0) < 0.2:
                break
            trial = np.where(rng.random(x.shape) < max(0.3, 1 / len(x)), draw(), x)
            left = faults(trial)
            better = (wrong > 0) & (left <= wrong)
            x, wrong = np.where(better, trial, x), np.where(better, left, wrong)
        if program.output("zero"):
            x = _settled(program, x, run, rng)
        return x[:, faults(x) == 0]


def _balances(program: Program, unknowns: Sequence[Any]) -> Array:
    """Rows (a, b) such that a·log₁₀|inputs| + b = 0 where a formula changes its behaviour."""
    numbers = [float(sp.log(abs(number).evalf())) / math.log(10) for number in unknowns]
    if max(map(abs, numbers), default=0) < 2:
        return np.zeros(0)
    axes, rules = np.eye(program.input_size + 1), []

    def size(op: str, *args: Array) -> Array:
        if op.startswith(UNKNOWN):
            return axes[-1] * numbers[read_unknown(op)[0]]
        if op == "multiply":
            return args[0] + args[1]
        if op in _POWERS:
            return args[0] * _POWERS[op]
        if len(args) == 1:
            rules.append(args[0])
            return axes[-1] * 0
        if len(args) == 2 and op != "power":
            rules.append(args[0] - args[1])
        return args[len(args) == 3] if args else axes[-1] * 0

    program.run(program.results, axes[:-1], lambda _: axes[-1] * 0, size)
    return np.unique(rules[:_MOST_RULES], axis=0) if rules else np.zeros(0)


def _shifts(program: Program) -> dict[int, list[Operand]]:
    """For each input, the early sums that are linear in it."""
    # Bit i says that a value depends on input i, and that it does so other than linearly.
    uses = {CONSTANT: (0, 0)} | {row: (1 << row, 0) for row in range(program.input_size)}
    found: dict[int, list[Operand]] = {}
    for index, (op, args) in enumerate(program.instructions, start=program.input_size):
        depends = curved = 0
        for own, bent in (uses[arg] for _, arg in args):
            curved |= bent | {"add": 0, "multiply": own & depends}.get(op, own)
            depends |= own
        uses[index] = depends, curved
        first, second = (uses[arg][0] for _, arg in args) if op == "add" else (0, 0)
        linear = (first ^ second) & ~curved
        while linear and index < program.input_size + _MOST_RULES:
            row = linear.bit_length() - 1
            linear ^= 1 << row
            found.setdefault(row, []).append((1.0, index))
    return found


def _settled(program: Program, x: Array, run: Any, rng: np.random.Generator) -> Array:
    """The points on which Newton's method solves the equations to rounding."""
    rows, count = program.input_rows["x"], len(program.output("zero"))
    results, done = program.output("zero") + program.output("normals"), []
    # Some coordinates are all but held, so that they stay where they were put.
    held = (rng.random((_POINTS, 1, len(rows))) < 0.5) & (rng.random((_POINTS, 1, 1)) < 0.6)
    freedom = np.where(held & (count == 1), 1e-60, 1.0)
    for _ in range(_NEWTON_STEPS):
        found = run(results, x)
        values, normals = found[:count].T, found[count:].T.reshape(-1, count, len(rows))
        rounding = 4e-16 * np.einsum("lij,jl->li", np.abs(normals), np.abs(x[rows]))
        solved = (np.abs(values) <= rounding).all(axis=1) & normals.any(axis=2).all(axis=1)
        done.append(x[:, solved])
        moves = normals * freedom
        gram = moves @ normals.transpose(0, 2, 1)
        gram += np.eye(count) * (1e-14 * gram + 1e-300)
        left = ~solved & np.isfinite(gram).all(axis=(1, 2)) & np.isfinite(values).all(axis=1)
        if not left.any():
            break
        x, weights = x[:, left], np.linalg.solve(gram[left], values[left, :, None])
        x[rows] -= (weights * moves[left]).sum(axis=1).T
        freedom = freedom[left]
    return np.concatenate(done, axis=1)
