"""Mixtures and factor models beside other libraries, on all cores.

python -m benchmarks.tables --data FOLDER [mixture whole samplers ppca fa]
"""

import tracemalloc

import numpy as np
import pandas as pd
from sklearn import decomposition, mixture

from benchmarks.common import least, main, per_iteration, row, timed, timed_fit
from inference import EM, NUTS, ClosedForm, Gibbs, VariationalEM
from ppl_models import PPCA, FactorAnalysis, GaussianMixture

MIXTURE_SIZES = [(100_000, 2), (100_000, 10), (20_000, 50)]


def clusters(n_rows, n_features):
    """Ten components that overlap."""
    model = GaussianMixture(
        10, concentration=10, mean_count=n_features / 40, dof=3 * n_features + 5
    )
    return model.simulate(n_rows, n_features, seed=0).data


def factors(n_rows, n_features, rank):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_features))
    return signal + rng.normal(size=signal.shape) * rng.uniform(0.5, 5, n_features)


def mixture_iterations(_):
    import gmmx
    import jax

    for size in MIXTURE_SIZES:
        x = clusters(*size)
        single = jax.numpy.asarray(x, dtype="float32")  # gmmx has no float64
        start = gmmx.GaussianMixtureModelJax.from_k_means(single, 10)

        def sklearn(kind, x=x):
            options = {"tol": 0, "init_params": "random_from_data", "random_state": 0}
            return per_iteration(
                lambda n: timed(lambda: kind(n_components=10, max_iter=n, **options).fit(x))[1]
            )

        def gmmx_seconds(n, x=single, start=start):
            fitter = gmmx.EMFitter(max_iter=n, tol=0)
            result, seconds = timed(lambda: fitter.fit(x=x, gmm=start).n_iter.block_until_ready())
            assert result == n
            return seconds

        fastest = per_iteration(gmmx_seconds)
        for engine, peer in (
            (EM, mixture.GaussianMixture),
            (VariationalEM, mixture.BayesianGaussianMixture),
        ):
            ours = per_iteration(
                lambda n, x=x, e=engine: timed_fit(GaussianMixture(10), x, e(n, 0, init="random"))[
                    1
                ],
                2,
                42,
            )
            theirs = sklearn(peer)
            times = (f"{1e3 * t:.1f}" for t in (theirs, fastest, ours))
            row(
                "iteration, ms",
                size,
                engine.__name__,
                *times,
                f"{theirs / ours:.1f}x",
                f"{fastest / ours:.1f}x",
            )


def whole_fits(folder):
    """Ours by default; scikit-learn's with the loosest tolerance that comes as close as it can.

    Both have local optima, so these are means over five seeds.
    """
    cases = [(name, *case) for name, case in public(folder).items()]
    for name, k, x in cases + [(size, 10, clusters(*size)) for size in MIXTURE_SIZES]:
        x = np.asarray(pd.DataFrame(x).dropna())
        rows = []
        for seed in range(5):
            result, ours = min(
                (timed_fit(GaussianMixture(k), x, EM(), seed=seed) for _ in range(2)),
                key=lambda pair: pair[1],
            )
            for tol in (1e-3, 1e-4, 1e-5):
                peer = mixture.GaussianMixture(k, tol=tol, max_iter=1000, random_state=seed)
                theirs = least(
                    lambda peer=peer, x=x: timed(lambda: peer.fit(x))[1], 5 if len(x) < 1000 else 1
                )
                if peer.score(x) > result.score(x) - 1e-5:
                    break
            rows.append([peer.score(x), result.score(x), theirs, ours])
        means = np.mean(rows, axis=0)
        row("whole fit, s", name, *(f"{x:.5f}" for x in means), f"{means[2] / means[3]:.1f}x")


def public(folder):
    return {
        "faithful": (2, pd.read_csv(folder / "faithful" / "faithful.csv", index_col=0)),
        "penguins": (3, pd.read_csv(folder / "penguins" / "penguins.csv").iloc[:, 2:6]),
    }


def samplers(folder):
    """The least bulk ESS of any parameter, a second, warm-up included."""
    cases = [(name, GaussianMixture(k), x) for name, (k, x) in public(folder).items()]
    penguins = public(folder)["penguins"][1]
    cases.append(("penguins, standardised", PPCA(2), (penguins - penguins.mean()) / penguins.std()))
    for name, model, x in cases:
        rates = []
        for engine in (NUTS(2, 150, 250), Gibbs()):
            result, seconds = timed_fit(model, x, engine)
            rates.append(result.summary()["ess_bulk"].drop("log_joint").min() / seconds)
        row("ESS a second", name, *(f"{rate:.1f}" for rate in rates), f"{rates[1] / rates[0]:.0f}x")


def ppca(_):
    import ppca_rs

    x = factors(10_000, 784, 20)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    dataset = ppca_rs.Dataset(x)
    start = ppca_rs.PPCAModel.init(20, dataset)
    theirs = least(lambda: timed(lambda: start.iterate(dataset))[1], 2)
    ours = per_iteration(lambda n: timed_fit(PPCA(20), x, EM(n, 0, init="random"))[1], 1, 7)
    row("PPCA iteration, s", f"{theirs:.2f}", f"{ours:.3f}", f"{theirs / ours:.1f}x")
    for name, model, engine, data in (
        ("PPCA", PPCA(20), EM(2), x),
        ("mixture", GaussianMixture(10), EM(2), clusters(200_000, 50)),
    ):
        tracemalloc.start()
        timed_fit(model, data, engine)
        row(
            "peak memory, copies of the data",
            name,
            f"{tracemalloc.get_traced_memory()[1] / data.nbytes:.2f}",
        )
        tracemalloc.stop()
    for n_rows in (10_000, 70_000):
        x = factors(n_rows, 784, 20)
        product = least(lambda x=x: timed(lambda: x.T @ x)[1])
        ours = least(lambda x=x: timed_fit(PPCA(20), x, ClosedForm())[1])
        row(
            "closed form, s",
            n_rows,
            f"{product:.3f}",
            f"{ours:.3f}",
            f"{ours / product:.2f} times the product",
        )


def factor_analysis(_):
    for size in ((100_000, 50, 5), (20_000, 784, 20)):
        x, rank = factors(*size), size[2]
        peer, theirs = timed(lambda x=x, rank=rank: decomposition.FactorAnalysis(rank).fit(x))
        result, ours = timed_fit(FactorAnalysis(rank), x, EM())
        scores = (f"{fitted.score(x):.5f}" for fitted in (peer, result))
        row(
            "factor analysis, s",
            size,
            *scores,
            f"{theirs:.2f}",
            f"{ours:.2f}",
            f"{theirs / ours:.1f}x",
        )


PARTS = {
    "mixture": mixture_iterations,
    "whole": whole_fits,
    "samplers": samplers,
    "ppca": ppca,
    "fa": factor_analysis,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
