"""What the fits of tables share: draws are parameters, and predictions average over them."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from inference.results.base import Fit
from inference.results.diagnostics import Monitored
from inference.run import evenly
from ppl_models.checks import whole_number
from ppl_models.data.table import Covariance, Table, new_rows, row_blocks
from ppl_models.maths.workers import Workers

Draw = dict[str, np.ndarray]
# For one draw: the rows' log densities, then any arrays by row to average.
Evaluator = Callable[[Draw], list[np.ndarray]]

_PREDICTIVE_DRAWS = 200
_DRAWS_FROM_Q = 1000
_BYTES_FROM_Q = 64e6
_MOST_MONITORED = 200  # of each parameter


class TableFit(Fit):
    """A prediction averages over up to 200 draws, each weighted by how well it explains the row."""

    label_axis = "component"
    same_label = 0.9

    @abstractmethod
    def _evaluator(self, rows: np.ndarray, want: str | None, workers: Workers) -> Evaluator:
        """`want` is None, "hidden" or "cells": the last asks for each cell's mean and variance."""

    @abstractmethod
    def _draw_from_q(self, rng: np.random.Generator) -> Draw: ...

    @abstractmethod
    def _draw_rows(self, draw: Draw, n: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def _unaligned(self, draws: xr.Dataset) -> xr.Dataset: ...

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """Free parameters of the likelihood."""

    @staticmethod
    def like(training: Table | Covariance, data: Any) -> Table:
        return new_rows(data, training.columns)

    def log_density(self, data: Any, *, threads: int | None = None) -> pd.Series:
        """Each row's log posterior predictive density, of its observed cells."""
        table = self.prepare(data)
        values = self._average(table, None, self._predictive(range(self.n_chains)), threads)[0]
        return pd.Series(values, table.index, name="log_density")

    def score(self, data: Any, *, threads: int | None = None) -> float:
        """The mean of `log_density`."""
        return float(self.log_density(data, threads=threads).mean())

    def transform(self, data: Any, *, threads: int | None = None) -> pd.DataFrame:
        table = self.prepare(data)
        hidden = self._average(table, "hidden", self._predictive(self.chains_used), threads)[1]
        return pd.DataFrame(hidden, table.index).rename_axis(columns="component")

    def impute(self, data: Any, return_sd: bool = False) -> Any:
        """The data with each missing cell at its predictive mean.

        With `return_sd`, also a table of standard deviations, which are 0 for observed cells.
        """
        table = self.prepare(data).dense()
        gaps = np.isnan(table.values)
        rows, values, sds = gaps.any(axis=1), table.values.copy(), np.zeros(gaps.shape)
        if rows.any():
            _, mean, variance = self._average(
                table.select(rows), "cells", self._predictive(range(self.n_chains))
            )
            values[gaps], sds[gaps] = mean[gaps[rows]], np.sqrt(variance[gaps[rows]])
        filled, spread = (pd.DataFrame(x, table.index, table.columns) for x in (values, sds))
        return (filled, spread) if return_sd else filled

    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame:
        """New rows from the posterior predictive."""
        rng, draws = np.random.default_rng(seed), self._predictive(range(self.n_chains))
        counts = rng.multinomial(whole_number("n", n), np.full(len(draws), 1 / len(draws)))
        rows = np.vstack(
            [self._draw_rows(draw, count, rng) for draw, count in zip(draws, counts, strict=True)]
        )
        return pd.DataFrame(rng.permutation(rows), columns=self.data.columns)

    @cached_property
    def log_likelihood(self) -> float:
        """Of the training rows, with their weights, at the parameters in `mean`."""
        return float(self.data.row_weights @ self._average(self.data, None, [self._mean_draw])[0])

    @property
    def bic(self) -> float:
        """-2 `log_likelihood` + `n_parameters` log N. Lower is better. It is meant for EM's fit."""
        n = len(self.data) if self.data.weights is None else self.data.weights.sum()
        return float(-2 * self.log_likelihood + self.n_parameters * np.log(n))

    @property
    def iterations(self) -> xr.Dataset:
        """The parameters at the start (iteration 0) and after each step of EM."""
        states = self.posterior.states
        names = {
            name: str(name).removeprefix("path_")
            for name in states
            if str(name).startswith("path_")
        }
        if not names:
            raise ValueError("This fit kept no iterations. Use EM(keep_iterations=True)")
        path = states[list(names)].rename(names).isel(chain=0)
        return self._labelled(self._public(path)).assign_coords(
            iteration=np.arange(path.sizes["iteration"])
        )

    @cached_property
    def _mean_draw(self) -> Draw:
        return {str(name): array.values for name, array in self._pooled_means.items()}

    @cached_property
    def _parameter_draws(self) -> xr.Dataset:
        states, means = self.posterior.states, self.posterior.means
        if "draw" in states.dims:
            return states[[name for name in states if "draw" in states[name].dims]]
        rng = np.random.default_rng(self.seed)
        draws = [
            self._draw_from_q(rng)
            for _ in range(int(np.clip(_BYTES_FROM_Q / means.nbytes, 20, _DRAWS_FROM_Q)))
        ]
        return xr.Dataset(
            {
                n: (("chain", "draw", *x.dims[1:]), np.array([[d[str(n)] for d in draws]]))
                for n, x in means.items()
            }
        )

    def _predictive(self, chains: Any) -> list[Draw]:
        arrays = {str(name): self._parameter_draws[name].values for name in self.posterior.means}
        draws = evenly(self._parameter_draws.sizes["draw"], _PREDICTIVE_DRAWS // len(chains))
        return [
            {name: x[chain, draw] for name, x in arrays.items()}
            for chain in chains
            for draw in draws
        ]

    def _average(
        self, table: Table, want: str | None, draws: list[Draw], threads: int | None = None
    ) -> list[np.ndarray]:
        """The log of the mean density, then the evaluator's arrays, averaged with those weights."""
        parts = []
        with Workers(threads) as workers:
            for rows in row_blocks(len(table), table.n_features // 8):
                evaluate = self._evaluator(table.select(rows).dense().values, want, workers)
                total, *averages = evaluate(draws[0])
                for draw in draws[1:]:
                    density, *arrays = evaluate(draw)
                    total = np.logaddexp(total, density)
                    share = np.exp(density - total)[:, None]
                    if want == "cells":  # the spread between draws adds to the variance
                        arrays[1] = arrays[1] + (1 - share) * (arrays[0] - averages[0]) ** 2
                    averages = [
                        old + share * (new - old) for old, new in zip(averages, arrays, strict=True)
                    ]
                parts.append([total - np.log(len(draws)), *averages])
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def _coordinates(self) -> dict[str, Any]:
        names = {"component": np.arange(self.posterior.means.sizes["component"])}
        names |= dict.fromkeys(["feature", "feature_2"], self.data.columns.rename(None))
        return names | (
            {"row": self.data.index.rename(None)} if isinstance(self.data, Table) else {}
        )

    def _draws(self, align: bool, n_bytes: float) -> dict[str, xr.Dataset]:
        draws, rows = self._parameter_draws, isinstance(self.data, Table)
        per_draw = sum(array.nbytes for array in self.mean.values()) + 8 * len(self.data) * rows
        draws = draws.isel(
            draw=evenly(draws.sizes["draw"], int(n_bytes / per_draw / self.n_chains))
        )
        draws = draws.assign_coords(chain=np.arange(self.n_chains), draw=draws["draw"].values)
        names = list(self.posterior.means)
        groups = {"posterior": self._public((draws if align else self._unaligned(draws))[names])}
        statistics = (
            self.posterior.trace.isel(draw=draws["draw"].values)
            if self.posterior.trace
            else xr.Dataset()
        )
        if rows:
            arrays, values = (
                {str(n): draws[n].values for n in names},
                np.empty((self.n_chains, draws.sizes["draw"], len(self.data))),
            )
            with Workers() as workers:
                for block in row_blocks(len(self.data), self.data.n_features // 8):
                    evaluate = self._evaluator(
                        self.data.select(block).dense().values, None, workers
                    )
                    for place in np.ndindex(values.shape[:2]):
                        values[*place, block] = evaluate(
                            {name: x[place] for name, x in arrays.items()}
                        )[0]
            groups["log_likelihood"] = xr.Dataset(
                {"rows": (("chain", "draw", "row"), values)}, draws.coords
            )
            statistics = statistics.assign(
                total_log_likelihood=(("chain", "draw"), values @ self.data.row_weights)
            )
        if "diverging" in statistics:
            statistics["diverging"] = statistics["diverging"].astype(bool)
        return groups | {"sample_stats": statistics.assign_coords(draws.coords)}

    def _monitor(self, name: str, draws: xr.DataArray) -> Monitored:
        """Up to 200 of a parameter's entries, named as ArviZ names them."""
        axes, names = draws.dims[2:], self._coordinates()
        flat = draws.values.reshape(*draws.shape[:2], -1)
        chosen = evenly(flat.shape[2], _MOST_MONITORED)
        places = (
            dict(zip(axes, np.unravel_index(chosen, draws.shape[2:]), strict=True)) if axes else {}
        )
        keys = zip(*(names[str(axis)][places[axis]] for axis in axes), strict=True)
        rows = [f"{name}[{', '.join(map(str, key))}]" for key in keys] or [name]
        return Monitored(flat[..., chosen], rows, places.get("component"))
