"""Make frozen bridges as smooth in the parameters as they can be, for the sake of scores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symgeo.engines.guiding.guides import ARC, Guides, arc_guides
from symgeo.engines.guiding.legs import total
from symgeo.engines.guiding.refining import Plan, Refinement
from symgeo.engines.guiding.sampling import local_pairs, sample_round
from symgeo.kernels.interface import Kernels

_PILOT = 48
_MOST_VARIANCE = 0.6


def reaimed(kernels: Kernels, guides: Guides) -> Guides:
    """The arcs as they would be built at these parameter values, which steadies the weights."""
    arcs = guides.kind == ARC
    if guides.steps == 1 or not kernels.has_drift or not arcs.any():
        return guides
    some = guides if arcs.all() else guides.take(arcs)
    new = arc_guides(kernels, some, some.grid, some.mix)
    nodes, share = guides.nodes.copy(), guides.share.copy()
    nodes[..., arcs], share[..., arcs] = new.nodes, new.share
    return replace(guides, nodes=nodes, share=share)


def prefer_arcs(done: Refinement, plan: Plan) -> list[Plan]:
    """Drop the routes of the pairs whose density the arc alone is seen to give.

    Between rival routes a path's weight changes so fast that its derivatives have heavy tails.
    """
    if plan.coarse is None or (plan.fine.kind == ARC).all():
        return [plan]
    first = np.unique(plan.fine.leg, return_index=True)[1]
    mix, kernels = total(plan.fine.leg, plan.fine.mix)[first], done.kernels
    fine, coarse = (
        arc_guides(kernels, guides.take(first), guides.grid[:, first], mix)
        for guides in (plan.fine, plan.coarse)
    )
    pairs, position = local_pairs(fine)
    tally = sample_round(kernels, fine, coarse, np.full(len(pairs), _PILOT), done.rng, False).tally
    miss = tally.value - done.value[pairs]
    spread = np.sqrt(tally.variance / tally.units + done.error[pairs] ** 2)
    served = (tally.variance < _MOST_VARIANCE) & (np.abs(miss) < 3 * spread + 0.02)
    # A route that the arcs tend to miss shows in the sum, if not in any one pair.
    if abs(miss[served].sum()) > 3 * np.linalg.norm(spread[served]) + 0.005 * served.sum():
        return [plan]
    own, others = served[position], ~served[local_pairs(plan.fine)[1]]
    units = np.maximum(tally.variance[served] / done.goal.noise**2, 2)
    parts = (
        Plan(fine.take(own), coarse.take(own), units),
        Plan(plan.fine.take(others), plan.coarse.take(others), plan.units[~served]),
    )
    return [part for part in parts if len(part.fine)]
