"""Gather a live model's events and labels, and give them to its runner together.

A row goes through its queue like any row with a late label. While its label is unknown it is kept
outside the queue, by id, so that the cost of a call does not grow with the rows that wait. What
the learner computes depends on the order of the events and labels alone, not on when they are
flushed.
"""

import collections
import copy
import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.core.columns import Columns, count, group_rows, join, take, widened
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.categories import Coded, key_of
from jbels.data.encoding.encoder import Encoded
from jbels.data.encoding.offsets import offset_of
from jbels.data.limits import UNLIMITED, Limits
from jbels.engine import sizing
from jbels.engine.backends.programs import for_device
from jbels.engine.runner import Runner
from jbels.live import scoring
from jbels.live.ids import Closed, Ids, Waiting
from jbels.live.items import BadItem
from jbels.live.ledger import Ledger
from jbels.live.packing import Packed, fill, unpacked
from jbels.live.reading import Event, Label, Reader

# Labels are learned with their member's next event, or else when so many have gathered.
MAX_BACKLOG = 256


@dataclasses.dataclass(slots=True)
class _Unanswered:
    """An event that the runner has not seen. It may have its label already."""

    waiting: Waiting
    x: NDArray
    filled_in: NDArray
    weight: float
    tick: int
    y: object
    due: float = math.inf


