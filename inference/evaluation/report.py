"""A comparison as one HTML page, with nothing to fetch and no script."""

import base64
import inspect
import io
import warnings
from dataclasses import fields
from os import PathLike
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np

from inference import plots
from ppl_models.data.files import write_result

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("inference.evaluation", "."), autoescape=True, trim_blocks=True
)


def write(comparison: Any, path: str | PathLike[str]) -> None:
    best = comparison.table["score"].idxmax()
    result = comparison.fits[best]
    try:
        diagram = (
            _address("svg+xml", plots.plate_diagram(result.model, result.data).pipe("svg")),
            None,
        )
    except RuntimeError as error:
        diagram = "", str(error)  # type: ignore[assignment]
    page = _PAGES.get_template("report.html").render(
        comparison=comparison,
        result=result,
        best=best,
        name=type(result.model).__name__,
        story=(inspect.getdoc(type(result.model)) or "").partition("\n\n")[0],
        options={
            f.name: _brief(getattr(result.model, f.name))
            for f in fields(result.model)
            if getattr(result.model, f.name) not in (None, (), False)
        },
        diagram=diagram,
        curves=_picture(comparison.plot),
        picture=_picture(result.plot),
    )
    interrupted = any(isinstance(error, InterruptedError) for error in comparison.errors.values())
    write_result(path, page.encode(), interrupted)


def _brief(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_brief, value[:6])) + ", …" * (len(value) > 6)
    return f"{value:.4g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def _picture(draw: Any) -> str:
    """An SVG. The browser sets its words, so any alphabet shows; in an image, none can run."""
    with warnings.catch_warnings(), plt.ioff(), plt.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, buffer = np.ravel(draw())[0].figure, io.BytesIO()
        figure.savefig(buffer, format="svg")
    plt.close(figure)
    return _address("svg+xml", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
