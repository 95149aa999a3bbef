"""Pieces that the Pyro models and guides share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex
from torch import Tensor
from torch.distributions import biject_to, constraints


def row_plate(name: str, n_rows: int, batch: Any) -> Any:
    """The plate over the data, which scales a minibatch up to the whole."""
    return pyro.plate(
        name, n_rows, subsample=None if batch is None else torch.as_tensor(batch), dim=-1
    )


def by_completeness(log_density: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply `log_density` to complete rows apart from the rest, which cost far more each."""
    incomplete = rows.isnan().any(-1)
    if incomplete.all() or not incomplete.any():
        return log_density(rows)
    parts = torch.cat([log_density(rows[~incomplete]), log_density(rows[incomplete])], dim=-1)
    return parts[..., incomplete.int().argsort(stable=True).argsort()]


def unconstrained(value: np.ndarray, support: Any) -> Tensor:
    return biject_to(support).inv(torch.tensor(value))


def sample_normal(
    name: str, start: Callable[[], np.ndarray], support: Any, event_dim: int, rows: Any = None
) -> Tensor:
    """A guide's site: independent Normals with learned `loc` and `scale`, mapped onto `support`.

    `rows` picks those of a minibatch.
    """
    loc = pyro.param(f"{name}_loc", lambda: unconstrained(start(), support))
    scale = pyro.param(
        f"{name}_scale", lambda: torch.full_like(loc, 0.05), constraint=constraints.positive
    )
    if not loc.numel():  # a simplex of one entry; torch warns about its empty gradient
        loc, scale = loc.detach(), scale.detach()
    if rows is not None:
        loc, scale = loc[rows], scale[rows]
    normal = dist.Normal(loc, scale).to_event(event_dim)
    if support is constraints.real:  # left plain, so that Pyro finds its KL divergence
        return pyro.sample(name, normal)
    return pyro.sample(name, dist.TransformedDistribution(normal, [biject_to(support)]))


def torch_seeded() -> np.random.Generator:
    """A NumPy generator that follows `pyro.set_rng_seed`."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def pick(values: Tensor, choices: Tensor, event_dim: int) -> Tensor:
    """Each row's own component, from values in a plate over the components."""
    return Vindex(values.unsqueeze(-event_dim - 2))[..., choices, *[slice(None)] * event_dim]
