"""Pyro's SVI on any model and its guide.

Target: the evidence lower bound of `model.model(data, marginal=True)` under `model.guide`, raised
by Adam from reparameterised draws on minibatches. Where Pyro knows a site's KL divergence it is
used in place of a draw.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyro
import torch
import torch._dynamo  # Adam imports this on first use; here it stays off the clock

from inference.batches import minibatches
from inference.run import Outcome, Posterior, Run
from inference.svi.isolation import isolated_pyro
from inference.vem.driver import iterate

_HALVING_STEPS = 50


class Programs(NamedTuple):
    model: Callable[..., None]
    guide: Callable[..., None]
    marginal: bool = True


class Guide(Protocol):
    """What the driver needs to know of a model besides its two Pyro programs."""

    guides: tuple[str, ...]  # the choices of `SVI.guide` besides None
    least_steps: int
    model: Any
    data: Any
    n_observations: int

    @property
    def is_large(self) -> bool:
        """Whether a step is worth torch's threads, which cost dearly on a busy machine."""

    def programs(self) -> Programs: ...

    def init(self, rng: np.random.Generator) -> dict[str, tuple[np.ndarray, Any]]:
        """The starting value and the constraint of each parameter that has a better start."""

    def posterior(
        self, parameters: dict[str, np.ndarray], rng: np.random.Generator
    ) -> Posterior: ...


def ascend(guide: Guide, engine: Any, run: Run) -> Outcome:
    if engine.guide not in (None, *guide.guides):
        choices = " or ".join(map(repr, (None, *guide.guides)))
        raise ValueError(
            f"guide must be {choices} for {type(guide.model).__name__}, not {engine.guide!r}"
        )
    programs, data, (rng,) = guide.programs(), guide.data, run.generators(1)
    # Small steps gain little however far they have to go, so the tolerance shrinks with them.
    tolerance = engine.tol * guide.n_observations * min(1, engine.learning_rate / 0.1)
    batch_size = engine.batch_size
    start = guide.init(rng)
    batches: Iterator[np.ndarray] = (
        batch for _ in count() for batch in minibatches(len(data), batch_size, rng)
    )
    optimiser = pyro.optim.LambdaLR(
        {
            "optimizer": torch.optim.Adam,
            # A short memory: gradients shrink by orders of magnitude as a fit settles.
            "optim_args": {"lr": engine.learning_rate, "betas": (0.8, 0.95), "fused": True},
            "lr_lambda": lambda t: 1 / (1 + t / _HALVING_STEPS),
        }
    )
    svi = pyro.infer.SVI(
        programs.model, programs.guide, optimiser, pyro.infer.TraceMeanField_ELBO()
    )

    def step() -> float:
        loss = svi.step(data, marginal=programs.marginal, batch=next(batches))
        optimiser.step()  # advances the learning rate
        return -float(loss)

    def settled(bounds: list[float]) -> bool:
        return len(bounds) >= guide.least_steps and has_levelled(
            bounds, -(-len(data) // batch_size), tolerance
        )

    with isolated_pyro(int(rng.integers(2**63)), run.workers.threads if guide.is_large else 1):
        for name, (value, constraint) in start.items():
            pyro.param(name, torch.tensor(value), constraint=constraint)
        climb = iterate(step, settled, (engine.name, "steps", engine.steps), run)
        parameters = {name: x.detach().numpy() for name, x in pyro.get_param_store().items()}
    return climb.outcome(guide.posterior(parameters, rng))


def has_levelled(bounds: list[float], steps_per_pass: int, tolerance: float) -> bool:
    """Whether the last third of the steps gained under `tolerance` a step on the third before.

    Windows are whole passes over the data, in which the differences between batches cancel.
    """
    window = len(bounds) // (3 * steps_per_pass) * steps_per_pass
    if tolerance == 0 or window == 0 or len(bounds) % steps_per_pass:
        return False
    gain = np.mean(bounds[-window:]) - np.mean(bounds[-2 * window : -window])
    return bool(abs(gain) < tolerance * window)
