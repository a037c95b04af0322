"""Estimate parameters: the public call, and the choice among its methods."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator
from symgeo.engines.control.choice import needs_steering
from symgeo.engines.control.hormander import require_hormander
from symgeo.engines.control.hormander import require_noise as require_brackets
from symgeo.engines.control.phase import state_kernels
from symgeo.engines.fitting import (
    candidates,
    continuous,
    identify,
    maximum,
    profile,
    transition,
    wide,
)
from symgeo.engines.fitting.centring import centred
from symgeo.engines.fitting.degenerate import gaussian_maxima
from symgeo.engines.fitting.euler import Euler
from symgeo.engines.fitting.free_metric import frees_metric
from symgeo.engines.fitting.objectives import maximise
from symgeo.engines.fitting.observations import Observations, read_paths, with_covariates
from symgeo.engines.fitting.parameters import Free, read_free
from symgeo.engines.fitting.residuals import residuals
from symgeo.engines.fitting.roles import Roles, in_one_period
from symgeo.engines.fitting.search import find_maxima
from symgeo.engines.fitting.selection import Estimate, best_of
from symgeo.engines.fitting.stationary import law_of, stationary_term
from symgeo.engines.hidden.estimate import fit_hidden
from symgeo.engines.hidden.tracks import read_problem
from symgeo.engines.inference.grid_batch import suits_a_grid
from symgeo.engines.inference.optimiser import LocalMaximum, Objective, Total, ascend, newton_step
from symgeo.engines.large.routing import also_large
from symgeo.engines.pairs import Pairs
from symgeo.errors import SymgeoError, warn
from symgeo.kernels import arrays
from symgeo.kernels.kernels import Kernels
from symgeo.results.by_parameter import ByParameter
from symgeo.results.fit import Fit

METHODS = ("auto", "bridge", "continuous", "le-jan-watanabe", "euler")
_ROUGHNESS = 3.0


@also_large
@frees_metric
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
    covariates: Any = None,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Fit:
    """Estimate the parameters of a process from observed paths.

    The default maximises Σ log p(xᵢ, xᵢ₊₁; tᵢ₊₁ − tᵢ), for drift and noise together, and is right
    at any sampling interval. The other methods are biased unless the gaps are short.

    Args:
        X: A process that `log_density` takes, or a `StateSpace`. Its `params` are where to start.
        times: Increasing times, or a list of them for several paths.
        points: Shape (times, point…), a list of such paths, or (paths, times, point…).
            For a `StateSpace`, the observations as `smooth` takes them.
        free: The parameters to estimate, by symbol or name. The default is all of the process's.
            It may name a chart's own, whose likelihood is then against the coordinates' measure.
        bounds: A dict from parameters to (low, high). None is no bound.
        method: "bridge" (which "auto" is), "euler" for the pseudo-likelihood, or, for the drift
            only, "continuous" or "le-jan-watanabe": (26) and (71) of Said and Manton.
        stationary: Whether each path's first point is a draw from the stationary law. Otherwise
            the likelihood is conditional on it.
        estimating_fields: A vector field K for each free parameter, in a list or a dict. The
            estimate then solves ∫ ⟨K, dX − D dt⟩ = 0, and has the sandwich covariance (55).
        covariates: A dict from parameters to one value for each time, which holds until the next.
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        The estimates, with standard errors, the log-likelihood and a check of the residuals.

    Examples:
        >>> import sympy as sp, symgeo as sg
        >>> a = sp.Symbol("a", real=True)
        >>> X = sg.Diffusion(sg.Euclidean(1), drift=[a], params={a: 0})
        >>> found = sg.fit(X, [0, 1, 2, 4], [0, 1.5, 5, 8], rng=0)
        >>> round(found.params[a], 1), round(found.stderr[a], 1)
        (2.0, 0.5)
    """
    if hasattr(X, "sensors"):
        if method != "auto" or stationary or estimating_fields is not None:
            raise SymgeoError(
                "method, stationary and estimating_fields are for exact points. For a stationary "
                'start, declare the StateSpace with initial="stationary".'
            )
        return fit_hidden(
            read_problem(X, times, points, covariates, backend, workers), free, bounds, rng
        )
    kernels, random = state_kernels(X, backend, workers), generator(rng)
    stationary = arrays.flag(stationary, "stationary")
    method = _method(method, stationary, estimating_fields)
    kernels, given = with_covariates(X, kernels, times, points, covariates)
    if given is not None:
        _allow_covariates(method, stationary)
    chosen = read_free(X, kernels, free, bounds)
    if method == "bridge" and not stationary:
        require_hormander(kernels, "estimating parameters")
    else:
        kernels.require_elliptic("stationary=True" if stationary else f'method="{method}"')
    data = read_paths(kernels, times, points, given)
    if not kernels.elliptic:
        require_brackets(kernels, data.pairs.y, data.pairs.t.shape, "the end of transition")
    with np.errstate(all="ignore"):
        chosen = centred(chosen, data.pairs) if kernels.elliptic else chosen
        if not len(chosen):
            empty = np.zeros((0, 0))
            found = Estimate(LocalMaximum(np.zeros(0), 0.0, empty, True), empty)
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
    optimum = found.optimum._replace(theta=in_one_period(chosen, found.optimum.theta))
    bounded = chosen.on_bound(optimum.theta, np.sqrt(np.diag(found.covariance)))
    found = replace(found, optimum=optimum, covariance=chosen.covariance(found.covariance))
    _warn(chosen, found)
    values = dict(zip(chosen.symbols, chosen.values(optimum.theta).tolist(), strict=True))
    process = X.with_params(values)
    fitted, seeds = (
        state_kernels(process, backend, workers),
        random.integers(2**63, size=3).tolist(),
    )
    if given is not None:
        fitted = kernels.at(chosen.params(optimum.theta))
    stderr = np.sqrt(np.diag(found.covariance))
    intervals = functools.partial(
        profile.intervals, chosen, data, optimum, stderr, method, stationary, seeds[2]
    )
    return Fit(
        params=ByParameter(values),
        stderr=ByParameter(zip(chosen.symbols, stderr.tolist(), strict=True)),
        covariance=found.covariance,
        process=process,
        converged=optimum.converged,
        method=method,
        stationary=stationary,
        numerical_error=found.error,
        at_bound=tuple(s.name for s, on in zip(chosen.symbols, bounded, strict=True) if on),
        transitions=data.counts,
        other_maxima=tuple(
            (ByParameter(zip(chosen.symbols, chosen.values(theta).tolist(), strict=True)), drop)
            for theta, drop in found.others
        ),
        _evaluate=functools.partial(
            _log_likelihood, fitted, data, method == "euler", stationary, seeds[0]
        ),
        _limits=profile.limits(chosen, np.array(list(values.values()))),
        _profile=intervals if estimating_fields is None else None,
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


def _allow_covariates(method: str, stationary: bool) -> None:
    if stationary:
        raise SymgeoError(
            "with covariates the process changes from time to time, so it has no stationary law. "
            "Leave stationary out."
        )
    if method not in ("bridge", "euler"):
        raise SymgeoError(
            f'method="{method}" and estimating_fields take no covariates. Use method="bridge", or '
            '"euler" if the gaps are short.'
        )


def read_data(free: Free, times: Any, points: Any, covariates: Array | None = None) -> Observations:
    free.kernels.require_elliptic("estimating parameters")
    return read_paths(free.kernels, times, points, covariates)


def _stationary_terms(
    free: Free, data: Observations, wanted: bool, optimum: LocalMaximum, rng: np.random.Generator
) -> list[Objective]:
    return [stationary_term(free, data, optimum, rng)] if wanted else []


def _from_transitions(
    free: Free, data: Observations, method: str, stationary: bool, rng: np.random.Generator
) -> Estimate:
    pseudo = method == "euler"
    if not pseudo and needs_steering(free.at(free.start), data.pairs):
        return _by_steering(free, data, stationary, rng)
    roles = Roles(free, data.pairs)
    if pseudo:
        euler, optima = candidates.euler_maxima(roles, data.pairs, Euler)
    else:
        euler, optima = candidates.shortlist(roles, _clear_of_layers(free, data.pairs))
        if needs_steering(free.at(optima[0].theta), data.pairs):
            return _by_steering(free, data, stationary, rng)
    require_noise(free, optima[0])

    def climb(optimum: LocalMaximum, direct: bool, known: list[LocalMaximum]) -> Estimate:
        own = euler if pseudo else None
        return _climb(free, data, optimum, own, stationary, direct, rng, known=known)

    def measure(theta: Array) -> float:
        seed = int(rng.integers(2**63))
        return _log_likelihood(free.at(theta), data, pseudo, stationary, seed)[0]

    if pseudo:
        return climb(optima[0], False, [])
    return best_of(roles, data.pairs, euler, optima, climb, measure)


def _clear_of_layers(free: Free, pairs: Pairs) -> Pairs:
    """Euler's density is no guide for a step from beside a singular wall, so leave those out."""
    kernels = free.at(free.start)
    if not kernels.model.reflects:
        return pairs
    levels = kernels("boundary_motion")(x=pairs.x).variance
    values = kernels("defining_functions")(x=pairs.x).defining_functions
    room = (values**2 / (levels * pairs.t)).min(axis=0)
    return pairs[room >= min(1.0, np.median(room))]


