"""Corpora from folders and files."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.data import files
from ppl_models.data.corpus import Corpus
from ppl_models.data.frames import read_frame
from ppl_models.data.read_options import ReadOptions

FORMATS = ("lines", "csv", "tsv", "jsonl", "ldac", "uci")
_BY_SUFFIX = {
    **dict.fromkeys([".csv", *files.BINARY_TABLES], "csv"),
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".ldac": "ldac",
    ".lda-c": "ldac",
}
_WORD = re.compile(r"[^\W\d][!-~\u00a1-\u0dff]*")  # in scripts without spaces, each sign counts
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst")
_MOST_ROWS_OR_COLUMNS = 100_000_000


def read_corpus(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    column: str | None = None,
    id_column: str | None = None,
    vocabulary: Any = None,
    encoding: str = "utf-8",
    **options: Any,
) -> Corpus:
    """Read a folder of text files, or one plain or gzipped file.

    format: one of `FORMATS`. By default the extension decides, or else the first lines.
    column, id_column: where a CSV or JSON Lines file has its text and ids.
    vocabulary: for LDA-C and UCI counts, the words or a file of them. By default, the vocabulary
        file beside the counts.
    options: for text, those of `Corpus.from_texts`; for counts, `ids`, `metadata` and
        those of `Corpus.filter`.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise ValueError(f"There is no file or folder {path}")
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    is_binary = path.suffix.lower() in files.BINARY_TABLES
    text = "" if path.is_dir() or is_binary else files.read_text(path, encoding)
    format = "folder" if path.is_dir() else format or _format_of(path, text)
    if format not in ("csv", "tsv", "jsonl") and (column is not None or id_column is not None):
        raise ValueError(f"{path} is read as {format}, which has no columns")
    if format not in ("ldac", "uci") and vocabulary is not None:
        raise ValueError(f"{path} is read as {format}; only ldac and uci take a vocabulary")
    if format == "folder":
        texts, metadata = _read_folder(path, encoding)
        return Corpus.from_texts(texts, **{"metadata": metadata, **options})
    try:
        if not (is_binary or text.strip()):
            raise ValueError("The file is empty")
        if format in ("ldac", "uci"):
            labels = {name: options.pop(name, None) for name in ("ids", "metadata")}
            if unknown := set(options) - {"min_count", "min_documents", "max_share", "max_words"}:
                raise ValueError(f"{min(unknown)} does not apply to a file of counts")
            words = _read_vocabulary(path, vocabulary, encoding)
            counts = _parse_ldac(text, words) if format == "ldac" else _parse_uci(text)
            corpus = Corpus.from_counts(counts, words, **labels)
            return corpus.filter(**options) if options else corpus
        if format == "lines":
            return Corpus.from_texts(pd.Series(dict(files.numbered_lines(text))), **options)
        texts, metadata = _parse_table(path, encoding, format, column, id_column)
        return Corpus.from_texts(texts, **{"metadata": metadata, **options})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def holds_counts(path: Path, format: str | None, encoding: str) -> bool:
    """Whether `read_corpus` would read counts, to which no text option applies."""
    if format is None and path.is_file() and path.suffix.lower() not in files.BINARY_TABLES:
        format = _format_of(path, files.read_text(path, encoding))
    return format in ("ldac", "uci")


def _format_of(path: Path, text: str) -> str:
    if files.suffix(path) in _BY_SUFFIX:
        return _BY_SUFFIX[files.suffix(path)]
    if re.match(r"\s*(?:0\s*\n\s*)*\d+(?:[ \t]+\d+:\S+)+[ \t]*(?:\n|$)", text):
        return "ldac"
    if path.name.startswith("docword") or re.match(r"\s*(?:\d+\s*\n\s*){3}\d+\s+\d+\s+\d+", text):
        return "uci"
    return "lines"


def _read_folder(folder: Path, encoding: str) -> tuple[pd.Series, pd.DataFrame]:
    """Text files at any depth, by relative path. The metadata holds each file's subfolder."""
    names = [
        name
        for name in sorted(p.relative_to(folder) for p in folder.rglob("*") if p.is_file())
        if not any(part.startswith(".") for part in name.parts)
        and (files.suffix(name) in _TEXT_SUFFIXES or not re.search("[a-z]", files.suffix(name)))
    ]
    if not names:
        raise ValueError(f"{folder} has no text files ({', '.join(_TEXT_SUFFIXES)}, no extension)")
    texts = pd.Series({name.as_posix(): files.read_text(folder / name, encoding) for name in names})
    return texts, pd.DataFrame({"folder": [n.parent.as_posix() for n in names]}, index=texts.index)


def _parse_table(
    path: Path, encoding: str, format: str, column: str | None, id_column: str | None
) -> tuple[pd.Series, pd.DataFrame]:
    options = ReadOptions(encoding, header=True, separator="\t" if format == "tsv" else None)
    is_json = format == "jsonl"
    table = read_frame(path, options, as_text=True, is_json=is_json)
    if not is_json:
        table = table.dropna(how="all")
    typed = read_frame(path, options, is_json=is_json).loc[table.index]
    table = table.reset_index(drop=True)
    if table.empty:
        raise ValueError("The table has no rows")
    for option, name in (("column", column), ("id_column", id_column)):
        if name is not None and name not in table:
            raise ValueError(f"{option} is {name!r}, but the columns are {list(table)}")
    texts = table.pop(_text_column(table) if column is None else column)
    if id_column is None:
        id_column = next((name for name in table if name.lower() in ("id", "doc_id")), None)
    if id_column is not None:
        ids = table.pop(id_column)
        table.index = texts.index = pd.Index([x.strip() if isinstance(x, str) else x for x in ids])
    metadata = typed[table.columns].set_axis(table.index)
    return texts.where(texts.notna(), ""), metadata


