"""Leading singular vectors by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""

from typing import Any

import numpy as np
from scipy.linalg import qr


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Through the Gram matrix, which is several times quicker than QR, where that is accurate."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    if values[0] > 1e-6 * values[-1] or (values[0] > 1e-10 * values[-1] and columns.size > 1e6):
        return columns @ (vectors / np.sqrt(values))
    return np.ascontiguousarray(qr(columns, mode="economic")[0])


def leading_singular(
    matrix: Any, rank: int, rng: np.random.Generator, tolerance: float = 0.0, most_passes: int = 500
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and V, with U diag(s) Vᵀ near the matrix, which has `matmat` and `rmatmat`.

    It stops when a pass raises the mean log of the singular values by less than `tolerance`.
    """
    size = min(rank + max(10, rank // 5), matrix.shape[1])
    basis = _orthonormal(rng.standard_normal((matrix.shape[1], size)))
    image, before = matrix.matmat(basis), -np.inf
    for _ in range(most_passes if size < matrix.shape[1] else 0):
        squares = np.linalg.eigvalsh(image.T @ image)
        level = np.log(squares[-rank:].clip(1e-14 * squares[-1] + 1e-300)).mean() / 2
        if level - before < tolerance:
            break
        # The shift centres the unwanted eigenvalues on 0, which doubles the rate of convergence.
        shifted = matrix.rmatmat(image) - max(squares[0], 0) / 2 * basis
        basis = _orthonormal(shifted / max(squares[-1], 1e-300))
        image, before = matrix.matmat(basis), level
    left, values, turn = np.linalg.svd(image, full_matrices=False)
    spare = ((0, 0), (0, max(rank - len(values), 0)))
    return (
        np.pad(left[:, :rank], spare),
        np.pad(values[:rank], spare[1]),
        np.pad(basis @ turn[:rank].T, spare),
    )
