"""Several engines on one model, one split and one score."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from inference import engines as engine_classes
from inference import registry
from inference.engines import Engine
from inference.fitting import checked_algorithm, checked_seed, fit


@dataclass(frozen=True, repr=False)
class Comparison:
    """`table` has a row for each engine, and `fits` has its fit under the same name."""

    table: pd.DataFrame
    fits: dict[str, Any]
    test: Any
    seed: int

    def __repr__(self) -> str:
        return self._rounded().to_string()

    def _repr_html_(self) -> str:
        return self._rounded().to_html()

    def _rounded(self) -> pd.DataFrame:
        return self.table.round({"score": 4, "perplexity": 1, "seconds": 2, "compile_seconds": 2})


def compare(
    model: Any,
    data: Any,
    engines: Iterable[Engine] | None = None,
    test: Any = None,
    *,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Fit with each engine and score on held-out data.

    engines: by default all that can fit the data, except the slow NUTS.
    test: held-out data, or the share of `data` to hold out. By default a tenth.

    Priors are resolved once, on the training data. `score` is `Fit.score`: higher is better.
    `seconds` leaves out `compile_seconds`.
    """
    served = registry.entry(model).algorithms
    seed, train = checked_seed(seed), model.prepare(data)
    if test is None or isinstance(test, float | int):
        train, test = train.split(0.1 if test is None else test, seed)
    kind = registry.fit_class(model)
    model, test = model.resolve(train), model.prepare(kind.like(train, test))

    if engines is None:
        engines = [getattr(engine_classes, name)() for name in served if name != "NUTS"]
        engines = [e for e in engines if not registry.algorithm(model, e).refusal(model, train)]
    engines = list(engines) if isinstance(engines, Iterable) else [engines]
    if not engines:
        raise ValueError(f"engines is empty. Choose among {', '.join(served)}")
    for engine in engines:  # refuse now, and not after the other fits
        checked_algorithm(model, train, engine)

    fits, rows = {}, []
    for name, engine in zip(_names(engines), engines, strict=True):
        fits[name] = result = fit(
            model, train, engine, seed=seed, threads=threads, progress=progress
        )
        rows.append(
            kind.score_columns(result.score(test, threads=threads))
            | {key: getattr(result, key) for key in ("seconds", "compile_seconds", "converged")}
        )
    return Comparison(pd.DataFrame(rows, pd.Index(list(fits), name="engine")), fits, test, seed)


def _names(engines: list[Engine]) -> list[str]:
    """The engine's name; with its options, and then its place, where that tells two apart."""
    kinds = Counter(engine.name for engine in engines)
    names = [engine.name if kinds[engine.name] == 1 else repr(engine) for engine in engines]
    return [name if names.count(name) == 1 else f"{name} #{i}" for i, name in enumerate(names, 1)]
