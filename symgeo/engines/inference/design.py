"""Choose the guides, steps and paths that are held fixed while a likelihood is explored."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import streams
from symgeo.engines.bridging.common_numbers import BridgeBatch, batches_of
from symgeo.engines.bridging.guides import arc_guides
from symgeo.engines.bridging.importance import local_pairs, sample_round
from symgeo.engines.bridging.policy import Goal
from symgeo.engines.bridging.refinement import Plan, Refinement
from symgeo.engines.extrapolation import expected_order, extrapolated
from symgeo.engines.geodesy.blocks import wide_blocks
from symgeo.engines.geodesy.curvature import bound_curvature
from symgeo.engines.geodesy.images import list_lifts
from symgeo.engines.geodesy.lifts import Lifts, is_graded, total, working_grid
from symgeo.engines.inference.plane_batch import plane_batch
from symgeo.engines.inference.spectral_batch import (
    ParameterBatch,
    SpectralBatch,
    parameter_batch,
    spectral_batch,
)
from symgeo.engines.pairs import Pairs
from symgeo.engines.resolution import MAX_STEPS
from symgeo.kernels.kernels import Kernels
from symgeo.recipes.guides import ARC

# The antithetic pairs of a pilot run, and the most path-steps for one pair of points.
_PILOT, _EFFORT = 16, 1e6
# The guides of all blocks are kept anyway, and each block adds a few short batches of hard pairs.
_WIDER = 8
# The variance of an untuned arc's weight, within a few standard deviations on a sphere or a torus.
_UNTUNED_VARIANCE = 0.1
# The pilot run that tries arcs in place of a mixture, and the most variance that they may show.
_ARC_PILOT, _MOST_ARC_VARIANCE = 48, 0.6


class Design(NamedTuple):
    """Guides stay valid away from where they were made, but their variance grows.

    Attributes:
        noise: The Monte Carlo error to allow in each log density.
        bias: The discretisation error to allow in each.
        unbiased: Give the log of an unbiased estimate of the discretised density, as a
            pseudo-marginal chain needs, and do not extrapolate.
        region: (r, s), to serve starts up to r standard deviations away and times up to s times
            longer, with guides that suit them all but are not tuned.
        least_steps: For the pairs that one step does not serve. Two coarse grids can agree by
            chance, to within less than a sum over many pairs needs. The default is 4 or 8.
        smooth: Choose guides for derivatives in the parameters.
        one_start: All pairs share their start and their time, and nothing else will vary.
        visits: If only the parameters will vary, about how many values they will take.
    """

    noise: float
    bias: float
    unbiased: bool = False
    region: tuple[float, float] | None = None
    least_steps: int | None = None
    smooth: bool = False
    one_start: bool = False
    visits: int = 0

    @property
    def goal(self) -> Goal:
        # Extrapolation removes most of the fine grid's error.
        bias = self.bias * (1 if self.unbiased else 1.5)
        return Goal(
            self.noise, bias, _EFFORT, _PILOT, True, resolving_steps=MAX_STEPS, one_step=self.bias
        )


def bias_for(count: float) -> float:
    """The bias in each of so many log densities that moves an estimate by a tenth of its error."""
    return float(min(0.1 / np.sqrt(count), 0.02))


def by_solver(
    kernels: Kernels, pairs: Pairs, lanes: Array, design: Design
) -> SpectralBatch | ParameterBatch | None:
    """A batch of those lanes that eigenfunctions or a grid serve better than bridges would."""
    # Their error is three times the gap between two bases.
    given = kernels, pairs, lanes, min(design.noise, 3 * design.bias), design.goal.cut
    if kernels.dim <= 2 and design.one_start:
        return spectral_batch(*given, design.region)
    # On a curve, a fit has a grid.
    if kernels.dim != 2 or not design.visits:
        return None
    return parameter_batch(*given, design.visits) or plane_batch(
        kernels, pairs, lanes, design.bias, design.goal.cut, design.visits
    )


def design_bridges(
    kernels: Kernels, pairs: Pairs, lanes: Array, design: Design, rng: np.random.Generator
) -> tuple[list[Any], Array]:
    """Batches for the pairs in these lanes, and each one's expected error, or inf for no path."""
    if solved := by_solver(kernels, pairs, lanes, design):
        error, rest = np.empty(len(lanes)), ~np.isin(lanes, solved.pairs)
        error[~rest] = solved.error
        if not rest.any():
            return [solved], error
        batches, error[rest] = _bridges(kernels, pairs, lanes[rest], design, rng)
        return [solved, *batches], error
    return _bridges(kernels, pairs, lanes, design, rng)


def _bridges(
    kernels: Kernels, pairs: Pairs, lanes: Array, design: Design, rng: np.random.Generator
) -> tuple[list[BridgeBatch], Array]:
    own = pairs[lanes]
    blocks = wide_blocks(kernels, own.x, own.y, own.t, design.goal.cut, _WIDER)
    tasks = [
        (kernels, design, stream, own[block], lanes[block])
        for block, stream in zip(blocks, streams(rng, len(blocks)), strict=True)
    ]
    plans, errors = zip(*kernels.run(_design_block, tasks, "bridges"), strict=True)
    batches = batches_of(kernels, list(itertools.chain(*plans)), not design.unbiased)
    return list(batches), np.concatenate(errors)


