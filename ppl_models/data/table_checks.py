"""Cells that would be fitted as data but are not: totals, codes for missing, mistyped numbers."""

import re

import numpy as np
import pandas as pd

from ppl_models.data.column_roles import is_id
from ppl_models.data.numerals import MISSING, SPACES, as_number
from ppl_models.data.read_options import ReadOptions

_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
_OTHER_CODES = [-9, -777, -888, -997, -998, -7777, -8888, -9997, -9998, -999.25, -32768]
_CODES = [*_NINES, *(-code for code in _NINES), *_OTHER_CODES]
_LONG_CODE = 777
_FILL = 1e30  # netCDF and Fortran programs fill gaps with numbers beyond this
_TOTAL = re.compile(r"(?i)(?:(?:grand |overall |sub)?totals?|sums?|summe|gesamt):?")
_AVERAGE = re.compile(r"(?i)(?:grand |overall )?(?:averages?|avg\.?|means?|median|std|stdev):?")
_LIKE_A_NUMBER = re.compile(rf"[-+\u2212$€£{SPACES}]*[\d.,{SPACES}'’]*\d[{SPACES}%€]*")
_MOST_SUMMARIES = 4  # a sum or mean may have a few others below it, such as a standard deviation
_BLOCK_CELLS = 2**17
_MOST_COLUMNS = 20  # these are enough to tell a row of sums
_COINCIDENCE = 1e-4  # a row that equals the means by a smaller chance than this is their row


