"""Read tables by the names of their columns, where those are the names of the coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgeo.errors import SymgeoError


def _labels(table: Any) -> list[Any] | None:
    """The keys of a frame, a mapping, a structured array or one labelled row."""
    if fields := getattr(getattr(table, "dtype", None), "names", None):
        return list(fields)
    if isinstance(table, Mapping):
        return list(table)
    for attribute in ("_fields", "column_names", "columns"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    if hasattr(type(table), "iloc") and table.index.dtype.kind == "O":
        return list(table.index)
    return None


def _column(table: Any, label: Any) -> Any:
    return getattr(table, label) if isinstance(table, tuple) else table[label]


def _find(name: str, texts: list[str]) -> list[int]:
    """The columns with this name, or else with it in another case."""
    exact = [i for i, text in enumerate(texts) if text == name]
    return exact or [i for i, text in enumerate(texts) if text.casefold() == name.casefold()]


def named_columns(table: Any, names: Sequence[str], argument: str) -> list[Any] | None:
    """A column for each of `names`, or None if `table` is to be read by position.

    Further columns are ignored. Labels that name no coordinate say nothing about the order.
    """
    if isinstance(table, (list, tuple)) and table and not hasattr(table, "_fields"):
        if type(table[0]) in (float, int, list) or _labels(table[0]) is None:
            return None
        return _stacked(table, names, argument)
    labels = _labels(table)
    if labels is None:
        return None
    texts = [str(label).strip() for label in labels]
    found = [_find(name, texts) for name in names]
    if all(len(at) == 1 for at in found) and len({at[0] for at in found}) == len(set(names)):
        return [_column(table, labels[at[0]]) for at in found]
    # A mapping has no order that could be meant. A matrix's columns are not its entries.
    ordered = not isinstance(table, Mapping)
    if ordered and all(i in at for i, at in enumerate(found) if at and names.count(names[i]) == 1):
        structured = getattr(getattr(table, "dtype", None), "names", None)
        return [table[k] for k in labels] if structured and len(labels) == len(names) else None
    wanted = ", ".join(dict.fromkeys(names))
    shown = ", ".join(texts[:12]) + ", ..." * (len(texts) > 12)
    cause = (
        "Some names match, but in other places, so it is ambiguous whether to read it by name or "
        f"by position. Name one column for each of {wanted}, or pass a plain array in that order."
        if ordered
        else "Give one entry for each."
    )
    raise SymgeoError(
        f"{argument} has the columns {shown}, and the coordinates are {wanted}. {cause}"
    )


def _stacked(tables: Sequence[Any], names: Sequence[str], argument: str) -> list[Any] | None:
    """A list of records, or of tables, each of which may have its own order."""
    parts = [named_columns(table, names, argument) for table in tables]
    if all(part is None for part in parts):
        return None
    for i, part in enumerate(parts):
        if part is None:
            raise SymgeoError(
                f"item {i} of {argument} lacks the column names that the others have."
            )
    return [[np.asarray(part[i])[()] for part in parts if part] for i in range(len(names))]
