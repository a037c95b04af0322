"""Choose a mixture's shares, and which guides to drop, from a pilot run of all of them."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.guiding.guides import ROUTE, Guides
from symgeo.engines.guiding.legs import greatest, total
from symgeo.engines.guiding.sampling import local_pairs
from symgeo.engines.guiding.weights import Weighed

_UPDATES = 5
# Scoring a path under one more guide costs this share of drawing it.
_SCORING = 0.5


def tuned_mix(
    guides: Guides, weighed: Weighed, columns: Array, log_density: Array, cautious: bool
) -> Array:
    """The shares with the least variance for their cost. A guide to drop gets zero.

    The pilot covers every guide's ground, so it shows what any smaller mixture would miss.
    Rare, heavy weights it cannot show. So the best arc always stays, and if `cautious` so does
    the best route.
    """
    position = local_pairs(guides)[1]
    owner, routes = position[columns], guides.kind == ROUTE
    family = 2 * guides.leg + routes
    mass = np.exp(weighed.log_weights - log_density[owner]) / np.bincount(owner)[owner]
    useful = np.flatnonzero(mass > 0)
    mass, owner, rivals = mass[useful], owner[useful], weighed.rivals.take(useful, axis=1)
    ratios = weighed.log_ratios.take(useful, axis=1) + log_density[owner]
    ratios = np.where(rivals < 0, 0, np.exp(np.clip(ratios, -300, 300)))
    rivals = np.maximum(rivals, 0)

    def density_of(mix: Array) -> Array:
        return np.einsum("rl,rl->l", mix.take(rivals), ratios) + 1e-150

    def optimised(allowed: Array) -> tuple[Array, Array]:
        # No leg may be left without a guide.
        allowed = allowed | (total(guides.leg, allowed) == 0)
        mix = guides.mix * allowed / total(position, guides.mix * allowed)
        # A fifth goes evenly to a leg's routes and its arcs, however often it has been tuned.
        even = mix / (total(family, mix) + 1e-300)
        even *= total(guides.leg, mix) / total(guides.leg, even)
        for _ in range(_UPDATES):
            density = density_of(mix)
            worth = ratios / density * (mass / density)
            worth = np.bincount(rivals.ravel(), worth.ravel(), len(mix))
            mix = mix * np.sqrt(worth) + 1e-300 * allowed
            mix = 0.8 * mix / total(position, mix) + 0.2 * even
        second_moment = np.bincount(owner, mass / density_of(mix), len(log_density))
        cost = np.bincount(position, mix * (1 + _SCORING * (total(guides.leg, allowed) - 1)))
        return mix, (np.maximum(second_moment - 1, 0) + 0.05) * cost

    whole = optimised(np.ones(len(guides), dtype=bool))
    best_of_kind = whole[0] == greatest(family, whole[0])
    leading = best_of_kind | (whole[0] > 0.15 * greatest(guides.leg, whole[0]))
    smaller = [leading] if cautious else [leading, ~routes]
    mixes, costs = map(np.array, zip(whole, *map(optimised, smaller), strict=True))
    # A pilot sees too little of a tail, so a smaller mixture must win clearly.
    costs[1:] *= 1.25
    return mixes[np.nan_to_num(costs, nan=np.inf).argmin(axis=0)[position], np.arange(len(guides))]
