"""Normal draws by Box and Muller's transform of NumPy's exponential and uniform draws.

NumPy's own normal draws mispredict a branch on every other sign, and took most of a simulation's
time. This transform has no branch, so it vectorises. Like the driver, the file is copied into the
disk cache for Numba.
"""

from typing import Any

import numpy as np


def transform(exponential: Any, uniform: Any) -> tuple[Any, Any]:
    """Two independent standard normals, for scalars or for arrays."""
    # Taylor's series gives the sine of a quarter of the angle to 2e-9, and the radius is exact.
    angle = (uniform - 0.5) * (np.pi / 2)
    square = angle * angle
    series = (square * (1 / 362880) - 1 / 5040) * square + 1 / 120
    sine = ((series * square - 1 / 6) * square + 1) * angle
    square = sine * sine
    product, radius = np.sqrt(1 - square) * sine, np.sqrt(128 * exponential)
    return (0.5 - square) * product * radius, (0.125 - product * product) * radius


def fill(rng: Any, first: Any, second: Any) -> None:
    """For Numba. Fill two arrays of equal length."""
    for i in range(len(first)):
        first[i] = rng.standard_exponential()
    for i in range(len(first)):
        second[i] = rng.random()
    for i in range(len(first)):
        first[i], second[i] = transform(first[i], second[i])
