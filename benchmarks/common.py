"""Timing and printing."""

import argparse
import time
from pathlib import Path

from inference import fit


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed_fit(model, data, engine, threads=None, seed=0):
    """The fit, and the seconds that the call took apart from compiling."""
    result, seconds = timed(
        lambda: fit(model, data, engine, seed=seed, threads=threads, progress=False)
    )
    return result, seconds - result.compile_seconds


def least(function, repeats=3):
    return min(function() for _ in range(repeats))


def per_iteration(seconds_for, few=2, more=12):
    """The difference between two runs, which cancels the start."""
    return (least(lambda: seconds_for(more), 2) - least(lambda: seconds_for(few), 2)) / (more - few)


def main(description, parts):
    """Run the parts that the command line names. Each takes the folder of the data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.data)
