"""The rules of a live model: repeats, contradictions and expiry. It takes one thread at a time."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jbels.data.encoding.dates import DAY
from jbels.data.encoding.rows import Row
from jbels.engine.delays import LabelDelay
from jbels.engine.model import Model, live_part_of, runner_of
from jbels.engine.options import AnswerOptions
from jbels.engine.runner import Runner
from jbels.engine.spreading import whole
from jbels.evaluation.metrics import ClassificationMetrics, new_metrics
from jbels.evaluation.notices import about_metrics
from jbels.evaluation.progress import Progress
from jbels.evaluation.report import Report
from jbels.features.series import Series
from jbels.live import first_rows, scoring
from jbels.live.engine import Engine
from jbels.live.ids import Closed, FrozenIds, Ids
from jbels.live.items import (
    Answer,
    BadItem,
    Contradiction,
    Item,
    UnknownId,
    read_cells,
    read_id,
    shown,
)
from jbels.live.ledger import Ledger, Rules
from jbels.live.packing import Packed, unpacked
from jbels.live.reading import Event, Label

# What an item comes to: an answer to "predict", a refusal, or else nothing.
Result = Answer | BadItem | None
# Items are taken so many at a time, which bounds the memory of a long list.
PART_ITEMS = 2048


class LivePart(NamedTuple):
    """What the `Model` of a live model holds beside its runner."""

    ledger: Ledger
    ids: FrozenIds


class Service:
    """The same items in the same order have the same results, however they are cut into calls."""

    def __init__(self, runner: Runner, ledger: Ledger, ids: Ids) -> None:
        self.engine = Engine(runner, ledger, ids)
        self._results: list[Result] = []
        self._unanswered: list[tuple[int, object, Packed]] = []

    @staticmethod
    def of(model: Model, window: int = 1000) -> "Service":
        """Go on with a copy of a model. One that was not live starts its metrics here.

        A live fleet is held whole, since each event must be answered as it comes.
        """
        own = whole(runner_of(model))
        runner = own.retimed(LabelDelay(seed=own.delay.seed, by_id=True))
        if live := live_part_of(model):
            return Service(runner, live.ledger.copy(), live.ids.thawed())
        metrics = new_metrics(runner.encoder, window, positive=runner.positive)
        ledger = Ledger(Rules(), Progress(metrics, runner.rows))
        if own.lags.count and own.delay.delay > 1 and not (own.lags.series or Series()).lags:
            ledger.notices.append(
                "the model's lags were learned under a delay, but here they are the latest labels "
                "to have come; for forecasts, make it with a horizon in place of the delay"
            )
        return Service(runner, ledger, Ids())

    def set_answer_options(self, answer_options: AnswerOptions) -> None:
        """They hold for the rows that come from now on."""
        old, metrics = self.engine, self.ledger.progress.metrics
        old.settle()
        runner = answer_options.applied_to(old.runner)
        if runner.positive and isinstance(metrics, ClassificationMetrics):
            metrics.rank_by(runner.positive, runner.encoder.labels)
        self.engine = Engine(runner, old.ledger, old.ids)

    @property
    def ledger(self) -> Ledger:
        return self.engine.ledger

    def set_rules(self, rules: Rules) -> None:
        """They hold for the rows that wait already, too."""
        old = self.engine
        rules.lifetime(old.runner.encoder)
        old.settle()
        engine = Engine(old.runner, dataclasses.replace(old.ledger, rules=rules), old.ids)
        if rules.default_label is not None:
            try:
                label = engine.check_label(rules.default_label)
            except BadItem as error:
                raise ValueError(f"default_label: {error.cause}") from None
            engine.make_room_for(label)
            engine.ledger.rules = dataclasses.replace(rules, default_label=label.value)
        self.engine = engine

    def apply(self, items: Sequence[Item]) -> list[Result]:
        self._results = []
        for start in range(0, len(items), PART_ITEMS):
            part = items[start : start + PART_ITEMS]
            rows = [_cells_or_refusal(item) for item in part]
            self.engine.reader.read_dates(row for row in rows if isinstance(row, dict))
            for item, cells in zip(part, rows, strict=True):
                try:
                    self._apply(item, cells)
                except BadItem as refusal:
                    self._results.append(refusal.with_traceback(None))
                else:
                    self._results.append(None)
                    self._look_again()
            self._answer()
        return self._results

    def expires_by(self, now: float) -> bool:
        """Tell whether a "tick" at this time of the wall clock would expire a row."""
        rules, oldest = self.ledger.rules, self.engine.ids.oldest
        by_wall = rules.expire_in_seconds and self.engine.runner.encoder.roles.time is None
        return bool(by_wall and oldest and rules.expire and oldest.time + rules.expire <= now)

    def model(self) -> Model:
        """Return a snapshot, with the rows that wait."""
        engine = self.engine
        engine.settle()
        live = LivePart(engine.ledger.copy(), engine.ids.frozen())
        return Model(engine.runner.snapshot(), live=live)

    def report(self, model: Model | None = None) -> Report:
        """Without a `model` from this moment, the report is good only until the next item."""
        engine = self.engine
        engine.settle()
        ledger = live_part_of(model).ledger.copy() if model else engine.ledger
        progress = ledger.progress
        # One class alone is what a rare one looks like at first, and is worth no notice.
        final = (
            about_metrics(progress.metrics, engine.runner.encoder) if ledger.rows_read > 1e4 else []
        )
        return Report(
            model=model or Model(engine.runner),
            **progress.figures(engine.runner, progress.log),
            waiting=len(engine.ids.waiting),
            expired=ledger.expired,
            notices=[*ledger.notices, *final],
        )

    def _apply(self, item: Item, cells: Row | BadItem | None) -> None:
        while self.expires_by(item.received):
            self._expire_oldest()
        if item.kind == "tick":
            return
        id = None if item.kind == "learn" and item.id is None else read_id(item.id)
        ids = self.engine.ids
        known = None if id is None else ids.waiting.get(id) or ids.closed.get(id)
        if item.kind == "label" and known is None:
            raise UnknownId("id", f"no row with the id {shown(id)} waits for a label")
        label = None if item.kind == "predict" else self.engine.check_label(item.label)
        if known is None:
            if not isinstance(cells, dict):
                raise cells or BadItem("features", "they are missing")
            self._add_event(id, cells, item.received)
            known = self.engine.ids.waiting[id]
        if label is None:
            self._unanswered.append((len(self._results), item.id, known.said))
        elif isinstance(known, Closed):
            _check_repeat(known, label)
        else:
            self._close(id, label, expired=False)
        while len(self.engine.ids.waiting) > self.ledger.rules.max_waiting:
            self._expire_oldest()

    def _add_event(self, id: str | None, cells: Row, received: float) -> None:
        before = self.engine
        if before.ledger.sample and before.rows == 0:
            self.engine = _for_first_row(before, cells)
        try:
            event = self.engine.reader.event(cells, needs_known_column=not self.ledger.sample)
            self._expire_before(event, received)
            self.engine.add_event(id, event, received)
        except BadItem:
            self.engine = before
            raise
        if sample := self.ledger.sample:
            sample.steps.append(("event", id, cells, received))

    def _expire_before(self, event: Event, received: float) -> None:
        """Expire the rows that are too old by a coming row's time or place, unless it is bad."""
        engine, rules = self.engine, self.ledger.rules
        encoder = engine.runner.encoder
        lifetime = rules.lifetime(encoder)
        if lifetime is None or (event.time is None and rules.expire_in_seconds):
            return
        name = encoder.roles.time
        if name and encoder.role_fields[name].kind == "date" and (event.time or 0) > received + DAY:
            raise BadItem(
                f"features.{name}", "it lies over a day ahead, and would expire every row"
            )

        def is_due() -> bool:
            if (oldest := engine.ids.oldest) is None:
                return False
            if event.time is None:
                return oldest.place + lifetime <= engine.rows
            return oldest.time + lifetime <= event.time

        if is_due():
            engine.check_event(event)
        while is_due():
            self._expire_oldest()

    def _expire_oldest(self) -> None:
        oldest, default = self.engine.ids.oldest, self.ledger.rules.default_label
        assert oldest is not None
        self._close(oldest.id, None if default is None else self.engine.check_label(default), True)

    def _close(self, id: str | None, label: Label | None, expired: bool) -> None:
        self.engine.close(id, label, expired)
        if sample := self.ledger.sample:
            sample.steps.append(("close", id, label and label.value, expired))

    def _look_again(self) -> None:
        """If the last item brought the sample to a stage, tell the kinds of its columns again."""
        sample, rows = self.ledger.sample, self.engine.rows
        if sample is None or rows not in first_rows.STAGES or rows == sample.told_at:
            return
        self._answer()
        sample.told_at = rows
        # If a row that was taken does not fit the new kinds, the old ones stay.
        with contextlib.suppress(ValueError):
            self.engine = first_rows.learned_again(self.engine, [])
        if rows == first_rows.STAGES[-1]:
            self.ledger.sample, self.engine.ids.first_answers = None, []

    def _answer(self) -> None:
        self.engine.flush()
        if self._unanswered:
            places, ids, said = zip(*self._unanswered, strict=True)
            answers = scoring.as_answers([*ids], unpacked(said), self.engine.labels)
            for place, answer in zip(places, answers, strict=True):
                self._results[place] = answer
            self._unanswered = []


def _cells_or_refusal(item: Item) -> Row | BadItem | None:
    try:
        return None if item.features is None else read_cells(item.features)
    except BadItem as refusal:
        return refusal


def _for_first_row(engine: Engine, cells: Row) -> Engine:
    roles = engine.runner.encoder.roles
    if not cells.keys() - roles.apart:
        raise BadItem("features", "they have no column to learn from")
    if roles.time and cells.get(roles.time) is None:
        raise BadItem(f"features.{roles.time}", "the time is missing")
    try:
        return first_rows.learned_again(engine, [cells])
    except ValueError as error:
        raise BadItem("features", str(error)) from None


def _check_repeat(closed: Closed, label: Label) -> None:
    if closed.label is None:
        raise UnknownId("id", f"the row {shown(closed.id)} has expired, and was dropped")
    if closed.label != label.key:
        how = (
            "expired, and was learned with the default label" if closed.expired else "has the label"
        )
        old, new = (
            k[0] if isinstance(k, tuple) and len(k) == 1 else k for k in (closed.label, label.key)
        )
        raise Contradiction(
            "label",
            f"{shown(new)} contradicts the row {shown(closed.id)}, which {how} {shown(old)}",
        )
