"""Fill in the features that a row gets from earlier rows with the same ids and words.

A row is described from the events before it and the labels that have arrived, and is later learned
with those same features. So a backtest and a server agree, and no label can leak.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels import native
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns, count, widened
from jbels.data.encoding.history_slots import HistorySlots
from jbels.features import key_history, word_model
from jbels.features.key_history import KeyHistory
from jbels.features.key_table import KeyTable
from jbels.features.lags import has_label
from jbels.features.word_model import WordModel

# The columns of a row that its label needs, to reach the history.
KEY_COLUMNS = "ids", "words"


class _Steps(NamedTuple):
    """Events and labels, as `KeyModel.run` takes them."""

    order: NDArray
    keys: NDArray
    inputs: NDArray
    label_keys: NDArray
    y: NDArray


@dataclasses.dataclass
class KeyedHistory:
    """A table for each of `HistorySlots.histories`, and one for the words.

    A history follows the first target, or the share of the classes other than the first.
    """

    tables: list[KeyTable] = dataclasses.field(default_factory=list)
    words: KeyTable | None = None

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
            while not (features := self._history(slots, i).event(ids[i : i + 1], inputs, counted)):
                self._make_room(i)
            x[history.slot : history.slot + len(features)] = features
        if slots.scores:
            scores = self._word_model(regression).event(words, (), False)
            for slot, score in zip(slots.scores, scores, strict=False):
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
        while slots.has_words and not self._word_model(regression).label(words, y):
            self._make_room_for_words(regression, y)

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
                lambda i=i: self._history(slots, i),
                lambda _, i=i: self._make_room(i),
            )
            # Rows from before the column had a history may lack its features.
            features = x[:, history.slot : history.slot + history.width]
            features[:] = out[:, : features.shape[1]]
        if slots.has_words:
            words, label_words = (_keys(part, "words") for part in (rows, labels))
            steps = _Steps(order, words, np.zeros((n_rows, 0)), label_words, y)
            n_known = self.words.values.shape[1] // 2 if self.words else 1
            n_outputs = y.shape[1] if regression else int(y.max(initial=0)) + 1
            out = np.zeros((n_rows, max(n_known, n_outputs, len(slots.scores))), np.float32)
            _run_all(
                steps,
                out,
                counted,
                lambda: self._word_model(regression),
                lambda i: self._make_room_for_words(regression, y[~i]),
            )
            scores = [slot for slot in slots.scores if slot < x.shape[1]]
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

    def _word_model(self, regression: bool) -> Any:
        table = self.words = self.words or word_model.new_table()
        return table.model or table.bind(_fastest(WordModel), *word_model.settings(regression))

    def _make_room_for_words(self, regression: bool, y: Sequence[float] | NDArray) -> None:
        assert self.words is not None
        word_model.make_room(self.words, len(y) if regression else int(y[0]) + 1)


def without_keys(rows: Columns) -> Columns:
    return {name: column for name, column in rows.items() if name not in KEY_COLUMNS}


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
