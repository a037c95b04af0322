"""The weak order of each scheme, and its bias with default steps, free of Monte Carlo error.

Each function here is an eigenfunction of one step, by symmetry. So the mean after n steps is the
n-th power of the mean after one, which quadrature over the noise gives exactly.
"""

import itertools

import numpy as np
from timing import quick, table

import symgeo as sg

T = 0.5


def cases():
    sphere = sg.Sphere(2)
    yield "Sphere, z", sphere, [0, 0, 1], lambda p: p[:, 2], np.exp(-T)
    yield "SO(3), trace / 3", sg.SO(3), np.eye(3), lambda p: np.einsum("nii->n", p) / 3, np.exp(-T)
    half_plane = sg.Hyperbolic()
    y = half_plane.coords[1]
    yield "Half plane, √y", half_plane, [0, 1], lambda p: p[:, 1] ** 0.5, np.exp(-T / 8)
    rising = sg.Diffusion(half_plane, drift=[y, y / 2])
    yield "Half plane with drift, √y", rising, [0, 1], lambda p: p[:, 1] ** 0.5, np.exp(T / 8)


def mean(X, start, function, method, steps):
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    noise = np.array(list(itertools.product(nodes, repeat=X.noise_size)))[:, None]
    weights = np.prod(list(itertools.product(weights, repeat=X.noise_size)), axis=1)
    end = sg.simulate(X, start, T / steps, method=method, noise=noise, rng=0).end
    return np.average(function(end), weights=weights) ** steps


def rows(count):
    for name, X, start, function, exact in itertools.islice(cases(), count):
        for method in ("geodesic", "euler", "heun", "jet"):
            default = sg.simulate(X, start, T, method=method, save="end").steps
            coarse, fine, usual = (
                mean(X, start, function, method, steps) - exact for steps in (64, 128, default)
            )
            yield name, method, f"{np.log2(abs(coarse / fine)):.2f}", default, f"{usual:.1e}"


if __name__ == "__main__":
    header = ("Mean at t = 0.5", "Scheme", "Order", "Default steps", "Their bias")
    table(header, rows(1 if quick(__doc__) else 4), "Weak orders")
