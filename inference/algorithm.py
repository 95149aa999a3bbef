"""What one engine does for one model. The engine's driver says which methods it needs."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ppl_models.maths.workers import Workers


@dataclass
class Algorithm:
    takes_weights: ClassVar[bool] = False
    uses_workers: ClassVar[bool] = False  # whether its threads are `workers`, and not those of BLAS

    model: Any  # resolved
    data: Any
    engine: Any
    workers: Workers

    @staticmethod
    def defaults(model: Any, data: Any) -> dict[str, Any]:
        """Values for the engine's options that are left at None."""
        return {}

    @staticmethod
    def refusal(model: Any, data: Any) -> str | None:
        """Why it cannot fit this data, if it cannot."""
        return None

    def caveat(self, state: Any) -> str | None:
        """What is wrong with an optimiser's result. Restarts prefer those with none."""
        return None
