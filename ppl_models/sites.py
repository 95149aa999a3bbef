"""What the sites of a user's Pyro program are, found by running it."""

from typing import Any, NamedTuple

import numpy as np
from pyro import poutine
from pyro.poutine.util import site_is_subsample

from ppl_models.data.tensors import Tensors
from ppl_models.isolation import isolated_pyro


class Sites(NamedTuple):
    """What a model's sites are, on some data."""

    observed: list[str]
    hidden: list[str]
    local: list[str]  # hidden, with a value for each row
    discrete: list[str]  # hidden
    learned: list[str]  # the model's own `pyro.param`s
    row_plate: str | None
    nesting: int
    keys: dict[str, Any]  # the entry of the data that an observed site holds, if it is a whole one
    by_row: bool  # whether the likelihood is a product over the rows


def sites_of(program: Any, data: Tensors) -> Sites:
    """A site or plate is by row if it grows when a row is added."""
    with isolated_pyro(0, 1):
        own, longer = (
            poutine.trace(program).get_trace(x.value).nodes
            for x in (data, data.select([*range(len(data)), 0]))
        )
    samples = {name: site for name, site in own.items() if site["type"] == "sample"}
    plates = {name: site["fn"].size for name, site in samples.items() if site_is_subsample(site)}
    if any(len(samples[name]["value"]) < size for name, size in plates.items()):
        raise ValueError(
            "Take subsample_size out of the model's plate, and use SVI(batch_size=...)"
        )
    real = {
        name: site
        for name, site in samples.items()
        if name not in plates and not site["infer"].get("_deterministic")
    }
    row_plate = next((name for name in plates if longer[name]["fn"].size != plates[name]), None)
    observed = {name: site for name, site in real.items() if site["is_observed"]}
    if not observed:
        raise ValueError("The model observes nothing. Give a site the data, with obs=")
    frames = {name: site["cond_indep_stack"] for name, site in real.items()}
    hidden = [name for name in real if name not in observed]
    local = [
        name
        for name in hidden
        if any(frame.name == row_plate for frame in frames[name])
        or longer[name]["value"].shape != own[name]["value"].shape
    ]
    discrete = [name for name in hidden if real[name]["fn"].has_enumerate_support]
    has_rows = any(len(data) in _batch_shape(site) for site in observed.values())
    return Sites(
        list(observed),
        hidden,
        local,
        discrete,
        [name for name, site in own.items() if site["type"] == "param"],
        row_plate,
        max((-f.dim for stack in frames.values() for f in stack if f.vectorized), default=0),
        {name: key for name, site in observed.items() for key in _keys_of(site, data)},
        has_rows and (not discrete or (row_plate is not None and set(discrete) <= set(local))),
    )


def _batch_shape(site: dict[str, Any]) -> tuple[int, ...]:
    value = site["value"]
    return tuple(value.shape[: value.dim() - len(site["fn"].event_shape)])


def _keys_of(site: dict[str, Any], data: Tensors) -> list[Any]:
    """The entry of the data that a draw from this site could replace, if there is one."""
    own, drawn = _batch_shape(site), tuple(site["fn"].batch_shape)
    if np.prod(np.broadcast_shapes(own, drawn)) > np.prod(own) > 1:
        raise ValueError(
            f"The site {site['name']!r} observes the shape {own} with a distribution of the batch "
            f"shape {drawn}, so each value would count many times. Make the two agree"
        )
    if own != drawn:
        return []
    same = [key for key, x in data.arrays.items() if x is site["value"]]
    converted = [key for key in (site["name"], None) if key in data.arrays]
    return [key for key in same or converted if data.arrays[key].shape == site["value"].shape][:1]
