"""`read_table` and `Ratings.read` beside `pandas.read_csv`: python -m benchmarks.readers [PATTERN]

Each reader runs in a new process, since an allocator keeps what it has once taken.
"""

import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_models.data import Ratings, read_table

REPEATS = 5


def numbers(n_rows, n_columns):
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    return pd.DataFrame(values).add_prefix("x")


def letters(n_rows, n_columns):
    cells = np.random.default_rng(0).choice(list("ACGT"), (n_rows, n_columns))
    return pd.DataFrame(cells).add_prefix("x")


def with_gaps(table):
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.1)


def with_text(table):
    names = np.random.default_rng(1).choice(["Adelie", "Gentoo", "Chinstrap"], len(table))
    return table.assign(species=names, count=np.arange(len(table)) % 70)


def ratings(n):
    rng = np.random.default_rng(0)
    users, items = np.sort(rng.integers(n // 100, size=n)), rng.integers(20_000, size=n)
    return pd.DataFrame({"userId": users, "movieId": items, "rating": rng.integers(1, 11, n) / 2})


def named_ratings(n):
    table = ratings(n).astype({"userId": str, "movieId": str})
    return table.assign(userId="u" + table["userId"], movieId="film " + table["movieId"])


# Each case has a table, our reader, and the options with which pandas writes and reads it.
SEMICOLONS = {"sep": ";", "decimal": ","}
CASES = {
    "200,000 x 10": (lambda: numbers(200_000, 10), read_table, {}),
    "200,000 x 10, rounded": (lambda: numbers(200_000, 10).round(3), read_table, {}),
    "200,000 x 10, whole": (lambda: (10 * numbers(200_000, 10)).astype(int), read_table, {}),
    "200,000 x 10, gaps": (lambda: with_gaps(numbers(200_000, 10).round(3)), read_table, {}),
    "200,000 x 10, text": (lambda: with_text(numbers(200_000, 8).round(3)), read_table, {}),
    "200,000 x 10, semicolons": (lambda: numbers(200_000, 10).round(3), read_table, SEMICOLONS),
    "5,000 x 500": (lambda: numbers(5000, 500).round(3), read_table, {}),
    "50 x 2,000": (lambda: numbers(50, 2000), read_table, {}),
    "50 x 20,000": (lambda: numbers(50, 20_000), read_table, {}),
    "50 x 20,000, whole": (lambda: (10 * numbers(50, 20_000)).astype(int), read_table, {}),
    "50 x 20,000, text": (lambda: with_text(numbers(50, 20_000).round(3)), read_table, {}),
    "50 x 20,000, letters": (lambda: letters(50, 20_000), read_table, {}),
    "1,000,000 ratings": (lambda: ratings(10**6), Ratings.read, {}),
    "1,000,000 ratings, times": (lambda: ratings(10**6).assign(time=964982703), Ratings.read, {}),
    "1,000,000 ratings, names": (lambda: named_ratings(10**6), Ratings.read, {}),
}


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(read, path, small, options):
    """The least wall and processor seconds, and the first call's peak memory."""
    read(small, **options)  # loads the libraries
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_megabytes()
    read(path, **options)
    megabytes = peak_megabytes() - before
    times = []
    for _ in range(REPEATS):
        wall, processor = time.perf_counter(), time.process_time()
        read(path, **options)
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    return *np.min(times, axis=0), megabytes


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main(pattern=""):
    print("| File | Wall ms: ours / pandas | Processor ms | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        for name, (make, read, options) in CASES.items():
            if not re.search(pattern, name):
                continue
            table = make()
            table.to_csv(path, index=False, **options)
            table.iloc[:50, -10:].to_csv(small, index=False, **options)
            ours = in_new_process(read, path, small, {})
            theirs = in_new_process(pd.read_csv, path, small, options)
            cells = [
                f"{unit * a:.0f} / {unit * b:.0f} ({a / b:.2f}x)"
                for a, b, unit in zip(ours, theirs, (1e3, 1e3, 1), strict=True)
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
