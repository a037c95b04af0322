"""Default calls on a random rough problem. Each gives its miss, in units of its own error."""

import numpy as np
import scipy
import sympy as sp

import symgeo as sg
from tests.rough_problems import typical_end

# The Monte Carlo error that centres and fits aim at, in their standard errors, with the chain's.
NUMERICAL_ERROR = 0.07


def _as_normal(values, cdf):
    """The Kolmogorov-Smirnov test's p-value, as the size of a normal draw."""
    return scipy.stats.norm.isf(scipy.stats.kstest(values, cdf).pvalue / 2)


def simulate(problem, seed):
    paths = sg.simulate(
        problem.process(), problem.point(0.0), problem.t, 10_000, save="end", rng=seed
    )
    miss = _as_normal(problem.read(paths.end), problem.exact.cdf(0.0, problem.t))
    return np.inf if paths.exited.any() else miss


def log_density(problem, seed):
    end = typical_end(problem, seed)
    exact, doubt = problem.log_density(end)
    ends = problem.point(0.0), problem.point(end)
    found = sg.log_density(problem.process(), *ends, problem.t, rng=seed)
    return abs(found.value - exact) / np.hypot(found.error, doubt + 1e-4)


def bridge(problem, seed):
    """On the sphere the chain knows the law of the latitude only if the bridge ends at a pole."""
    end = typical_end(problem, seed) if problem.flat is not None else 0.0
    ends = problem.point(0.0), problem.point(end)
    middles = sg.bridge(problem.process(), *ends, problem.t, 500, 2, rng=seed).points[:, 1]
    return _as_normal(problem.read(middles), problem.exact.cdf(0.0, problem.t, end))


def _peak(log_likelihood, near, width):
    """The exact maximum within a few standard errors of an estimate."""
    grid = near + width * np.linspace(-4, 4, 17)
    best = grid[np.argmax([log_likelihood(value) for value in grid])]
    return scipy.optimize.minimize_scalar(
        lambda value: -log_likelihood(value),
        bounds=(best - width / 2, best + width / 2),
        options={"xatol": width / 100},
    ).x


def diffusion_mean(problem, seed):
    X, t = problem.process(), problem.t
    data = sg.simulate(X, problem.point(0.0), t, 60, save="end", rng=seed).end
    found = sg.diffusion_mean(X, data, t, rng=seed)
    along, ends = problem.read(found.frame), problem.read(data)
    estimate, width = problem.read(found.mean[None])[0], np.sqrt(along @ found.covariance @ along)
    exact = _peak(lambda start: problem.exact.log_density(start, ends, t).sum(), estimate, width)
    return abs(estimate - exact) / (NUMERICAL_ERROR * width)


def fit(problem, seed):
    """The feature's strength, from many short paths."""
    strength, times = sp.Symbol("strength", real=True), problem.t * np.arange(4) / 3
    X = problem.process(strength, params={strength: 1})
    paths = sg.simulate(X, problem.point(0.0), times, 40, rng=seed).points
    found = sg.fit(X.with_params({strength: 0.5}), times, paths, rng=seed)
    along = problem.read(paths.reshape(-1, paths.shape[-1])).reshape(paths.shape[:2])

    def log_likelihood(value):
        return problem.chain(500, value).log_density(along[:, :-1], along[:, 1:], times[1]).sum()

    estimate, width = found.params[strength], found.stderr[strength]
    return abs(estimate - _peak(log_likelihood, estimate, width)) / (NUMERICAL_ERROR * width)


def calls_for(problem):
    """Centres and fits need densities between any points, which the chain gives on products."""
    return [simulate, log_density, bridge] + [diffusion_mean, fit] * (problem.flat is not None)
