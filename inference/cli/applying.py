"""Applying a saved fit to a file of new data."""

import io
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inference.cli import common, models
from inference.cli.common import Encoding, SavedFit

# Three letters in any alphabet. pandas may hand a pattern to Arrow, whose \W knows only ASCII.
_WORD = re.compile(r"[^\W\d]{3}")


def apply(
    fit: SavedFit,
    file: Annotated[Path, Argument(help="New data, in a form that `fit` reads.")],
    out: Annotated[
        Path | None, Option(help="The CSV file to write. By default, standard output.")
    ] = None,
    format: models.Format = None,
    column: models.Column = None,
    id_column: Annotated[
        str | None, Option(help="The column that names documents or rows.")
    ] = None,
    vocabulary: models.Vocabulary = None,
    columns: Annotated[str | None, Option(help="The user and item columns, with a comma.")] = None,
    time: models.Time = None,
    sequence: models.SequenceColumn = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Apply a saved fit to new data, and write a table.

    It gives documents' topics, rows' components or factors, steps' states, the predicted ratings of
    pairs of user and item, or words' vectors.
    """
    from inference import load, registry
    from ppl_models.data.files import replacing

    common.check_outputs([out], [fit, file])
    result = load(fit)
    given = {
        "format": format,
        "column": column,
        "id_column": id_column,
        "vocabulary": vocabulary,
        "columns": columns,
        "time": time,
        "sequence": sequence,
    }
    options = {name: value for name, value in given.items() if value is not None}
    name = registry.name(result.model)
    reader, known = _READERS.get(name, (_rows, ["id_column"]))
    if unused := set(options) - set(known):
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to {name}")
    table = common.read_inputs(lambda: reader(result, file, encoding, **options), [out])
    text = _as_csv(table)
    if out is None:
        sys.stdout.write(text)
        return
    with replacing(out) as partial:  # the byte-order mark tells Excel that this is UTF-8
        partial.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def _texts(result: Any, file: Path, encoding: str, **options: Any) -> Any:
    from ppl_models.data import Corpus
    from ppl_models.data.corpus_files import holds_counts

    if result.data.tokenizer and not holds_counts(file, options.get("format"), encoding):
        options |= asdict(result.data.tokenizer) | {"min_count": 1}
    table = result.transform(Corpus.read(file, encoding=encoding, **options))
    if table.index.name == "document" and table.index.tolist() == list(range(len(table))):
        table.index = (table.index + 1).rename("row")  # as for a table with no ids
    if unseen := table.attrs.get("unseen_tokens"):
        print(f"Skipped {unseen:,} tokens of words that the fit does not know", file=sys.stderr)
    return _numbered(table)


def _rows(result: Any, file: Path, encoding: str, id_column: str | None = None) -> Any:
    import pandas as pd

    from ppl_models.data import delimited
    from ppl_models.data.table_files import is_id, read_cells

    cells = read_cells(file, encoding)
    if id_column is None:
        others = [name for name in cells if name not in result.data.columns]
        labels = [x for x in others if cells[x].is_unique and all(map(_WORD.search, cells[x]))]
        id_column = next(iter([*filter(is_id, others), *labels]), None)
    elif id_column not in cells:
        raise ValueError(f"{file} has no column {id_column!r}. Its columns are {list(cells)}")
    ids = (
        pd.Index(cells.index + 1, name="row")
        if id_column is None
        else pd.Index(cells.pop(id_column), name=id_column or "id")
    )
    rows = _in_columns(result, cells.apply(delimited.with_numbers)).set_axis(ids)
    table = _numbered(result.transform(rows))
    if hasattr(result, "predict"):
        table.insert(0, "component", table.to_numpy().argmax(axis=1))
    return table.assign(log_density=result.log_density(rows).to_numpy())


def _steps(result: Any, file: Path, encoding: str, **options: Any) -> Any:
    from ppl_models.data.sequence_files import by_sequence, read_steps

    steps, names = read_steps(file, encoding, **options)
    data = by_sequence(_in_columns(result, steps), names)
    table = _numbered(result.smooth(data))
    table.insert(0, "state", result.viterbi(data).to_numpy())
    return table if table.index.names != [None] else table.rename_axis("time")


def _pairs(result: Any, file: Path, encoding: str, columns: str | None = None) -> Any:
    from ppl_models.data.rating_files import read_pairs

    known = result.data.user_ids, result.data.item_ids
    return result.predict(*read_pairs(file, columns and models.names_in(columns), encoding, known))


_FOR_TEXT = (_texts, ["format", "column", "id_column", "vocabulary"])
_READERS: dict[str, tuple[Any, list[str]]] = {
    "LDA": _FOR_TEXT,
    "WordEmbedding": _FOR_TEXT,
    "HMM": (_steps, ["time", "sequence"]),
    "MatrixCompletion": (_pairs, ["columns"]),
}


def _in_columns(result: Any, table: Any) -> Any:
    """The fit's columns, by name; or by position, if it has no names."""
    from ppl_models.data.table_files import refuse_misread_numbers

    wanted = result.data.columns
    if wanted.dtype.kind != "i" and not len(wanted) == table.shape[1] == 1:
        if len(absent := wanted.difference(table.columns)):
            raise ValueError(f"The data lacks the columns {absent.tolist()}")
        table = table[wanted]
    if getattr(result.data, "symbols", None) is None:
        refuse_misread_numbers(table)
    return table


def _numbered(table: Any) -> Any:
    return table.add_prefix(f"{table.columns.name}_").rename_axis(columns=None)


def _as_csv(table: Any) -> str:
    """Text is quoted. An apostrophe goes before any that a spreadsheet would run."""
    import pyarrow as pa
    import pyarrow.csv

    def plain(cell: Any) -> Any:
        return (
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
            else cell
        )

    def written(column: Any) -> Any:
        return column if column.dtype.kind in "iuf" else column.astype(str).map(plain)

    table = table.reset_index(allow_duplicates=True)
    names = [plain(str(name)) for name in table]
    columns = [pa.array(written(column)) for _, column in table.items()]
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names), buffer := io.BytesIO())
    return buffer.getvalue().decode()
