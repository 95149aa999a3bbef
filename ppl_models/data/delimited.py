"""Delimited text, cut into cells by Arrow's CSV reader."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ppl_models.data import files, layout
from ppl_models.data.dates import looks_like_a_date
from ppl_models.data.grid import Grid, bytes_of
from ppl_models.data.layout import Row
from ppl_models.data.numerals import as_number
from ppl_models.data.read_options import ReadOptions

_BLOCK_CELLS = 2**15  # keeps temporary arrays small
_WIDE = 200  # from here on, the CSV reader's cost for each column outweighs that for the cells
_QUOTED = re.compile(r'"[^"]*"')


def read_delimited(path: Path, head: str, options: ReadOptions) -> tuple[Grid, int, str]:
    """Every cell below the title, as text; the title's number of lines; and the separator."""
    lines = head.split("\n", 100)[:100]
    n_title, separator = _title_and_separator(lines, options)
    top = "\n".join(lines[n_title:])
    first, *rest = _rows(top, separator, 2)
    # R's write.table gives no name to its quoted row labels.
    lacks_a_name = re.match(r'".*"\n"', top) and rest and len(rest[0]) == len(first) + 1
    is_padded = separator == " " and re.search(r"(?m)^ | $|  |\t", top)
    is_plain = len(separator.encode()) == 1 and not (lacks_a_name or is_padded)
    # An ordinary file is read a part at a time. Any doubt is settled from its whole text, below.
    if is_plain and len(first) >= _WIDE:
        lines_below = islice(files.read_lines(path, options.encoding), n_title, None)
        if grid := _by_lines(lines_below, len(first), separator):
            return grid, n_title, separator
    elif is_plain and options.encoding.lower() in ("utf-8", "utf8", "utf-8-sig"):
        with suppress(pa.ArrowInvalid, OSError), pa.input_stream(path) as stream:
            grid = _by_arrow(stream, len(first), separator, skip=n_title)
            if all(map(_is_ordinary, grid.blocks)):
                return grid, n_title, separator
    text = files.read_text(path, options.encoding).split("\n", n_title)[-1]
    if lacks_a_name:
        text = '""' + separator + text
    return _from_text(text, separator, n_title, options), n_title, separator


def separator_of(lines: list[str], options: ReadOptions) -> str:
    """A mark that cuts the first lines alike; or else the commonest one in the first."""
    if options.separator:
        return options.separator
    text = "\n".join(lines)
    lines = [line for line in _QUOTED.sub("x", text).split("\n") if line.strip()] or [""]
    if re.match(r"\s*\w+::\w+", lines[0]):  # as MovieLens has it
        return "::"
    for mark in "\t;":  # decimal commas can outnumber them
        if mark in lines[0] and len({line.count(mark) for line in lines}) == 1:
            return mark
    commas_are_in_numbers = "," in (options.decimal, options.thousands) and '"' not in text
    marks = ";\t" if commas_are_in_numbers else ",;\t"
    if any(mark in lines[0] for mark in marks):
        return max(marks, key=lines[0].count)
    whole = [line for line in lines if '"' not in line]  # the last may end within a quoted cell
    if "|" in lines[0] and len({line.count("|") for line in whole}) <= 1:
        return "|"
    if text.lstrip().startswith('"') and re.fullmatch("x(?: x)+", lines[0]):  # all are quoted
        return " "
    if options.thousands != " " and _are_spaced([line.split() for line in lines]):
        return " "
    return marks[0]


def _are_spaced(rows: list[Row]) -> bool:
    """Spaces also stand within cells, as in "light rain" and "Jan 2020". So numbers must show."""
    first, last = rows[0], rows[-1]
    if len(first) < 2 or len(last) - len(first) not in (0, 1):
        return False
    if looks_like_a_date(" ".join(last)) and not looks_like_a_date(last[0]):
        return False
    n_numbers = max(sum(as_number(cell) is not None for cell in row[:10]) for row in rows)
    if n_numbers > 1 and 2 * n_numbers >= len(last[:10]):
        return True
    is_labelled = not layout.has_number(first) or len(first) > 2 or looks_like_a_date(first[0])
    is_even = len({len(row) for row in rows[1:]}) == 1
    return is_even and is_labelled and all(map(layout.has_number, rows[1:]))


def _title_and_separator(lines: list[str], options: ReadOptions) -> tuple[int, str]:
    start = next((i for i, line in enumerate(lines) if line.strip(' ,;\t"')), None)
    if start is None:
        raise ValueError("The table is empty")
    if stated := re.fullmatch(r'"?sep=(.)"?', lines[start]):  # Excel's
        rest = lines[start + 1 :]
        n_title, separator = _title_and_separator(rest, replace(options, separator=stated[1]))
        return start + 1 + n_title, options.separator or separator
    for first in range(start + 1, min(len(lines), start + layout.MOST_TITLE_ROWS + 1)):
        if not lines[first].strip(' ,;\t"'):
            continue
        below = lines[first : first + 6]
        separator = separator_of(below, options)
        # Spaces do not cut a title into cells.
        title_mark = "\t" if separator == " " else separator
        if not layout.could_be_a_note(_rows(lines[start], title_mark)[0]):
            continue
        is_spaced = separator == " " and not lines[start].startswith("#")
        if is_spaced and len(lines[start].split()) == len(lines[first].split()):
            break
        above = [_rows(line, title_mark)[0] for line in lines[start:first]]
        rows = _rows("\n".join(below), separator)
        if any(rows[0]) and layout.is_title(above, rows, options):
            return first, separator
    return start, separator_of(lines[start : start + 6], options)


