"""pandas objects as JSON, with their types, so that saving needs no pickle."""

import datetime
import decimal
import uuid
from typing import Any

import numpy as np
import pandas as pd


def _plain(value: Any) -> Any:
    """A JSON value. Within a column of mixed objects, other types are saved as their text."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, list | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_plain(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, datetime.date):
        return {"time" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, pd.Interval):
        return {"interval": [_plain(value.left), _plain(value.right), value.closed]}
    if isinstance(value, uuid.UUID | decimal.Decimal):
        return {type(value).__name__: str(value)}
    return {"bytes": value.hex()} if isinstance(value, bytes) else str(value)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    makers: dict[str, Any] = {
        "tuple": tuple,
        "dict": dict,
        "UUID": uuid.UUID,
        "Decimal": decimal.Decimal,
        "bytes": bytes.fromhex,
        "time": pd.Timestamp,
        "date": datetime.date.fromisoformat,
        "interval": lambda parts: pd.Interval(*parts),
    }
    return makers[kind](_restored(content))


def encode_index(index: pd.Index) -> dict[str, Any]:
    record = {"name": _plain(index.name), "dtype": str(index.dtype)}
    if isinstance(index, pd.CategoricalIndex):
        categories = {"categories": encode_index(index.categories), "ordered": bool(index.ordered)}
        return record | categories | {"codes": index.codes.tolist()}
    if isinstance(index, pd.RangeIndex) and len(index) > 1000:
        return record | {"range": [index.start, index.stop, index.step]}
    values = index.tolist()
    numeric = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf"
    return record | {"values": values if numeric else [_plain(value) for value in values]}


def decode_index(record: dict[str, Any]) -> pd.Index:
    name = _restored(record["name"])
    if "range" in record:
        return pd.RangeIndex(*record["range"], name=name)
    if "codes" in record:
        categories = decode_index(record["categories"])
        values = pd.Categorical.from_codes(record["codes"], categories, record["ordered"])
        return pd.Index(values, name=name)
    return pd.Index(
        pd.Series(_restored(record["values"]), dtype=record["dtype"]),
        name=name,
        dtype=record["dtype"],
    )


def encode_table(table: pd.DataFrame) -> dict[str, Any]:
    return {
        "index": encode_index(table.index),
        "names": encode_index(table.columns.to_flat_index()),
        "columns": [
            encode_index(pd.Index(column, dtype=column.dtype)) for _, column in table.items()
        ],
    }


def decode_table(record: dict[str, Any]) -> pd.DataFrame:
    index = decode_index(record["index"])
    columns = map(decode_index, record["columns"])
    series = {i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)}
    table = pd.DataFrame(series, index=range(len(index)))
    return table.set_axis(index).set_axis(decode_index(record["names"]), axis=1)
