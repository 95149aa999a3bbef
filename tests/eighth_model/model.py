"""A mixture of Poissons.

π ~ Dirichlet(1)                                  weights
for each component k:    λ_k ~ Gamma(2, 2 / mean)   rates
for each row n:          z_n ~ Categorical(π),  x_n ~ Poisson(λ_z_n)
"""

from dataclasses import dataclass, replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import special, stats

from ppl_models import Model
from ppl_models.data.table import Table
from ppl_models.programs import row_plate, sample_normal
from ppl_models.simulation import Simulation

SHAPE = 2.0


@dataclass(frozen=True)
class PoissonMixture(Model):
    n_components: int
    mean: float | None = None

    def model(self, data, marginal=False, batch=None):
        table, ones = self.prepare(data), torch.ones(self.n_components, dtype=torch.float64)
        weights = pyro.sample("weights", dist.Dirichlet(ones))
        prior = dist.Gamma(SHAPE * ones, SHAPE / self.resolve(table).mean)
        rates = pyro.sample("rates", prior.to_event(1))
        with row_plate("row", len(table), batch) as picked:
            x = torch.tensor(table.values[picked.numpy()])
            if marginal:
                pyro.factor("rows", (weights.log() + dist.Poisson(rates).log_prob(x)).logsumexp(-1))
            else:
                z = pyro.sample("assignments", dist.Categorical(weights))
                pyro.sample("rows", dist.Poisson(rates[z]), obs=x[:, 0])

    def guide(self, data, marginal=False, batch=None):
        """For the marginal model."""
        even = np.full(self.n_components, 1 / self.n_components)
        sample_normal("weights", lambda: even, self.support("weights"), 1)
        sample_normal("rates", lambda: even.cumsum(), self.support("rates"), 1)

    @staticmethod
    def support(site):
        return dist.constraints.simplex if site == "weights" else dist.constraints.positive

    def prepare(self, data):
        return Table.of(data)

    def resolve(self, data):
        return replace(self, mean=self.mean or float(self.prepare(data).values.mean()))

    def memory(self, data):
        return 8.0 * len(data) * self.n_components

    def simulate(self, n_rows=100, *, seed=None):
        model, rng = replace(self, mean=self.mean or 10.0), np.random.default_rng(seed)
        truth = model.draw_parameters(None, rng)
        return Simulation(self.draw_rows(truth, n_rows, rng)[0], truth, model)

    def tiny(self):
        return self.simulate(8, seed=0)

    def draw_parameters(self, data, rng):
        return {
            "weights": rng.dirichlet(np.ones(self.n_components)),
            "rates": rng.gamma(SHAPE, self.mean / SHAPE, self.n_components),
        }

    def draw_rows(self, parameters, n_rows, rng):
        z = rng.choice(self.n_components, n_rows, p=parameters["weights"])
        return rng.poisson(parameters["rates"][z, None]), z

    def replicate(self, parameters, data, rng):
        return data.with_values(self.draw_rows(parameters, len(data), rng)[0])

    def log_likelihood(self, parameters, data):
        return row_posterior(parameters, data.values)[0].sum()

    def invariants(self, parameters, data):
        weights, rates = parameters["weights"], parameters["rates"]
        return {"overall_mean": weights @ rates, "lowest_rate": rates.min()}


def row_posterior(parameters, x):
    """Each row's log density, and its probability of each component."""
    joint = np.log(parameters["weights"]) + stats.poisson.logpmf(x, parameters["rates"])
    return special.logsumexp(joint, axis=1), special.softmax(joint, axis=1)
