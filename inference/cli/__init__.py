"""The `ppl-models` command. Results go to standard output, and progress to standard error."""

import io
import sys

import typer

from inference.cli import lda, tables
from inference.cli.common import SavedFit

app = typer.Typer(
    help="Fit latent-variable models, and compare ways of fitting them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
fit_app = typer.Typer(help="Fit a model to a file.", no_args_is_help=True)
compare_app = typer.Typer(help="Compare engines on held-out data.", no_args_is_help=True)
app.add_typer(fit_app, name="fit")
app.add_typer(compare_app, name="compare")
fit_app.command("lda")(lda.fit)
compare_app.command("lda")(lda.compare)
for name, description in tables.MODELS.items():
    fit, compare = tables.commands(name)
    fit_app.command(name, help=f"Fit {description} to a table.")(fit)
    compare_app.command(name, help=f"Compare engines for {description} on held-out rows.")(compare)
app.command()(lda.demo)


@app.command()
def show(file: SavedFit) -> None:
    """Print a saved fit."""
    from inference import load
    from inference.cli.common import report

    report(load(file))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry every word
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ppl-models")
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        sys.exit(f"Error: {error}")
