"""What a model's `simulate` returns."""

from typing import Any, NamedTuple

import numpy as np


class Simulation(NamedTuple):
    """Simulated data, and the hidden values that made it."""

    data: Any
    truth: dict[str, np.ndarray]
