"""How rough the way is between two points: this sets the steps, and how hard to search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.images import rough_distance
from symgeo.engines.guiding.legs import Legs, greatest
from symgeo.kernels.interface import Kernels

MAX_STEPS = 2048

_PROBES = 6


class Terrain(NamedTuple):
    reach: Array  # the length of the longest path that could matter
    simple: Array  # whether there is no room for a second path of least action
    steps: Array  # a power of two, the same for all legs of a pair, that resolves the way


def inspect_terrain(kernels: Kernels, legs: Legs, cut: float) -> Terrain:
    near, far = rough_distance(kernels, legs.x, legs.y)
    near, far = np.nan_to_num(near, nan=np.pi), np.nan_to_num(far, nan=np.pi)
    variance = kernels.speed * legs.t
    ricci, bending, push, stretch = _largest_sizes(kernels, legs, variance)
    curvature = np.maximum(ricci / max(kernels.dim - 1, 1), bending)
    reach = np.sqrt(near**2 + 2 * cut * variance)
    # Two geodesics between the same points make a loop, which must turn through a full circle.
    loop = (np.minimum(far, 3 * near) + reach + push * legs.t) * np.sqrt(curvature)
    simple = ((loop < 1.6 * np.pi) | (kernels.size == 1)) & (stretch * legs.t < 1.5)
    if any(kernels.reach) and kernels.dim > 1:
        simple &= False  # a hole in the domain can be passed on either side
    turning = np.minimum((near + push * legs.t) * np.sqrt(curvature), 32)
    needed = np.fmax(
        turning, np.fmax(1.5 * stretch * legs.t, variance * np.maximum(ricci, bending))
    )
    steps = 2 ** np.ceil(np.log2(np.clip(greatest(legs.pair, needed), 2, MAX_STEPS / 4)))
    return Terrain(reach, simple, steps.astype(int))


def _largest_sizes(kernels: Kernels, legs: Legs, variance: Array) -> list[Array]:
    """The recipe's sizes along the straight way, and a bridge's width to its sides."""
    k, count = kernels.components, len(legs)
    shares, still = 1 / np.arange(_PROBES - 1, 1, -1)[:, None], np.zeros(k)
    way = kernels("walk").scan(
        _PROBES - 2, record=("x",), x=legs.x, aim=legs.y, w=still, share=shares, stride=0
    )
    points = np.concatenate([legs.x, *way.history.x, legs.y], axis=1)
    fractions = np.linspace(0, 1, _PROBES)[:, None]
    times = (legs.start + fractions * legs.t).ravel()
    draws = np.random.default_rng(0).standard_normal((2, k, _PROBES))
    draws[0, :, 1::2] = -draws[0, :, ::2]
    aside, w = np.repeat(draws, count, axis=2)
    probe = kernels("roughness")
    on_way = probe(x=points, w=w, time=times)
    # Going further than the radius of curvature would only probe where the short step fails.
    width = np.minimum(
        np.tile(np.sqrt(variance) / 2, _PROBES),
        0.5 / np.sqrt(on_way.bending * kernels.dim + 1e-300),
    )
    beside = kernels("shift")(x=points, w=aside * width).x
    off_way = probe(x=beside, w=aside, time=times)
    valid = kernels.is_valid(np.concatenate([points, beside], axis=1)).reshape(2 * _PROBES, count)
    sizes = []
    for name in ("ricci", "bending", "push", "stretch"):
        values = np.concatenate([getattr(on_way, name), getattr(off_way, name)]).reshape(
            valid.shape
        )
        sizes.append(np.where(valid & np.isfinite(values), values, 0).max(axis=0))
    return sizes
