"""Tables and engines that the tests of the mixture and the factor models share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from inference import EM, NUTS, SVI, Gibbs, OnlineVB, VariationalEM

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the public data is not beside the checkout"
)
KINDS = ["full", "tied", "diagonal", "spherical"]
every_kind = pytest.mark.parametrize("kind", KINDS)
FACTOR_ENGINES = [
    EM(),
    VariationalEM(),
    Gibbs(2, 50, 200),
    SVI(60),
    SVI(60, guide="mle"),
    NUTS(1, 25, 15),
]
MIXTURE_ENGINES = [*FACTOR_ENGINES, OnlineVB()]


def public(name):
    if name == "faithful":
        return pd.read_csv(DATA / "faithful" / "faithful.csv", index_col=0)
    if name == "penguins":
        return pd.read_csv(DATA / "penguins" / "penguins.csv").iloc[:, 2:6]
    return pd.read_csv(DATA / "bfi" / "bfi.csv", index_col=0).iloc[:, :25]


def with_gaps(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def clusters(n=150, seed=0):
    """Three features; two thirds of the rows near 0, and the rest near 5."""
    noise = np.random.default_rng(seed).normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
    return noise + 5.0 * (np.arange(n) % 3 == 0)[:, None]


LOADINGS = np.array([[2, 0], [1.8, 0.3], [1.6, 0], [0, 1.2], [0.2, 1.0], [0, 0.9]])


def two_factors(n=200, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 2)) @ LOADINGS.T + rng.normal(np.arange(6), 0.6, (n, 6))


def observed_log_density(row, mean, covariance):
    seen = ~np.isnan(row)
    return (
        stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
        if seen.any()
        else 0.0
    )


def geweke_errors(forward, chain):
    """In standard errors, between independent draws and a chain's batch means."""
    batches = np.array([batch.mean(axis=0) for batch in np.array_split(np.array(chain), 30)])
    return np.abs(stats.ttest_ind(np.array(forward), batches, equal_var=False).statistic)
