"""The densities of some fixed pairs in one basis, as smooth functions of the parameters."""

from __future__ import annotations

import copy

import numpy as np

from symgeo.backends.job import Array
from symgeo.batched.matrices import expm
from symgeo.engines.pairs import Pairs
from symgeo.engines.spectral.basis import Basis, Unresolved
from symgeo.engines.spectral.modes import Modes, at_images, galerkin
from symgeo.kernels.kernels import Kernels

# The modes cost about as much as so many matrix exponentials.
FEW_TIMES = 5


def distinct_times(t: Array) -> tuple[Array, Array]:
    """The times, and which each lane has. Gaps between even times differ in their last digits."""
    _, first, which = np.unique(np.log(t).round(8), return_index=True, return_inverse=True)
    return t[first], which


class FixedPairs:
    """With Galerkin's matrices A and M, the kernel is φ(x)ᵀ exp(t·M⁻¹A) M⁻¹ φ(y)."""

    def __init__(self, kernels: Kernels, basis: Basis, pairs: Pairs) -> None:
        self._basis, self._pairs, self._times = basis, pairs, distinct_times(pairs.t)
        self._starts, self._ends = basis.values(pairs.x), at_images(kernels, basis, pairs.y)
        self._volume_ratio = kernels("gauge")(x=basis.nodes).volume_ratio

    def log_densities(self, kernels: Kernels) -> Array:
        """At these kernels' parameter values. What is not positive gives −inf."""
        basis, pairs = copy.copy(self._basis), self._pairs
        nodes, start, end = (kernels("gauge")(x=p) for p in (basis.nodes, pairs.x, pairs.y))
        # The noise's parameters change the induced volume.
        basis.weights = basis.weights * np.exp(nodes.volume_ratio - self._volume_ratio)
        try:
            values = np.log(np.maximum(self._kernel(kernels, basis), 0))
        except (Unresolved, np.linalg.LinAlgError):
            return np.full(len(pairs), np.nan)
        return values + end.gauge + end.volume_ratio - start.gauge

    def _kernel(self, kernels: Kernels, basis: Basis) -> Array:
        times, which = self._times
        if len(times) > FEW_TIMES:
            reversible = not kernels("weak_form")(x=basis.nodes).rest.any()
            modes = Modes(kernels, basis, reversible)
            return modes.between(self._starts, self._ends, self._pairs.t)
        mass, form = galerkin(kernels, basis, reversible=False)
        orthonormal, values = np.linalg.inv(np.linalg.cholesky(mass)), np.empty(len(which))
        for k, flow in enumerate(expm(times[:, None, None] * (orthonormal @ form @ orthonormal.T))):
            lanes = which == k if len(times) > 1 else slice(None)
            carried = orthonormal.T @ flow @ orthonormal @ self._ends[:, lanes]
            values[lanes] = np.einsum("kl,kl->l", self._starts[:, lanes], carried)
        return values
