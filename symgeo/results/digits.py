"""Print numbers to the digits that their errors call for, whatever their unit and origin."""

from __future__ import annotations

import math

import numpy as np

from symgeo.backends.job import Array


def number(value: float, error: float = math.inf, least: int = 5) -> str:
    """At least `least` significant digits, and enough to show two of the error."""
    if 0 < error < abs(value) < math.inf:
        least = min(max(least, math.ceil(math.log10(abs(value) / error)) + 2), 17)
    return f"{value:.{least}g}"


def point(values: Array, errors: Array) -> str:
    """Entries with a standard error each. One that is lost far inside its error is zero."""
    shown = np.where(np.abs(values) < 1e-9 * errors, 0.0, values)
    return str(np.vectorize(number)(shown, errors).tolist()).replace("'", "")
