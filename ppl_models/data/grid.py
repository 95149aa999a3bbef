"""A table's cells as text, kept so that nothing need be done for each cell or each column."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True, eq=False)
class Grid:
    """blocks: each has some rows, as one Arrow array of text with their columns end to end."""

    blocks: list[pa.Array]
    width: int

    @classmethod
    def of_cells(cls, cells: list[str], width: int = 1) -> "Grid":
        """From cells that are listed column by column."""
        return cls([pa.array(cells, pa.string())], width)

    def __len__(self) -> int:
        return sum(map(len, self.blocks)) // self.width

    def spans(self) -> list[slice]:
        """The rows of each block."""
        ends = np.cumsum([0, *map(len, self.blocks)]) // self.width
        return [slice(start, stop) for start, stop in pairwise(ends.tolist())]

    def column(self, i: int) -> pa.ChunkedArray:
        heights = [len(block) // self.width for block in self.blocks]
        parts = [block.slice(i * n, n) for block, n in zip(self.blocks, heights, strict=True)]
        return pa.chunked_array(parts, pa.string())

    def first_row(self) -> list[str]:
        height = len(self.blocks[0]) // self.width
        cells = self.blocks[0].take(np.arange(self.width) * height)
        return list(pc.utf8_trim_whitespace(cells).to_pylist())

    def columns(self, places: np.ndarray) -> "Grid":
        blocks = []
        for block in self.blocks:
            n = len(block) // self.width
            if len(places) == 1:
                blocks.append(block.slice(places[0] * n, n))
            else:
                blocks.append(block.take(np.add.outer(places * n, np.arange(n)).ravel()))
        return Grid(blocks, len(places))

    def as_one_block(self) -> pa.Array:
        cells = pa.concat_arrays(self.blocks)
        places = np.split(np.arange(len(cells)), np.cumsum(list(map(len, self.blocks)))[:-1])
        return cells.take(np.hstack([part.reshape(self.width, -1) for part in places]).ravel())

    def rows(self, is_kept: np.ndarray) -> "Grid":
        """The rows under this mask. A block that keeps all its rows is not copied."""
        blocks = []
        for block, span in zip(self.blocks, self.spans(), strict=True):
            if is_kept[span].all():
                blocks.append(block)
            elif is_kept[span].any():
                blocks.append(block.filter(pa.array(np.tile(is_kept[span], self.width))))
        return Grid(blocks, self.width)

    def rows_equal_to(self, row: list[str]) -> np.ndarray:
        """Their places. Spaces after a cell, or before any but the first, do not count."""
        first = self.column(0)
        is_like = pc.starts_with(first, row[0]) if row[0] else pc.less(first, "!")  # or spaces
        for i in range(1, min(self.width, 10)):  # a few columns rule out nearly all rows
            if not row[i] and pc.any(is_like).as_py():
                is_like = pc.and_(is_like, pc.less(self.column(i), "!"))
        if not pc.any(is_like).as_py():
            return np.array([], int)
        places = np.flatnonzero(is_like)
        is_equal: list[Any] = [np.array([], np.bool_)]
        for block in self.rows(np.array(is_like)).blocks:
            wanted = pa.array(row).take(np.repeat(np.arange(self.width), len(block) // self.width))
            matches = np.array(pc.equal(pc.utf8_trim_whitespace(block), wanted))
            is_equal.append(matches.reshape(self.width, -1).all(axis=0))
        return places[np.concatenate(is_equal)]


def bytes_of(cells: pa.Array) -> tuple[bytes, np.ndarray]:
    """Arrow keeps all the cells' bytes in one run. Cell i is from starts[i] to starts[i + 1]."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    text = data[starts[0] : starts[-1]].to_pybytes()
    return text, starts - starts[0] if starts[0] else starts
