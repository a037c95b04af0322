"""Diffrax: Heun's scheme for Stroock's equation of Brownian motion, with its cheapest noise."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from peers.problems import NORTH

STEPS = 100


def paths(t, count):
    def projector(_, x, __):
        return jnp.eye(3) - jnp.outer(x, x) / (x @ x)

    def end(key):
        term = diffrax.ControlTerm(projector, diffrax.UnsafeBrownianPath((3,), key))
        options = {"adjoint": diffrax.ForwardMode(), "max_steps": STEPS + 1}
        solved = diffrax.diffeqsolve(
            term, diffrax.Heun(), 0, t, t / STEPS, jnp.array(NORTH), **options
        )
        return solved.ys[0]

    run, keys = jax.jit(jax.vmap(end)), jax.random.split(jax.random.key(0), count)
    return lambda: np.asarray(run(keys))
