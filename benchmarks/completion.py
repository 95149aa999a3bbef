"""Matrix completion beside myFM and Surprise, with a fifth of the ratings held out.

python -m benchmarks.completion --data FOLDER [movielens jester]
"""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.common import main, row, timed, timed_fit
from inference import Gibbs, VariationalEM
from ppl_models import MatrixCompletion
from ppl_models.data import Ratings

WARMUP, DRAWS = 5, 195  # myFM's own split of 200 sweeps


def myfm_run(ratings, train, test, rank):
    import myfm

    def one_hot(part):
        sides = (ratings.user_ids, part.users), (ratings.item_ids, part.items)
        return sparse.hstack(
            [sparse.eye(len(ids), format="csr")[ids.get_indexer(own)] for ids, own in sides], "csr"
        )

    x, peer = one_hot(train), myfm.MyFMRegressor(rank, random_seed=0)
    options = {
        "n_iter": WARMUP + DRAWS,
        "n_kept_samples": DRAWS,
        "group_shapes": list(ratings.shape),
    }
    _, seconds = timed(
        lambda: peer.fit(x, train.values, callback=lambda *_: (False, None), **options)
    )
    return peer.predict(one_hot(test)), seconds


def surprise_run(_, train, test, rank):
    import surprise

    table = pd.DataFrame({"user": train.users, "item": train.items, "rating": train.values})
    reader = surprise.Reader(rating_scale=(train.values.min(), train.values.max()))
    data = surprise.Dataset.load_from_df(table, reader).build_full_trainset()
    peer, seconds = timed(
        lambda: surprise.SVDpp(rank, cache_ratings=True, random_state=0).fit(data)
    )
    return np.array(
        [peer.predict(*pair).est for pair in zip(test.users, test.items, strict=True)]
    ), seconds


def measure(name, ratings):
    train, test = ratings.split(0.2, seed=0)

    def report(rank, method, predictions, seconds, *more):
        row(
            name,
            rank,
            method,
            f"{np.sqrt(np.mean((predictions - test.values) ** 2)):.4f}",
            f"{seconds:.2f} s",
            *more,
        )

    for rank in (10, 32):
        for method, run in (("myFM", myfm_run), ("SVD++", surprise_run)):
            report(rank, method, *run(ratings, train, test, rank))
        for engine in (Gibbs(1, WARMUP, DRAWS), VariationalEM()):
            timed_fit(MatrixCompletion(rank), train.select(slice(1000)), engine)
            result, seconds = timed_fit(MatrixCompletion(rank), train, engine)
            mean, sd, _ = result.predict(test.users, test.items).to_numpy(float).T
            report(
                rank,
                engine.name,
                mean,
                seconds,
                f"90% intervals cover {np.mean(abs(mean - test.values) < 1.645 * sd):.1%}",
            )


def movielens(folder):
    measure("ml-latest-small", Ratings.read(folder / "ml-latest-small" / "ratings.csv"))


def jester(folder):
    table = pd.read_csv(folder / "jester" / "jester-data-1.csv.gz", header=None, index_col=0)
    measure("jester", Ratings.of(table.mask(table == 99).to_numpy()))


if __name__ == "__main__":
    main(__doc__, {"movielens": movielens, "jester": jester})
