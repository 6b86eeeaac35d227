"""Gather single events and labels, and give them to a runner together.

An event goes through its member's queue like any row with a late label, on a clock that counts
events and labels. While its label is unknown it is kept outside the queue, in its ticket, so that
the cost of a call does not grow with the rows that wait. What the learner computes depends on the
order of the events and labels alone, not on when they are handed on.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, group_rows, join, take, widened
from jbels.data.encoding.categories import Coded, key_of
from jbels.data.encoding.encoder import Encoded
from jbels.data.encoding.keys import padded
from jbels.data.encoding.rows import EncodedRow
from jbels.data.limits import UNLIMITED
from jbels.engine import results
from jbels.engine.backends.programs import for_device
from jbels.engine.packing import Packed, fill, unpacked
from jbels.engine.plan import Log
from jbels.engine.results import Prediction
from jbels.engine.runner import Runner
from jbels.engine.shortcut import Shortcut, takes_shortcut
from jbels.engine.tickets import Request, Ticket
from jbels.features.history import without_keys

# The runner catches up at the latest after so many events and labels.
MAX_GATHERED = 2048


class Observer(Protocol):
    """Is told of events and labels in batches, off their way."""

    @property
    def log(self) -> Log:
        """Where the runner notes its time and its drifts."""

    def answered(self, runner: Runner, batch: Encoded, answers: Columns) -> None:
        """Take the runner's last batch."""

    def labelled(self, runner: Runner, given: Columns, y: NDArray) -> None:
        """Take answers from `results.as_given`, with class indices or targets in user's units."""


