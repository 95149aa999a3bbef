"""The Gaussian mixture.

    π ~ Dirichlet(concentration)                                 weights      (K,)
    for each component k:    Σ_k ~ InverseWishart(ν, Ψ)          covariances  (K, D, D)
                             μ_k ~ Normal(m, Σ_k / κ)            means        (K, D)
    for each row n:          z_n ~ Categorical(π)                assignments
                             x_n ~ Normal(μ_z_n, Σ_z_n)          rows

Pyro has no inverse Wishart, so the sites are Bartlett's: in units where Ψ = I and m = 0, the
precision is A Aᵀ, with A lower triangular, A_ii² ~ χ²(ν - i) and A_ij ~ Normal(0, 1). Those units
also make a learning rate mean the same for any data.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_models.checks import numbers, per_feature, real_number, set_fields, whole_number
from ppl_models.data.table import Table
from ppl_models.maths.normal_wishart import (
    KINDS,
    NormalWishart,
    block_size,
    diagonal_blocks,
    to_matrices,
)
from ppl_models.maths.random import draw_dirichlet
from ppl_models.simulation import Simulation

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class GaussianMixture:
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
        from pyro.distributions import Categorical, Chi2, Normal

        from ppl_models.maths.distributions import Dirichlet
        from ppl_models.programs import by_completeness, row_plate

        table = self.prepare(data)
        prior = self.resolve(table).prior()
        _, n_blocks, p, _ = prior.scale.shape
        dof = prior.dof[0] - np.tile(
            np.arange(p), 1 if self.covariance == "spherical" else n_blocks
        )

        concentration = torch.full((self.n_components,), self.concentration, dtype=torch.float64)
        sites = {"weights": pyro.sample("weights", Dirichlet(concentration))}
        components = pyro.plate("component", self.n_components, dim=-1)
        with self._covariance_plate(components):
            sites["bartlett_squares"] = pyro.sample(
                "bartlett_squares", Chi2(torch.tensor(dof)).to_event(1)
            )
            if p > 1:
                lower = Normal(torch.zeros(p * (p - 1) // 2, dtype=torch.float64), 1.0)
                sites["bartlett_lower"] = pyro.sample("bartlett_lower", lower.to_event(1))
        with components:
            root = self._bartlett(sites, table.n_features) * self.mean_count**0.5
            origin = torch.zeros(table.n_features, dtype=torch.float64)
            sites["standard_means"] = pyro.sample("standard_means", _normal(p)(origin, root))

        means, roots = self._components(sites, prior)
        if not marginal:
            parameters = self.parameters(sites, prior)
            with components:
                pyro.deterministic("means", parameters["means"], event_dim=1)
                pyro.deterministic("covariances", parameters["covariances"], event_dim=2)

        with row_plate("row", len(table), batch) as picked:
            rows = torch.tensor(table.values[picked.numpy()])
            if marginal:
                pyro.factor(
                    "rows",
                    by_completeness(
                        lambda x: _log_joints(x, sites, means, roots, p).logsumexp(-1), rows
                    ),
                )
                return
            assignments = pyro.sample("assignments", Categorical(logits=sites["weights"].log()))
            own = _pick(means, assignments, 1), _pick(roots, assignments, 2 if p > 1 else 1)
            pyro.sample("rows", _normal(p)(*own), obs=rows)

    def guide(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        """Independent Normals on the unconstrained parameters; given those, the exact p(z | x)."""
        import pyro
        import torch
        from pyro.distributions import Categorical

        from ppl_models.programs import row_plate, sample_normal, torch_seeded

        table = self.prepare(data)
        prior = self.resolve(table).prior()

        @cache
        def start() -> dict[str, np.ndarray]:
            """Means at random rows."""
            rows = table.values[torch_seeded().choice(len(table), self.n_components)]
            means = np.where(np.isnan(rows), prior.means, rows)
            return self.sites(
                np.full(self.n_components, 1 / self.n_components), means, prior.scale, prior
            )

        def sample(name: str) -> Tensor:
            return sample_normal(name, lambda: start()[name], self.support(name), event_dim=1)

        p = prior.scale.shape[-1]
        sites = {"weights": sample("weights")}
        components = pyro.plate("component", self.n_components, dim=-1)
        with self._covariance_plate(components):
            sites |= {
                name: sample(name) for name in ["bartlett_squares", "bartlett_lower"][: 1 + (p > 1)]
            }
        with components:
            sites["standard_means"] = sample("standard_means")
        with row_plate("row", len(table), batch) as picked:
            if not marginal:
                rows = torch.tensor(table.values[picked.numpy()])
                logits = _log_joints(rows, sites, *self._components(sites, prior), p)
                pyro.sample("assignments", Categorical(logits=logits))

    def simulate(
        self, n_rows: int = 100, n_features: int | None = None, *, seed: int | None = None
    ) -> Simulation:
        """Draw an array of rows. Unset priors are those for data of mean 0 and variance 1."""
        if n_features is None:
            n_features = next((len(x) for x in (self.mean, self.scale) if isinstance(x, tuple)), 2)
        moments = np.zeros(whole_number("n_features", n_features)), np.ones(n_features)
        rng = np.random.default_rng(seed)
        weights = draw_dirichlet(rng, np.full(self.n_components, self.concentration))
        means, blocks = self._with_defaults(*moments).prior().draw(rng)
        rows, assignments = draw_rows(rng, whole_number("n_rows", n_rows), weights, means, blocks)
        truth = {"weights": weights, "means": means, "covariances": to_matrices(blocks)}
        return Simulation(rows, truth | {"assignments": assignments})

    def prepare(self, data: Any) -> Table:
        """The data as the checked container that engines take."""
        return Table.of(data).dense()

    def resolve(self, data: Any) -> GaussianMixture:
        """A copy with every default made explicit for this data."""
        table = self.prepare(data)
        if self.mean is None or self.scale is None:
            return self._with_defaults(*table.moments)
        return self._with_defaults(np.zeros(table.n_features), np.ones(table.n_features))

    def prior(self) -> NormalWishart:
        """The components' prior, of a resolved model."""
        mean, scale, ones = np.array(self.mean), np.array(self.scale), np.ones(self.n_components)
        if self.covariance == "spherical":
            scale = np.full_like(scale, scale.mean())
        p = block_size(self.covariance, len(mean))
        blocks = ones[:, None, None, None] * diagonal_blocks(scale, p)
        dof = ones * ((self.dof or 0) - len(mean) + p)
        return NormalWishart(
            self.covariance, np.outer(ones, mean), ones * self.mean_count, dof, blocks
        )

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

    def sites(
        self, weights: np.ndarray, means: np.ndarray, blocks: np.ndarray, prior: NormalWishart
    ) -> dict[str, np.ndarray]:
        """The values of the Pyro sites at these parameters."""
        unit, p = prior.units(), blocks.shape[-1]
        standard = blocks / (unit.reshape(-1, p, 1) * unit.reshape(-1, 1, p))
        bartlett = np.linalg.cholesky(np.linalg.inv(standard))
        squares = np.einsum("...ii->...i", bartlett).reshape(len(means), -1) ** 2
        own = 0 if self.covariance == "tied" else slice(None)
        sites = {"weights": weights, "standard_means": (means - prior.means) / unit}
        sites["bartlett_squares"] = squares[own, : 1 if self.covariance == "spherical" else None]
        if p > 1:
            sites["bartlett_lower"] = bartlett[:, 0][:, *np.tril_indices(p, -1)][own]
        return sites

    def parameters(self, sites: dict[str, Tensor], prior: NormalWishart) -> dict[str, Tensor]:
        """The reverse of `sites`, with covariances as matrices."""
        means, roots = self._components(sites, prior)
        full = prior.scale.shape[-1] > 1
        covariances = roots.cholesky_inverse() if full else roots.pow(-2).diag_embed()
        return {"weights": sites["weights"], "means": means, "covariances": covariances}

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

    def _with_defaults(self, mean: np.ndarray, variance: np.ndarray) -> GaussianMixture:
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

    def _covariance_plate(self, components: Any) -> Any:
        return nullcontext() if self.covariance == "tied" else components

    def _bartlett(self, sites: dict[str, Tensor], n_features: int) -> Tensor:
        """A, or its diagonal if that is all there is."""
        import torch

        diagonal = sites["bartlett_squares"].sqrt()
        if "bartlett_lower" not in sites:
            return diagonal.expand(*diagonal.shape[:-1], n_features)
        rows, columns = torch.tril_indices(n_features, n_features, -1)
        lower = diagonal.new_zeros(*diagonal.shape, n_features)
        lower[..., rows, columns] = sites["bartlett_lower"]
        return lower + diagonal.diag_embed()

    def _components(self, sites: dict[str, Tensor], prior: NormalWishart) -> tuple[Tensor, Tensor]:
        """Means, and the roots of the precisions, in the data's units."""
        import torch

        unit = torch.tensor(prior.units())
        means = torch.tensor(prior.means) + unit * sites["standard_means"]
        bartlett = self._bartlett(sites, len(unit))
        if "bartlett_lower" not in sites:
            return means, (bartlett / unit).expand(means.shape)
        return means, (bartlett / unit[:, None]).expand(*means.shape, -1)


