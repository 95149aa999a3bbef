"""What every fit offers, whatever its model and engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from inference.engines import Engine
from inference.results import diagnostics
from inference.results.arviz_adapter import inference_data
from inference.run import Outcome, Posterior
from ppl_models.checks import real_number, whole_number


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. Its type depends on the model, never on the engine.

    model, engine: as they were run, with every default made explicit.
    data: the training data.
    seconds: the time that the fit took, apart from `compile_seconds`.
    """

    label_axis: ClassVar[str]  # the axis whose labels are arbitrary: topic, component or state
    same_label: ClassVar[float]  # the least similarity at which two chains have the same one

    model: Any
    data: Any
    engine: Engine
    outcome: Outcome
    seed: int
    seconds: float
    compile_seconds: float

    @abstractmethod
    def score(self, data: Any, *, threads: int | None = None) -> float:
        """Mean log predictive density of new data, in nats for each observation."""

    @abstractmethod
    def transform(self, data: Any, *, threads: int | None = None) -> pd.DataFrame:
        """The hidden representation of new data."""

    @abstractmethod
    def overview(self) -> str:
        """The main findings as text, for a terminal."""

    @staticmethod
    @abstractmethod
    def like(training: Any, data: Any) -> Any:
        """New data, checked and laid out like the training data."""

    @staticmethod
    def score_columns(score: float) -> dict[str, float]:
        """A score as `compare` shows it."""
        return {"score": score}

    @classmethod
    @abstractmethod
    def arrange(cls, model: Any, data: Any, posterior: Posterior) -> Posterior:
        """Line the chains up with the best one, in the model's documented order."""

    @staticmethod
    @abstractmethod
    def similarities(first: xr.Dataset, second: xr.Dataset) -> np.ndarray:
        """From 0 to 1, between each label of one chain's means and each of another's."""

    @abstractmethod
    def _coordinates(self) -> dict[str, Any]:
        """The user's names along each axis."""

    @abstractmethod
    def _draws(self, align: bool, n_bytes: float) -> dict[str, xr.Dataset]:
        """ArviZ's groups, thinned to about n_bytes."""

    @abstractmethod
    def _monitored(self) -> list[diagnostics.Monitored]:
        """The draws that `summary` diagnoses."""

    @classmethod
    def _similarity_to_best(cls, posterior: Posterior) -> np.ndarray:
        """(chain, label)."""
        means, best = posterior.means, posterior.best_chain
        result = np.ones((means.sizes["chain"], means.sizes[cls.label_axis]))
        for chain in set(range(len(result))) - {best}:
            pair = means.isel(chain=best), means.isel(chain=chain)
            result[chain] = cls.similarities(*pair).diagonal()
        return result

    @classmethod
    def agreeing(cls, posterior: Posterior) -> np.ndarray:
        return np.flatnonzero(cls._similarity_to_best(posterior).min(axis=1) >= cls.same_label)

    @property
    def posterior(self) -> Posterior:
        return self.outcome.posterior

    @property
    def history(self) -> pd.DataFrame:
        """`objective` and `seconds` by iteration; for a sampler, also `chain` and `warmup`."""
        return self.outcome.history

    @property
    def stop_reason(self) -> str:
        return self.outcome.stop_reason

    @property
    def converged(self) -> bool:
        """Whether an optimiser settled before its cap, or a sampler's diagnostics all pass."""
        return self._summary.passed if self.outcome.converged is None else self.outcome.converged

    @property
    def n_chains(self) -> int:
        return int(self.posterior.means.sizes["chain"])

    @cached_property
    def chains_used(self) -> tuple[int, ...]:
        """The chains behind `mean`: the one of highest mean log joint, and those that agree."""
        return tuple(self.agreeing(self.posterior).tolist())

    @cached_property
    def similarity(self) -> pd.DataFrame:
        """How like the best chain's each topic or component is in each chain, from 0 to 1."""
        table = pd.DataFrame(self._similarity_to_best(self.posterior).T)
        return table.rename_axis(index=self.label_axis, columns="chain")

    @cached_property
    def mean(self) -> dict[str, xr.DataArray]:
        """Posterior means or point estimates, labelled with the user's words, columns and ids."""
        return {
            str(name): x for name, x in self._labelled(self._public(self._pooled_means)).items()
        }

    @cached_property
    def _pooled_means(self) -> xr.Dataset:
        first, *others = (self.posterior.means.isel(chain=c) for c in self.chains_used)
        means = sum(others, first) / len(self.chains_used) if others else first
        for array in means.values():
            array.values.flags.writeable = False  # every query reads these
        return means

    def prepare(self, data: Any) -> Any:
        """New data as this fit's queries see it."""
        return self.like(self.data, data)

    def chain(self, i: int) -> Self:
        """One chain as a fit of its own. Its labels are numbered as in the whole."""
        whole_number("chain", i, 0, self.n_chains - 1)
        history = self.history
        if "chain" in history:
            history = history[history["chain"] == i].assign(chain=0)
        outcome = replace(self.outcome, posterior=self.posterior.isel(chain=[i]), history=history)
        return replace(self, outcome=outcome)

    def to_arviz(self, align: bool = True, memory_mb: float = 256) -> Any:
        """Draws from all chains in the installed ArviZ's container, thinned to fit `memory_mb`.

        With `align=False`, a sampler's labels are as it visited them.
        """
        groups = self._draws(align, real_number("memory_mb", memory_mb) * 1e6)
        return inference_data({name: self._labelled(group) for name, group in groups.items()})

    def summary(self) -> diagnostics.Summary:
        """ArviZ's table for the main quantities, with a verdict in `remarks`."""
        return self._summary.duplicate()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit and its training data to one netCDF file, for `inference.load`."""
        from inference.results.storage import save

        save(self, path)

    def __repr__(self) -> str:
        return (
            f"{type(self.model).__name__} fitted by {self.engine!r} in {self.seconds:.2f} s, "
            f"seed {self.seed}: {self.stop_reason}"
        )

    @cached_property
    def _summary(self) -> diagnostics.Summary:
        if self.outcome.converged is not None:
            return diagnostics.describe(self._monitored(), self.outcome.converged, self.stop_reason)
        return diagnostics.diagnose(
            self.posterior.trace,
            self._monitored(),
            self.similarity,
            self.same_label,
            self.chains_used,
        )

    def _public(self, dataset: xr.Dataset) -> xr.Dataset:
        """Means or draws as users see them, where that differs from how they are stored."""
        return dataset

    def _labelled(self, dataset: xr.Dataset) -> xr.Dataset:
        names = self._coordinates()
        return dataset.assign_coords({axis: names[axis] for axis in names if axis in dataset.dims})
