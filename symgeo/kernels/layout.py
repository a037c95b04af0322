"""How users' points and vectors map to the flat columns that kernels work on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgeo.backends.job import Array


@dataclass(frozen=True)
class Arrangement:
    """An array of `shape` whose flat entry i holds component `entries[i]`. Entries may repeat."""

    shape: tuple[int, ...]
    entries: tuple[int, ...]

    @classmethod
    def plain(cls, *shape: int) -> Arrangement:
        return cls(shape, tuple(range(math.prod(shape))))

    @classmethod
    def joined(cls, parts: Sequence[Arrangement]) -> Arrangement:
        entries: list[int] = []
        for part in parts:
            offset = max(entries, default=-1) + 1
            entries += [offset + entry for entry in part.entries]
        return cls((len(entries),), tuple(entries))

    @property
    def size(self) -> int:
        return max(self.entries) + 1

    @property
    def repeats(self) -> bool:
        return self.size < len(self.entries)

    def gather(self, rows: Array) -> Array:
        """(lanes, entries) to (size, lanes). Repeated entries are averaged."""
        if not self.repeats:
            return rows.T
        member = np.eye(self.size)[:, self.entries]
        return (member / member.sum(axis=1, keepdims=True)) @ rows.T

    def scatter(self, columns: Array) -> Array:
        """(size, batch…) to (batch…, shape…)."""
        rows = np.moveaxis(columns[list(self.entries)] if self.repeats else columns, 0, -1)
        return rows.reshape(*columns.shape[1:], *self.shape)


@dataclass(frozen=True)
class Layout:
    points: Arrangement
    vectors: Arrangement
    # (coordinate, period, lower end of its interval). The last two are SymPy expressions.
    periods: tuple[tuple[int, Any, Any], ...] = ()
    # Maps of the coordinates that generate the finite group which the space is divided by.
    symmetries: tuple[tuple[Any, ...], ...] = ()
    # (angle, other coordinate, sign, shift), where half the angle's period on is the same point
    # with the other coordinate at sign·value + shift. Users see only the first half.
    folds: tuple[tuple[int, int, int, Any], ...] = ()

    def with_symmetries(self, maps: Sequence[tuple[Any, ...]]) -> Layout:
        return replace(self, symmetries=(*self.symmetries, *maps))
