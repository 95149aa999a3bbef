"""A Pyro model and guide of the user's own, in the form that the engines and the checks take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.ops.contract import einsum
from pyro.poutine.util import prune_subsample_sites

from ppl_models.data.tensors import Tensors
from ppl_models.isolation import isolated_pyro
from ppl_models.simulation import Simulation
from ppl_models.sites import Sites, sites_of

_MOST_INVARIANTS = 20


@dataclass(frozen=True)
class PyroModel:
    """`program(data)` is any Pyro model, and `guide(data)` its guide. The guide may be one of
    Pyro's autoguides, or its class; by default it is `AutoNormal`.

    `data` is a tensor or a dict of tensors, with rows first. To simulate, an observed site's value
    goes in place of the tensor that it observed.
    """

    program: Callable[[Any], Any]
    guide: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.program) or not (self.guide is None or callable(self.guide)):
            raise TypeError(
                "PyroModel takes a Pyro model, and perhaps a guide: functions of the data"
            )

    def model(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        self.program(self.prepare(data).value)

    def prepare(self, data: Any) -> Tensors:
        return Tensors.of(data)

    def memory(self, data: Tensors) -> float:
        return 0  # unknown

    def resolve(self, data: Any) -> "PyroModel":
        return self

    def simulate(self, like: Any, *, seed: int | None = None) -> Simulation:
        """Draw data with the shape, and any covariates, of `like`."""
        like, rng = self.prepare(like), np.random.default_rng(seed)
        truth = self.draw_parameters(like, rng)
        return Simulation(self.replicate(truth, like, rng).value, truth, self)

    def draw_parameters(self, data: Tensors, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.values_in(self._trace(data, {}, rng, simulating=True), data)

    def replicate(
        self, parameters: dict[str, np.ndarray], data: Tensors, rng: np.random.Generator
    ) -> Tensors:
        sites = self.sites(data)
        if loose := set(sites.observed) - set(sites.keys):
            raise ValueError(
                f"To simulate, the site {min(loose)!r} must observe a whole entry of the data, and "
                "draw one of that shape. Pass the data as a dict, and put the site in a plate"
            )
        nodes = self._trace(data, parameters, rng, simulating=True).nodes
        drawn = {
            key: nodes[name]["value"].to(data.arrays[key].dtype) for name, key in sites.keys.items()
        }
        replica = Tensors(data.arrays | drawn)
        replica.cache.update(data.cache)
        return replica

    def log_likelihoods(
        self,
        parameters: dict[str, np.ndarray],
        data: Tensors,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """By row. Discrete sites with no value are summed out, and others are drawn."""
        sites, n = self.sites(data), len(data)
        summed = [name for name in sites.discrete if name not in parameters]
        trace = prune_subsample_sites(
            self._trace(data, parameters, rng or np.random.default_rng(0), summing=bool(summed))
        )
        with torch.no_grad(), pyro.validation_enabled(False):
            trace.compute_log_prob()
        if summed:
            trace.pack_tensors()
            terms = [trace.nodes[name]["packed"]["log_prob"] for name in (*sites.observed, *summed)]
            by_row = sites.by_row
            equation = ",".join(x._pyro_dims for x in terms) + "->"
            equation += trace.plate_to_symbol[sites.row_plate] if by_row else ""
            options = {"plates": "".join(trace.plate_to_symbol.values()), "modulo_total": True}
            (total,) = einsum(equation, *terms, backend="pyro.ops.einsum.torch_log", **options)
            return total.double().numpy(force=True) if by_row else np.full(n, float(total) / n)
        total = np.zeros(n)
        for site in (trace.nodes[name] for name in sites.observed):
            plates = (f for f in site["cond_indep_stack"] if f.vectorized)
            rows = next((f.dim for f in plates if f.name == sites.row_plate), 0)
            own = np.moveaxis(np.atleast_1d(site["log_prob"].double().numpy(force=True)), rows, 0)
            total += own.reshape(n, -1).sum(axis=1) if len(own) == n else own.sum() / n
        return total

    def log_likelihood(self, parameters: dict[str, np.ndarray], data: Tensors) -> float:
        return float(self.log_likelihoods(parameters, data).sum())

    def invariants(self, parameters: dict[str, np.ndarray], data: Tensors) -> dict[str, float]:
        """The first few entries of each site that is not local. Labels are taken to be fixed."""
        sites = self.sites(data)
        names = [name for name in sites.hidden if name not in (*sites.local, *sites.discrete)]
        return {
            name if np.ndim(parameters[name]) == 0 else f"{name}[{i}]": float(x)
            for name in names
            for i, x in enumerate(
                np.ravel(parameters[name])[: max(_MOST_INVARIANTS // len(names), 1)]
            )
        }

    def values_in(self, trace: Any, data: Tensors) -> dict[str, np.ndarray]:
        """What a draw keeps: all hidden sites but local discrete ones, and any params."""
        sites = self.sites(data)
        kept = [
            name for name in sites.hidden if not (name in sites.local and name in sites.discrete)
        ]
        return {
            name: trace.nodes[name]["value"].numpy(force=True).copy()
            for name in (*kept, *sites.learned)
        }

    def sites(self, data: Tensors) -> Sites:
        if self not in data.cache:
            data.cache[self] = sites_of(self.program, data)
        return data.cache[self]

    def _trace(
        self,
        data: Tensors,
        parameters: dict[str, np.ndarray],
        rng: np.random.Generator,
        simulating: bool = False,
        summing: bool = False,
    ) -> Any:
        sites = self.sites(data)
        values = {name: torch.tensor(x) for name, x in parameters.items()}
        learned = {name: values.pop(name) for name in sites.learned if name in values}
        program = poutine.uncondition(self.program) if simulating else self.program
        program = poutine.condition(program, values)
        program = poutine.substitute(program, learned) if learned else program
        if summing:
            program = poutine.enum(
                pyro.infer.config_enumerate(program), first_available_dim=-1 - sites.nesting
            )
        with isolated_pyro(int(rng.integers(2**63)), 1, learned), torch.no_grad():
            return poutine.trace(program).get_trace(data.value)
