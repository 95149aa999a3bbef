"""The Gamma distribution, by shape and rate."""

from typing import Any

import numpy as np
from scipy.special import digamma, gammaln


def log_gamma_density(x: np.ndarray, shape: float, rate: float) -> float:
    """Added up."""
    return float(
        np.sum((shape - 1) * np.log(x) - rate * x)
        + len(x) * (shape * np.log(rate) - gammaln(shape))
    )


def gamma_divergence(shape: Any, rate: Any, prior_shape: float, prior_rate: float) -> float:
    """KL between Gammas, added up."""
    terms = (shape - prior_shape) * digamma(shape) - gammaln(shape) + gammaln(prior_shape)
    return float(
        np.sum(terms + prior_shape * np.log(rate / prior_rate) + shape * (prior_rate / rate - 1))
    )