def _by_steering(
    free: Free, data: Observations, stationary: bool, rng: np.random.Generator
) -> Estimate:
    """The best of the maxima that Gaussian approximations lead to."""
    starts = gaussian_maxima(free, data.pairs)
    require_noise(free, starts[0])
    found = [_climb(free, data, start, None, stationary, True, rng, True) for start in starts]
    # These values are rough, so a later maximum must be clearly the higher.
    return max(found, key=lambda each: each.optimum.value - _ROUGHNESS * (each is not found[0]))


def _climb(
    free: Free,
    data: Observations,
    start: LocalMaximum,
    euler: Euler | None,
    stationary: bool,
    direct: bool,
    rng: np.random.Generator,
    steering: bool = False,
    known: Sequence[LocalMaximum] = (),
) -> Estimate:
    """The maximum near `start`: of `euler` if that is given, or else of the bridge likelihood."""
    if not np.isfinite(start.information).all():
        raise SymgeoError("the likelihood has no slope at the starting values.")
    places = identify.switch_places(free, start.information) & (euler is None and not steering)
    if places.any():
        start, direct = identify.with_secants(Euler(free, data.pairs), start, places), True
    unidentified, kept = identify.identify(start.information)
    theta, covariance = start.theta.copy(), np.zeros(start.information.shape)
    if not kept.any():
        return Estimate(start._replace(converged=True), identify.without(covariance, unidentified))
    block, error = np.ix_(kept, kept), 0.0
    # Along a flat direction any point will do, so only an independent set goes on moving.
    some = free.only(kept, theta)
    optimum = LocalMaximum(some.start, 0.0, start.information[block], True)
    if euler:
        more = _stationary_terms(some, data, stationary, optimum, rng)
        objective = Total(euler.of(some), *more)
        optimum = maximise(objective, some, optimum.theta)
    else:
        if not direct:
            optimum = maximum.by_one_step(some, data.pairs, optimum.information, optimum.theta)
        if not (steering or places.any()):
            optimum = maximum.by_coarse_grids(some, data.pairs, optimum)
        more = _stationary_terms(some, data, stationary, optimum, rng)
        given = some.start + (free.start - theta)[kept]
        switches = bool(places.any())
        if steering:
            optimum, error, _ = maximum.by_bridges(some, data.pairs, optimum, more, rng)
        else:
            found = [
                each._replace(theta=each.theta + some.start - theta) for each in known if kept.all()
            ]
            optimum, error, _ = _by_likelihood(
                some, data.pairs, optimum, given, more, switches, rng, found
            )
        added = sum(part.value(optimum.theta) for part in more)
        optimum = optimum._replace(value=optimum.value - added)
    theta[kept] = optimum.theta + (theta[kept] - some.start)
    covariance[block] = identify.covariance(optimum.information)
    unidentified |= np.isinf(np.diag(covariance))
    information = optimum.information if kept.all() else start.information
    reached = LocalMaximum(theta, optimum.value, information, optimum.converged, start.penalty)
    return Estimate(reached, identify.without(covariance, unidentified), error)


