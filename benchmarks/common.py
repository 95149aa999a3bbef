"""Timing and printing."""

import time

from inference import fit


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed_fit(model, data, engine, threads=None):
    """The fit, and the seconds that the call took apart from compiling."""
    result, seconds = timed(
        lambda: fit(model, data, engine, seed=0, threads=threads, progress=False)
    )
    return result, seconds - result.compile_seconds
