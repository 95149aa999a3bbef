"""Means and stored draws of one chain, for models whose draws are their parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inference.run import Posterior, one_chain

_ALIGNMENTS = ("labels", "rotation")  # how each draw was aligned: stored, but not averaged


class ParameterRecorder:
    """`aligned` turns a state into named arrays that line up with those of the chain's first."""

    def __init__(
        self,
        aligned: Callable[[Any], dict[str, np.ndarray]],
        axes: dict[str, tuple[str, ...]],
        n_stored: int,
        not_averaged: tuple[str, ...] = _ALIGNMENTS,
    ) -> None:
        self.aligned, self.axes, self.n_stored = aligned, axes, n_stored
        self.not_averaged, self.n_draws, self.n_filled = not_averaged, 0, 0
        self.sums: dict[str, np.ndarray] = {}
        self.stored: dict[str, np.ndarray] = {}

    def add(self, state: Any, store: bool) -> None:
        for name, x in self.aligned(state).items():
            if self.n_draws == 0:
                self.sums[name] = np.zeros(np.shape(x))
                self.stored[name] = np.empty((self.n_stored, *np.shape(x)), x.dtype)
            self.sums[name] += x
            if store:
                self.stored[name][self.n_filled] = x
        self.n_draws, self.n_filled = self.n_draws + 1, self.n_filled + store

    def posterior(self) -> Posterior:
        means = {
            name: (self.axes[name], x / self.n_draws)
            for name, x in self.sums.items()
            if name not in self.not_averaged
        }
        states = {
            name: (("draw", *self.axes[name]), x[: self.n_filled])
            for name, x in self.stored.items()
        }
        return Posterior(one_chain(**means), one_chain(**states))
