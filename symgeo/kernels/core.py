"""A model's kernels, bound to parameter values and a backend."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.kernel import Kernel, check_backend, has_numba, standard_normal
from symgeo.backends.parallel import Workers, check_workers, run_blocks
from symgeo.kernels.programs import Programs

Result = TypeVar("Result")


class Core:
    """Looks kernels up by the name of their recipe: `core("step", "euler", True)`.

    Points are columns of `size` numbers, and tangent vectors are columns of `components`.
    """

    def __init__(self, programs: Programs, params: Sequence[float]) -> None:
        self.programs = programs
        self.params = np.array(params, dtype=np.float64)
        self.backend: str = "auto"
        self.workers: Workers = None
        self.model = model = programs.model
        self.size, self.components = len(model.space.coords), model.space.components
        self.dim, self.noise_size = model.space.dim, model.noise_size
        self.has_drift, self.has_boundary = model.has_drift, bool(model.space.boundaries)
        self.has_equations = any(part.equations or part.membership for part in model.space.parts)

    def __getstate__(self) -> dict[str, Any]:
        # An executor stays in the process that owns it.
        return self.__dict__ | {"workers": 1}

    def __copy__(self) -> Self:
        """With the workers, which the default copy would lose to `__getstate__`."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __call__(self, name: str, *options: Any) -> Kernel:
        bound = {"params": self.params, "time": 0.0}
        return Kernel(self.programs.get(name, *options), self.backend, bound)

    def using(self, backend: str = "auto", workers: Workers = None) -> Self:
        check_workers(workers)
        backend = check_backend(backend, workers)
        other = copy.copy(self)
        other.backend, other.workers = backend, workers
        return other

    @property
    def diffusivity(self) -> float:
        """The generator is ½·diffusivity·Δ + D, in the geometry that the kernels use."""
        if self.model.has_own_metric or self.model.scale == 1:
            return 1.0
        return float(self.evaluate(self.model.scale, np.zeros(self.size))[0] ** 2)

    def normal(self, rng: np.random.Generator, *shape: int) -> Array:
        return standard_normal(rng, shape, self.backend)

    @property
    def leaves_cores_idle(self) -> bool:
        """By default NumPy runs on one thread, as its short calls only fight over the lock."""
        return self.workers is None and (self.backend == "numpy" or not has_numba())

    def run(
        self,
        function: Callable[..., Result],
        tasks: Sequence[tuple[Any, ...]],
        label: str | None = None,
    ) -> Iterator[Result]:
        """Yield `function(*task)` for each task, on the workers."""
        return run_blocks(function, tasks, 1 if self.leaves_cores_idle else self.workers, label)

    def evaluate(self, exprs: Any, x: Array) -> Array:
        """SymPy expressions in the model's symbols, or nested tuples of them, at the points x."""
        return self("quantity", "expression", exprs)(x=x).value

    def project(self, x: Array, iterations: int = 12) -> Array:
        """Points projected on the equations by Newton's method. Those that fail become NaN."""
        if not self.has_equations:
            return x
        project = self("project")
        done = project(x=x)
        x, active, last = done.x, np.arange(x.shape[1]), np.full(x.shape[1], np.inf)
        for iteration in range(iterations + 1):
            # Newton's method squares the error, so small moves that stop shrinking are rounding.
            # Smallness alone proves nothing, on a thin shape or one far from the origin.
            size = np.einsum("ij,ij->j", done.x, done.x) + 1e-80
            shrinking = (done.moved > 1e-29 * size) & (done.moved < 0.5 * last)
            moving = (done.moved > 1e-17 * size) | (shrinking & (iteration < iterations))
            active, last = active[moving], done.moved[moving]
            if not active.size or iteration == iterations:
                break
            lanes = slice(None) if active.size == x.shape[1] else active
            done = project(x=x[:, lanes])
            x[:, lanes] = done.x
        x[:, active] = np.nan
        return x

    def is_valid(self, x: Array) -> Array:
        """Whether each point is finite and in the domain, with a positive metric."""
        found = self("validity")(x=x)
        finite = np.isfinite(x).all(axis=0) & np.isfinite(found.pivot)
        return finite & (found.defining > 0) & (found.pivot > 0)
