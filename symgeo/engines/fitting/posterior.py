"""The posterior of a process's parameters.

A chain needs thousands of values of the likelihood, and a few hundred describe so smooth a
function. So chains run on an emulator of the log-likelihood, Σ cₖ‖θ − θₖ‖⁵ plus a quadratic, fitted
at knots θₖ where the posterior has mass (Bliznyuk et al. 2008). Knots are added until it predicts
the bridge likelihood at the chains' own draws. If it never does, only the departure from the
one-step likelihood is emulated, and failing that the chains run on the bridges themselves.

Each mode has chains and an emulator of its own, and their draws are mixed by the modes' masses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator
from symgeo.engines.fitting.estimate import read_data
from symgeo.engines.fitting.modes import find_modes
from symgeo.engines.fitting.observations import with_covariates
from symgeo.engines.fitting.patchwork import Patchwork, covariance_root
from symgeo.engines.fitting.priors import Prior
from symgeo.engines.fitting.transition import (
    checked_densities,
    log_likelihood,
    unwrapped,
)
from symgeo.engines.hidden.model import is_hidden
from symgeo.engines.hidden.posterior import HiddenLikelihood
from symgeo.engines.hidden.tracks import read_problem
from symgeo.engines.inference.optimiser import LocalMaximum, unit_scales
from symgeo.engines.inference.sampler import PROPOSALS, WARMUP, Metropolis, Sampler, State, mixed
from symgeo.engines.pairs import Pairs
from symgeo.kernels import arrays
from symgeo.kernels.interface import kernels_of
from symgeo.results.posterior import Posterior

# An emulator that misses by this much in the log moves a mean by about as many standard deviations.
_MISFIT = 0.07
_ROUNDS = 7  # the most times that knots are added
# Draws that weigh a mode, to about 2%.
_WEIGHED = 2000
# Chains run in one batch, so many short ones are the cheapest way to a rough cloud.
_PILOT_CHAINS, _PILOT_ITERATIONS = 32, 160

LogDensity = Callable[[Array], Array]  # of columns of unconstrained values


@np.errstate(all="ignore")
def parameter_posterior(
    X: Any,
    times: Any,
    points: Any,
    prior: Any,
    draws: int = 1000,
    chains: int = 4,
    warmup: int | None = None,
    proposal: str = "langevin",
    *,
    covariates: Any = None,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Posterior:
    """Draw parameters from their posterior, under the likelihood of the transition densities.

    Args:
        X: An elliptic process, or a `StateSpace` with its observations as `points`.
        times: Increasing times, or a list of them for several paths.
        points: Shape (times, point…), a list of such paths, or (paths, times, point…).
        prior: For each parameter to draw, by symbol or name, a SciPy distribution or a log
            density of one value. The other parameters keep their values.
        draws: The number of draws to keep from each chain.
        chains: The number of chains.
        warmup: The number of iterations in which they tune themselves. The default is 300.
        proposal: "langevin" or "uniform".
        covariates: A dict from parameters to one value for each time, which holds until the next.
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        Draws of shape (chains, draws), with their diagnostics, by parameter name.

    Examples:
        >>> import sympy as sp, symgeo as sg
        >>> a = sp.Symbol("a", real=True)
        >>> X = sg.Diffusion(sg.Euclidean(1), drift=[a], params={a: 0})
        >>> prior = {a: scipy.stats.norm(0, 10)}
        >>> found = sg.parameter_posterior(X, [0, 1, 2, 4], [0, 1.5, 5, 8], prior, 300, rng=0)
        >>> found.draws["a"].shape, round(found.draws["a"].mean())
        ((4, 300), 2)
    """
    random = generator(rng)
    draws, chains = arrays.count(draws, "draws"), arrays.count(chains, "chains")
    warmup = WARMUP if warmup is None else arrays.count(warmup, "warmup", 0)
    arrays.choice(proposal, "proposal", PROPOSALS)
    pairs = None
    if is_hidden(X):
        hidden = HiddenLikelihood(
            read_problem(X, times, points, covariates, backend, workers), prior, random
        )
        joint = hidden.prior
    else:
        kernels = kernels_of(X, backend, workers)
        kernels, given = with_covariates(X, kernels, times, points, covariates)
        joint = Prior(X, kernels, prior)
        pairs = read_data(joint.free, times, points, given).pairs
        joint.centre(pairs)
    arrays.check_memory(4.0 * draws * chains * len(joint.free), "Take fewer draws.")
    modes = (
        [_hidden_mode(hidden, random)] if pairs is None else _emulate_modes(joint, pairs, random)
    )
    runs = []
    for mode in modes:
        likelihood = _within(mode, modes)
        sampler = _sampler(mode.prior, likelihood, covariance_root(mode.pilot), random, proposal)
        own = mode.pilot[:, np.isfinite(likelihood(mode.pilot))] if modes[1:] else mode.pilot
        start = own[:, random.choice(own.shape[1], chains)]
        kept = sampler.sample(sampler.tune(_state(start), warmup)[0], draws).u
        runs.append((kept.reshape(len(kept), -1), sampler.acceptance))
    proportions = (
        np.ones(1) if pairs is None else _proportions(modes, [u for u, _ in runs], pairs, random)
    )
    thetas = [mode.prior.constrained(u) for mode, (u, _) in zip(modes, runs, strict=True)]
    theta = joint.reported(mixed(thetas, proportions, random))
    names = [symbol.name for symbol in joint.free.symbols]
    return Posterior.diagnosed(
        X,
        dict(zip(names, theta.reshape(-1, chains, draws), strict=True)),
        float(proportions @ [acceptance for _, acceptance in runs]),
        periods={n: float(p) for n, p in zip(names, joint.periods, strict=True) if p < np.inf},
    )


class _Mode(NamedTuple):
    prior: Prior
    likelihood: LogDensity  # up to a constant
    pilot: Array

    def mahalanobis(self, theta: Array) -> Array:
        """Squared distances from the pilot draws' mean, in their own standard deviations."""
        own, periods = self.prior.constrained(self.pilot), self.prior.periods[:, None]
        away = theta - own.mean(axis=1, keepdims=True)
        away = np.where(periods < np.inf, away - periods * np.round(away / periods), away)
        z = scipy.linalg.solve_triangular(
            covariance_root(own), away, lower=True, check_finite=False
        )
        return (z**2).sum(axis=0)


