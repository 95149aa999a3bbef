"""Collapsed Gibbs sampling for the Gaussian mixture, with split-merge moves.

Target: p(z | x), with π, μ and Σ integrated out. A sweep takes each row out and draws

    p(z_n = k | the rest) ∝ (n_k + concentration) · p(x_n | the other rows of k)

Single rows cannot carry a chain between modes. So every few sweeps, two or three components are
emptied, and their rows are dealt out again one by one in random order, each from its conditional
given those dealt so far (sequential allocation; Dahl, 2003). That can merge two of them and split
another in one move. Metropolis-Hastings accepts it by the ratio of the products of normalisers.

Each sweep ends with a draw of the parameters given z. Missing cells are then redrawn given those.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from inference.gibbs.gmm_clusters import (
    Clusters,
    Constants,
    allocate,
    rebuild,
    redraw_incomplete,
    sweep,
)
from inference.starts.gmm import MixtureProblem, Parameters
from inference.vem.gmm import collapsed_log_joint
from ppl_models.data.table import Table
from ppl_models.gmm import GaussianMixture
from ppl_models.maths.gaussian_blocks import for_kernels, precisions_of
from ppl_models.maths.gaussian_gaps import Conditionals
from ppl_models.maths.normal_wishart import Components, NormalWishart, as_blocks, as_matrices
from ppl_models.maths.random import draw_dirichlet, draw_from_rows, draw_key

_SPLIT_MERGE_EVERY = 10


@dataclass
class State:
    rows: np.ndarray  # in standard units, with the missing cells drawn
    z: np.ndarray
    clusters: Clusters
    draw: Parameters  # in the data's units
    sweeps: int = 0


class CollapsedGibbs(MixtureProblem):
    @staticmethod
    def defaults(model: GaussianMixture, table: Table) -> dict[str, Any]:
        return {"warmup": 200, "draws": int(np.clip(1e6 / len(table), 500, 2000))}

    def __post_init__(self) -> None:
        super().__post_init__()
        prior = self.prior
        self.unit = prior.units().reshape(-1, prior.scale.shape[-1], 1)
        self.standard = prior._replace(
            means=np.zeros_like(prior.means), scale=prior.scale / (self.unit * self.unit.mT)
        )
        self.values = np.ascontiguousarray((self.data.values - prior.means[0]) / self.unit.ravel())
        self.places = np.flatnonzero(np.isnan(self.values).any(axis=1))
        self.gappy, self.every = self.values[self.places], np.arange(self.n_components)
        self.constants = Constants.of(prior, self.model.concentration, len(self.values))
        self.log_jacobian = -len(self.values) * np.log(self.unit).sum()

    def init(self, rng: np.random.Generator) -> State:
        return self.state_at(self.start(rng), rng)

    def state_at(self, parameters: Parameters, rng: np.random.Generator) -> State:
        """The state with z and the missing cells drawn given these parameters."""
        r = self.rows.posterior(Components.at(*parameters), self.workers).responsibilities
        (n_components, n_features), p = self.prior.means.shape, self.prior.scale.shape[-1]
        clusters = Clusters(
            np.zeros(n_components, np.int64),
            np.zeros(n_components, np.int64),
            np.zeros((n_components, n_features)),
            np.zeros((n_components, n_features, p)),
            *(np.zeros(size) for size in (n_components, n_features, n_components)),
        )
        rows = self.values.copy() if len(self.places) else self.values
        state = State(
            rows, draw_from_rows(rng, r, np.arange(len(r))).astype(np.int64), clusters, parameters
        )
        means = (parameters.means - self.prior.means) / self.unit.ravel()
        self._redraw_missing(
            state,
            Parameters(parameters.weights, means, parameters.blocks / (self.unit * self.unit.mT)),
            rng,
        )
        rebuild(state.rows, state.z, clusters, self.constants)
        return state

    def state_given(self, parameters: dict[str, np.ndarray], rng: np.random.Generator) -> State:
        own = as_blocks(parameters, self.model.covariance)
        state = self.state_at(Parameters(own["weights"], own["means"], own["blocks"]), rng)
        state.sweeps = int(rng.integers(_SPLIT_MERGE_EVERY))
        return state

    def collapsed_state(self, state: State, z: np.ndarray, rng: np.random.Generator) -> State:
        """The state with these assignments, and parameters drawn given them."""
        if len(self.places):
            raise ValueError("With missing cells, a sweep must draw the parameters too")
        if z.dtype.kind not in "iu" or z.min() < 0 or z.max() >= self.n_components:
            raise ValueError(f"Assignments must be integers from 0 to {self.n_components - 1}")
        state.z[:] = z
        rebuild(state.rows, state.z, state.clusters, self.constants)
        self._draw_parameters(state, rng)
        return state

    def parameters_of(self, state: State, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return as_matrices(state.draw._asdict()) | {"assignments": state.z}

    def step(self, state: State, rng: np.random.Generator) -> float:
        sweep(state.rows, state.z, self.every, state.clusters, self.constants, draw_key(rng))
        state.sweeps += 1
        if state.sweeps % _SPLIT_MERGE_EVERY == 0:
            self.split_merge(state, rng)
        return self._draw_parameters(state, rng)

    def _draw_parameters(self, state: State, rng: np.random.Generator) -> float:
        """And then the missing cells. Returns the log joint of the assignments."""
        posterior = self.conditional(state.clusters)
        sizes = state.clusters.sizes.astype(np.float64)
        draw = Parameters(
            draw_dirichlet(rng, self.model.concentration + sizes), *posterior.draw(rng)
        )
        means = self.prior.means + self.unit.ravel() * draw.means
        state.draw = Parameters(draw.weights, means, draw.blocks * self.unit * self.unit.mT)
        log_joint = self.log_joint(sizes, posterior)
        if len(self.places):
            self._redraw_missing(state, draw, rng)
            rebuild(state.rows, state.z, state.clusters, self.constants)
        return log_joint

    def log_joint(self, sizes: np.ndarray, posterior: NormalWishart) -> float:
        return (
            collapsed_log_joint(self.model.concentration, sizes, self.standard, posterior)
            + self.log_jacobian
        )

    def split_merge(self, state: State, rng: np.random.Generator) -> None:
        """It rebuilds the clusters too, which clears the rounding of the rank-one updates."""
        chosen = rng.permutation(self.n_components)[: rng.integers(2, 4)]
        inside = np.isin(self.every, chosen)[state.z]
        order, proposal = rng.permutation(np.flatnonzero(inside)), state.z.copy()
        arguments = state.clusters, self.constants

        def deal(z: np.ndarray, draw: bool) -> float:
            rebuild(state.rows, np.where(inside, -1, state.z), *arguments)
            return allocate(state.rows, order, z, draw, chosen, *arguments, draw_key(rng))

        current = deal(state.z, draw=False)
        if -rng.exponential() < deal(proposal, draw=True) - current:
            state.z = proposal
        else:
            rebuild(state.rows, state.z, *arguments)

    def conditional(self, clusters: Clusters) -> NormalWishart:
        """p(μ, Σ | z, x)."""
        prior, own = self.standard, self.every * (not self.constants.tied)
        roots = clusters.roots[own].reshape(prior.scale.shape)
        dof = prior.dof + clusters.pools[own] * (
            prior.scale.shape[1] if self.constants.spherical else 1
        )
        return NormalWishart(
            prior.kind, clusters.means, prior.counts + clusters.sizes, dof, roots @ roots.mT
        )

    def _redraw_missing(self, state: State, standard: Parameters, rng: np.random.Generator) -> None:
        components = Components.at(*standard)
        flat, noise = for_kernels(components), rng.standard_normal(self.gappy.shape)
        tools = precisions_of(components), Conditionals.room_for(flat), noise, draw_key(rng)
        redraw_incomplete(self.gappy, self.places, flat, *tools, state.rows, state.z)
