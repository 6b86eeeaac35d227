"""The rules of a live model: repeats, contradictions and expiry. It takes one thread at a time."""

import collections
import copy
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.data.encoding.encoder import Encoded
from jbels.data.encoding.events import Event, Label
from jbels.data.encoding.rows import BadValue, Row
from jbels.engine import results
from jbels.engine.batching import Request
from jbels.engine.engine import Engine
from jbels.engine.model import Model, live_part_of, runner_of
from jbels.engine.options import AnswerOptions
from jbels.engine.packing import packed, unpacked
from jbels.engine.plan import Log
from jbels.engine.runner import Runner
from jbels.engine.tickets import NO_MEMBER, Ticket
from jbels.evaluation.metrics import ClassificationMetrics
from jbels.evaluation.notices import about_metrics
from jbels.evaluation.report import Report
from jbels.features.series import Series
from jbels.live import expiry, maturity
from jbels.live.changes import Change, ChangeKind, Correction
from jbels.live.closed import Closed
from jbels.live.items import Answer, BadItem, Item, UnknownId, read_cells, read_id, shown
from jbels.live.labels import check_repeat, checked_label
from jbels.live.metrics import LiveMetrics
from jbels.live.rules import Rules
from jbels.live.state import LivePart, LiveState

# What an item comes to: an answer to "predict", a refusal, or else nothing.
Result = Answer | BadItem | None
# Items are taken so many at a time, which bounds the memory of a long list.
PART_ITEMS = 2048


