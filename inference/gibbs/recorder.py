"""Means and stored draws of one chain, for models whose draws are their parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inference.run import Posterior, one_chain

_ALIGNMENTS = ("labels", "rotation")  # how each draw was aligned: stored, but not averaged


class ParameterRecorder:
    """`aligned` turns a state into named arrays that line up with those of the chain's first."""

    def __init__(
        self, aligned: Callable[[Any], dict[str, np.ndarray]], axes: dict[str, tuple[str, ...]]
    ) -> None:
        self.aligned, self.axes, self.n_draws = aligned, axes, 0
        self.sums: dict[str, Any] = {}
        self.stored: list[dict[str, np.ndarray]] = []

    def add(self, state: Any, store: bool) -> None:
        draw = self.aligned(state)
        self.sums = {
            name: self.sums.get(name, 0) + x for name, x in draw.items() if name not in _ALIGNMENTS
        }
        self.n_draws += 1
        if store:
            self.stored.append(draw)

    def posterior(self) -> Posterior:
        means = {name: (self.axes[name], x / self.n_draws) for name, x in self.sums.items()}
        states = {
            name: (("draw", *self.axes[name]), [draw[name] for draw in self.stored])
            for name in self.stored[0]
        }
        return Posterior(one_chain(**means), one_chain(**states))
