"""Gaussian components and their conjugate prior, for four kinds of covariance.

    Σ_k ~ InverseWishart(ν, Ψ),    μ_k ~ Normal(m, Σ_k / κ)

Every kind is held as blocks on the diagonal of Σ_k, of shape (component, block, p, p). "full" and
"tied" have one block of p = D. "diagonal" and "spherical" have D blocks of p = 1, where the inverse
Wishart is an inverse gamma. "tied" repeats its block over the components, and "spherical" over the
features, so one formula serves all four.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln

from ppl_models.maths.linear import draw_bartlett, whiteners

KINDS = ("full", "tied", "diagonal", "spherical")
LOG_2PI = math.log(2 * math.pi)
VARIANCE_FLOOR = 1e-10
_MOST_DOF = 1e8  # a Student t with more is as good as Gaussian, and its formula loses digits


def block_size(kind: str, n_features: int) -> int:
    return n_features if kind in ("full", "tied") else 1


def outer_blocks(left: np.ndarray, right: np.ndarray, p: int) -> np.ndarray:
    """The blocks of each left_k right_kᵀ."""
    return left.reshape(len(left), -1, p, 1) * right.reshape(len(right), -1, 1, p)


def diagonal_blocks(values: np.ndarray, p: int) -> np.ndarray:
    """The blocks of diag(values)."""
    return values.reshape(-1, p, 1) * np.eye(p)


def to_matrices(blocks: np.ndarray) -> np.ndarray:
    """(..., block, p, p) as (..., D, D)."""
    n_blocks = blocks.shape[-3]
    return blocks[..., 0, :, :] if n_blocks == 1 else blocks[..., 0] * np.eye(n_blocks)


def to_blocks(matrices: np.ndarray, p: int) -> np.ndarray:
    """The reverse of `to_matrices`."""
    return (
        matrices[..., None, :, :] if p > 1 else np.einsum("...ii->...i", matrices)[..., None, None]
    )


def pooled(kind: str, counts: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts and scatter, added up over whatever shares a covariance."""
    if kind == "tied":
        return np.full_like(counts, counts.sum()), scatter.sum(axis=0) + np.zeros_like(scatter)
    if kind == "spherical":
        return counts * scatter.shape[1], scatter.sum(axis=1, keepdims=True) + np.zeros_like(
            scatter
        )
    return counts, scatter


class Moments(NamedTuple):
    """Each component's weighted count, mean, and scatter about that mean."""

    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray

    def scaled(self, factor: float) -> "Moments":
        return Moments(self.counts * factor, self.means, self.scatter * factor)

    def joined(self, other: "Moments") -> "Moments":
        counts, gap = self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1e-300)
        between = outer_blocks(gap * (share * self.counts)[:, None], gap, self.scatter.shape[-1])
        return Moments(
            counts, self.means + share[:, None] * gap, self.scatter + other.scatter + between
        )


