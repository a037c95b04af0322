"""Cometrics: reading them, and the metric of a small one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symgeo.batched.cometric import Cometric
from symgeo.batched.entries import Entries, Formulas, diagonal_blocks
from symgeo.batched.process import Brownian
from symgeo.declare import reading
from symgeo.errors import SymgeoError, TooLargeError
from symgeo.geometry.boundary import defining_function
from symgeo.geometry.declarations import Space
from symgeo.kernels.layout import Arrangement

# Scalar programs take a metric. Cofactors give that of a block up to this order at once, and
# they are the faster route for a whole chart of no more coordinates.
MAX_COFACTORS = 4


def given_cometric(metric: Any, cometric: Any) -> Any:
    """The cometric, or the matrix under an unevaluated inverse, or None."""
    if (metric is None) == (cometric is None):
        raise SymgeoError("pass either metric or cometric, which is its inverse.")
    if not isinstance(metric, sp.MatrixExpr) or isinstance(metric, sp.MatrixBase):
        return cometric
    factor, matrices = metric.as_coeff_mmul()[0], metric.as_coeff_mmul()[1].args
    if len(matrices) == 1 and isinstance(power := matrices[0], sp.MatPow) and power.exp == -1:
        return sp.Matrix(reading.objects(power.base)) / factor
    if any(p.exp.is_negative and p.rows > MAX_COFACTORS for p in metric.atoms(sp.MatPow)):
        raise TooLargeError(
            "metric holds the inverse of a large matrix, which cannot be written out. Pass the "
            "inverse of the whole metric as cometric=."
        )
    return None


def read_square(matrix: Any, size: int, name: str) -> Any:
    """A matrix of formulas, whose equal entries count once towards the limit of size."""
    entries = reading.objects(matrix)
    entries = entries.reshape(1, 1) if entries.size == size == 1 else entries
    if entries.shape != (size, size):
        raise SymgeoError(f"{name} must have shape ({size}, {size}), not {entries.shape}.")
    if not all(isinstance(entry, (sp.Basic, int, float)) for entry in entries.flat):
        return reading.expressions(entries, name)
    reading.check_tree(list({id(entry): entry for entry in entries.flat}.values()), name)
    read = functools.cache(lambda entry: reading.expression(entry, name))
    return np.frompyfunc(read, 1, 1)(entries)


def is_large(coords: Any, cometric: Any, params: Any) -> bool:
    """Whether the chart runs on batched linear algebra, which needs numbers for everything."""
    if cometric is None or len(reading.coordinates(coords)[0]) <= MAX_COFACTORS:
        return False
    entries = {id(e): e for e in reading.objects(cometric).flat if isinstance(e, sp.Basic)}
    reading.check_tree(list(entries.values()), "cometric")
    unset = any(value is None for value in reading.mapping(params, "params").values())
    return not unset and not any(entry.has(AppliedUndef) for entry in entries.values())


def read_cometric(
    symbols: tuple[sp.Symbol, ...], points: Arrangement, cometric: Any, domain: Any, params: Any
) -> tuple[Brownian, Any]:
    """Its Brownian motion, and its rows in the declared symbols."""
    given, condition = read_square(cometric, len(symbols), "cometric"), reading.condition(domain)
    distinct = tuple(dict.fromkeys(given.flat))
    values = reading.parameters(params, (distinct, condition))
    reading.distinct_names((*symbols, *values))
    named, condition = reading.resolve((distinct, condition), (*symbols, *values))
    given = np.frompyfunc(dict(zip(distinct, named, strict=True)).get, 1, 1)(given)
    rows = reading.as_tuples(_mirrored(given, symbols, values))
    if domain is not None and domain is not True:
        condition = reading.with_assumed_signs(condition, symbols, named)
    walls = [defining_function(wall) for wall in Space(symbols, domain=condition).boundaries]
    inside = Formulas(walls, symbols, tuple(values)) if walls else None
    entries, key = Entries(rows, symbols, tuple(values)), (symbols, rows, condition)
    geometry = Cometric(entries, inside, points, key).at(np.array(list(values.values())))
    geometry.names = tuple(symbols[i].name for i in points.entries)
    small = max(map(len, blocks_of(rows))) <= MAX_COFACTORS
    return Brownian(geometry, "dear" if small else "none", (*values,), (*values.values(),)), rows


@np.errstate(all="ignore")
def _mirrored(given: Any, symbols: Any, values: reading.Params) -> Any:
    """The matrix with its upper triangle on both sides, where the two are written differently."""
    if any(entry.is_number and not entry > 0 for entry in np.diag(given)):
        raise SymgeoError(
            "the cometric must be positive definite, but its diagonal is not positive."
        )
    i, j = np.nonzero(np.triu(given != given.T))
    if i.size:
        # Points at several scales, and close together too, where a kernel is not negligible.
        x = np.random.default_rng(0).standard_normal((len(symbols), 12)) * 10.0 ** np.arange(
            -3, 3
        ).repeat(2)
        both = Formulas([*given[i, j], *given[j, i]], symbols, tuple(values))
        found = both.jet(np.hstack([x, np.abs(x)]), 0, np.array([*values.values()]), "numpy").values
        upper, lower = np.split(found[:-1], 2)
        if (np.abs(upper - lower) > 1e-6 * (np.abs(upper) + np.abs(lower)) + 1e-200).any():
            raise SymgeoError("the cometric must be a symmetric matrix.")
    return np.where(np.tri(len(given), dtype=bool), given.T, given)


def blocks_of(rows: Any) -> list[Any]:
    return diagonal_blocks(np.array([[entry != 0 for entry in row] for row in rows]))


def by_cofactors(rows: Any) -> Any:
    """The inverse, block by block, with nothing simplified."""
    matrix, inverse = sp.Matrix(rows), sp.zeros(len(rows))
    for block in map(np.ndarray.tolist, blocks_of(rows)):
        if len(block) > MAX_COFACTORS + 2:
            raise TooLargeError(
                "a cometric with periods, undefined functions or parameters without values is "
                f"limited to blocks of order {MAX_COFACTORS + 2}, but has one of {len(block)}."
            )
        # SymPy's determinant would expand (a − b)², which loses digits and ruins bounds.
        names = {entry: sp.Dummy() for entry in matrix[block, block] if not entry.is_number}
        part = matrix[block, block].xreplace(names)
        entries = {name: entry for entry, name in names.items()}
        determinant = part.det(method="laplace").xreplace(entries)
        if determinant == 0:
            raise SymgeoError("the cometric must be positive definite, but is singular.")
        adjugate = part.adjugate("laplace").xreplace(entries) if len(block) > 1 else sp.eye(1)
        for (a, i), (b, j) in ((p, q) for p in enumerate(block) for q in enumerate(block)):
            mirrored = part == part.T and a > b
            inverse[i, j] = adjugate[(b, a) if mirrored else (a, b)] / determinant
    return inverse.tolist()
