"""The rows that every model has."""

import pickle
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import inference.sklearn
from benchmarks.surface import scripts
from benchmarks.surface.race import Entry, Process, Section

COMMAND = Path(sys.executable).with_name("ppl-models")
_FOLDER = tempfile.TemporaryDirectory()
SCRATCH = Path(_FOLDER.name)


def as_file(x):
    pd.DataFrame(x).add_prefix("x").to_csv(path := SCRATCH / "table.csv", index=False)
    return path


@dataclass
class Case:
    """A model and its data."""

    section: Section
    model: Any
    train: Any
    rate: Any  # of our fit

    @classmethod
    def of_rows(cls, section, model, x):
        """The case and its test rows, which are every fifth."""
        train, test = np.delete(x, np.s_[::5], axis=0), x[::5].copy()
        return cls(section, model, train, lambda fitted: fitted.score(test)), test

    def estimator(self, *peers):
        """The model's scikit-learn estimator, on a table. Returns it, fitted."""
        size = self.model.rank if hasattr(self.model, "rank") else self.model.n_components
        kind = getattr(inference.sklearn, type(self.model).__name__)
        ours = Entry("estimator", lambda: kind(size, random_state=0).fit(self.train), self.rate)
        self.section.race(ours, *peers)
        return ours.outcome.value

    def fit(self, engine, *peers):
        """Returns our entry, and the peer that was set beside it."""
        ours = Entry(
            "`fit`" if engine is None else f"`fit`, `{engine!r}`",
            lambda: inference.fit(self.model, self.train, engine, seed=0, progress=False),
            self.rate,
        )
        return ours, self.section.race(ours, *peers)

    def query(self, name, call, **peers):
        named = (Entry(peer.replace("_", "-"), own) for peer, own in peers.items() if own)
        self.section.race(Entry(name, call), *named)

    def around(self, result, peer_name, peer):
        """`summary`, `save` and `load`. Each starts from a fit with nothing cached."""
        ours, theirs, race = SCRATCH / "fit.nc", SCRATCH / "peer.pickle", self.section.race

        def fresh():
            return replace(result)

        def dump():
            with theirs.open("wb") as file:
                pickle.dump(peer, file)

        pickled = f"{peer_name}, pickled"
        race(Entry("`summary`", lambda own: own.summary(), setup=fresh))
        result.save(ours), dump()
        race(Entry("`save`", lambda own: own.save(ours), setup=fresh), Entry(pickled, dump))
        race(
            Entry("`load`", lambda: inference.load(ours).model),
            Entry(pickled, lambda: pickle.loads(theirs.read_bytes())),
        )

    def sampled(self, result):
        """What only a sampler's fit has."""
        arrange = type(result).arrange
        self.query(
            "aligning the chains", lambda: arrange(result.model, result.data, result.posterior)
        )
        self.section.race(
            Entry("`summary` of chains", lambda own: own.summary(), setup=lambda: replace(result))
        )
        self.query("`to_arviz`", lambda: replace(result).to_arviz(memory_mb=32))

    def command(self, name, path, option, size, peer, *more):
        """The command, beside a script that reads, fits and pickles with the peer."""
        ours, theirs = SCRATCH / "command.nc", SCRATCH / "script.pickle"
        script = [sys.executable, scripts.__file__]
        fit = [COMMAND, "fit", name, path, option, size, "--seed", 0, "--quiet", "--out", ours]
        self.section.race(
            Process(f"`ppl-models fit {name}`", [*fit, *more]),
            Process(peer.name, [*script, f"fit_{name}", path, theirs, size, peer.setting]),
        )
        out = SCRATCH / "applied.csv"
        self.section.race(
            Process("`ppl-models apply`", [COMMAND, "apply", ours, path, "--out", out]),
            Process(peer.name, [*script, f"apply_{name}", path, theirs, out]),
        )
