"""How posteriors are computed: engines, `fit`, and the tools that compare them."""

from typing import TYPE_CHECKING

from ppl_models._lazy import lazy_attributes

if TYPE_CHECKING:
    from inference.engines import (
        CVB0,
        EM,
        NUTS,
        SVI,
        ClosedForm,
        CustomGibbs,
        Gibbs,
        OnlineVB,
        VariationalEM,
    )
    from inference.evaluation.calibration import calibrate, geweke
    from inference.evaluation.compare import compare
    from inference.evaluation.evidence import evidence
    from inference.evaluation.selection import select
    from inference.fitting import fit
    from inference.results.base import Fit
    from inference.results.storage import load

__all__ = [
    "CVB0",
    "EM",
    "NUTS",
    "SVI",
    "ClosedForm",
    "CustomGibbs",
    "Fit",
    "Gibbs",
    "OnlineVB",
    "VariationalEM",
    "calibrate",
    "compare",
    "evidence",
    "fit",
    "geweke",
    "load",
    "select",
]
__getattr__, __dir__ = lazy_attributes(
    __name__,
    {
        "engines": [
            "CVB0",
            "EM",
            "NUTS",
            "SVI",
            "ClosedForm",
            "CustomGibbs",
            "Gibbs",
            "OnlineVB",
            "VariationalEM",
        ],
        "evaluation.compare": ["compare"],
        "evaluation.calibration": ["calibrate", "geweke"],
        "evaluation.evidence": ["evidence"],
        "evaluation.selection": ["select"],
        "fitting": ["fit"],
        "results.base": ["Fit"],
        "results.storage": ["load"],
    },
)