def refuse_misread_numbers(table: pd.DataFrame) -> None:
    """A column of numbers with a typo, a unit or thousands separators is not a column of text."""
    for name, column in table.select_dtypes(exclude="number").items():
        if is_id(str(name)) or column.dtype.kind in "mMb":
            continue
        cells = column.dropna().astype(str)
        cells = cells[~cells.isin(MISSING)]
        sample = cells.iloc[:: len(cells) // 1000 + 1]
        n_like = sum(map(_is_like_a_number, sample))
        if not n_like or 2 * n_like < len(sample):
            continue
        wrong = cells[pd.to_numeric(cells, errors="coerce").isna()]
        if len(wrong):
            row = wrong.index[0] + (table.index.name != "row")  # rows are numbered from 1
            raise ValueError(
                f"Column {name!r} holds numbers, but data row {row} has "
                f"{wrong.iloc[0]!r:.40}. Give the missing, decimal or thousands option (--missing, "
                "--decimal, --thousands), or leave the column out"
            )


def _is_like_a_number(cell: str) -> bool:
    if re.fullmatch(r"\d\d?\.\d\d?\.\d+|\d{4}\.\d\d\.\d\d", cell):
        return False  # a date, or a version
    return bool(_LIKE_A_NUMBER.fullmatch(cell)) or as_number(cell) is not None


def refuse_missing_codes(table: pd.DataFrame, options: ReadOptions) -> None:
    """A run of nines that lies far from the rest of its column stands for a missing cell."""
    if options.has_no_other_codes:
        return
    numeric = _numeric_places(table)
    size = max(_BLOCK_CELLS // len(table), 1)  # one column of a tall table, or many of a wide one
    for start in range(0, len(numeric), size):
        group = numeric[start : start + size]
        values = _values(table, group)
        for ends in (np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)):
            for i in np.flatnonzero(np.isin(ends, _CODES) | _is_fill(ends)):
                name, code = table.columns[group[i]], f"{ends[i]:.10g}"
                if not is_id(name) and _is_apart(ends[i], values[:, i]):
                    raise ValueError(
                        f"Column {name!r} has {code}, far from its other values. If that marks a "
                        f"missing cell, give missing={code} (--missing {code}). If it is a value, "
                        "give missing='none' (--missing none)"
                    )


def _is_fill(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (np.abs(values) >= _FILL)


def _is_apart(code: float, values: np.ndarray) -> bool:
    long_codes = [x for x in _CODES if abs(x) >= _LONG_CODE]
    others = values[np.isfinite(values) & ~np.isin(values, long_codes)]
    others = others[others != code]
    is_long = abs(code) >= _LONG_CODE
    if abs(code) >= _FILL:
        return bool(len(others)) and bool(np.abs(others).max() < _FILL**0.5)
    if len(others) < (2 if is_long else 5):
        return is_long and code < 0
    if code <= -99 and others.min() >= 0:
        return True
    gap = np.abs(others - code).min()
    return bool(gap > np.ptp(others) * (1 if is_long else 2))


def refuse_summary_rows(table: pd.DataFrame, options: ReadOptions) -> None:
    """A row of sums or means, among the last or at the top. The index has the rows' numbers."""
    if options.footer == 0:
        return
    n_rows = len(table)
    numeric = _numeric_places(table)
    measured = [i for i in numeric[:_MOST_COLUMNS] if not is_id(table.columns[i])]
    columns = [_Column(_values(table, np.array([i]))[:, 0]) for i in measured]
    others = np.setdiff1d(np.arange(table.shape[1]), numeric)[:_MOST_COLUMNS]
    labels = [table.iloc[:, i] for i in others]
    for place in [*range(max(n_rows - _MOST_SUMMARIES, 1), n_rows), 0]:
        tried = (column.chance_of_summary(place) for column in columns)
        chances = [chance for chance in tried if chance is not None]
        matches = [chance for chance in chances if chance <= 1]
        agrees = 2 * len(matches) > len(chances)
        if label := _summary_label(labels, place, agrees):
            kind = f"a {label!r} row"
        elif agrees and np.prod(matches) < _COINCIDENCE:
            kind = "the sums or means of the others"
        else:
            continue
        where = "the last row" if place == n_rows - 1 else "a row"
        n = n_rows - place
        cure = f"Give footer={n} (--footer {n}) to leave it out" if place else "Delete it"
        raise ValueError(
            f"At data row {table.index[place]}, {where} is {kind}. {cure}, or give footer=0 "
            "(--footer 0) if it is data"
        )


def _summary_label(columns: list[pd.Series], place: int, numbers_agree: bool) -> str | None:
    """A word such as Average may be a category. It then comes again, or the numbers are others."""
    for column in columns:
        cell = str(column.iloc[place]).strip()
        is_total, is_average = _TOTAL.fullmatch(cell), _AVERAGE.fullmatch(cell)
        if not (is_total or is_average) or (column == column.iloc[place]).sum() > 1:
            continue
        is_last = place == len(column) - 1
        if numbers_agree or (is_last and (is_total or column.dropna().is_unique)):
            return cell
    return None


class _Column:
    """A column of numbers, summed once, so that several of its cells can be tried as summaries."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        is_seen = np.isfinite(values)
        self.count = np.count_nonzero(is_seen)
        with np.errstate(over="ignore"):
            self.total = (values if self.count == len(values) else values[is_seen]).sum()

    def chance_of_summary(self, place: int) -> float | None:
        """The chance that a cell of data would be as near the others' sum or mean as this one is.

        It is infinite if the cell is neither, and None if the column cannot tell.
        """
        value = float(self.values[place])
        skipped = self.values[place:] if place else self.values[:1]
        skipped = skipped[np.isfinite(skipped)]
        n = self.count - len(skipped)
        if not abs(value) < 1e100 or n < 3 or not abs(self.total) < 1e100:
            return None
        total = float(self.total - skipped.sum())
        decimals = len(f"{value:.9f}".rstrip("0").partition(".")[2])
        step = max(10.0**-decimals, 1e-9 * abs(value))  # as the cell is rounded
        is_sum = abs(value - total) <= 0.51 * step * (n**0.5 if decimals else 1)
        if not is_sum and abs(value - total / n) > 0.51 * step:
            return np.inf
        others = (self.values[:place] if place else self.values[1:])[:1000]
        others = others[np.abs(others) < 1e100]
        if len(others) < 3 or np.ptp(others) == 0:
            return None
        is_largest = is_sum and value > 2 * others.max() > 0
        is_finer = decimals > 0 and (others.round(decimals - 1) == others).all()
        if len(others) >= 5 and (is_largest or is_finer):
            return 0.0
        # Where answers are a few whole numbers, many rows are at their rounded means.
        chance = float(step / others.std())
        return 0.003 if is_largest else chance if chance < 0.2 else 1.0


def _numeric_places(table: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero([kind.kind in "iuf" for kind in table.dtypes])


def _values(table: pd.DataFrame, places: np.ndarray) -> np.ndarray:
    part = table.iloc[:, places[0]] if len(places) == 1 else table.iloc[:, places]
    if len(places) == 1 and isinstance(part.dtype, np.dtype):
        return part.to_numpy()[:, None]  # with no copy
    return part.to_numpy(np.float64, na_value=np.nan).reshape(len(table), -1)
