"""Independent values to test against, and the spaces that they belong to."""

import functools
import json
from pathlib import Path

import numpy as np
import sympy as sp
from numpy.polynomial import legendre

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
