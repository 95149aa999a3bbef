"""The outer loop of every optimiser: restarts, stopping, timing and progress."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from inference.run import Outcome, Posterior, Run


class Algorithm(Protocol):
    n_observations: int

    def init(self, rng: np.random.Generator) -> Any:
        """A starting state."""

    def step(self, state: Any, rng: np.random.Generator) -> float:
        """Update the state in place, and return the objective."""

    def posterior(self, state: Any) -> Posterior: ...


def optimise(algorithm: Algorithm, engine: Any, run: Run) -> Outcome:
    """The restart that ends with the highest objective."""
    cap, tolerance = engine.max_iter, engine.tol * algorithm.n_observations

    def restart(rng: np.random.Generator) -> Outcome:
        state = algorithm.init(rng)
        return iterate(
            lambda: algorithm.step(state, rng),
            lambda: algorithm.posterior(state),
            lambda objectives: has_settled(objectives, tolerance),
            (engine.name, "max_iter", cap),
            run,
        )

    outcomes = map(restart, run.generators(engine.restarts))
    return max(outcomes, key=lambda outcome: outcome.history["objective"].iloc[-1])


def has_settled(objectives: list[float], tolerance: float) -> bool:
    """Whether the last three changes are small, and not growing as they do off a plateau."""
    changes = np.abs(np.diff(objectives[-4:]))
    if len(changes) < 3 or changes.max() >= tolerance:
        return False
    return bool(changes[-1] <= max(changes[0], 1e-9 * abs(objectives[-1])))


def iterate(
    step: Callable[[], float],
    posterior: Callable[[], Posterior],
    settled: Callable[[list[float]], bool],
    limit: tuple[str, str, int],
    run: Run,
) -> Outcome:
    """Step until settled. `limit` is the engine's name, the name of its cap, and the cap."""
    label, option, cap = limit
    objectives: list[float] = []
    seconds, converged = [], False
    with run.bar(label, cap) as bar:
        while len(objectives) < cap and not converged:
            objectives.append(step())
            seconds.append(run.clock.seconds())
            if not np.isfinite(objectives[-1]):
                raise FloatingPointError(f"{label} diverged at iteration {len(objectives)}")
            converged = settled(objectives)
            bar.update()
        bar.total = len(objectives)
    history = pd.DataFrame({"objective": objectives, "seconds": seconds})
    history.index = pd.RangeIndex(1, len(history) + 1, name="iteration")
    reason = (
        f"the objective settled after {len(history)} iterations"
        if converged
        else f"reached the cap {option}={cap} before the objective settled"
    )
    return Outcome(posterior(), history, reason, converged)
