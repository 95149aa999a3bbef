"""What a model of the zoo provides. docs/architecture.md says how to add one."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from ppl_models.simulation import Simulation


class Model(ABC):
    """A frozen dataclass with no fitted state. Its first field is its size, and the rest priors.

    `parameters` are a dict of arrays, under the names in `Fit.mean`.
    """

    @abstractmethod
    def model(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        """The Pyro model. `marginal` sums the assignments out; `batch` picks rows of the data."""

    @abstractmethod
    def guide(self, data: Any, marginal: bool = False, batch: Any = None) -> None:
        """The Pyro guide, with the same arguments."""

    @abstractmethod
    def prepare(self, data: Any) -> Any:
        """The data as the checked container that engines take."""

    @abstractmethod
    def resolve(self, data: Any) -> Self:
        """A copy with every default made explicit for this data."""

    @abstractmethod
    def memory(self, data: Any) -> float:
        """About the least bytes that one run needs."""

    @abstractmethod
    def simulate(self, *, seed: int | None = None) -> Simulation:
        """Draw data, and the hidden values behind it."""

    @abstractmethod
    def tiny(self) -> Simulation:
        """The smallest data worth testing an engine on."""

    @abstractmethod
    def draw_parameters(self, data: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """From the prior of a resolved model, for data of this shape."""

    @abstractmethod
    def replicate(self, parameters: dict[str, Any], data: Any, rng: np.random.Generator) -> Any:
        """New data from these parameters, in the shape of `data`."""

    @abstractmethod
    def log_likelihood(self, parameters: dict[str, Any], data: Any) -> float:
        """With the assignments summed out."""

    @abstractmethod
    def invariants(self, parameters: dict[str, Any], data: Any) -> dict[str, float]:
        """A few numbers that no relabelling or rotation changes, for `calibrate`."""

    def support(self, site: str) -> Any:
        """The constraint on a Pyro site of a resolved model."""
        from torch.distributions import constraints

        return constraints.real