def draw_rows(
    rng: np.random.Generator,
    n_rows: int,
    weights: np.ndarray,
    means: np.ndarray,
    blocks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their assignments, given the parameters."""
    assignments = rng.choice(len(weights), n_rows, p=weights)
    rows, roots = means[assignments], np.linalg.cholesky(blocks)
    for k in np.unique(assignments):
        noise = rng.standard_normal((*roots.shape[1:3], np.sum(assignments == k)))
        rows[assignments == k] += (roots[k] @ noise).reshape(means.shape[1], -1).T
    return rows, assignments


def _normal(p: int) -> Any:
    from ppl_models.maths.gaussians import DiagonalNormal, FullNormal

    return FullNormal if p > 1 else DiagonalNormal


def _log_joints(
    rows: Tensor, sites: dict[str, Tensor], means: Tensor, roots: Tensor, p: int
) -> Tensor:
    """log π_k Normal(x_n | μ_k, Σ_k), of shape (..., row, component)."""
    components = _normal(p)(means.unsqueeze(-3), roots.unsqueeze(-4 if p > 1 else -3))
    return sites["weights"].log() + components.log_prob(rows[:, None])


def _pick(values: Tensor, assignments: Tensor, event_dim: int) -> Tensor:
    """Each row's own component."""
    from pyro.ops.indexing import Vindex

    return Vindex(values.unsqueeze(-event_dim - 2))[..., assignments, *[slice(None)] * event_dim]
