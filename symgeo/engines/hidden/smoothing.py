"""The hidden path given all the observations."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.backends.parallel import Workers, generator, streams
from symgeo.engines.hidden.likelihood import TrackLikelihood, default_tolerance
from symgeo.engines.hidden.moments import agree, of_gaussian, of_particles, squared_shift
from symgeo.engines.hidden.particles import Filter
from symgeo.engines.hidden.prediction import filtered
from symgeo.engines.hidden.sensing import sensor_data
from symgeo.engines.hidden.tracks import Problem, is_nested, read_problem, read_times
from symgeo.errors import SymgeoError, warn
from symgeo.kernels import arrays
from symgeo.kernels.marginals import Marginals
from symgeo.results.smoothed import Smoothed, SmoothedTracks

# Particles that put every mean within about 0.05 deviations, and the steps that are spent on them
# where the model is Gaussian, and they only confirm its moments.
_FOR_MEANS, _CONFIRMING = 8000, 5e5
# Ancestors that do so with no lag, which they are given if these steps, about 1 s, suffice.
_ANCESTORS, _CHEAP = 2500, 3e7
_STEPS_AN_EVENT = 4  # the least that it costs to resample at a kept time, and to take moments there
_MOST_NUMBERS = 1.5e8  # in the particles' kept states


def smooth(
    model: Any,
    times: Any,
    observations: Any,
    at: Any = None,
    paths: int = 200,
    tol: float | None = None,
    *,
    covariates: Any = None,
    rng: Any = None,
    backend: str = "auto",
    workers: Workers = None,
) -> Any:
    """Estimate a hidden path from noisy or partial observations, with its likelihood.

    Args:
        model: A `StateSpace`.
        times: Times that do not decrease, or a list of them for several tracks.
        observations: A row for each time, with NaN or a mask where nothing was seen. It is a list
            for a list of sensors, and a list of those for several tracks.
        at: The times to report, which may run past the data. The default is `times`.
        paths: The number of joint draws.
        tol: The most error in the log-likelihood: by default 0.1, or 0.003·√n if that is larger.
        covariates: A dict from parameters to one value for each time. The observation at that time
            uses it, and so do the drift and the noise until the next.
        rng: A seed or a generator.
        backend: "auto", "numpy", "numba" or "cuda".
        workers: A thread count or an executor.

    Returns:
        A `Smoothed`. For several tracks it is a list of them, with their total `log_likelihood`.

    Examples:
        >>> import symgeo as sg
        >>> model = sg.StateSpace(sg.Euclidean(1), sg.PositionError(1))
        >>> sg.smooth(model, [0, 1], [0, 3], rng=0).mean.round(3).ravel()
        array([1., 2.])
    """
    problem, paths = (
        read_problem(model, times, observations, covariates, backend, workers),
        arrays.count(paths, "paths"),
    )
    tol = default_tolerance(problem.tracks) if tol is None else arrays.positive_number(tol, "tol")
    count = len(problem.tracks)
    wanted = at if problem.several and at is not None and is_nested(at) else [at] * count
    if len(wanted) != count:
        raise SymgeoError(f"there are {count} tracks, but at holds the times of {len(wanted)}.")
    wanted = [None if own is None else read_times(own, "at") for own in wanted]
    rows = sum(
        len(track.time if own is None else own)
        for own, track in zip(wanted, problem.tracks, strict=True)
    )
    arrays.check_memory(
        5.0 * rows * paths * problem.model.size, "Pass fewer paths, or fewer times as at."
    )
    tasks = [
        (problem._replace(tracks=[track]), own, paths, tol / np.sqrt(count), stream)
        for track, own, stream in zip(
            problem.tracks, wanted, streams(generator(rng), count), strict=True
        )
    ]
    found = SmoothedTracks(problem.model.kernels.run(_smooth_track, tasks, "tracks"))
    if not found.log_likelihood_error <= 1.5 * tol:
        warn(
            f"the log-likelihood has an error of {found.log_likelihood_error:.2g}, where tol is "
            f"{tol:.2g}, and the draws may be rough too. The model may suit the data badly: fit "
            "its parameters, or allow for outliers with dof."
        )
    return found if problem.several else found[0]


def _smooth_track(
    problem: Problem, at: Array | None, paths: int, tol: float, rng: np.random.Generator
) -> Smoothed:
    model, (given,) = problem.model, problem.tracks
    track, events = given.including(given.time if at is None else at)
    likelihood = TrackLikelihood(model, [track], problem.covariates, tol, rng).plan()
    events, order = np.unique(events, return_inverse=True)
    draws, least = 1, np.clip(_CONFIRMING / likelihood.guide.grid.steps, 16, _FOR_MEANS)
    if not likelihood.is_gaussian:
        draws = paths
        cost = likelihood.guide.grid.steps + _STEPS_AN_EVENT * len(events)
        least = max(_FOR_MEANS, min(_ANCESTORS * likelihood.spread, _CHEAP / cost))
        least = min(least, likelihood.most_particles)
    counts = max(least, 2 * paths), max(_MOST_NUMBERS / len(events) / model.size, 2 * paths)
    run, value, error = likelihood.estimate(tol, draws, *counts, events)
    if not np.isfinite(value):
        raise SymgeoError(
            "no path of the model can give these observations. Check params, initial and the "
            "domain."
        )
    marginals, ancestors = _moments(run, lagged=False)
    if ancestors.min() < _ANCESTORS / 2 and len(run.stages) > 1:
        # A lag leaves more ancestors, but is biased if the state remembers for longer.
        whole, marginals = marginals, _moments(run, lagged=True)[0]
        squares = squared_shift(model, marginals, whole) * ancestors * (ancestors > 20)
        if squares.max() > scipy.special.chdtri(model.kernels.dim, 0.01 / len(events)):
            run, value, error = likelihood.estimate(tol, max(draws, _ANCESTORS), *counts, events)
            marginals = _moments(run, lagged=False)[0]
    nodes, is_linear = likelihood.guide.grid.places[0][events], False
    if likelihood.is_gaussian:
        exact = of_gaussian(likelihood.guide, nodes)
        same = agree(model, exact, marginals, run.count)
        for own, better in zip(marginals, exact, strict=True):
            own[same] = better[same]
        is_linear = bool(same.mean() > 0.99)
    sensors = zip(model.hidden.sensors, sensor_data(model, given.y, given.seen), strict=True)
    fixes = next(
        (
            (given.time[seen[0] > 0], y[:, seen[0] > 0])
            for sensor, (y, seen) in sensors
            if sensor.kind == "position"
        ),
        None,
    )
    return Smoothed(
        model,
        given.time if at is None else at,
        marginals.take(order),
        points=model.leave(run.draw(paths)[:, order, 0].swapaxes(1, 2)),
        log_likelihood=value,
        log_likelihood_error=error,
        _fixes=fixes,
        _filter=functools.partial(_filtered, likelihood, nodes, is_linear, order),
    )


def _moments(run: Filter, lagged: bool) -> tuple[Marginals, Array]:
    """At the kept nodes, with the effective number of particles at each."""
    stages = list(run.smoothing_weights(lagged))[::-1]
    groups = [
        (z[:, :, 0], np.repeat(w, len(z), axis=0)) for stage, w, _ in stages for z in stage.states
    ]
    return of_particles(run.guide.model, groups), 1 / np.concatenate(
        [(w * w).sum(axis=1) for _, w in groups]
    )


def _filtered(
    likelihood: TrackLikelihood, nodes: Array, is_linear: bool, order: Array
) -> Marginals:
    return filtered(likelihood, nodes, is_linear).take(order)
