"""Held-out scores with their standard errors."""

from typing import Any

import numpy as np
import pandas as pd

# For each independent unit of held-out data: its log density, and its number of observations.
Terms = tuple[np.ndarray, np.ndarray]


def mean_and_error(totals: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """The score for each observation, and the standard error of that ratio."""
    n, mean = np.count_nonzero(sizes), totals.sum() / sizes.sum()
    spread = np.sqrt(np.sum((totals - mean * sizes) ** 2) * n / (n - 1)) if n > 1 else np.nan
    return float(mean), float(spread / sizes.sum())


def score_table(terms: dict[Any, Terms]) -> pd.DataFrame:
    """`difference` is from the best. It is paired by unit, so its error is often far smaller."""
    table = pd.DataFrame(
        [mean_and_error(*own) for own in terms.values()],
        pd.Index(list(terms), tupleize_cols=False),
        ["score", "se"],
    )
    best = terms[table["score"].idxmax()][0]
    table[["difference", "difference_se"]] = [
        mean_and_error(totals - best, sizes) for totals, sizes in terms.values()
    ]
    return table


_FORMATS = {
    **dict.fromkeys(
        ["score", "se", "difference", "difference_se", "score_sd", "loo", "loo_se"], "{:.4f}"
    ),
    **dict.fromkeys(["perplexity", "bic"], "{:.1f}"),
    **dict.fromkeys(
        ["seconds", "compile_seconds", "mean_error", "sd_ratio", "coverage", "loo_unreliable"],
        "{:.2f}",
    ),
    **dict.fromkeys(["r_hat", "truth_error"], "{:.3f}"),
    "ess_per_second": "{:.3g}",
}


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Rounded for reading, without the columns that are empty."""
    table = table.dropna(axis=1, how="all")
    return table.apply(
        lambda x: x.astype(object).map(
            lambda v: "" if pd.isna(v) else _FORMATS.get(x.name, "{}").format(v)
        )
    )
