"""The options that settle what a file alone cannot. Every reader and the command take them."""

from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, meaning: str) -> Any:
    """The command builds its own options, and their help, from these fields."""
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. None leaves a choice to the reader, which refuses if in doubt."""

    encoding: str = _option("utf-8", "The encoding of the text.")
    header: bool | None = _option(None, "Whether the first row holds the names of the columns.")
    separator: str | None = _option(None, "The mark between cells; or tab, or space.")
    decimal: str | None = _option(None, "The decimal mark: a point or a comma.")
    thousands: str | None = _option(None, "The mark between thousands.")
    missing: Any = _option(None, "A code for a missing cell, such as -999; or none. Repeat it.")
    sheet: str | None = _option(None, "The sheet of a workbook.")
    date_format: str | None = _option(None, "How dates are written, such as %d/%m/%y.")
