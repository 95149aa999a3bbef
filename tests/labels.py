"""Four labels of each kind that pandas has, for indexes and for metadata."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import tz

SEASONS = pd.date_range("2020-01-15", periods=4, freq="100D")  # the clocks change between them
HOUR = datetime.timedelta(hours=1)
PRICES = [decimal.Decimal(x) for x in ("1.50", "2.25", "3.00", "4.75")]


def arrow(values, kind):
    return pd.arrays.ArrowExtensionArray(pa.array(values, kind))


ZONED = {
    "zone": SEASONS.tz_localize("Europe/Paris"),
    "dateutil zone": SEASONS.tz_localize(tz.gettz("Europe/Paris")),
    "dateutil UTC": SEASONS.tz_localize(tz.tzutc()),
    "dateutil local": SEASONS.tz_localize(tz.tzlocal()),
    "dateutil offset": SEASONS.tz_localize(tz.tzoffset("IST", 19800)),
    "offset": SEASONS.tz_localize(datetime.timezone(-3 * HOUR)),
    "named offset": SEASONS.tz_localize(datetime.timezone(9 * HOUR, "JST")),
    "offset named like a zone": SEASONS.tz_localize(datetime.timezone(HOUR, "CET")),
}
INDEXES = ZONED | {
    "dates": SEASONS,
    "durations": pd.to_timedelta([1, 2, 3, 4], unit="h"),
    "quarters": pd.period_range("2020", periods=4, freq="Q"),
    "weeks": pd.period_range("2020", periods=4, freq="W"),
    "categories": pd.CategoricalIndex(list("badc"), ordered=True),
    "zoned categories": pd.CategoricalIndex(ZONED["dateutil zone"]),
    "intervals": pd.interval_range(0, 4),
    "zoned intervals": pd.IntervalIndex.from_arrays(
        ZONED["dateutil zone"], ZONED["dateutil zone"] + pd.Timedelta(days=90)
    ),
    "intervals of durations": pd.interval_range(pd.Timedelta(0), periods=4),
    "nullable integers": pd.Index([1, 2, None, 4], dtype="Int64"),
    "objects": pd.Index([1, "a", (2, 3), datetime.date(2020, 1, 2)], tupleize_cols=False),
    "Arrow decimals": pd.Index(arrow(PRICES, pa.decimal128(9, 2))),
    "Arrow text": pd.Index(arrow(list("abcd"), pa.string())),
    "Arrow dates": pd.Index(arrow(list(SEASONS.date), pa.date32())),
    "Arrow times": pd.Index(arrow(list(ZONED["zone"]), pa.timestamp("us", "Europe/Paris"))),
}
# Each of these can be saved in format 1 too.
COLUMNS = {name: index.array for name, index in INDEXES.items()} | {
    "zoned with a gap": ZONED["dateutil zone"].insert(1, pd.NaT)[:4].array,
    "Arrow integers": arrow([2**62 + 1, None, 3, 4], pa.int64()),
    "Arrow lists": arrow([[1, 2], [], None, [3]], pa.list_(pa.int32())),
    "Arrow lists of text": arrow([["a"], ["b", None], None, []], pa.large_list(pa.string())),
    "Arrow pairs": arrow([[0.5, 1.0]] * 4, pa.list_(pa.float32(), 2)),
    "Arrow records": arrow(
        [{"price": price, "tags": ["a"]} for price in PRICES],
        pa.struct([("price", pa.decimal128(5, 2)), ("tags", pa.list_(pa.string()))]),
    ),
    "Arrow maps": arrow([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int64())),
    "Arrow categories": arrow(list("abab"), pa.dictionary(pa.int8(), pa.string())),
    "Arrow bytes": arrow([b"ab"] * 4, pa.binary(2)),
    "Arrow durations": arrow([HOUR, None, HOUR, HOUR], pa.duration("us")),
    "Arrow clock times": arrow([datetime.time(9, 30)] * 4, pa.time64("us")),
    "sparse": pd.arrays.SparseArray([0, 0, 5, 0]),
    "complex": np.array([1j, 2, 3, 4]),
}
