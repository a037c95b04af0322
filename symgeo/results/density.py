"""Results that hold a value at each of some points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symgeo.backends.job import Array


@dataclass(frozen=True, repr=False, eq=False)
class Density:
    """Log densities at the end `points`. `error` is one standard error of each `value`."""

    process: Any
    points: Array
    value: Any
    error: Any

    def __repr__(self) -> str:
        if np.ndim(self.value) == 0:
            return f"Density(log p = {self.value:.5g} ± {self.error:.2g})"
        worst = np.max(self.error, initial=0)
        return f"Density(log p of shape {self.value.shape}, with errors up to {worst:.2g})"