def _text_column(table: pd.DataFrame) -> str:
    """The column called "text", or the one that has far more words than any other."""
    for name in table:
        if name.lower() == "text":
            return str(name)
    sample = table.head(1000)
    n_words = sample.map(
        lambda cell: len(_WORD.findall(cell)) if isinstance(cell, str) else 0
    ).sum()
    best = str(n_words.idxmax())
    # A name of several words may be a first document, in a file that has no header.
    if len(best.split()) <= 2 and (n_words.drop(best) * 3 <= n_words[best]).all():
        return best
    raise ValueError(
        f"Say which column has the text, with the column option. The header row is {list(table)}"
    )


def _read_vocabulary(path: Path, vocabulary: Any, encoding: str) -> Any:
    if vocabulary is None:
        name = path.name.removesuffix(".gz")
        names = [f"{name}.vocab", f"{Path(name).stem}.vocab", "vocab.txt"]
        if name.startswith("docword"):
            names.insert(0, name.replace("docword", "vocab", 1))
        beside = (path.with_name(name + ending) for name in names for ending in ("", ".gz"))
        vocabulary = next((file for file in beside if file.is_file()), None)
    if not isinstance(vocabulary, str | PathLike):
        return vocabulary
    if not Path(vocabulary).is_file():
        raise ValueError(f"There is no vocabulary file {vocabulary}")
    lines = files.read_text(Path(vocabulary), encoding).strip().split("\n")
    return [line.strip() for line in lines]


_LDAC_LINE = re.compile(r"[0-9]{1,12}(?:\s++[0-9]{1,12}+:[0-9]{1,12}+(?:\.0*)?+)*+")
_UCI_LINE = r"[0-9]{1,12}+[ \t]++[0-9]{1,12}+[ \t]++[0-9]{1,12}+(?:\.0*)?+[ \t]*+(?:\n\s*+|\Z)"


def _whole_numbers(text: str) -> np.ndarray:
    """Some programs write a count as 3.0. Reading floats is several times slower."""
    return np.fromstring(text, float if "." in text else np.int64, sep=" ").astype(np.int64)


def _parse_ldac(text: str, words: Any) -> sparse.coo_array:
    """Each line is `n word:count ...`, with n pairs and words numbered from 0."""
    documents = []
    for number, line in (lines := files.numbered_lines(text)):
        if not _LDAC_LINE.fullmatch(line):
            raise ValueError(
                f"Line {number} is not `n word:count ...` in whole numbers from 0: {line:.60}"
            )
        numbers = _whole_numbers(line.replace(":", " "))
        pairs = numbers[1:].reshape(-1, 2)
        if numbers[0] != len(pairs):
            raise ValueError(f"Line {number} announces {numbers[0]} words but has {len(pairs)}")
        documents.append(pairs)
    columns, counts = np.concatenate(documents).T
    rows = np.repeat(np.arange(len(documents)), [len(pairs) for pairs in documents])
    n_words = columns.max(initial=-1) + 1 if words is None else len(words)
    if (outside := columns >= n_words).any():
        i = outside.argmax()
        raise ValueError(
            f"Line {lines[rows[i]][0]} has word {columns[i]}, counting from 0, but the vocabulary "
            f"has {n_words} words"
        )
    return _matrix(counts, rows, columns, len(documents), n_words)


def _parse_uci(text: str) -> sparse.coo_array:
    """The numbers of documents, words and entries; then `document word count`, from 1."""
    match = re.match(rf"\s*(?:[0-9]{{1,15}}\s+){{3}}(?:{_UCI_LINE})*+", text)
    if match is None:
        raise ValueError("A UCI file starts with its numbers of documents, words and entries")
    if match.end() < len(text):
        number = text.count("\n", 0, match.end()) + 1
        raise ValueError(
            f"Line {number} is not `document word count` in whole, non-negative numbers"
        )
    numbers = _whole_numbers(text)
    n_documents, n_words, n_entries = numbers[:3]
    rows, columns, counts = numbers[3:].reshape(-1, 3).T
    if len(counts) != n_entries:
        raise ValueError(f"The header announces {n_entries} entries but there are {len(counts)}")
    for name, values, most in (("document", rows, n_documents), ("word", columns, n_words)):
        if (outside := (values < 1) | (values > most)).any():
            i = outside.argmax()
            raise ValueError(f"Entry {i + 1} has {name} {values[i]}, outside 1 to {most}")
    return _matrix(counts, rows - 1, columns - 1, n_documents, n_words)


def _matrix(
    counts: np.ndarray, rows: np.ndarray, columns: np.ndarray, *shape: int
) -> sparse.coo_array:
    if max(shape) > _MOST_ROWS_OR_COLUMNS:
        raise ValueError(
            f"The file claims {shape[0]:,} documents and {shape[1]:,} words; the limit for each is "
            f"{_MOST_ROWS_OR_COLUMNS:,}. Each topic would need {24 * sum(shape) / 1e9:,.0f} GB"
        )
    return sparse.coo_array((counts, (rows, columns)), shape=shape)