def _by_likelihood(
    free: Free,
    pairs: Pairs,
    optimum: LocalMaximum,
    given: Array,
    more: list[Objective],
    switches: bool,
    rng: np.random.Generator,
    known: Sequence[LocalMaximum],
) -> maximum.Maximum:
    """By the bridges' scores, or by wide differences at narrow features and for `switches`."""
    if suits_a_grid(free.kernels):
        found = maximum.by_bridges(free, pairs, optimum, more, rng, known)
        if found.exact or not wide.is_rough(free, found.optimum.theta, pairs):
            return found
        optimum = found.optimum
    elif not (switches or any(wide.is_rough(free, v, pairs) for v in (given, optimum.theta))):
        return maximum.by_bridges(free, pairs, optimum, more, rng, known)
    return wide.by_wide_differences(free, pairs, optimum, given, more, rng)


def require_noise(free: Free, optimum: LocalMaximum) -> None:
    """Refuse data that the drift alone explains, whose likelihood grows without bound."""
    if not np.isfinite([optimum.value, optimum.information.sum()]).all():
        raise SymgeoError(
            "the likelihood is not finite. The drift must be finite, and the noise must not "
            "vanish, at every observation. Check params, and the domain."
        )
    vanishing = free.in_noise & (np.abs(optimum.theta) < 1e-9 * np.abs(free.start))
    if not optimum.converged and vanishing.any():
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
        theta = free.start + newton_step(score, information, room)
        optimum = LocalMaximum(theta, 0.0, information, True)
    else:
        searched = likelihood
        if len(pairs) > candidates.SEARCHED:
            some = pairs.thinned(candidates.SEARCHED)
            searched = continuous.Girsanov(free, some, connection, linear)
        start = find_maxima(searched, Roles(free, pairs), continuous.is_linear(free))[0].theta
        optimum = ascend(likelihood, free, start, 1e-3)
    require_noise(free, optimum)
    if fields:
        optimum = continuous.solve_estimating_equation(likelihood, optimum.theta, fields)
    if stationary:
        objective = Total(likelihood, *_stationary_terms(free, data, True, optimum, rng))
        optimum = maximise(objective, free, optimum.theta)
    theta = np.clip(optimum.theta, free.lower, free.upper)
    return Estimate(optimum._replace(theta=theta), identify.covariance(optimum.information))


def _warn(free: Free, found: Estimate) -> None:
    unidentified = np.isinf(np.diag(found.covariance))
    faults = {
        f"the data cannot identify {free.names(unidentified)}: other values fit equally well, "
        "or the likelihood moves in jumps, as it does with the place of a switch. So their "
        "standard errors are infinite. Fix some of them by leaving them out of free.": (
            unidentified.any()
        ),
        "the search did not converge, so the estimates may not be the maximum. The likelihood "
        "may keep rising towards a limit: try bounds, or other starting values.": (
            not found.optimum.converged
        ),
        "another maximum, far outside the intervals, fits the data about as well. It is in "
        "other_maxima. More data, or bounds, can choose between them.": found.others,
        f"the estimates have a numerical error of {found.error:.2g} standard errors.": (
            found.error > 3 * maximum.NUMERICAL_ERROR
        ),
    }
    for text in (text for text, present in faults.items() if present):
        warn(text)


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
