"""Other libraries' LDA, at the same fixed priors. Converting the data is never timed."""

import time
from collections.abc import Callable
from typing import NamedTuple

import gensim
import numpy as np
import tomotopy
import topica
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks.common import timed

ALPHA, ETA = 0.1, 0.01


class Peer(NamedTuple):
    seconds: float
    topics: np.ndarray  # (topic, word) weights
    transform: Callable  # corpus -> (proportions, seconds)


def token_lists(corpus):
    words = corpus.tokens()[1].astype(str)
    return [document.tolist() for document in np.split(words, np.cumsum(corpus.lengths)[:-1])]


def over_all_words(counts, vocabulary, corpus):
    """Words that the training documents lack get the prior count, as they do in our fits."""
    weights = np.full((len(counts), corpus.n_words), ETA)
    weights[:, np.array(list(vocabulary), int)] = counts
    return weights


def tomotopy_model(corpus, n_topics):
    model = tomotopy.LDAModel(k=n_topics, alpha=ALPHA, eta=ETA, seed=0)
    model.optim_interval = 0
    for document in filter(None, token_lists(corpus)):
        model.add_doc(document)
    return model


def topica_model(n_topics, threads, sampler):
    options = {"optimize_interval": 0, "num_threads": threads, "sampler": sampler}
    return topica.LDA(n_topics, alpha_sum=ALPHA * n_topics, beta=ETA, **options)


def tomotopy_sweep(corpus, n_topics, threads, sweeps):
    """Seconds a sweep, over the second `sweeps` sweeps."""
    model = tomotopy_model(corpus, n_topics)
    model.train(sweeps, workers=threads)
    return timed(lambda: model.train(sweeps, workers=threads))[1] / sweeps


def topica_sweep(corpus, n_topics, threads, sweeps):
    times = {}
    topica_model(n_topics, threads, "sparse").fit(
        token_lists(corpus),
        iters=2 * sweeps,
        num_samples=1,
        sample_interval=1,
        keep_theta_draws=False,
        check_every=10**6,
        progress=lambda iteration, *_: times.setdefault(iteration, time.perf_counter()),
        progress_interval=sweeps,
    )
    return (times[2 * sweeps] - times[sweeps]) / sweeps


def tomotopy_topics(model, corpus):
    counts = [model.get_topic_word_dist(k, normalize=False) for k in range(model.k)]
    return over_all_words(counts, model.used_vocabs, corpus)


def topica_topics(model, corpus):
    lengths, n_topics = np.array(model.doc_lengths), len(model.topic_word)
    sizes = (lengths + ALPHA * n_topics) @ model.doc_topic - ALPHA * len(lengths)
    counts = model.topic_word * (sizes[:, None] + ETA * len(model.vocabulary))
    return over_all_words(counts, model.vocabulary, corpus)


def fit_tomotopy(corpus, n_topics, threads):
    model = tomotopy_model(corpus, n_topics)
    seconds = timed(lambda: model.train(1000, workers=threads))[1]

    def transform(new):
        documents = [model.make_doc(document) for document in token_lists(new)]
        return timed(lambda: model.infer(documents, workers=threads)[0])

    return Peer(seconds, tomotopy_topics(model, corpus), transform)


def fit_topica_cvb0(corpus, n_topics, threads):
    model, documents = topica_model(n_topics, threads, "cvb0"), token_lists(corpus)
    _, seconds = timed(
        lambda: model.fit(documents, iters=50, progress=False, keep_theta_draws=False)
    )

    def transform(new):
        documents = token_lists(new)
        return timed(lambda: model.transform(documents))

    return Peer(seconds, topica_topics(model, corpus), transform)


def fit_sklearn(corpus, n_topics, threads):
    priors = {"doc_topic_prior": ALPHA, "topic_word_prior": ETA}
    model = LatentDirichletAllocation(
        n_topics, max_iter=50, n_jobs=threads, random_state=0, **priors
    )
    seconds = timed(lambda: model.fit(corpus.counts))[1]
    return Peer(seconds, model.components_, lambda new: timed(lambda: model.transform(new.counts)))


def gensim_model(topics):
    """gensim's inference for new documents, given another fit's λ."""
    words = {i: str(i) for i in range(topics.shape[1])}
    model = gensim.models.LdaModel(None, len(topics), words, alpha=ALPHA, eta=ETA, random_state=0)
    model.state.sstats[:] = topics - ETA
    model.sync_state()
    return model


def gensim_with(topics):
    model = gensim_model(topics)

    def transform(new):
        documents = list(gensim.matutils.Sparse2Corpus(new.counts, documents_columns=False))
        return timed(lambda: model.inference(documents)[0])

    return Peer(np.nan, topics, transform)
