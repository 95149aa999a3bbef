"""The queries on fitted PPCA and factor analysis."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from inference.results import rotations
from inference.results.alignment import arrange_rotations
from inference.results.factor_posterior import draws_from_q
from inference.results.parameters import Draw
from inference.results.tabular import Evaluator, TableFit
from inference.run import Posterior, evenly
from ppl_models.data.table import Covariance, Table, row_blocks
from ppl_models.factors import FactorModel
from ppl_models.maths.factor_step import Loadings, factor_posterior
from ppl_models.maths.linear import whiteners
from ppl_models.maths.normal_wishart import LOG_2PI
from ppl_models.maths.workers import Workers

_LEAST_SIGNAL = 0.01


class FactorFit(TableFit):
    """`mean` has `offset`, `loadings` and `noise_variance`. `transform` gives E[z | x].

    Loadings are rotated so that Wᵀ Ψ⁻¹ W is diagonal and falling. In each column, the first loading
    that is at least 0.55 of the largest in size, in standard units, is positive.
    """

    model: FactorModel
    data: Table | Covariance

    def reconstruct(self, data: Any) -> pd.DataFrame:
        """E[μ + W z | x]: each row without its noise, missing cells included."""
        table = self.prepare(data)
        if self.has_spread:
            signal = self._average(table, "signal", self._predictive(range(self.n_chains)))[1]
        else:
            extended = np.column_stack([self._hidden(table), np.ones(len(table))])
            signal = extended @ np.vstack([self._loadings.T, self._mean_draw["offset"]])
        return pd.DataFrame(signal, table.index, table.columns, copy=False)

    @property
    def effective_rank(self) -> int:
        """Components whose variance is over 1% of the noise's. The rank that `ard` picks."""
        return int(np.sum(np.sum(self._loadings**2 / self._noise[:, None], axis=0) > _LEAST_SIGNAL))

    @property
    def uniquenesses(self) -> pd.Series:
        """The share of each feature's fitted variance that is noise."""
        return pd.Series(self._noise / self._variances, self.data.columns, name="uniqueness")

    def rotate(self, method: str = "varimax") -> rotations.Rotated:
        """`loadings` on the correlation scale, and factor `correlations`: "varimax" or "promax"."""
        return rotations.rotate(
            self._by_feature(self._loadings / np.sqrt(self._variances)[:, None]), method
        )

    @property
    def n_parameters(self) -> int:
        d, k = self._loadings.shape
        covariance = d * k - k * (k - 1) // 2 + (1 if self.model.shared_noise else d)
        return d + min(covariance, d * (d + 1) // 2)

    @cached_property
    def log_likelihood(self) -> float:
        if isinstance(self.data, Table):
            return super().log_likelihood
        gap, fitted = self._mean_draw["offset"], self._covariance
        misfit = np.trace(np.linalg.solve(fitted, self.data.covariance + np.outer(gap, gap)))
        return float(
            -len(self.data) * (len(gap) * LOG_2PI + np.linalg.slogdet(fitted)[1] + misfit) / 2
        )

    @classmethod
    def arrange(cls, model: FactorModel, data: Any, posterior: Posterior) -> Posterior:
        scale = np.array(model.scale)

        def canonical(loadings: np.ndarray, chains: np.ndarray) -> np.ndarray:
            noise = posterior.means.variables["noise_variance"].values[chains].mean(axis=0)
            return rotations.canonical(loadings, noise / scale**2)

        return arrange_rotations(cls, posterior, "loadings", scale[:, None], canonical)

    @staticmethod
    def similarities(first: xr.Dataset, second: xr.Dataset) -> np.ndarray:
        """The cosine between columns, in units of the noise. Those within it count as alike."""
        unit = np.sqrt(first["noise_variance"].values).reshape(-1, 1)
        a, b = first["loadings"].values / unit, second["loadings"].values / unit
        lengths = np.outer(
            *(np.sqrt(np.square(x).sum(axis=0) + 10 * _LEAST_SIGNAL) for x in (a, b))
        )
        return ((a.T @ b + 10 * _LEAST_SIGNAL) / lengths).clip(0, 1)

    @property
    def _loadings(self) -> np.ndarray:
        return self._mean_draw["loadings"]

    @property
    def _noise(self) -> np.ndarray:
        return np.full(len(self._loadings), self._mean_draw["noise_variance"])

    @property
    def _variances(self) -> np.ndarray:
        return np.square(self._loadings).sum(axis=1) + self._noise

    @property
    def _covariance(self) -> np.ndarray:
        return self._loadings @ self._loadings.T + np.diag(self._noise)

    def _by_feature(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.data.columns).rename_axis(columns="component")

    @cached_property
    def _encoder(self) -> np.ndarray:
        """For a complete row, E[z | x] = (x - μ) @ this."""
        weighted = self._loadings / self._noise[:, None]
        root, _ = whiteners(np.eye(self.model.rank) + weighted.T @ self._loadings)
        return weighted @ root.T @ root

    def _hidden(self, table: Table, threads: int | None = None) -> np.ndarray:
        offset = self._mean_draw["offset"]
        keeps_digits = (offset**2 < 1e8 * self._noise).all()  # if it is taken off afterwards
        if self.has_spread or not table.complete or not keeps_digits:
            return super()._hidden(table, threads)
        hidden = table.values @ self._encoder
        hidden -= offset @ self._encoder
        return hidden

    @property
    def _cells_per_row(self) -> int:
        """Each block works out Wᵀ Ψ⁻¹ W, so a high rank needs longer ones."""
        return self.data.n_features // (1 + self.model.rank // 16)

    def _evaluator(self, rows: np.ndarray, want: str | None, workers: Workers) -> Evaluator:
        centre = self._mean_draw["offset"]
        centred = rows - centre
        incomplete = np.isnan(centred @ np.ones(len(centre)))
        groups: list[Any] = [(slice(None), centred, None)]
        if incomplete.any():
            groups = [(~incomplete, centred[~incomplete], None)]
            for block in row_blocks(
                incomplete.sum(),
                self.model.rank * max(self.model.rank, len(centre) * (want == "cells")),
            ):
                places = np.flatnonzero(incomplete)[block]
                seen = ~np.isnan(x := centred[places])
                groups.append((places, np.where(seen, x, 0), seen.astype(np.float64)))

        def evaluate(draw: Draw) -> list[np.ndarray]:
            w, noise = draw["loadings"], np.full(len(centre), draw["noise_variance"])
            loadings = Loadings.at(np.column_stack([w, draw["offset"] - centre]), 1 / noise)
            densities, z = np.empty(len(rows)), np.empty((len(rows), w.shape[1]))
            variances = np.empty(rows.shape if want == "cells" else 0)
            for places, x, seen in groups:
                own = factor_posterior(x, np.ones(len(x)), seen, loadings)
                densities[places], z[places] = own.log_densities + own.log_constants, own.means
                if want == "cells":
                    variances[places] = np.square(own.roots @ w.T).sum(axis=1) + noise
            if want in (None, "hidden"):
                return [densities, z][: 1 + bool(want)]
            return [densities, draw["offset"] + z @ w.T, variances][: 2 + (want == "cells")]

        return evaluate

    def _draws_from_q(self, rng: np.random.Generator, n: int) -> Draw:
        return draws_from_q(self.model, self.posterior.states, rng, n)

    def _unaligned(self, draws: xr.Dataset) -> xr.Dataset:
        if "rotation" not in draws:
            return draws
        return draws.assign(
            loadings=draws["loadings"].copy(
                data=draws["loadings"].values @ draws["rotation"].values.mT
            )
        )

    def _compared(self, draw: Draw, target: Draw) -> Draw:
        some = evenly(len(self._loadings), 20)
        w = draw["loadings"][some]
        others = {name: draw[name] for name in ("offset", "noise_variance")}
        return super()._compared(others, target) | {"W Wᵀ": (w @ w.T)[np.triu_indices(len(w))]}


class PPCAFit(FactorFit):
    """With classical PCA, read off the loadings. Under `ClosedForm` it is exactly that."""

    picture = "projection"

    @cached_property
    def components(self) -> pd.DataFrame:
        """The principal axes: orthonormal columns, in the order of the loadings."""
        axes = np.linalg.qr(self._loadings).Q
        return self._by_feature(axes * rotations.signs(axes))

    @property
    def explained_variance(self) -> pd.Series:
        """The variance along each axis, with divisor N."""
        variances = np.square(self._loadings).sum(axis=0) + self._noise[0]
        return pd.Series(variances, name="explained_variance").rename_axis("component")

    @property
    def explained_variance_ratio(self) -> pd.Series:
        return (self.explained_variance / self._variances.sum()).rename("explained_variance_ratio")

    def project(self, data: Any) -> pd.DataFrame:
        """Coordinates along the principal axes. Missing cells are imputed first."""
        table, axes = self.prepare(data), self.components.to_numpy()
        if table.is_sparse:
            scores = table.values @ axes - self._mean_draw["offset"] @ axes
        else:
            scores = (self.impute(table).to_numpy() - self._mean_draw["offset"]) @ axes
        return pd.DataFrame(scores, table.index).rename_axis(columns="component")

    def reconstruct(self, data: Any, orthogonal: bool = False) -> pd.DataFrame:
        """E[μ + W z | x]; or with `orthogonal`, PCA's projection, which shrinks nothing."""
        if not orthogonal:
            return super().reconstruct(data)
        return self.project(data) @ self.components.T + self._mean_draw["offset"]

    def overview(self) -> str:
        shares = ", ".join(f"{share:.1%}" for share in self.explained_variance_ratio)
        axes = self.components.to_string(max_rows=40, float_format="{:.3f}".format)
        noise = f"Noise variance: {self._noise[0]:.4g}"
        return f"Principal axes\n{axes}\n\nVariance explained: {shares}. {noise}"


class ChiSquare(NamedTuple):
    statistic: float
    dof: int
    p_value: float


class FactorAnalysisFit(FactorFit):
    picture = "loadings"

    @property
    def heywood_cases(self) -> list[Any]:
        """Features whose noise variance is at EM's floor: the factors explain them wholly."""
        floor = self.model.noise_floor * np.square(np.array(self.model.scale))
        return list(self.data.columns[self._noise < 1.02 * floor].tolist())

    def chi_square(self) -> ChiSquare:
        """The likelihood-ratio test that the factors suffice, with Bartlett's correction.

        It is meant for EM's fit, and needs complete data.
        """
        (d, k), n = self._loadings.shape, len(self.data)
        dof = ((d - k) ** 2 - d - k) // 2
        if dof < 1:
            raise ValueError(f"{k} factors for {d} features leave no degrees of freedom to test")
        if not self.data.complete or n <= d:
            raise ValueError("The test needs complete rows, and more rows than features")
        sample = (
            self.data.dense().covariance if isinstance(self.data, Table) else self.data.covariance
        )
        if (
            np.linalg.eigvalsh(sample / np.sqrt(np.outer(self._variances, self._variances)))[0]
            < 1e-10
        ):
            raise ValueError("The test fails where a column is constant, or a sum of others")
        ratio = np.linalg.solve(self._covariance, sample)
        statistic = (n - 1 - (2 * d + 5) / 6 - 2 * k / 3) * (
            ratio.trace() - np.linalg.slogdet(ratio)[1] - d
        )
        return ChiSquare(float(statistic), dof, float(chdtrc(dof, max(statistic, 0))))

    def overview(self) -> str:
        table = self.rotate().loadings.assign(uniqueness=self.uniquenesses)
        text = table.to_string(max_rows=40, float_format="{:.3f}".format)
        return f"Varimax loadings, on the correlation scale\n{text}"
