"""Feed a learner rows in batches of any size, with the same result for every way of cutting them.

Each row is predicted when it comes. It then waits for its label to arrive, and for a whole chunk
of arrivals, before it is learned.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.evaluation import scans, schedule
from jbels.evaluation.arrivals import Timing
from jbels.evaluation.held import Held, count, join, join_answers, take, widened
from jbels.evaluation.history import History, Lags
from jbels.evaluation.scans import Layout, Work
from jbels.evaluation.schedule import Schedule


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

    def plan(self, levels: NDArray, n_taught: int) -> Schedule:
        """Take turns if the learner can, in steps so short that no row meets its own label."""
        layout, size = self.layout, min(self.layout.stride // 2, int(self.timing.delay) - 1)
        steady = layout.chunk_size == 1 and size > 1 and not self.timing.by_clock
        if steady and schedule.can_take_turns(levels, size):
            return schedule.by_turns(levels, n_taught, size)
        return schedule.by_chunks(levels, n_taught, layout.chunk_size)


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
            plan = setting.plan(np.zeros(0, int), count(rows))
            yield from self._run_late(take(rows, slice(0)), rows, plan, plan.end, setting)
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
        layout, size = setting.layout, setting.layout.chunk_size
        if layout.issued:
            new["issued"] = scans.for_device(np.zeros((count(new), *layout.issued)))
        held = join(self.waiting, new)
        queue = join(self.ready, take(held, order[: known[-1]]))
        levels = (count(self.ready) + known) // size
        self.waiting = take(held, np.sort(order[known[-1] :]))

        lessons = np.arange(count(self.ready) // size * size, count(queue) // size * size)
        first_use = new["row"][0] + np.searchsorted(levels, lessons // size + 1)
        waits = np.append(first_use - queue["row"][lessons], self.rows - self.waiting["row"])
        setting.log.longest_wait = int(waits.max(initial=setting.log.longest_wait))

        plan = setting.plan(levels, count(queue))
        whole = count(queue) // plan.size * plan.size
        self.ready = take(queue, np.arange(whole, count(queue)))
        if not plan.in_turns:
            plan = plan._replace(taught_at=plan.taught_at[:whole])
        # As with prompt labels, an unfinished step is run for its answers, and again when whole.
        unfinished = (plan.end - 1) // plan.size * plan.size if plan.in_turns else plan.end
        return (yield from self._run_late(new, queue, plan, unfinished, setting))

    def _run_late(
        self, asked: Held, taught: Held, plan: Schedule, unfinished: int, setting: Setting
    ) -> Work[Held]:
        """Run a plan block by block. The state keeps nothing from the place `unfinished` on."""
        block = setting.layout.steps_of(plan.size) * plan.size
        edges, parts = sorted({*range(0, unfinished, block), unfinished, plan.end}), []
        for start, stop in itertools.pairwise(edges):
            a = slice(*np.searchsorted(plan.asked_at, [start, stop]))
            t = slice(*np.searchsorted(plan.taught_at, [start, stop]))
            own = plan._replace(
                asked_at=plan.asked_at[a] - start, taught_at=plan.taught_at[t] - start
            )
            keeps_state = start < unfinished
            answers, events = yield from scans.run_late(
                setting.layout, take(asked, a), take(taught, t), own, keeps_state
            )
            if keeps_state:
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