class Batcher:
    """The runner may be read or changed only after `settle`.

    Attributes:
        classes: The labels, as the user spells them.
        first_answers: Unless it is `None`, the answer to each event is added to it.
        earlier_answers: While first rows are learned again, the answers that they got before.
    """

    def __init__(self, runner: Runner, observer: Observer | None) -> None:
        self.runner, self.observer = runner, observer
        self.classes = runner.encoder.labels.array().tolist()
        self.first_answers: list[Packed] | None = None
        self.earlier_answers: Columns = {}
        self._requests: list[Request] = []
        self._unlabelled: dict[int, Request] = {}
        self._arrived: list[tuple[Ticket, object, float]] = []
        self._unscored: list[tuple[Packed, object]] = []
        self._shortcut: Shortcut | None = None
        self._peeked: EncodedRow | None = None
        self._takes_shortcut, self._n_answered = takes_shortcut(runner), 0
        self._regression, self._n_gathered, self._n_labels = runner.encoder.regression, 0, 0
        self._ticks = runner.last_tick
        # The members that may have labels to learn.
        self._behind = {i for i, q in enumerate(runner.queues) if q.waiting or q.ready}

    @property
    def rows(self) -> int:
        return self.runner.rows + len(self._requests)

    @property
    def log(self) -> Log:
        return self.observer.log if self.observer else Log()

    def add_event(self, request: Request) -> None:
        """An event that has the features of the last peek is not predicted again."""
        is_peeked, self._peeked = request.row is self._peeked, None
        if (shortcut := self._shortcut) is None or shortcut.is_spent:
            shortcut, is_peeked = self._next_shortcut(), False
        request.tick = self._ticks = self._ticks + 1
        if request.row.ids is not None:
            request.row = self._with_history(
                request.ticket.member, request.row, request.ticket.time, True
            )
        if shortcut:
            x = None if is_peeked else request.row.x
            request.index = shortcut.predict(request.ticket.member, x)
        self._requests.append(request)
        self._unlabelled[request.ticket.number] = request

    def add_label(self, ticket: Ticket, y: Any, scored: bool) -> None:
        """`y` is a class index or targets in the user's units, or else `None`."""
        if (shortcut := self._shortcut) is None or shortcut.is_spent:
            shortcut = self._next_shortcut()
        assert ticket.row and ticket.answer
        if y is not None and scored and self.observer:
            self._unscored.append((ticket.answer, y))
        if self._regression:
            offsets = self.runner.encoder.target_offsets
            pairs = zip(y or [math.nan] * len(offsets), offsets, strict=True)
            y = targets = [min(max(value - (offset or 0), -1e30), 1e30) for value, offset in pairs]
        else:
            targets = [y := -1 if y is None else y]
        self._ticks, self._n_labels, self._peeked = self._ticks + 1, self._n_labels + 1, None
        self._behind.add(ticket.member)
        if request := self._unlabelled.pop(ticket.number, None):
            request.y, request.due = y, self._ticks
            if request.row.ids is not None and request.weight > 0:
                self._add_to_history(ticket.member, request.row.ids, request.row.words, targets)
            if shortcut:
                shortcut.learn(ticket.member, request.index, targets, request.weight)
        else:
            self._arrived.append((ticket, y, self._ticks))
            row = ticket.row.fields()
            if "ids" in (row.dtype.names or ()) and row["weight"] > 0:
                self._add_to_history(
                    ticket.member, row["ids"].tolist(), row["words"].tolist(), targets
                )
            if shortcut:
                shortcut.learn(ticket.member, row, targets, float(row["weight"]))

    def peek(self, member: int, row: EncodedRow, time: float | None) -> Prediction:
        """Answer a row as the next event, but keep nothing of it, and make no decision."""
        if (shortcut := self._shortcut) is None or shortcut.is_spent:
            shortcut = self._next_shortcut(gathers=False)
        self._peeked = row if shortcut else None
        if row.ids is not None:
            row = self._with_history(member, row, time, False)
        if shortcut:
            return shortcut.peek(member, row.x, self.classes)
        runner = self.runner
        layout, queue = runner.states.layout, runner.queues[0]
        alone = runner.members is None and not (runner.lags.count or runner.lags.series)
        if alone and not layout.in_turn:
            # Only a whole chunk of labels changes the state.
            if self._n_labels + count(queue.ready) >= layout.chunk_size or queue.waiting:
                self.settle()
            answers = runner.predict_row(np.array(row.x))
        else:
            self.settle()
            ticket = Ticket(None, -1, math.nan if time is None else time, member, None, None)
            request = Request(ticket, row, 1.0, wanted=True, tick=self._ticks + 1)
            answers = runner.snapshot().run(self._batch([request]), Log(), UNLIMITED)
            answers.pop("decision", None)
        return results.as_predictions(results.as_given(answers, runner), self.classes, runner)[0]

    def flush(self) -> None:
        """Give each request that is `wanted` its `prediction`."""
        if (shortcut := self._shortcut) is None:
            self._run_requests()
            return
        new, self._n_answered = self._requests[self._n_answered :], len(self._requests)
        if len(new) > 1 and not shortcut.decides:
            new = [request for request in new if request.wanted]
        shortcut.answer(new, self.classes)
        for request in new:
            if request.is_withheld:
                request.prediction = results.no_prediction(self.runner)

    def settle(self) -> None:
        """Let the runner catch up, pack every ticket, and tell the observer all."""
        log, runner = self.log, self.runner
        shortcut, self._shortcut = self._shortcut, None
        if shortcut:
            shortcut.tape.hand_over()
            log.seconds += shortcut.tape.seconds
        self._run_requests()
        self._queue_labels()
        runner.catch_up(sorted(self._behind), log)
        self._behind.clear()
        self._n_gathered = self._n_labels = 0
        if self._unscored and self.observer:
            answers, y = zip(*self._unscored, strict=True)
            self._unscored = []
            self.observer.labelled(runner, unpacked(answers), np.array(y))

    def run(self, batch: Encoded) -> None:
        """Learn many rows whose labels are at hand, each as an event that its label follows."""
        self.settle()
        ticks = self._ticks + 1 + 2.0 * np.arange(len(batch.x))
        batch = dataclasses.replace(batch, time=ticks, label_time=ticks + 1, event_time=batch.time)
        answers = self.runner.run(batch, self.log, UNLIMITED)
        self._ticks = ticks[-1] + 1
        self._behind.update(np.unique(answers.get("member", 0)).tolist())
        self.settle()

    def _with_history(
        self, member: int, row: EncodedRow, time: float | None, counted: bool
    ) -> EncodedRow:
        """History changes with every event and label, so it cannot wait for the runner."""
        runner = self.runner
        assert row.ids is not None
        time = time if time is not None and runner.encoder.roles.time else math.nan
        given = row.x, row.ids, row.words, time
        x = runner.queues[member].keyed.event(
            runner.history_slots, self._regression, given, counted
        )
        return EncodedRow(x, row.filled_in, row.n_missing, row.is_usual, row.ids, row.words)

    def _add_to_history(
        self, member: int, ids: Sequence[int], words: Sequence[int], y: list[float]
    ) -> None:
        runner = self.runner
        y = runner.lags.to_learner(np.array(y)).tolist() if runner.lags.series else y
        runner.queues[member].keyed.label(runner.history_slots, self._regression, ids, words, y)

    def _next_shortcut(self, gathers: bool = True) -> Shortcut | None:
        """Make room for one more event or label, on a new shortcut if the model takes one."""
        if self._takes_shortcut or self._n_gathered >= MAX_GATHERED:
            self.settle()
        self._n_gathered += gathers
        self._shortcut = Shortcut(self.runner) if self._takes_shortcut else None
        return self._shortcut

    def _queue_labels(self) -> None:
        """Put the rows whose labels have come back into their queues."""
        if not self._arrived:
            return
        (tickets, y, due), runner = zip(*self._arrived, strict=True), self.runner
        layout, rows = (
            runner.states.layout,
            without_keys(unpacked([ticket.row for ticket in tickets])),
        )
        rows |= {"x": widened(rows["x"], layout.n_features), "due": np.array(due, float)}
        rows["y"] = runner.lags.to_learner(np.array(y, float if self._regression else np.int32))
        if "issued" in rows:
            rows["issued"] = widened(rows["issued"], layout.n_outputs)
        for member, among in group_rows(np.array([t.member for t in tickets])).items():
            queue = runner.queues[member]
            queue.waiting = join(queue.waiting, take(rows, among))
        self._arrived = []

    def _run_requests(self) -> None:
        if not (requests := self._requests):
            return
        self._queue_labels()
        runner, first, batch = self.runner, self.runner.rows, self._batch(requests)
        answers = runner.run(batch, self.log, UNLIMITED)
        self._requests, self._n_answered = [], 0
        self._unlabelled.clear()
        given = results.as_given(answers, runner)
        given["place"] = first + np.arange(len(requests))
        given["member"] = answers.get("member", np.zeros(len(requests))).astype(np.int32)
        if withheld := [i for i, request in enumerate(requests) if request.is_withheld]:
            results.withhold(given, withheld)
        if self.earlier_answers:
            given = take(self.earlier_answers, slice(first, runner.rows))
        kept = [request.ticket.answer for request in requests if request.ticket.answer]
        fill(kept, given)
        if self.first_answers is not None:
            self.first_answers += kept
        if wanted := [i for i, r in enumerate(requests) if r.wanted and r.prediction is None]:
            found = results.as_predictions(take(given, np.array(wanted)), self.classes, runner)
            for i, prediction in zip(wanted, found, strict=True):
                requests[i].prediction = prediction
        for queue in (runner.queues[i] for i in np.unique(given["member"]).tolist()):
            if (unlabelled := np.isinf(queue.waiting["due"])).any():
                rows = take(queue.waiting, unlabelled)
                queue.waiting = take(queue.waiting, ~unlabelled)
                del rows["y"], rows["due"]
                waiting = [requests[place - first] for place in rows["place"].tolist()]
                rows |= {"x": for_device(rows["x"])} | self._keys_of([r.row for r in waiting])
                fill([r.ticket.row for r in waiting if r.ticket.row], rows)
        if self.observer:
            self.observer.answered(runner, batch, answers)

    def _keys_of(self, rows: list[EncodedRow]) -> Columns:
        """Return the hashes by which the labels of some rows will find their history."""
        if not (slots := self.runner.history_slots):
            return {}
        ids = np.zeros((len(rows), len(slots.histories)), np.int64)
        for i, row in enumerate(rows):
            ids[i, : len(row.ids or ())] = row.ids or ()
        return {"ids": ids, "words": padded([row.words for row in rows])}

    def _batch(self, requests: list[Request]) -> Encoded:
        encoder, members = self.runner.encoder, self.runner.members
        rows, width, group = [request.row for request in requests], encoder.features.width, None
        if len(rows[0].x) == width:
            x = np.array([row.x for row in rows])
        else:
            x = np.array([row.x + [0.0] * (width - len(row.x)) for row in rows])
        filled_in = np.zeros(x.shape, bool)
        for i, row in enumerate(rows):
            if row.filled_in is not None:
                filled_in[i, : len(row.x)] = row.filled_in
        if members:
            present, codes = np.unique([r.ticket.member for r in requests], return_inverse=True)
            values = [members.values[i] for i in present.tolist()]
            group = Coded(values, [*map(key_of, values)], codes)
        elif encoder.roles.series:
            group = Coded.of(np.array([row.series for row in rows], object))
        no_label = np.full(encoder.n_outputs, np.nan) if self._regression else -1
        y = [no_label if request.y is None else request.y for request in requests]
        times = [r.ticket.time if encoder.roles.time else np.nan for r in requests]
        return Encoded(
            kept=np.ones(len(x), bool),
            failure=None,
            x=x,
            n_missing=sum(row.n_missing for row in rows),
            filled_in=filled_in,
            y=np.array(y, float if self._regression else np.int32),
            weight=np.array([request.weight for request in requests], float),
            time=np.array([request.tick for request in requests], float),
            label_time=np.array([request.due for request in requests], float),
            event_time=np.array(times, float),
            group=group,
        )
