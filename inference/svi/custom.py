"""A user's own Pyro model under SVI and NUTS."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, AutoGuideList, AutoNormal

from inference.algorithm import Algorithm
from inference.gibbs.recorder import ParameterRecorder
from inference.run import Posterior, n_draws_from_q
from inference.svi.driver import Programs, Start
from ppl_models.custom import PyroModel
from ppl_models.data.tensors import Tensors


class _ScaledRows(poutine.messenger.Messenger):
    """Makes the sites of a minibatch stand for all the rows."""

    def __init__(self, plate: str | None, factor: float) -> None:
        self.plate, self.factor = plate, factor

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if any(frame.name == self.plate for frame in site["cond_indep_stack"]):
            site["scale"] = site["scale"] * self.factor


def _copied(program: Any) -> Any:
    """A module keeps its parameters, so each fit gets a copy. `deepcopy` breaks an autoguide."""
    if isinstance(program, AutoGuideList):
        raise TypeError(
            "An AutoGuideList cannot be copied. Give a class that builds it from the model"
        )
    if not isinstance(program, AutoGuide):
        return deepcopy(program)
    copy = object.__new__(type(program))
    vars(copy).update(deepcopy(vars(program)))
    return copy


@dataclass
class CustomSites(Algorithm):
    model: PyroModel
    data: Tensors
    guides, least_steps, averaged, is_large = (), 600, True, False

    @staticmethod
    def defaults(model: PyroModel, data: Tensors) -> dict[str, Any]:
        return {"steps": 5000, "batch_size": len(data), "learning_rate": 0.1, "tol": 5e-6}

    def __post_init__(self) -> None:
        self.sites, self.n_observations = self.model.sites(self.data), len(self.data)
        self.plate_nesting = self.sites.nesting
        self.example = self.model.draw_parameters(self.data, np.random.default_rng(0))
        self.bytes_per_draw = sum(x.nbytes for x in self.example.values()) + 8
        self.automatic = self.model.guide is None or isinstance(self.model.guide, type | AutoGuide)
        local = set(self.sites.local) - set(self.sites.discrete)
        if getattr(self.engine, "batch_size", len(self.data)) < len(self.data) and (
            self.sites.row_plate is None or (local and self.automatic)
        ):
            raise ValueError(
                "Minibatches need a plate over the rows, and a guide that works out a row's sites "
                "from that row"
            )
        if self.engine.name == "SVI" and self.engine.init is not None:
            raise ValueError("A PyroModel's guide sets its own start, so SVI takes no init")
        if self.engine.name == "NUTS" and (
            shared := set(self.sites.discrete) - set(self.sites.local)
        ):
            raise ValueError(
                f"NUTS cannot draw the discrete site {min(shared)!r}. Sum it out in the model"
            )

    def init(self, rng: np.random.Generator) -> dict[str, Start]:
        return {}

    def programs(self) -> Programs:
        self.data = self.data.on(self.engine.device)
        self.program = _copied(self.model.program)
        guide = self.model.guide or AutoNormal
        hidden = poutine.block(self.program, hide=self.sites.discrete)
        self.guide = guide(hidden) if isinstance(guide, type) else _copied(guide)
        model, loss = self.program, pyro.infer.Trace_ELBO()
        guided = poutine.trace(self.guide).get_trace(self.data.value).nodes
        summed = set(self.sites.hidden) - set(guided)
        if absent := summed - set(self.sites.discrete):
            raise ValueError(f"The guide must draw the model's site {min(absent)!r}")
        if summed:
            model = poutine.infer_config(
                model, lambda site: {"enumerate": "parallel"} if site["name"] in summed else {}
            )
            loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=self.sites.nesting)
        return Programs(partial(self._call, model), partial(self._call, self.guide), loss=loss)

    def _call(self, program: Any, data: Tensors, marginal: bool, batch: Any) -> None:
        if batch is None:
            program(data.value)
            return
        with _ScaledRows(self.sites.row_plate, len(data) / len(batch)):
            program(data.select(batch).value)

    def posterior(self, parameters: dict[str, np.ndarray], rng: np.random.Generator) -> Posterior:
        recorder = self.recorder(None, n_draws := n_draws_from_q(self.bytes_per_draw))
        for _ in range(n_draws):
            with torch.device(self.engine.device):
                guide = poutine.trace(self.guide).get_trace(self.data.value)
                replayed = poutine.replay(self.program, guide)
                trace = poutine.trace(replayed).get_trace(self.data.value)
            recorder.add(self.model.values_in(trace, self.data), store=True)
        return recorder.posterior()

    def start_sites(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """NUTS starts any site that has no value here near 0, unconstrained."""
        init = self.engine.init
        if init is None or (isinstance(init, str) and init == "random"):
            return {}
        if isinstance(init, str) and init == "prior":
            return self.model.draw_parameters(self.data, rng)
        values = getattr(init, "mean", init)
        if not isinstance(values, dict) or not set(values) <= set(self.example):
            raise ValueError(
                f'init must be None, "prior", a Fit, or a dict with values of {list(self.example)}'
            )
        return {name: np.asarray(x, self.example[name].dtype) for name, x in values.items()}

    def state_from(
        self, sites: dict[str, torch.Tensor], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        return self.example | {name: x.numpy().copy() for name, x in sites.items()}

    def recorder(self, state: Any, n_stored: int) -> ParameterRecorder:
        axes = {
            name: tuple(f"{name}_dim_{i}" for i in range(x.ndim))
            for name, x in self.example.items()
        }
        return ParameterRecorder(self, None, axes, n_stored, not_averaged=())

    def aligned(self, state: Any, pivot: Any) -> dict[str, np.ndarray]:
        return dict(state)
