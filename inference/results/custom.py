"""The queries on a fit of a user's own Pyro model."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from inference.results.diagnostics import Monitored
from inference.results.parameters import Draw, ParameterFit, Units
from inference.run import Posterior
from ppl_models.custom import PyroModel
from ppl_models.data.tensors import Tensors

_LOCAL_DRAWS = 5


class PyroFit(ParameterFit):
    """`mean` has each hidden site. The model's symmetries are unknown, so none is undone."""

    label_axis = "site"
    model: PyroModel
    data: Tensors

    def log_density(self, data: Any, *, threads: int | None = None) -> pd.Series:
        """Each row's log posterior predictive density.

        Its own discrete sites are summed out. Continuous ones are drawn from their prior, 5 times
        for each draw, which underestimates the density where they are sharply determined.
        """
        if not self.model.sites(self.data).by_row:
            raise ValueError("The model's rows are not independent, so they have only a `score`")
        return pd.Series(self._log_densities(self.prepare(data)), name="log_density")

    def score_terms(
        self, data: Any, *, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows that are not independent make one unit, whose score has no standard error."""
        totals = self._log_densities(data := self.prepare(data))
        return totals, np.full(len(totals), len(data) / len(totals))

    def _log_densities(self, data: Tensors) -> np.ndarray:
        sites, rng = self.model.sites(self.data), np.random.default_rng(0)
        repeats = _LOCAL_DRAWS if set(sites.local) - set(sites.discrete) else 1
        draws = self._predictive(range(self.n_chains)) * repeats
        total = np.full(len(data) if sites.by_row else 1, -np.inf)
        for draw in draws:
            shared = {name: x for name, x in draw.items() if name not in sites.local}
            terms = self.model.log_likelihoods(shared, data, rng)
            total = np.logaddexp(total, terms if sites.by_row else terms.sum())
        return total - np.log(len(draws))

    def transform(self, data: Any, *, threads: int | None = None) -> pd.DataFrame:
        raise TypeError(
            "A PyroModel has no transform. The hidden values of the training rows are in `mean`"
        )

    def save(self, path: str | PathLike[str]) -> None:
        raise TypeError(
            "A saved fit holds no code, so it cannot hold a PyroModel. Use "
            "to_arviz().to_netcdf(path)"
        )

    @staticmethod
    def like(training: Tensors, data: Any) -> Tensors:
        data = Tensors.of(data)
        if set(data.arrays) != set(training.arrays):
            raise ValueError(
                f"The data has the entries {list(data.arrays)}, not {list(training.arrays)}"
            )
        return data

    @classmethod
    def arrange(cls, model: PyroModel, data: Tensors, posterior: Posterior) -> Posterior:
        return posterior

    @staticmethod
    def similarities(first: xr.Dataset, second: xr.Dataset) -> np.ndarray:
        return np.ones((1, 1))

    @classmethod
    def _similarity_to_best(cls, posterior: Posterior) -> np.ndarray:
        return np.ones((posterior.means.sizes["chain"], 1))

    def _compared(self, draw: Draw, target: Draw) -> Draw:
        return {name: np.ravel(draw[name]) for name in self._shared}

    def _observed(self, data: Tensors) -> dict[str, Any]:
        arrays = {name: data.arrays[key] for name, key in self.model.sites(self.data).keys.items()}
        return {
            name: (("row", *(f"{name}_dim_{i}" for i in range(1, x.dim()))), x.numpy())
            for name, x in arrays.items()
        }

    def _n_observed(self) -> int | None:
        sites = self.model.sites(self.data)
        return super()._n_observed() if len(sites.keys) == len(sites.observed) else None

    def _as_given(self, data: Tensors) -> Any:
        return data.value

    @property
    def _shared(self) -> list[str]:
        sites = self.model.sites(self.data)
        return [name for name in sites.hidden if name not in sites.local]

    @property
    def _units(self) -> Units:
        return Units(self.model.sites(self.data).observed[0], "row", len(self.data))

    def _training_log_likelihoods(self, draws: list[Draw]) -> np.ndarray:
        return np.array([self.model.log_likelihoods(draw, self.data) for draw in draws])

    def _coordinates(self) -> dict[str, Any]:
        return {
            str(axis): np.arange(size)
            for axis, size in self.posterior.means.sizes.items()
            if axis != "chain"
        }

    def _monitored(self) -> list[Monitored]:
        names = self._shared or list(map(str, self.posterior.means))
        return [self._monitor(name, self._parameter_draws[name]) for name in names]
