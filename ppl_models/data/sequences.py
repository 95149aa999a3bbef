"""One or several sequences in time, with gaps."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.data import sequence_labels
from ppl_models.data.other_frames import as_pandas
from ppl_models.data.splitting import held_out_rows
from ppl_models.data.summaries import refuse_covariances
from ppl_models.data.table import Table, new_rows

_LARGEST = 1e100  # a density's exponent stays a float


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Build one with `Sequences.of`.

    steps: a row for each step, with the sequences end to end. A symbol is held as its number.
    starts: sequence i is the rows from starts[i] up to starts[i + 1].
    names: of the sequences; None for a single one that did not come in a list.
    symbols: the alphabet; None for numbers.
    states: each step's state where it is known, and else -1.
    past: what came just before, for the later part of a `split`.
    """

    steps: Table
    starts: np.ndarray
    names: pd.Index | None = None
    symbols: pd.Index | None = None
    states: np.ndarray | None = None
    past: "Sequences | None" = None

    @classmethod
    def of(cls, data: Any, states: Any = None, *, features: Any = ()) -> "Sequences":
        """From an array, Series, DataFrame or string, time first; or a list or dict of them.

        states: laid out like `data`, with a state's number at each step where it is known, and
            None, NaN or -1 elsewhere.
        features: the columns to take from a DataFrame that has these and others.
        """
        if not isinstance(data, Sequences):
            is_checked = isinstance(data, Table) or len(features) > 0
            names, starts, parts = _parts(data, features)
            if (lengths := np.diff(starts)).min() == 0:
                which = "The sequence" if names is None else f"Sequence {names[lengths.argmin()]}"
                raise ValueError(f"{which} is empty")
            steps, symbols = _as_numbers(_joined(parts))
            data = cls(steps, starts, names, symbols)
            if (
                max(np.fmax.reduce(steps.values, None), -np.fmin.reduce(steps.values, None))
                >= _LARGEST
            ):
                data.refuse(np.abs(steps.values) >= _LARGEST, "that is too large. Rescale the data")
            data._refuse_misleading_labels()
            if names is None and not is_checked:
                refuse_covariances(steps)
        return data if states is None else data._with_states(cls.of(states))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        kind = (
            f"{self.n_features:,} column{'s' * (self.n_features > 1)}"
            if self.symbols is None
            else f"{len(self.symbols):,} symbols"
        )
        gaps = f", {n:,} missing cells" if (n := np.isnan(self.values).sum()) else ""
        return f"Sequences: {len(self):,}, with {self.n_steps:,} steps, {kind}{gaps}"

    @property
    def values(self) -> np.ndarray:
        return self.steps.values

    @property
    def columns(self) -> pd.Index:
        return self.steps.columns

    @property
    def n_features(self) -> int:
        return self.steps.n_features

    @property
    def n_steps(self) -> int:
        return int(self.starts[-1])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def index(self) -> pd.Index:
        """Each step's label: its time, after its sequence's name if there is a list."""
        if self.names is None:
            return self.steps.index
        if self.steps.has_row_labels:
            codes, times = self.steps.index.factorize()
        else:
            codes = np.arange(self.n_steps) - np.repeat(self.starts[:-1], self.lengths)
            times = pd.RangeIndex(self.lengths.max())
        return pd.MultiIndex(
            [self.names, times],
            [np.repeat(np.arange(len(self)), self.lengths), codes],
            names=["sequence", self.steps.index.name or "time"],
            verify_integrity=False,
        )

    def as_given(self) -> Any:
        """A Series, a DataFrame or an array; or a list of them. Symbols are themselves."""
        steps = self.steps.as_given()
        if self.n_features == 1:
            steps = steps.iloc[:, 0] if isinstance(steps, pd.DataFrame) else steps[:, 0]
        if self.symbols is not None:
            codes = np.nan_to_num(self.values[:, 0], nan=-1).astype(int)
            symbols = np.asarray(pd.Categorical.from_codes(codes, self.symbols))
            steps = (
                pd.Series(symbols, steps.index, name=steps.name)
                if isinstance(steps, pd.Series)
                else symbols
            )
        rows = getattr(steps, "iloc", steps)
        return steps if self.names is None else [rows[a:b] for a, b in pairwise(self.starts)]

    def refuse(self, bad: np.ndarray, advice: str) -> None:
        """Raise an error that names the first cell under the (step, column) mask, if any."""
        if bad.any():
            step, column = np.unravel_index(bad.argmax(), bad.shape)
            where = f", column {self.columns[column]!r}," if self.n_features > 1 else ""
            raise ValueError(
                f"{self.describe(step)}{where} is {self.values[step, column]:g}: {advice}"
            )

    def describe(self, step: Any) -> str:
        label = self.index[step]
        return f"Step {label}" if self.names is None else f"Step {label[1]} of sequence {label[0]}"

    def in_alphabet(self, symbols: Any = None) -> Self:
        """As symbols: from these, or else from those that it has."""
        if self.n_features > 1:
            raise ValueError(
                f"Symbols come in one column, not {self.n_features}. Give several sequences as a "
                "list"
            )
        codes, own = self.values[:, 0], self.symbols
        if own is None:
            self.refuse(self.values > np.floor(self.values), "a symbol is text or a whole number")
            numbered = symbols is not None and list(symbols) == list(range(len(symbols)))
            if numbered and np.fmin.reduce(codes) >= 0 and np.fmax.reduce(codes) < len(symbols):
                return replace(self, symbols=pd.Index(symbols))
            codes, numbers = pd.factorize(codes, sort=True)
            own = pd.Index(numbers.astype(np.int64))
        elif (
            symbols is None
            and len(own) == self.n_steps
            and own.map(str).str.len().min() > 1
            and self.names is None
        ):
            raise ValueError(
                f"Every step has a symbol of its own, such as {own[0]!r:.30}. If these are "
                "sequences of letters, give [list(text) for text in texts]"
            )
        elif symbols is None or own.equals(pd.Index(symbols)):
            return self
        else:
            codes = np.nan_to_num(codes, nan=-1).astype(np.intp)
        symbols = own if symbols is None else pd.Index(symbols)
        if not len(symbols):
            raise ValueError("The sequence has no observed symbol")
        places = np.append(symbols.get_indexer(own), np.nan)[codes]
        if (places < 0).any():
            step = np.argmax(places < 0)
            raise ValueError(
                f"{self.describe(step)} has the symbol {own.tolist()[codes[step]]!r}, which is not "
                "in "
                f"the alphabet {symbols.tolist()!r:.80}. Declare all symbols with HMM(symbols=...)"
            )
        return replace(self, steps=replace(self.steps, values=places[:, None]), symbols=symbols)

    def in_columns(self, columns: pd.Index) -> Self:
        """With the columns of a fit."""
        if self.columns.identical(columns):
            return self
        if len(columns) == 1 and self.n_features == 1:
            return replace(self, steps=replace(self.steps, columns=columns))
        found = new_rows(pd.DataFrame(self.values, columns=self.columns, copy=False), columns)
        return replace(self, steps=replace(self.steps, values=found.values, columns=columns))

    def select(self, sequences: Any) -> Self:
        """The sequences at these positions, or under this mask."""
        chosen = np.atleast_1d(np.arange(len(self))[sequences])
        lengths = self.lengths[chosen]
        starts = np.append(0, lengths.cumsum())
        rows = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], lengths)
        return self.cut(rows, starts, None if self.names is None else self.names[chosen])

    def cut(self, rows: Any, starts: np.ndarray, names: pd.Index | None = None) -> Self:
        """These rows, as sequences with these starts."""
        states = None if self.states is None else self.states[rows]
        return replace(
            self,
            steps=self.steps.select(rows),
            starts=starts,
            names=names,
            states=states,
            past=None,
        )

    def followed_by(self, later: "Sequences") -> "Sequences":
        """One sequence from two, without their labels."""
        parts = self, later
        states = np.concatenate(
            [np.full(x.n_steps, -1) if x.states is None else x.states for x in parts]
        )
        joined = Sequences.of(np.vstack([x.values for x in parts]))
        return replace(joined, symbols=self.symbols, states=states if states.max() >= 0 else None)

    def split(self, test: float = 0.1, seed: int | None = None) -> tuple[Self, Self]:
        """Training and test sequences, at random. A single sequence is split in time order."""
        if len(self) > 1:
            held_out = held_out_rows(len(self), test, seed)
            return self.select(~held_out), self.select(held_out)
        n_test = int(held_out_rows(self.n_steps, test, seed).sum())
        n_train = self.n_steps - n_test
        train = self.cut(slice(n_train), np.array([0, n_train]))
        return train, replace(self.cut(slice(n_train, None), np.array([0, n_test])), past=train)

    def _refuse_misleading_labels(self) -> None:
        if not self.steps.has_row_labels:
            return
        if self.names is None:
            sequence_labels.refuse_sequence_names(self.steps.index)
        step = sequence_labels.first_fall(self.steps.index, self.starts)
        if step is not None:
            raise ValueError(
                f"{self.describe(step)} is earlier than the step before it. Put time in order with "
                "sort_index(), or by sorting on its column. If there are several sequences, index "
                "the data by (sequence, time)"
            )

    def _with_states(self, states: "Sequences") -> Self:
        if (
            self.names is not None
            and states.names is not None
            and set(self.names) == set(states.names)
        ):
            states = states.select(states.names.get_indexer(self.names))
        if states.symbols is not None or states.n_features > 1:
            raise ValueError("states must be one state's number, or a gap, for each step")
        if not np.array_equal(states.starts, self.starts):
            raise ValueError(
                f"states has lengths {states.lengths.tolist()!r:.60} but the data has "
                f"{self.lengths.tolist()!r:.60}"
            )
        if (
            states.steps.has_row_labels
            and self.steps.has_row_labels
            and not states.index.equals(self.index)
        ):
            raise ValueError("states must have the same index as the data")
        values = np.nan_to_num(states.values, nan=-1)
        states.refuse((values % 1 > 0) | (values < -1), "states are numbered from 0")
        return replace(self, states=values[:, 0].astype(np.int64))


