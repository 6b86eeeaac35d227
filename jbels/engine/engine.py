"""The engine: it predicts rows, takes their labels later, and gives a snapshot.

`Online`, the server and the adapters are its users. A backtest knows when each label will come, so
it gives whole batches straight to the engine's `Runner`.
"""

import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from jbels.data.encoding.categories import Coded, key_of
from jbels.data.encoding.encoder import SAMPLE_ROWS
from jbels.data.encoding.events import Event, EventReader, Label, encode_features
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.rows import BadValue, EncodedRow, Row
from jbels.data.limits import UNLIMITED, Limits
from jbels.data.table import Block, Table
from jbels.engine import results, sizing
from jbels.engine.backends.programs import BLOCK_ROWS
from jbels.engine.batching import Batcher, Observer
from jbels.engine.delays import LabelDelay
from jbels.engine.forecasting import MAX_ROWS_SEEN
from jbels.engine.model import Model, pending_of, runner_of
from jbels.engine.options import AnswerOptions
from jbels.engine.packing import Packed, unpacked
from jbels.engine.pending import Pending
from jbels.engine.results import Prediction
from jbels.engine.runner import Runner
from jbels.engine.sample import Sample, is_complete
from jbels.engine.spreading import whole
from jbels.engine.tickets import NO_MEMBER, Request, Ticket
from jbels.engine.waiting import WaitingRows

# Rows are moved to disk, if there are too many, once in so many events.
SPILL_EVERY = 4096


class Listener(Observer, Protocol):
    def restart(self, runner: Runner, old_index: list[int], notices: list[str]) -> None:
        """The first rows are about to be told again, for classes that had these indices."""


