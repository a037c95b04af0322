"""How users' points and vectors map to the flat columns that kernels work on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from symgeo.backends.job import Array
from symgeo.geometry.declarations import Space
from symgeo.geometry.units import Units, whole


@dataclass(frozen=True)
class Arrangement:
    """An array of `shape` whose flat entry i holds component `entries[i]`. Entries may repeat."""

    shape: tuple[int, ...]
    entries: tuple[int, ...]
    units: Units | None = None  # of the components, where they are not the user's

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
        columns = rows.T
        if self.repeats:
            member = np.eye(self.size)[:, self.entries]
            columns = (member / member.sum(axis=1, keepdims=True)) @ columns
        return ((columns.T - self.units.origin) / self.units.unit).T if self.units else columns

    def scatter(self, columns: Array) -> Array:
        """(size, batch…) to (batch…, shape…)."""
        if self.units:
            columns = (columns.T * self.units.unit + self.units.origin).T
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
    source: Space | None = None  # the space as it was declared, if this one is in other units

    def rescaled(self, space: Space, units: Units) -> Layout:
        """The layout of `space` in new units. Users' arrays stay in the old ones."""
        origin, unit = ([sp.Rational(value) for value in values] for values in units)
        lengths = dict(zip(space.coords, units.unit, strict=True))
        of_vectors = Units(
            (0.0,) * space.components, tuple(lengths.get(a, 1.0) for a in space.axes)
        )
        return Layout(
            replace(self.points, units=units),
            replace(self.vectors, units=of_vectors),
            tuple(
                (i, whole(span / unit[i]), (low - origin[i]) / unit[i])
                for i, span, low in self.periods
            ),
            tuple(
                tuple((image - origin[i]) / unit[i] for i, image in enumerate(images))
                for images in units.convert(self.symmetries, space.coords)
            ),
            tuple(
                (i, j, sign, (shift + (sign - 1) * origin[j]) / unit[j])
                for i, j, sign, shift in self.folds
            ),
            space,
        )

    def with_symmetries(self, maps: Sequence[tuple[Any, ...]]) -> Layout:
        return replace(self, symmetries=(*self.symmetries, *maps))