def _parts(data: Any, features: Any) -> tuple[pd.Index | None, np.ndarray, list[Any]]:
    """The names and starts of the sequences, and their steps as arrays or pandas objects."""
    names: Any = None
    data = sequence_labels.with_time_index(as_pandas(data), features)
    if not len(features):
        sequence_labels.refuse_time_across(data)
    if isinstance(data, pd.Series | pd.DataFrame) and data.index.nlevels > 1 and len(data):
        data = sequence_labels.by_sequence(data)
    if isinstance(data, Mapping):
        names, data = pd.Index(list(data), tupleize_cols=False), list(data.values())
    elif getattr(data, "ndim", 0) == 3 or (
        isinstance(data, list | tuple)
        and len(data)
        and pd.api.types.is_list_like(as_pandas(data[0]))
    ):
        names = pd.RangeIndex(len(data))
    if names is not None and not len(names):
        raise ValueError("There are no sequences")
    if getattr(data, "ndim", 0) == 3:
        return (
            names,
            np.arange(len(data) + 1) * data.shape[1],
            [_sequence(data.reshape(-1, data.shape[2]), features)],
        )
    parts = [data] if names is None else data
    if set(map(type, parts)) != {np.ndarray} or not set(map(attrgetter("ndim"), parts)) <= {1, 2}:
        parts = [_sequence(part, features) for part in parts]
    return names, np.append(0, np.fromiter(map(len, parts), np.int64).cumsum()), parts