def _emulate_modes(prior: Prior, pairs: Pairs, rng: np.random.Generator) -> list[_Mode]:
    """The modes, less those that an earlier one's chains reach by themselves."""
    modes: list[_Mode] = []

    def is_reached(local: Prior, pilot: Array) -> bool:
        middle = np.median(local.constrained(pilot), axis=1, keepdims=True)
        return any(mode.mahalanobis(middle)[0] < 9 + len(pilot) for mode in modes)

    for optimum in find_modes(prior, pairs):
        local = prior.about(optimum.theta)
        first, reached = _first_pilot(local, optimum, rng), functools.partial(is_reached, local)
        if not reached(first):
            likelihood, pilot = _emulate(local, pairs, first, reached, rng)
            modes += [] if reached(pilot) else [_Mode(local, likelihood, pilot)]
    return modes


def _hidden_mode(exact: HiddenLikelihood, rng: np.random.Generator) -> _Mode:
    first = _first_pilot(exact.prior, exact.optimum, rng)
    emulator, pilot = _refine(exact.prior, exact, _zero, first, _PILOT_CHAINS, lambda _: False, rng)
    return _Mode(exact.prior, emulator or exact, pilot)


def _within(mode: _Mode, modes: list[_Mode]) -> LogDensity:
    """A mode's likelihood, on the part of the space that is nearer to it than to the others."""

    def likelihood(u: Array) -> Array:
        theta = mode.prior.constrained(u)
        own = mode.mahalanobis(theta) <= np.min([each.mahalanobis(theta) for each in modes], axis=0)
        return np.where(own, mode.likelihood(u), -np.inf)

    return likelihood if modes[1:] else mode.likelihood


