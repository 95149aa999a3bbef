"""Sequences from files: a table with a row for each step, one line of steps, or FASTA."""

import re
from os import PathLike

import pandas as pd

from ppl_models.data import files
from ppl_models.data.table_files import is_id, read_table

_TIME = re.compile(r"date|time|date.?time|timestamp|year|day|step|t", re.IGNORECASE)


def read_steps(
    path: str | PathLike[str],
    encoding: str = "utf-8",
    time: str | None = None,
    sequence: str | None = None,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """A table indexed by time, in order; and each row's sequence, if there are several.

    time: the column to sort by. By default, one with a name like date or year, or with ISO dates.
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
        return files.with_numbers(pd.Series(re.split(r"\s*[,;]\s*|\s+", text))).to_frame("x1"), None

    table = read_table(path, encoding)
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
    times = _times(table, time)
    if times is None:
        if blank := re.search(r'\n[ \t,;"]*\n', text):
            raise ValueError(
                f"Line {text.count(chr(10), 0, blank.start()) + 2} of {path} is empty, and there "
                "is no "
                "time column to say whether it is a step. Write NA for a gap, or delete the line"
            )
        return table, names
    if (repeats := pd.concat([times, names], axis=1).duplicated()).any():
        raise ValueError(
            f"{times.name} has {times[repeats].iloc[0]} twice. If the file holds several "
            "sequences, "
            "name their column with the sequence option; or name another with the time option"
        )
    order = times.argsort(kind="stable").to_numpy()
    table = table.drop(columns=times.name).set_index(times).iloc[order]
    return table, None if names is None else names.iloc[order]


def _times(table: pd.DataFrame, chosen: str | None) -> pd.Series | None:
    for name, column in table.items() if chosen is None else [(chosen, table[chosen])]:
        named = chosen is not None or (_TIME.fullmatch(str(name)) and table.shape[1] > 1)
        if column.dtype.kind not in "iuf":
            if not named and not column.head(5).str.match(r"\d{4}-\d\d").fillna(False).all():
                continue
            column = pd.to_datetime(
                column, format="ISO8601", errors="coerce", utc=True
            ).dt.tz_localize(None)
        elif not named:
            continue
        if column.hasnans:
            raise ValueError(
                f"Data row {column.isna().argmax() + 1} has the {name} "
                f"{table[name][column.isna()].iloc[0]!r}. "
                "Times are numbers, or dates like 2024-01-31. Without that column, rows are taken "
                "in file order"
            )
        return column
    return None
