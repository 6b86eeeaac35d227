"""The queue of a model that learns many series.

A label goes to its series' ring at once, where a row reads only what lies far enough before it. It
also gives *samples*: its row as it looked a whole lead before, and as it looked from a nearer step
or for a younger series. Samples are predicted, and wait in an inner queue until the clock has moved
on by the lead. So whatever the learner and the intervals are judged by was a true forecast.

Among many series only some labels give samples, so that the cost of learning a step is bounded.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jbels.answers.recent import hashed
from jbels.answers.spreads import Spreads
from jbels.data.columns import Columns, count, join, take, take_from_both, widened
from jbels.data.encoding.categories import Coded
from jbels.data.encoding.history_slots import HistorySlots
from jbels.data.limits import Limits
from jbels.engine.backends.programs import Layout, for_device
from jbels.engine.clock import Clock, Disorder, arrivals
from jbels.engine.delays import LabelDelay
from jbels.engine.plan import Log, Plan
from jbels.engine.queue import Arrivals, Queue
from jbels.features.lags import Lags, has_label
from jbels.features.panel import EMPTY, Panel
from jbels.features.recipe import MAX_DISTANCE, SLACK
from jbels.features.series import Series

# The labels of about so many series give samples in each step.
SAMPLED_SERIES = 512
# The share of the second samples in which a series seems younger than it is.
YOUNG_SHARE = 0.25
# The share of the first year's samples that show their date, for the years to come.
DATED_SHARE = 0.75
# Rows are described together, at most so many at a time.
MAX_RUN = 2**14
STILL_LABELS = 14
NO_LIMIT = 2**29
BY_SLOT = LabelDelay(by_clock=True)


@dataclasses.dataclass
class PanelQueue(Queue):
    """Its own `waiting` rows are those of a live model, which wait for their labels by id.

    Attributes:
        slot_clock: The latest slot, but for any that later rows have shown to be a mistake.
        now: The slots by which that has moved forward, which is the time of the `samples`.
        n_labelled: How many series had come by the last label.
    """

    panel: Panel = dataclasses.field(default_factory=Panel)
    samples: Queue = dataclasses.field(default_factory=Queue)
    spreads: Spreads = dataclasses.field(default_factory=Spreads)
    slot_clock: Clock = dataclasses.field(default_factory=Clock)
    now: float = 0.0
    n_labelled: int = 0

    def admit(self, keys: Coded, lags: Lags, limits: Limits) -> NDArray:
        """Add any new series, and return each row's index."""
        known = self.panel.keys
        keys = keys.respelled(known.index, np.inf)
        new = keys.unknown(known.index)
        self.check_room(len(new), lags, limits)
        for _, value in new.values():
            known.add(value)
        self.panel.make_room(lags.recipe.depth, len(lags.recipe.amounts))
        return known.indices(keys).astype(int)

    def check_room(self, n_new: int, lags: Lags, limits: Limits) -> None:
        if n_new:
            n_series = len(self.panel.keys.values) + n_new
            megabytes = n_series * lags.recipe.bytes_per_series / 1e6
            subject = f"{n_series:,} series would take {math.ceil(megabytes):,} MB, over {{}} MB"
            limits.enforce("max_model_mb", megabytes, subject)

    def add(
        self,
        batch: Columns,
        layout: Layout,
        delay: LabelDelay,
        lags: Lags,
        keyed: HistorySlots,
        gated: dict[int, int],
        log: Log,
    ) -> tuple[Plan, Columns]:
        """The plan's answers are whole, and in the series' own units."""
        rows = self._new_rows(batch, delay, lags)
        if delay.by_id:
            ticks = self.clock.advance(batch["time"], batch["place"], log.disorder)
            rows["due"] = delay.due(batch, ticks.times)
            order, n_known = arrivals(np.append(self.waiting.get("due", ()), rows["due"]), ticks)
            labels = take_from_both(self.waiting, rows, order[: n_known[-1]])
            self.waiting = take_from_both(self.waiting, rows, np.sort(order[n_known[-1] :]))
        else:
            labels, n_known = rows, np.arange(count(rows))
        plan = self._plan(rows, labels, n_known, delay.by_id, layout, lags, log.disorder)
        waits = self.rows - self.samples.waiting.get("place", np.zeros(0, int))[:1]
        log.longest_wait = int(waits.max(initial=log.longest_wait))
        return plan, {}

    def observe(
        self,
        batch: Columns,
        delay: LabelDelay,
        lags: Lags,
        keyed: HistorySlots,
        gated: dict[int, int],
        log: Log,
    ) -> tuple[Columns, Arrivals, Columns]:
        """For a learner that predicts the labels themselves, values are in their own units."""
        rows, n_values = self._new_rows(batch, delay, lags), len(lags.recipe.value_names)
        everyone = np.arange(count(rows))
        found = self._described(rows | _as_of(rows, lags.time.lead), rows, everyone, lags)
        x = found["x"].copy()
        x[:, :n_values] = found["centre"][:, None] + found["scale"][:, None] * x[:, :n_values]
        ticks = self.slot_clock.advance(rows["slot"].astype(float), rows["place"], log.disorder)
        order, n_known = arrivals(ticks.times + lags.time.lead, ticks)
        baselines = {name: found[name] for name in ("no_change", "seasonal", "cold")}
        return rows | {"x": x}, Arrivals(rows["y"][order[: n_known[-1]]], order, n_known), baselines

    def catch_up(
        self,
        layout: Layout,
        lags: Lags,
        keyed: HistorySlots,
        gated: dict[int, int],
        until: float = math.inf,
    ) -> Plan:
        due = self.waiting.get("due", np.zeros(0))
        order, n_arrived = np.argsort(due, kind="stable"), int(np.sum(due <= until))
        if not n_arrived:
            return Plan.to_learn(layout, {})
        labels, rows = take(self.waiting, order[:n_arrived]), take(self.waiting, order[:0])
        self.waiting = (
            take(self.waiting, np.sort(order[n_arrived:])) if n_arrived < len(due) else {}
        )
        return self._plan(rows, labels, order[:0], True, layout, lags, Disorder())

    def drain(self, layout: Layout, lags: Lags, keyed: HistorySlots) -> Plan:
        """A live model has caught up with its labels before it is saved or asked."""
        self.spreads.advance(math.inf)
        plan = self.samples.drain(layout, Lags(), HistorySlots())
        self.warm = self.samples.warm
        return plan

    def restart(
        self, layout: Layout, lags: Lags, keyed: HistorySlots, delay: LabelDelay, n_gated: int
    ) -> Plan:
        self.clock, self.waiting = Clock(), {}
        return self.drain(layout, lags, keyed)

    def widen(self, layout: Layout) -> None:
        super().widen(layout)
        self.samples.widen(layout)

    def peek(self, keys: Coded, slots: NDArray, x: NDArray, lags: Lags) -> Columns:
        """Describe rows from all labels before each, and remember nothing."""
        self.panel.make_room(lags.recipe.depth, len(lags.recipe.amounts))
        rows = {"series": self.panel.indices(keys)}
        rows |= {"slot": slots.clip(-NO_LIMIT, NO_LIMIT), "x": for_device(x)}
        found = lags.recipe.describe(self.panel, lags.time, rows | _as_of(rows, 1))
        return found | {"x": np.hstack([found["x"], rows["x"]]), "series": rows["series"]}

    def finished(self, outputs: Columns, rows: Columns, now: NDArray | None = None) -> Columns:
        """Turn the learner's outputs for described rows into answers in the series' own units."""
        forecast = _forecast(outputs, rows)
        now = np.full(len(forecast), self.now) if now is None else now
        spread = self.spreads.offsets(rows | {"forecast": forecast}, now)
        names = "x", "series", "scale", "least", "no_change", "seasonal", "cold"
        answers = {name: rows[name] for name in names} | {"unanswered": rows["cold"]}
        answers |= {"memory": outputs["memory"]} if "memory" in outputs else {}
        # Where other series go below 0, only one that has stood at 0 is taken to stop there.
        may_fall = spread.pop("signed")[:, None] & (rows["least"] > 0)
        answers["least"] = np.where(may_fall, -1, rows["least"])
        return answers | spread | {"prediction": forecast[:, None]}

    @property
    def last_slot(self) -> int | None:
        """The latest slot that has a label."""
        slots = self.panel.slots
        last = int(slots.max(initial=EMPTY, where=slots <= self.slot_clock.now))
        return None if last == EMPTY else last

    def _new_rows(self, batch: Columns, delay: LabelDelay, lags: Lags) -> Columns:
        rows = {name: batch[name] for name in ("weight", "place", "series")}
        rows |= {"x": for_device(batch["x"]), "y": delay.shown(batch["y"], self.rows)}
        slots = lags.time.slots(batch["place"], batch.get("event_time", batch["time"]))
        self.rows += count(rows)
        gaps = batch.get("gaps", False)
        self.panel.note_columns(rows["series"], np.where(gaps, np.float32("nan"), rows["x"]))
        return rows | {"slot": slots.clip(-NO_LIMIT, NO_LIMIT)}

    def _plan(
        self,
        rows: Columns,
        labels: Columns,
        n_known: NDArray,
        live: bool,
        layout: Layout,
        lags: Lags,
        disorder: Disorder,
    ) -> Plan:
        """Answer `rows`, each after the first so many `labels`, and make the samples of those.

        A backtest answers from a whole lead before, and a live model from all that it has.
        """
        width, lead = layout.n_features - lags.n_features, lags.time.lead
        rows, labels = (part | {"x": widened(part["x"], width)} for part in (rows, labels))
        times = self._tick(labels, lags.time, disorder)
        samples, source = self._samples(labels, lags)
        asked = rows | _as_of(rows, 1 if live else lead) | {"y": np.full_like(rows["y"], np.nan)}
        # A backtest's row moves the clock itself, since it is its own label.
        asked["time"], samples["time"] = times[n_known + (not live)], times[source + 1]
        order = np.argsort(np.append(2 * n_known, 2 * source + 1), kind="stable")
        work, is_asked = take(join(asked, samples), order), order < count(asked)
        n_before = np.append(n_known, source)[order]
        work |= self._described(work, labels, n_before, lags)

        # A series of zeros has no scale, and so teaches nothing.
        scale = np.where(work["scale"] > 0, work["scale"], np.nan)
        target = ((work["y"].T - work["centre"]) / scale).T.clip(-MAX_DISTANCE, MAX_DISTANCE)
        is_sample = has_label(target)
        work, target = take(work, kept := is_asked | is_sample), target[kept]
        is_asked, is_sample = is_asked[kept], is_sample[kept]
        if not count(work):
            return Plan.to_learn(layout, {})
        given = {name: work[name] for name in ("x", "weight", "place", "time")}
        given |= {"y": target, "label_time": work["time"] + lead}
        # What a few labels foretell is noisy, and counts for less.
        given["weight"] = given["weight"] * work["traits"][:, 0] / (work["traits"][:, 0] + 8)
        plan = self.samples.add(given, layout, BY_SLOT, Lags(), HistorySlots(), {}, Log())[0]
        self.warm = self.samples.warm

        def finish(outputs: Columns) -> Columns:
            made = take(work | {"forecast": _forecast(outputs, work)}, is_sample)
            self.spreads.expect(made, made["y"][:, 0], made["time"] + lead)
            answered = take(work, is_asked)
            return self.finished(take(outputs, is_asked), answered, answered["time"])

        plan.finish = finish
        return plan

    def _tick(self, labels: Columns, series: Series, disorder: Disorder) -> NDArray:
        """Move the clock by some labels' slots, and return `now` before them and after each."""
        if not count(labels):
            return np.array([self.now])
        before, slots = self.slot_clock.now, labels["slot"].astype(float)
        had_setback = disorder.first_setback
        shown = self.slot_clock.advance(slots, labels["place"], disorder).times
        if (setback := disorder.first_setback) and not had_setback:
            disorder.first_setback = setback[0], series.origin + series.step * setback[1]
        moves = np.diff(shown, prepend=before if math.isfinite(before) else shown[0]).clip(0)
        times = self.now + np.append(0, moves.cumsum())
        self.now = float(times[-1])
        return times

    def _samples(self, labels: Columns, lags: Lags) -> tuple[Columns, NDArray]:
        """Return some labels' samples, and each one's label. Chance goes by series and slot."""
        n_series = np.maximum.accumulate(np.append(self.n_labelled, labels["series"] + 1))
        self.n_labelled, lead = int(n_series[-1]), lags.time.lead
        seeds = (labels["series"] * 2**32 + labels["slot"]).astype(np.uint64) * np.uint64(8)

        def chance(stream: int, rows: NDArray | slice = slice(None)) -> NDArray:
            return hashed(hashed(seeds[rows] + np.uint64(stream)) + seeds[rows]) / 2**32

        usable = has_label(labels["y"]) & (labels["weight"] > 0)
        far, other = (
            np.flatnonzero(usable & (chance(i) * n_series[1:] < SAMPLED_SERIES)) for i in (0, 1)
        )
        other = other[(chance(2, other) < YOUNG_SHARE) | (lead > 1)]
        young = chance(2, other) < YOUNG_SHARE
        # Near steps differ most from each other, and so do the first ages.
        step = np.where(young & (chance(3, other) < 0.5), lead, (lead + 1) ** chance(4, other))
        age = np.where(young, 1 + lags.recipe.window * chance(5, other) ** 2, NO_LIMIT)
        source = np.append(far, other)
        samples = take(labels, source)
        samples["limit"] = samples["slot"] - np.append(np.full(len(far), lead), step.astype(int))
        samples["age"] = np.append(np.full(len(far), NO_LIMIT), age.astype(int))
        samples["dated"] = np.append(chance(6, far), chance(7, other)) < DATED_SHARE
        return samples, source

    def _described(self, rows: Columns, labels: Columns, n_before: NDArray, lags: Lags) -> Columns:
        """Store labels, and describe rows that each come after the first so many of them."""
        recipe, parts = lags.recipe, []
        values = np.column_stack([labels["y"], labels["x"][:, [*recipe.amounts]].clip(-1e15, 1e15)])
        usable, asked = (
            has_label(labels["y"]),
            {k: rows[k] for k in ("series", "slot", "limit", "age", "dated", "x")},
        )
        for among, new in _runs(rows["slot"], labels["slot"], n_before):
            new = new.start + np.flatnonzero(usable[new])
            self.panel.store(labels["series"][new], labels["slot"][new], values[new])
            parts.append(recipe.describe(self.panel, lags.time, take(asked, among)))
        found = join(*parts)
        return found | {"x": np.hstack([found["x"], rows["x"]])}


