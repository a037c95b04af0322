"""The size of SymPy expressions, found without recursion and without visiting a part twice."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy as sp


class Measure(NamedTuple):
    size: int  # nodes, with a shared part counted at every use, as SymPy's own walks do
    depth: int


def _children(item: Any) -> Any:
    if isinstance(item, sp.MatrixBase):
        return item.values()
    if isinstance(item, sp.Basic):
        return item.args
    return item if isinstance(item, (tuple, list)) else ()


def measure(value: Any) -> Measure:
    """Of an expression, a matrix, or nested sequences of them."""
    # Keyed by identity, because even hashing a deep expression recurses.
    known: dict[int, tuple[Any, Measure]] = {}
    pending = [(value, _children(value))]
    while pending:
        item, children = pending[-1]
        if missing := [c for c in children if id(c) not in known] * (id(item) not in known):
            pending += [(child, _children(child)) for child in missing]
            continue
        pending.pop()
        if id(item) not in known:
            parts = [known[id(child)][1] for child in children]
            depth = max((part.depth for part in parts), default=0)
            known[id(item)] = item, Measure(1 + sum(part.size for part in parts), 1 + depth)
    return known[id(value)][1]
