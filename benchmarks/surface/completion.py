"""Matrix completion. Quality is minus the held-out root mean squared error."""

import io
from contextlib import redirect_stderr

import myfm
import numpy as np
import pandas as pd
import surprise
from sklearn.preprocessing import OneHotEncoder

from benchmarks.surface import inputs
from benchmarks.surface.calls import SCRATCH, Case
from benchmarks.surface.race import Entry
from inference import NUTS, SVI, Gibbs, VariationalEM
from ppl_models import MatrixCompletion
from ppl_models.data import Ratings

MARGIN, SWEEPS = 0.003, 100
INPUTS = {
    "tiny": ("500 ratings, rank 2", lambda: inputs.ratings(500), 2),
    "usual": ("60,000 ratings, rank 12", lambda: inputs.ratings(60_000), 12),
    "large": ("600,000 ratings, rank 12", lambda: inputs.ratings(600_000), 12),
    "tailed": ("60,000 ratings, heavier tails, rank 12", lambda: inputs.ratings(60_000, 1.2), 12),
    "two": ("60,000 ratings, rank 2", lambda: inputs.ratings(60_000), 2),
    "hundred": ("20,000 ratings, rank 100", lambda: inputs.ratings(20_000), 100),
}
PAIR = ["user", "item"]


def run(section, every_call, table, k):
    train, test = table[table.index % 5 > 0], table[::5]
    ids = OneHotEncoder(handle_unknown="ignore").fit(train[PAIR])
    x, held_out = ids.transform(train[PAIR]), ids.transform(test[PAIR])
    trainset = surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()

    def rate(predictions):
        return -np.sqrt(np.mean((np.asarray(predictions) - test["rating"]) ** 2))

    def factorisation_machine(kind, n):
        options = {"n_kept_samples": n - 5} if kind is myfm.MyFMRegressor else {}
        options |= {"n_iter": n, "group_shapes": list(map(len, ids.categories_))}

        def call():
            model = kind(k, random_seed=0)
            with redirect_stderr(io.StringIO()):  # its progress bar
                model.fit(
                    x, np.array(train["rating"]), callback=lambda *_: (False, None), **options
                )
            return model

        return Entry("myFM", call, lambda model: rate(model.predict(held_out)), setting=n)

    def estimates(model, pairs):
        return [model.predict(user, item).est for user, item in pairs]

    pairs = test[PAIR].to_numpy().tolist()
    svd = Entry(
        "Surprise",
        lambda: surprise.SVD(k, random_state=0).fit(trainset),
        lambda model: rate(estimates(model, pairs)),
    )
    samplers = [factorisation_machine(myfm.MyFMRegressor, n) for n in (SWEEPS, 400, 1600)]
    case = Case(
        section,
        MatrixCompletion(k),
        Ratings.of(train),
        lambda fit: rate(fit.predict(test["user"], test["item"])["mean"]),
    )
    ours, peer = case.fit(None, *samplers, svd)
    sampler = peer if peer.name == "myFM" else samplers[0]
    case.fit(Gibbs(1, 5, SWEEPS - 5), samplers[0])
    if every_call:
        variational = factorisation_machine(myfm.VariationalFMRegressor, 50)
        case.fit(VariationalEM(), variational, samplers[0], svd)
        case.fit(SVI(300))
    if len(table) < 1000:
        case.fit(NUTS(1, 20, 20))

    result, fitted = ours.outcome.value, sampler.outcome.value
    section.race(
        Entry("`predict`", lambda: result.predict(test["user"], test["item"])["mean"], rate),
        Entry("myFM", lambda: fitted.predict(held_out), rate),
        Entry("Surprise", lambda: estimates(svd.outcome.value, pairs), rate),
    )
    unrated = pd.DataFrame({"user": 5, "item": ids.categories_[1]})
    case.query(
        "`recommend`",
        lambda: result.recommend(5),
        myFM=lambda: fitted.predict(ids.transform(unrated)).argsort(),
    )
    if not every_call:
        return
    case.query("`score`", lambda: result.score(test))
    case.query("`transform`", lambda: result.transform(test))
    table.to_csv(path := SCRATCH / "ratings.csv", index=False)
    reader = surprise.Reader(sep=",", skip_lines=1)
    case.query(
        "`Ratings.read`",
        lambda: Ratings.read(path),
        Surprise=lambda: surprise.Dataset.load_from_file(str(path), reader).build_full_trainset(),
        pandas=lambda: pd.read_csv(path)[PAIR].apply(pd.factorize),
    )
    case.around(result, "myFM", fitted)
    case.sampled(result)
    case.command("ratings", path, "--rank", k, sampler)
