"""Ratings from CSV files, and which columns hold the user, the item and the rating."""

import re
from os import PathLike
from typing import Any

import pandas as pd

from ppl_models.data import delimited
from ppl_models.data.ratings import Ratings
from ppl_models.data.table_files import read_cells

_NAMES = [
    re.compile(rf"(?:{words})s?(?:[ _.-]?(?:id|name|idx))?", re.IGNORECASE)
    for words in (
        "user|customer|reviewer|rater|member|person",
        "item|movie|film|product|book|joke|song|track|business|anime|game|isbn|asin",
        "(?:book[ _.-])?rating|score|star|value|overall",
    )
]
_ROW_NAMES = ("", "rownames", "Unnamed: 0")
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})(?:\.0)?"


def named_columns(table: pd.DataFrame) -> list[Any] | None:
    """The user, item and rating columns, if the names mark exactly one of each."""
    found = [[name for name in table if pattern.fullmatch(str(name))] for pattern in _NAMES]
    return [names[0] for names in found] if all(len(names) == 1 for names in found) else None


def names_ids(names: Any) -> bool:
    """Whether one of these names marks a user, and one an item or a rating."""
    user, *others = (any(pattern.fullmatch(str(name)) for name in names[:20]) for pattern in _NAMES)
    return len(names) <= 20 and user and any(others)


def read_ratings(path: str | PathLike[str], columns: Any, encoding: str) -> Ratings:
    table = read_cells(path, encoding, _has_no_header)
    names = _columns(table) if columns is None else list(columns)
    if names is None or len(set(names)) != 3 or not set(names) <= set(table):
        raise ValueError(
            f"Say which three columns of {path} hold the user, the item and the rating, with the "
            f"columns option. Its columns are {list(table)!r:.200}"
        )
    values = delimited.with_numbers(table[names[2]])
    if values.dtype.kind not in "if":
        wrong = values[pd.to_numeric(values, errors="coerce").isna() & values.notna()]
        wrong = values.dropna() if wrong.empty else wrong
        raise ValueError(
            f"{path}: data row {wrong.index[0] + 1} has the rating {wrong.iloc[0]!r:.40}"
        )
    rated = values.notna()
    try:
        users, items = (_ids(table[name][rated]) for name in names[:2])
        return Ratings(users, items, values[rated])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_pairs(
    path: str | PathLike[str], columns: Any, encoding: str, known: tuple[pd.Index, pd.Index]
) -> list[pd.Index]:
    """The users and items of a file that may have no ratings, as ids of the `known` types."""
    table = read_cells(path, encoding, _has_no_header)
    if columns is None:
        columns = _columns(table.assign(rating="") if table.shape[1] == 2 else table)
        named = [[name for name in table if pattern.fullmatch(name)] for pattern in _NAMES[:2]]
        columns = [x for (x,) in named] if list(map(len, named)) == [1, 1] else columns
    if columns is None or len(columns) < 2 or not set(columns[:2]) <= set(table):
        raise ValueError(
            f"Say which columns of {path} hold the user and the item, with the columns option. Its "
            f"columns are {list(table)!r:.200}"
        )
    sides = zip(columns, known, strict=False)
    return [_ids(table[name], as_text=ids.dtype.kind not in "iu") for name, ids in sides]


def _has_no_header(cells: pd.DataFrame) -> bool:
    return bool(pd.to_numeric(cells.iloc[0].str.replace(",", "."), errors="coerce").notna().any())


def _columns(table: pd.DataFrame) -> list[Any] | None:
    """By name; or else by position, in three columns or in MovieLens's four without a header."""
    names = [name for name in table if name not in _ROW_NAMES]
    if names == ["x1", "x2", "x3", "x4"]:
        times = pd.to_numeric(table["x4"].head(100), errors="coerce")
        return names[:3] if (times > 1e8).all() else None
    out_of_place = any(
        p.fullmatch(name) for i, p in enumerate(_NAMES) for j, name in enumerate(names) if i != j
    )
    return named_columns(table) or (names if len(names) == 3 and not out_of_place else None)


def _ids(column: pd.Series, as_text: bool = False) -> pd.Index:
    """Integers if all are written as such. "007" and "NA" stay text."""
    codes, ids = pd.factorize(column.str.strip())
    if (ids == "").any():
        raise ValueError(
            f"Data row {column.index[(ids == '')[codes].argmax()] + 1} has no {column.name}"
        )
    return (
        ids.str.removesuffix(".0").astype("int64")
        if not as_text and ids.str.fullmatch(_WHOLE).all()
        else ids
    )[codes]
