"""Pictures. Each function takes a fit and perhaps matplotlib axes, and returns the axes."""

from collections.abc import Callable
from typing import Any

from inference import registry
from inference.plots.factors import loadings, projection, reconstructions, scree
from inference.plots.hmm import forecast, shaded_series, transitions
from inference.plots.lda import coloured_document, proportions, pyldavis_arguments, top_words
from inference.plots.maps import interval_calibration, labelled_map
from inference.plots.mixture import animate_em, density_contours, density_surface, ellipses
from inference.plots.overview import history, intervals, plate_diagram

__all__ = [
    "animate_em",
    "coloured_document",
    "density_contours",
    "density_surface",
    "ellipses",
    "forecast",
    "history",
    "interval_calibration",
    "intervals",
    "labelled_map",
    "loadings",
    "natural_picture",
    "plate_diagram",
    "projection",
    "proportions",
    "pyldavis_arguments",
    "reconstructions",
    "scree",
    "shaded_series",
    "top_words",
    "transitions",
]
_NATURAL: dict[str, Callable[..., Any]] = {
    "LDA": top_words,
    "GaussianMixture": ellipses,
    "PPCA": projection,
    "FactorAnalysis": loadings,
    "HMM": shaded_series,
    "MatrixCompletion": labelled_map,
    "WordEmbedding": labelled_map,
}


def natural_picture(fit: Any, ax: Any = None) -> Any:
    """What `Fit.plot` draws."""
    return _NATURAL.get(registry.name(fit.model), intervals)(fit, ax=ax)
