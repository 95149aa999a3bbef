"""Opening text files and reading their tables."""

import csv
import gzip
import io
import json
import re
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_NUMBER = r"(?i:[-+]?(?:(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf))"
BINARY_TABLES = (".xlsx", ".xlsm", ".parquet", ".xls", ".ods")
_MOST_TITLE_LINES = 20
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", "?", "."]


def existing(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise ValueError(f"There is no file {path}")
    return path


@contextmanager
def replacing(path: str | PathLike[str], name: str | None = None) -> Iterator[Path]:
    """A file beside the target, later moved onto it, so that a failure leaves the old one whole."""
    path = checked_target(path)
    partial = path.with_name(name or f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checked_target(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise ValueError(f"Cannot save to {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot save to {path}: it is not a file")
    return path


def suffix(path: Path) -> str:
    """The file's extension, looking through .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str) -> str:
    """The contents of a plain or gzipped file, with "\\n" line ends and no byte-order mark.

    An Excel or Parquet file gives its table as CSV, so that all are read by the same rules.
    """
    if path.suffix.lower() in BINARY_TABLES:
        return _as_csv(path)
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


def _as_csv(path: Path) -> str:
    is_parquet = path.suffix.lower() == ".parquet"
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"{path} is not read. Save it as .xlsx or .csv")
    try:
        if is_parquet:
            table = pd.read_parquet(path, dtype_backend="numpy_nullable")
        else:
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:  # each layer of these libraries has its own
        raise ValueError(f"{path} is not a whole {path.suffix} file: {error}") from error
    options = {"quoting": csv.QUOTE_ALL, "lineterminator": "\n"}  # no cell can seem to be two
    if is_parquet:
        labelled = table.index.names != [None] or not isinstance(table.index, pd.RangeIndex)
        return str(table.to_csv(index=labelled, **options))
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(filled) != 1:
        raise ValueError(f"{path} must have one sheet with cells in it, and has {list(filled)}")
    return str(filled.popitem()[1].to_csv(header=False, index=False, **options))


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
    cells = _split(text, separator)
    filled = cells.apply(lambda column: column.str.strip() != "")
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise ValueError("The table is empty")
    last = text.rstrip(" \n").rpartition("\n")[2]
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
    return table.drop(suspects.index[(suspects == list(names)).all(axis=1)])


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


def parse_json_lines(text: str) -> pd.DataFrame:
    """A row for each line's object."""
    records = []
    for number, line in numbered_lines(text):
        try:
            records.append(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"Line {number} is not JSON: {error.msg}") from None
        if "\\ud" in line.lower():  # a text that was cut within an emoji, which pandas cannot hold
            records[-1] = json.loads(
                json.dumps(records[-1], ensure_ascii=False).encode(errors="replace")
            )
        if not isinstance(records[-1], dict):
            raise ValueError(f"Line {number} is not a JSON object")
    return pd.DataFrame(records, dtype=object)


def with_numbers(column: pd.Series) -> pd.Series:
    """Text cells as numbers if they all are. Codes with leading zeros stay text."""
    cells = pc.utf8_trim_whitespace(pa.array(column, pa.large_string()))
    missing = pc.is_in(cells, pa.array(_MISSING))
    if pc.or_(missing, pc.match_substring_regex(cells, f"^{_NUMBER}$")).to_numpy(False).all():
        values = np.array(pc.if_else(missing, None, cells).cast(pa.float64()))
        whole = (values == np.floor(values)).all() and not pc.any(
            pc.match_substring_regex(cells, "[.eEnN]")
        ).as_py()
        return pd.Series(
            values.astype(np.int64) if whole else values, column.index, name=column.name
        )
    text = column.str.strip()
    return text.mask(text == "")


def with_decimal_points(table: pd.DataFrame, text: str, source: Any) -> pd.DataFrame:
    """Semicolons between cells are the mark of a locale with decimal commas."""

    def converted(column: pd.Series) -> pd.Series:
        if column.str.contains(".", regex=False).any():
            return column
        return column.str.replace(
            r"^(\s*[-+]?\d*),(\d+(?:[eE][-+]?\d+)?\s*)$", r"\1.\2", regex=True
        )

    if separator_of(text) != ";" or (with_points := table.apply(converted)).equals(table):
        return table
    for name, column in table.items():
        if len(grouped := column[column.str.fullmatch(r"\s*-?[1-9]\d{0,2}(?:\.\d{3})+\s*")]):
            raise ValueError(
                f"{source} has decimal commas, so {grouped.iloc[0]!r} in column {name!r} may be "
                "in thousands. Save it without thousands separators"
            )
    return with_points
