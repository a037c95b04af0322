"""A derived quantity: one object that is a formula, a function and its own source code."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers
from symgeo.backends.printer import listing
from symgeo.errors import SymgeoError
from symgeo.export.formulas import formula
from symgeo.kernels.arrays import describe_row
from symgeo.kernels.interface import Kernels
from symgeo.program.program import Program


class Quantity:
    """Call it on points, or read `.expr` and `.source()`."""

    def __init__(self, kernels: Kernels, name: str, *arguments: Any) -> None:
        self.kernels, self.name, self.arguments = kernels, name, arguments

    @property
    def program(self) -> Program:
        return self.kernels("quantity", self.name, *self.arguments).program

    @property
    def expr(self) -> Any:
        return formula(self.kernels.model, (self.name, *self.arguments))

    def __call__(
        self, points: Any, time: float = 0.0, *, backend: str = "auto", workers: Workers = None
    ) -> Array:
        """The values at a batch of points, with shape (batch…, indices…)."""
        kernels = self.kernels.using(backend, workers)
        x, batch = kernels.enter_ambient(points, "points")
        value = kernels("quantity", self.name, *self.arguments)(x=x, time=time).value
        finite = np.isfinite(value.reshape(-1, x.shape[1])).all(axis=0)
        if not finite.all():
            row = describe_row("points", batch, int(finite.argmin()))
            raise SymgeoError(f"{self.name} is not finite at {row}: the formula is singular there.")
        return np.moveaxis(value, -1, 0).reshape((*batch, *value.shape[:-1]))[()]

    def source(self) -> str:
        names = [f"x{i}" for i in range(self.program.input_size)]
        return "\n".join(listing(self.program, names).lines)
