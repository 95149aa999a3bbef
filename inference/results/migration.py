"""What a fit of an earlier format needs, so that it gives the answers that it gave."""

from typing import Any

# Options that format 1 did not have, at the values that describe how its fits were made.
_FIXED_GAUSSIAN_PRIOR = {"learn_scale": False, "learn_mean_count": False, "step": 0.0}
_ABSENT_FROM_FORMAT_1: dict[str, dict[str, Any]] = {"GaussianMixture": _FIXED_GAUSSIAN_PRIOR}


def model_options(version: int, model_name: str, saved: dict[str, Any]) -> dict[str, Any]:
    """The options of a saved model, in today's terms."""
    if version > 1:
        return saved
    if model_name != "HMM":
        return saved | _ABSENT_FROM_FORMAT_1.get(model_name, {})
    if saved["emission"] == "gaussian":
        return saved | _FIXED_GAUSSIAN_PRIOR
    return saved | {"mean_count": None}  # it was saved for every emission, and used by one