def _proportions(
    modes: list[_Mode], draws: list[Array], pairs: Pairs, rng: np.random.Generator
) -> Array:
    """Each mode's mass, by importance sampling from Student's t about its draws."""
    masses, seed = np.zeros(len(modes)), int(rng.integers(2**63))
    for i, (mode, u) in enumerate(zip(modes, draws, strict=True) if modes[1:] else ()):
        u = np.hstack([u, mode.pilot])
        middle, root = np.median(u, axis=1, keepdims=True), covariance_root(u)
        law = scipy.stats.multivariate_t(np.zeros(len(u)), df=4)
        standardised = law.rvs(_WEIGHED, random_state=rng).reshape(_WEIGHED, -1)
        tried = middle + root @ standardised.T
        log_posterior = _within(mode, modes)(tried) + mode.prior.log_density(tried)
        log_weights = log_posterior - law.logpdf(standardised)
        # The same noise for every mode cancels where one is another's mirror image.
        at = mode.prior.free.at(mode.prior.constrained(middle)[:, 0])
        level = log_likelihood(at, pairs, seed)[0] - mode.likelihood(middle)[0]
        masses[i] = level + scipy.special.logsumexp(log_weights) + np.log(np.diag(root)).sum()
    return scipy.special.softmax(np.where(np.isfinite(masses), masses, -1e300))


def _state(u: Array) -> State:
    return State(np.zeros((0, u.shape[1])), u, [])


def _sampler(
    prior: Prior, likelihood: LogDensity, root: Array, rng: np.random.Generator, proposal: str
) -> Sampler:
    def log_posterior(state: State) -> Array:
        return prior.log_density(state.u) + likelihood(state.u)

    return Sampler(Metropolis(log_posterior, root, proposal), rng)


def _pilot_draws(
    prior: Prior,
    likelihood: LogDensity,
    start: Array,
    root: Array,
    pilot_chains: int,
    rng: np.random.Generator,
) -> Array:
    """Rough draws, from many short chains."""
    sampler = _sampler(prior, likelihood, root, rng, "uniform")
    starts = _state(start[:, rng.choice(start.shape[1], pilot_chains)])
    seen = sampler.tune(sampler.tune(starts, _PILOT_ITERATIONS)[0], _PILOT_ITERATIONS)[1].u
    return seen[..., ::8].reshape(len(seen), -1)


def _first_pilot(prior: Prior, optimum: LocalMaximum, rng: np.random.Generator) -> Array:
    """Draws under a quadratic in place of the log-likelihood."""

    def quadratic(u: Array) -> Array:
        away = prior.constrained(u) - optimum.theta[:, None]
        return -np.einsum("il,ij,jl->l", away, optimum.information, away) / 2

    start, widths = prior.inside(optimum.theta, unit_scales(optimum.information))
    pilot = _pilot_draws(prior, quadratic, start[:, None], np.diag(widths), _PILOT_CHAINS, rng)
    return _pilot_draws(prior, quadratic, pilot, covariance_root(pilot), _PILOT_CHAINS, rng)


def _zero(u: Array) -> Array:
    return np.zeros(u.shape[1])


def _interpolant(
    prior: Prior, base: LogDensity, u: Array, values: Array, pilot: Array, has_ridge: bool
) -> LogDensity:
    """`base` plus a spline. Far beyond the knots only the base, if there is one, goes on."""

    def features(u: Array) -> Array:
        """A log-likelihood is nearly quadratic in the drift's parameters and the noise's logs.

        Long gaps fix little but ratios of rates to noise, and that ridge is straight in the logs.
        """
        theta = prior.constrained(u)
        scales = (prior.free.in_noise | has_ridge) & prior.free.positive
        return np.where(scales[:, None], np.log(theta), theta)

    pilot = features(pilot)
    centre, whitening = pilot.mean(axis=1, keepdims=True), np.linalg.inv(covariance_root(pilot))
    knots = (whitening @ (features(u) - centre)).T
    spline = scipy.interpolate.RBFInterpolator(knots, values, kernel="quintic", smoothing=0.05)
    # Along a level ridge nothing holds a spline down beyond its knots.
    farthest = (1.5 if base is _zero and not has_ridge else 1) * np.linalg.norm(knots, axis=1).max()

    def evaluate(u: Array) -> Array:
        standardised = (whitening @ (features(u) - centre)).T
        beyond = np.maximum(np.linalg.norm(standardised, axis=1) / farthest, 1)
        found = base(u) + spline(standardised / beyond[:, None])
        return np.where((found < np.inf) & ((beyond == 1) | (base is not _zero)), found, -np.inf)

    return evaluate