def _rows(text: str, separator: str, most: int = 6) -> list[Row]:
    text, separator = _with_one_mark(text, separator)
    reader = csv.reader(io.StringIO(text + "\n"), delimiter=separator)
    try:
        return [list(map(str.strip, row)) for row in islice(reader, most)]
    except csv.Error:  # a cell is longer than this module allows
        return [_QUOTED.sub("x", text).partition("\n")[0].split(separator)]


def _with_one_mark(text: str, separator: str) -> tuple[str, str]:
    """The parsers take a separator of one byte, once between cells."""
    if len(separator.encode()) > 1:
        return text.replace(separator, "\t"), "\t"
    if separator == " ":
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("  ", " ")
        text = text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    return text, separator


def _by_arrow(source: Any, width: int, separator: str, skip: int = 0, **parsing: Any) -> Grid:
    names = list(map(str, range(width)))
    block_size = max(2**19, 2**12 * width)  # each block has a cost for each column
    batches = pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, block_size=block_size),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, **parsing),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    ).to_batches()
    blocks = []
    while batches:  # each is freed once it is copied
        blocks.append(pa.concat_arrays(batches.pop(0).columns))
    return Grid([block for block in blocks if len(block)], width)


def _is_ordinary(block: pa.Array) -> bool:
    """A line break within a cell may come of a stray quote, and a NUL of another encoding."""
    text, _ = bytes_of(block)
    if not text.isascii():
        block.validate(full=True)  # that it is UTF-8
    return not (b"\n" in text or b"\r" in text or b"\0" in text)


def _by_lines(lines: Iterator[str], width: int, separator: str) -> Grid | None:
    """A wide table, or None unless each line is a whole row."""
    blocks = []
    while part := list(islice(lines, _BLOCK_CELLS // width + 1)):
        part = [line or separator * (width - 1) for line in part]
        if any('"' in line for line in part):
            try:
                rows = pa.array(csv.reader(part, delimiter=separator, strict=True))
            except csv.Error:
                return None
        else:
            rows = pc.split_pattern(part, separator)
        if pc.list_value_length(rows).to_pylist() != [width] * len(part):
            return None
        by_column = np.arange(len(part) * width).reshape(-1, width).T.ravel()
        blocks.append(rows.flatten().take(by_column))
    return Grid(blocks, width)


def _from_text(text: str, separator: str, n_title: int, options: ReadOptions) -> Grid:
    text, separator = _with_one_mark(text, separator)
    is_quoted = _is_quoted(text, separator, n_title)
    first = _rows(text[:10_000_000], separator, 1)[0] if is_quoted else None
    width = len(first) if first else text.partition("\n")[0].count(separator) + 1
    with suppress(pa.ArrowInvalid):
        parsing: Any = {"newlines_in_values": True} if is_quoted else {"quote_char": False}
        return _by_arrow(pa.py_buffer(text.encode()), width, separator, **parsing)
    # The rows differ in length. Some programs leave out a row's last cells if they are empty.
    last = text.rstrip(" \n").rpartition("\n")[2]
    if width > 1 and not {separator, '"'} & set(last) and options.footer is None:
        raise ValueError(
            f"The last line, {last!r:.40}, is a note or is cut short. Delete it, or give footer=1 "
            "(--footer 1)"
        )
    quoting = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    try:
        table = pd.read_csv(
            io.StringIO("\n" * n_title + text),  # so that errors give the file's own line numbers
            sep=separator,
            quoting=quoting,
            header=None,
            skiprows=n_title,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{str(error).rpartition('C error: ')[2].strip()}. The first line must be the header, "
            f"and text that holds {separator!r} must be in quotes. Or give the separator or "
            "decimal option (--separator, --decimal)"
        ) from None
    if separator == " ":  # an empty cell leaves no trace, so a short row may lack any of them
        is_short = (table[0] != "") & (table[width - 1] == "")
        if is_short.iloc[: len(table) - (options.footer or 0)].any():
            raise ValueError(
                f"Line {n_title + is_short.argmax() + 1} has fewer than {width} cells between its "
                "spaces. Write NA for a missing cell, or give the separator option (--separator)"
            )
    return Grid.of_cells(table.fillna("").to_numpy().T.ravel().tolist(), table.shape[1])


def _is_quoted(text: str, separator: str, n_title: int) -> bool:
    """A stray quote must not swallow later rows. Tab-separated files often have no quoting."""
    if '"' not in text:
        return False
    mark = re.escape(separator)
    padding = "" if separator == " " else " *"
    cell = rf'(?:"(?:[^"]++|"")*+"{padding}|[^"{mark}\n][^{mark}\n]*+|)'
    good = re.match(rf"(?:{cell}(?:[{mark}\n]|\Z))*+", text)
    if good is None or good.end() == len(text):
        return True
    if separator == "\t":
        return False
    line = n_title + text.count("\n", 0, good.end()) + 1
    raise ValueError(
        f"Line {line} has a cell that opens with a quote and does not end with one. If cells are "
        f"not separated by {separator!r}, give the separator option (--separator)"
    )
