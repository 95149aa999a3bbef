"""Matching labels between draws and between chains."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def best_match(similarity: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, its column in the pairing of greatest total similarity.

    Only labels of one class, which have the same prior, may swap.
    """
    if (similarity.diagonal() >= similarity.max(axis=1)).all():
        return np.arange(len(classes))
    if (classes != classes[0]).any():
        similarity = np.where(classes[:, None] == classes, similarity, -np.inf)
    return linear_sum_assignment(similarity, maximize=True)[1]


def largest_first(sizes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The order that sorts each class by falling size, within the places that it holds."""
    order = np.empty(len(sizes), np.intp)
    order[np.argsort(classes, kind="stable")] = np.lexsort((-sizes, classes))
    return order
