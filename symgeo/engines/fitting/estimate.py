"""Estimate parameters: the public call, and the choice among its methods."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator
from symgeo.engines.fitting import continuous, identify, maximum, transition
from symgeo.engines.fitting.ascent import Objective, Peak, Total, ascend, newton_step, polish
from symgeo.engines.fitting.euler import Euler
from symgeo.engines.fitting.observations import Observations, Pairs, read_paths
from symgeo.engines.fitting.parameters import Free, read_free
from symgeo.engines.fitting.residuals import residuals
from symgeo.engines.fitting.search import highest_peak
from symgeo.engines.fitting.stationary import law_of, stationary_term
from symgeo.errors import AccuracyWarning, SymgeoError
from symgeo.kernels import arrays
from symgeo.kernels.interface import Kernels, kernels_of
from symgeo.results.by_parameter import ByParameter
from symgeo.results.fit import Fit

METHODS = ("auto", "bridge", "continuous", "le-jan-watanabe", "euler")

# The search for a peak looks at no more pairs than this.
_SEARCHED = 4000


class Estimate(NamedTuple):
    theta: Array
    covariance: Array
    converged: bool
    error: float = 0.0


def fit(
    X: Any,
    times: Any,
    points: Any,
    free: Any = None,
    bounds: Any = None,
    method: str = "auto",
    stationary: bool = False,
    *,
    estimating_fields: Any = None,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Fit:
    """Estimate the parameters of a process from observed paths.

    The default maximises Σ log p(xᵢ, xᵢ₊₁; tᵢ₊₁ − tᵢ), for drift and noise together, and is right
    at any sampling interval. The other methods are biased unless the gaps are short.

    Args:
        X: An elliptic process. Its `params` are the starting values.
        times: Increasing times, or a list of them for several paths.
        points: Shape (times, point…), a list of such paths, or (paths, times, point…).
        free: The parameters to estimate, by symbol or name. The default is all of the process's.
        bounds: A dict from parameters to (low, high). None is no bound.
        method: "bridge" (which "auto" is), "euler" for the pseudo-likelihood, or, for the drift
            only, "continuous" or "le-jan-watanabe": (26) and (71) of Said and Manton.
        stationary: Whether each path's first point is a draw from the stationary law. Otherwise
            the likelihood is conditional on it.
        estimating_fields: A vector field K for each free parameter, in a list or a dict. The
            estimate then solves ∫ ⟨K, dX − D dt⟩ = 0, and has the sandwich covariance (55).
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        The estimates, with standard errors, the log-likelihood and a check of the residuals.
    """
    kernels, random = kernels_of(X, backend, workers), generator(rng)
    stationary = arrays.flag(stationary, "stationary")
    method = _method(method, stationary, estimating_fields)
    chosen = read_free(X, kernels, free, bounds)
    data = read_data(chosen, times, points)
    with np.errstate(all="ignore"):
        if not len(chosen):
            found = Estimate(np.zeros(0), np.zeros((0, 0)), True)
        elif method in ("bridge", "euler"):
            found = _from_transitions(chosen, data, method, stationary, random)
        else:
            chosen.require_drift(
                f'method="{method}"', 'List only the others in free, or use method="bridge".'
            )
            fields = ()
            if estimating_fields is not None:
                fields = continuous.read_fields(X, chosen, estimating_fields)
            found = _from_increments(chosen, data, method, stationary, fields, random)
    _warn(chosen, found)
    values = dict(zip(chosen.symbols, found.theta.tolist(), strict=True))
    process = X.with_params(values)
    fitted, seeds = kernels_of(process, backend, workers), random.integers(2**63, size=2).tolist()
    stderr = np.sqrt(np.diag(found.covariance))
    slack = 1e-3 * np.where(np.isfinite(stderr), stderr, 0)
    bounded = (found.theta - chosen.lower <= slack) | (chosen.upper - found.theta <= slack)
    return Fit(
        params=ByParameter(values),
        stderr=ByParameter(zip(chosen.symbols, stderr.tolist(), strict=True)),
        covariance=found.covariance,
        process=process,
        converged=found.converged,
        method=method,
        stationary=stationary,
        numerical_error=found.error,
        at_bound=tuple(s.name for s, on in zip(chosen.symbols, bounded, strict=True) if on),
        transitions=data.counts,
        _evaluate=functools.partial(
            _log_likelihood, fitted, data, method == "euler", stationary, seeds[0]
        ),
        _standardise=functools.partial(residuals, fitted, data, seeds[1]),
    )


def _method(method: str, stationary: bool, estimating_fields: Any) -> str:
    arrays.choice(method, "method", METHODS)
    if estimating_fields is None:
        return "bridge" if method == "auto" else method
    if method in ("bridge", "euler") or stationary:
        raise SymgeoError(
            "estimating_fields sets an equation in continuous time, which is no likelihood. Use it "
            'with method="continuous" or "le-jan-watanabe", and without stationary.'
        )
    return "continuous" if method == "auto" else method


def read_data(free: Free, times: Any, points: Any) -> Observations:
    free.kernels.require_elliptic("estimating parameters")
    return read_paths(free.kernels, times, points)


def _stationary_terms(
    free: Free, data: Observations, wanted: bool, peak: Peak, rng: np.random.Generator
) -> list[Objective]:
    return [stationary_term(free, data, peak, rng)] if wanted else []


def euler_peak(free: Free, pairs: Pairs) -> tuple[Euler, Peak]:
    euler = Euler(free, pairs)
    searched = euler if len(pairs) <= _SEARCHED else Euler(free, pairs.thinned(_SEARCHED))
    noise = free.kernels.model.has_own_metric and free.in_noise.any()
    peak = highest_peak(searched, free, unimodal=continuous.is_linear(free) and not noise)
    if searched is not euler:
        peak = ascend(euler, free, peak.theta, 0.3)
    _require_noise(free, peak)
    return euler, peak


def _from_transitions(
    free: Free, data: Observations, method: str, stationary: bool, rng: np.random.Generator
) -> Estimate:
    pairs = data.pairs
    euler, peak = euler_peak(free, pairs)
    unidentified, kept = identify.identify(peak.information)
    theta, covariance = peak.theta.copy(), np.zeros(peak.information.shape)
    if not kept.any():
        return Estimate(theta, identify.without(covariance, unidentified), True)
    block, error = np.ix_(kept, kept), 0.0
    # Along a flat direction any point will do, so only an independent set goes on moving.
    some, peak = free.only(kept, theta), Peak(theta[kept], 0.0, peak.information[block], True)
    if method == "euler":
        more = _stationary_terms(some, data, stationary, peak, rng)
        objective = Total(euler.of(some), *more)
        peak = polish(objective, some, ascend(objective, some, peak.theta, 1e-2, secant=True))
    else:
        peak = maximum.by_one_step(some, pairs, peak.information, [peak.theta, free.start[kept]])
        more = _stationary_terms(some, data, stationary, peak, rng)
        peak, error = maximum.by_bridges(some, pairs, peak, more, rng)
    theta[kept], covariance[block] = peak.theta, identify.covariance(peak.information)
    unidentified |= np.isinf(np.diag(covariance))
    return Estimate(theta, identify.without(covariance, unidentified), peak.converged, error)


def _require_noise(free: Free, peak: Peak) -> None:
    """Refuse data that the drift alone explains, whose likelihood grows without bound."""
    if not np.isfinite([peak.value, peak.information.sum()]).all():
        raise SymgeoError(
            "the likelihood is not finite. The drift must be finite, and the noise must not "
            "vanish, at every observation. Check params, and the domain."
        )
    if (
        not peak.converged
        and (free.in_noise & (np.abs(peak.theta) < 1e-9 * np.abs(free.start))).any()
    ):
        raise SymgeoError(
            f"the likelihood grows without bound as {free.names(free.in_noise)} shrinks: the drift "
            "alone explains the data. Give more observations, or fix the noise with free."
        )


def _from_increments(
    free: Free,
    data: Observations,
    method: str,
    stationary: bool,
    fields: tuple[Any, ...],
    rng: np.random.Generator,
) -> Estimate:
    pairs, linear = data.pairs, continuous.is_linear(free) and not fields
    connection = method == "le-jan-watanabe"
    likelihood = continuous.Girsanov(free, pairs, connection, linear)
    if linear and np.isfinite(likelihood.value(free.start)):
        score, information = likelihood.slope(free.start)
        # The closed form (76, 87), unless it would take a positive parameter to zero.
        least = np.where(free.positive, 1e-12 * free.start, -np.inf)
        room = np.maximum(least, free.lower) - free.start, free.upper - free.start
        peak = Peak(free.start + newton_step(score, information, room), 0.0, information, True)
    else:
        searched = likelihood
        if len(pairs) > _SEARCHED:
            searched = continuous.Girsanov(free, pairs.thinned(_SEARCHED), connection, linear)
        start = highest_peak(searched, free, continuous.is_linear(free)).theta
        peak = ascend(likelihood, free, start, 1e-3)
    _require_noise(free, peak)
    if fields:
        peak = continuous.solve_estimating_equation(likelihood, peak.theta, fields)
    if stationary:
        objective = Total(likelihood, *_stationary_terms(free, data, True, peak, rng))
        peak = polish(objective, free, ascend(objective, free, peak.theta, 1e-2, secant=True))
    theta = np.clip(peak.theta, free.lower, free.upper)
    return Estimate(theta, identify.covariance(peak.information), peak.converged)


def _warn(free: Free, found: Estimate) -> None:
    unidentified = np.isinf(np.diag(found.covariance))
    faults = {
        f"the data cannot identify {free.names(unidentified)}: other values fit equally well, so "
        "their standard errors are infinite. Fix some of them by leaving them out of free.": (
            unidentified.any()
        ),
        "the search did not converge, so the estimates may not be the maximum. The likelihood "
        "may keep rising towards a limit: try bounds, or other starting values.": (
            not found.converged
        ),
        f"the estimates have a Monte Carlo error of {found.error:.2g} standard errors.": (
            found.error > 3 * maximum.NUMERICAL_ERROR
        ),
    }
    for text in (text for text, present in faults.items() if present):
        warnings.warn(text, AccuracyWarning, stacklevel=3)


@np.errstate(all="ignore")
def _log_likelihood(
    kernels: Kernels, data: Observations, pseudo: bool, stationary: bool, seed: int
) -> tuple[float, float]:
    if pseudo:
        fixed = Free(kernels, (), np.zeros(0), np.zeros(0))
        value, error = Euler(fixed, data.pairs).value(np.zeros(0)), 0.0
    else:
        value, error = transition.log_likelihood(kernels, data.pairs, seed)
    if stationary:
        law = law_of(kernels, data, np.random.default_rng(seed))
        value += float(law.log_density(kernels, data.first).sum())
        error = float(np.hypot(error, law.error * data.first.shape[1]))
    if np.isnan(value):
        raise SymgeoError("the drift or the noise is not finite at every observation.")
    return value, error
