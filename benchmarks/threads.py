"""How much two threads gain over one on large compiled calls. Run it on a quiet machine."""

import numpy as np
from timing import quick, seconds, table, warm

import symgeo as sg


def rows(scale):
    egg, top = sg.Ellipsoid(1, 0.8, 0.5), [0, 0, 0.5]
    points = sg.simulate(egg, top, 0.1, 10_000 * scale, save="end", rng=0).end
    vectors = np.tile(egg.log(top, points[:1000]), (20 * scale, 1))
    calls = {
        f"simulate, {20_000 * scale:,} paths": lambda **options: (
            sg.simulate(egg, top, 1.0, 20_000 * scale, 100, save="end", rng=0, **options).end
        ),
        f"log_density, {800 * scale:,} pairs": lambda **options: (
            sg.log_density(
                egg, top, points[: 800 * scale], 0.1, method="bridge", rng=0, **options
            ).value
        ),
        f"diffusion_mean, {800 * scale:,} points": lambda **options: (
            sg.diffusion_mean(egg, points[: 800 * scale], rng=0, **options).mean
        ),
        f"exp, {len(vectors):,} vectors": lambda **options: egg.exp(top, vectors, **options),
        f"log, {len(points):,} points": lambda **options: egg.log(top, points, **options),
    }
    for name, call in calls.items():
        (one, first), (two, second) = (
            warm(lambda call=call, workers=workers: call(backend="numba", workers=workers))
            for workers in (1, 2)
        )
        np.testing.assert_array_equal(first, second)
        yield name, seconds(one), seconds(two), f"{one / two:.2f}×"


if __name__ == "__main__":
    header = ["Call on the ellipsoid (1, 0.8, 0.5)", "One thread", "Two threads", "Gain"]
    table(header, rows(1 if quick(__doc__) else 10), "Threads")
