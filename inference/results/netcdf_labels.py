"""The user's labels in the types that a netCDF file can hold: numbers, text and plain times."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def with_netcdf_labels(group: xr.Dataset) -> xr.Dataset:
    """Zoned times become UTC, categories their values, and periods, tuples and the like text."""
    return group.assign_coords({axis: _storable(index) for axis, index in group.indexes.items()})


def _storable(index: pd.Index) -> np.ndarray:
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.tolist(), tupleize_cols=False)
    if index.dtype.kind == "M":
        return pd.to_datetime(pd.DatetimeIndex(index), utc=True).tz_localize(None).to_numpy()
    values = index.infer_objects().to_numpy()
    if values.dtype.kind in "biufm":
        return values
    return np.array([_as_text(label) for label in index], dtype=object)


def _as_text(label: Any) -> str:
    """HDF5's text has no NUL, and no half of a surrogate pair."""
    return str(label).replace("\0", "\\0").encode(errors="backslashreplace").decode()
