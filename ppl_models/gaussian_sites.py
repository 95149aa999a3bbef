"""Gaussian components as Pyro sites, for the mixture and the HMM.

Pyro has no inverse Wishart, so the sites are Bartlett's: in units where Ψ = I and m = 0, the
precision is A Aᵀ, with A lower triangular, A_ii² ~ χ²(ν - i) and A_ij ~ Normal(0, 1). Those units
also make a learning rate mean the same for any data.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import Chi2, Normal
from torch import Tensor

from ppl_models.maths.gaussians import DiagonalNormal, FullNormal
from ppl_models.maths.normal_wishart import NormalWishart
from ppl_models.programs import by_completeness, pick

Sites = dict[str, Tensor]


class GaussianSites:
    def __init__(self, prior: NormalWishart) -> None:
        self.prior, self.n_features = prior, prior.means.shape[1]
        self.is_full = prior.scale.shape[-1] > 1
        self.normal = FullNormal if self.is_full else DiagonalNormal

    def sample_prior(self, plate: Any) -> Sites:
        """`plate` runs over the components."""
        _, n_blocks, p, _ = self.prior.scale.shape
        repeats = 1 if self.prior.kind == "spherical" else n_blocks
        dof = torch.tensor(self.prior.dof[0] - np.tile(np.arange(p), repeats))
        with self._covariance_plate(plate):
            sites = {"bartlett_squares": pyro.sample("bartlett_squares", Chi2(dof).to_event(1))}
            if self.is_full:
                lower = Normal(dof.new_zeros(p * (p - 1) // 2), 1.0)
                sites["bartlett_lower"] = pyro.sample("bartlett_lower", lower.to_event(1))
        with plate:
            root = self._bartlett(sites) * self.prior.counts[0] ** 0.5
            means = self.normal(dof.new_zeros(self.n_features), root)
            return sites | {"standard_means": pyro.sample("standard_means", means)}

    def sample_guide(self, plate: Any, sample: Callable[[str], Tensor]) -> Sites:
        with self._covariance_plate(plate):
            names = ["bartlett_squares", "bartlett_lower"][: 1 + self.is_full]
            sites = {name: sample(name) for name in names}
        with plate:
            return sites | {"standard_means": sample("standard_means")}

    def sites(self, means: np.ndarray, blocks: np.ndarray) -> dict[str, np.ndarray]:
        """The values of the sites at these parameters."""
        kind, unit, p = self.prior.kind, self.prior.units(), blocks.shape[-1]
        standard = blocks / (unit.reshape(-1, p, 1) * unit.reshape(-1, 1, p))
        bartlett = np.linalg.cholesky(np.linalg.inv(standard))
        squares = np.einsum("...ii->...i", bartlett).reshape(len(means), -1) ** 2
        own = 0 if kind == "tied" else slice(None)
        sites = {"standard_means": (means - self.prior.means) / unit}
        sites["bartlett_squares"] = squares[own, : 1 if kind == "spherical" else None]
        if self.is_full:
            sites["bartlett_lower"] = bartlett[:, 0][:, *np.tril_indices(p, -1)][own]
        return sites

    def parameters(self, sites: Sites) -> Sites:
        """The reverse of `sites`, with covariances as matrices."""
        means, roots = self._components(sites)
        covariances = roots.cholesky_inverse() if self.is_full else roots.pow(-2).diag_embed()
        return {"means": means, "covariances": covariances}

    def log_densities(self, sites: Sites, rows: Tensor) -> Tensor:
        """Of shape (..., row, component)."""
        means, roots = self._components(sites)
        every = self.normal(means.unsqueeze(-2), roots.unsqueeze(-2 - self.is_full))
        return by_completeness(every.log_prob, rows).mT

    def distribution(self, sites: Sites, z: Tensor) -> Any:
        """Of each row, given its component."""
        means, roots = self._components(sites)
        return self.normal(pick(means, z, 1), pick(roots, z, 1 + self.is_full))

    def _covariance_plate(self, plate: Any) -> Any:
        return nullcontext() if self.prior.kind == "tied" else plate

    def _bartlett(self, sites: Sites) -> Tensor:
        """A, or its diagonal if that is all there is."""
        diagonal = sites["bartlett_squares"].sqrt()
        if not self.is_full:
            return diagonal.expand(*diagonal.shape[:-1], self.n_features)
        rows, columns = torch.tril_indices(self.n_features, self.n_features, -1)
        places = torch.full((self.n_features, self.n_features), -1)  # that is, the padding
        places[rows, columns] = torch.arange(len(rows))
        lower = torch.nn.functional.pad(sites["bartlett_lower"], (0, 1))[..., places]
        return lower + diagonal.diag_embed()

    def _components(self, sites: Sites) -> tuple[Tensor, Tensor]:
        """Means, and the roots of the precisions, in the data's units."""
        unit, bartlett = torch.tensor(self.prior.units()), self._bartlett(sites)
        means = torch.tensor(self.prior.means) + unit * sites["standard_means"]
        if not self.is_full:
            return means, (bartlett / unit).expand(means.shape)
        return means, (bartlett / unit[:, None]).expand(*means.shape, -1)
