"""Tables in CSV, as people save them: separators, titles, headers and numbers."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_NUMBER = r"(?i:[-+]?(?:(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf))"
# For use within [ ]. pandas may hand a pattern to Arrow, whose \s knows only ASCII's spaces.
SPACES = "\\s\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
_IN_THOUSANDS = rf"[{SPACES}]*-?[1-9]\d{{0,2}}(?:\.\d{{3}})+[{SPACES}]*"
_MOST_TITLE_LINES = 20
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", "?", "."]


def separator_of(text: str) -> str:
    """A tab or semicolon that cuts the first rows alike; else the commonest mark in the first."""
    lines = re.sub(r'"[^"]*"', "", text.lstrip(" \n")[:100_000]).split("\n")[:5]
    for mark in "\t;":  # decimal commas can outnumber them
        if mark in lines[0] and len({line.count(mark) for line in lines if line.strip()}) == 1:
            return mark
    return max(",;\t", key=lines[0].count)


def without_title(text: str) -> str:
    """The text with blank lines in place of any notes above the table, and of Excel's sep= line."""
    lines = text[:100_000].split("\n")
    for first, line in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        try:
            begins = first > 0 and line.strip(' ,;\t"') and _begins_a_table(lines, first)
        except csv.Error:
            break
        if begins:
            return "\n" * first + text.split("\n", first)[-1]
    return text


def _begins_a_table(lines: list[str], first: int) -> bool:
    """Whether all above this line are notes.

    A note fills one cell where the table fills several. So does the header of a lone column whose
    cells hold commas; so a note must also be set apart, or stand above names and then numbers.
    A line that begins with # is a note, unless it could as well be the header or a row.
    """
    separator = separator_of(below := "\n".join(lines[first : first + 6]))
    header, *rows = (row for row in _cells(below, separator) if any(row))
    if any(len(row) != len(header) for row in rows[:-1] or rows):
        return False
    notes = [_cells(line, separator)[0] for line in lines[:first] if not re.match("sep=.$", line)]
    is_header = not _has_number(header) and not header[0].startswith("# ")
    names_numbers = is_header and bool(rows) and _has_number(rows[0])
    plain = [note for note in notes if any(note) and not note[0].startswith("#")]
    for note in (note for note in notes if any(note) and note[0].startswith("#")):
        if len(note) == len(header) and all(note[1:]) and not names_numbers:
            return False
    if not plain:
        return any(map(any, notes)) or len(notes) < first
    if sum(map(bool, header)) < 2 or any(sum(map(bool, x)) > 1 or _has_number(x) for x in plain):
        return False
    return names_numbers or (is_header and (not any(notes[-1]) or len(plain[0]) == len(header)))


def _has_number(row: list[str]) -> bool:
    return any(re.fullmatch(_NUMBER, cell.replace(",", ".")) for cell in row)


def _cells(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text + "\n"), delimiter=separator)
    return [[cell.strip() for cell in row] for row in rows]


def _quoting(text: str, separator: str) -> Any:
    """A stray quote must not swallow later rows. Tab-separated files often have no quoting."""
    if '"' not in text:
        return csv.QUOTE_NONE
    cell = rf'(?:"(?:[^"]++|"")*+" *|[^"{separator}\n][^{separator}\n]*+|)'
    good = re.match(rf"(?:{cell}(?:[{separator}\n]|\Z))*+", text)
    if good and good.end() < len(text):
        if separator == "\t":
            return csv.QUOTE_NONE
        line = text.count("\n", 0, good.end()) + 1
        raise ValueError(
            f"Line {line} has a cell that opens with a quote and does not end with one"
        )
    return csv.QUOTE_MINIMAL


def _split(text: str, separator: str) -> pd.DataFrame:
    quoting = _quoting(text, separator)
    quoted = quoting != csv.QUOTE_NONE
    first = text[:1_000_000].lstrip("\n").partition("\n")[0]
    names = list(map(str, range(re.sub('"[^"]*"' * quoted, "", first).count(separator) + 1)))
    with suppress(pa.ArrowInvalid):  # Arrow is ten times as quick, but needs rows of equal length
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quoted and '"', newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        return table.to_pandas()
    try:
        # With header=None a row that is too long is an error, and does not shift into an index.
        options = {"sep": separator, "quoting": quoting, "na_filter": False}
        return pd.read_csv(io.StringIO(text), header=None, dtype=str, **options)
    except pd.errors.EmptyDataError:
        raise ValueError("The table is empty") from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{str(error).rpartition('C error: ')[2].strip()}. The first line must be the header, "
            f"and text that holds {separator!r} must be in quotes"
        ) from None


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    """Without the rows and columns that are wholly blank. Most show at their first cell."""
    rows, columns = np.zeros(len(cells), np.bool_), []
    for name, column in cells.items():
        if not (len(rows) and rows.all() and column.iloc[0].strip()):
            filled = (column.str.strip() != "").to_numpy()
            rows |= filled
            if not filled.any():
                continue
        columns.append(name)
    return cells[columns] if rows.all() else cells.loc[rows, columns]


