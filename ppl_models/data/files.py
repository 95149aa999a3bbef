"""Opening files as text, and replacing them safely."""

import csv
import gzip
import json
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

BINARY_TABLES = (".xlsx", ".xlsm", ".parquet", ".xls", ".ods")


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
