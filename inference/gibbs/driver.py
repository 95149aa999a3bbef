"""The outer loop of every sampler: chains on threads, warm-up, thinning and progress."""

import math
import threading
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np
import pandas as pd

from inference.run import Outcome, Posterior, Run, history_table

_LEAST_STORED = 4  # R-hat needs that many


class Recorder(Protocol):
    """Gathers one chain's kept sweeps."""

    def add(self, state: Any, store: bool) -> None:
        """Add a sweep to the means and the trace; with `store`, keep it whole too."""

    def posterior(self) -> Posterior: ...


class Sampler(Protocol):
    """For `geweke` and `CustomGibbs`, a Gibbs sampler has two more methods.

    `state_given(parameters, rng)` draws the rest of a state; `parameters_of(state, rng)` goes back.
    """

    bytes_per_draw: int

    def init(self, rng: np.random.Generator) -> Any:
        """A starting state."""

    def step(self, state: Any, rng: np.random.Generator) -> float:
        """One sweep, in place. Returns the log joint."""

    def recorder(self, state: Any, n_stored: int) -> Recorder:
        """A recorder that aligns draws to this state."""


def sample(sampler: Sampler, engine: Any, run: Run) -> Outcome:
    generators = run.generators(engine.chains)
    # Starts come first, because each uses all the workers.
    states = {chain: sampler.init(rng) for chain, rng in enumerate(generators)}
    room = int(engine.memory_mb * 1e6 / (engine.chains * sampler.bytes_per_draw))
    thinning = -(-engine.draws // max(room, _LEAST_STORED))
    stored = np.arange(engine.draws)[::-thinning][::-1]
    n_sweeps, abandoned = engine.warmup + engine.draws, threading.Event()

    def run_chain(chain: int) -> tuple[Posterior, pd.DataFrame] | None:
        state, rng = states.pop(chain), generators[chain]
        log_joint, seconds = np.empty(n_sweeps), np.empty(n_sweeps)
        bars[chain].unpause()  # a chain may have waited for a thread
        for sweep in range(n_sweeps):
            if abandoned.is_set():
                return None  # another thread is raising an exception
            log_joint[sweep] = sampler.step(state, rng)
            if math.isnan(log_joint[sweep]):
                raise FloatingPointError(f"{engine.name} diverged at sweep {sweep + 1}")
            if sweep == engine.warmup:
                recorder = sampler.recorder(state, len(stored))
            if sweep >= engine.warmup:
                recorder.add(state, store=(n_sweeps - 1 - sweep) % thinning == 0)
            seconds[sweep] = run.clock.seconds()
            bars[chain].update()
        posterior = recorder.posterior()
        posterior.trace["lp"] = ("chain", "draw"), log_joint[None, engine.warmup :]
        posterior.states.coords["draw"] = stored
        history = history_table(log_joint, seconds).assign(chain=chain)
        return posterior, history.assign(warmup=history.index <= engine.warmup)

    def guarded(chain: int) -> Any:
        try:
            return run_chain(chain)
        except BaseException:
            abandoned.set()
            raise

    with ExitStack() as stack:
        bars = [
            stack.enter_context(run.bar(f"{engine.name} chain {c}", n_sweeps, c)) for c in states
        ]
        stack.callback(abandoned.set)  # Ctrl-C reaches only this thread
        in_turn = (
            getattr(sampler, "threads_within_chains", False) and engine.chains % run.workers.threads
        )
        each = map if in_turn else run.workers.map
        posteriors, histories = zip(*each(guarded, range(engine.chains)), strict=True)
    reason = f"ran all its sweeps: warmup={engine.warmup}, draws={engine.draws}"
    posterior = Posterior.join(list(posteriors))
    if "diverging" in posterior.trace:
        reason += f"; {int(posterior.trace['diverging'].sum())} divergences"
    return Outcome(posterior, pd.concat(histories), reason, None)
