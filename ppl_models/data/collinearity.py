"""Whether some column is as good as a sum of others, like a total or the last of some shares."""

import numpy as np
from scipy.spatial.distance import cdist

from ppl_models.data.table import Table

_ROWS = 500
_THINNEST = 1e-4  # the variance along a direction, with every column scaled to variance 1


def has_collinear_columns(table: Table) -> bool:
    """Clusters far apart also lie near a line. So the steps between neighbours must be flat too."""
    n_rows = max(_ROWS, 3 * table.n_features)
    rows = table.values[:: len(table) // (2 * n_rows) + 1]
    rows = rows[~np.isnan(rows).any(axis=1)][:n_rows]
    if len(rows) <= 2 * table.n_features or not _is_flat(rows - rows[0]):
        return False
    rows = np.unique(rows, axis=0)
    rows = (rows - rows[0]) / np.ptp(rows, axis=0).clip(1e-300)
    distances = cdist(rows, rows)
    np.fill_diagonal(distances, np.inf)
    return _is_flat(rows - rows[distances.argmin(axis=1)])


def _is_flat(differences: np.ndarray) -> bool:
    sizes = np.linalg.norm(differences, axis=0)
    scaled = differences[:, sizes > 0] / sizes[sizes > 0]
    return scaled.shape[1] > 1 and bool(np.linalg.eigvalsh(scaled.T @ scaled)[0] < _THINNEST)
