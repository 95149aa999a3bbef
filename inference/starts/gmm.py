"""Where a mixture's engines begin: the best of several k-means++ runs, each with a little EM."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from inference.algorithm import Algorithm
from inference.gibbs.recorder import ParameterRecorder
from inference.results.alignment import best_match
from inference.results.gmm import AXES
from inference.starts.given import given_start
from inference.starts.k_means import k_means_labels
from inference.vem.shards import ShardedMixtureRows
from ppl_models.data.table import Table
from ppl_models.gmm import GaussianMixture
from ppl_models.maths.linear import whiteners
from ppl_models.maths.mixture_step import MixtureRows
from ppl_models.maths.normal_wishart import Components, Moments, given_blocks, log_overlaps, pooled
from ppl_models.maths.random import draw_dirichlet

_ROWS = 2000
_MOST_TRIES = 10
_WORK = 4e7  # multiplications that one step of all the tries may take
_STEPS, _TOLERANCE = 12, 1e-4


class Parameters(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    blocks: np.ndarray  # of the covariances


@dataclass
class MixtureProblem(Algorithm):
    """What every mixture algorithm is built from."""

    uses_workers: ClassVar[bool] = True
    model: GaussianMixture
    data: Table

    def __post_init__(self) -> None:
        self.prior, self.n_components = self.model.prior(), self.model.n_components
        self.given = self._checked_init(self.engine.init)
        self.n_observations = self.data.row_weights.sum()
        self.bytes_per_draw = (
            self.prior.scale.nbytes + self.prior.means.nbytes + 16 * self.n_components
        )

    @cached_property
    def rows(self) -> MixtureRows:
        if self.client is not None:
            return ShardedMixtureRows(self.client, self.data)
        return MixtureRows(self.data.values, self.data.row_weights)

    def start(self, rng: np.random.Generator) -> Parameters:
        """As `engine.init` asks."""
        if self.given is not None:
            return self.given
        if self.engine.init == "prior":
            weights = draw_dirichlet(rng, np.full(self.n_components, self.model.concentration))
            return Parameters(weights.clip(1e-6) / weights.clip(1e-6).sum(), *self.prior.draw(rng))
        values, weights = self._sample(rng)
        filled = np.where(np.isnan(values), self.prior.means[0], values)
        if self.engine.init == "random":
            rows = rng.choice(
                len(filled), self.n_components, replace=len(filled) < self.n_components
            )
            return self._around(filled[rows])
        candidates = [
            self._from_labels(filled, weights, labels) for labels in self._clusterings(filled, rng)
        ]
        if len(candidates) == 1:
            return candidates[0]
        sample = MixtureRows(values, weights)
        return max(
            (self._improved(sample, start) for start in candidates), key=lambda pair: pair[0]
        )[1]

    def recorder(self, state: Any, n_stored: int) -> ParameterRecorder:
        return ParameterRecorder(self, state.draw, AXES, n_stored)

    def aligned(self, state: Any, pivot: Any) -> dict[str, np.ndarray]:
        overlaps = log_overlaps(pivot[1:], state.draw[1:])
        labels = best_match(pivot.weights[:, None] * overlaps, np.zeros(self.n_components))
        return {name: x[labels] for name, x in state.draw._asdict().items()} | {"labels": labels}

    def _sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self.data.row_weights)
        cheap = min(400_000 // self.prior.scale.size, 10 * _ROWS)  # few features allow more rows
        if len(rows) > (most := max(_ROWS, 100 * self.n_components, cheap)):
            rows = rng.choice(rows, most, replace=False)
        return self.data.values[rows], self.data.row_weights[rows]

    def _clusterings(self, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Distinct k-means labellings: on scaled columns, or decorrelated for slanted clusters."""
        unit = self.prior.units()
        views = [np.ascontiguousarray(((rows - rows.mean(axis=0)) / unit).T)]
        tries = int(np.clip(_WORK / (len(rows) * self.prior.scale.size), 2, _MOST_TRIES))
        if self.prior.scale.shape[-1] > 1 and tries == _MOST_TRIES:
            scatter = views[0] @ views[0].T
            ridge = np.eye(len(unit)) * (1e-6 * scatter.trace() + 1e-12)
            views += [views[0], whiteners(scatter + ridge)[0] @ views[0]]
        found = (
            k_means_labels(views[i % len(views)], self.n_components, rng) for i in range(tries)
        )
        return list({f"{cost:.6g}": labels for labels, cost in found}.values())

    def _from_labels(self, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Parameters:
        """Each cluster's own moments, with the prior's help for those that are small."""
        counts = np.bincount(labels, weights, self.n_components)
        means = self.prior.means.copy()
        scatter = np.zeros_like(self.prior.scale)
        for k in np.flatnonzero(counts):
            own, weight = rows[labels == k], weights[labels == k]
            means[k] = weight @ own / counts[k]
            gaps = (own - means[k]).T.reshape(*scatter.shape[1:3], -1)
            scatter[k] = gaps * weight @ gaps.mT
        return self._smoothed(Moments(counts, means, scatter))

    def _smoothed(self, moments: Moments) -> Parameters:
        """The M-step with one more row's worth of a tenth of the prior's covariance."""
        moments = moments.scaled(len(self.data) / self.data.row_weights.sum())
        counts, scatter = pooled(self.model.covariance, moments.counts, moments.scatter)
        weights = (moments.counts + 1) / (moments.counts + 1).sum()
        return Parameters(
            weights,
            moments.means,
            (scatter + self.prior.scale / 10) / (counts + 1)[:, None, None, None],
        )

    def _improved(self, rows: MixtureRows, start: Parameters) -> tuple[float, Parameters]:
        before = -np.inf
        for _ in range(_STEPS):
            moments, log_likelihood = rows.e_step(Components.at(*start), self.workers)
            start = self._smoothed(moments)
            if abs(log_likelihood - before) < _TOLERANCE * moments.counts.sum():
                break
            before = log_likelihood
        return log_likelihood, start

    def _around(self, means: np.ndarray) -> Parameters:
        return Parameters(
            np.full(self.n_components, 1 / self.n_components), means, self.prior.scale
        )

    def _checked_init(self, init: Any) -> Parameters | None:
        shape, default = self.prior.means.shape, self._around(self.prior.means)
        shapes = {"weights": shape[:1], "means": shape, "covariances": (*shape, shape[1])}
        if (given := given_start(init, shapes, "means")) is None:
            return None
        weights, blocks = given.get("weights", default.weights), default.blocks
        if "covariances" in given:
            blocks = given_blocks(self.prior, given["covariances"])
        if weights.min() < 0 or not weights.any():
            raise ValueError("init needs non-negative weights")
        weights = weights.clip(1e-12 * weights.max())
        return Parameters(weights / weights.sum(), given["means"], blocks)
