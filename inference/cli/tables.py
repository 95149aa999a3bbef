"""The commands for models of tables: gmm, ppca and fa."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inference.cli import common
from inference.cli.common import Encoding, Out, Quiet, Seed, TestShare, Threads

MODELS = {"gmm": "a Gaussian mixture", "ppca": "probabilistic PCA", "fa": "factor analysis"}
_ENGINES = "em, vem, gibbs, svi, nuts, onlinevb (gmm) or closedform (ppca)"

File = Annotated[
    Path, Argument(help="A CSV file with a row for each case. Blank and NA cells are missing.")
]
Components = Annotated[int, Option(help="The number of components or factors.")]
Columns = Annotated[
    str | None, Option(help="Comma-separated columns to use. By default, all measurements.")
]
Kind = Annotated[
    str | None, Option(help="For gmm: full (the default), tied, diagonal or spherical.")
]


def commands(name: str) -> tuple[Callable[..., None], Callable[..., None]]:
    """`fit` and `compare` for one model."""

    def fit(
        table: File,
        components: Components,
        engine: Annotated[
            str | None, Option(help=f"{_ENGINES}. By default, the best suited.")
        ] = None,
        seed: Seed = None,
        out: Out = None,
        columns: Columns = None,
        covariance: Kind = None,
        encoding: Encoding = "utf-8",
        threads: Threads = None,
        quiet: Quiet = False,
    ) -> None:
        model = _model(name, components, covariance)
        chosen = None if engine is None else common.engine_named(model, engine)
        common.check_out(out, table)
        common.fit_and_report(
            model, _read(table, columns, encoding), chosen, out, seed, threads, quiet
        )

    def compare(
        table: File,
        components: Components,
        engine: Annotated[list[str] | None, Option(help=f"{_ENGINES}; repeat it.")] = None,
        seed: Seed = None,
        test: TestShare = 0.1,
        columns: Columns = None,
        covariance: Kind = None,
        encoding: Encoding = "utf-8",
        threads: Threads = None,
        quiet: Quiet = False,
    ) -> None:
        model = _model(name, components, covariance)
        engines = [common.engine_named(model, choice) for choice in engine or []]
        common.compare_and_report(
            model, _read(table, columns, encoding), engines, test, seed, threads, quiet
        )

    return fit, compare


def _model(name: str, components: int, covariance: str | None) -> Any:
    from ppl_models import PPCA, FactorAnalysis, GaussianMixture

    if name == "gmm":
        return GaussianMixture(components, covariance or "full")
    if covariance is not None:
        raise ValueError("--covariance is for gmm")
    return PPCA(components) if name == "ppca" else FactorAnalysis(components)


def _read(path: Path, columns: str | None, encoding: str) -> Any:
    from ppl_models.data.table import Table
    from ppl_models.data.table_files import read_table, reasons_to_leave_out, refuse_misread_numbers

    frame = read_table(path, encoding)
    reasons = reasons_to_leave_out(frame)
    used = [name for name in frame if name not in reasons]
    if columns is None:
        refuse_misread_numbers(frame)
    else:
        used = [name.strip() for name in columns.split(",")]
        for name in used:
            if name not in frame:
                raise ValueError(f"{path} has no column {name!r}. Its columns are {list(frame)}")
            if frame[name].dtype.kind not in "iuf":
                raise ValueError(f"Column {name!r} cannot be used: {reasons[name]}")
        reasons = {name: "it is not in --columns" for name in frame if name not in used}
    left_out = "".join(f"\nLeft out {name!r}: {reason}" for name, reason in reasons.items())
    if not used:
        raise ValueError(f"{path} has no column of measurements{left_out}")
    print(f"Columns used: {', '.join(used)}{left_out}")
    return Table.of(frame[used])
