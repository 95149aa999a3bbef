"""Orientations of a matrix of loadings. The likelihood is the same for all of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from inference.results.alignment import procrustes

_LEADING = 0.55  # well away from the ratios of tidy examples, so that noise does not flip a sign


def signs(loadings: np.ndarray) -> np.ndarray:
    """Make positive each column's first loading that is at least 0.55 of its largest in size."""
    sizes = np.abs(loadings)
    first = (sizes >= _LEADING * sizes.max(axis=0)).argmax(axis=0)
    return np.where(loadings[first, np.arange(len(first))] < 0, -1.0, 1.0)


def canonical(loadings: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
    """The rotation that makes Wᵀ Ψ⁻¹ W diagonal and falling. `loadings` are in standard units."""
    weighted = loadings / np.sqrt(noise_variance)[:, None]
    rotation = np.linalg.svd(weighted, full_matrices=len(weighted) < weighted.shape[1]).Vh.T
    return rotation * signs(loadings @ rotation)


class Rotated(NamedTuple):
    loadings: pd.DataFrame  # on the correlation scale
    correlations: pd.DataFrame  # between the factors


def varimax(loadings: np.ndarray) -> np.ndarray:
    """The rotation that maximises the variance of the squared loadings, with rows of length 1."""
    rows = loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-300)
    rotation = np.eye(rows.shape[1])
    for _ in range(1000):
        turned = rows @ rotation
        # The shift adds a constant to the criterion, and keeps the iteration from oscillating.
        gradient = turned**3 - turned * np.mean(turned**2, axis=0) + turned / 2
        rotation, before = procrustes(rows, gradient), rotation
        if np.abs(rotation - before).max() < 1e-9:
            break
    return rotation


def promax(loadings: np.ndarray, power: float = 4) -> np.ndarray:
    """The oblique map that comes closest to the varimax loadings raised to a power."""
    rotation = varimax(loadings)
    turned = loadings @ rotation
    fit = np.linalg.lstsq(turned, turned * np.abs(turned) ** (power - 1))[0]
    return rotation @ fit * np.sqrt(np.linalg.inv(fit.T @ fit).diagonal())


def rotate(loadings: pd.DataFrame, method: str) -> Rotated:
    """Factors come in order of falling sum of squares, with the signs of `signs`."""
    if method not in ("varimax", "promax"):
        raise ValueError(f'method must be "varimax" or "promax", not {method!r}')
    values = loadings.to_numpy()
    if method == "promax" and np.linalg.matrix_rank(values, rtol=1e-4) < values.shape[1]:
        raise ValueError("promax needs every factor to have loadings. Fit fewer factors")
    matrix = varimax(values) if method == "varimax" else promax(values)
    matrix = matrix[:, np.argsort(-np.square(values @ matrix).sum(axis=0), kind="stable")]
    matrix *= signs(values @ matrix)
    correlations = pd.DataFrame(
        np.linalg.inv(matrix.T @ matrix), loadings.columns, loadings.columns
    )
    return Rotated(pd.DataFrame(values @ matrix, loadings.index, loadings.columns), correlations)