def _one_step(prior: Prior, pairs: Pairs, pilot: Array) -> LogDensity:
    """The one-step log-likelihood of the pairs that one step can follow."""
    free = prior.free
    kernels = free.at(np.median(prior.constrained(pilot), axis=1))
    pairs = unwrapped(kernels, pairs)
    some = pairs[checked_densities(kernels, pairs)[1] < 1]
    inputs: dict[str, Any] = {"x": some.x, "y": some.y, "time": some.start, "h": some.t}
    term = free.kernels("split_term", free.kernels.boundary.attainable)

    def evaluate(u: Array) -> Array:
        params = map(free.params, prior.constrained(u).T)
        return np.array(
            [term.scan(1, repeats=5000, params=p, **inputs).value.sum() for p in params]
        )

    return evaluate


def _emulate(
    prior: Prior,
    pairs: Pairs,
    first: Array,
    reached: Callable[[Array], bool],
    rng: np.random.Generator,
) -> tuple[LogDensity, Array]:
    """A log-likelihood that is as cheap as accuracy allows, and rough draws of the posterior.

    It is given up once the draws have `reached` a mode that has its own.
    """
    exact = Patchwork(prior, pairs, first, rng)
    emulator, pilot = _refine(prior, exact, _zero, first, _PILOT_CHAINS, reached, rng)
    if emulator is None:
        # Funnels and curved ridges are in the one-step likelihood too, which leaves little over.
        stepped = _one_step(prior, pairs, first)
        emulator, pilot = _refine(prior, exact, stepped, first, _PILOT_CHAINS // 2, reached, rng)
    if emulator is None:
        probes = _probes(pilot, 64, rng)
        posterior = exact(probes) + prior.log_density(probes)
        return exact, probes[:, np.argsort(-posterior)[:32]]
    return emulator, pilot


def _probes(pilot: Array, count: int, rng: np.random.Generator) -> Array:
    """Even columns are draws, which test an emulator. Odd ones lie further out, in its tails."""
    probes = rng.permutation(np.unique(pilot, axis=1), axis=1)[:, :count]
    probes[:, 1::2] += 0.8 * (probes[:, 1::2] - pilot.mean(axis=1, keepdims=True))
    return probes


def _refine(
    prior: Prior,
    exact: Patchwork | HiddenLikelihood,
    base: LogDensity,
    pilot: Array,
    pilot_chains: int,
    reached: Callable[[Array], bool],
    rng: np.random.Generator,
) -> tuple[LogDensity | None, Array]:
    """`base` plus an emulator of the rest, or None if that never predicts well enough."""
    p = len(pilot)
    count, emulator, misfit = 12 + 2 * p * (p + 1), None, np.inf
    knots, values = np.zeros((p, 0)), np.zeros((2, 0))
    for _ in range(_ROUNDS):
        if reached(pilot):
            return base, pilot
        if exact.follow(pilot):
            knots, values, emulator, misfit = np.zeros((p, 0)), np.zeros((2, 0)), None, np.inf
        probes, earlier = _probes(pilot, 2 * count, rng), misfit
        found = exact(probes)
        if emulator is not None:
            # Errors are clipped, so that one stray draw cannot decide the misfit.
            errors = np.nan_to_num((found - emulator(probes))[::2], nan=-np.inf)
            misfit = float(np.std(np.clip(errors - np.median(errors), -2, 2)))
        knots = np.hstack([knots, probes])
        values = np.hstack([values, [found, found - base(probes)]])
        posterior = np.where(np.isfinite(values[1]), values[0] + prior.log_density(knots), -np.inf)
        known = posterior > posterior.max() - 30 - 2 * p
        if known.sum() < count or misfit > max(0.7 * earlier, 3 * _MISFIT):
            break
        has_ridge = isinstance(exact, Patchwork) and exact.has_ridge
        emulator = _interpolant(prior, base, knots[:, known], values[1, known], pilot, has_ridge)
        if misfit < _MISFIT:
            return emulator, pilot
        starts = knots[:, np.argsort(-posterior)[: known.sum() // 2]]
        pilot = _pilot_draws(prior, emulator, starts, covariance_root(pilot), pilot_chains, rng)
    return None, pilot
