"""The Gaussian mixture. Quality is the held-out log density of a row."""

import numpy as np
import pandas as pd
from sklearn import datasets, mixture

from benchmarks.surface import inputs
from benchmarks.surface.calls import Case, as_file
from benchmarks.surface.race import Entry
from inference import EM, NUTS, SVI, Gibbs, OnlineVB
from ppl_models import GaussianMixture
from ppl_models.data import read_table

MARGIN = 0.01
INPUTS = {
    "tiny": ("iris, 150 × 4, K = 3", lambda: datasets.load_iris().data, 3),
    "usual": ("20,000 × 8, K = 6", lambda: inputs.clusters(20_000, 8, 6), 6),
    "large": ("200,000 × 8, K = 6", lambda: inputs.clusters(200_000, 8, 6), 6),
    "two": ("20,000 × 8, K = 2", lambda: inputs.clusters(20_000, 8, 6), 2),
    "thousand": ("30,000 × 3, K = 1,000", lambda: inputs.clusters(30_000, 3, 1000), 1000),
    "wide": ("5,000 × 300, K = 4", lambda: inputs.clusters(5000, 300, 4), 4),
    "gaps": (
        "20,000 × 8, half missing, K = 6",
        lambda: inputs.with_gaps(inputs.clusters(20_000, 8, 6), 0.5),
        6,
    ),
}


def run(section, every_call, x, k):
    case, test = Case.of_rows(section, GaussianMixture(k), x)

    def sklearn(tol):
        model = mixture.GaussianMixture(k, tol=tol, max_iter=1000, random_state=0)
        return Entry("scikit-learn", lambda: model.fit(case.train), case.rate, setting=tol)

    if np.isnan(x).any():  # no peer takes missing cells
        result = case.fit(None)[0].outcome.value
        case.query("`score`", lambda: result.score(x))
        case.query("`impute`", lambda: result.impute(x))
        return
    peers = [sklearn(tol) for tol in (1e-3, 1e-4, 1e-5)]
    ours, peer = case.fit(None, *peers)
    if every_call:
        case.fit(EM(), *peers)
        case.fit(OnlineVB(), *peers)
        case.fit(SVI())
        sampled, _ = case.fit(Gibbs(4, 50, 50))
        estimator = case.estimator(*peers)
    if len(x) < 1000:
        case.fit(NUTS(1, 20, 20))

    result, fitted = ours.outcome.value, peer.outcome.value
    case.query("`predict`", lambda: result.predict(x), scikit_learn=lambda: fitted.predict(x))
    case.query("`score`", lambda: result.score(x), scikit_learn=lambda: fitted.score(x))
    if not every_call:
        return
    for name, call in (("`transform`", result.transform), ("estimator's", estimator.transform)):
        case.query(name, lambda call=call: call(x), scikit_learn=lambda: fitted.predict_proba(x))
    gappy = inputs.with_gaps(test, 0.2)
    case.query("`impute`", lambda: result.impute(gappy))
    path = as_file(x)
    case.query("`read_table`", lambda: read_table(path), pandas=lambda: pd.read_csv(path))
    case.around(result, "scikit-learn", fitted)
    case.sampled(sampled.outcome.value)
    case.command("gmm", path, "--components", k, peer)
