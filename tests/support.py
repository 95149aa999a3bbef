"""Corpora, exact answers and planted bugs that several test files share."""

import importlib.util
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

from inference import CVB0, SVI, Gibbs, OnlineVB, VariationalEM, fit
from ppl_models.data import Corpus

ENGINES = [VariationalEM(), SVI(), Gibbs(chains=2, warmup=150, draws=100), CVB0(), OnlineVB()]
OPTIMISERS = [VariationalEM, CVB0, OnlineVB]
every_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)


def quiet_fit(model, data, engine=None, seed=0, **options):
    return fit(model, data, engine, seed=seed, progress=False, **options)


def two_blocks(seed=0):
    """40 documents of 5 to 50 tokens: the even ones on words 0-4, the odd ones on words 5-9."""
    rng = np.random.default_rng(seed)
    counts = np.zeros((40, 10), int)
    for d in range(40):
        counts[d, 5 * (d % 2) :][:5] = rng.multinomial(rng.integers(5, 51), [0.2] * 5)
    return Corpus.from_counts(counts, list("abcdefghij"), metadata={"half": np.arange(40) % 2})


def worst_distance(found, truth):
    """The largest total variation between a true topic and its match."""
    distances = np.abs(np.asarray(found)[:, None] - truth).sum(axis=2) / 2
    return distances[linear_sum_assignment(distances)].max()


def log_joint(documents, words, z, alpha, eta):
    """log p(w, z) by the chain rule, a token at a time. `eta` is (topic, word)."""
    n_dk, n_kw, result = np.tile(alpha, (max(documents) + 1, 1)), np.array(eta, float), 0.0
    for d, w, k in zip(documents, words, z, strict=True):
        result += math.log(n_dk[d, k] / n_dk[d].sum() * n_kw[k, w] / n_kw[k].sum())
        n_dk[d, k] += 1
        n_kw[k, w] += 1
    return result


def prior_arrays(model, corpus):
    """(alpha, eta) straight from a resolved model's fields."""
    eta = np.full((model.n_topics, corpus.n_words), model.eta, float)
    for topic, words in enumerate(model.seed_words):
        for word in words:
            eta[topic, corpus.vocabulary.get_loc(word)] += model.seed_weight
    return np.full(model.n_topics, model.alpha, float), eta


def enumerate_assignments(model, corpus):
    """Every assignment of the corpus's tokens, its posterior probability, and the log evidence."""
    states = np.array(list(itertools.product(range(model.n_topics), repeat=corpus.n_tokens)))
    priors = prior_arrays(model.resolve(corpus), corpus)
    joints = np.array([log_joint(*corpus.tokens(), z, *priors) for z in states])
    return states, np.exp(joints - logsumexp(joints)), logsumexp(joints)


def z_scores(draws, expected, n_batches=50):
    """How many standard errors a chain's means are from `expected`, by batch means."""
    means = np.array([batch.mean(axis=0) for batch in np.array_split(draws, n_batches)])
    return (means.mean(axis=0) - expected) / (means.std(axis=0, ddof=1) / n_batches**0.5 + 1e-12)


def with_bug(module, folder, *replacements):
    """A copy of a module whose source has each (right, wrong) pair replaced."""
    source = Path(module.__file__).read_text(encoding="utf-8")
    for right, wrong in replacements:
        assert right in source, f"the planted bug no longer applies: {right}"
        source = source.replace(right, wrong)
    name = f"planted_{folder.name}"
    (path := folder / f"{name}.py").write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy
