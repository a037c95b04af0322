"""Random rough problems whose law reduces to one coordinate u, where a Markov chain gives it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
import sympy as sp

import symgeo as sg

u = sp.Symbol("u", real=True)
COORDS = sp.symbols("x y z", real=True)


class Chain:
    """Jumps between cells of u, with the generator (w·f′/g)′ / 2w and w = e^(−2U)·area·√g.

    Each jump's rate comes from the exact resistance between two centres, so jumps in U are exact.
    """

    def __init__(self, potential, low, high, cells, metric=1, area=1):
        fine = np.linspace(low, high, 32 * cells + 1)
        fine, step = (fine[1:] + fine[:-1]) / 2, fine[1] - fine[0]
        U, g, girth = (sp.lambdify(u, f)(fine) + 0 * fine for f in (potential, metric, area))
        weight = np.exp(-2 * np.minimum(U - U.min(), 300)) * girth * np.sqrt(g)
        self.walls = np.linspace(low, high, cells + 1)
        self.centres = (self.walls[1:] + self.walls[:-1]) / 2
        self.mass = weight.reshape(cells, -1).sum(axis=1) * step
        flow = 0.5 / ((g / weight)[16:-16].reshape(cells - 1, -1).sum(axis=1) * step)
        diagonal = -(np.append(flow, 0) + np.append(0, flow)) / self.mass
        off = flow / np.sqrt(self.mass[1:]) / np.sqrt(self.mass[:-1])
        self.rates, self.modes = scipy.linalg.eigh_tridiagonal(diagonal, off)
        self.level = lambda at: -2 * (sp.lambdify(u, potential)(at) - U.min())

    def _modes_at(self, at):
        smooth = self.modes / np.sqrt(self.mass)[:, None]
        place = np.interp(at, self.centres, np.arange(len(self.centres)))
        below = np.minimum(np.asarray(place, int), len(smooth) - 2)
        share = np.asarray(place - below)[..., None]
        return smooth[below] * (1 - share) + smooth[below + 1] * share

    def log_density(self, start, end, t):
        """Against the Riemannian volume."""
        terms = (
            self._modes_at(start) * self._modes_at(end) * np.exp(np.multiply.outer(t, self.rates))
        )
        return np.log(np.maximum(terms.sum(axis=-1), 1e-300)) + self.level(end)

    def cdf(self, start, t, end=None):
        """Of u after the time t or, given an `end`, half way through the bridge to it."""
        ends = [start] if end is None else [start, end]
        decay, chances = np.exp(self.rates * t / len(ends)), self.mass
        for at in ends:
            chances = chances * (self.modes @ (self._modes_at(at) * decay)) / np.sqrt(self.mass)
        totals = np.append(0, np.cumsum(np.maximum(chances, 0)))
        return lambda at: np.interp(at, self.walls, totals / totals[-1])


def killed_square_root(start, end, t, inflow, decay=1, noise=1):
    """The log density of dX = (inflow − decay·X) dt + noise·√X dW, stopped at zero."""
    rate, index = 2 * decay / (noise**2 * -np.expm1(-decay * t)), 2 * inflow / noise**2 - 1
    before, after = rate * start * np.exp(-decay * t), rate * end
    bessel = scipy.special.iv(abs(index), 2 * np.sqrt(before * after))
    return np.log(rate * bessel) - before - after + index / 2 * np.log(after / before)


def _size(rng, low, high):
    return round(float(low * (high / low) ** rng.random()), 3)


def _place(rng):
    return round(rng.uniform(-1, 1), 2)


FEATURES = {
    "barrier": lambda r: _size(r, 0.5, 3) * sp.exp(-(((u - _place(r)) / _size(r, 0.03, 0.5)) ** 2)),
    "trap": lambda r: -_size(r, 0.3, 1.5) / sp.cosh((u - _place(r)) / _size(r, 0.1, 0.5)) ** 2,
    "spike": lambda r: _size(r, 0.5, 2) / (1 + ((u - _place(r)) / _size(r, 0.03, 0.3)) ** 2),
    "crease": lambda r: _size(r, 0.3, 2) * abs(u - _place(r)),
    "cliff": lambda r: _place(r) * sp.erf((u - _place(r)) / _size(r, 0.03, 0.3)),
    "terraces": lambda r: _size(r, 0.1, 0.6) * sp.sin(_size(r, 2, 10) * u + _place(r)),
    "fence": lambda r: _size(r, 2, 30) * sp.Max(0, u - abs(_place(r)) - 0.2) ** 2,
    "bowl": lambda r: _size(r, 0.2, 3) * (u - _place(r)) ** 4,
}


@dataclass
class Problem:
    """Paths start at u = 0. Across u they are Brownian in `flat` directions, or symmetric."""

    name: str
    manifold: sg.Manifold
    coordinate: sp.Expr  # what the features are functions of
    reduced: dict  # the arguments of `Chain`
    point: Callable
    read: Callable
    flat: int | None = None
    feature: sp.Expr = sp.S.Zero
    t: float = 1.0

    def process(self, strength=1, **options):
        potential = strength * self.feature.subs(u, self.coordinate)
        return sg.Diffusion(self.manifold, potential=potential, **options)

    def chain(self, cells=1200, strength=1):
        reduced = dict(self.reduced)
        potential = strength * self.feature.subs(u, reduced.pop("of", u))
        return Chain(potential, cells=cells, **reduced)

    @cached_property
    def exact(self):
        return self.chain()

    def log_density(self, end):
        """From the start to `point(end)`, and how far two resolutions are apart."""
        fine, coarse = (c.log_density(0.0, end, self.t) for c in (self.exact, self.chain(600)))
        return fine + (fine - coarse) / 3 - (self.flat or 0) * np.log(2 * np.pi * self.t) / 2, abs(
            fine - coarse
        )


def flat_space(rng, dim):
    direction = np.round(np.linalg.qr(rng.normal(size=(dim, dim)))[0][0], 12)
    chart, along = sg.Chart(COORDS[:dim], sp.eye(dim)), direction @ np.array(COORDS[:dim])
    span = {"low": -6, "high": 6}
    return Problem(
        f"R^{dim}", chart, along, span, lambda v: v * direction, lambda p: p @ direction, dim - 1
    )


def sphere(rng):
    M, span = (
        sg.Sphere(2),
        {"low": 0, "high": np.pi, "area": 2 * sp.pi * sp.sin(u), "of": sp.cos(u)},
    )
    return Problem(
        "sphere",
        M,
        M.coords[2],
        span,
        lambda v: [np.sin(v), 0, np.cos(v)],
        lambda p: np.arccos(p[:, 2].clip(-1, 1)),
    )


def corrugated_sheet(rng):
    x, y, _ = COORDS
    height = _size(rng, 0.1, 0.5) * sp.cos(_size(rng, 1, 4) * u)
    span = {"low": -6, "high": 6, "metric": 1 + height.diff(u) ** 2}
    return Problem(
        "sheet",
        sg.Graph((x, y), height.subs(u, x)),
        x,
        span,
        lambda v: [v, 0],
        lambda p: p[:, 0],
        1,
    )


SPACES = {
    "line": lambda rng: flat_space(rng, 1),
    "plane": lambda rng: flat_space(rng, 2),
    "space": lambda rng: flat_space(rng, 3),
    "sphere": sphere,
    "sheet": corrugated_sheet,
}


def draw_problem(seed):
    """Spaces and features take turns, so that a short run of seeds has some of each."""
    rng = np.random.default_rng(seed)
    problem = list(SPACES.values())[seed % len(SPACES)](rng)
    name = list(FEATURES)[seed % len(FEATURES)]
    problem.feature, problem.t = FEATURES[name](rng), _size(rng, 0.1, 1.5)
    problem.name += f" with a {name}"
    return problem


def typical_end(problem, seed):
    walls = problem.exact.walls
    share = np.random.default_rng(seed).uniform(0.05, 0.95)
    return float(np.interp(share, problem.exact.cdf(0.0, problem.t)(walls), walls))
