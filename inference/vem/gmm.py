"""Variational EM and online variational Bayes for the Gaussian mixture (Bishop, 2006, §10.2).

Target: the q(π) q(μ, Σ) q(z, missing cells) closest to the posterior.

    E-step   r_nk ∝ exp(E[log π_k] + E[log Normal(x_n | μ_k, Σ_k)])
    M-step   q(π) and the joint q(μ_k, Σ_k) are the conjugate updates with the moments of r

After the M-step the bound is the collapsed log joint at those moments, plus the entropy of r. The
online engine moves the moments a step of ρ_t towards those of each minibatch, scaled up.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma

from inference.results.gmm import AXES
from inference.run import Posterior, one_chain
from inference.starts.gmm import MixtureProblem
from ppl_models.data.table import Table
from ppl_models.gmm import GaussianMixture
from ppl_models.maths.dirichlet import log_marginal
from ppl_models.maths.mixture_step import MixtureRows
from ppl_models.maths.normal_wishart import Components, Moments, NormalWishart


def collapsed_log_joint(
    concentration: float, counts: np.ndarray, prior: NormalWishart, posterior: NormalWishart
) -> float:
    """log p(x, z), with π, μ and Σ integrated out."""
    assignments = log_marginal(counts[None], np.full((1, len(counts)), concentration), axis=1)
    constant = counts.sum() * prior.means.shape[1] * math.log(math.pi) / 2
    return assignments + posterior.log_normaliser() - prior.log_normaliser() - constant


@dataclass
class State:
    moments: Moments
    t: int = 0


class MeanField(MixtureProblem):
    takes_weights = takes_shards = True

    @staticmethod
    def defaults(model: GaussianMixture, table: Table) -> dict[str, Any]:
        return {"max_iter": 1000, "tol": 1e-6, "restarts": 1}

    def init(self, rng: np.random.Generator) -> State:
        return State(self.rows.e_step(Components.at(*self.start(rng)), self.workers)[0])

    def step(self, state: State, rng: np.random.Generator) -> float:
        state.moments, entropy = self.e_step(self.rows, state.moments)
        return self.bound(state.moments, entropy)

    def e_step(self, rows: MixtureRows, moments: Moments) -> tuple[Moments, float]:
        """The new moments and their entropy, under the q that the old moments give."""
        counts = self.model.concentration + moments.counts
        components = self.prior.updated(moments).expected_components(
            digamma(counts) - digamma(counts.sum())
        )
        new, log_normalisers = rows.e_step(components, self.workers)
        return new, log_normalisers - components.expected_log(new)

    def bound(self, moments: Moments, entropy: float) -> float:
        q = self.prior.updated(moments)
        return (
            collapsed_log_joint(self.model.concentration, moments.counts, self.prior, q) + entropy
        )

    def posterior(self, state: State) -> Posterior:
        q = self.prior.updated(state.moments)
        counts = self.model.concentration + state.moments.counts
        means = {"weights": counts / counts.sum(), "means": q.means, "blocks": q.mean_covariances()}
        factors = {"concentration": counts, "mean_count": q.counts, "dof": q.dof}
        return Posterior(
            one_chain(**{name: (AXES[name], x) for name, x in means.items()}),
            one_chain(**{name: (("component",), x) for name, x in factors.items()}),
        )


class OnlineMeanField(MeanField):
    takes_streams, takes_shards = True, False

    @staticmethod
    def defaults(model: GaussianMixture, table: Table) -> dict[str, Any]:
        batch_size = int(np.clip(len(table) // 8, 128, 16384))
        return {"max_iter": 200, "tol": 1e-4, "restarts": 1, "batch_size": batch_size}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_rows = len(self.stream or self.data)
        self.n_observations *= self.n_rows / len(self.data)

    def init(self, rng: np.random.Generator) -> State:
        return State(super().init(rng).moments.scaled(self.n_rows / len(self.data)))

    def step(self, state: State, rng: np.random.Generator) -> float:
        """A pass over the data. Its objective is the exact bound at the r that the pass found."""
        whole, entropy = state.moments.scaled(0), 0.0
        table = self.data
        for values, weights in self.batches(lambda x: (table.values[x], table.row_weights[x]), rng):
            new, new_entropy = self.e_step(MixtureRows(values, weights), state.moments)
            rho = (self.engine.delay + state.t) ** -self.engine.decay
            state.moments = state.moments.scaled(1 - rho).joined(
                new.scaled(rho * self.n_rows / len(values))
            )
            state.t = state.t + 1
            whole = whole.joined(new)
            entropy = entropy + new_entropy
        return self.bound(whole, entropy)
