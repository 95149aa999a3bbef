"""What a user of each peer would write in place of our command. It imports nothing of ours.

python scripts.py fit_MODEL FILE PICKLE SIZE SETTING
python scripts.py apply_MODEL FILE PICKLE OUT
"""

import pickle
import sys
from pathlib import Path


def _table(path):
    import pandas as pd

    return pd.read_csv(path)


def _frame(values, index=None):
    import pandas as pd

    return pd.DataFrame(values, index)


def _documents(path):
    from sklearn.feature_extraction.text import CountVectorizer

    words = CountVectorizer(stop_words="english").build_analyzer()
    return [words(line) for line in Path(path).read_text().splitlines()]


def fit_lda(path, size, passes):
    import topica

    model = topica.LDA(size, alpha_sum=0.1 * size, optimize_interval=0, sampler="cvb0")
    documents = list(filter(None, _documents(path)))
    model.fit(documents, iters=int(passes), progress=False, keep_theta_draws=False)
    model.save(sys.argv[3] + ".topica")  # it has a format of its own
    return sys.argv[3] + ".topica"


def apply_lda(path, saved):
    import topica

    return _frame(topica.LDA.load(saved).transform(_documents(path)))


def fit_gmm(path, size, tol):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(size, tol=float(tol), max_iter=1000, random_state=0).fit(_table(path))


def apply_gmm(path, model):
    x = _table(path)
    return _frame(model.predict_proba(x)).assign(log_density=model.score_samples(x))


def fit_ppca(path, size, _):
    from sklearn.decomposition import PCA

    return PCA(size).fit(_table(path))


def fit_fa(path, size, tol):
    from sklearn.decomposition import FactorAnalysis

    return FactorAnalysis(size, tol=float(tol)).fit(_table(path))


def apply_ppca(path, model):
    x = _table(path)
    return _frame(model.transform(x)).assign(log_density=model.score_samples(x))


apply_fa = apply_ppca


def fit_hmm(path, size, tol):
    from hmmlearn.hmm import GaussianHMM

    options = {"n_iter": 1000, "tol": float(tol), "implementation": "scaling", "random_state": 0}
    return GaussianHMM(size, "full", **options).fit(_table(path))


def apply_hmm(path, model):
    x = _table(path)
    return _frame(model.predict_proba(x)).assign(state=model.predict(x))


def fit_ratings(path, size, sweeps):
    import myfm
    from sklearn.preprocessing import OneHotEncoder

    table = _table(path)
    ids = OneHotEncoder(handle_unknown="ignore").fit(table[["user", "item"]])
    model = myfm.MyFMRegressor(size, random_seed=0).fit(
        ids.transform(table[["user", "item"]]),
        table["rating"].to_numpy(copy=True),
        n_iter=int(sweeps),
        n_kept_samples=int(sweeps) - 5,
        group_shapes=list(map(len, ids.categories_)),
        callback=lambda *_: (False, None),
    )
    return ids, model


def apply_ratings(path, fitted):
    (ids, model), pairs = fitted, _table(path)[["user", "item"]]
    return pairs.assign(mean=model.predict(ids.transform(pairs)))


def fit_embedding(path, size, epochs):
    from gensim.models import Word2Vec

    return Word2Vec(_documents(path), vector_size=size, sg=1, epochs=int(epochs), workers=2).wv


def apply_embedding(path, vectors):
    words = sorted({word for words in _documents(path) for word in words if word in vectors})
    return _frame(vectors[words], words)


if __name__ == "__main__":
    job, source, saved, *rest = sys.argv[1:]
    if job.startswith("fit"):
        Path(saved).write_bytes(pickle.dumps(globals()[job](source, int(rest[0]), rest[1])))
    else:
        globals()[job](source, pickle.loads(Path(saved).read_bytes())).to_csv(rest[0])
