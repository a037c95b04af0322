"""Every way to get a quantity's numbers, and SymPy's own numbers to compare them with."""

import numpy as np
import sympy as sp


def exported(quantity, target="numpy"):
    namespace = {}
    exec(quantity.source(target), namespace)
    return namespace[quantity.name]


def in_floats(symbols, formulas, points):
    """Formulas as a user would compute with them, in the shape (points, formulas)."""
    function = sp.lambdify(symbols, list(formulas), ["scipy", "numpy"])
    with np.errstate(all="ignore"):
        columns = function(*np.array(points, float).T)
    return np.array([np.broadcast_to(column, len(points)) for column in columns], float).T


def entries(formula):
    return (
        [formula]
        if isinstance(formula, sp.Expr) and not formula.is_Matrix
        else sp.flatten(formula.tolist())
    )


def every_route(manifold, quantity, points):
    """Values, exported code and `.expr`, each in the shape (points, entries)."""
    points = np.array(points, float)
    formulas = [entry.xreplace(dict(manifold.params)) for entry in entries(quantity.expr)]
    return {
        "values": quantity(points, backend="numpy").reshape(len(points), -1),
        "exported": exported(quantity)(points).reshape(len(points), -1),
        "expr": in_floats(manifold.coords, formulas, points),
    }
