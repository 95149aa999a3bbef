"""Any file of rows and columns as a DataFrame: delimited text, Excel, Parquet or JSON."""

from os import PathLike

import pandas as pd

from ppl_models.data import delimited, files
from ppl_models.data.read_options import ReadOptions


def read_frame(
    path: str | PathLike[str], options: ReadOptions, *, as_text: bool = False, is_json: bool = False
) -> pd.DataFrame:
    """Every row under the header, indexed by its number from 1. A blank row is all missing.

    as_text: leave text cells as they are written, so that "007" and "NA" survive. Only an empty
        cell is then missing. Excel, Parquet and JSON keep their own types either way.
    is_json: read JSON, whatever the file's extension.

    Errors do not name the file: the caller does.
    """
    text = files.read_text(files.existing(path), options.encoding)
    if is_json:
        table = files.parse_json_lines(text)
        table = table if as_text else table.infer_objects()
    else:
        text = delimited.without_title(text)
        table = delimited.parse_csv(text, options.separator)
        if as_text:
            table = table.mask(table == "")
        elif len(table):
            table = delimited.with_decimal_points(table, text, "The file")
            table = table.apply(delimited.with_numbers)
    table.index += 1
    return table.reindex(pd.RangeIndex(1, max(table.index, default=0) + 1, name="row"))
