"""Arrow and Polars data as pandas objects, so that their names count as a DataFrame's do."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa


def as_pandas(data: Any) -> Any:
    """Another library's frame or column as a DataFrame or Series. All else is left as it is."""
    if isinstance(data, np.ndarray | pd.DataFrame | pd.Series | list):
        return data
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame.to_pandas()
    if isinstance(frame, nw.Series):
        return frame.to_pandas().rename(frame.name or None)
    return data
