"""How often default calls are right, and errors cover, on random rough problems."""

import collections
import time
import warnings

import numpy as np
from reference_values import calls_for, draw_problem
from timing import once, quick, seconds, table

import symgeo as sg

# The tests use the seeds below this.
FIRST_SEED = 1000


def attempt(call, problem, seed):
    """The miss in errors, or NaN if the call warned or refused, and its seconds of CPU."""

    def miss():
        with warnings.catch_warnings():
            warnings.simplefilter("error", sg.AccuracyWarning)
            try:
                return call(problem, seed)
            except (sg.AccuracyWarning, sg.SymgeoError):
                return np.nan

    return once(miss, time.process_time)[::-1]


def main():
    results = collections.defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + (1 if quick(__doc__) else 25)):
        problem = draw_problem(seed)
        for call in calls_for(problem):
            results[call.__name__, problem.manifold.dim].append(attempt(call, problem, seed))
    rows = []
    for (name, dim), found in sorted(results.items()):
        misses, times = np.transpose(found)
        counts = len(misses), (misses < 2).sum(), (misses > 4).sum(), np.isnan(misses).sum()
        rows.append([f"`{name}`", dim, *counts, seconds(np.median(times)), seconds(times.max())])
    header = ["Call", "Dimension", "Problems", "Within 2 errors", "Beyond 4", "Warned or refused"]
    table([*header, "Median CPU", "Worst"], rows, "Random rough problems, from a cold start")


if __name__ == "__main__":
    main()
