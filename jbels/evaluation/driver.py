"""Feed a learner rows in batches of any size, with the same result for every way of cutting them.

Each row is predicted when it comes. It then waits for its label to arrive, and for a whole chunk
of arrivals, before it is learned.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.encoder import Encoded
from jbels.data.limits import Limits
from jbels.evaluation import scans
from jbels.evaluation.arrivals import Held, Timing, count, join, take
from jbels.learners.functional import predict, stride
from jbels.learners.growth import grow
from jbels.learners.protocol import shape_of


@dataclasses.dataclass(frozen=True)
class Fed:
    """What came of a batch.

    Attributes:
        answers: The columns of `scans.ANSWERS` that the learner has, for each row.
        arrived: The labels that arrived meanwhile, in order.
        known: For each row, how many of those had arrived when it was predicted.
    """

    answers: Held
    arrived: NDArray
    known: NDArray


@dataclasses.dataclass
class Log:
    """What the driver noticed during one run. Rows are counted from the model's first."""

    seconds: float = 0.0
    compile_seconds: float = 0.0
    longest_wait: int = 0
    warnings: list[int] = dataclasses.field(default_factory=list)
    drifts: list[int] = dataclasses.field(default_factory=list)
    concepts: list[int] = dataclasses.field(default_factory=list)

    def note(self, rows: NDArray, output: Held) -> None:
        for name, found in ("warning", self.warnings), ("drift", self.drifts):
            found += rows[output[name]].tolist() if name in output else []
        if "concept" in output:
            self.concepts += output["concept"][output["drift"]].tolist()