def _as_of(rows: Columns, lead: int) -> Columns:
    slots = rows["slot"]
    whole = {"age": np.full(len(slots), NO_LIMIT), "dated": np.zeros(len(slots), bool)}
    return whole | {"limit": slots - lead}


def _forecast(outputs: Columns, rows: Columns) -> NDArray:
    """A series that has long stood still stays so. None falls below 0 unless it lately has."""
    moves = (rows["traits"][:, 1] > 0) | (rows["traits"][:, 0] < STILL_LABELS)
    forecast = rows["centre"] + moves * rows["scale"] * outputs["prediction"][:, 0]
    return np.where(rows["least"][:, 0] < 0, forecast, np.maximum(forecast, 0))


def _runs(slots: NDArray, label_slots: NDArray, n_before: NDArray) -> Iterator[tuple[slice, slice]]:
    """Cut rows and labels into runs, in which storing the labels first shows no row any more.

    That holds until a label is older than a row before it, or the slots span too much of a ring.
    """
    is_label = np.ones(len(slots) + len(label_slots), bool)
    is_label[n_before + np.arange(len(slots))] = False
    merged = np.empty(len(is_label), int)
    merged[is_label], merged[~is_label] = label_slots, slots
    n_labels, start, size = np.append(0, is_label.cumsum()), 0, MAX_RUN
    while start < len(merged):
        ahead, labelled = merged[start : start + size], is_label[start : start + size]
        latest = np.maximum.accumulate(ahead)
        ends = (labelled & (ahead < latest)) | (latest - np.minimum.accumulate(ahead) > SLACK)
        stop = start + int(np.append(ends, True).argmax())
        first, last = n_labels[[start, stop]]
        yield slice(start - first, stop - last), slice(first, last)
        start, size = stop, min(2 * (stop - start) + 64, MAX_RUN)