def _design_block(
    kernels: Kernels, design: Design, rng: np.random.Generator, pairs: Pairs, lanes: Array
) -> tuple[list[Plan], Array]:
    if design.region:
        plans, error = [_untuned_arcs(kernels, design, pairs)], np.full(len(pairs), design.noise)
    else:
        done = Refinement(kernels, design.goal, rng, pairs)
        plans, error = done.plans, np.where(np.isfinite(done.value), done.planned_error, np.inf)
        if design.smooth:
            plans = [part for plan in plans for part in _prefer_arcs(done, plan)]
            plans = [
                part for plan in plans for part in _short_for_scores(kernels, plan, design.bias)
            ]
        # Only the sum's error counts, and that is least when paths go by standard deviation
        # (Neyman's allocation).
        sampled = (plan.paths for plan in plans if plan.coarse)
        typical = np.sqrt(np.concatenate([[1.0], *sampled])).mean()
        plans = [plan._replace(paths=np.sqrt(plan.paths) * typical) for plan in plans]
    for i in range(len(plans)):
        while 1 < plans[i].fine.steps < (design.least_steps or (4 if design.bias > 0.004 else 8)):
            plans[i] = plans[i].halved(kernels)
    return [plan.renumbered(lanes) for plan in plans], error


def _short_for_scores(kernels: Kernels, plan: Plan, bias: float) -> list[Plan]:
    """Halve the steps where extrapolation leaves an error that the gap between grids does not show.

    With the squared normal curvature B and a step's variance s, that is about (sB)³ on a sphere.
    The score in the noise has six times as much. With the drift's strain r it is about (rh)⁴. Over
    long gaps, where the likelihood is nearly flat, that moved a rate by 0.3 standard errors.
    """
    fine = plan.fine
    if fine.steps == 1:
        return [plan]
    sizes, k, rate = kernels("curvature_sizes"), kernels.components, np.zeros(len(fine))
    if k > kernels.dim:
        bending = sum(sizes(x=x, w=np.arange(1, k + 1)).extrinsic for x in (fine.x, fine.y)) / 2
        rate = bending * kernels.diffusivity / (bias / 2) ** (1 / 3)
    if kernels.has_drift:
        ends = (fine.x, fine.start), (fine.y, fine.start + fine.t)
        strains = [[sizes(x=x, w=w, time=time).strain for w in np.eye(k)] for x, time in ends]
        strain = np.nan_to_num(np.fmax.reduce(strains, axis=1).min(axis=0))
        if is_graded(kernels):
            # The grid's ends see to an infinite strain, and its middle steps are longer.
            strain = np.minimum(strain, np.median(strain)) * np.pi / 2
        rate = np.fmax(rate, strain / (bias / 2) ** (1 / 4))
    needed, plans = np.zeros(len(plan.pairs)), []
    np.fmax.at(needed, local_pairs(fine)[1], np.minimum(rate * fine.t, MAX_STEPS))
    while (long := needed > plan.fine.steps).any():
        plans += [] if long.all() else [plan.take(~long)]
        plan, needed = plan.take(long).halved(kernels), needed[long]
    return [*plans, plan]


def _untuned_arcs(kernels: Kernels, design: Design, pairs: Pairs) -> Plan:
    """Arcs, which suit any start, to every image that a start in the region could need."""
    assert design.region
    (x, y, t, start), (spreads, stretch), cut = pairs.arrays, design.region, design.goal.cut
    lifts = list_lifts(kernels, x, y, t * stretch, start, (np.sqrt(cut) + spreads) ** 2)
    steps = max(4, int(np.median(bound_curvature(kernels, lifts, cut).steps)))
    lifts, mix = lifts.as_a(Lifts, t=t[lifts.pair]), np.ones(len(lifts))
    arcs = arc_guides(kernels, lifts, working_grid(kernels, steps, lifts), mix).mixed(mix)
    paths = np.full(len(t), _UNTUNED_VARIANCE / design.noise**2)
    return Plan(arcs, None, paths, np.full(len(t), expected_order(kernels))).halved(kernels)


def _prefer_arcs(done: Refinement, plan: Plan) -> list[Plan]:
    """Drop the minimisers of the pairs whose density the arc alone is seen to give.

    Between two minimisers a path's weight changes so fast that its derivatives have heavy tails.
    """
    if plan.coarse is None or (plan.fine.kind == ARC).all():
        return [plan]
    first = np.unique(plan.fine.lift, return_index=True)[1]
    mix, kernels, pairs = total(plan.fine.lift, plan.fine.mix)[first], done.kernels, plan.pairs
    fine, coarse = (
        arc_guides(kernels, guides.take(first), guides.grid[:, first], mix)
        for guides in (plan.fine, plan.coarse)
    )
    pilot = np.full(len(pairs), _ARC_PILOT)
    found = sample_round(kernels, fine, coarse, pilot, done.rng, False).estimate
    miss = extrapolated(found.fine, found.coarse, plan.order) - done.value[pairs]
    variance = found.variance(plan.order)
    spread = np.sqrt(variance / found.count + done.error[pairs] ** 2)
    served = (variance < _MOST_ARC_VARIANCE) & (np.abs(miss) < 3 * spread + 0.02)
    # A minimiser that the arcs tend to miss shows in the sum, if not in any one pair.
    if abs(miss[served].sum()) > 3 * np.linalg.norm(spread[served]) + 0.005 * served.sum():
        return [plan]
    arcs = Plan(fine, coarse, np.maximum(variance / done.goal.noise**2, 2), plan.order)
    return [part for part in (arcs.take(served), plan.take(~served)) if len(part.fine)]
