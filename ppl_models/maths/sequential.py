"""A sequence's predictive density step by step, under a posterior that is held as draws.

    p(x_t | x before t) = Σ_s w_st p(x_t | x before t, θ_s),    w_st ∝ p(x before t | θ_s)

The weights and the densities keep separate scales, so an outlier costs the later steps no digits.
"""

from collections.abc import Iterator

import numpy as np

from ppl_models.maths.compiled import inlined, kernel
from ppl_models.maths.special import exp


@inlined
def _exp(x: float) -> float:
    return exp(max(x, -600.0))


@kernel
def _add_draw(logs: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> None:
    """Each sum is held as a logarithm and a factor."""
    before, log_scale, weights, top, densities = sums[0], sums[1], sums[2], sums[3], sums[4]
    for i in range(len(starts) - 1):
        for t in range(starts[i] + 1, starts[i + 1]):
            before[t] = before[t - 1] + logs[t - 1]
    for t in range(len(logs)):
        rise, own = max(before[t] - log_scale[t], 0.0), min(before[t] - log_scale[t], 0.0)
        old, new = top[t] - rise, logs[t] + own
        log_scale[t], top[t] = max(before[t], log_scale[t]), max(old, new)
        weights[t] = weights[t] * _exp(-rise) + _exp(own)
        densities[t] = densities[t] * _exp(old - top[t]) + _exp(new - top[t])


def average_over_draws(each: Iterator[np.ndarray], starts: np.ndarray) -> np.ndarray:
    """From each draw's log p(x_t | x before t, θ), for sequences with these starts."""
    first, sums = next(each), None
    for logs in each:
        if sums is None:
            sums = np.zeros((5, len(first)))
            sums[[1, 3]] = -1e300
            _add_draw(first, starts, sums)
        _add_draw(logs, starts, sums)
    return first if sums is None else sums[3] + np.log(sums[4] / sums[2])
