"""Independent values to test against, and the spaces that they belong to."""

import functools
import json
from pathlib import Path

import numpy as np
import sympy as sp
from numpy.polynomial import legendre
from scipy import optimize

import symgeo as sg

_FOLDER = Path(__file__).parent / "reference"
HEAT_KERNELS = json.loads((_FOLDER / "heat_kernels.json").read_text())["cases"]
DIFFUSION_MEANS = {
    dataset["space"]: dataset
    for dataset in json.loads((_FOLDER / "diffusion_means.json").read_text())["datasets"]
}


@functools.cache
def space(name):
    """A reference space or process, declared as a user would."""
    x, y, z, u, v = sp.symbols("x y z u v", real=True)
    ring = 2 + sp.cos(v)
    declare = {
        "circle": lambda: sg.LevelSet((x, y), [x**2 + y**2 - 1]),
        "sphere2": lambda: sg.LevelSet((x, y, z), [x**2 + y**2 + z**2 - 1]),
        "sphere3": lambda: sg.Sphere(3),
        "sphere10": lambda: sg.Sphere(10),
        "torus": lambda: sg.Embedding((u, v), [ring * sp.cos(u), ring * sp.sin(u), sp.sin(v)]),
        "ellipsoid": lambda: sg.LevelSet((x, y, z), [x**2 + (y / 0.8) ** 2 + (z / 0.5) ** 2 - 1]),
        "hyperbolic2": lambda: sg.Chart((x, y), sp.eye(2) / y**2, domain=y > 0),
        "so3": lambda: sg.SO(3),
        "spd2": lambda: sg.SPD(2),
        "ou": lambda: sg.Diffusion.ito(sg.Euclidean(1), [-1.5 * x], [[1]]),
        "sphere2_vmf": lambda: sg.Diffusion(space("sphere2"), potential=-2 * z),
        "sphere2_rotating": lambda: sg.Diffusion(
            space("sphere2"), drift=sp.Matrix([0.5, -1, 2]).cross(sp.Matrix([x, y, z]))
        ),
    }
    return declare[name]()


def sphere_density(cosine, t):
    """The heat kernel of the unit 2-sphere, from its Legendre series."""
    degree = np.arange(int(np.sqrt(80 / t)) + 2)
    weights = (2 * degree + 1) / (4 * np.pi) * np.exp(-degree * (degree + 1) * t / 2)
    return legendre.legval(cosine, weights)


def on_meridian(angles):
    """Points of the unit sphere at these angles from the north pole."""
    return np.stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)], axis=-1)


def wrapped_normal(gap, t):
    """The heat kernel of the circle."""
    images = np.asarray(gap)[..., None] + 2 * np.pi * np.arange(-30, 31)
    return np.exp(-(images**2) / (2 * t)).sum(axis=-1) / np.sqrt(2 * np.pi * t)


def exact_sphere_mean(points, weights=None):
    """The maximum likelihood centre and time on the unit sphere, from the Legendre series."""
    weights = np.ones(len(points)) if weights is None else weights

    def cost(values):
        centre = values[:3] / np.linalg.norm(values[:3])
        penalty = (values[:3] @ values[:3] - 1) ** 2
        return penalty - weights @ np.log(sphere_density(points @ centre, np.exp(values[3])))

    start = weights @ points / np.linalg.norm(weights @ points)
    best = optimize.minimize(cost, [*start, np.log(0.5)], method="BFGS", jac="3-point").x
    return best[:3] / np.linalg.norm(best[:3]), np.exp(best[3])
