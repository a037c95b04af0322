"""Normal draws by Box and Muller's transform of NumPy's exponential draws.

NumPy's own normal draws mispredict a branch on every other sign, and took most of a simulation's
time. This transform has no branch, so it vectorises. Like the driver, the file is copied into the
disk cache for Numba.
"""

from typing import Any

import numpy as np

# A least-squares fit of tan(πa) = a (a⁴ + P₁a² + P₀) / (Q₃a⁶ + Q₂a⁴ + Q₁a² + Q₀) for |a| ≤ 1/2.
_P1, _P0 = -5.950259378494, 4.95131029288
_Q3, _Q2, _Q1, _Q0 = -0.154107541084, 3.137816587548, -7.079026491527, 1.576051016599


def transform(exponential: Any) -> tuple[Any, Any]:
    """Two independent standard normals, for a scalar or an array.

    An exponential has no memory, so its digits past the 26th binary place are independent of
    those before, and uniform to one part in 2²⁶. They give the angle.
    """
    turn = exponential * 2.0**26
    turn -= np.floor(turn)
    turn -= 0.5
    square = turn * turn
    rise = ((square + _P1) * square + _P0) * turn
    run = ((square * _Q3 + _Q2) * square + _Q1) * square + _Q0
    sine = rise * run
    rise *= rise
    run *= run
    scale = np.sqrt(2 * exponential)
    scale /= run + rise
    run -= rise
    run *= scale
    sine *= scale
    sine *= 2
    return sine, run


def fill(rng: Any, first: Any, second: Any) -> None:
    """For Numba. Fill two arrays of equal length."""
    for i in range(len(first)):
        first[i] = rng.standard_exponential()
    for i in range(len(first)):
        first[i], second[i] = transform(first[i])
