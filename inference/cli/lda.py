"""The commands for LDA."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inference.cli import common
from inference.cli.common import Encoding, Out, Quiet, Seed, TestShare, Threads

_ENGINES = "gibbs, vem, svi, cvb0, onlinevb or nuts"

File = Annotated[
    Path,
    Argument(
        help="A folder of text files; or lines of text, CSV, JSON Lines, LDA-C or UCI counts."
    ),
]
Topics = Annotated[int, Option(help="The number of topics.")]
Alpha = Annotated[float | None, Option(help="Prior count of each topic in a document.")]
Eta = Annotated[float | None, Option(help="Prior count of each word in a topic.")]
Format = Annotated[
    str | None, Option(help="lines, csv, tsv, jsonl, ldac or uci, if the guess is wrong.")
]
Column = Annotated[str | None, Option(help="The column that holds the text.")]
IdColumn = Annotated[str | None, Option(help="The column that holds document ids.")]
Vocabulary = Annotated[Path | None, Option(help="The words of LDA-C or UCI counts, one a line.")]
MinCount = Annotated[int | None, Option(help="Drop words with fewer tokens.")]
StopWords = Annotated[str | None, Option(help="english (the default), none, or a file of words.")]


def fit(
    file: File,
    topics: Topics,
    engine: Annotated[str | None, Option(help=f"{_ENGINES}. By default, the best suited.")] = None,
    seed: Seed = None,
    out: Out = None,
    alpha: Alpha = None,
    eta: Eta = None,
    format: Format = None,
    column: Column = None,
    id_column: IdColumn = None,
    vocabulary: Vocabulary = None,
    encoding: Encoding = "utf-8",
    min_count: MinCount = None,
    stop_words: StopWords = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Find topics in documents."""
    from ppl_models import LDA

    model = LDA(topics, alpha, eta)
    chosen = None if engine is None else common.engine_named(model, engine)
    common.check_out(out, file)
    corpus = _read(file, format, column, id_column, vocabulary, encoding, min_count, stop_words)
    common.fit_and_report(model, corpus, chosen, out, seed, threads, quiet)


def compare(
    file: File,
    topics: Topics,
    engine: Annotated[list[str] | None, Option(help=f"{_ENGINES}; repeat it.")] = None,
    seed: Seed = None,
    test: TestShare = 0.1,
    alpha: Alpha = None,
    eta: Eta = None,
    format: Format = None,
    column: Column = None,
    id_column: IdColumn = None,
    vocabulary: Vocabulary = None,
    encoding: Encoding = "utf-8",
    min_count: MinCount = None,
    stop_words: StopWords = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Compare engines on held-out documents."""
    from ppl_models import LDA

    model = LDA(topics, alpha, eta)
    engines = [common.engine_named(model, name) for name in engine or []]
    corpus = _read(file, format, column, id_column, vocabulary, encoding, min_count, stop_words)
    common.compare_and_report(model, corpus, engines, test, seed, threads, quiet)


def demo(seed: int = 0, threads: Threads = None, quiet: Quiet = False) -> None:
    """Fit 20 topics to the State of the Union addresses with three engines."""
    import inference
    from inference import SVI, Gibbs, VariationalEM
    from ppl_models import LDA
    from ppl_models.data import examples

    print("State of the Union addresses, a paragraph a document", flush=True)
    corpus = examples.state_of_the_union()
    print(corpus, end="\n\n", flush=True)
    engines = [VariationalEM(), SVI(), Gibbs()]
    result = inference.compare(
        LDA(20), corpus, engines, seed=seed, threads=threads, progress=not quiet
    )
    print(f"\nTopics from Gibbs\n{result.fits['Gibbs'].overview()}\n")
    print(f"Held-out perplexity, where lower is better, and seconds\n{result}\n")
    print(common.diagnostics(result.fits["Gibbs"]))


def _read(
    file: Path,
    format: str | None,
    column: str | None,
    id_column: str | None,
    vocabulary: Path | None,
    encoding: str,
    min_count: int | None,
    stop_words: str | None,
) -> Any:
    from ppl_models.data import Corpus, files

    options: dict[str, Any] = {} if min_count is None else {"min_count": min_count}
    if stop_words == "none":
        options["stop_words"] = None
    elif stop_words not in (None, "english"):
        options["stop_words"] = files.read_text(Path(str(stop_words)), encoding).split()
    return Corpus.read(
        file,
        format=format,
        column=column,
        id_column=id_column,
        vocabulary=vocabulary,
        encoding=encoding,
        **options,
    )
