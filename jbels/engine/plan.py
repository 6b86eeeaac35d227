"""Put rows to predict and rows to learn at their places in the blocks of the compiled program."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import Chunk
from jbels.data.columns import Columns, count, join, take
from jbels.engine.backends.programs import ANSWERS, EVENTS, Layout, Steps, for_device
from jbels.engine.clock import Disorder

# A range of places: the first, and the one after the last.
Span = tuple[int, int]


@dataclasses.dataclass
class Log:
    """What was noticed during one run. Rows are counted from the model's first.

    Attributes:
        shifts: The fields of each `Shift`.
        drift_members: For each drift, the index of its state among those of its process.
    """

    seconds: float = 0.0
    compile_seconds: float = 0.0
    longest_wait: int = 0
    warnings: list[int] = dataclasses.field(default_factory=list)
    drifts: list[int] = dataclasses.field(default_factory=list)
    concepts: list[int] = dataclasses.field(default_factory=list)
    disorder: Disorder = dataclasses.field(default_factory=Disorder)
    shifts: list[tuple[int, str | None, str]] = dataclasses.field(default_factory=list)
    drift_members: list[int] = dataclasses.field(default_factory=list)

    def add_events(self, rows: NDArray, events: Columns) -> None:
        for name, found in ("warning", self.warnings), ("drift", self.drifts):
            found += rows[events[name]].tolist() if name in events else []
        if "concept" in events:
            self.concepts += events["concept"][events["drift"]].tolist()


@dataclasses.dataclass
class Plan:
    """One learner's work on a batch, and the answers to it so far.

    Attributes:
        n_final: The state keeps nothing of the places from here on. They are an unfinished step,
            which is run for its answers, and again when it is whole. Each row then meets the same
            arithmetic however the stream is cut into batches, and so gets the same bits.
        apart: Whether a step predicts and then learns different rows; see `Steps.x`.
        waiting: The late rows that stay behind, and must be told what is issued for them.
        finish: Is given the learner's outputs once the plan has run, and returns the answers.
    """

    layout: Layout
    predicted: Columns
    predicted_at: NDArray
    learned: Columns
    learned_at: NDArray
    n_final: int
    apart: bool = False
    waiting: tuple[Columns, ...] = ()
    finish: Callable[[Columns], Columns] | None = None
    _answers: list[Columns] = dataclasses.field(default_factory=list)

    @staticmethod
    def to_learn(layout: Layout, rows: Columns) -> "Plan":
        """Return the plan that learns some rows, and answers none."""
        places, apart = np.arange(count(rows)), "due" in rows and not layout.in_turn
        return Plan(layout, take(rows, slice(0)), places[:0], rows, places, len(places), apart)

    @staticmethod
    def to_predict(layout: Layout, rows: Columns, regression: bool, late: bool) -> "Plan":
        """Return the plan that answers some rows, in steps of the shape that a stream's have."""
        n_rows, places = count(rows), np.arange(count(rows))
        y = np.full((n_rows, layout.n_outputs), np.nan) if regression else np.full(n_rows, -1)
        idle = rows | {"y": y if regression else y.astype(np.int32), "weight": np.zeros(n_rows)}
        if not late:
            return Plan(layout, rows, places, idle, places, 0)
        idle["due"] = np.zeros(n_rows)
        if "issued" in layout.outputs:
            idle["issued"] = for_device(np.zeros((n_rows, *layout.outputs["issued"])))
        return Plan(layout, rows, places, take(idle, slice(0)), places[:0], 0, not layout.in_turn)

    @property
    def answers(self) -> Columns:
        return join(*self._answers)

    def close(self) -> None:
        if self.finish:
            self._answers = [self.finish(self.answers)]

    def spans(self, final: bool) -> list[Span]:
        """Return the blocks whose learning is final, or else the unfinished step, if any."""
        end = int(max(self.predicted_at.max(initial=-1), self.learned_at.max(initial=-1))) + 1
        start, stop = (0, self.n_final) if final else (self.n_final, end)
        return list(itertools.pairwise([*range(start, stop, self.layout.block_rows), stop]))

    def steps(self, span: Span) -> tuple[Steps, np.int32]:
        """Return the arguments of `run_steps`."""
        predicted, predicted_at, learned, learned_at = self._within(span)
        size, n_places = self.layout.step_rows, self.layout.block_rows

        def placed(*columns: tuple[NDArray, NDArray], fill: int = 0) -> NDArray:
            like = for_device(columns[0][0][:0])
            whole = np.full((n_places, *like.shape[1:]), fill, like.dtype)
            for values, places in columns:
                whole[places] = for_device(values)
            return whole.reshape(n_places // size, size, *like.shape[1:])

        given: Columns = {
            name: learned[name] for name in ("y", "weight", "issued") if name in learned
        }
        given["mask"] = np.ones(len(learned_at), bool)
        chunks: Columns = {name: placed((values, learned_at)) for name, values in given.items()}
        both = (learned["x"], learned_at), (predicted["x"], predicted_at)
        chunks["x"] = placed(*both[: 2 if "due" in learned and not self.apart else 1])
        links: dict[str, NDArray] = {"x": placed(both[1])} if self.apart else {}
        if "issued" in learned:
            here = np.isin(learned["row"], predicted["row"])
            source = predicted_at[np.searchsorted(predicted["row"], learned["row"][here])]
            target = learned_at[here].astype(np.int32)
            links["label_at"] = placed((target, source), fill=n_places)
            if not self.apart:
                in_step = np.where(source // size == target // size, source % size, -1)
                links["issued_at"] = placed((in_step.astype(np.int32), target), fill=-1)
        return Steps(chunks=Chunk(**chunks), **links), np.int32(-(-(span[1] - span[0]) // size))

    def rows_in_turn(self, span: Span) -> Columns:
        """Return the arguments of the kernel's `step_rows`, which needs no padding."""
        predicted, predicted_at, learned, learned_at = self._within(span)
        n_places, y = span[1] - span[0], learned["y"]

        def placed(values: NDArray) -> NDArray:
            whole = np.zeros((n_places, *values.shape[1:]), np.float32)
            with np.errstate(over="ignore"):
                whole[learned_at if len(values) < n_places else slice(None)] = values
            return whole

        rows = {name: placed(learned[name]) for name in ("x", "weight")}
        rows["y"] = placed(y if y.ndim == 2 else y[:, None])
        if "issued" in learned:
            rows["x"][predicted_at], rows["issued"] = (
                for_device(predicted["x"]),
                placed(learned["issued"]),
            )
            rows["issued_at"] = np.full(n_places, -1, np.int32)
            if count(predicted):
                index = learned["row"] - predicted["row"][0]
                rows["issued_at"][learned_at[index >= 0]] = predicted_at[index[index >= 0]]
        return rows

    def receive(self, span: Span, outputs: Columns, log: Log) -> None:
        """Take the result of `run_steps`."""
        predicted, predicted_at, learned, learned_at = self._within(span)
        self._answers.append({k: outputs[k][predicted_at] for k in ANSWERS if k in outputs})
        if span[0] < self.n_final and "place" in learned:
            events = {name: outputs[name][learned_at] for name in EVENTS if name in outputs}
            log.add_events(learned["place"], events)
        if "issued" in outputs and count(predicted):
            first, last = predicted["row"][[0, -1]]
            for rows in self.learned, *self.waiting:
                among = (rows["row"] >= first) & (rows["row"] <= last)
                rows["issued"][among] = outputs["issued"][predicted_at[rows["row"][among] - first]]

    def _within(self, span: Span) -> tuple[Columns, NDArray, Columns, NDArray]:
        a, b = (slice(*np.searchsorted(at, span)) for at in (self.predicted_at, self.learned_at))
        predicted_at, learned_at = self.predicted_at[a] - span[0], self.learned_at[b] - span[0]
        return take(self.predicted, a), predicted_at, take(self.learned, b), learned_at
