"""One stream's rows between their prediction and their learning.

Each row is predicted when it comes. It then waits for its label to arrive, and for a whole step of
arrivals. The results are the same for every way of cutting the stream into batches.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, join, take, take_from_both, widened
from jbels.data.encoding.history_slots import HistorySlots
from jbels.engine.backends.programs import Layout, for_device
from jbels.engine.clock import Clock, arrivals
from jbels.engine.delays import LabelDelay
from jbels.engine.plan import Log, Plan
from jbels.features.history import KEY_COLUMNS, KeyedHistory, without_keys
from jbels.features.lags import History, Lags, has_label
from jbels.features.series import Timeline
from jbels.features.time_gate import TimeGate


class Arrivals(NamedTuple):
    """The labels that arrive during a batch.

    Attributes:
        order: It sorts the waiting and the new rows by the arrival of their labels.
        n_known: How many of the `labels` have come when each row is predicted.
    """

    labels: NDArray
    order: NDArray
    n_known: NDArray


@dataclasses.dataclass
class Queue:
    """The rows that have been predicted but not yet learned.

    Attributes:
        rows: How many rows have been predicted.
        waiting: Rows whose label has not arrived.
        ready: Rows whose label has, in a step that is not whole yet.
        open_step: Where predictions and late labels share steps, the places of that step so far:
            true for those of `ready`, and false for predictions.
        warm: Whether a label has been learned.
        keyed: What earlier rows with the same ids and words have shown.
    """

    rows: int = 0
    clock: Clock = dataclasses.field(default_factory=Clock)
    waiting: Columns = dataclasses.field(default_factory=dict)
    ready: Columns = dataclasses.field(default_factory=dict)
    open_step: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    history: History = dataclasses.field(default_factory=History)
    warm: bool = False
    gate: TimeGate | None = None
    timeline: Timeline | None = None
    keyed: KeyedHistory = dataclasses.field(default_factory=KeyedHistory)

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
        """Take at least one row. Return the learner's work, and the baselines' predictions.

        With those come the features as "x", and "cold" for the rows that are predicted before any
        label is learned. `gated` has the group of each feature that waits behind the `gate`.
        """
        batch = batch | {"x": for_device(batch["x"], layout.n_features - lags.n_features)}
        new, arriving, baselines = self.observe(batch, delay, lags, keyed, gated, log)
        arrived, order, n_known = arriving
        baselines["x"] = new["x"] = for_device(new["x"])
        # The place of the first label among the rows that are ready, or have just arrived.
        n_ready, size = count(self.ready), layout.chunk_size
        first = -1 if self.warm else _first_label(join(self.ready, {"y": arrived})["y"])
        baselines["cold"] = (n_ready + n_known) // size * size <= first
        if delay.late:
            plan = self._plan_late(new, order, n_known, layout, log)
        else:
            plan, log.longest_wait = self._plan_prompt(without_keys(new), layout), size
        self.warm = first < n_ready + len(arrived) - count(self.ready)
        return plan, baselines

    def observe(
        self,
        batch: Columns,
        delay: LabelDelay,
        lags: Lags,
        keyed: HistorySlots,
        gated: dict[int, int],
        log: Log,
    ) -> tuple[Columns, Arrivals, Columns]:
        """Do the part of `add` that needs no learner. It leaves `waiting` as it was.

        Returns the rows with their lags, the labels that arrive among them, and the baselines.
        """
        n_rows, series = count(batch), lags.series
        new = {
            name: batch[name] for name in ("x", "weight", "place", *KEY_COLUMNS) if name in batch
        }
        new |= {"y": delay.shown(batch["y"], self.rows), "row": self.rows + np.arange(n_rows)}
        if series and series.periods:
            new["slot"] = series.slots(new["row"], batch.get("event_time", batch.get("time")))
        arrived, order, n_known = new, np.arange(n_rows), np.arange(n_rows)
        if delay.late:
            times = batch.get("time", new["row"].astype(float))
            if delay.tie_slots:
                # A row's label is due by its number, but the clock does not reach it in its tie.
                starts = self.clock.first_of_ties(new["row"], new["x"][:, [*delay.tie_slots]])
                shown = np.minimum(times, starts + max(delay.delay + delay.horizon - 1, 0))
                ticks = self.clock.advance(shown, batch["place"], log.disorder)
            else:
                ticks = self.clock.advance(times, batch["place"], log.disorder)
                times = ticks.times
            new["due"] = delay.due(batch, times)
            due = np.concatenate([self.waiting.get("due", ()), new["due"]])
            order, n_known = arrivals(due, ticks)
            labels = {k: new[k] for k in ("y", "weight", "slot", *KEY_COLUMNS) if k in new}
            arrived = take_from_both(self.waiting, labels, order[: n_known[-1]])
            if gated:
                self._gate(new, gated, order[: n_known[-1]], arrived["y"], n_known)
            if not delay.by_id:
                # What is never due comes last, and need not be kept.
                order = order[: max(np.isfinite(due).sum(), n_known[-1])]
        if "ids" in new:
            clock = batch.get("event_time", batch.get("time"))
            rows = new if clock is None else new | {"time": clock}
            new["x"] = self.keyed.add(keyed, rows, arrived, n_known)
        baselines, recent = self._remember(arrived, n_known, new.get("slot"), lags)
        new["x"] = lags.before(new["x"], recent)
        self.rows += n_rows
        return new, Arrivals(arrived["y"], order, n_known), baselines

    def catch_up(
        self,
        layout: Layout,
        lags: Lags,
        keyed: HistorySlots,
        gated: dict[int, int],
        until: float = math.inf,
    ) -> Plan:
        """Return the work of learning the waiting rows whose labels arrive by a time.

        They take the places that they would take before the next prediction.
        """
        due = self.waiting.get("due", np.zeros(0))
        order, n_arrived = np.argsort(due, kind="stable"), int(np.sum(due <= until))
        arrived = take(self.waiting, order[:n_arrived])
        later = take(self.waiting, np.sort(order[n_arrived:])) if n_arrived < len(due) else {}
        no_rows, size = np.zeros(0, int), layout.step_rows
        if count(arrived):
            if self.gate:
                groups = np.array([*gated.values()])
                self.gate.advance(arrived["gated"], arrived["y"], no_rows, groups)
            arrived = self._take_labels(arrived, lags, keyed)
        rows, apart = join(self.ready, without_keys(arrived)), not layout.in_turn
        is_label = np.ones(count(rows if apart else arrived), bool)
        is_label = is_label if apart else np.append(self.open_step, is_label)
        n_final = len(is_label) // size * size
        places = np.flatnonzero(is_label[:n_final])
        learned, self.ready = take(rows, slice(len(places))), take(rows, slice(len(places), None))
        self.waiting, self.open_step = later, self.open_step if apart else is_label[n_final:]
        self.warm |= _first_label(rows["y"]) < len(places)
        return Plan(layout, take(rows, no_rows), no_rows, learned, places, n_final, apart)

    def drain(self, layout: Layout, lags: Lags, keyed: HistorySlots) -> Plan:
        """Return the work of learning every row, as if the stream ended here."""
        arrived = take(self.waiting, np.argsort(self.waiting.get("due", []), kind="stable"))
        if arrived:
            arrived = self._take_labels(arrived, lags, keyed)
        plan = Plan.to_learn(layout, join(self.ready, arrived))
        self.warm |= bool(plan.learned and has_label(plan.learned["y"]).any())
        self.waiting, self.ready, self.open_step = {}, {}, self.open_step[:0]
        return plan

    def restart(
        self, layout: Layout, lags: Lags, keyed: HistorySlots, delay: LabelDelay, n_gated: int
    ) -> Plan:
        """Return the work of learning the rows before labels come by another clock.

        An unfinished chunk stays so, unless its learner needs what was issued for its rows.
        """
        was_warm, plan, self.clock = self.warm, self.drain(layout, lags, keyed), Clock()
        rows, n_rows = plan.learned, count(plan.learned)
        if "issued" in layout.outputs or not (n_left := n_rows % layout.chunk_size):
            return plan
        left = take(rows, slice(-n_left, None))
        self.ready = {name: left[name] for name in left if name not in ("due", "gated")}
        if delay.late:
            self.ready |= {"due": np.zeros(n_left)}
            self.ready |= {"gated": np.zeros((n_left, n_gated))} if n_gated else {}
        rows = take(rows, slice(n_rows - n_left))
        self.warm = was_warm or bool(has_label(rows["y"]).any())
        return Plan.to_learn(layout, rows)

    def shut(self, x: NDArray, gated: dict[int, int], is_open: NDArray | None = None) -> NDArray:
        """Return rows with 0 for the features whose gate is shut: for each row, or else now."""
        if is_open is None:
            is_open = self.gate.is_open if self.gate else np.zeros(len(gated), bool)
        if np.all(is_open):
            return x
        x = x.copy()
        x[:, [*gated]] *= is_open
        return x

    def widen(self, layout: Layout) -> None:
        widths = {"x": layout.n_features, "issued": layout.n_outputs}
        self.waiting, self.ready = (
            {name: widened(a, widths[name]) if name in widths else a for name, a in rows.items()}
            for rows in (self.waiting, self.ready)
        )

    def _take_labels(self, arrived: Columns, lags: Lags, keyed: HistorySlots) -> Columns:
        """Remember labels after which no row comes, and return their rows as they are learned."""
        no_rows = np.zeros(0, int)
        self._remember(arrived, no_rows, no_rows, lags)
        if "ids" in arrived:
            self.keyed.add(keyed, take(arrived, no_rows), arrived, no_rows)
        return without_keys(arrived)

    def _remember(
        self, arrived: Columns, n_known: NDArray, steps: NDArray | None, lags: Lags
    ) -> tuple[Columns, NDArray]:
        """Take labels. Return the baselines and the lags of rows that each knew the first so many.

        A lag that cannot be found is the latest label.
        """
        series, usable = lags.series, has_label(arrived["y"])
        by_slot = series is not None and bool(series.lags)
        baselines, recent = self.history.add(arrived["y"], n_known, 0 if by_slot else lags.count)
        if series and series.periods and steps is not None:
            labelled = arrived["slot"][usable], arrived["y"][usable]
            self.timeline = self.timeline or Timeline(labelled[0][:0], labelled[1][:0])
            n_known = np.append(0, usable.cumsum())[n_known]
            labels, found = self.timeline.look_up(steps, labelled, n_known, series)
            self.timeline.add(*labelled, series)
            labels = np.where(
                found[..., None] if labels.ndim == 3 else found, labels, recent[:, :1]
            )
            recent = labels[:, : lags.count] if by_slot else recent
            baselines |= {"seasonal": labels[:, -1]} if series.season else {}
        return baselines, recent

    def _gate(
        self,
        new: Columns,
        gated: dict[int, int],
        order: NDArray,
        arrived: NDArray,
        n_known: NDArray,
    ) -> None:
        self.gate, new["gated"] = (
            self.gate or TimeGate(np.zeros(len(gated), bool)),
            new["x"][:, [*gated]],
        )
        features = join(self.waiting, {"gated": new["gated"]})["gated"][order]
        is_open = self.gate.advance(features, arrived, n_known, np.array([*gated.values()]))
        new["x"] = self.shut(new["x"], gated, is_open)

    def _plan_prompt(self, new: Columns, layout: Layout) -> Plan:
        """Each row is predicted and learned at the same place."""
        rows = join(self.ready, new)
        places = np.arange(count(rows))
        n_final = len(places) // layout.step_rows * layout.step_rows
        self.ready = take(rows, places[n_final:])
        return Plan(layout, new, places[-count(new) :], rows, places, n_final)

    def _plan_late(
        self, new: Columns, order: NDArray, n_known: NDArray, layout: Layout, log: Log
    ) -> Plan:
        """`order` sorts the waiting and the `new` rows by the arrival of their labels."""
        if "issued" in layout.outputs:
            new["issued"] = for_device(np.zeros((count(new), *layout.outputs["issued"])))
        arrived = take_from_both(self.waiting, without_keys(new), order[: n_known[-1]])
        rows = join(self.ready, arrived)
        self.waiting = take_from_both(self.waiting, new, np.sort(order[n_known[-1] :]))
        size = layout.chunk_size

        n_chunks_before = (count(self.ready) + n_known) // size
        whole = np.arange(count(self.ready) // size * size, count(rows) // size * size)
        first_use = new["row"][0] + np.searchsorted(n_chunks_before, whole // size + 1)
        waits = np.append(first_use - rows["row"][whole], self.rows - self.waiting["row"])
        log.longest_wait = int(waits.max(initial=log.longest_wait))

        if apart := not layout.in_turn:
            predicted_at, learned_at = _in_chunks(n_chunks_before, count(rows) // size, size)
            n_final = int(max(predicted_at[-1], learned_at.max(initial=0))) + 1
        else:
            predicted_at, learned_at, n_final = self._interleave(n_known, layout.step_rows)
        self.ready = take(rows, np.arange(np.searchsorted(learned_at, n_final), count(rows)))
        behind = self.ready, self.waiting
        return Plan(layout, new, predicted_at, rows, learned_at, n_final, apart, behind)

    def _interleave(self, n_known: NDArray, size: int) -> tuple[NDArray, NDArray, int]:
        """Give each prediction and each label the next place, in the order of their times."""
        predicted_at = len(self.open_step) + np.arange(len(n_known)) + n_known
        is_label = np.append(self.open_step, np.ones(len(n_known) + n_known[-1], bool))
        is_label[predicted_at] = False
        n_final = len(is_label) // size * size
        self.open_step = is_label[n_final:].copy()
        return predicted_at, np.flatnonzero(is_label), n_final


def _first_label(y: NDArray) -> int:
    """Return the place of the first row that has a label, or else the number of rows."""
    return int(np.append(has_label(y), True).argmax())


def _in_chunks(n_chunks_before: NDArray, n_chunks: int, size: int) -> tuple[NDArray, NDArray]:
    """Return the places of the rows to predict, and of those to learn.

    The rows between two chunks take as many steps as they need, and the last learns the chunk.
    """
    between = np.bincount(n_chunks_before, minlength=n_chunks + 1)
    ends = np.cumsum(np.maximum(-(-between // size), 1))
    rank = np.arange(len(n_chunks_before)) - np.searchsorted(n_chunks_before, n_chunks_before)
    chunk, within = np.divmod(np.arange(n_chunks * size), size)
    return np.append(0, ends)[n_chunks_before] * size + rank, (ends[chunk] - 1) * size + within
