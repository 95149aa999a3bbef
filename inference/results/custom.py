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
        data, sites = self.prepare(data), self.model.sites(self.data)
        rng, repeats = (
            np.random.default_rng(0),
            _LOCAL_DRAWS if set(sites.local) - set(sites.discrete) else 1,
        )
        draws, total = self._predictive(range(self.n_chains)) * repeats, np.full(len(data), -np.inf)
        for draw in draws:
            shared = {name: x for name, x in draw.items() if name not in sites.local}
            total = np.logaddexp(total, self.model.log_likelihoods(shared, data, rng))
        return pd.Series(total - np.log(len(draws)), name="log_density")

    def transform(self, data: Any, *, threads: int | None = None) -> pd.DataFrame:
        raise TypeError(
            "A PyroModel has no transform. The hidden values of the training rows are in `mean`"
        )

    def save(self, path: str | PathLike[str]) -> None:
        raise TypeError(
            "A saved fit holds no code, so it cannot hold a PyroModel. Use "
            "to_arviz().to_netcdf(path)"
        )

    def overview(self) -> str:
        return self.summary()[["mean", "sd"]].to_string(max_rows=40, float_format="{:.4g}".format)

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
        names = self.model.sites(self.data).observed
        arrays = {name: data.arrays.get(name, data.arrays.get(None)) for name in names}
        return {
            name: (("row", *(f"{name}_dim_{i}" for i in range(1, x.dim()))), x.numpy())
            for name, x in arrays.items()
            if x is not None
        }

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
