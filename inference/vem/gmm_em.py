"""EM for the Gaussian mixture.

Target: the maximum of the likelihood.

    E-step   r_nk ∝ π_k Normal(x_n | μ_k, Σ_k)
    M-step   N_k = Σ_n r_nk,   π_k = N_k / N,   μ_k = Σ_n r_nk x_n / N_k,
             Σ_k = Σ_n r_nk (x_n - μ_k)(x_n - μ_k)ᵀ / N_k

The likelihood has no bound as a component shrinks onto a few rows. So with each column scaled to
variance 1, no eigenvalue of Σ_k may fall below a floor. Raising those that do is the exact M-step
under that constraint, and the likelihood still never falls.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inference.results.gmm import AXES
from inference.run import Posterior, point_estimate
from inference.starts.gmm import MixtureProblem, Parameters
from ppl_models.data.table import Table
from ppl_models.gmm import GaussianMixture
from ppl_models.maths.normal_wishart import Components, Moments, most_likely_blocks


@dataclass
class State:
    parameters: Parameters
    moments: Moments  # of the responsibilities under those parameters
    at_floor: bool = False
    path: list[Parameters] = field(default_factory=list)


class MaximumLikelihood(MixtureProblem):
    takes_weights = takes_shards = True

    @staticmethod
    def defaults(model: GaussianMixture, table: Table) -> dict[str, Any]:
        return {"max_iter": 1000, "tol": 1e-6, "restarts": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.variances = self.model.floor_units(self.data)

    def init(self, rng: np.random.Generator) -> State:
        start = self.start(rng)
        return State(start, self.rows.e_step(Components.at(*start), self.workers)[0], path=[start])

    def step(self, state: State, rng: np.random.Generator) -> float:
        moments = state.moments
        blocks, state.at_floor = most_likely_blocks(self.prior.kind, moments, self.variances)
        state.parameters = Parameters(moments.counts / moments.counts.sum(), moments.means, blocks)
        if self.engine.keep_iterations:
            state.path.append(state.parameters)
        state.moments, log_likelihood = self.rows.e_step(
            Components.at(*state.parameters), self.workers
        )
        return log_likelihood

    def caveat(self, state: State) -> str | None:
        return "a covariance is at its floor" if state.at_floor else None

    def posterior(self, state: State) -> Posterior:
        path = [step._asdict() for step in state.path] if self.engine.keep_iterations else None
        return point_estimate(state.parameters._asdict(), AXES, path)
