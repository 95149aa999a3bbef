"""Where an HMM's engines begin: the best of several labellings of the steps, each with a little EM.

Some labellings cluster the steps themselves. Others cluster the mean and spread around each step,
which tell apart regimes that overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.ndimage import uniform_filter1d

from inference.algorithm import Algorithm
from inference.gibbs.recorder import ParameterRecorder
from inference.results.alignment import best_match
from inference.results.hmm import axes_of, label_classes, match_states, state_shares
from inference.starts.given import given_start
from inference.starts.k_means import k_means_labels
from ppl_models.data.sequences import Sequences
from ppl_models.emissions.base import Parameters
from ppl_models.hmm import HMM
from ppl_models.maths.hmm_parameters import random_parameters, split_moves
from ppl_models.maths.hmm_step import Statistics, Steps
from ppl_models.maths.trellis import Trellis

_MOST_STEPS = 20_000
_STRETCHES = 20
_WORK = 4e7  # multiplications that one step of all the tries may take
_SYMBOL_DIMENSIONS = 8


@dataclass
class HMMProblem(Algorithm):
    """What every HMM algorithm is built from."""

    uses_workers: ClassVar[bool] = True
    model: HMM
    data: Sequences

    def __post_init__(self) -> None:
        self.prior, self.n_states = self.model.prior(), self.model.n_states
        self.given = self._checked_init(self.engine.init)
        self.n_observations = self.data.n_steps
        self.axes = axes_of(self.prior.emission)
        self.bytes_per_draw = sum(x.nbytes for x in self.prior.mean().values()) + 8 * self.n_states

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.data, self.prior, self.workers)

    def start(self, rng: np.random.Generator) -> Parameters:
        """As `engine.init` asks."""
        if self.given is not None:
            return self.given
        if self.engine.init == "prior":
            return self.prior.draw(rng)
        if self.engine.init == "random":
            return random_parameters(self.prior, self.data, rng)
        sample = self._sample()
        steps = self.steps if sample is self.data else Steps(sample, self.prior, self.workers)
        trellis = steps.trellis()
        cost = (
            sample.n_steps * self.bytes_per_draw / 8
            if sample.symbols is None
            else sample.n_steps * self.n_states**2
        )
        labellings = self._labellings(sample, int(np.clip(_WORK / cost, 3, 9)), rng)
        tries = [
            self._from_labels(steps, trellis, z)
            for z in {z.tobytes(): z for z in labellings}.values()
        ]
        for n_steps in (6, 12 if sample.symbols is None else 40):  # the better half goes on
            ranked = sorted(
                (self._improved(steps, trellis, start, n_steps) for start in tries),
                key=lambda pair: -pair[0],
            )
            tries = [start for _, start in ranked[: (len(ranked) + 1) // 2]]
        return tries[0]

    def recorder(self, state: Any, n_stored: int) -> ParameterRecorder:
        shares = state_shares(state.draw["moves"], self.data)[:, None]
        pivot = state.draw, shares, label_classes(self.model, self.data)
        return ParameterRecorder(self, pivot, self.axes, n_stored)

    def aligned(self, state: Any, pivot: Any) -> dict[str, np.ndarray]:
        first, shares, classes = pivot
        overlaps = shares * self.prior.emission.log_overlaps(first, state.draw)
        labels = match_states(overlaps, self.model, self.data, classes)
        draw = {name: x[labels] for name, x in split_moves(state.draw).items()}
        return draw | {"transitions": draw["transitions"][:, labels], "labels": labels}

    def _sample(self) -> Sequences:
        """Evenly spaced stretches of long data, unless a sequence's beginning matters."""
        data, most = self.data, max(_MOST_STEPS, 200 * self.n_states)
        if data.n_steps <= most or data.states is not None or not self.prior.moves.allowed.all():
            return data
        firsts = np.linspace(0, data.n_steps - most // _STRETCHES, _STRETCHES).astype(int)
        rows = (firsts[:, None] + np.arange(most // _STRETCHES)).ravel()
        starts = np.flatnonzero(np.isin(rows, np.append(firsts, data.starts)))
        return data.cut(rows, np.append(starts, len(rows)))

    def _labellings(
        self, data: Sequences, tries: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        n, widths = self.n_states, [1, 9, max(data.n_steps // 50, 3)]
        progress = (
            np.arange(data.n_steps) - data.starts[:-1].repeat(data.lengths)
        ) / data.lengths.repeat(data.lengths)
        for attempt in range(tries):
            points, width = self._points(data, rng), widths[attempt % 3]
            if width > 1:
                mean = uniform_filter1d(points, width)
                points = np.vstack([mean, uniform_filter1d(np.abs(points - mean), width)])
            z = k_means_labels(points, n, rng)[0]
            if not self.prior.moves.allowed.all():  # now it matters which cluster is which state
                times = np.bincount(z, progress, n) / np.bincount(z, minlength=n).clip(1)
                z = (times.argsort().argsort() if attempt < 3 else rng.permutation(n))[z]
            yield self._with_known(z, data)
        if not self.prior.moves.allowed.all():
            yield self._with_known((progress * n).astype(np.int64), data)

    def _points(self, data: Sequences, rng: np.random.Generator) -> np.ndarray:
        """(feature, step), in standard units. Each symbol stands at a random point."""
        if data.symbols is not None:
            table = rng.standard_normal((_SYMBOL_DIMENSIONS, len(data.symbols) + 1))
            table[:, -1] = 0
            return table.take(np.fmin(data.values[:, 0], len(data.symbols)).astype(np.intp), axis=1)
        if self.model.emission == "poisson":
            points = np.sqrt(data.values) - np.sqrt(np.array(self.model.rate_mean))
        else:
            points = (data.values - self.model.mean) / np.sqrt(np.array(self.model.scale))
        return np.nan_to_num(points.T).copy(order="C")

    def _with_known(self, z: np.ndarray, data: Sequences) -> np.ndarray:
        if data.states is None:
            return z
        n, known = self.n_states, data.states >= 0
        together = np.bincount(z[known] * n + data.states[known], minlength=n * n).reshape(n, n)
        return np.where(known, data.states, best_match(together, np.zeros(n))[z])

    def _from_labels(self, steps: Steps, trellis: Trellis, z: np.ndarray) -> Parameters:
        """Counts are blurred, since EM would be slow to leave a probability near 0."""
        weights, moves = trellis.counted(steps.timeline.by_place(z, 0))
        if self.model.emission == "categorical":
            weights += 0.3 / self.n_states
        emission = steps.rows.statistics(
            weights, self.prior.emission.terms(self.prior.mean()), self.workers, None
        )
        return self.prior.updated(
            Statistics(moves + 0.1 * moves.mean(axis=1, keepdims=True), emission)
        ).mean()

    def _improved(
        self, steps: Steps, trellis: Trellis, start: Parameters, n_steps: int
    ) -> tuple[float, Parameters]:
        """EM with the posterior mean as its M-step, which keeps a state from collapsing."""
        for _ in range(n_steps):
            statistics, log_likelihood = steps.e_step(trellis, self.prior.terms(start))
            start = self.prior.updated(statistics).mean()
        return log_likelihood, start

    def _checked_init(self, init: Any) -> Parameters | None:
        n = self.n_states
        emission = self.prior.emission
        moves = self.prior.moves.mean()
        shapes = emission.given_shapes() | {"initial": (n,), "transitions": (n, n)}
        if (given := given_start(init, shapes, next(iter(shapes)))) is None:
            return None
        moves = np.vstack([given.get("initial", moves[0]), given.get("transitions", moves[1:])])
        if moves.min() < 0:
            raise ValueError("init's initial and transitions cannot be negative")
        return {"moves": self.prior.moves.most_likely(moves)} | emission.from_given(given)
