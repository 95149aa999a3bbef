"""Tables of numbers from CSV files, and which of their columns to model."""

import re
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data import delimited, files
from ppl_models.data.delimited import SPACES
from ppl_models.maths.workers import Workers

_ID_NAME = re.compile(
    r"|#|(?:.*[ _.#])?id|index|row.?(?:names?|number)?|unnamed: \d+", re.IGNORECASE
)
_TOTAL = rf"(?i)[{SPACES}]*(?:(?:grand )?totals?|sum):?[{SPACES}]*"
_LIKE_A_NUMBER = rf"(?:[-+\d.,{SPACES}'%$€£]*\d[{SPACES}%€]*|NA)"


def read_table(path: str | PathLike[str], encoding: str = "utf-8") -> pd.DataFrame:
    """A CSV, Excel or Parquet file, with or without a title or a header.

    A column becomes numbers if all its cells are numbers or missing.
    """
    cells = read_cells(path, encoding).reset_index(drop=True)
    with Workers() as workers:
        return pd.concat(workers.map(delimited.with_numbers, (x for _, x in cells.items())), axis=1)


def read_cells(
    path: str | PathLike[str], encoding: str, has_no_header: Any = delimited.starts_with_numbers
) -> pd.DataFrame:
    """`read_table`, with every cell still text."""
    path = files.existing(path)
    text = delimited.without_title(files.read_text(path, encoding))
    if path.suffix.lower() == ".parquet":
        has_no_header = None
    if re.match(r"\s*\w+::\w+::", text):  # MovieLens's separator
        text = text.replace("::", "\t")
    try:
        table = delimited.parse_csv(text, has_no_header=has_no_header)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if table.empty:
        raise ValueError(f"{path} has no rows under its header")
    for name, last in table.iloc[-1].items():
        if re.fullmatch(_TOTAL, last) and table[name].str.fullmatch(_TOTAL).sum() == 1:
            raise ValueError(f"{path}: the last row is a {last!r} row. Delete it")
    return delimited.with_decimal_points(table, text, path)


def refuse_misread_numbers(table: pd.DataFrame) -> None:
    """A column of numbers with a typo, a unit or thousands separators is not a column of text."""
    for name, column in table.select_dtypes(exclude="number").items():
        cells = column.reset_index(drop=True).dropna()
        if is_id(str(name)) or cells.str.fullmatch(_LIKE_A_NUMBER).mean() < 0.5:
            continue
        wrong = cells[pd.to_numeric(cells, errors="coerce").isna() & (cells != "NA")]
        if len(wrong) and not wrong.str.fullmatch(r"\d+([-.])\d+\1\d+").all():  # those are dates
            raise ValueError(
                f"Column {name!r} holds numbers, but data row {wrong.index[0] + 1} has "
                f"{wrong.iloc[0]!r:.40}. Write plain numbers, or leave the column out"
            )


def is_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or re.search("[a-z]I[dD]$", name))


def reasons_to_leave_out(table: pd.DataFrame, text_is_data: bool = False) -> dict[str, str]:
    """Why each column that is no measurement should not be modelled."""
    reasons = {}
    for name, column in table.items():
        cells = column.dropna()
        if cells.empty:
            reasons[name] = "it is empty"
        elif is_id(str(name)):
            reasons[name] = "its name marks an id"
        elif re.fullmatch(r"(?i)date|date.?time|timestamp", str(name)):
            reasons[name] = "its name marks a date"
        elif column.dtype.kind not in "iuf":
            if text_is_data:
                continue
            words = cells[pd.to_numeric(cells, errors="coerce").isna() & (cells != "NA")]
            example = (words if len(words) else cells).iloc[0]
            reasons[name] = f"it holds text, such as {example!r:.40}"
        elif len(cells) > 3 and (np.diff(cells) == 1).all():
            reasons[name] = "it numbers the rows"
        elif cells.nunique() == 1:
            reasons[name] = "it is constant"
    return {str(name): reason for name, reason in reasons.items()}