class Components(NamedTuple):
    """What an E-step needs: log ρ_k(x) = offset_k - ½ |W_k (x - mean_k)|².

    With `dof`, each Gaussian becomes the Student t of that scale; or one t for each feature.
    """

    offsets: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    dof: np.ndarray = np.empty(0)
    by_feature: bool = False

    @classmethod
    def at(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Self:
        """ρ_k(x) = weight_k Normal(x | mean_k, covariance_k)."""
        inverse, log_determinants = whiteners(covariances)
        offsets = np.log(weights.clip(1e-300)) - log_determinants.sum(axis=1)
        return cls(offsets - means.shape[1] * LOG_2PI / 2, means, inverse)

    def expected_log(self, moments: Moments) -> float:
        """Σ_n Σ_k r_nk E[log ρ_k(x_n)], from the moments of r."""
        gap, p = moments.means - self.means, self.whiteners.shape[-1]
        about = moments.scatter + outer_blocks(gap * moments.counts[:, None], gap, p)
        return float(
            moments.counts @ self.offsets - np.sum(self.whiteners @ about * self.whiteners) / 2
        )


class NormalWishart(NamedTuple):
    """The prior, a posterior, or a variational factor, for all components."""

    kind: str
    means: np.ndarray  # m
    counts: np.ndarray  # κ
    dof: np.ndarray  # ν
    scale: np.ndarray  # Ψ

    def updated(self, moments: Moments) -> "NormalWishart":
        """The conjugate update."""
        joint = Moments(self.counts, self.means, np.zeros_like(self.scale)).joined(moments)
        counts, scatter = pooled(self.kind, moments.counts, joint.scatter)
        return NormalWishart(
            self.kind, joint.means, joint.counts, self.dof + counts, self.scale + scatter
        )

    def log_normaliser(self) -> float:
        """Up to a constant. N rows have the log evidence posterior's - prior's - N D log(π) / 2."""
        n_components, n_blocks, p, _ = self.scale.shape
        gammas = gammaln((self.dof[:, None] - np.arange(p)) / 2).sum() * n_blocks
        wishart = gammas - self.dof @ whiteners(self.scale)[1].sum(axis=1)
        repeats = {"tied": n_components, "spherical": n_blocks}.get(self.kind, 1)
        return float(wishart / repeats - n_blocks * p * np.log(self.counts).sum() / 2)

    def expected_components(self, log_weights: np.ndarray) -> Components:
        """log ρ_k(x) = log_weights_k + E[log Normal(x | μ_k, Σ_k)]."""
        _, n_blocks, p, _ = self.scale.shape
        inverse, log_determinants = whiteners(self.scale)
        digammas = digamma((self.dof[:, None] - np.arange(p)) / 2).sum(axis=1) * n_blocks
        offsets = (digammas - n_blocks * p * (math.log(math.pi) + 1 / self.counts)) / 2
        offsets += log_weights - log_determinants.sum(axis=1)
        return Components(offsets, self.means, inverse * np.sqrt(self.dof)[:, None, None, None])

    def units(self) -> np.ndarray:
        """A prior's scale for each feature, as a standard deviation."""
        return np.sqrt(np.einsum("bii->bi", self.scale[0])).ravel()

    def mean_covariances(self) -> np.ndarray:
        return self.scale / (self.dof - self.scale.shape[-1] - 1)[:, None, None, None]

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and covariance blocks, with leading axes of this shape."""
        n_components, n_blocks, p, _ = self.scale.shape
        own = slice(1 if self.kind == "tied" else None)
        scale = self.scale[own, : 1 if self.kind == "spherical" else None]
        bartlett = draw_bartlett(rng, self.dof[own, None] + np.zeros(shape + scale.shape[:2]), p)
        root = np.linalg.cholesky(scale) @ np.linalg.inv(bartlett).mT
        noise = root @ rng.standard_normal((*shape, n_components, n_blocks, p, 1))
        means = self.means + noise.reshape(*shape, n_components, -1) / np.sqrt(self.counts)[:, None]
        return means, root @ root.mT + np.zeros_like(self.scale)

    def predictive(self, weights: np.ndarray) -> Components:
        """ρ_k(x) = weight_k E[Normal(x | μ_k, Σ_k)], which is a Student t (Bishop, 2006, 10.81)."""
        dof = self.dof - self.scale.shape[-1] + 1
        blocks = self.scale * ((1 + 1 / self.counts) / dof)[:, None, None, None]
        gaussians = Components.at(weights, self.means, blocks)
        return gaussians._replace(dof=dof.clip(max=_MOST_DOF), by_feature=self.kind == "diagonal")


def log_overlaps(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """log ∫ sqrt(N_k N'_j) for each pair of components; each argument is (means, covariances)."""
    (means, blocks), (other_means, other_blocks) = first, second
    inverse, halfway = whiteners((blocks[:, None] + other_blocks) / 2)
    gaps = (means[:, None] - other_means).reshape(*inverse.shape[:-1], 1)
    ends = whiteners(blocks)[1].sum(axis=1)[:, None] + whiteners(other_blocks)[1].sum(axis=1)
    return ends / 2 - halfway.sum(axis=2) - np.square(inverse @ gaps).sum(axis=(2, 3, 4)) / 8


def draw_gaussians(
    rng: np.random.Generator, z: np.ndarray, means: np.ndarray, blocks: np.ndarray
) -> np.ndarray:
    """A row from each component in z."""
    rows, roots = means[z], np.linalg.cholesky(blocks)
    for k in np.unique(z):
        noise = rng.standard_normal((*roots.shape[1:3], np.sum(z == k)))
        rows[z == k] += (roots[k] @ noise).reshape(means.shape[1], -1).T
    return rows


def most_likely_blocks(
    kind: str, moments: Moments, variances: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The M-step's covariances, and whether any is at its floor.

    With columns scaled by `variances`, no eigenvalue may be below `VARIANCE_FLOOR`. Raising those
    that are is the exact maximum under that constraint.
    """
    p = moments.scatter.shape[-1]
    unit = np.sqrt(variances).reshape(-1, p, 1)
    counts, scatter = pooled(kind, moments.counts, moments.scatter)
    units = unit * unit.mT
    blocks = scatter / np.maximum(counts, 1e-300)[:, None, None, None]
    if np.isfinite(whiteners(blocks / units - VARIANCE_FLOOR * np.eye(p))[1]).all():
        return blocks, False
    values, vectors = np.linalg.eigh(blocks / units)
    return vectors * values.clip(VARIANCE_FLOOR)[..., None, :] @ vectors.mT * units, True


def given_blocks(prior: NormalWishart, covariances: np.ndarray) -> np.ndarray:
    """A user's starting covariances, as blocks of the prior's kind."""
    blocks = to_blocks(covariances, prior.scale.shape[-1])
    counts, blocks = pooled(prior.kind, np.ones(len(blocks)), blocks)
    if not np.isfinite(whiteners(blocks)[1]).all():
        raise ValueError("init needs positive-definite covariances")
    return blocks / counts[:, None, None, None]


def n_covariance_parameters(kind: str, n_components: int, n_features: int) -> int:
    each = {"diagonal": n_features, "spherical": 1}.get(kind, n_features * (n_features + 1) // 2)
    return each * (1 if kind == "tied" else n_components)


def as_matrices(parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With `covariances` in place of any `blocks`."""
    return {
        "covariances" if name == "blocks" else name: to_matrices(x) if name == "blocks" else x
        for name, x in parameters.items()
    }


def as_blocks(parameters: dict[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    """The reverse of `as_matrices`."""
    if "covariances" not in parameters:
        return parameters
    others = dict(parameters)
    matrices = others.pop("covariances")
    return others | {"blocks": to_blocks(matrices, block_size(kind, matrices.shape[-1]))}


def log_normal(values: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return -((values - means) ** 2 / variances + np.log(variances) + LOG_2PI) / 2
