"""Running Pyro without touching the caller's global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

_LOCK = threading.RLock()  # Pyro's handler stack and parameter store belong to the whole process


@contextmanager
def isolated_pyro(seed: int, threads: int) -> Iterator[None]:
    """An empty parameter store, a seeded generator and a thread count, all undone on leaving."""
    with (
        _LOCK,
        pyro.get_param_store().scope(),
        pyro.poutine.block(),
        pyro.validation_enabled(False),
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
    ):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(before)
