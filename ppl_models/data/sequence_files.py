"""Sequences from files: a table with a row for each step, one line of steps, or FASTA."""

import re
import warnings
from os import PathLike
from typing import Any

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ppl_models.data import delimited, files
from ppl_models.data.table_files import is_id, read_table

_DATE = r"\d{4}-\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
_TIME = re.compile(r"date|time|date.?time|timestamp|year|day|step", re.IGNORECASE)


def read_steps(
    path: str | PathLike[str],
    encoding: str = "utf-8",
    time: str | None = None,
    sequence: str | None = None,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """A table indexed by time, in order; and each row's sequence, if there are several.

    time: the column to sort by. By default, one with a name like date or year, or with dates;
        "none" keeps the order of the file.
    sequence: the column that tells sequences apart.
    """
    text = files.read_text(files.existing(path), encoding).strip()
    if text.startswith(">"):
        records = [
            record.partition("\n")[2] for record in re.split(r"^>", text, flags=re.MULTILINE)[1:]
        ]
        letters = (
            pd.Series([list("".join(record.upper().split())) for record in records])
            .explode()
            .dropna()
        )
        names = pd.Series(letters.index) if len(records) > 1 else None
        return letters.reset_index(drop=True).to_frame("letter"), names
    if text and "\n" not in text:
        cells = list(text) if text.isalpha() else re.split(r"\s*[,;]\s*|\s+", text)
        return delimited.with_numbers(pd.Series(cells)).to_frame("x1").mask(
            lambda x: x == "NA"
        ), None

    table, in_file_order = read_table(path, encoding), time == "none"
    time = None if in_file_order else time
    for option, name in (("time", time), ("sequence", sequence)):
        if name is not None and name not in table:
            raise ValueError(f"{option} is {name!r}, but the columns of {path} are {list(table)}")
    names = None if sequence is None else table.pop(sequence)
    if names is not None and names.hasnans:
        raise ValueError(f"{path}: data row {names.isna().argmax() + 1} has no {sequence}")
    for name, column in table.items() if names is None else ():
        if is_id(str(name)) and 1 < column.nunique() < len(column):
            raise ValueError(
                f"Column {name!r} seems to tell sequences apart. Name it with the sequence option"
            )
    times = None if in_file_order else _times(table, time)
    table = table.mask(table == "NA")
    if times is None:
        text = delimited.without_title(text)
        if blank := re.search(r'[^\n]\n[ \t,;"]*\n', text):
            raise ValueError(
                f"Line {text.count(chr(10), 0, blank.start()) + 2} of {path} is empty, and there "
                "is no "
                "time column to say whether it is a step. Write NA for a gap, or delete the line"
            )
        return table, names
    if (repeats := pd.concat([times, names], axis=1).duplicated()).any():
        raise ValueError(
            f"The time column {times.name} has {times[repeats].iloc[0]} twice. If the file holds "
            "several sequences, name their column with the sequence option. Or give the time "
            "option another column, or none; and choose the columns to model"
        )
    order = times.argsort(kind="stable").to_numpy()
    table = table.drop(columns=times.name).set_index(times).iloc[order]
    return table, None if names is None else names.iloc[order]


def by_sequence(
    steps: pd.DataFrame, names: pd.Series | None
) -> pd.DataFrame | dict[Any, pd.DataFrame]:
    """What `read_steps` gave, in a form that an HMM takes."""
    return steps if names is None else dict(list(steps.groupby(names.to_numpy(), sort=False)))


def _times(table: pd.DataFrame, chosen: str | None) -> pd.Series | None:
    for name, column in table.items() if chosen is None else [(chosen, table[chosen])]:
        named = chosen is not None or (_TIME.fullmatch(str(name)) and table.shape[1] > 1)
        numeric = column.dtype.kind in "iuf"
        if named or (not numeric and column.head(5).str.match(_DATE).fillna(False).all()):
            if column.hasnans:
                raise ValueError(f"Data row {column.isna().argmax() + 1} has no {name}")
            return column if numeric else _dates(column)
    return None


def _dates(column: pd.Series) -> pd.Series:
    """Day first or month first, if only one of the two reads every cell."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that it has overruled `dayfirst`
        formats = {guess_datetime_format(column.iloc[0], dayfirst) for dayfirst in (False, True)}
    if None in formats or re.match(r"\d{4}", column.iloc[0]):
        formats = {"ISO8601"}
    readings = [pd.to_datetime(column, format=own, errors="coerce", utc=True) for own in formats]
    if len(whole := [dates for dates in readings if not dates.hasnans]) == 1:
        return whole[0].dt.tz_localize(None)
    row, cause = (
        (0, "may be day first or month first")
        if whole
        else (max(x.isna().argmax() for x in readings), "is no date")
    )
    raise ValueError(
        f"{column.name} {column.iloc[row]!r} in data row {row + 1} {cause}. Write dates like "
        "2024-01-31; or delete the column, and rows are taken in file order"
    )
