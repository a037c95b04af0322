"""The bases that suit a model, from coarse to fine, with the modes solved for so far."""

from __future__ import annotations

import bisect
import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.spectral.basis import Family, Unresolved, cometric, rate
from symgeo.engines.spectral.coverage import Coverage
from symgeo.engines.spectral.fourier import Fourier
from symgeo.engines.spectral.gaussians import Gaussians
from symgeo.engines.spectral.harmonics import Harmonics
from symgeo.engines.spectral.modes import Modes
from symgeo.geometry.declarations import free_symbols
from symgeo.kernels.carrying import carried_by
from symgeo.kernels.extent import landmarks
from symgeo.kernels.kernels import Kernels
from symgeo.kernels.mesh import unrolled

MAX_COORDINATES = 8
_SIZES = {
    1: (32, 48, 72, 108, 162, 243, 364, 547, 820, 1230),
    2: (81, 121, 196, 289, 441, 625, 900, 1296, 1849, 2704),
}
# Waves that have decayed by less than this exponent must be in the basis.
_DECAY = 7.0
_PROBES = 96  # well-spread points, between which two levels are compared


class Level(NamedTuple):
    modes: Modes
    misfit: float
    coverage: Coverage


class Hierarchy:
    """Each level has about half as many functions again as the one below it."""

    def __init__(self, kernels: Kernels, points: Array) -> None:
        self.kernels, self.family = kernels, _family(kernels, points)
        everywhere = points if points.shape[1] > _PROBES else _random_points(kernels, points)
        drift = kernels("weak_form")(x=everywhere)
        slope, rest = (np.linalg.norm(v, axis=0).max() for v in (drift.slope, drift.rest))
        if not np.isfinite(slope + rest):
            raise Unresolved("the drift or the noise is singular at some points")
        size = self.family.weyl_constant ** (1 / kernels.dim)
        self.reversible = bool(rest * size < 1e-11 * kernels.diffusivity)
        # A drift against unit noise confines the process to a width of about this inverse.
        self._confinement = math.sqrt((slope + rest / kernels.diffusivity) / size)
        self.sizes = _SIZES[kernels.dim][: None if self.reversible else -1]
        self._solved: dict[int, Level | None] = {}
        self._solving = threading.Lock()
        self.probes = _far_apart(everywhere, _PROBES)

    def first_level(self, t: float) -> int:
        """The lowest level that can check a finer one at time t. It may be past the last."""
        diffusive = 2 * _DECAY / (self.kernels.diffusivity * t)
        number = np.sqrt(diffusive + _DECAY * self._confinement**2)
        needed, top = self.family.weyl_constant * number**self.kernels.dim, len(self.sizes)
        # The top two levels are worth a try for a time that is only a little too short.
        if needed < 1.5 * self.sizes[-1]:
            return min(bisect.bisect(self.sizes, needed), top - 2)
        return top

    def solve(self, level: int) -> Level | None:
        with self._solving:
            if level not in self._solved:
                try:
                    basis = self.family.basis(self.sizes[level])
                    coverage = Coverage(self.kernels, basis.nodes, basis.weights, basis.is_ambient)
                    modes = Modes(self.kernels, basis, self.reversible)
                    self._solved[level] = Level(modes, self._misfit(modes), coverage)
                except Unresolved:
                    self._solved[level] = None
            return self._solved[level]

    def _misfit(self, modes: Modes) -> float:
        """The relative size of what the generator's coefficients have beyond a basis."""
        kernels, place = self.kernels, functools.partial(unrolled, self.kernels)
        number = (modes.basis.size / self.family.weyl_constant) ** (1 / kernels.dim)
        typical = np.einsum("lii->i", cometric(kernels, place, self.probes)) / _PROBES
        units = np.sqrt(typical + 1e-6 * typical.max())[:, None]

        def coefficients(x: Array) -> Array:
            rates = np.array([rate(place, x, v) for v in kernels("unit_fields")(x=x).velocity])
            rates, drift = rates / units, kernels("weak_form")(x=x)
            scaled_drift = (drift.slope + drift.rest / kernels.diffusivity) / number
            spread = np.einsum("fil,fjl->ijl", rates, rates)[np.triu_indices(len(units))]
            return np.vstack([spread, np.einsum("fil,fl->il", rates, scaled_drift)])

        left = coefficients(self.probes) - modes.project(coefficients, self.probes)
        return float(np.sqrt((left**2).mean(axis=1).max()))

    def solving_seconds(self, level: int) -> float:
        """About how long one core takes to solve for a level's modes."""
        n = self.sizes[level]
        nodes = self.family.node_count(n)
        cubic = 2.5e-10 if self.reversible else 1.2e-9
        quadrature = self.family.seconds_per_node * nodes
        return 0.005 + quadrature + 6e-11 * nodes * n * min(n, 1000) + cubic * n**3


def _family(kernels: Kernels, points: Array) -> Family:
    if len(kernels.quotient.periods[0]) == kernels.size == kernels.dim:
        return Fourier(kernels)
    if kernels.components == kernels.size == kernels.dim + 1 and not kernels.quotient.periods[0]:
        try:
            return Harmonics(kernels, points)
        except Unresolved:
            pass
    return Gaussians(kernels, points)


def _random_points(kernels: Kernels, seeds: Array) -> Array:
    """Without equations, long random moves reach everywhere."""
    length = 10 * max(kernels.quotient.periods[1].max(initial=0), 0.1)
    v = length * np.random.default_rng(0).uniform(size=(kernels.components, 8 * _PROBES))
    return kernels.quotient.wrap(kernels.project(kernels("move")(x=seeds[:, :1], v=v).x))


def _far_apart(x: Array, count: int) -> Array:
    chosen, gaps = [0], np.full(x.shape[1], np.inf)
    for _ in range(count - 1):
        gaps = np.minimum(gaps, ((x - x[:, chosen[-1:]]) ** 2).sum(axis=0))
        chosen.append(int(gaps.argmax()))
    return x[:, chosen]


class _Cache(dict[bytes, Hierarchy | str]):
    """The hierarchy at a model's latest parameter values. It is large, so pickles leave it out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, ()


def unsteady(kernels: Kernels) -> str | None:
    """Why one generator does not serve every pair, or None if it does."""
    model = kernels.model
    if model.time in free_symbols((model.drift, model.potential, model.scale, model.fields)):
        return "the process depends on time"
    return "the process has covariates" if carried_by(kernels) else None


@np.errstate(all="ignore")
def _build(kernels: Kernels) -> Hierarchy | str:
    if kernels.dim > 2:
        return f"the manifold has dimension {kernels.dim}, and is no curve or surface"
    if kernels.size > MAX_COORDINATES:
        return f"the manifold has more than {MAX_COORDINATES} coordinates"
    if reason := unsteady(kernels):
        return reason
    if not kernels.elliptic:
        return "the noise does not span the tangent space"
    points = landmarks(kernels)
    if points is None:
        return "the manifold is not compact"
    try:
        return Hierarchy(kernels, points)
    except Unresolved as error:
        return str(error)


def hierarchy_of(kernels: Kernels) -> Hierarchy | str:
    """The model's hierarchy, or the reason why it has none."""
    cache, key = kernels.facts.remember("spectral", _Cache), kernels.params.tobytes()
    found = cache.get(key)
    if found is None:
        cache.clear()
        found = cache[key] = _build(kernels.using("numpy", 1))
    return found
