"""EM (Baum-Welch) and variational EM (Beal, 2003) for the hidden Markov model.

Both take the same E-step: forward-backward gives p(z_t = k | x), and the expected count of each
move.

    EM    uses the parameters, and sets them to the normalised counts and weighted moments.
    VB    uses exp E[log parameter], and sets q to the prior updated with those counts.

After VB's M-step the bound is the collapsed log joint at the expected counts, plus the entropy of
q(z), which is log Z - E[log p(x, z)].
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from inference.run import Posterior, drawn_from_q, point_estimate
from inference.starts.hmm import HMMProblem
from ppl_models.data.sequences import Sequences
from ppl_models.emissions.base import Parameters
from ppl_models.hmm import HMM
from ppl_models.maths.hmm_parameters import split_moves
from ppl_models.maths.hmm_step import Statistics
from ppl_models.maths.trellis import Trellis


@dataclass
class State:
    statistics: Statistics
    path: list[Parameters] = field(default_factory=list)  # EM's parameters; the last are current
    at_floor: bool = False
    seed: int = 0  # for draws from q


class _Ascent(HMMProblem):
    @staticmethod
    def defaults(model: HMM, data: Sequences) -> dict[str, Any]:
        return {
            "max_iter": 1000,
            "tol": float(np.clip(data.n_steps * 1e-11, 1e-9, 1e-6)),
            "restarts": 1,
        }

    @cached_property
    def trellis(self) -> Trellis:
        return self.steps.trellis()

    def init(self, rng: np.random.Generator) -> State:
        start = self.start(rng)
        statistics, _ = self.steps.e_step(self.trellis, self.prior.terms(start))
        return State(statistics, [start], seed=int(rng.integers(2**63)))


class BaumWelch(_Ascent):
    @cached_property
    def variances(self) -> np.ndarray:
        """The units of the floor on Gaussian variances."""
        if self.model.emission != "gaussian":
            return np.ones(0)
        return self.model.mixture().floor_units(self.data.steps)

    def step(self, state: State, rng: np.random.Generator) -> float:
        moves, emission = state.statistics
        parameters, state.at_floor = self.prior.emission.most_likely(emission, self.variances)
        parameters["moves"] = self.prior.moves.most_likely(moves)
        state.path[len(state.path) if self.engine.keep_iterations else 0 :] = [parameters]
        state.statistics, log_likelihood = self.steps.e_step(
            self.trellis, self.prior.terms(parameters)
        )
        return log_likelihood

    def caveat(self, state: State) -> str | None:
        return "a covariance is at its floor" if state.at_floor else None

    def posterior(self, state: State) -> Posterior:
        path = [split_moves(parameters) for parameters in state.path]
        return point_estimate(path[-1], self.axes, path if self.engine.keep_iterations else None)


class MeanField(_Ascent):
    def step(self, state: State, rng: np.random.Generator) -> float:
        terms = self.prior.updated(state.statistics).expected_terms()
        state.statistics, log_normaliser = self.steps.e_step(self.trellis, terms)
        entropy = log_normaliser - self.prior.expected_log(terms, state.statistics)
        return self.prior.log_evidence(state.statistics) + entropy

    def posterior(self, state: State) -> Posterior:
        q = self.prior.updated(state.statistics)
        rng = np.random.default_rng(state.seed)
        return drawn_from_q(
            split_moves(q.mean()), lambda n: split_moves(q.draw(rng, (n,))), self.axes
        )
