"""Densities and moments of Gaussian components on complete rows, for the mixture and the HMM.

    log ρ_k(x) = offset_k - ½ |W_k (x - mean_k)|²

Rows are held 128 at a time, feature by feature, so that every loop runs along the rows.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl_models.maths.compiled import summing_kernel
from ppl_models.maths.normal_wishart import Components, Moments, outer_blocks

BLOCK = 128


class Sums(NamedTuple):
    """Σ r, Σ r (x - mean) and the lower triangle of Σ r (x - mean)(x - mean)ᵀ, by component."""

    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray  # (component, feature, p)

    @classmethod
    def room_for(cls, flat: Components) -> "Sums":
        return cls(*(np.zeros(x.shape) for x in flat))


def moments_of(parts: list[Sums], components: Components) -> Moments:
    """From sums about the components' means."""
    counts, first, second = (reduce(np.add, arrays) for arrays in zip(*parts, strict=True))
    second = second.reshape(components.whiteners.shape)
    second = second + second.mT - second * np.eye(second.shape[-1])
    shift = first / np.maximum(counts, 1e-300)[:, None]
    scatter = second - outer_blocks(first, shift, second.shape[-1])
    return Moments(counts, components.means + shift, scatter)


@summing_kernel
def differences(block: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
    for d in range(len(block)):
        centre = mean[d]
        for n in range(BLOCK):
            out[d, n] = block[d, n] - centre


@summing_kernel
def log_rho(
    gaps: np.ndarray, whitener: np.ndarray, offset: float, y: np.ndarray, out: np.ndarray
) -> None:
    for n in range(BLOCK):
        out[n] = offset
    for i in range(len(whitener)):
        row, own = whitener[i], gaps[i]
        diagonal = row[min(i, len(row) - 1)]
        for n in range(BLOCK):
            y[n] = diagonal * own[n]
        below = i if len(row) > 1 else 0
        for j in range(0, below - 3, 4):
            w0, w1, w2, w3 = row[j], row[j + 1], row[j + 2], row[j + 3]
            g0, g1, g2, g3 = gaps[j], gaps[j + 1], gaps[j + 2], gaps[j + 3]
            for n in range(BLOCK):
                y[n] += w0 * g0[n] + w1 * g1[n] + w2 * g2[n] + w3 * g3[n]
        for j in range(below - below % 4, below):
            w0, g0 = row[j], gaps[j]
            for n in range(BLOCK):
                y[n] += w0 * g0[n]
        for n in range(BLOCK):
            out[n] -= 0.5 * y[n] * y[n]


@summing_kernel
def add_moments(
    gaps: np.ndarray, r: np.ndarray, y: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for i in range(len(first)):
        row, own, linear, square = second[i], gaps[i], 0.0, 0.0
        for n in range(BLOCK):
            y[n] = r[n] * own[n]
            linear, square = linear + y[n], square + y[n] * own[n]
        first[i] += linear
        row[min(i, len(row) - 1)] += square
        below = i if len(row) > 1 else 0
        for j in range(0, below - 3, 4):
            g0, g1, g2, g3 = gaps[j], gaps[j + 1], gaps[j + 2], gaps[j + 3]
            s0 = s1 = s2 = s3 = 0.0
            for n in range(BLOCK):
                s0, s1, s2, s3 = (
                    s0 + y[n] * g0[n],
                    s1 + y[n] * g1[n],
                    s2 + y[n] * g2[n],
                    s3 + y[n] * g3[n],
                )
            row[j], row[j + 1] = row[j] + s0, row[j + 1] + s1
            row[j + 2], row[j + 3] = row[j + 2] + s2, row[j + 3] + s3
        for j in range(below - below % 4, below):
            g0, s0 = gaps[j], 0.0
            for n in range(BLOCK):
                s0 += y[n] * g0[n]
            row[j] += s0


def for_kernels(components: Components) -> Components:
    """With whiteners of shape (component, feature, p)."""
    offsets, means, whiteners = components
    return Components(offsets, np.array(means, order="C"), whiteners.reshape(*means.shape, -1))


def precisions_of(components: Components) -> np.ndarray:
    whiteners = components.whiteners
    return (whiteners.mT @ whiteners).reshape(*components.means.shape, -1)