def parse_csv(
    text: str,
    separator: str | None = None,
    has_no_header: Callable[[pd.DataFrame], bool] | None = None,
) -> pd.DataFrame:
    """Every cell as text, under the names in the first row.

    If `has_no_header` says so of the cells, the first row is data, and the columns are x1, x2, ....
    Rows of empty cells are dropped; the index counts them.
    """
    separator = separator or separator_of(text)
    cells = _without_blanks(_split(text, separator))
    if cells.empty:
        raise ValueError("The table is empty")
    body = text.rstrip(" \n")
    last = body[body.rfind("\n") + 1 :]
    if cells.shape[1] > 1 and not {separator, '"'} & set(last):
        raise ValueError(f"The last line, {last!r:.40}, is a note or is cut short. Delete it")
    if has_no_header and has_no_header(cells):
        return cells.set_axis([f"x{i + 1}" for i in range(cells.shape[1])], axis=1)
    names = pd.Index(cells.iloc[0].str.strip().tolist())
    if (names[1:] == "").any():  # pandas and R leave the first name blank for row labels
        raise ValueError(f"A column has no name. The first line must be the header: {list(names)}")
    if names.has_duplicates:
        raise ValueError(f"Two columns are called {names[names.duplicated()][0]!r}")
    table = cells.iloc[1:].set_axis(names, axis=1).set_axis(cells.index[1:] - cells.index[0] - 1)
    if names.str.fullmatch(_NUMBER).all():
        return table
    suspects = table[table.iloc[:, 0] == names[0]]  # joined files repeat the header
    repeats = suspects.index[(suspects == list(names)).all(axis=1)]
    return table.drop(repeats) if len(repeats) else table


def starts_with_numbers(cells: pd.DataFrame) -> bool:
    """Whether every column of numbers starts with one, other than rising names like years."""
    top = cells.head(50).apply(lambda column: column.str.strip().str.replace(",", "."))
    is_number = top.apply(lambda column: column.str.fullmatch(_NUMBER))
    missing = top.isin(_MISSING)
    numeric = (is_number | missing).iloc[1:].all() & is_number.iloc[1:].any()
    if not (numeric.any() and (is_number | missing).iloc[0][numeric].all()):
        return False
    numbers = top.where(is_number).loc[:, numeric].astype(object).astype(float)
    first, rest = numbers.iloc[0], numbers.iloc[1:]
    steps = first.diff().iloc[1:]
    if not (top.iloc[0][numeric].str.isdigit().all() and (steps > 0).all()):
        return True
    counts_up = (steps == 1).all() and (len(first) > 1 or first.iloc[0] == 0)
    if counts_up and (len(first) >= 5 or (rest % 1 > 0).any(axis=None)):
        return False
    reach = rest.max() - rest.min()
    return not (
        len(rest) >= 3 and ((first > rest.max() + reach) | (first < rest.min() - reach)).all()
    )


def with_numbers(column: pd.Series) -> pd.Series:
    """Text cells as numbers if they all are. Codes with leading zeros stay text."""
    cells = pc.utf8_trim_whitespace(pa.array(column, pa.large_string()))
    short = pc.less(pc.binary_length(cells), 5)  # as every mark of a missing cell is
    if pc.any(short).as_py():
        cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)
    if (values := _numbers(cells)) is None:
        text = column.str.strip()
        return text.mask(text == "")
    whole = (values == np.floor(values)).all() and not pc.any(
        pc.match_substring_regex(cells, "[.eEnN]")
    ).as_py()
    return pd.Series(values.astype(np.int64) if whole else values, column.index, name=column.name)


def _numbers(cells: Any) -> np.ndarray | None:
    """None unless all match `_NUMBER`. It is slow, so it reads only what Arrow may let by."""
    if not _all_numbers(cells[:20]):
        return None
    try:
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    doubtful = pc.invert(pc.less(pc.abs(values), 1e15))
    for zero in ("0", "-0", "+0"):
        padded = pc.and_not(pc.starts_with(cells, zero), pc.starts_with(cells, f"{zero}."))
        doubtful = pc.or_(doubtful, padded)
    return np.array(values) if _all_numbers(cells.filter(doubtful)) else None


def _all_numbers(cells: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^{_NUMBER}$"), min_count=0).as_py())


def with_decimal_points(table: pd.DataFrame, text: str, source: Any) -> pd.DataFrame:
    """Semicolons between cells are the mark of a locale with decimal commas."""

    def converted(column: pd.Series) -> pd.Series:
        if column.str.contains(".", regex=False).any():
            return column
        return column.str.replace(
            rf"^([{SPACES}]*[-+]?\d*),(\d+(?:[eE][-+]?\d+)?[{SPACES}]*)$", r"\1.\2", regex=True
        )

    if separator_of(text) != ";" or (with_points := table.apply(converted)).equals(table):
        return table
    for name, column in table.items():
        if len(grouped := column[column.str.fullmatch(_IN_THOUSANDS)]):
            raise ValueError(
                f"{source} has decimal commas, so {grouped.iloc[0]!r} in column {name!r} may be "
                "in thousands. Save it without thousands separators"
            )
    return with_points
