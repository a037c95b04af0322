"""Results that hold paths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symgeo.backends.job import Array


@dataclass(frozen=True, repr=False, eq=False)
class Trajectories:
    """Paths on common `times`. `points` has shape (batch…, paths, times, point…)."""

    process: Any
    times: Array
    points: Array

    @property
    def end(self) -> Array:
        """The last point of each path."""
        return np.take(self.points, -1, axis=-1 - len(self.process.point_shape))

    def _describe(self) -> str:
        return ""

    def __repr__(self) -> str:
        shape = self.points.shape[: -1 - len(self.process.point_shape)]
        return (
            f"{type(self).__name__}({' × '.join(map(str, shape))} paths at {len(self.times)} "
            f"times up to t = {self.times[-1]:g}{self._describe()})"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Paths(Trajectories):
    """Simulated paths. Those in `exited` met an edge, or ran off to infinity, and stay there."""

    exited: Array
    method: str
    steps: int

    def _describe(self) -> str:
        stopped = f", {self.exited.sum()} exited" if self.exited.any() else ""
        return f", {self.steps} {self.method} steps{stopped}"
