"""How the posterior of matrix completion is laid out, and predictions from its draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inference.run import Posterior, drawn_from_q
from ppl_models.completion import POSITIVE, MatrixCompletion
from ppl_models.maths.compiled import summing_kernel
from ppl_models.maths.workers import Workers

AXES: dict[str, tuple[str, ...]] = {
    "offset": (),
    "user_bias": ("user",),
    "item_bias": ("item",),
    "user_factors": ("user", "component"),
    "item_factors": ("item", "component"),
    "user_centre": ("component",),
    "item_centre": ("component",),
    "noise_variance": ("user",),
    "noise_level": (),
    "user_bias_variance": (),
    "item_bias_variance": (),
    "item_covariance": ("component", "component_2"),  # the prior of an item's factors
    "rotation": ("raw_component", "component"),  # aligned factors = raw factors @ rotation
}
TURNED = ("user_factors", "item_factors", "user_centre", "item_centre")  # by a rotation


def for_storage(draw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With the large arrays in float32, so that twice as many draws fit in memory."""
    return draw | {
        name: draw[name].astype(np.float32) for name in (*Tables._fields, "noise_variance")
    }


def variational_posterior(
    model: MatrixCompletion,
    means: dict[str, Any],
    sds: dict[str, Any],
    draw_precisions: Callable[[], dict[str, Any]],
    rng: np.random.Generator,
) -> Posterior:
    """From independent Normals on the sites, other than the precisions."""

    def draw() -> dict[str, np.ndarray]:
        sites = {name: rng.normal(means[name], sds[name]) for name in means if name not in POSITIVE}
        return for_storage(model.parameters(sites | draw_precisions()))

    def draws(n: int) -> dict[str, np.ndarray]:
        each = [draw() for _ in range(n)]
        return {name: np.array([own[name] for own in each]) for name in each[0]}

    return drawn_from_q(model.parameters(means), draws, AXES)


class Tables(NamedTuple):
    """Each has a first axis of draws."""

    user_bias: np.ndarray
    item_bias: np.ndarray
    user_factors: np.ndarray
    item_factors: np.ndarray
    user_centre: np.ndarray
    item_centre: np.ndarray


@summing_kernel
def _signals(
    tables: Tables, draws: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for place, s in enumerate(draws):
        for n in range(len(rows)):
            i, j, value = rows[n], columns[n], 0.0
            u = tables.user_factors[s, i] if i >= 0 else tables.user_centre[s]
            v = tables.item_factors[s, j] if j >= 0 else tables.item_centre[s]
            for k in range(len(u)):
                value += np.float64(u[k]) * v[k]
            value += tables.user_bias[s, i] if i >= 0 else 0.0
            out[place, n] = value + (tables.item_bias[s, j] if j >= 0 else 0.0)


def signals(
    arrays: dict[str, np.ndarray],
    draws: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """Ratings without noise, by (draw, cell). An unknown id, at -1, has its prior mean."""
    tables = Tables(*(np.ascontiguousarray(arrays[name]) for name in Tables._fields))
    out = np.empty((len(draws), len(rows)))
    cells = (rows.astype(np.int64), columns.astype(np.int64))
    workers.over_equal_rows(
        lambda a, b: _signals(tables, draws[a:b].copy(), *cells, out[a:b]),
        len(draws),
        len(rows) * tables.user_factors.shape[2],
    )
    return out + arrays["offset"][draws, None]


def variances(
    arrays: dict[str, np.ndarray],
    draws: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    noise_shape: float,
) -> np.ndarray:
    """Of a rating given each draw: the noise, and the prior's spread for an unknown id."""
    out = arrays["noise_variance"][draws[:, None], rows].astype(np.float64)
    new_user, new_item = np.flatnonzero(rows < 0), np.flatnonzero(columns < 0)
    for place, s in enumerate(draws if len(new_user) + len(new_item) else ()):
        covariance = arrays["item_covariance"][s]
        u, v = (
            np.where(
                ids[:, None] < 0, arrays[f"{side}_centre"][s], arrays[f"{side}_factors"][s, ids]
            ).astype(np.float64)
            for side, ids in (("user", rows[new_item]), ("item", columns[new_user]))
        )
        both = covariance.trace() * (columns[new_user] < 0)
        out[place, new_user] = arrays["noise_level"][s] * noise_shape / (noise_shape - 1)
        out[place, new_user] += arrays["user_bias_variance"][s] + np.sum(v * v, axis=1) + both
        out[place, new_item] += arrays["item_bias_variance"][s] + np.sum(u @ covariance * u, axis=1)
    return out
