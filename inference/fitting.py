"""`fit`: the one way in to every engine."""

import secrets
from contextlib import nullcontext
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from inference import registry
from inference.engines import Engine
from inference.run import open_run
from ppl_models.checks import whole_number
from ppl_models.maths.library_threads import library_threads
from ppl_models.simulation import Simulation


def checked_seed(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)


def checked_algorithm(model: Any, data: Any, engine: Engine) -> Any:
    algorithm = registry.algorithm(model, engine)
    if reason := algorithm.refusal(model, data):
        raise ValueError(f"{engine.name} cannot fit this: {reason}")
    return algorithm


def default_engine(model: Any, data: Any) -> Engine:
    return resolve_name(registry.entry(model).default_engine)(model, data)


def fit(
    model: Any,
    data: Any,
    engine: Engine | None = None,
    *,
    seed: int | None = None,
    weights: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """Fit a model to data, and return the model's kind of `Fit`.

    engine: how to compute the posterior. By default, the one that serves the model best.
    seed: fixes the result, whatever `threads` is. If None, one is drawn and kept as `Fit.seed`.
    weights: a weight for each row, for a mixture under EM, VariationalEM or OnlineVB.
    threads: how many cores to use. By default, all.
    progress: show progress on standard error.
    """
    registry.entry(model)
    seed = checked_seed(seed)
    with nullcontext() if threads is None else library_threads(whole_number("threads", threads)):
        data = model.prepare(data.data if isinstance(data, Simulation) else data)
        if weights is not None and hasattr(data, "weighted"):
            data = data.weighted(weights)
        model = model.resolve(data)
    if engine is None:
        engine = default_engine(model, data)
    algorithm = checked_algorithm(model, data, engine)
    if not algorithm.takes_weights and (
        weights is not None or getattr(data, "weights", None) is not None
    ):
        raise ValueError(f"{engine.name} cannot take row weights for {registry.name(model)}")
    engine = engine.with_defaults(algorithm.defaults(model, data))
    driver, fit_class = resolve_name(engine.driver), registry.fit_class(model)

    with open_run(seed, threads, progress, algorithm.uses_workers) as run:
        outcome = driver(algorithm(model, data, engine, run.workers), engine, run)
        outcome = replace(outcome, posterior=fit_class.arrange(model, data, outcome.posterior))
    return fit_class(
        model, data, engine, outcome, seed, run.clock.seconds(), run.clock.compile_seconds
    )
