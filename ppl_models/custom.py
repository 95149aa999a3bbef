"""A Pyro model and guide of the user's own, in the form that the engines and the checks take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.ops.contract import einsum
from pyro.poutine.util import prune_subsample_sites, site_is_subsample

from ppl_models.data.tensors import Tensors
from ppl_models.isolation import isolated_pyro
from ppl_models.simulation import Simulation

_MOST_INVARIANTS = 20


class Sites(NamedTuple):
    """What a model's sites are, on some data."""

    observed: list[str]
    hidden: list[str]
    local: list[str]  # hidden, with a value for each row
    discrete: list[str]  # hidden
    learned: list[str]  # the model's own `pyro.param`s
    row_plate: str | None
    nesting: int


@dataclass(frozen=True)
class PyroModel:
    """`program(data)` is any Pyro model, and `guide(data)` its guide. The guide may be one of
    Pyro's autoguides, or its class; by default it is `AutoNormal`.

    `data` is a tensor or a dict of tensors, with rows first. To simulate, an observed site's value
    goes back under the dict's key of the same name, or in place of the bare tensor.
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
        observed, nodes = (
            self.sites(data).observed,
            self._trace(data, parameters, rng, simulating=True).nodes,
        )
        keys = [None] if None in data.arrays and len(observed) == 1 else observed
        for key, name in zip(keys, observed, strict=True):
            if key not in data.arrays or data.arrays[key].shape != nodes[name]["value"].shape:
                raise ValueError(
                    f"To simulate, the observed site {name!r} must draw an array of the shape of "
                    "the data, or of the dict's entry of that name. Put it in a plate over the rows"
                )
        drawn = {
            key: nodes[name]["value"].to(data.arrays[key].dtype)
            for key, name in zip(keys, observed, strict=True)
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
            by_row = sites.row_plate and not set(summed) - set(sites.local)
            equation = ",".join(x._pyro_dims for x in terms) + "->"
            equation += trace.plate_to_symbol[sites.row_plate] if by_row else ""
            options = {"plates": "".join(trace.plate_to_symbol.values()), "modulo_total": True}
            (total,) = einsum(equation, *terms, backend="pyro.ops.einsum.torch_log", **options)
            return total.double().numpy() if by_row else np.full(n, float(total) / n)
        total = np.zeros(n)
        for site in (trace.nodes[name] for name in sites.observed):
            plates = (f for f in site["cond_indep_stack"] if f.vectorized)
            rows = next((f.dim for f in plates if f.name == sites.row_plate), 0)
            own = np.moveaxis(np.atleast_1d(site["log_prob"].double().numpy()), rows, 0)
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
            name: trace.nodes[name]["value"].detach().numpy().copy()
            for name in (*kept, *sites.learned)
        }

    def sites(self, data: Tensors) -> Sites:
        """A site or plate is by row if it grows when a row is added."""
        if self not in data.cache:
            with isolated_pyro(0, 1):
                own, longer = (
                    poutine.trace(self.program).get_trace(x.value).nodes
                    for x in (data, data.select([*range(len(data)), 0]))
                )
            samples = {name: site for name, site in own.items() if site["type"] == "sample"}
            plates = {
                name: site["fn"].size for name, site in samples.items() if site_is_subsample(site)
            }
            if any(len(samples[name]["value"]) < size for name, size in plates.items()):
                raise ValueError(
                    "Take subsample_size out of the model's plate, and use SVI(batch_size=...)"
                )
            real = {
                name: site
                for name, site in samples.items()
                if name not in plates and not site["infer"].get("_deterministic")
            }
            row_plate = next(
                (name for name, size in plates.items() if longer[name]["fn"].size != size), None
            )
            hidden = [name for name, site in real.items() if not site["is_observed"]]
            frames = {name: site["cond_indep_stack"] for name, site in real.items()}
            if len(hidden) == len(real):
                raise ValueError("The model observes nothing. Give a site the data, with obs=")
            data.cache[self] = Sites(
                [name for name in real if name not in hidden],
                hidden,
                [
                    n
                    for n in hidden
                    if any(f.name == row_plate for f in frames[n])
                    or longer[n]["value"].shape != own[n]["value"].shape
                ],
                [name for name in hidden if real[name]["fn"].has_enumerate_support],
                [name for name, site in own.items() if site["type"] == "param"],
                row_plate,
                max(
                    (-f.dim for stack in frames.values() for f in stack if f.vectorized), default=0
                ),
            )
        return data.cache[self]

    def _trace(
        self,
        data: Tensors,
        parameters: dict[str, np.ndarray],
        rng: np.random.Generator,
        simulating: bool = False,
        summing: bool = False,
    ) -> Any:
        sites, values = self.sites(data), {name: torch.tensor(x) for name, x in parameters.items()}
        learned = {name: values.pop(name) for name in sites.learned if name in values}
        program = poutine.uncondition(self.program) if simulating else self.program
        program = poutine.condition(program, values)
        program = poutine.substitute(program, learned) if learned else program
        if summing:
            program = poutine.enum(
                pyro.infer.config_enumerate(program), first_available_dim=-1 - sites.nesting
            )
        with isolated_pyro(int(rng.integers(2**63)), 1), torch.no_grad():
            return poutine.trace(program).get_trace(data.value)