def _sequence(data: Any, features: Any) -> Any:
    if type(data) is np.ndarray and data.ndim in (1, 2):
        return data
    data = sequence_labels.with_time_index(as_pandas(data), features)
    if isinstance(data, pd.DataFrame) and len(features) and set(features) < set(data.columns):
        data = data if isinstance(features, pd.RangeIndex) else data[features]
    if isinstance(data, pd.Series | pd.DataFrame):
        return sequence_labels.as_one_sequence(data)
    if isinstance(data, pd.api.extensions.ExtensionArray | pd.Index):
        return pd.Series(data)
    if isinstance(data, str | list | tuple | range):
        return np.array(list(data), object)
    return Table.of(data).dense().values


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if set(map(type, parts)) == {np.ndarray}:
        with suppress(ValueError):  # their shapes differ
            return np.concatenate(parts)
    if len({part.shape[1:] or (1,) for part in parts}) > 1:
        raise ValueError("The sequences differ in their numbers of columns")
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate([part.ravel() for part in parts])
    frames = [pd.DataFrame(part) for part in parts]
    if frames[0].shape[1] == 1:
        frames = [frame.set_axis(frames[0].columns, axis=1) for frame in frames]
    if any(set(frame.columns) != set(frames[0].columns) for frame in frames):
        raise ValueError("The sequences differ in the names of their columns")
    return pd.concat(frames)


def _as_numbers(steps: Any) -> tuple[Table, pd.Index | None]:
    """The steps as a table, and the alphabet if they are text or categories."""
    if isinstance(steps, np.ndarray) and steps.dtype.kind in "biuf":
        return Table.of(steps), None
    frame, symbols = pd.DataFrame(steps).infer_objects(), None
    if frame.shape[1] == 1:
        column = frame.iloc[:, 0]
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind in ("string", "categorical"):
            categories = pd.Categorical(column)
            frame, symbols = frame.astype(object), _symbols(categories.categories)
            frame.isetitem(0, np.where(categories.codes < 0, np.nan, categories.codes))
        elif kind in ("integer", "floating", "mixed-integer-float", "boolean"):
            frame = frame.astype("Float64")
    return replace(Table.of(frame), has_row_labels=not isinstance(steps, np.ndarray)), symbols


def _symbols(categories: pd.Index) -> pd.Index:
    """Whole numbers as integers, and anything else as text."""
    whole = categories.dtype.kind in "biuf" and (categories.astype(float) % 1 == 0).all()
    return pd.Index([int(x) if whole else str(x) for x in categories])
