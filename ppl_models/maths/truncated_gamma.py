"""A Gamma(shape, 1) variable that is known to be at most `limit`.

The limit may lie far down the lower tail, where the mass underflows, so this works in logarithms.
"""

import numpy as np
from scipy import special

_LEAST_MASS = 1e-200  # below this, SciPy's incomplete gamma function is close to underflow


def is_in_reach(shape: np.ndarray | float, limit: np.ndarray) -> bool:
    """Whether any limit cuts off more mass than a float can show."""
    return bool(np.any(limit < 2 * shape + 50))


def log_mass(shape: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """log P(Gamma(shape, 1) ≤ limit)."""
    shape, limit = np.broadcast_arrays(shape, limit)
    mass = special.gammainc(shape, limit)
    result = np.log(mass.clip(_LEAST_MASS))
    if (deep := mass < _LEAST_MASS).any():
        a, x = shape[deep], limit[deep]
        series = special.hyp1f1(1, a + 1, x)
        result[deep] = a * np.log(x) - x - special.gammaln(a + 1) + np.log(series)
    return result


def mean(shape: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return shape * np.exp(log_mass(shape + 1, limit) - log_mass(shape, limit))


def mean_log(shape: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """E[log x] is the log normaliser's slope in the shape, and the mass's has no closed form."""
    h = 1e-4 * np.sqrt(shape)
    slope = (log_mass(shape + h, limit) - log_mass(shape - h, limit)) / (2 * h)
    return special.digamma(shape) + slope


def draw(rng: np.random.Generator, shape: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """One for each entry of two vectors."""
    mass = special.gammainc(shape, limit)
    result = special.gammaincinv(shape, mass * (1 - rng.random(len(mass))))
    waiting = np.flatnonzero(mass < _LEAST_MASS)
    while len(waiting):  # so deep in the tail, the density is nearly a power law: reject from that
        a, x = shape[waiting], limit[waiting]
        log_share = -rng.standard_exponential(len(waiting)) / (a - x)
        result[waiting] = x * np.exp(log_share)
        accepted = -rng.standard_exponential(len(waiting)) < x * (log_share - np.expm1(log_share))
        waiting = waiting[~accepted]
    return np.minimum(result, limit)
