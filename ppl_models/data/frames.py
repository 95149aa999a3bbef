"""Any file of rows and columns as a DataFrame: delimited text, Excel, Parquet or JSON."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ppl_models.data import dates, delimited, files, layout, numerals, typed_files
from ppl_models.data.grid import Grid
from ppl_models.data.layout import Row
from ppl_models.data.read_options import ReadOptions

HeaderRule = Callable[[Row], bool | None]  # from the first row; None leaves it to `layout`


@dataclass(frozen=True, eq=False)
class Cells:
    """A file's data rows. Blank rows are left out, but `rows` counts them, from 1.

    data: text as it is written, in a `Grid`; or a DataFrame, if the file has types.
    lines_above: how many lines of the file come before row 1.
    repeats: the numbers of the rows that were left out as repeats of the header.
    """

    data: Any
    names: list[str]
    rows: pd.Index
    options: ReadOptions
    lines_above: int = 0
    repeats: tuple[int, ...] = ()

    @property
    def n_empty(self) -> int:
        return int(self.rows[-1]) - len(self.rows) - sum(x < self.rows[-1] for x in self.repeats)

    def report(self) -> None:
        files.LOG.info(f"Read {files.counted(len(self.rows), 'row')}")
        if self.n_empty:
            files.LOG.info(f"Left out {files.counted(self.n_empty, 'empty row')}")

    def written(self, name: str) -> pd.Series:
        """A column as the file has it, so that "007" and "NA" survive."""
        i = self.names.index(name)
        if isinstance(self.data, Grid):
            return pd.Series(
                pd.arrays.ArrowExtensionArray(self.data.column(i)), self.rows, name=name
            )
        return self.data.iloc[:, i].set_axis(self.rows).rename(name)

    def select(self, name: str) -> "Cells":
        place = np.array([self.names.index(name)])
        data = self.data.columns(place) if isinstance(self.data, Grid) else self.data.iloc[:, place]
        return replace(self, data=data, names=[name])

    def without(self, places: np.ndarray) -> "Cells":
        """Without the rows at these places."""
        if not len(places):
            return self
        n_kept = len(self.rows) - len(places)
        if places[-1] == len(places) - 1:  # they are the first, and a range takes no memory
            rows = self.rows[len(places) :]
        else:
            rows = self.rows[:n_kept] if places[0] == n_kept else self.rows.delete(places)
        is_kept = np.ones(len(self.rows), np.bool_)
        is_kept[places] = False
        data = self.data.rows(is_kept) if isinstance(self.data, Grid) else self.data[is_kept]
        return replace(self, data=data, rows=rows)

    def typed(self) -> pd.DataFrame:
        """With numbers as numbers, and with missing cells as NaN."""
        is_text = isinstance(self.data, Grid)
        table = (numerals.typed if is_text else _with_own_types)(self.data, self.options)
        table.index, table.columns = self.rows, self.names
        if is_text:
            numerals.refuse_doubtful_marks(self.data, table, self.options)
        numbers = [x for x in map(numerals.as_number, self.options.codes) if x is not None]
        codes = numbers if is_text else [*numbers, *self.options.codes]
        if codes:  # numbers are matched by value, so that -999 is also -999.0
            table = table.mask(table.isin(codes))
        if self.options.date_format:
            table = dates.with_dates(table, self.options.date_format)
        return table


def holds_json(path: Any, head: str) -> bool:
    has_suffix = files.suffix(path) in (".json", ".jsonl", ".ndjson")
    return has_suffix or bool(re.match(r'\s*(?:\[\s*)?\{\s*"|\s*\[\s*\[', head))


def read_cells(
    path: str | PathLike[str],
    options: ReadOptions,
    *,
    is_json: bool = False,
    header_rule: HeaderRule | None = None,
) -> Cells:
    """The rows between any title and header, and any footer."""
    path = files.existing(path)
    files.record_input(path)
    kind = path.suffix.lower()
    is_workbook = kind in files.BINARY_TABLES and kind != ".parquet"
    if options.sheet is not None and not is_workbook:
        raise ValueError("The sheet option applies only to a workbook")
    if kind == ".parquet":
        cells = _of_named(typed_files.read_parquet(path), options)
    elif is_workbook:
        cells = _of_sheet(typed_files.read_sheet(path, options.sheet), options, header_rule)
    elif holds_json(path, head := files.read_head(path, options.encoding)) or is_json:
        table, has_names = typed_files.read_json(files.read_text(path, options.encoding))
        if has_names:
            cells = _of_named(table, options)
        elif table.shape[1] == 1 and not options.header:  # a plain list has no name in it
            cells = _of_named(table.set_axis(["x1"], axis=1), options)
        else:
            cells = _of_sheet(table, options, header_rule)
    else:
        text, n_title, separator = delimited.read_delimited(path, head, options)
        _report_title(head.split("\n", n_title)[:n_title])
        cells = _of_text(text, n_title, replace(options, separator=separator), header_rule)
    if options.footer:
        files.LOG.info(f"Left out {files.counted(options.footer, 'row')} at the end, as asked")
        cells = cells.without(np.arange(len(cells.rows))[-options.footer :])
    if not len(cells.rows) or not cells.names:
        raise ValueError("The table has no rows under its header")
    if len(set(cells.names)) < len(cells.names):
        names = pd.Index(cells.names)
        raise ValueError(f"Two columns are called {names[names.duplicated()][0]!r}")
    return cells


def _report_title(lines: list[str]) -> None:
    for line in lines:
        if line := line.strip(' ,;\t"'):
            files.LOG.info(f"Left out a line above the table: {line!r:.60}")


def _of_named(table: pd.DataFrame, options: ReadOptions) -> Cells:
    return Cells(
        table, list(map(str, table)), pd.RangeIndex(1, len(table) + 1, name="row"), options
    )


def _of_sheet(sheet: pd.DataFrame, options: ReadOptions, header_rule: HeaderRule | None) -> Cells:
    """A sheet is laid out as a CSV file is. So its text shows where the table is, and no more."""
    rows = [[str(cell).strip() for cell in row] for row in sheet.to_numpy(na_value=np.nan)]
    n_title = next((i for i, row in enumerate(rows) if any(row)), None)
    if n_title is None:
        raise ValueError("The table is empty")
    for first in range(n_title + 1, min(len(rows), layout.MOST_TITLE_ROWS + 1)):
        if any(rows[first]) and layout.is_title(rows[:first], rows[first : first + 6], options):
            n_title = first
            break
    _report_title([" ".join(row) for row in rows[:n_title]])
    by_column = [cell for column in zip(*rows[n_title:], strict=True) for cell in column]
    cells = _of_text(Grid.of_cells(by_column, sheet.shape[1]), n_title, options, header_rule)
    is_filled = [any(column) for column in zip(*rows[n_title:], strict=True)]
    data = sheet.iloc[cells.lines_above + cells.rows - 1, is_filled]
    if all(isinstance(cell, str) for cell in data.to_numpy().flat):  # it was pasted in as text
        return cells
    return replace(cells, data=data)


def _of_text(grid: Grid, n_title: int, options: ReadOptions, rule: HeaderRule | None) -> Cells:
    """From all that is below the title: without blank rows, blank columns and the header."""
    cells = Cells(grid, [], pd.RangeIndex(1, len(grid) + 1, name="row"), options, n_title)
    cells = cells.without(grid.rows_equal_to([""] * grid.width))
    if not len(cells.rows):
        raise ValueError("The table is empty")
    grid = _without_blank_columns(cells.data)
    first = grid.first_row()
    has_header = options.header
    if has_header is None and rule is not None:
        has_header = rule(first)
    if has_header is None:
        has_header = layout.has_header(grid, options)
    if not has_header:
        files.LOG.info("There is no header, so the first row is data")
        return replace(cells, data=grid, names=[f"x{i + 1}" for i in range(grid.width)])
    if "" in first[1:]:  # pandas and R leave the first name blank for row labels
        raise ValueError(f"A column has no name. The first line must be the header: {first!r:.200}")
    cells = replace(cells, data=grid, names=first, rows=cells.rows - 1, lines_above=n_title + 1)
    return _without_repeats(cells.without(np.array([0])))


def _without_blank_columns(grid: Grid) -> Grid:
    blank = [i for i, cell in enumerate(grid.first_row()) if not cell]
    blank = [
        i for i in blank if pc.all(pc.equal(pc.utf8_trim_whitespace(grid.column(i)), "")).as_py()
    ]
    if len(blank) == grid.width:
        raise ValueError("The table is empty")
    return grid.columns(np.delete(np.arange(grid.width), blank)) if blank else grid


def _without_repeats(cells: Cells) -> Cells:
    """Joined files repeat their header. But a row of words, or of numbers, may well equal it."""
    places = cells.data.rows_equal_to(cells.names)
    if not len(places) or all(numerals.as_number(name) is not None for name in cells.names):
        return cells
    rest = cells.without(places)
    if not len(rest.rows) or not layout.has_number(rest.data.first_row()):
        return cells
    files.LOG.warning(f"Left out {files.counted(len(places), 'repeat')} of the header")
    return replace(rest, repeats=tuple(cells.rows[places]))


def _with_own_types(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    table = table.copy(deep=False)
    for i in np.flatnonzero(table.dtypes == np.dtype(object)):
        table.isetitem(i, _of_one_type(table.iloc[:, i], options))
    return table


def _of_one_type(column: pd.Series, options: ReadOptions) -> pd.Series:
    """A column of text stays text. But text among numbers may be NA, or a number typed as text."""
    cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in column]
    column = pd.Series(cells, column.index, object)
    is_text = np.array([isinstance(cell, str) for cell in cells])
    others = pd.Series(column[~is_text].dropna().tolist())
    if is_text.any() and len(others) and others.dtype.kind in "iufM":
        parsed = numerals.typed(Grid.of_cells(column[is_text].tolist()), options)[0]
        if parsed.isna().all() or (parsed.dtype.kind in "if" and others.dtype.kind != "M"):
            column[is_text] = parsed.astype(object).where(parsed.notna(), None).to_numpy()
        else:
            column = column.map(str, na_action="ignore")
    return pd.Series(column.tolist(), column.index)
