"""Opening text files and reading their tables."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

_NUMBER = r"(?i:[-+]?(?:(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf))"
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", "?", "."]


def existing(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise ValueError(f"There is no file {path}")
    return path


def suffix(path: Path) -> str:
    """The file's extension, looking through .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str) -> str:
    """The contents of a plain or gzipped file, with "\\n" line ends and no byte-order mark."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            text = str(file.read())
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Name its encoding with the encoding option: "
            "cp1252, latin-1 or utf-16, for instance"
        ) from None
    except LookupError:
        raise ValueError(f"There is no encoding called {encoding!r}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None
    if "\0" in text:
        raise ValueError(
            f"{path} is not {encoding} text: it has NUL bytes. Is its encoding utf-16?"
        )
    return text.removeprefix("\ufeff")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Lines that are not blank, numbered from 1."""
    return [(i, line.strip()) for i, line in enumerate(text.split("\n"), 1) if line.strip()]


def separator_of(text: str) -> str:
    """A tab or semicolon that cuts the first rows alike; else the commonest mark in the first."""
    lines = re.sub(r'"[^"]*"', "", text.lstrip(" \n")[:100_000]).split("\n")[:5]
    for mark in "\t;":  # decimal commas can outnumber them
        if mark in lines[0] and len({line.count(mark) for line in lines if line.strip()}) == 1:
            return mark
    return max(",;\t", key=lines[0].count)


def _quoting(text: str, separator: str) -> Any:
    """A stray quote must not swallow later rows. Tab-separated files often have no quoting."""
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


def parse_csv(
    text: str,
    separator: str | None = None,
    has_no_header: Callable[[pd.DataFrame], bool] | None = None,
) -> pd.DataFrame:
    """Every cell as text, under the names in the first row.

    If `has_no_header` says so of the cells, the first row is data, and the columns are x1, x2, ....
    """
    separator = separator or separator_of(text)
    options = {"sep": separator, "quoting": _quoting(text, separator), "na_filter": False}
    try:
        # With header=None a row that is too long is an error, and does not shift into an index.
        cells = pd.read_csv(io.StringIO(text), header=None, dtype=str, **options)
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{str(error).rpartition('C error: ')[2].strip()}. The first line must be the header, "
            f"and text that holds {separator!r} must be in quotes"
        ) from None
    filled = cells.apply(lambda column: column.str.strip() != "")
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise ValueError("The table is empty")
    if has_no_header and has_no_header(cells):
        return cells.set_axis([f"x{i + 1}" for i in range(cells.shape[1])], axis=1).reset_index(
            drop=True
        )
    names = pd.Index(cells.iloc[0].str.strip().tolist())
    if (names[1:] == "").any():  # pandas and R leave the first name blank for row labels
        raise ValueError(f"A column has no name. The first line must be the header: {list(names)}")
    if names.has_duplicates:
        raise ValueError(f"Two columns are called {names[names.duplicated()][0]!r}")
    table = cells.iloc[1:].set_axis(names, axis=1)
    return table[(table != list(names)).any(axis=1)].reset_index(drop=True)  # joined files' headers


def starts_with_numbers(cells: pd.DataFrame) -> bool:
    """Whether every column of numbers starts with one, other than rising names like years."""
    top = cells.head(50).apply(lambda column: column.str.strip().str.replace(",", "."))
    is_number, missing = top.apply(lambda column: column.str.fullmatch(_NUMBER)), top.isin(_MISSING)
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


def parse_json_lines(text: str) -> pd.DataFrame:
    """A row for each line's object."""
    records = []
    for number, line in numbered_lines(text):
        try:
            records.append(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"Line {number} is not JSON: {error.msg}") from None
        if not isinstance(records[-1], dict):
            raise ValueError(f"Line {number} is not a JSON object")
    return pd.DataFrame(records, dtype=object)


def with_numbers(column: pd.Series) -> pd.Series:
    """Text cells as numbers if they all are. Codes with leading zeros stay text."""
    cells = column.str.strip()
    missing = cells.isin(_MISSING)
    if not cells[~missing].str.fullmatch(_NUMBER).all():
        return cells.mask(cells == "")
    whole = cells.str.fullmatch(r"[-+]?[0-9]+").all()
    return cells.mask(missing).astype(object).astype("int64" if whole else "float64")
