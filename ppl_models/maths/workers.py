"""Threads for kernels. Work is cut by the data alone, so results do not depend on their number."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np

from ppl_models.checks import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_BLOCKS = 64
_LEAST_WORK = 500_000  # multiplications; below this, handing a block over costs more than it saves


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cut(cumulative_work: np.ndarray, n_blocks: int) -> np.ndarray:
    """The n_blocks + 1 edges that share rows out by their work; `cumulative_work` starts at 0."""
    edges = np.searchsorted(cumulative_work, np.linspace(0, cumulative_work[-1], n_blocks + 1))
    edges[-1] = len(cumulative_work) - 1
    return edges


class Workers:
    """A pool of threads, open inside a `with` block. One thread means the caller's own."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = available_cores() if threads is None else whole_number("threads", threads)
        self._pool = ThreadPoolExecutor(self.threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Results in the order of `items`."""
        items = list(items)
        if self.threads == 1 or len(items) == 1:
            return [function(item) for item in items]
        return list(self._pool.map(function, items))

    def over_rows(
        self, function: Callable[[int, int], Result], cumulative_work: np.ndarray
    ) -> list[Result]:
        """Call function(start, stop) on blocks of rows that hold about equal work."""
        n_blocks = int(np.clip(np.sqrt(cumulative_work[-1] / _LEAST_WORK), 1, _MOST_BLOCKS))
        n_blocks = 1 << (n_blocks.bit_length() - 1)  # a power of two shares out evenly
        edges = cut(cumulative_work, n_blocks).tolist()
        return self.map(lambda block: function(*block), pairwise(edges))
