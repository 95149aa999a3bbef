"""The one place that calls ArviZ. Python 3.11 gets version 0.23, and later Pythons get 1.x."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_INTERVAL = 0.94


def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 once a day
        import arviz

    return arviz


def _is_old() -> bool:
    return bool(_arviz().__version__.startswith("0."))


def inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """An `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
    return _arviz().InferenceData(**groups) if _is_old() else xr.DataTree.from_dict(groups)


def summary_table(draws: np.ndarray, names: list[str], diagnose: bool) -> pd.DataFrame:
    """ArviZ's summary of (chain, draw, quantity) draws, with the same columns in both versions.

    ESS needs 4 draws, and R-hat also 2 chains. Both are NaN for a constant.
    """
    n_chains, n_draws, _ = draws.shape
    flat = draws.reshape(-1, len(names))
    table = pd.DataFrame(
        {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=len(flat) > 1)}, names
    )
    arviz = _arviz()
    data = xr.Dataset(
        {"x": (("chain", "draw", "quantity"), draws)},
        {"chain": range(n_chains), "draw": range(n_draws), "quantity": range(len(names))},
    )
    with np.errstate(all="ignore"):
        interval = arviz.hdi(data, _INTERVAL)["x"].transpose("quantity", ...).values
        table["hdi_3%"], table["hdi_97%"] = interval.T
        if diagnose:
            table[["mcse_mean", "ess_bulk", "ess_tail", "r_hat"]] = np.nan
        if diagnose and n_draws >= 4:
            table["mcse_mean"] = arviz.mcse(data, method="mean")["x"].values
            table["ess_bulk"] = arviz.ess(data, method="bulk")["x"].values
            table["ess_tail"] = arviz.ess(data, method="tail", prob=(0.05, 0.95))["x"].values
            if n_chains > 1:
                table["r_hat"] = arviz.rhat(data)["x"].values
            table.loc[np.ptp(flat, axis=0) == 0, "mcse_mean":] = np.nan
    return table


def leave_one_out(data: Any) -> dict[str, float]:
    """PSIS-LOO for each observation, its error, and the share with a Pareto k above 0.7."""
    if "log_likelihood" not in data:
        return {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # about Pareto k, which is reported
        result = _arviz().loo(data, pointwise=True, reff=1.0)
    shapes = np.asarray(result.pareto_k)
    total = result.elpd_loo if _is_old() else result.elpd
    return {
        "loo": total / shapes.size,
        "loo_se": result.se / shapes.size,
        "loo_unreliable": float(np.mean(shapes > 0.7)),
    }
