"""Online variational Bayes for LDA (Hoffman, Blei and Bach, 2010).

Target: that of variational EM. A minibatch's E-step gives the λ that the corpus would give if it
were all like the batch. The difference is a noisy natural gradient of the bound:

    λ ← (1 - ρ_t) λ + ρ_t (η + D / |batch| · Σ_{d in batch} c_dw φ_dwk),   ρ_t = (delay + t)^-decay

The objective of a pass is the exact bound at the φ that the pass found.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from inference.batches import minibatches
from inference.results.lda_posterior import dirichlet_posterior
from inference.run import Posterior
from inference.starts.lda import Problem
from inference.vem.lda import Statistics, default_tolerance, e_step
from ppl_models.data import Corpus
from ppl_models.lda import LDA
from ppl_models.maths.admixture import Rows, document_counts, word_factors
from ppl_models.maths.lda_priors import Priors

_PRIOR_STEPS = 5  # passes are few, so each takes several


@dataclass
class State:
    priors: Priors
    word_counts: np.ndarray  # λ - η
    t: int = 0


class OnlineMeanField(Problem):
    @staticmethod
    def defaults(model: LDA, corpus: Corpus) -> dict[str, Any]:
        tol = max(2 * default_tolerance(corpus), 1e-4)  # the objective is noisy
        batch_size = int(np.clip(len(corpus) // 8, 32, 4096))
        return {"max_iter": 200, "tol": tol, "restarts": 1, "batch_size": batch_size}

    def init(self, rng: np.random.Generator) -> State:
        return State(self.priors, self.start(rng))

    def step(self, state: State, rng: np.random.Generator) -> float:
        n_documents, priors = len(self.corpus), state.priors
        by_document = np.empty((n_documents, self.n_topics))
        by_word, entropy = np.zeros_like(state.word_counts), 0.0
        for batch in minibatches(n_documents, self.engine.batch_size, rng):
            counts = self.corpus.counts[batch]
            beta = word_factors(priors.words + state.word_counts, self.workers)
            new = e_step(
                Rows.of(counts), Rows.of(counts.T.tocsr()), beta, priors.alpha, self.workers
            )
            rho = (self.engine.delay + state.t) ** -self.engine.decay
            state.word_counts *= 1 - rho
            state.word_counts += rho * n_documents / len(batch) * new.word_counts
            state.t += 1
            by_document[batch] = new.document_counts
            by_word += new.word_counts
            entropy += new.entropy
        for _ in range(_PRIOR_STEPS if priors.learned else 0):
            state.priors = state.priors.improve(by_document, by_word)
        return Statistics(by_document, by_word, entropy).bound(state.priors)

    def posterior(self, state: State) -> Posterior:
        priors = state.priors
        concentration = priors.words + state.word_counts
        by_document = document_counts(self.documents, concentration, priors.alpha, self.workers)
        return dirichlet_posterior(priors, by_document, state.word_counts)
