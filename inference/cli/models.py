"""Each model's own options, and the reader of its files. `common` makes commands of these."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inference.cli.common import Encoding, Job

Texts = Annotated[
    Path,
    Argument(
        help="A folder of text files; or lines of text, CSV, JSON Lines, LDA-C or UCI counts."
    ),
]
Format = Annotated[
    str | None, Option(help="lines, csv, tsv, jsonl, ldac or uci, if the guess is wrong.")
]
Column = Annotated[str | None, Option(help="The column that holds the text.")]
Vocabulary = Annotated[Path | None, Option(help="The words of LDA-C or UCI counts, one a line.")]
Time = Annotated[
    str | None, Option(help="The column to sort by, or none. By default, dates or years.")
]
SequenceColumn = Annotated[str | None, Option(help="The column that tells sequences apart.")]
MinCount = Annotated[int | None, Option(help="Drop words with fewer tokens.")]
StopWords = Annotated[str | None, Option(help="english (the default), none, or a file of words.")]
Rows = Annotated[
    Path,
    Argument(help="A CSV, Excel or Parquet file. Blank and NA cells are missing."),
]
Components = Annotated[int, Option(help="The number of components or factors.")]
Columns = Annotated[
    str | None, Option(help="Comma-separated columns to use. By default, all measurements.")
]
Rotation = Annotated[str, Option(help="varimax, promax, oblimin or none.")]
Kind = Annotated[str, Option(help="Of Gaussians: full, tied, diagonal or spherical.")]


def lda(
    file: Texts,
    topics: Annotated[int, Option(help="The number of topics.")],
    alpha: Annotated[float | None, Option(help="Prior count of each topic in a document.")] = None,
    eta: Annotated[float | None, Option(help="Prior count of each word in a topic.")] = None,
    format: Format = None,
    column: Column = None,
    id_column: Annotated[str | None, Option(help="The column that holds document ids.")] = None,
    vocabulary: Vocabulary = None,
    encoding: Encoding = "utf-8",
    min_count: MinCount = None,
    stop_words: StopWords = None,
) -> Job:
    """topics in documents"""
    from ppl_models import LDA

    layout = {"format": format, "column": column, "id_column": id_column, "vocabulary": vocabulary}
    return Job(
        LDA(topics, alpha, eta), lambda: _corpus(file, encoding, min_count, stop_words, **layout)
    )


def gmm(
    file: Rows,
    components: Components,
    covariance: Kind = "full",
    columns: Columns = None,
    encoding: Encoding = "utf-8",
) -> Job:
    """a Gaussian mixture"""
    from ppl_models import GaussianMixture

    return Job(GaussianMixture(components, covariance), lambda: _table(file, columns, encoding))


def ppca(
    file: Rows,
    components: Components,
    rotation: Rotation = "none",
    columns: Columns = None,
    encoding: Encoding = "utf-8",
) -> Job:
    """probabilistic PCA"""
    from ppl_models import PPCA

    model = PPCA(components, _rotation(rotation))
    return Job(model, lambda: _table(file, columns, encoding))


def fa(
    file: Rows,
    components: Components,
    rotation: Rotation = "varimax",
    columns: Columns = None,
    encoding: Encoding = "utf-8",
) -> Job:
    """factor analysis"""
    from ppl_models import FactorAnalysis

    model = FactorAnalysis(components, _rotation(rotation))
    return Job(model, lambda: _table(file, columns, encoding))


def hmm(
    file: Annotated[
        Path, Argument(help="A table with a row for each step, one line of steps, or FASTA.")
    ],
    states: Annotated[int, Option(help="The number of hidden states.")],
    emission: Annotated[str, Option(help="gaussian, poisson or categorical.")] = "gaussian",
    covariance: Kind = "full",
    stickiness: Annotated[
        float, Option(help="A further prior count for staying in a state.")
    ] = 0.0,
    columns: Columns = None,
    time: Time = None,
    sequence: SequenceColumn = None,
    encoding: Encoding = "utf-8",
) -> Job:
    """a hidden Markov model"""
    from ppl_models import HMM
    from ppl_models.data.sequence_files import by_sequence, read_steps

    def read() -> Any:
        steps, names = read_steps(file, encoding, time, sequence)
        print(f"Steps are in the order of {steps.index.name or 'the file'}")
        steps = steps[_chosen_columns(file, steps, columns, symbols=emission == "categorical")]
        return by_sequence(steps, names)

    return Job(HMM(states, emission, covariance=covariance, stickiness=stickiness), read)


def ratings(
    file: Annotated[
        Path, Argument(help="A CSV, Excel or Parquet file with a row for each rating.")
    ],
    rank: Annotated[int, Option(help="The number of factors.")],
    columns: Annotated[
        str | None, Option(help="The user, item and rating columns, with commas.")
    ] = None,
    encoding: Encoding = "utf-8",
) -> Job:
    """matrix completion for ratings"""
    from ppl_models import MatrixCompletion
    from ppl_models.data import Ratings

    return Job(
        MatrixCompletion(rank), lambda: Ratings.read(file, columns and names_in(columns), encoding)
    )


def embedding(
    file: Annotated[
        Path, Argument(help="A folder of text files; or lines of text, CSV or JSON Lines.")
    ],
    dim: Annotated[int, Option(help="The length of a vector.")],
    window: Annotated[int, Option(help="The tokens on each side that are a word's context.")] = 5,
    weighting: Annotated[str, Option(help="ppmi, log or counts.")] = "ppmi",
    sparsity: Annotated[
        float, Option(help="Above 0: non-negative vectors with this share of zeros.")
    ] = 0.0,
    format: Format = None,
    column: Column = None,
    encoding: Encoding = "utf-8",
    min_count: MinCount = None,
    stop_words: StopWords = None,
) -> Job:
    """word embeddings"""
    from ppl_models import WordEmbedding

    model = WordEmbedding(dim, window, weighting=weighting, sparsity=sparsity)
    return Job(
        model, lambda: _corpus(file, encoding, min_count, stop_words, format=format, column=column)
    )


JOBS: dict[str, Any] = {
    "LDA": lda,
    "GaussianMixture": gmm,
    "PPCA": ppca,
    "FactorAnalysis": fa,
    "HMM": hmm,
    "MatrixCompletion": ratings,
    "WordEmbedding": embedding,
}


def names_in(columns: str) -> list[str]:
    return [name.strip() for name in columns.split(",")]


def _rotation(name: str) -> str | None:
    return None if name.lower() == "none" else name.lower()


def _corpus(
    file: Path, encoding: str, min_count: int | None, stop_words: str | None, **options: Any
) -> Any:
    from ppl_models.data import Corpus, files

    if min_count is not None:
        options["min_count"] = min_count
    if stop_words == "none":
        options["stop_words"] = None
    elif stop_words not in (None, "english"):
        options["stop_words"] = files.read_text(Path(str(stop_words)), encoding).split()
    return Corpus.read(file, encoding=encoding, **options)


def _table(path: Path, columns: str | None, encoding: str) -> Any:
    from ppl_models.data import read_table

    frame = read_table(path, encoding)
    return frame[_chosen_columns(path, frame, columns)]


def _chosen_columns(
    path: Path, frame: Any, columns: str | None, symbols: bool = False
) -> list[str]:
    """Says which columns are used, and why each other one is not."""
    from ppl_models.data.table_files import reasons_to_leave_out, refuse_misread_numbers

    reasons = reasons_to_leave_out(frame, text_is_data=symbols)
    used = [name for name in frame if name not in reasons]
    if columns is not None:
        used = names_in(columns)
        for name in used:
            if name not in frame:
                raise ValueError(f"{path} has no column {name!r}. Its columns are {list(frame)}")
            if frame[name].dtype.kind not in "iuf" and not symbols:
                raise ValueError(f"Column {name!r} cannot be used: {reasons[name]}")
        reasons = {name: "it is not in --columns" for name in frame if name not in used}
    elif not symbols:
        refuse_misread_numbers(frame)
    left_out = "".join(f"\nLeft out {name!r}: {reason}" for name, reason in reasons.items())
    if not used:
        raise ValueError(f"{path} has no column of measurements{left_out}")
    if symbols and len(used) > 1:
        raise ValueError(f"Say which of {used} holds the symbols, with --columns")
    print(f"Columns used: {', '.join(used)}{left_out}")
    return used
