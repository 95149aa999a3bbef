"""A search among the local optima of a mixture or an HMM.

A try labels the rows, and climbs from the parameters of those labels. Tries are of three kinds:

    fresh        a new clustering of all the rows
    split-merge  the best so far, with one cluster dissolved and another cut in two
    refit        the best so far, from a random part of its rows. With many features a row holds its
                 own cluster in place, and is free to move only once it is left out.

The search ends when tries keep coming back to the best, or keep failing, or its work is spent.
Large data is searched on a sample, which cannot rank close optima. So the whole data ranks those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from inference.starts.k_means import k_means_labels
from ppl_models.maths.linear import whiteners

UNLABELLED = -1
SAMPLER_EFFORT = 0.3  # each of its chains has a search, and can move between optima by itself

_WORK = 2.5e9  # multiplications in a whole search
_MOST_STEPS, _STEPS_OF_A_TRY = 4000, 40
_FRESH_TRIES = 5  # before the other kinds begin: one for each way of clustering
_NEXT_KIND = {"fresh": "split-merge", "split-merge": "refit", "refit": "fresh"}
_RETURNS = 8  # of fresh tries to the best, after which it is believed
_PATIENCE = 120  # tries with no gain
_ROWS_FOR_FULL_EFFORT = 60  # fewer rows have fewer optima
_SAME = 0.05  # nats between two objectives that count as one optimum
_NEAR = 3.0  # nats under the best, within which the search moves on from a try
_FINALISTS = 4
_CLOSE = 0.5  # times the root of the sample's size: the noise in a difference of objectives
_HOPE = 15  # a try is dropped once this many of its last gain would not reach the best


class Optimum(NamedTuple):
    sound: bool  # False if a component owes its likelihood to having very few rows
    objective: float
    state: Any  # the algorithm's

    def lead_over(self, other: "Optimum") -> float:
        if self.sound != other.sound:
            return np.inf if self.sound else -np.inf
        return self.objective - other.objective


@dataclass
class Search:
    """algorithm: an optimiser on the rows. It has `state_with(labels)`, and for a state,
        `labels_of`, `is_sound` and `parameters_at`.

    points: (feature, row), with no missing cell.
    fresh: gives the labels of a fresh try, from its number.
    step_work: the multiplications in one step of the algorithm.
    effort: a share of the usual work and patience.
    """

    algorithm: Any
    points: np.ndarray
    n_clusters: int
    fresh: Callable[[int], np.ndarray]
    step_work: float
    rng: np.random.Generator
    effort: float = 1.0

    def start(self, on_whole_data: Callable[[Any], float] | None) -> Any:
        """The best optimum's parameters. After a sample, give the whole data's log likelihood."""
        best, *others = sorted(self._optima(), key=lambda x: x[:2], reverse=True)
        finalists = [best]
        for other in others:
            is_close = best.lead_over(other) < _CLOSE * self.points.shape[1] ** 0.5
            if is_close and finalists[-1].lead_over(other) > _NEAR:
                finalists.append(other)
        starts = [self.algorithm.parameters_at(x.state) for x in finalists[:_FINALISTS]]
        if on_whole_data is None or len(starts) == 1:
            return starts[0]
        return max(starts, key=on_whole_data)

    def _optima(self) -> list[Optimum]:
        """Where each try ended."""
        self.steps_left = self.effort * min(_WORK / self.step_work, _MOST_STEPS)
        effort = self.effort * min(self.points.shape[1] / _ROWS_FOR_FULL_EFFORT, 1)
        best = current = self._climb(self.fresh(0), -np.inf)
        optima, kind, returns, failures = [best], "fresh", 0, 0
        for number in count(1):
            is_spent = self.steps_left <= 0 and number > 1
            is_believed = returns >= effort * _RETURNS or failures >= effort * _PATIENCE
            if self.n_clusters == 1 or is_spent or is_believed:
                break
            labels = self._labels(kind, number, current)
            may_be_dropped = best.sound and number >= _FRESH_TRIES
            found = self._climb(labels, best.objective if may_be_dropped else -np.inf)
            optima.append(found)
            lead = found.lead_over(best)
            has_moved = lead > -_NEAR and abs(found.lead_over(current)) > _SAME

            failures += 1
            if lead > _SAME:
                returns = failures = 0
            elif lead > -_SAME and kind == "fresh":  # the other kinds set out from the best
                returns += 1
            if lead > 0:
                best = found
            if lead > -_NEAR:
                current = found
            if number + 1 >= _FRESH_TRIES and not has_moved:  # a kind that works gets another turn
                kind = _NEXT_KIND[kind]
        return optima

    def _labels(self, kind: str, number: int, current: Optimum) -> np.ndarray:
        if kind == "fresh":
            return self.fresh(number)
        labels = self.algorithm.labels_of(current.state)
        if kind == "split-merge":
            return self._split_and_merged(labels, number)
        return self._partly_forgotten(labels)

    def _climb(self, labels: np.ndarray, to_beat: float) -> Optimum:
        state, objective = self.algorithm.state_with(labels), -np.inf
        for n_steps in range(1, _STEPS_OF_A_TRY + 1):
            before, objective = objective, self.algorithm.step(state, self.rng)
            self.steps_left -= 1
            gain = objective - before
            is_hopeless = n_steps > 3 and objective + _HOPE * gain < to_beat - _NEAR
            is_spent = n_steps > 10 and self.steps_left <= 0
            if gain < _SAME / 10 or is_hopeless or is_spent:
                break
        return Optimum(self.algorithm.is_sound(state), objective, state)

    def _split_and_merged(self, labels: np.ndarray, number: int) -> np.ndarray:
        cut = self.rng.choice(labels)
        dissolved = self.rng.choice(np.delete(np.arange(self.n_clusters), cut))
        rows = np.flatnonzero(labels == cut)
        halves = clustering(self.points[:, rows], 2, number, self.rng)
        labels = np.where(labels == dissolved, UNLABELLED, labels)
        labels[rows[halves == 1]] = dissolved
        return labels

    def _partly_forgotten(self, labels: np.ndarray) -> np.ndarray:
        share = self.rng.uniform(0.3, 0.7)
        return np.where(self.rng.random(len(labels)) < share, UNLABELLED, labels)


def clustering(
    points: np.ndarray, n_clusters: int, number: int, rng: np.random.Generator
) -> np.ndarray:
    """Labels for (feature, row) points in standard units. Five ways take turns, by `number`."""
    way, (n_features, n_rows) = number % 5, points.shape
    if way == 4:  # EM then grows whatever structure is strongest, such as a core within a halo
        return rng.integers(n_clusters, size=(n_rows,))
    if way == 3:  # around random rows
        centres = points[:, rng.integers(n_rows, size=n_clusters)].T
        nearness = centres @ points - np.square(centres).sum(axis=1)[:, None] / 2
        return nearness.argmax(axis=0)
    points = points - points.mean(axis=1, keepdims=True)
    if way == 2 and n_features < n_rows:  # decorrelated, for slanted clusters
        scatter = points @ points.T
        ridge = np.eye(n_features) * (1e-6 * scatter.trace() + 1e-12)
        points = whiteners(scatter + ridge)[0] @ points
    if way == 1:  # ranks, which no outlier can dominate
        points = np.array([np.searchsorted(np.sort(x), x) for x in points]) / n_rows
    return k_means_labels(np.ascontiguousarray(points), n_clusters, rng)[0]
