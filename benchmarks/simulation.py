"""Simulation, beside the same scheme written by hand in JAX, and from a cold cache."""

import functools
import os
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from timing import in_turn, once, quick, ratio, seconds, table

import symgeo as sg

jax.config.update("jax_enable_x64", True)

AXES = (1.0, 0.8, 0.5)
# Projected Euler steps leave a bias of about 0.001 in E[z] on the sphere with this many.
EULER_STEPS = 250
COLD = {
    "SPD(3)": "np.eye(3)",
    "SO(5)": "np.eye(5)",
    "Stiefel(5, 2)": "np.eye(5, 2)",
    "Sphere(99)": "np.eye(100)[0]",
}


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def by_hand(axes, paths, steps, t, key):
    """Projected Euler steps on an ellipsoid, with one array for each component."""
    weights, h = [1 / a**2 for a in axes], t / steps

    def dot(a, b):
        return sum(p * q for p, q in zip(a, b, strict=True))

    def normal(x):
        return [w * c for w, c in zip(weights, x, strict=True)]

    def step(x, key):
        draws, n = jax.random.normal(key, (3, paths)) * h**0.5, normal(x)
        square = dot(n, n)
        bending = (sum(weights) - dot(n, normal(n)) / square) * h / 2
        inward = (dot(n, draws) + bending) / square
        x = [c + d - inward * m for c, d, m in zip(x, draws, n, strict=True)]
        n = normal(x)
        excess = (dot(x, n) - 1) / (2 * dot(n, n))
        return [c - excess * m for c, m in zip(x, n, strict=True)], None

    start = [jnp.full(paths, value) for value in (0.0, 0.0, axes[2])]
    return jax.lax.scan(step, start, jax.random.split(key, steps))[0][2]


def compare(name, M, axes, paths, t, their_steps, backends, **options):
    key, start = jax.random.key(0), [0, 0, axes[2]]
    call = functools.partial(sg.simulate, M, start, t, paths, save="end", rng=0, **options)
    sides = [lambda: np.asarray(by_hand(axes, paths, their_steps, t, key))]
    sides += [functools.partial(call, backend=backend) for backend in backends]
    (theirs, z), *rest = in_turn(sides)
    yield name, "JAX by hand", their_steps, seconds(theirs), "", f"{z.mean():.4f}"
    for backend, (ours, done) in zip(backends, rest, strict=True):
        mean = f"{done.end[:, 2].mean():.4f}"
        yield "", f"symgeo, {backend}", done.steps, seconds(ours), ratio(theirs, ours), mean


def warm_rows(small):
    paths, long = (4000, 10**5) if small else (20_000, 10**6)
    both, unit = ("numba", "numpy"), (1.0, 1.0, 1.0)
    egg, sphere, euler = sg.Ellipsoid(*AXES), sg.Sphere(2), {"method": "euler"}
    name = f"Ellipsoid, {paths:,} paths, Euler"
    yield from compare(name, egg, AXES, paths, 0.5, 200, both, steps=200, **euler)
    name = f"Sphere, {5 * paths:,} paths, to a bias of 0.001 in E[z] = {np.exp(-0.5):.4f}"
    yield from compare(name, sphere, unit, 5 * paths, 0.5, EULER_STEPS, ("auto", "numpy"))
    name = "Ellipsoid, one path, Euler"
    yield from compare(name, egg, AXES, 1, long / 1000, long, ("numba",), steps=long, **euler)


def cold_rows(names):
    for name in names:
        script = f"import numpy as np, symgeo as sg; sg.simulate(sg.{name}, {COLD[name]}, 0.5, 100)"
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"SYMGEO_CACHE_DIR": cache}
            command = [sys.executable, "-c", script]
            call = functools.partial(subprocess.run, command, env=environment, check=True)
            yield name, seconds(once(call)[0]), seconds(once(call)[0])


if __name__ == "__main__":
    small = quick(__doc__)
    header = ("Task", "Code", "Steps", "Time", "Faster by", "Mean of z")
    table(header, warm_rows(small), "Simulation")
    title = "A new process that declares a manifold and simulates 100 paths"
    table(
        ("Manifold", "Cold cache", "Warm cache"), cold_rows(list(COLD)[: 1 if small else 4]), title
    )
