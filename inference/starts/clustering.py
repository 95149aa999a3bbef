"""Quick clustering for starts, from scikit-learn.

BLAS and OpenMP are held to one thread: their rounding varies with the number of threads, and
could change a label.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from ppl_models.maths.library_threads import library_threads

_LOCK = threading.Lock()  # warning filters belong to the whole process


@contextmanager
def _one_thread() -> Iterator[None]:
    with _LOCK, library_threads(1):
        yield


def leading_directions(matrix: Any, rank: int, rng: np.random.Generator) -> np.ndarray:
    """The rows projected on the leading singular vectors, and scaled to length 1."""
    with _one_thread():
        left, values, _ = randomized_svd(
            matrix.astype(np.float32), rank, n_iter=3, random_state=rng.integers(2**31)
        )
    points = left * values
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)


def k_means(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """A label for each point. With too few distinct points, some labels go unused."""
    tries = 3 if n_clusters <= 50 else 1
    clusterer = KMeans(
        min(n_clusters, len(points)), n_init=tries, max_iter=20, random_state=rng.integers(2**31)
    )
    with _one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clusterer.fit_predict(points)
