"""PPCA and factor analysis. Quality is the held-out log density of a row."""

import numpy as np
import ppca_rs
from sklearn import datasets, decomposition, preprocessing

import ppl_models
from benchmarks.surface import inputs
from benchmarks.surface.calls import Case, as_file
from benchmarks.surface.race import Entry
from inference import EM, NUTS, SVI, Gibbs, VariationalEM

MARGIN = 0.01
INPUTS = {
    "tiny": ("wine, 178 × 13, rank 2", lambda: preprocessing.scale(datasets.load_wine().data), 2),
    "usual": ("10,000 × 60, rank 6", lambda: inputs.low_rank(10_000, 60, 6), 6),
    "large": ("100,000 × 60, rank 6", lambda: inputs.low_rank(100_000, 60, 6), 6),
    "wide": ("300 × 5,000, rank 10", lambda: inputs.low_rank(300, 5000, 10), 10),
    "many": ("5,000 × 1,200, rank 200", lambda: inputs.low_rank(5000, 1200, 200), 200),
    "gaps": (
        "10,000 × 60, 70% missing, rank 6",
        lambda: inputs.with_gaps(inputs.low_rank(10_000, 60, 6), 0.7),
        6,
    ),
}


def run(name, section, every_call, x, k):
    case, test = Case.of_rows(section, getattr(ppl_models, name)(k), x)
    train, rate = case.train, case.rate
    if np.isnan(x).any():
        _with_gaps(case, test, k)
        return
    if name == "PPCA":
        peers = [Entry("scikit-learn", lambda: decomposition.PCA(k).fit(train), rate)]
    else:
        kind = decomposition.FactorAnalysis
        peers = [
            Entry("scikit-learn", lambda t=tol: kind(k, tol=t).fit(train), rate, setting=tol)
            for tol in (1e-4 * len(train), 1e-2)
        ]
    ours, peer = case.fit(None, *peers)
    if every_call:
        for engine in [EM()] * (name == "PPCA") + [VariationalEM(), SVI()]:
            case.fit(engine)
        sampled, _ = case.fit(Gibbs(4, 100, 400))
        case.estimator(*peers)
    if len(x) < 200:
        case.fit(NUTS(1, 20, 20))

    result, fitted = ours.outcome.value, peer.outcome.value
    case.query("`transform`", lambda: result.transform(x), scikit_learn=lambda: fitted.transform(x))
    case.query("`score`", lambda: result.score(x), scikit_learn=lambda: fitted.score(x))
    if not every_call:
        return
    case.query(
        "`reconstruct`",
        lambda: result.reconstruct(x),
        scikit_learn=lambda: fitted.transform(x) @ fitted.components_ + fitted.mean_,
    )
    case.around(result, "scikit-learn", fitted)
    case.sampled(sampled.outcome.value)
    case.command("ppca" if name == "PPCA" else "fa", as_file(x), "--components", k, peer)


def _with_gaps(case, test, k):
    """ppca-rs is the one peer that takes missing cells."""
    train, held_out = ppca_rs.Dataset(case.train), ppca_rs.Dataset(test)

    def iterated(n):
        model = ppca_rs.PPCAModel.init(k, train)
        for _ in range(n):
            model = model.iterate(train)
        return model

    peers = [
        Entry("ppca-rs", lambda n=n: iterated(n), lambda model: model.llk(held_out) / len(test))
        for n in (10, 30, 100)
    ]
    ours, peer = case.fit(None, *peers)
    result, fitted = ours.outcome.value, peer.outcome.value
    case.query("`score`", lambda: result.score(test), ppca_rs=lambda: fitted.llk(held_out))
    case.query(
        "`impute`", lambda: result.impute(test), ppca_rs=lambda: fitted.extrapolate(held_out)
    )
