"""GeometricKernels' exact series for the sphere, which it must know in advance."""

import numpy as np
from geometric_kernels.kernels import MaternGeometricKernel
from geometric_kernels.spaces import Hypersphere
from scipy.optimize import minimize

from peers.problems import NORTH


def _heat_kernel():
    kernel = MaternGeometricKernel(Hypersphere(2), normalize=False)

    def log_density(x, ends, t):
        params = {"nu": np.array([np.inf]), "lengthscale": np.array([np.sqrt(t)])}
        # Its measure gives the sphere an area of 1. Far away, rounding can go below zero.
        values = np.ravel(kernel.K(params, np.array([x]), ends)) / (4 * np.pi)
        return np.log(np.maximum(values, 1e-300))

    return log_density


def density(ends, t):
    log_density, ends = _heat_kernel(), np.array(ends)
    return lambda: log_density(NORTH, ends, t)


def mean(data):
    log_density, data = _heat_kernel(), np.array(data)

    def call():
        centre = data.mean(axis=0)
        across = np.linalg.svd(centre[None])[2][1:]

        def unpack(free):
            x = centre + free[:2] @ across
            return x / np.linalg.norm(x), np.exp(free[2])

        def loss(free):
            x, t = unpack(free)
            return -log_density(x, data, t).mean()

        x, t = unpack(minimize(loss, [0, 0, np.log(-np.log(np.linalg.norm(centre)))]).x)
        return [*x, t]

    return call
