"""The Dirichlet's normaliser B(a) = Π_k Γ(a_k) / Γ(Σ_k a_k).

With the probabilities integrated out, draws with counts n have the probability B(a + n) / B(a).
"""

import numpy as np
from scipy.special import gammaln

from ppl_models.maths.compiled import summing_kernel
from ppl_models.maths.special import digamma_and_trigamma, log_gamma


@summing_kernel
def _sum_log_gamma(values: np.ndarray) -> float:
    result = 0.0
    for i in range(len(values)):
        result += log_gamma(values[i])
    return result


def log_beta(concentration: np.ndarray, axis: int = -1) -> float:
    """Σ log B over all the Dirichlets in an array, each of which lies along `axis`."""
    return _sum_log_gamma(concentration.ravel("K")) - float(gammaln(concentration.sum(axis)).sum())


def log_marginal(counts: np.ndarray, prior: np.ndarray, axis: int) -> float:
    """Σ log B(prior + counts) / B(prior) over a matrix. One prior may serve all its Dirichlets."""
    return log_beta(prior + counts, axis) - log_beta(prior, axis) * (counts.size // prior.size)


@summing_kernel
def _divergence(a: np.ndarray, b: np.ndarray, values: np.ndarray, gradient: np.ndarray) -> None:
    for row in range(len(a)):
        q, p, out = a[row], b[min(row, len(b) - 1)], gradient[row]
        q_total = p_total = 0.0
        for k in range(len(q)):
            q_total, p_total = q_total + q[k], p_total + p[k]
        digamma_total, trigamma_total = digamma_and_trigamma(q_total)
        value = log_gamma(q_total) - log_gamma(p_total)
        for k in range(len(q)):
            digamma, trigamma = digamma_and_trigamma(q[k])
            value += log_gamma(p[k]) - log_gamma(q[k]) + (q[k] - p[k]) * (digamma - digamma_total)
            out[k] = (q[k] - p[k]) * trigamma - (q_total - p_total) * trigamma_total
        values[row] = value


def divergence(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """KL(Dirichlet(a) || Dirichlet(b)) for each row, and its gradient in a."""
    shared = b.strides[0] == 0  # broadcast from one row
    values, gradient = np.empty(len(a)), np.empty(a.shape)
    _divergence(
        np.ascontiguousarray(a), np.array(b[:1] if shared else b, order="C"), values, gradient
    )
    return values, gradient
