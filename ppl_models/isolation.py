"""Running Pyro without touching the caller's global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import torch

_LOCK = threading.RLock()  # Pyro's handler stack and parameter store belong to the whole process


class _Weights(pyro.poutine.messenger.Messenger):
    """A `pyro.module` keeps its weights outside the store, and reads them from there."""

    def __init__(self, values: dict[str, torch.Tensor]) -> None:
        self.values = values
        self.before: dict[torch.Tensor, torch.Tensor] = {}

    def _pyro_param(self, site: Any) -> None:
        for weight in (x for x in site["args"] if isinstance(x, torch.nn.Parameter)):
            if weight not in self.before:
                self.before[weight] = weight.detach().clone()
                if "$$$" in site["name"] and site["name"] in self.values:
                    weight.data.copy_(self.values[site["name"]])

    def __exit__(self, *exception: Any) -> None:
        for weight, value in self.before.items():
            weight.data.copy_(value)
            weight.grad = None
        super().__exit__(*exception)


@contextmanager
def isolated_pyro(
    seed: int,
    threads: int,
    weights: dict[str, torch.Tensor] | None = None,
    device: torch.device | None = None,
) -> Iterator[None]:
    """An empty parameter store, a seeded generator, a thread count, and `weights` for modules.

    All are undone on leaving.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with (
        _LOCK,
        pyro.get_param_store().scope(),
        pyro.poutine.block(),
        _Weights(weights or {}),
        pyro.validation_enabled(False),
        torch.random.fork_rng(devices=gpus),
        torch.enable_grad(),
    ):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(before)
