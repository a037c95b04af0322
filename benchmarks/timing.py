"""Timers and tables that the benchmarks share."""

import argparse
import statistics
import time
import tracemalloc


def quick(description=None):
    """Whether the script was run with --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check the script")
    return parser.parse_args().quick


def once(call, clock=time.perf_counter):
    """The seconds that one call takes, and its result."""
    started = clock()
    result = call()
    return clock() - started, result


def warm(call, budget=0.5, clock=time.perf_counter):
    """The median seconds of a call that has run before, and its result.

    After one call that is not timed, it is repeated for about `budget` seconds: three times at
    least, unless one call takes longer than a second.
    """
    call()
    times = []
    while sum(times) < budget or (len(times) < 3 and times[0] < 1):
        elapsed, result = once(call, clock)
        times.append(elapsed)
    return statistics.median(times), result


def in_turn(calls, rounds=5, budget=0.2):
    """As `warm` for each call. Taking turns shares the machine's slow spells among them."""
    results, times = [call() for call in calls], [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            until = time.perf_counter() + budget
            while time.perf_counter() < until:
                own.append(once(call)[0])
    return list(zip(map(statistics.median, times), results, strict=True))


def peak_bytes(call):
    """The most memory that Python and NumPy hold at once for one call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def seconds(value):
    """A duration to three digits, in a unit that suits it."""
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if value < 999.5 * size:
            return f"{value / size:.3g} {unit}"
    return f"{value:.3g} s"


def ratio(theirs, ours):
    """How many times faster `ours` is."""
    factor = theirs / ours
    return f"{factor:,.0f}×" if factor >= 10 else f"{factor:.2g}×"


def table(header, rows, title=None):
    """Print a Markdown table. `rows` may be a generator, and each row appears when it is ready."""
    if title:
        print(f"### {title}\n")
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
