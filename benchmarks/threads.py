"""How much two threads gain over one on compiled calls of a few seconds. Use a quiet machine."""

import functools

import numpy as np
import sympy as sp
from timing import in_turn, quick, seconds, table

import symgeo as sg


def calls(scale):
    """Each call's name, the field of its result to compare, and the call."""
    egg, top, pull = sg.Ellipsoid(1, 0.8, 0.5), [0, 0, 0.5], sp.Symbol("pull")
    drawn = sg.Diffusion(egg, potential=-pull * egg.coords[2], params={pull: 2.0})
    near = sg.simulate(egg, top, 0.1, 20_000 * scale, save="end", rng=0).end
    far = sg.simulate(egg, top, 0.6, 400 * scale, save="end", rng=0).end
    series = sg.simulate(drawn, top, np.arange(500 * scale + 1) * 0.05, rng=0)
    vectors = np.tile(egg.log(top, near[:1000]), (100 * scale, 1))

    def engine(function, *arguments, **options):
        return functools.partial(function, *arguments, rng=0, **options)

    n = 20_000 * scale
    yield f"simulate, {n:,} paths", "end", engine(sg.simulate, egg, top, 1.0, n, 200, save="end")
    ends = egg, top, near[0], 0.1
    n = 5000 * scale
    yield f"guided_proposals, {n:,} paths", "log_weights", engine(sg.guided_proposals, *ends, n)
    yield f"bridge, {n:,} paths", "points", engine(sg.bridge, *ends, n)
    density = engine(sg.log_density, egg, top, near, 0.1, method="bridge")
    yield f"log_density, {len(near):,} pairs", "value", density
    n = 1000 * scale
    yield f"diffusion_mean, {n:,} points", "mean", engine(sg.diffusion_mean, egg, near[:n])
    fit = engine(sg.fit, drawn, series.times, series.points[0])
    yield f"fit, {len(series.times) - 1:,} intervals", "log_likelihood", fit
    yield f"exp, {len(vectors):,} vectors", "T", functools.partial(egg.exp, top, vectors)
    yield f"log, {len(near):,} near pairs", "T", functools.partial(egg.log, top, near)
    yield f"log, {len(far):,} far pairs", "T", functools.partial(egg.log, far, far[::-1])


def rows(scale):
    for name, field, call in calls(scale):
        sides = [functools.partial(call, backend="numba", workers=count) for count in (1, 2)]
        (alone, first), (together, second) = in_turn(sides, rounds=5 if scale > 1 else 1)
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))
        yield name, seconds(alone), seconds(together), f"{alone / together:.2f}×"


if __name__ == "__main__":
    header = ["Call on the ellipsoid (1, 0.8, 0.5)", "One thread", "Two threads", "Gain"]
    table(header, rows(1 if quick(__doc__) else 20), "Threads")
