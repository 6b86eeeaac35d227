"""Fill in the features that a row gets from earlier rows with the same ids and words.

A row is described from the events before it and the labels that have arrived, and is later learned
with those same features. So a backtest and a server agree, and no label can leak.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels import native
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns, count, widened
from jbels.data.encoding.history_slots import HistorySlots
from jbels.features import key_history, sparse_model
from jbels.features.key_history import KeyHistory
from jbels.features.key_table import KeyTable
from jbels.features.lags import has_label
from jbels.features.sparse_model import SparseModel

# The columns of a row that its label needs, to reach the history.
KEY_COLUMNS = "ids", "words"
# The range of the "words" that each sparse model reads.
TERMS = {"ids": (-(2**31), 0), "texts": (0, 2**31)}


class _Steps(NamedTuple):
    """Events and labels, as `KeyModel.run` takes them."""

    order: NDArray
    keys: NDArray
    inputs: NDArray
    label_keys: NDArray
    y: NDArray


@dataclasses.dataclass
class KeyedHistory:
    """A table for each of `HistorySlots.histories`, and one for each sparse model.

    A history follows the first target, or the share of the classes other than the first.
    """

    tables: list[KeyTable] = dataclasses.field(default_factory=list)
    sparse: dict[str, KeyTable] = dataclasses.field(default_factory=dict)

    def add(
        self, slots: HistorySlots, rows: Columns, arrived: Columns, n_known: NDArray
    ) -> NDArray:
        """Take rows that each knew the first so many labels that `arrived`, and return their "x".

        Rows have "x", their `KEY_COLUMNS` and any "time". Labels have "y", "weight" and those.
        """
        usable = has_label(arrived["y"]) & (arrived["weight"] > 0) & ("ids" in arrived)
        order = np.insert(
            ~np.flatnonzero(usable), np.append(0, usable.cumsum())[n_known], np.arange(len(n_known))
        )
        return self._run(slots, rows, arrived, order, counted=True)

    def peek(self, slots: HistorySlots, rows: Columns, regression: bool, counted: bool) -> NDArray:
        """Return "x" for rows that come before any further label, each as the next event.

        If they are `counted`, each also has those before it in its past.
        """
        none = {"y": np.zeros((0, 1)) if regression else np.zeros(0, int)}
        return self._run(slots, rows, none, np.arange(count(rows)), counted)

    def event(
        self,
        slots: HistorySlots,
        regression: bool,
        row: tuple[list[float], Sequence[int], Sequence[int], float],
        counted: bool,
    ) -> list[float]:
        """Do the same for one row's features, ids, words and time, with no call of NumPy."""
        x, ids, words, time = row
        x = x.copy()
        for i, history in enumerate(slots.histories):
            inputs = [time, *[x[slot] for slot in history.amounts]]
            while not (found := self._history(slots, i).event(ids[i : i + 1], inputs, counted)):
                self._make_room(i)
            x[history.slot : history.slot + len(found)] = found
        for kind, features in slots.scores.items():
            scores = self._sparse(kind, regression).event(_terms(kind, words, slots), (), False)
            for slot, score in zip(features, scores, strict=False):
                x[slot] = score
        return x

    def label(
        self,
        slots: HistorySlots,
        regression: bool,
        ids: Sequence[int],
        words: Sequence[int],
        y: Sequence[float],
    ) -> None:
        """Take one row's class index, or its targets."""
        if not (all(abs(value) <= MAX_MAGNITUDE for value in y) and (regression or y[0] >= 0)):
            return
        followed = y[:1] if regression else [min(y[0], 1)]
        for i, key in enumerate(ids):
            self._history(slots, i).label([key], followed)
        for kind in slots.scores:
            while not self._sparse(kind, regression).label(_terms(kind, words, slots), y):
                sparse_model.make_room(self.sparse[kind], regression, y)

    def _run(
        self, slots: HistorySlots, rows: Columns, labels: Columns, order: NDArray, counted: bool
    ) -> NDArray:
        regression, n_rows, x = labels["y"].ndim == 2, count(rows), rows["x"].copy()
        y = np.array(labels["y"] if regression else labels["y"][:, None], float)
        ids, label_ids = (_keys(part, "ids", len(slots.histories)) for part in (rows, labels))
        followed = y[:, :1] if regression else np.minimum(y, 1)
        for i, history in enumerate(slots.histories):
            times = rows.get("time", np.full(n_rows, np.nan))
            inputs = np.column_stack([times, x[:, [*history.amounts]]]).astype(float)
            steps = _Steps(order, ids[:, [i]], inputs, label_ids[:, [i]], followed)
            out = np.zeros((n_rows, history.width), np.float32)
            _run_all(
                steps,
                out,
                counted,
                functools.partial(self._history, slots, i),
                lambda _, i=i: self._make_room(i),
            )
            # Rows from before the column had a history may lack its features.
            features = x[:, history.slot : history.slot + history.width]
            features[:] = out[:, : features.shape[1]]
        for kind, scores in slots.scores.items():
            words, label_words = (
                np.clip(_keys(part, "words"), *TERMS[kind]) for part in (rows, labels)
            )
            steps = _Steps(order, words, np.zeros((n_rows, 0)), label_words, y)
            n_known = self.sparse[kind].values.shape[1] // 2 if kind in self.sparse else 1
            n_outputs = y.shape[1] if regression else int(y.max(initial=0)) + 1
            out = np.zeros((n_rows, max(n_known, n_outputs, len(scores))), np.float32)
            _run_all(
                steps,
                out,
                counted,
                functools.partial(self._sparse, kind, regression),
                lambda i, kind=kind: sparse_model.make_room(self.sparse[kind], regression, y[~i]),
            )
            scores = [slot for slot in scores if slot < x.shape[1]]
            x[:, scores] = out[:, : len(scores)]
        return x

    def _history(self, slots: HistorySlots, index: int) -> Any:
        while len(self.tables) <= index:
            self.tables.append(
                key_history.new_table(len(slots.histories[len(self.tables)].amounts))
            )
        table = self.tables[index]
        return table.model or table.bind(_fastest(KeyHistory), len(slots.histories[index].amounts))

    def _make_room(self, index: int) -> None:
        self.tables[index].make_room(key_history.max_keys(self.tables[index]))

    def _sparse(self, kind: str, regression: bool) -> Any:
        table = self.sparse.get(kind) or self.sparse.setdefault(kind, sparse_model.new_table())
        return table.model or table.bind(
            _fastest(SparseModel), *sparse_model.settings(kind, regression)
        )


def without_keys(rows: Columns) -> Columns:
    return {name: column for name, column in rows.items() if name not in KEY_COLUMNS}


def _terms(kind: str, words: Sequence[int], slots: HistorySlots) -> Sequence[int]:
    low, high = TERMS[kind]
    return words if len(slots.scores) == 1 else [word for word in words if low < word < high]


def _fastest(model: type) -> Callable:
    library = native.library()
    return getattr(library, model.__name__) if library else model


def _keys(rows: Columns, name: str, width: int | None = None) -> NDArray:
    keys = rows.get(name, np.zeros((count(rows), 0), np.int64)).astype(np.int64)
    return keys if width is None else widened(keys, width)


def _run_all(
    steps: _Steps, out: NDArray, counted: bool, model: Callable, make_room: Callable[..., None]
) -> None:
    """`make_room` is told the step that the model could not take."""
    order, *arrays = map(np.ascontiguousarray, steps)
    while len(order := order[model().run(order, *arrays, out, counted) :]):
        make_room(order[0])
