"""Nodes and weights that integrate over the part of a manifold where some points lie."""

from __future__ import annotations

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.engines.fitting.observations import Pairs
from symgeo.engines.fitting.transition import split_densities
from symgeo.engines.pacing import local_rate
from symgeo.kernels.interface import Kernels

# Independent rules, whose spread is the error. Node i belongs to rule i % RULES.
RULES = 8
_NODES, _CENTRES = 2**15, 128
_FREEDOM = 3


def quadrature(kernels: Kernels, cloud: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Importance sampling of the declared volume: nodes, and the logs of their weights."""
    plain, images = kernels.brownian(), kernels.orbit(cloud)
    cloud = np.concatenate(images, axis=1)
    draw = _in_coordinates if kernels.size == kernels.dim else _round_centres
    x, log_weights = draw(plain, cloud, rng)
    valid = plain.is_valid(plain.wrap(x)) & np.isfinite(log_weights)
    log_weights = log_weights - np.log(len(images) * len(log_weights))
    return np.where(valid, plain.wrap(x), cloud[:, :1]), np.where(valid, log_weights, -np.inf)


def _uniform(size: int, count: int, rng: np.random.Generator) -> Array:
    rules = [scipy.stats.qmc.Sobol(size, seed=rng).random(count // RULES) for _ in range(RULES)]
    return np.stack(rules, axis=1).reshape(count, size).T + 2.0**-31


def _in_coordinates(
    kernels: Kernels, cloud: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Uniform in the angles, and Student's t along the cloud's axes in the other coordinates."""
    indices, periods, lows = kernels.periods
    x = _uniform(kernels.size, _NODES, rng)
    x[indices] = lows + periods * x[indices]
    log_weights = np.full(_NODES, np.log(periods).sum())
    others = np.delete(np.arange(kernels.size), indices)
    if others.size:
        core = np.clip(cloud[others], *np.quantile(cloud[others], [0.01, 0.99], 1)[..., None])
        root, student = np.linalg.cholesky(np.atleast_2d(np.cov(core))), scipy.stats.t(_FREEDOM)
        z = student.ppf(x[others])
        x[others] = core.mean(axis=1, keepdims=True) + root @ z
        log_weights += np.log(np.diag(root)).sum() - student.logpdf(z).sum(axis=0)
    return x, log_weights + np.log(kernels("quantity", "volume_element")(x=x).value)


def _round_centres(kernels: Kernels, cloud: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A mixture of short Brownian steps from points of the cloud. Half of them go further."""
    centres, each = cloud[:, rng.choice(cloud.shape[1], _CENTRES, replace=False)], _NODES // 256
    between = kernels("short_log")(
        x=np.repeat(centres, _CENTRES, axis=1), y=np.tile(centres, _CENTRES)
    )
    neighbour = np.median(np.sort(between.squared.reshape(_CENTRES, -1), axis=1)[:, 8])
    rate = local_rate(kernels, centres, 0.0, rng.standard_normal((kernels.noise_size, _CENTRES)))
    h = np.minimum(np.resize([1, 6], _CENTRES) * neighbour, 0.2 / np.maximum(rate, rate.mean()))
    draws = scipy.special.ndtri([_uniform(kernels.components, each, rng) for _ in range(_CENTRES)])
    x = kernels("replica_step", ())(
        x=np.repeat(centres, each, axis=1),
        h=np.repeat(h, each),
        draws=np.concatenate(draws, axis=1),
        alive=1,
    ).x
    x, density = kernels.settle(x), np.zeros(x.shape[1])
    for centre, gap in zip(centres.T, h, strict=True):
        starts, gaps = np.broadcast_to(centre[:, None], x.shape), np.full(len(density), gap)
        value, strain = split_densities(
            kernels, Pairs(starts, kernels.unwrap(x, starts), gaps, gaps)
        )
        density += np.where(strain < 100, np.exp(value), 0)
    return x, -np.log(density / _CENTRES)