class Service:
    """The same items in the same order have the same results, however they are cut into calls.

    It is its engine's `Listener`.

    Attributes:
        changes: Unless it is `None`, what items do to rows is added to it.
    """

    _item: Item

    def __init__(self, engine: Engine, state: LiveState, closed: Sequence[Closed] = ()) -> None:
        self.engine, self.state = engine, state
        self._closed = collections.OrderedDict((row.id, row) for row in closed)
        self.changes: list[Change] | None = None
        self._corrections: dict[tuple[str | None, int], Correction] = {}
        engine.listen(self)
        self._tell_engine()

    @staticmethod
    def of(model: Model, window: int = 1000, spill_path: Path | None = None) -> "Service":
        """Go on with a copy of a model. One that was not live starts its metrics here.

        Args:
            spill_path: The file for the waiting rows that do not fit in memory.
        """
        engine, before = Engine.of(model, spill_path), runner_of(model)
        if live := live_part_of(model):
            return Service(engine, copy.deepcopy(live.state), live.closed)
        state = LiveState(Rules(), LiveMetrics.start(engine.runner, window), open_labels=0)
        lags = before.lags
        if lags.count and before.delay.delay > 1 and not (lags.series or Series()).lags:
            state.notices.append(
                "the model's lags were learned under a delay, but here they are the latest labels "
                "to have come; for forecasts, make it with a horizon in place of the delay"
            )
        return Service(engine, state)

    def set_answer_options(self, options: AnswerOptions) -> None:
        """They hold for the rows that come from now on."""
        self.engine.set_answer_options(options)
        runner, metrics = self.engine.runner, self.state.metrics.progress.metrics
        if runner.positive and isinstance(metrics, ClassificationMetrics):
            metrics.rank_by(runner.positive, runner.encoder.labels)

    def set_rules(self, rules: Rules, were_taken: bool = False) -> None:
        """They hold for the rows that wait already, too."""
        rules.lifetime(self.engine.runner.encoder)
        self.engine.limits = rules.limits
        if rules.default_label is not None:
            try:
                # A model that knows its classes must not take a mistyped default for a new one.
                label = self.read_label(rules.default_label, rules.new_classes or were_taken)
            except BadItem as error:
                self._tell_engine()
                raise ValueError(f"default_label: {error.cause}") from None
            self.engine.make_room_for(label)
            rules = dataclasses.replace(rules, default_label=label.value)
        self.state.rules = rules
        self._tell_engine()

    def read_label(self, given: object, new_classes: bool) -> Label:
        """Read a label, and see that the model has or can have room for it."""
        return checked_label(self.engine, given, new_classes or self.state.open_labels > 0)

    def set_corrections(self, corrections: Iterable[Correction]) -> None:
        """Give these labels to rows that are not learned yet, in place of those that they get."""
        self._corrections = {(c.id, c.number): c for c in corrections}
        for correction in sorted(self._corrections.values(), key=lambda c: c.number):
            ticket = self.engine.waiting.find(correction.id)
            if ticket is None or ticket.number != correction.number:
                continue
            if ticket.held_label is not None:
                self.engine.hold(ticket, self.read_label(correction.label, True))
            elif correction.is_late:
                self._take_late_label(ticket, self.read_label(correction.label, True))

    def apply(self, items: Sequence[Item]) -> list[Result]:
        if len(items) == 1:
            return [self.apply_one(items[0])]
        found: list[Result] = []
        for start in range(0, len(items), PART_ITEMS):
            part, asked = items[start : start + PART_ITEMS], []
            rows = [*map(_cells_or_refusal, part)]
            for item, cells in zip(part, rows, strict=True):
                try:
                    result = self._apply(item, cells)
                except BadItem as refusal:
                    result = refusal.with_traceback(None)
                if isinstance(result, Request):
                    asked.append((len(found), item.id, result))
                    result = None
                found.append(result)
            if asked:
                self.engine.flush()
            for index, id, request in asked:
                assert request.prediction is not None
                found[index] = Answer(id, *request.prediction)
        return found

    def apply_one(self, item: Item) -> Result:
        """Do the same for a single item, with less work."""
        try:
            result = self._apply(item, None if item.features is None else _cells_or_refusal(item))
        except BadItem as refusal:
            return refusal.with_traceback(None)
        if not isinstance(result, Request):
            return result
        self.engine.flush()
        assert result.prediction is not None
        return Answer(item.id, *result.prediction)

    def expires_by(self, now: float) -> bool:
        """Tell whether a "tick" at this time of the wall clock would expire a row."""
        return expiry.expired_by_wall_clock(self.engine, self.state, now) is not None

    def model(self) -> Model:
        """Return a snapshot, with the rows that wait."""
        self.engine.settle()
        return self.engine.snapshot(LivePart(copy.deepcopy(self.state), [*self._closed.values()]))

    def report(self, model: Model | None = None) -> Report:
        """Without a `model` from this moment, the report is good only until the next item."""
        engine, n_held = self.engine, self.engine.waiting.n_held
        engine.settle()
        state = copy.deepcopy(self.state) if model else self.state
        metrics, notices = state.metrics, [*state.notices, *state.metrics.notices()]
        notices += state.newcomers.notices()
        # One class alone is what a rare one looks like at first, and is worth no notice.
        if metrics.rows_read > 1e4:
            notices += about_metrics(metrics.progress.metrics, engine.runner.encoder)
        if n_held and state.rules.default_label is None:
            notices.append(
                f"{n_held:,} labels are held until earlier rows have had time for theirs, since "
                "one class comes sooner than the others"
            )
        return Report(
            model=model or Model(engine.runner),
            **metrics.figures(engine.runner, n_held),
            waiting=len(engine.waiting) - n_held,
            held_labels=n_held,
            notices=notices,
        )

    @property
    def log(self) -> Log:
        return self.state.metrics.progress.log

    def answered(self, runner: Runner, batch: Encoded, answers: Columns) -> None:
        self.state.metrics.add_events(runner, batch, answers)

    def labelled(self, runner: Runner, given: Columns, y: NDArray) -> None:
        self.state.metrics.add_labels(runner, given, y)

    def restart(self, runner: Runner, old_index: list[int], notices: list[str]) -> None:
        self.state.metrics.restart(runner)
        self.state.notices = [*notices]
        rows = [row for row in self._closed.values() if row.answer]
        given = results.reordered(unpacked([row.answer for row in rows if row.answer]), old_index)
        for row, answer in zip(rows, packed(given), strict=True):
            self._closed[row.id] = row._replace(answer=answer)

    def _tell_engine(self) -> None:
        engine, rules, is_open = self.engine, self.state.rules, self.state.open_labels > 0
        engine.limits, engine.new_members = rules.limits, is_open
        engine.new_columns, self._max_closed = is_open or rules.new_columns, rules.max_closed

    def _apply(self, item: Item, cells: Row | BadItem | None) -> Result | Request:
        engine, rules, expires = self.engine, self.state.rules, not item.is_rolled_back
        self._item = item
        while (
            expires
            and rules.expire
            and (old := expiry.expired_by_wall_clock(engine, self.state, item.received))
        ):
            self._expire(old)
        if item.kind == "tick":
            return None
        id = None if item.kind == "learn" and item.id is None else read_id(item.id)
        known = None if id is None else self._closed.get(id) or engine.waiting.find(id)
        if item.kind == "label" and known is None:
            raise UnknownId("id", f"no row with the id {shown(id)} waits for a label")
        label = None
        if item.kind != "predict":
            is_open = rules.new_classes or item.was_taken or isinstance(known, Closed)
            label = self.read_label(item.label, is_open)
        if self._corrections and not isinstance(known, Closed):
            right = self._corrections.get((id, known.number if known else engine.n_events))
            if right and (label or (right.is_late and known is None)):
                label = self.read_label(right.label, True)
        if known is None:
            if not isinstance(cells, dict):
                raise cells or BadItem("features", "they are missing")
            request = self._add_event(id, cells, item, wanted=label is None)
            item.has_counted = True
            if label and item.kind == "learn":
                self._close(request.ticket, label)
            elif label:
                self._take_late_label(request.ticket, label)
            if expires and engine.waiting.n_held:
                self._learn_overdue_labels()
            while expires and rules.expire is None and len(engine.waiting) > rules.max_waiting:
                self._expire(engine.waiting.oldest)
            return None if label else request
        if label is None:
            return Answer(item.id, *engine.repeat(known.answer))
        if isinstance(known, Closed):
            check_repeat(known, label)
        elif known.held_label is not None:
            check_repeat(Closed(id or "", None, self._held_label(known).key, False), label)
        else:
            item.has_counted = True
            self._take_late_label(known, label)
        return None

    def _add_event(self, id: str | None, cells: Row, item: Item, wanted: bool) -> Request:
        engine, state = self.engine, self.state
        try:
            event = self._read_first_event(cells) if engine.sample else engine.read(cells)
            if not engine.sample:
                engine.reader.check_has_known_column(event)
            if event.time is None and (time := engine.runner.encoder.roles.time):
                raise BadValue(time, "the time is missing")
            if state.rules.expire is not None and not item.is_rolled_back:
                self._expire_before(event, item.received)
            is_holding = engine.waiting.n_held > 0
            engine.withholds = is_holding and maturity.knows_only_the_early_class(engine, state)
            request = engine.predict(id, event, item.received, wanted)
        except BadValue as error:
            field = "features" if error.column is None else f"features.{error.column}"
            raise BadItem(field, error.cause) from None
        if event.time is not None and (state.latest_time is None or event.time > state.latest_time):
            state.latest_time = event.time if state.rules.expire else None
        if event.unknown:
            state.metrics.add_unknown_columns(event.unknown)
        state.metrics.unknown_keys += request.ticket.member == NO_MEMBER
        self._note("event", request.ticket, None)
        return request

    def _note(self, kind: ChangeKind, ticket: Ticket, label: object) -> None:
        if self.changes is not None:
            self.changes.append(Change(self._item, kind, ticket.key, ticket.number, label))

    def _read_first_event(self, cells: Row) -> Event:
        """Read one of a new model's first events, from which it may infer its columns."""
        engine, roles = self.engine, self.engine.runner.encoder.roles
        if not (cells.keys() - roles.apart or roles.series):
            raise BadValue(None, "they have no column to learn from")
        if roles.time and cells.get(roles.time) is None:
            raise BadValue(roles.time, "the time is missing")
        try:
            event = engine.read(cells)
            self.state.rules.lifetime(engine.runner.encoder)
        except ValueError as error:
            raise error if isinstance(error, BadValue) else BadValue(None, str(error)) from None
        return event

    def _expire_before(self, event: Event, received: float) -> None:
        """Expire the rows that are too old by a coming event, unless that is bad."""
        engine, state = self.engine, self.state
        if event.time is not None:
            expiry.check_time(engine, state, event.time, received)
        if expiry.expired_before(engine, state, event.time):
            engine.check(event)
        while old := expiry.expired_before(engine, state, event.time):
            self._expire(old)

    def _take_late_label(self, ticket: Ticket, label: Label) -> None:
        """Where one class comes sooner, labels are learned in the order of their rows.

        The model then learns from a stretch of the stream that is complete, and so has the classes
        in their true shares.
        """
        engine, state, waiting = self.engine, self.state, self.engine.waiting
        state.label_waits.add(label.key, engine.n_events - ticket.number)
        if not waiting.n_held and (oldest := waiting.oldest) and oldest.number == ticket.number:
            self._close(ticket, label)
            return
        if maturity.must_hold(engine, state):
            engine.hold(ticket, label)
            self._note("held", ticket, label.value)
            self._learn_mature_labels()
            return
        while waiting.n_held:
            for held in waiting.held():
                self._close(held, self._held_label(held))
        self._close(ticket, label)

    def _learn_mature_labels(self) -> None:
        waiting = self.engine.waiting
        while waiting.n_held and (oldest := waiting.oldest) and oldest.held_label is not None:
            self._close(oldest, self._held_label(oldest))

    def _learn_overdue_labels(self) -> None:
        while overdue := maturity.overdue(self.engine, self.state):
            for held in overdue:
                self._close(held, self._held_label(held))

    def _held_label(self, ticket: Ticket) -> Label:
        label = self.engine.reader.label(ticket.held_label)
        assert label is not None
        return label

    def _expire(self, oldest: Ticket | None) -> None:
        assert oldest is not None
        default = self.state.rules.default_label
        self.state.metrics.expired += 1
        self._close(oldest, None if default is None else self.engine.reader.label(default), True)
        self._learn_mature_labels()

    def _may_learn(self, ticket: Ticket) -> bool:
        state, runner = self.state, self.engine.runner
        if ticket.cells is None or state.rules.new_keys or runner.members is None:
            return True
        key = runner.members.key_for(ticket.cells[runner.encoder.roles.group or ""]) or ""
        return key in runner.members.index or state.newcomers.admits(key)

    def _close(self, ticket: Ticket, label: Label | None, expired: bool = False) -> None:
        """Learn a waiting row, or else drop it."""
        state, is_learned = self.state, label is not None and self._may_learn(ticket)
        try:
            if is_learned:
                self.engine.label(ticket, label)
        except BadValue:
            # A fleet that is as large as it may be has no room for the row's key.
            label, is_learned = None, False
        if not is_learned:
            self.engine.drop(ticket)
        else:
            state.metrics.unknown_key_labels += ticket.member == NO_MEMBER
            if state.open_labels > 0:
                state.open_labels -= 1
                self._tell_engine()
        if label:
            self._note("default" if expired else "label", ticket, label.value)
        if (id := ticket.key) is not None:
            self._closed[id] = Closed(id, ticket.answer, label.key if label else None, expired)
            while len(self._closed) > self._max_closed:
                self._closed.popitem(last=False)


def _cells_or_refusal(item: Item) -> Row | BadItem | None:
    try:
        return None if item.features is None else read_cells(item.features)
    except BadItem as refusal:
        return refusal
