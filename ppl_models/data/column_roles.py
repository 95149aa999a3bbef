"""What a column's name and cells say that it is: an id, a date, or a measurement."""

import re

import numpy as np
import pandas as pd

_ID = re.compile(
    r"|#|(?:.*[ _.#])?id|index|row.?(?:names?|number)?|unnamed: \d+"
    r"|(?:sample|subject|case|record|serial|patient|participant)[ _.]?(?:number|num|no)\.?",
    re.IGNORECASE,
)
_CODE = re.compile(r"(?i)(?:zip|post|postal)[ _.]?code|zip|fips")
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha"}
_YEAR_WORDS = {"year", "yr", "jahr", "année", "año", "anno", "ano"}
_CALENDAR = {"quarter": 4, "month": 12, "week": 53, "day": 366, "weekday": 7}  # and their largest


def words_in(name: str) -> list[str]:
    """Trade Date, trade_date and tradeDate all give trade and date."""
    return re.findall(r"[^\W_\d]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name) or re.search("[a-z]I[dD]$", name))


def names_a_date(name: str) -> bool:
    """Sales "to date" are not dates."""
    words = words_in(name)
    return "".join(words) in _DATE_WORDS or (bool(_DATE_WORDS & set(words)) and "to" not in words)


def names_counts(name: str) -> bool:
    return name.lower() in ("count", "counts", "freq", "frequency", "n")


def holds_years(name: str, values: np.ndarray) -> bool:
    """A name such as rain_per_year is not enough, so the values must be years too."""
    words = words_in(name)
    if name.lower() in _YEAR_WORDS:
        return True
    if not _YEAR_WORDS & set(words) or "per" in words:
        return False
    return bool(((values >= 1000) & (values <= 2200) & (values == np.floor(values))).all())


def reasons_to_leave_out(table: pd.DataFrame, text_is_data: bool = False) -> dict[str, str]:
    """Why each column that is no measurement should not be modelled."""
    reasons = {str(name): _reason(str(name), x, text_is_data) for name, x in table.items()}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(name: str, column: pd.Series, text_is_data: bool) -> str | None:
    is_numeric = column.dtype.kind in "iuf"
    cells = column.to_numpy(float, na_value=np.nan) if is_numeric else column.to_numpy(object)
    places = np.flatnonzero(~pd.isna(cells))
    cells = cells[places]
    if not len(cells):
        return "it is empty"
    if is_id(name):
        return "its name marks an id"
    if names_a_date(name):
        return "its name marks a date"
    if column.dtype.kind in "mM":
        return "it holds dates or times"
    if not is_numeric:
        return None if text_is_data else _kind_of_text(cells)
    if _CODE.fullmatch(name):
        return "its name marks a code"
    largest = _CALENDAR.get(name.lower())
    if holds_years(name, cells) or (largest and np.isin(cells, range(largest + 1)).all()):
        return "its name marks a date"
    if len(cells) > 3 and (cells - places == cells[0] - places[0]).all() and abs(cells[0]) < 1e15:
        return "it numbers the rows"
    return "it is constant" if cells.min() == cells.max() else None


def _kind_of_text(cells: np.ndarray) -> str:
    if isinstance(cells[0], bool | np.bool_):
        return "it holds true and false"
    words = (x for x in map(str, cells) if x != "NA" and not re.fullmatch(r"[-+\d.eE]+", x))
    return f"it holds text, such as {next(words, str(cells[0]))!r:.40}"
