"""The spectral route: the cost of solving, the cost of reuse, and how honest the error is."""

import numpy as np
import sympy as sp
from numpy.polynomial import legendre
from timing import once, peak_bytes, quick, seconds, table, warm

import symgeo as sg
from symgeo.engines import spectral
from symgeo.kernels.interface import kernels_of
from symgeo.kernels.mesh import surface_points

x, y, z = sp.symbols("x y z", real=True)
MODELS = [
    ("sphere", lambda: sg.Sphere(2), 0.5),
    ("ellipsoid", lambda: sg.Ellipsoid(1, 0.8, 0.5), 0.3),
    ("rotating sphere", lambda: sg.Diffusion(sg.Sphere(2), drift=[-2 * y, 2 * x, 0]), 0.3),
    ("torus", sg.Torus, 2.0),
    (
        "dumbbell",
        lambda: sg.LevelSet((x, y, z), (x**2 + y**2 + z**2 + 1) ** 2 - 4 * x**2 - 1.3),
        1.0,
    ),
]


def grid_row(name, declare, t, count):
    kernels = kernels_of(declare())
    centres, data = surface_points(kernels, count), surface_points(kernels, 100)

    def call():
        return spectral.log_density_table(kernels, centres, data, t, 0.01)

    first, (_, error) = once(call)
    return name, t, seconds(first), seconds(warm(call, 0.1)[0]), f"{(error <= 0.01).mean():.1%}"


def pairs_row(kernels, count):
    draws = np.random.default_rng(0).normal(size=(2, 3, count))
    starts, ends = draws / np.linalg.norm(draws, axis=1, keepdims=True)

    def call():
        return spectral.log_density(kernels, starts, ends, 0.5, 0.01)

    return f"{count:,}", seconds(warm(call, 0.1)[0]), f"{peak_bytes(call) / 1e6:.0f} MB"


def accuracy_row(kernels, t):
    points, degree = surface_points(kernels, 300), np.arange(100)
    value, error = spectral.log_density_table(kernels, points, points, t, 0.01)
    terms = (2 * degree + 1) / (4 * np.pi) * np.exp(-degree * (degree + 1) * t / 2)
    truth, met = legendre.legval(points.T @ points, terms), error <= 0.01
    miss = np.abs(value[met] - np.log(truth[met]))
    covered = (miss <= error[met] + 1e-14 / truth[met]).mean()  # the series has rounding too
    return t, f"{met.mean():.1%}", f"{value[met].min():.1f}", f"{miss.max():.1e}", f"{covered:.2%}"


def main():
    small, sphere = quick(__doc__), kernels_of(sg.Sphere(2))
    count = 520 if small else 5200
    table(
        ["model", "t", "first call", "later calls", "error ≤ 0.01"],
        (grid_row(*model, count) for model in MODELS[: 2 if small else None]),
        f"A table of about {count:,} × 100 log densities",
    )
    table(
        ["pairs", "time", "memory"],
        (pairs_row(sphere, 10**power) for power in range(3, 5 if small else 7)),
        "Distinct pairs on the sphere at t = 0.5",
    )
    table(
        ["t", "error ≤ 0.01", "lowest such log p", "their worst miss", "within their error"],
        (accuracy_row(sphere, t) for t in (10, 0.5, 0.2, 0.05)[: 3 if small else None]),
        "Against the sphere's Legendre series",
    )


if __name__ == "__main__":
    main()
