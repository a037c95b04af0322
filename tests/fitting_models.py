"""Models whose transition law is known: exact samplers, and exact maximum likelihood."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
import sympy as sp
from numpy.polynomial import legendre
from scipy.spatial.transform import Rotation

import symgeo as sg

a, b, c, mu = sp.symbols("a b c mu", real=True)
kappa, sigma = sp.symbols("kappa sigma", positive=True)


class Case(NamedTuple):
    process: Any
    truth: list[float]  # every rate is about one
    sample: Callable[..., Any]  # (θ, gaps, rng) to a path
    log_densities: Callable[..., Any]  # (θ, x, y, gaps)

    def path(self, gap, n, seed, uneven=False):
        rng = np.random.default_rng(seed)
        gaps = gap * (rng.uniform(0.2, 1.8, n) if uneven else np.ones(n))
        return np.append(0, np.cumsum(gaps)), self.sample(self.truth, gaps, rng)

    def exact(self, times, points):
        gaps = np.diff(times)
        return maximise(
            lambda theta: self.log_densities(theta, points[:-1], points[1:], gaps).sum(), self.truth
        )


def maximise(log_likelihood, start):
    """The estimates, their standard errors and the log-likelihood."""
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(
            lambda theta: np.nan_to_num(-log_likelihood(theta), nan=1e300),
            start,
            method="Nelder-Mead",
            options={"xatol": 1e-5, "fatol": 1e-6, "maxfev": 4000},
        )
    steps = 1e-4 * np.eye(len(start))

    def second(u, v):
        corners = [(s * t, found.x + s * u + t * v) for s in (1, -1) for t in (1, -1)]
        return sum(sign * log_likelihood(corner) for sign, corner in corners) / 4e-8

    hessian = np.array([[second(u, v) for u in steps] for v in steps])
    return found.x, np.sqrt(np.diag(np.linalg.inv(-hessian))), -found.fun


def ou_moments(theta, x, gaps):
    rate, mean, noise = theta
    spread = noise * np.sqrt(-np.expm1(-2 * rate * gaps) / (2 * rate))
    return mean + (x - mean) * np.exp(-rate * gaps), spread


def _recursion(step, start):
    def sample(theta, gaps, rng):
        path = [start]
        for gap in gaps:
            path.append(step(theta, path[-1], gap, rng))
        return np.array(path)

    return sample


@functools.cache
def ornstein_uhlenbeck():
    line = sg.Euclidean(1)
    drift, start = [kappa * (mu - line.coords[0])], {kappa: 0.3, mu: 0, sigma: 1}
    return Case(
        sg.Diffusion.ito(line, drift, sigma, start),
        [1.0, 2.0, 0.7],
        _recursion(lambda theta, x, gap, rng: rng.normal(*ou_moments(theta, x, gap)), 2.0),
        lambda theta, x, y, gaps: scipy.stats.norm.logpdf(y, *ou_moments(theta, x, gaps)),
    )


@functools.cache
def square_root():
    x = sp.Symbol("x", real=True)
    half_line = sg.Chart([x], [[1]], domain=x > 0)

    def law(theta, x, gaps):
        rate, mean, noise = theta
        scale = -np.expm1(-rate * gaps) * noise**2 / (4 * rate)
        return 4 * rate * mean / noise**2, x * np.exp(-rate * gaps) / scale, scale

    def step(theta, x, gap, rng):
        freedom, centre, scale = law(theta, x, gap)
        return scale * rng.noncentral_chisquare(freedom, centre)

    def log_densities(theta, x, y, gaps):
        freedom, centre, scale = law(theta, x, gaps)
        return scipy.stats.ncx2.logpdf(y, freedom, centre, scale=scale)

    start = {kappa: 0.5, mu: 2, sigma: 0.3}
    process = sg.Diffusion.ito(half_line, [kappa * (mu - x)], sigma * sp.sqrt(x), start)
    return Case(process, [1.0, 1.0, 0.6], _recursion(step, 1.0), log_densities)


@functools.cache
def circle():
    def log_densities(theta, x, y, gaps):
        miss = np.angle(np.exp(1j * (y - x - theta[0] * gaps)))
        windings = miss + 2 * np.pi * np.arange(-3, 4)[:, None]
        return np.log(scipy.stats.norm.pdf(windings, 0, theta[1] * np.sqrt(gaps)).sum(axis=0))

    def sample(theta, gaps, rng):
        steps = rng.normal(theta[0] * gaps, theta[1] * np.sqrt(gaps))
        return np.append(0, np.cumsum(steps)) % (2 * np.pi)

    process = sg.Diffusion(sg.FlatTorus(1), drift=[a], scale=sigma, params={a: 0, sigma: 0.3})
    return Case(process, [1.0, 1.0], sample, log_densities)


def _so3_series(angle, t):
    """The heat kernel of SO(3), as a sum over the geodesics to a rotation by `angle`."""
    turns = np.arange(-2, 3)[:, None]
    lengths = angle + 2 * np.pi * turns
    total = ((-1.0) ** turns * lengths * np.exp(-(lengths**2) / (2 * t))).sum(axis=0)
    return total / (2 * np.sin(angle / 2)) * np.exp(t / 8) / (2 * np.pi * t) ** 1.5


def _brownian_rotations(t, rng):
    """Angles by inverting their distribution function, about uniform axes."""
    angles = np.empty(len(t))
    for time in np.unique(t):
        grid = np.linspace(1e-9, min(np.pi, 9 * np.sqrt(time)), 2000)
        mass = scipy.integrate.cumulative_trapezoid(
            _so3_series(grid, time) * np.sin(grid / 2) ** 2, grid, initial=0
        )
        angles[t == time] = np.interp(rng.random((t == time).sum()), mass / mass[-1], grid)
    axes = rng.standard_normal((len(t), 3))
    return Rotation.from_rotvec(axes * (angles / np.linalg.norm(axes, axis=1))[:, None])


def _turns(theta, gaps):
    return Rotation.from_rotvec(np.outer(gaps, theta[:3]))


def _increments(theta, gaps, rng):
    return (_turns(theta, gaps) * _brownian_rotations(theta[3] ** 2 * gaps, rng)).as_matrix()


_AT_REST = {a: 0, b: 0, c: 0, sigma: 0.5}


@functools.cache
def sphere():
    def sample(theta, gaps, rng):
        path = [np.array([0.0, 0.6, 0.8])]
        for turn in _increments(theta, gaps, rng):
            path.append(turn @ path[-1])
        return np.array(path)

    def log_densities(theta, x, y, gaps):
        t, cosine = theta[3] ** 2 * gaps, (_turns(theta, gaps).apply(x) * y).sum(axis=1)
        degree = np.arange(int(np.sqrt(70 / t.min())) + 2)[:, None]
        weights = (2 * degree + 1) / (4 * np.pi) * np.exp(-degree * (degree + 1) * t / 2)
        return np.log(legendre.legval(cosine, weights, tensor=False))

    M = sg.Sphere(2)
    drift = sp.Matrix([a, b, c]).cross(sp.Matrix(M.coords))
    process = sg.Diffusion(M, drift=drift, scale=sigma, params=_AT_REST)
    return Case(process, [0.3, -0.5, 0.8, 1.0], sample, log_densities)


@functools.cache
def rotations():
    def sample(theta, gaps, rng):
        path = [np.eye(3)]
        for turn in _increments(theta, gaps, rng):
            path.append(path[-1] @ turn)
        return np.array(path)

    def log_densities(theta, x, y, gaps):
        rest = _turns(theta, gaps).as_matrix().mT @ x.mT @ y
        angle = np.arccos((np.trace(rest, axis1=1, axis2=2) - 1) / 2)
        return np.log(_so3_series(angle, theta[3] ** 2 * gaps))

    process = sg.Diffusion(sg.SO(3), drift=[a, b, c], scale=sigma, params=_AT_REST)
    return Case(process, [0.3, -0.5, 0.8, 1.0], sample, log_densities)


CASES = {
    case.__name__: case for case in (ornstein_uhlenbeck, square_root, circle, sphere, rotations)
}


x, y, u, v = sp.symbols("x y u v", real=True)
TURNING = 0.5
# Coordinates of the plane (u, v), their inverse, and their domain.
CHARTS = {
    "sheared": ((u, u + v / 2), (x, 2 * (y - x)), None),
    "exponential": ((sp.exp(u), v), (sp.log(x), y), x > 0),
    "bent": ((u, v + sp.sin(u)), (x, y - sp.sin(x)), None),
}


@functools.cache
def spiral(name):
    """A turning Ornstein–Uhlenbeck process, which is Gaussian in (u, v) and not in the chart."""
    forward, back, domain = CHARTS[name]
    jacobian = sp.Matrix(forward).jacobian([u, v]).subs(dict(zip((u, v), back, strict=True)))
    drift = sp.Matrix([[-kappa, -TURNING], [TURNING, -kappa]]) * sp.Matrix([back[0] - mu, back[1]])
    M, start = sg.Chart((x, y), sp.eye(2), domain=domain), {kappa: 0.7, mu: 0.2, sigma: 0.8}
    fields = [sigma * jacobian.col(i) for i in range(2)]
    X = sg.Diffusion.stratonovich(M, list(jacobian * drift), fields, params=start)
    there, here = sp.lambdify((u, v), forward), sp.lambdify((x, y), back[0] + sp.I * back[1])
    log_volume = sp.lambdify((x, y), sp.log(jacobian.det()))

    def moments(theta, z, gaps):
        mean = theta[1] + (z - theta[1]) * np.exp((1j * TURNING - theta[0]) * gaps)
        return mean, ou_moments(theta, 0, gaps)[1]

    def sample(theta, gaps, rng):
        path = [theta[1]]
        for gap in gaps:
            mean, spread = moments(theta, path[-1], gap)
            path.append(mean + spread * (rng.standard_normal(2) @ [1, 1j]))
        return np.transpose(there(np.real(path), np.imag(path)))

    def log_densities(theta, starts, ends, gaps):
        mean, spread = moments(theta, here(*starts.T), gaps)
        energy = np.abs(here(*ends.T) - mean) ** 2 / (2 * spread**2)
        return -energy - np.log(2 * np.pi * spread**2) - log_volume(*ends.T)

    return Case(X, [1.0, 0.5, 0.6], sample, log_densities)
