"""Nearest neighbours by cosine."""

from typing import Any

import numpy as np
import pandas as pd

from ppl_models.checks import whole_number


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros stays as it is, and so has cosine 0 with everything."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def nearest(
    directions: np.ndarray, names: pd.Index, vector: np.ndarray, n: int, skip: Any
) -> pd.Series:
    """The n greatest cosines of `vector` with the unit rows, apart from the rows in `skip`."""
    cosines = directions @ unit_rows(vector)
    cosines[skip] = -np.inf
    n = min(whole_number("n", n), len(names) - len(set(skip)))
    best = np.sort(np.argpartition(-cosines, max(n - 1, 0))[:n])
    best = best[np.argsort(-cosines[best], kind="stable")]
    return pd.Series(cosines[best].clip(-1, 1), names[best], name="cosine")
