"""The Gaussian mixture.

    π ~ Dirichlet(concentration)                                 weights      (K,)
    for each component k:    Σ_k ~ InverseWishart(ν, Ψ)          covariances  (K, D, D)
                             μ_k ~ Normal(m, Σ_k / κ)            means        (K, D)
    for each row n:          z_n ~ Categorical(π)                assignments
                             x_n ~ Normal(μ_z_n, Σ_z_n)          rows

`gaussian_sites` has the Pyro sites of the components.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_models.base import Model
from ppl_models.checks import numbers, per_feature, real_number, set_fields, whole_number
from ppl_models.data.table import Table
from ppl_models.maths.mixture_step import MixtureRows
from ppl_models.maths.normal_wishart import (
    KINDS,
    Components,
    NormalWishart,
    as_blocks,
    block_size,
    diagonal_blocks,
    draw_gaussians,
    to_matrices,
)
from ppl_models.maths.random import draw_dirichlet
from ppl_models.maths.workers import Workers
from ppl_models.simulation import Simulation

if TYPE_CHECKING:
    from torch import Tensor

    from ppl_models.gaussian_sites import GaussianSites


@dataclass(frozen=True)
class GaussianMixture(Model):
    """Each row comes from one of several Gaussians. NaN is a missing cell.

    covariance: "full"; "tied", one for all components; "diagonal"; or "spherical".
    concentration: prior count of each component. A small one empties those not needed.
    mean: m, a number or one for each feature. Default: the data's means.
    mean_count: κ, the number of rows that m is worth.
    dof: ν, above D + 1 so that Σ has a mean. Default D + 2, which makes that mean Ψ. A diagonal or
        spherical variance has the marginal of the inverse Wishart, with ν - D + 1.
    scale: the diagonal of Ψ. Default: the data's variances over K^(2/D), and 1 for a constant
        column. A spherical covariance uses their mean.
    """

    n_components: int
    covariance: str = "full"
    _: KW_ONLY
    concentration: float = 1.0
    mean: float | Sequence[float] | None = None
    mean_count: float = 0.01
    dof: float | None = None
    scale: float | Sequence[float] | None = None

    def model(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        """The Pyro model. `marginal` sums the assignments out; `batch` picks rows of the data."""
        import pyro
        import torch
        from pyro.distributions import Categorical

        from ppl_models.maths.distributions import Dirichlet
        from ppl_models.programs import row_plate

        table = self.prepare(data)
        gaussians = self.resolve(table).gaussians()

        concentration = torch.full((self.n_components,), self.concentration, dtype=torch.float64)
        log_weights = pyro.sample("weights", Dirichlet(concentration)).log()
        components = pyro.plate("component", self.n_components, dim=-1)
        sites = gaussians.sample_prior(components)
        if not marginal:
            with components:
                for event_dim, (name, value) in enumerate(gaussians.parameters(sites).items(), 1):
                    pyro.deterministic(name, value, event_dim)

        with row_plate("row", len(table), batch) as picked:
            rows = torch.tensor(table.values[picked.numpy(force=True)])
            if marginal:
                pyro.factor(
                    "rows", (log_weights + gaussians.log_densities(sites, rows)).logsumexp(-1)
                )
                return
            assignments = pyro.sample("assignments", Categorical(logits=log_weights))
            pyro.sample("rows", gaussians.distribution(sites, assignments), obs=rows)

    def guide(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        """Independent Normals on the unconstrained parameters; given those, the exact p(z | x)."""
        import pyro
        import torch
        from pyro.distributions import Categorical

        from ppl_models.programs import row_plate, sample_normal, torch_seeded

        table = self.prepare(data)
        gaussians = self.resolve(table).gaussians()

        @cache
        def start() -> dict[str, np.ndarray]:
            """Means at random rows."""
            rows = table.values[torch_seeded().choice(len(table), self.n_components)]
            means = np.where(np.isnan(rows), gaussians.prior.means, rows)
            weights = np.full(self.n_components, 1 / self.n_components)
            return {"weights": weights} | gaussians.sites(means, gaussians.prior.scale)

        def sample(name: str) -> Tensor:
            return sample_normal(name, lambda: start()[name], self.support(name), event_dim=1)

        log_weights = sample("weights").log()
        sites = gaussians.sample_guide(pyro.plate("component", self.n_components, dim=-1), sample)
        with row_plate("row", len(table), batch) as picked:
            if not marginal:
                rows = torch.tensor(table.values[picked.numpy(force=True)])
                logits = log_weights + gaussians.log_densities(sites, rows)
                pyro.sample("assignments", Categorical(logits=logits))

    def simulate(
        self, n_rows: int = 100, n_features: int | None = None, *, seed: int | None = None
    ) -> Simulation:
        """Draw an array of rows. Unset priors are those for data of mean 0 and variance 1."""
        if n_features is None:
            n_features = next((len(x) for x in (self.mean, self.scale) if isinstance(x, tuple)), 2)
        moments = np.zeros(whole_number("n_features", n_features)), np.ones(n_features)
        model, rng = self.with_moments(*moments), np.random.default_rng(seed)
        truth = model.draw_parameters(None, rng)
        rows, truth["assignments"] = self.draw_rows(truth, whole_number("n_rows", n_rows), rng)
        return Simulation(rows, truth, model)

    def tiny(self) -> Simulation:
        return self.simulate(8, seed=0)

    def draw_parameters(self, data: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = draw_dirichlet(rng, np.full(self.n_components, self.concentration))
        means, blocks = self.prior().draw(rng)
        return {"weights": weights, "means": means, "covariances": to_matrices(blocks)}

    def draw_rows(
        self, parameters: dict[str, np.ndarray], n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their assignments."""
        own = as_blocks(parameters, self.covariance)
        assignments = rng.choice(self.n_components, n_rows, p=own["weights"])
        return draw_gaussians(rng, assignments, own["means"], own["blocks"]), assignments

    def replicate(
        self, parameters: dict[str, np.ndarray], data: Table, rng: np.random.Generator
    ) -> Table:
        return data.with_values(self.draw_rows(parameters, len(data), rng)[0])

    def log_likelihood(self, parameters: dict[str, np.ndarray], data: Table) -> float:
        own = as_blocks(parameters, self.covariance)
        components = Components.at(own["weights"], own["means"], own["blocks"])
        return MixtureRows(data.values, data.row_weights).e_step(components, Workers(1))[1]

    def invariants(self, parameters: dict[str, np.ndarray], data: Table) -> dict[str, float]:
        weights, means = parameters["weights"], parameters["means"]
        return {
            "largest_weight": weights.max(),
            "overall_mean": weights @ means[:, 0],
            "lowest_mean": means[:, -1].min(),
            "log_volume": weights @ np.linalg.slogdet(parameters["covariances"])[1],
        }

    def prepare(self, data: Any) -> Table:
        return Table.of(data).dense()

    def memory(self, data: Table) -> float:
        block = data.n_features if self.covariance in ("full", "tied") else 1
        return 48.0 * self.n_components * data.n_features * block

    def resolve(self, data: Any) -> GaussianMixture:
        table = self.prepare(data)
        if self.mean is None or self.scale is None:
            return self.with_moments(*table.usual_moments)
        return self.with_moments(np.zeros(table.n_features), np.ones(table.n_features))

    def prior(self) -> NormalWishart:
        """The components' prior, of a resolved model."""
        mean = np.array(self.mean)
        scale = np.array(self.scale)
        ones = np.ones(self.n_components)
        if self.covariance == "spherical":
            scale = np.full_like(scale, scale.mean())
        p = block_size(self.covariance, len(mean))
        blocks = ones[:, None, None, None] * diagonal_blocks(scale, p)
        dof = ones * ((self.dof or 0) - len(mean) + p)
        return NormalWishart(
            self.covariance, np.outer(ones, mean), ones * self.mean_count, dof, blocks
        )

    def floor_units(self, table: Table) -> np.ndarray:
        """The variances behind EM's floor. A full matrix's rounding follows its outliers."""
        is_full = block_size(self.covariance, table.n_features) > 1
        return self.unit_variances((table.moments if is_full else table.usual_moments)[1])

    def unit_variances(self, variances: np.ndarray) -> np.ndarray:
        """The data's variances as the model's units: common if spherical, and 1 in place of 0."""
        if self.covariance == "spherical":
            variances = np.full_like(variances, variances.mean())
        return np.where(variances > 0, variances, 1)

    @staticmethod
    def support(site: str) -> Any:
        from torch.distributions import constraints

        special = {"weights": constraints.simplex, "bartlett_squares": constraints.positive}
        return special.get(site, constraints.real)

    def gaussians(self) -> GaussianSites:
        """The components' Pyro sites, of a resolved model."""
        from ppl_models.gaussian_sites import GaussianSites

        return GaussianSites(self.prior())

    def __post_init__(self) -> None:
        covariance = "diagonal" if self.covariance == "diag" else self.covariance
        if covariance not in KINDS:
            raise ValueError(f"covariance must be one of {', '.join(KINDS)}, not {covariance!r}")
        set_fields(
            self,
            n_components=whole_number("n_components", self.n_components, 1, 10_000),
            covariance=covariance,
            concentration=real_number("concentration", self.concentration, 1e-10),
            mean=numbers("mean", self.mean, -np.inf),
            mean_count=real_number("mean_count", self.mean_count, 1e-10),
            dof=None if self.dof is None else real_number("dof", self.dof),
            scale=numbers("scale", self.scale, 1e-300),
        )

    def with_moments(self, mean: np.ndarray, variance: np.ndarray) -> GaussianMixture:
        """`resolve`, for data with these means and variances."""
        n_features = len(mean)
        scale = self.unit_variances(variance) / self.n_components ** (2 / n_features)
        return replace(
            self,
            mean=per_feature("mean", self.mean, mean),
            scale=per_feature("scale", self.scale, scale),
            dof=n_features + 2
            if self.dof is None
            else real_number("dof", self.dof, n_features + 1.001),
        )
