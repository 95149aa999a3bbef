"""EM (Baum-Welch) and variational EM (Beal, 2003) for the hidden Markov model.

Both take the same E-step: forward-backward gives p(z_t = k | x), and the expected count of each
move.

    EM    uses the parameters, and sets them to the normalised counts and weighted moments.
    VB    uses exp E[log parameter], and sets q to the prior updated with those counts.

After VB's M-step the bound is the collapsed log joint at the expected counts, plus the entropy of
q(z), which is log Z - E[log p(x, z)].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from inference.results.gmm import COLLAPSED
from inference.run import Posterior, drawn_from_q, point_estimate
from inference.starts.hmm import HMMProblem
from inference.vem.acceleration import Acceleration, Step
from inference.vem.driver import default_tolerance
from ppl_models.data.sequences import Sequences
from ppl_models.emissions.base import Parameters
from ppl_models.hmm import HMM
from ppl_models.maths.hmm_parameters import split_moves
from ppl_models.maths.hmm_step import Conjugate, Statistics


class Point(NamedTuple):
    """What q is made from."""

    statistics: Statistics
    log_learned: np.ndarray  # of the means of the values that the emission's prior learns


@dataclass
class PointState:
    run: Acceleration  # its points are the expected statistics
    path: list[Parameters]


@dataclass
class VariationalState:
    run: Acceleration
    seed: int = 0  # for draws from q


class _Ascent(HMMProblem):
    converges_linearly = True

    @staticmethod
    def defaults(model: HMM, data: Sequences) -> dict[str, Any]:
        # On a short series iterations are cheap, so the tolerance can be finer still.
        tol = min(max(data.n_steps * 1e-11, 1e-9), default_tolerance(data.n_steps))
        return {"max_iter": 1000, "tol": tol, "restarts": 1}

    @cached_property
    def units(self) -> tuple[float, Any]:
        """The usual size of the statistics."""
        return self.n_observations, self.prior.emission.statistics_units(self.n_observations)


class BaumWelch(_Ascent):
    searcher = "inference.vem.hmm:BaumWelch"

    @cached_property
    def variances(self) -> np.ndarray:
        """The units of the floor on Gaussian variances."""
        if self.model.emission != "gaussian":
            return np.ones(0)
        return self.model.mixture().floor_units(self.data.steps)

    def init(self, rng: np.random.Generator) -> PointState:
        return self.state_near(self.start(rng))

    def state_near(self, start: Parameters) -> PointState:
        statistics, log_likelihood = self.steps.e_step(self.trellis, self.prior.terms(start))
        return PointState(Acceleration(Step(statistics, log_likelihood, (start, False))), [start])

    def step(self, state: PointState, rng: np.random.Generator) -> float:
        plain = self.engine.keep_iterations
        log_likelihood = state.run.advance(self.update, self.units, plain)
        if self.engine.keep_iterations:
            state.path.append(state.run.last.found[0])
        return log_likelihood

    def update(self, statistics: Statistics) -> Step:
        """An M-step, and the E-step that follows it."""
        parameters, collapsed = self.prior.emission.most_likely(statistics.emission, self.variances)
        parameters["moves"] = self.prior.moves.most_likely(statistics.moves)
        statistics, log_likelihood = self.steps.e_step(self.trellis, self.prior.terms(parameters))
        return Step(statistics, log_likelihood, (parameters, collapsed))

    def caveat(self, state: PointState) -> str | None:
        _, collapsed = state.run.last.found
        return COLLAPSED if collapsed else None

    def is_sound(self, state: PointState) -> bool:
        emission = state.run.last.point.emission
        return self.caveat(state) is None and self.prior.emission.can_estimate(emission)

    def parameters_at(self, state: PointState) -> Parameters:
        parameters, _ = state.run.last.found
        return dict(parameters)

    def posterior(self, state: PointState) -> Posterior:
        path = list(map(split_moves, state.path)) if self.engine.keep_iterations else None
        return point_estimate(split_moves(self.parameters_at(state)), self.axes, path)


class MeanField(_Ascent):
    def init(self, rng: np.random.Generator) -> VariationalState:
        state = self.state_near(self.start(rng))
        state.seed = int(rng.integers(2**63))
        return state

    def state_near(self, start: Parameters) -> VariationalState:
        statistics, _ = self.steps.e_step(self.trellis, self.prior.terms(start))
        point = Point(statistics, np.log(self.prior.emission.learned_near(start)))
        return VariationalState(Acceleration(Step(point, -np.inf)))

    def parameters_at(self, state: VariationalState) -> Parameters:
        return self.q_of(state.run.last.point).mean()

    def step(self, state: VariationalState, rng: np.random.Generator) -> float:
        return state.run.advance(self.update, (self.units, 1.0))

    def q_of(self, point: Point) -> Conjugate:
        """The M-step."""
        return self.prior.at(np.exp(point.log_learned)).updated(point.statistics)

    def update(self, point: Point) -> Step:
        q = self.q_of(point)
        terms = q.expected_terms()
        statistics, log_normaliser = self.steps.e_step(self.trellis, terms)
        learned = self.prior.emission.learned_under(q.emission, terms.emission)

        entropy = log_normaliser - self.prior.expected_log(terms, statistics)
        collapsed = self.prior.at(learned).log_evidence(statistics)
        bound = collapsed + entropy + self.prior.emission.bound_term(learned)
        return Step(Point(statistics, np.log(learned)), bound)

    def posterior(self, state: VariationalState) -> Posterior:
        q = self.q_of(state.run.last.point)
        rng = np.random.default_rng(state.seed)
        return drawn_from_q(
            split_moves(q.mean()), lambda n: split_moves(q.draw(rng, (n,))), self.axes
        )
