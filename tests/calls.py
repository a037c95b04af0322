"""Every public call with good arguments, for the suites that vary one thing about all of them."""

import dataclasses
import functools

import numpy as np
import scipy.stats
import sympy as sp

import symgeo as sg

x, y, z, u, v, k = sp.symbols("x y z u v k", real=True)
s = sp.Symbol("s", positive=True)

# Whole numbers, so that every type of array holds them exactly.
SPHERE = sg.Sphere(2, radius=9)
POINTS = np.array([[1, 4, 8], [4, 1, 8], [0, 0, 9], [-1, 4, 8], [4, 4, 7], [-4, 1, 8]], dtype=float)
TIMES = np.array([0, 8, 15, 23, 30, 40], dtype=float)
TOP, OTHER, TANGENT = POINTS[2], POINTS[0], np.array([1.0, 2.0, 0.0])
TORUS, PLANE = sg.Torus(2, 1), sg.Euclidean(2)
SPREADING = sg.Diffusion(SPHERE, scale=s, params={s: 1})
WANDERING = sg.Diffusion(sg.Euclidean(1), scale=s, params={s: 1})
PULLED = sg.Diffusion(sg.FlatTorus(1), potential=-k * sp.cos(u), params={k: 1})
CHAINS = {"draws": 40, "chains": 2, "warmup": 10}

_PAIR = {"X": SPHERE, "x": TOP, "y": POINTS[:2], "t": 8.0}
_SAMPLE = {"X": SPHERE, "data": POINTS, "t": 8.0}
_SERIES = {"X": SPREADING, "times": TIMES, "points": POINTS}
_WEIGHTS = np.array([1.0, 2, 1, 3, 1, 1])


@functools.cache
def centre():
    return sg.diffusion_mean(SPHERE, POINTS, rng=0, backend="numpy")


RANDOM = {
    "simulate": (sg.simulate, {"X": SPHERE, "x0": POINTS[:2], "t": TIMES[:3], "paths": 2}),
    "bridge": (sg.bridge, _PAIR | {"paths": 2}),
    "pcn": (sg.bridge, _PAIR | {"method": "pcn", "iterations": 3}),
    "guided_proposals": (sg.guided_proposals, _PAIR | {"paths": 2}),
    "impute": (sg.impute, _SERIES | {"at": np.array([4.0, 44])}),
    "log_density": (sg.log_density, _PAIR | {"t": np.array([80.0, 90]), "method": "bridge"}),
    "mean_posterior": (sg.mean_posterior, _SAMPLE | CHAINS),
    "parameter_posterior": (
        sg.parameter_posterior,
        {"X": WANDERING, "times": TIMES, "points": POINTS[:, 0], "draws": 40, "chains": 2}
        | {"prior": {s: scipy.stats.gamma(2)}},
    ),
}
ENGINES = RANDOM | {
    "diffusion_mean": (sg.diffusion_mean, _SAMPLE | {"weights": _WEIGHTS, "start": TOP}),
    "frechet_mean": (sg.frechet_mean, {"M": SPHERE, "data": POINTS, "weights": _WEIGHTS}),
    "likelihood_surface": (sg.likelihood_surface, _SAMPLE | {"points": POINTS[:2]}),
    "fit": (sg.fit, _SERIES),
    "fisher_information": (sg.fisher_information, {"X": PULLED}),
    "exp": (SPHERE.exp, {"x": TOP, "v": TANGENT}),
    "log": (SPHERE.log, {"x": TOP, "y": POINTS}),
    "distance": (SPHERE.distance, {"x": TOP, "y": POINTS}),
    "geodesic": (SPHERE.geodesic, {"x": TOP, "y": POINTS, "times": np.array([0.0, 1])}),
    "transport": (SPHERE.transport, {"x": TOP, "y": POINTS, "v": TANGENT}),
}
CONVERSIONS = {
    "quantity": (SPHERE.christoffel, {"points": POINTS}),
    "embed": (TORUS.embed, {"points": np.array([[7.0, -1], [1, 2]])}),
    "locate": (TORUS.locate, {"ambient_points": np.array([[3.0, 0, 0], [0, 2, 1]])}),
    "from_latlon": (sg.from_latlon, {"lat": TIMES, "lon": TIMES * 8}),
    "to_latlon": (sg.to_latlon, {"points": POINTS}),
    "contains": (
        lambda level, point: centre().region(level).contains(point),
        {"level": 0.9, "point": POINTS},
    ),
}
DECLARATIONS = {
    "Chart": (sg.Chart, {"coords": (x, y), "metric": sp.diag(s, y**2), "params": {s: 2}}),
    "Embedding": (sg.Embedding, {"coords": (x, y), "map": [x, y, x * y]}),
    "LevelSet": (sg.LevelSet, {"coords": (x, y), "equations": [x**2 + y**2 - 1]}),
    "MatrixGroup": (sg.MatrixGroup, {"basis": [[[0, 1], [0, 0]]]}),
    "Product": (sg.Product, {"M": PLANE, "N": PLANE}),
    "Quotient": (sg.Quotient, {"M": SPHERE, "maps": [[-x, -y, -z]]}),
    "Sphere": (sg.Sphere, {}),
    "Torus": (sg.Torus, {}),
    "Graph": (sg.Graph, {"coords": (x, y), "height": x * y}),
    "Stiefel": (sg.Stiefel, {"n": 3, "k": 1}),
    "SO": (sg.SO, {"n": 2}),
    "SPD": (sg.SPD, {"n": 1}),
    "Diffusion": (sg.Diffusion, {"M": PLANE, "drift": [-x, -y]}),
    "ito": (sg.Diffusion.ito, {"M": PLANE, "drift": [-x, -y], "diffusion": sp.eye(2)}),
    "stratonovich": (sg.Diffusion.stratonovich, {"M": PLANE, "drift": [0, x], "fields": [[1, 0]]}),
    "with_params": (TORUS.with_params, {"params": {"R": 3}}),
    "grad": (PLANE.grad, {"f": x * y}),
    "div": (PLANE.div, {"V": [x, y]}),
    "generator": (PULLED.generator, {"f": sp.cos(u)}),
    "lie_bracket": (sg.lie_bracket, {"coords": (x, y), "V": [y, 0], "W": [0, x]}),
    "ito_correction": (sg.ito_correction, {"coords": (x, y), "fields": [[x, 0]]}),
    "LinearGuide": (sg.LinearGuide, {"B": -np.eye(2), "beta": np.zeros(2), "sigma": np.eye(2)}),
}
CALLS = ENGINES | CONVERSIONS | DECLARATIONS


def call(name, **changes):
    function, arguments = CALLS[name]
    options = {"rng": 0, "backend": "numpy"} if name in ENGINES else {}
    return function(**options | arguments | changes)


def numbers(result):
    """All the numbers that a result holds, in one flat array."""
    if dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return np.concatenate([np.zeros(0), *map(numbers, result)])
    is_number = isinstance(result, (int, float, np.ndarray, np.generic))
    return np.ravel(result).astype(float) if is_number else np.zeros(0)