class Engine:
    """The caller sees to the rules: an event's id is new, and a label's row is waiting.

    Attributes:
        labels: The classes, as the user spells them.
        said_before: While the first rows are learned again, what was said of them the first time.
    """

    def __init__(self, runner: Runner, ledger: Ledger, ids: Ids) -> None:
        self.runner, self.ledger, self.ids = runner, ledger, ids
        self.limits = ledger.rules.limits
        self.labels = runner.encoder.labels.array().tolist()
        self.said_before: Columns = {}
        self.reader = self._new_reader()
        self._events: list[_Unanswered] = []
        self._arrived: list[tuple[Waiting, object, int]] = []
        self._unscored: list[tuple[Packed, object]] = []
        self._backlog = collections.Counter(
            {i: count(q.waiting) for i, q in enumerate(runner.queues)}
        )

    @property
    def rows(self) -> int:
        return self.runner.rows + len(self._events)

    def add_event(self, id: str | None, event: Event, received: float) -> Waiting:
        """Take a row, or raise and remember nothing of it. Its answer is there after `flush`."""
        runner, ledger, members = self.runner, self.ledger, self.runner.members
        self._check_member(event)
        (x, gaps), key = self._encode(event), key_of(event.group) or ""
        if members and key not in members.index:
            runner.admit(members, Coded([event.group], [key], np.zeros(1, int)), UNLIMITED)
        member = members.index[key] if members else 0
        time = received if event.time is None else event.time
        waiting = self.ids.waiting[id] = Waiting(id, Packed(), Packed(), member, self.rows, time)
        encoder = runner.encoder
        no_label = np.full(encoder.n_outputs, np.nan) if encoder.regression else -1
        ledger.ticks += 1
        self._events.append(_Unanswered(waiting, x, gaps, event.weight, ledger.ticks, no_label))
        self._backlog[member] = 0
        if None in event.cells.values():
            fields = encoder.features.fields
            kinds = [fields[k].kind for k, v in event.cells.items() if v is None and k in fields]
            ledger.progress.missing_values += sum(k not in ("empty", "ignored") for k in kinds)
        return waiting

    def check_event(self, event: Event) -> None:
        """Raise if a row cannot be read, and remember nothing of it."""
        self._check_member(event)
        self.reader.encode(event.cells, learn=False)

    def check_label(self, given: object) -> Label:
        """Read a label, and see that the model has or can have room for it."""
        label, runner = self.reader.label(given), self.runner
        encoder = runner.encoder
        if not encoder.regression and label.key not in encoder.labels.index:
            try:
                encoder.enforce_classes(encoder.n_outputs + 1, self.limits)
                runner.larger_sizes(0, encoder.n_outputs + 1, self.limits)
            except ValueError as error:
                raise BadItem("label", str(error)) from None
        return label

    def make_room_for(self, label: Label) -> None:
        """Add a new class, or fix the offsets of the first targets. Earlier rows go first."""
        encoder = self.runner.encoder
        if isinstance(label.key, str):
            if label.key not in encoder.labels.index:
                self.settle()
                encoder.labels.add(label.value)
                self.labels = encoder.labels.array().tolist()
                self.runner.make_room(0, encoder.n_outputs, UNLIMITED)
        elif None in encoder.target_offsets:
            self.flush()
            encoder.target_offsets = [
                offset_of(np.array([target])) if offset is None else offset
                for target, offset in zip(label.key, encoder.target_offsets, strict=True)
            ]

    def close(self, id: str | None, label: Label | None, expired: bool) -> None:
        """Learn a waiting row with a label from `check_label`, or else drop it."""
        ledger, closed = self.ledger, self.ids.closed
        if label:
            self.make_room_for(label)
        waiting = self.ids.waiting.pop(id)
        ledger.expired += expired
        if id is not None:
            closed[id] = Closed(id, waiting.said, label.key if label else None, expired)
            while len(closed) > ledger.rules.max_closed:
                closed.popitem(last=False)
        if label:
            self._add_label(waiting, label)

    def flush(self) -> None:
        """Answer the events so far."""
        if self._events:
            self._queue_labels()
            self._answer_events()
        if len(self._unscored) >= MAX_BACKLOG:
            self._score()

    def settle(self) -> None:
        """Leave nothing outside the runner, the ledger and the ids."""
        self.flush()
        self._queue_labels()
        self._score()

    def _add_label(self, waiting: Waiting, label: Label) -> None:
        encoder, ledger = self.runner.encoder, self.ledger
        y = encoder.labels.index[label.key] if isinstance(label.key, str) else label.key
        self._unscored.append((waiting.said, y))
        target = np.subtract(y, encoder.target_offset) if encoder.regression else y
        ledger.ticks += 1
        if waiting.place < self.runner.rows:
            self._arrived.append((waiting, target, ledger.ticks))
        else:
            event = self._events[waiting.place - self.runner.rows]
            event.y, event.due = target, ledger.ticks
        self._backlog[waiting.member] += 1
        if self._backlog[waiting.member] >= MAX_BACKLOG:
            self.settle()
            self.runner.catch_up(waiting.member, ledger.progress.log)
            self._backlog[waiting.member] = 0

    def _check_member(self, event: Event) -> None:
        runner, members = self.runner, self.runner.members
        if members and key_of(event.group) not in members.index:
            try:
                sizing.check_size(runner.states.like, self.limits, len(members.values) + 1)
            except ValueError as error:
                raise BadItem(f"features.{runner.encoder.roles.group}", str(error)) from None

    def _new_reader(self) -> Reader:
        """Its limit is the state's room, so a row that needs more raises and is tried again."""
        room = self.runner.states.layout.n_features - self.runner.lags.n_features
        limits = Limits(max_columns=max(min(room, self.limits.max_columns), 1))
        return Reader(self.runner.encoder, limits)

    def _encode(self, event: Event) -> tuple[NDArray, NDArray]:
        """Return a row's features, and those of them that were filled in."""
        runner, encoder = self.runner, self.runner.encoder
        if not self.reader.needs_layout(event.cells):
            try:
                return self.reader.encode(event.cells, learn=True), np.isnan(self.reader.last_raw)
            except BadItem:
                raise
            except ValueError:
                pass
        self.flush()
        before = copy.deepcopy(encoder.features)
        try:
            x = (reader := Reader(encoder, self.limits)).encode(event.cells, learn=True)
            runner.make_room(runner.lags.n_features + encoder.features.width, 0, self.limits)
            if runner.members is None:
                runner.specialise(self.limits)
        except ValueError as error:
            encoder.features = before
            raise error if isinstance(error, BadItem) else BadItem("features", str(error)) from None
        finally:
            self.reader = self._new_reader()
        if new := [name for name in encoder.features.fields if name not in before.fields]:
            notices = self.ledger.notices
            notices += [f"column {new[0]!r} first came in row {self.rows + 1:,}"] * (
                len(notices) < 20
            )
        return x, np.isnan(reader.last_raw)

    def _queue_labels(self) -> None:
        """Put the rows whose labels have come back into their queues."""
        if not self._arrived:
            return
        (waiting, y, due), layout = zip(*self._arrived, strict=True), self.runner.states.layout
        rows = unpacked([own.row for own in waiting])
        rows |= {"x": widened(rows["x"], layout.n_features), "due": np.array(due, float)}
        labels = np.array(y, float if self.runner.encoder.regression else np.int32)
        rows["y"] = self.runner.lags.to_learner(labels)
        if "issued" in rows:
            rows["issued"] = widened(rows["issued"], layout.n_outputs)
        for member, own in group_rows(np.array([own.member for own in waiting])).items():
            queue = self.runner.queues[member]
            queue.waiting = join(queue.waiting, take(rows, own))
        self._arrived = []

    def _answer_events(self) -> None:
        runner, progress, events = self.runner, self.ledger.progress, self._events
        first, batch = runner.rows, self._batch(events)
        answers = runner.run(batch, progress.log, self.limits)
        self._events = []
        said = scoring.as_said(answers, first, runner.encoder)
        if self.said_before:
            said = take(self.said_before, slice(first, runner.rows))
        fill([event.waiting.said for event in events], said)
        if self.ledger.sample:
            self.ids.first_answers += [event.waiting.said for event in events]
        for queue in (runner.queues[i] for i in {event.waiting.member for event in events}):
            unlabelled = np.isinf(queue.waiting["due"])
            rows, queue.waiting = (take(queue.waiting, own) for own in (unlabelled, ~unlabelled))
            del rows["y"], rows["due"]
            kept = [events[place - first].waiting.row for place in rows["place"].tolist()]
            fill(kept, rows | {"x": for_device(rows["x"])})
        progress.add_diagnostics(answers, first - progress.first_row)
        progress.unusable += int((np.abs(batch.x) > MAX_MAGNITUDE).any(axis=1).sum())
        if runner.members:
            progress.members.count_rows(answers["member"], len(runner.queues))

    def _batch(self, events: list[_Unanswered]) -> Encoded:
        encoder, members = self.runner.encoder, self.runner.members
        x, group = np.zeros((len(events), encoder.features.width)), None
        filled_in = np.zeros(x.shape, bool)
        for row, gaps, event in zip(x, filled_in, events, strict=True):
            row[: len(event.x)], gaps[: len(event.x)] = event.x, event.filled_in
        if members:
            present, codes = np.unique([e.waiting.member for e in events], return_inverse=True)
            values = [members.values[i] for i in present.tolist()]
            group = Coded(values, [*map(key_of, values)], codes)
        return Encoded(
            kept=np.ones(len(x), bool),
            failure=None,
            x=x,
            n_missing=0,
            filled_in=filled_in,
            y=np.array([event.y for event in events], float if encoder.regression else np.int32),
            weight=np.array([event.weight for event in events]),
            time=np.array([event.tick for event in events], float),
            label_time=np.array([event.due for event in events], float),
            event_time=np.array([e.waiting.time if encoder.roles.time else np.nan for e in events]),
            group=group,
        )

    def _score(self) -> None:
        if self._unscored:
            said, y = zip(*self._unscored, strict=True)
            scoring.score(self.ledger, self.runner, unpacked(said), np.array(y))
            self._unscored = []
