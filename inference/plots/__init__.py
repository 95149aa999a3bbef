"""Pictures. Each function takes a fit and perhaps matplotlib axes, and returns the axes."""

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
