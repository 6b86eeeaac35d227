"""Feed a learner rows in batches of any size, with the same result for every way of cutting them.

Each row is predicted when it comes. It then waits for its label to arrive, and for a whole chunk
of arrivals, before it is learned.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.evaluation import scans
from jbels.evaluation.arrivals import Held, Timing, count, join, join_answers, take, widened
from jbels.evaluation.history import History, Lags
from jbels.evaluation.scans import Layout, Work


@dataclasses.dataclass
class Log:
    """What was noticed during one run. Rows are counted from the model's first."""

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


class Setting(NamedTuple):
    """What the feeders of one run share."""

    layout: Layout
    timing: Timing
    lags: Lags
    log: Log


@dataclasses.dataclass
class Feeder:
    """One stream's rows that have been predicted but not yet learned.

    Attributes:
        rows: How many rows have been predicted.
        now: The time of the last one.
        waiting: Rows whose label has not arrived.
        ready: Rows whose label has, fewer than a step takes.
    """

    rows: int = 0
    now: float = -math.inf
    waiting: Held = dataclasses.field(default_factory=dict)
    ready: Held = dataclasses.field(default_factory=dict)
    history: History = dataclasses.field(default_factory=History)

    def feed(self, batch: Held, setting: Setting) -> Work[Held]:
        """Take at least one row, and return `scans.ANSWERS` and the baselines' predictions."""
        (layout, timing, lags, _), n_rows = setting, len(batch["x"])
        new = {name: batch[name] for name in ("x", "weight", "place")}
        new |= {"y": timing.shown(batch["y"], self.rows), "row": self.rows + np.arange(n_rows)}
        arrived, known = new["y"], np.arange(n_rows)
        if timing.late:
            times, new["due"] = timing.clock(batch, self.rows, self.now)
            labels = join(self.waiting, {name: new[name] for name in ("row", "y", "due")})
            order = np.argsort(labels["due"], kind="stable")
            known = np.searchsorted(labels["due"][order], times, side="right")
            arrived, self.now = labels["y"][order[: known[-1]]], float(times[-1])
        baselines, recent = self.history.add(arrived, known, lags.count)
        new["x"] = widened(lags.before(new["x"], recent), layout.n_features)
        self.rows += n_rows
        work = self._late(new, order, known, setting) if timing.late else self._prompt(new, setting)
        return (yield from work) | baselines

    def finish(self, setting: Setting) -> Work[None]:
        """Learn every row, as if the stream ended here."""
        order = np.argsort(self.waiting.get("due", []), kind="stable")
        arrived = take(self.waiting, order)
        rows, self.waiting, self.ready = join(self.ready, arrived), {}, {}
        if arrived:
            self.history.add(arrived["y"], order[:0], setting.lags.count)
        if count(rows) and setting.timing.late:
            yield from self._run_late(take(rows, slice(0)), np.zeros(0, int), rows, setting)
        else:
            yield from _run_prompt(rows, setting)

    def widen(self, layout: Layout) -> None:
        widths = {"x": layout.n_features, "issued": layout.n_outputs}
        self.waiting, self.ready = (
            {name: widened(a, widths[name]) if name in widths else a for name, a in held.items()}
            for held in (self.waiting, self.ready)
        )

    def _prompt(self, new: Held, setting: Setting) -> Work[Held]:
        rows, layout = join(self.ready, new), setting.layout
        whole = count(rows) // layout.stride * layout.stride
        outputs = yield from _run_prompt(take(rows, slice(whole)), setting)
        self.ready = take(rows, np.arange(whole, count(rows)))
        if count(self.ready):
            # The same program predicts an unfinished step's rows again when it is whole, and
            # gives them the same bits.
            outputs.append((yield from scans.run_prompt(layout, self.ready, keeps_state=False)))
        setting.log.longest_wait = layout.chunk_size
        return take(join_answers(outputs), slice(count(rows) - count(new), None))

    def _late(self, new: Held, order: NDArray, known: NDArray, setting: Setting) -> Work[Held]:
        """`order` sorts the rows that wait and the `new` ones by the arrival of their labels."""
        layout, log, size = setting.layout, setting.log, setting.layout.chunk_size
        if layout.issued:
            new["issued"] = scans.for_device(np.zeros((count(new), *layout.issued)))
        held = join(self.waiting, new)
        queue = join(self.ready, take(held, order[: known[-1]]))
        whole = count(queue) // size * size
        levels = (count(self.ready) + known) // size
        self.waiting = take(held, np.sort(order[known[-1] :]))
        self.ready = take(queue, np.arange(whole, count(queue)))
        answers = yield from self._run_late(new, levels, take(queue, slice(whole)), setting)

        first_use = new["row"][0] + np.searchsorted(levels, np.arange(whole) // size + 1)
        waits = [first_use - queue["row"][:whole], self.rows - self.waiting["row"]]
        log.longest_wait = int(np.concatenate(waits).max(initial=log.longest_wait))
        return answers

    def _run_late(self, asked: Held, levels: NDArray, taught: Held, setting: Setting) -> Work[Held]:
        """Predict each row after as many chunks of `taught` as its level, and learn them all."""
        n_steps, size = setting.layout.block(late=True)
        n_levels = -(-count(taught) // size) + 1
        per_level = np.bincount(levels, minlength=n_levels)
        ends = np.cumsum(np.maximum(-(-per_level // size), 1))
        rank = np.arange(len(levels)) - (np.cumsum(per_level) - per_level)[levels]
        asked_at = np.append(0, ends)[levels] * size + rank
        # A chunk is learned in the last step of its level.
        chunk, rank = np.divmod(np.arange(count(taught)), size)
        taught_at = (ends[chunk] - 1) * size + rank

        parts, block = [], n_steps * size
        for start in range(0, max(asked_at.max(initial=0), taught_at.max(initial=0)) + 1, block):
            a, t = (
                slice(*np.searchsorted(at, [start, start + block])) for at in (asked_at, taught_at)
            )
            arguments = take(asked, a), asked_at[a] - start, take(taught, t), taught_at[t] - start
            answers, events = yield from scans.run_late(setting.layout, *arguments)
            setting.log.note(taught["place"][t], events)
            if "issued" in answers:
                holders = [taught, self.ready, self.waiting]
                _remember(asked["row"][a], answers.pop("issued"), holders)
            parts.append(answers)
        return join_answers(parts)


def _run_prompt(rows: Held, setting: Setting) -> Work[list[Held]]:
    outputs, size = [], math.prod(setting.layout.block(late=False))
    for start in range(0, count(rows), size):
        block = take(rows, slice(start, start + size))
        outputs.append((yield from scans.run_prompt(setting.layout, block)))
        setting.log.note(block["place"], outputs[-1])
    return outputs


def _remember(rows: NDArray, issued: NDArray, holders: list[Held]) -> None:
    """Store what was issued for consecutive `rows` with those of them that are held."""
    for held in holders if len(rows) else ():
        among = (held["row"] >= rows[0]) & (held["row"] <= rows[-1])
        held["issued"][among] = issued[held["row"][among] - rows[0]]