class Engine:
    """It takes one thread at a time. A call that raises `ValueError` has changed nothing.

    The caller sees to it that an event's key is not that of another event that waits.

    Attributes:
        runner: Its states and queues, and its encoder's means, are behind until `settle`.
        waiting: The events without a label. Only the engine changes them.
        sample: The first rows, until there are enough.
        n_events: How many events there have been.
        new_columns: Whether a column that the model lacks is added, or else left out.
        new_members: Whether a fleet admits a key with its first event, or else its first label.
        withholds: Whether events get no answer for now. They are predicted and learned as ever.
        notices: What the last inference of the columns had to say.
    """

    runner: Runner
    reader: EventReader
    _batcher: Batcher
    # The last event that was peeked at, and its features.
    _peeked: tuple[Event, EncodedRow] | None

    def __init__(self, runner: Runner, pending: Pending, spill_path: Path | None = None) -> None:
        self.waiting = pending.waiting.resumed(spill_path)
        self.sample = pending.sample and _copied(pending.sample)
        self.n_events, self.new_columns, self.new_members = pending.n_events, True, True
        self.withholds = False
        self.notices: list[str] = []
        self._limits, self._spill_path = Limits(), spill_path
        self._listener: Listener | None = None
        self._use(runner)
        self._batcher.first_answers = [*pending.first_answers] if self.sample else None

    @staticmethod
    def of(model: Model, spill_path: Path | None = None) -> "Engine":
        """Go on with a copy of a model. A fleet is held whole, since events cannot wait."""
        runner = whole(runner_of(model))
        runner = runner.retimed(LabelDelay(seed=runner.delay.seed, by_id=True))
        return Engine(runner, pending_of(model) or Pending(n_events=runner.rows), spill_path)

    @property
    def rows(self) -> int:
        return self._batcher.rows

    @property
    def classes(self) -> list:
        return self._batcher.classes

    @property
    def limits(self) -> Limits:
        return self._limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        self._limits = self.reader.limits = limits
        self.runner.longest_mb = limits.max_model_mb

    def listen(self, listener: Listener) -> None:
        self._listener = self._batcher.observer = listener

    def set_answer_options(self, options: AnswerOptions) -> None:
        """They hold for the events that come from now on."""
        self.settle()
        self.runner = self._batcher.runner = options.applied_to(self.runner)

    def read(self, cells: Row) -> Event:
        """Read the next event, for `predict` or `peek`. It may teach a new model its columns."""
        if self.sample:
            self._infer_if_due()
        if self.sample:
            step = "event", None, cells, 0.0, None
            if not self.sample.steps:
                self._learn_again([step])
            event = self.reader.event(cells, self.new_columns)
            try:
                self.check(event)
            except BadValue:
                # The rows so far may have hidden the kind of a column.
                with contextlib.suppress(ValueError):
                    self._learn_again([step])
        return self.reader.event(cells, self.new_columns)

    def check(self, event: Event) -> None:
        """Raise if `predict` could not read an event."""
        self.reader.encode(event.cells, learn=False)

    def predict(
        self, key: str | None, event: Event, received: float = 0.0, wanted: bool = True
    ) -> Request:
        """Take an event. The result has its `ticket`, and its `prediction` after `flush`."""
        if self.n_events % SPILL_EVERY == 0:
            self.settle()
        time = received if event.time is None else event.time
        member = 0 if self.runner.members is None else self._member_of(event)
        if member == NO_MEMBER and not (self.new_members or self.sample):
            ticket = Ticket(key, self.n_events, time, NO_MEMBER, None, None, event.cells)
            request = Request(ticket, self.reader.encode(event.cells, False), event.weight, wanted)
            request.prediction = results.no_prediction(self.runner)
        else:
            request = self._request(key, self.n_events, event, time, member, wanted)
            request.is_withheld = self.withholds
        self.waiting.add(request.ticket)
        self.n_events += 1
        if self.sample:
            self.sample.steps.append(("event", key, event.cells, received, event.weight))
        return request

    def peek(self, event: Event) -> Prediction:
        """Return the answer that an event would get, but for its decision. Nothing is kept."""
        row = self.reader.encode(event.cells, learn=False)
        if (member := self._member_of(event)) == NO_MEMBER:
            return results.no_prediction(self.runner)
        self._peeked, row.series = (event, row), event.group
        return self._batcher.peek(member, row, event.time)

    def flush(self) -> None:
        self._batcher.flush()

    def repeat(self, answer: Packed | None) -> Prediction:
        """Return the prediction in a ticket's `answer`."""
        if answer is None:
            return results.no_prediction(self.runner)
        if not hasattr(answer, "data"):
            self._batcher.settle()
        return results.as_predictions(unpacked([answer]), self.classes, self.runner)[0]

    def is_new_class(self, label: Label) -> bool:
        return isinstance(label.key, str) and label.key not in self.runner.encoder.labels.index

    def check_room_for(self, label: Label) -> None:
        if self.is_new_class(label):
            n_classes = self.runner.encoder.n_outputs + 1
            self.runner.encoder.enforce_classes(n_classes, self.limits)
            self.runner.larger_sizes(0, n_classes, self.limits)

    def make_room_for(self, label: Label) -> None:
        """Add a label's class if it is new, or fix the offsets by the first targets."""
        encoder = self.runner.encoder
        if self.is_new_class(label):
            self.check_room_for(label)
            self._batcher.settle()
            self.reader.add_scores()
            encoder.labels.add(label.value)
            self._batcher.classes = encoder.labels.array().tolist()
            n_features = self.runner.lags.n_features + encoder.features.width
            self.runner.make_room(n_features, encoder.n_outputs, UNLIMITED)
        elif None in encoder.target_offsets:
            self._batcher.settle()
            encoder.target_offsets = [
                offset_of(np.array([target])) if offset is None else offset
                for target, offset in zip(label.key, encoder.target_offsets, strict=True)
            ]

    def label(self, ticket: Ticket, label: Label | None) -> None:
        """Learn a waiting event. Without a label, only what needs none is learned from it."""
        learned = ticket
        if ticket.cells is not None:
            event = self.reader.event(ticket.cells, new_columns=False)
            member = self._member_of(event)
            learned = self._request(ticket.key, ticket.number, event, ticket.time, member).ticket
        y: int | tuple[float, ...] | None = None
        if label:
            key, index = label.key, self.runner.encoder.labels.index
            if key not in index:
                self.make_room_for(label)
            y = index[key] if isinstance(key, str) else key
        self.waiting.remove(ticket)
        self._batcher.add_label(learned, y, scored=learned is ticket)
        if self.sample:
            self.sample.steps.append(("label", ticket.key, label and label.value))

    def hold(self, ticket: Ticket, label: Label) -> None:
        """Keep a label with its waiting event, to be learned later."""
        self.make_room_for(label)
        self.waiting.hold(ticket, label.value)

    def drop(self, ticket: Ticket) -> None:
        self.waiting.remove(ticket)
        if self.sample:
            self.sample.steps.append(("drop", ticket.key))

    def learn_table(self, table: Table, labels: Sequence, weights: Sequence) -> None:
        """Learn rows whose labels are at hand, a block at a time. The classes must be known."""
        if self.sample and self.sample.steps and not self.sample.has_tables:
            self._end_sample()
        start, like = (
            0,
            Table(iter(()), unit=table.unit, textual=False, kinds=table.kinds, zones=table.zones),
        )
        while True:
            if self.sample:
                self._infer_if_due()
            block = table.take(SAMPLE_ROWS - self.rows if self.sample else BLOCK_ROWS)
            if not block:
                return
            among = slice(start, start := start + len(block))
            step: tuple = "table", like, block, labels[among], weights[among]
            if sample := self.sample:
                # The caller may reuse the memory of its arrays.
                step = *step[:2], *copy.deepcopy(step[2:])
                encoder, n_rows = self.runner.encoder, self.rows + len(block)
                is_due = sample.is_due(n_rows - 1, encoder.features.width) or n_rows == SAMPLE_ROWS
                if is_due or not sample.steps or encoder.transform(block, like).failure:
                    self._learn_again([step])
            self._learn_block(*step[1:])

    def finish_chunk(self) -> None:
        """Learn the rows of an unfinished chunk too."""
        self.settle()
        self.runner = self._batcher.runner = self.runner.drained(self._batcher.log)
        self.reader = EventReader(self.runner.encoder, self.limits, self._before_growth)

    def predictor(self) -> Runner:
        """Return a runner to read, which predicts rows as the next event would be predicted."""
        if self.sample:
            self._infer_if_due()
        self.settle()
        layout = self.runner.states.layout
        unfinished = layout.step_rows > layout.chunk_size and not self.runner.forecasts
        return self.runner.drained(self._batcher.log) if unfinished else self.runner

    def settle(self) -> None:
        """Bring the runner and the listener up to date."""
        self._batcher.settle()
        self.reader.flush()
        self.waiting.spill_over()
        self._peeked = None

    def snapshot(self, live: object = None) -> Model:
        """Return a model with the rows that wait. First rows that came in tables are left out."""
        runner, pending = self._parts()
        if pending.sample and pending.sample.has_tables:
            pending = dataclasses.replace(pending, sample=None)
        return Model(runner, pending=pending, live=live)

    def discard(self) -> None:
        """Free its memory now. Its parts refer to each other, and would wait for a collection."""
        vars(self).clear()

    def __reduce__(self) -> tuple:
        return Engine, self._parts()

    def _parts(self) -> tuple[Runner, Pending]:
        self.settle()
        sample, answers = self.sample and _copied(self.sample), self._batcher.first_answers or []
        pending = Pending(self.waiting.snapshot(), self.n_events, sample, [*answers])
        return self.runner.snapshot(), pending

    def _use(self, runner: Runner) -> None:
        self.runner, self._batcher = runner, Batcher(runner, self._listener)
        runner.longest_mb = self.limits.max_model_mb
        self._peeked = None
        self.reader = EventReader(runner.encoder, self.limits, self._before_growth)

    def _member_of(self, event: Event) -> int:
        members = self.runner.members
        return 0 if members is None else members.find(event.group, NO_MEMBER)

    def _request(
        self,
        key: str | None,
        number: int,
        event: Event,
        time: float,
        member: int,
        wanted: bool = False,
    ) -> Request:
        runner = self.runner
        if member == NO_MEMBER and runner.members is not None:
            try:
                sizing.check_size(runner.states.like, self.limits, len(runner.members.values) + 1)
            except ValueError as error:
                raise BadValue(runner.encoder.roles.group, str(error)) from None
        if (queue := runner.panel_queue) and queue.panel.keys.find(event.group) < 0:
            try:
                queue.check_room(1, runner.lags, self.limits)
            except ValueError as error:
                raise BadValue(runner.encoder.roles.series, str(error)) from None
        peeked, self._peeked = self._peeked, None
        if peeked and peeked[0] is event and peeked[1].is_usual:
            self.reader.remember((row := peeked[1]).x)
        else:
            row = self.reader.encode(event.cells, learn=True)
        if member == NO_MEMBER and runner.members is not None:
            self._batcher.settle()
            group = Coded([event.group], [key_of(event.group)], np.zeros(1, int))
            member = int(runner.admit(runner.members, group, UNLIMITED)[0])
        ticket, row.series = Ticket(key, number, time, member, Packed(), Packed()), event.group
        self._batcher.add_event(request := Request(ticket, row, event.weight, wanted))
        return request

    def _before_growth(self, width: int, has_hashes: bool) -> None:
        runner = self.runner
        n_features = runner.lags.n_features + width
        if has_hashes or n_features > runner.states.layout.n_features:
            self._batcher.settle()
            runner.make_room(n_features, 0, self.limits)

    def _learn_block(self, table: Table, block: Block, labels: Sequence, weights: Sequence) -> None:
        self.settle()
        encoder, limits = self.runner.encoder, self.limits
        batch = encode_features(encoder, block, table, limits)
        if encoder.regression:
            y = np.array(labels, float)
            for first in y[np.isfinite(y).all(axis=1)][:1].tolist():
                self.make_room_for(Label(first, tuple(first)))
            y = y - encoder.target_offset
        else:
            y = self.reader.class_indices(labels)
        self._batcher.run(dataclasses.replace(batch, y=y, weight=np.array(weights, float)))
        self.n_events += len(block)
        self.reader = EventReader(encoder, limits, self._before_growth)
        if self.sample:
            self.sample.steps.append(("table", table, block, labels, weights))

    def _infer_if_due(self) -> None:
        assert self.sample is not None
        n_rows, width = self.rows, self.runner.encoder.features.width
        is_due = self.sample.is_due(n_rows, width)
        if self._lacks_step:
            is_due = n_rows > 1.3 * self.sample.n_inferred
        if is_due:
            # If a row that was taken does not fit the new kinds, the old ones stay.
            with contextlib.suppress(ValueError):
                self._learn_again([])
            self.sample.n_inferred = n_rows
        if is_complete(n_rows, width) and not (self._lacks_step and n_rows < MAX_ROWS_SEEN // 8):
            self._end_sample()

    @property
    def _lacks_step(self) -> bool:
        """Among many series, the first rows may all be of one time."""
        return bool(self.runner.lags.panel and self.runner.lags.panel.provisional)

    def _end_sample(self) -> None:
        self.sample = self._batcher.first_answers = None

    def _learn_again(self, coming: list[tuple]) -> None:
        """Infer the columns from the sample and the steps that are `coming`, and start afresh."""
        self.settle()
        old, sample, before = self.runner, self.sample, self.waiting
        assert sample is not None
        runner, table = sample.new_runner(old, coming, self.limits)
        runner, self.notices = runner.retimed(old.delay), table.notices
        old_index = [old.encoder.labels.index[key] for key in runner.encoder.labels.index]
        answers = results.reordered(unpacked(self._batcher.first_answers or []), old_index)
        steps, sample.steps, sample.n_inferred = sample.steps, [], len(table.peek(SAMPLE_ROWS))
        self.waiting, self.n_events = WaitingRows(self._spill_path), 0
        self._use(runner)
        self._batcher.first_answers, self._batcher.earlier_answers = [], answers
        if self._listener:
            self._listener.restart(runner, old_index, self.notices)
        for step in steps:
            self._take_again(step)
        for ticket in before.held():
            self.waiting.hold(self._ticket(ticket.key), ticket.held_label)
        self._batcher.settle()
        self._batcher.earlier_answers = {}

    def _take_again(self, step: tuple) -> None:
        if step[0] == "event":
            _, key, cells, received, weight = step
            event = self.reader.event(cells, new_columns=True)
            event.weight = event.weight if weight is None else weight
            self.predict(key, event, received, wanted=False)
        elif step[0] == "label":
            self.label(
                self._ticket(step[1]), None if step[2] is None else self.reader.label(step[2])
            )
        elif step[0] == "drop":
            self.drop(self._ticket(step[1]))
        else:
            self._learn_block(*step[1:])

    def _ticket(self, key: str | None) -> Ticket:
        ticket = self.waiting.find(key)
        assert ticket is not None
        return ticket


def _copied(sample: Sample) -> Sample:
    return dataclasses.replace(sample, steps=[*sample.steps])
