"""Which parameters are estimated, and the values that they may take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.errors import SymgeoError
from symgeo.geometry.declarations import free_symbols
from symgeo.kernels.arrays import as_floats
from symgeo.kernels.interface import Kernels


@dataclass(frozen=True)
class Free:
    """The free parameters, in the user's order. A vector θ holds their values."""

    kernels: Kernels
    indices: tuple[int, ...]  # among all of the model's parameters
    lower: Array
    upper: Array

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def symbols(self) -> list[Any]:
        return [self.kernels.model.params[i] for i in self.indices]

    @property
    def positive(self) -> Array:
        return np.array([bool(symbol.is_nonnegative) for symbol in self.symbols], dtype=bool)

    @property
    def in_noise(self) -> Array:
        used = free_symbols((self.kernels.model.scale, self.kernels.model.fields))
        return np.array([symbol in used for symbol in self.symbols], dtype=bool)

    @property
    def start(self) -> Array:
        return np.clip(self.kernels.params[list(self.indices)], self.lower, self.upper)

    def names(self, chosen: Array) -> str:
        return ", ".join(s.name for s, keep in zip(self.symbols, chosen, strict=True) if keep)

    def at(self, theta: Array) -> Kernels:
        params = self.kernels.params.copy()
        params[list(self.indices)] = theta
        return self.kernels.nudged(params)

    def only(self, chosen: Array, theta: Array) -> Free:
        """The chosen parameters, starting from θ, with the others fixed at it."""
        indices = tuple(i for i, keep in zip(self.indices, chosen, strict=True) if keep)
        return Free(self.at(theta), indices, self.lower[chosen], self.upper[chosen])

    def room(self, theta: Array) -> tuple[Array, Array]:
        """The least and the greatest step from θ. A positive parameter never lands on zero."""
        lower = np.where(self.positive, np.maximum(self.lower, theta / 10), self.lower)
        return lower - theta, self.upper - theta

    def require_drift(self, purpose: str, remedy: str) -> None:
        if self.in_noise.any():
            raise SymgeoError(
                f"{purpose} is for drift parameters only, but the noise depends on "
                f"{self.names(self.in_noise)}. {remedy}"
            )


def read_free(X: Any, kernels: Kernels, free: Any, bounds: Any = None) -> Free:
    symbols = kernels.model.params
    own = range(len(getattr(X, "manifold", X).params), len(symbols))
    if free is None and not own:
        raise SymgeoError(
            "the process has no parameters to estimate. Declare some, with starting values, as "
            "in sg.Diffusion(M, scale=s, params={s: 1.0})."
        )
    if free is not None and (isinstance(free, str) or not np.iterable(free)):
        free = [free]
    if isinstance(free, (set, frozenset)):
        free = sorted(free, key=str)
    indices = tuple(own if free is None else (find(key, symbols, own, "free") for key in free))
    if len(set(indices)) < len(indices):
        raise SymgeoError(f"free names a parameter twice: {free}.")
    if bounds is not None and not isinstance(bounds, Mapping):
        raise SymgeoError(f"bounds must be a dict from parameters to (low, high), not {bounds!r}.")
    ends = np.tile([-np.inf, np.inf], (len(symbols), 1))
    for key, interval in (bounds or {}).items():
        index = find(key, symbols, own, "bounds")
        ends[index] = _interval(interval, symbols[index])
    for end, symbol in zip(ends, symbols, strict=True):
        end[0] = max(end[0], 0.0) if symbol.is_nonnegative else end[0]
        end[1] = min(end[1], -1e-300) if symbol.is_negative else end[1]
        if not end[0] < end[1]:
            raise SymgeoError(
                f"the bounds of {symbol} leave it no room. Give low < high, within the sign "
                "that it is declared with, or fix it by leaving it out of free."
            )
    lower, upper = ends[list(indices)].T
    return Free(kernels, indices, lower, upper)


def find(key: Any, symbols: tuple[Any, ...], own: Iterable[int], where: str) -> int:
    """The index of the process's own parameter that a symbol or a name stands for."""
    name, named = getattr(key, "name", key), {symbols[i].name: i for i in own}
    if isinstance(name, str) and name in named:
        return named[name]
    fixed = isinstance(name, str) and any(symbol.name == name for symbol in symbols)
    fault = "is held fixed, as the manifold's parameters always are" if fixed else "is unknown"
    raise SymgeoError(
        f"the parameter {key} in {where} {fault}. Choose from: {', '.join(named) or 'none'}."
    )


def _interval(interval: Any, symbol: Any) -> Array:
    if not isinstance(interval, (tuple, list, np.ndarray)) or len(interval) != 2:
        raise SymgeoError(f"the bounds of {symbol} must be (low, high), not {interval!r}.")
    ends = [d if end is None else end for end, d in zip(interval, (-np.inf, np.inf), strict=True)]
    found = as_floats(ends, f"the bounds of {symbol}")
    if found.ndim != 1:
        raise SymgeoError(f"the bounds of {symbol} must be two numbers, not {interval!r}.")
    return found