@dataclasses.dataclass
class Driver:
    """A state, and the rows that it has predicted but not yet learned. It owns the state's buffers.

    Attributes:
        rows: How many rows have been predicted.
        now: The time of the last one.
        waiting: Rows whose label has not arrived.
        ready: Rows whose label has, fewer than a step takes.
    """

    state: Any
    timing: Timing
    rows: int = 0
    now: float = -math.inf
    waiting: Held = dataclasses.field(default_factory=dict)
    ready: Held = dataclasses.field(default_factory=dict)
    compiled: tuple | None = dataclasses.field(default=None, init=False)

    def copy(self) -> "Driver":
        return dataclasses.replace(self, state=jax.tree.map(jnp.copy, self.state))

    @property
    def batch_rows(self) -> int:
        """The batch size that wastes no work."""
        return math.prod(scans.block_shape(self.state, self._step_rows))

    def feed(self, batch: Encoded, log: Log, limits: Limits) -> Fed:
        """Take a batch of at least one row, growing the state where a row needs more room."""
        rows = {
            "x": batch.x,
            "y": self.timing.shown(batch.y, self.rows),
            "weight": np.ones(len(batch.x)) if batch.weight is None else batch.weight,
            "row": self.rows + np.arange(len(batch.x)),
        }
        if self.timing.late:
            rows["time"], rows["due"] = self.timing.clock(batch, self.rows, self.now)
            self.now = float(rows["time"][-1])
        parts, start = [], 0
        for row, n_features, n_outputs in batch.sizes:
            if n_features > self.state.n_features or n_outputs > shape_of(self.state).n_outputs:
                if row > start:
                    parts.append(self._advance(take(rows, slice(start, row)), log))
                self._make_room(n_features, n_outputs, limits)
                start = row
        parts.append(self._advance(take(rows, slice(start, None)), log))
        self.rows += len(batch.x)
        return _joined(parts)

    def finished(self, log: Log) -> "Driver":
        """Return a driver that has learned every row, as if the stream ended here."""
        driver = dataclasses.replace(self.copy(), waiting={}, ready={})
        rows = join(self.ready, _by_arrival(self.waiting))
        if count(rows):
            driver._compile(rows, log)
            if self.timing.late:
                driver._run_late(take(rows, slice(0)), np.zeros(0, int), rows, log)
            else:
                driver._run_prompt(rows, log)
        return driver

    @property
    def _step_rows(self) -> int:
        return self.state.config.chunk_size if self.timing.late else stride(self.state.config)

    def _advance(self, rows: Held, log: Log) -> Fed:
        rows["x"] = widened(rows["x"], self.state.n_features)
        if self.timing.late and (shape := _issued_shape(self.state)):
            rows["issued"] = np.zeros((count(rows), *shape.shape[1:]), shape.dtype)
        self._compile(rows, log)
        return (
            self._advance_late(rows, log) if self.timing.late else self._advance_prompt(rows, log)
        )

    def _advance_prompt(self, new: Held, log: Log) -> Fed:
        rows, size = join(self.ready, new), self._step_rows
        whole = count(rows) // size * size
        outputs = self._run_prompt(take(rows, slice(whole)), log)
        self.ready = take(rows, np.arange(whole, count(rows)))
        if count(self.ready):
            # An unfinished step runs on a copy. The same program predicts these rows again
            # when it is whole, and gives them the same bits.
            outputs.append(_timed(log, scans.run_prompt, self.copy().state, self.ready)[1])
        log.longest_wait = self.state.config.chunk_size
        answers = take(
            functools.reduce(join_answers, outputs), slice(count(rows) - count(new), None)
        )
        return Fed(answers, new["y"], np.arange(count(new)))

    def _run_prompt(self, rows: Held, log: Log) -> list[Held]:
        outputs = []
        for start in range(0, count(rows), self.batch_rows):
            block = take(rows, slice(start, start + self.batch_rows))
            self.state, output = _timed(log, scans.run_prompt, self.state, block)
            log.note(block["row"], output)
            outputs.append(output)
        return outputs

    def _advance_late(self, new: Held, log: Log) -> Fed:
        times, size = new.pop("time"), self._step_rows
        held = join(self.waiting, new)
        arrives = held["due"] <= times[-1]
        arrived, waiting = _by_arrival(take(held, arrives)), take(held, ~arrives)
        known = np.searchsorted(arrived["due"], times, side="right")
        queue = join(self.ready, arrived)
        whole = count(queue) // size * size
        levels = (count(self.ready) + known) // size
        self.waiting, self.ready = waiting, take(queue, np.arange(whole, count(queue)))
        answers = self._run_late(new, levels, take(queue, slice(whole)), log)

        first_use = new["row"][0] + np.searchsorted(levels, np.arange(whole) // size + 1)
        waits = [first_use - queue["row"][:whole], new["row"][-1] + 1 - waiting["row"]]
        log.longest_wait = int(np.concatenate(waits).max(initial=log.longest_wait))
        return Fed(answers, arrived["y"], known)

    def _run_late(self, asked: Held, levels: NDArray, taught: Held, log: Log) -> Held:
        """Predict each row after as many chunks of `taught` as its level, and learn them all."""
        size = self._step_rows
        n_levels = -(-count(taught) // size) + 1
        per_level = np.bincount(levels, minlength=n_levels)
        ends = np.cumsum(np.maximum(-(-per_level // size), 1))
        rank = np.arange(len(levels)) - (np.cumsum(per_level) - per_level)[levels]
        asked_at = np.append(0, ends)[levels] * size + rank
        # A chunk is learned in the last step of its level.
        chunk, rank = np.divmod(np.arange(count(taught)), size)
        taught_at = (ends[chunk] - 1) * size + rank

        parts, block = [], self.batch_rows
        for start in range(0, max(asked_at.max(initial=0), taught_at.max(initial=0)) + 1, block):
            a, t = (
                slice(*np.searchsorted(at, [start, start + block])) for at in (asked_at, taught_at)
            )
            arguments = take(asked, a), asked_at[a] - start, take(taught, t), taught_at[t] - start
            self.state, answers, events = _timed(log, scans.run_late, self.state, *arguments)
            log.note(taught["row"][t], events)
            if "issued" in answers:
                _remember(
                    asked["row"][a], answers.pop("issued"), [taught, self.ready, self.waiting]
                )
            parts.append(answers)
        return functools.reduce(join_answers, parts)

    def _compile(self, rows: Held, log: Log) -> None:
        """Run no rows, so that compiling is not counted as learning."""
        program = shape_of(self.state), self.timing.late
        if self.compiled == program:
            return
        started, none, nowhere = time.perf_counter(), take(rows, slice(0)), np.zeros(0, int)
        if self.timing.late:
            self.state = scans.run_late(self.state, none, nowhere, none, nowhere)[0]
        else:
            self.state = scans.run_prompt(self.state, none)[0]
        self.compiled = program
        log.compile_seconds += time.perf_counter() - started

    def _make_room(self, n_features: int, n_outputs: int, limits: Limits) -> None:
        """Grow by a good margin, since each new shape is a new compile."""
        has = shape_of(self.state)
        sizes: dict[str, Any] = {}
        if n_features > has.n_features:
            sizes["n_features"] = max(n_features, has.n_features + max(has.n_features // 2, 16))
        if n_outputs > has.n_outputs:
            sizes["n_classes"] = max(n_outputs, 2 * has.n_outputs, 8)
        check_size(functools.partial(grow, **sizes), self.state, limits)
        self.state = grow(self.state, **sizes)
        widths = {"x": self.state.n_features, "issued": shape_of(self.state).n_outputs}
        self.waiting, self.ready = (
            {name: widened(a, widths[name]) if name in widths else a for name, a in held.items()}
            for held in (self.waiting, self.ready)
        )


def check_size(make_state: Callable, argument: Any, limits: Limits) -> None:
    leaves = jax.tree.leaves(jax.eval_shape(make_state, argument))
    megabytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves) / 1e6
    subject = f"the model would take {megabytes:,.0f} MB, which is over {{}} MB"
    limits.enforce("max_model_mb", megabytes, subject, "make it smaller, or ")


def widened(values: NDArray, width: int) -> NDArray:
    """Pad the last axis with zeros, or cut it."""
    if values.shape[-1] >= width:
        return values[..., :width]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, width - values.shape[-1])])


def join_answers(first: Held, second: Held) -> Held:
    """Join the answers to two runs of rows, between which classes may have been added."""
    return {
        name: np.concatenate(
            [widened(first[name], a.shape[1]) if name == "proba" else first[name], a]
        )
        for name, a in second.items()
    }


def _joined(parts: list[Fed]) -> Fed:
    before = np.cumsum([0, *(len(part.arrived) for part in parts)])
    return Fed(
        functools.reduce(join_answers, (part.answers for part in parts)),
        np.concatenate([part.arrived for part in parts]),
        np.concatenate([part.known + n for part, n in zip(parts, before, strict=False)]),
    )


def _by_arrival(rows: Held) -> Held:
    return take(rows, np.argsort(rows["due"], kind="stable")) if rows else rows


def _remember(rows: NDArray, issued: NDArray, holders: list[Held]) -> None:
    """Store what was issued for consecutive `rows` with those of them that are held."""
    for held in holders if len(rows) else ():
        among = (held["row"] >= rows[0]) & (held["row"] <= rows[-1])
        held["issued"][among] = issued[held["row"][among] - rows[0]]


def _issued_shape(state: Any) -> Any:
    return predict.eval_shape(state, np.zeros((1, state.n_features), np.float32)).issued


def _timed(log: Log, function: Callable, *arguments: Any) -> Any:
    started = time.perf_counter()
    result = function(*arguments)
    log.seconds += time.perf_counter() - started
    return result
