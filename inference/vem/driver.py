"""The outer loop of every optimiser: restarts, stopping, timing and progress."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from inference.run import Outcome, Posterior, Run, history_table


class Optimisation(Protocol):
    n_observations: int

    def init(self, rng: np.random.Generator) -> Any:
        """A starting state."""

    def step(self, state: Any, rng: np.random.Generator) -> float:
        """Update the state in place, and return the objective."""

    def caveat(self, state: Any) -> str | None: ...

    def posterior(self, state: Any) -> Posterior: ...


class Climb(NamedTuple):
    """One run's objective and clock at each iteration, and why it stopped."""

    objectives: list[float]
    seconds: list[float]
    converged: bool
    stop_reason: str

    def outcome(self, posterior: Posterior, caveat: str | None = None) -> Outcome:
        reason = f"{self.stop_reason}; {caveat}" if caveat else self.stop_reason
        return Outcome(
            posterior, history_table(self.objectives, self.seconds), reason, self.converged
        )


def optimise(algorithm: Optimisation, engine: Any, run: Run) -> Outcome:
    """The restart that ends with the highest objective, among those with no caveat if any."""
    cap, tolerance = engine.max_iter, engine.tol * algorithm.n_observations

    def restart(rng: np.random.Generator) -> tuple[Climb, Any]:
        state = algorithm.init(rng)
        step, settled = (
            partial(algorithm.step, state, rng),
            partial(has_settled, tolerance=tolerance),
        )
        return iterate(step, settled, (engine.name, "max_iter", cap), run), state

    def merit(result: tuple[Climb, Any]) -> tuple[bool, float]:
        return algorithm.caveat(result[1]) is None, result[0].objectives[-1]

    climb, state = max(map(restart, run.generators(engine.restarts)), key=merit)
    return climb.outcome(algorithm.posterior(state), algorithm.caveat(state))


def has_settled(objectives: list[float], tolerance: float) -> bool:
    """Whether the last three changes are small, and not growing as they do off a plateau."""
    changes = [abs(after - before) for before, after in pairwise(objectives[-4:])]
    if len(changes) < 3 or max(changes) >= tolerance:
        return False
    return bool(changes[-1] <= max(changes[0], 1e-9 * abs(objectives[-1])))


def iterate(
    step: Callable[[], float],
    settled: Callable[[list[float]], bool],
    limit: tuple[str, str, int],
    run: Run,
) -> Climb:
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
    reason = (
        f"the objective settled after {len(objectives)} iterations"
        if converged
        else f"reached the cap {option}={cap} before the objective settled"
    )
    return Climb(objectives, seconds, converged, reason)
