"""Answer single events on the kernel, while what the runner would add to them stays the same.

The runner adds three things to a row that depend on earlier labels: whether its member is cold,
the floor of its intervals, and its time gate. Labels seldom change them. One that may do so ends
the shortcut, and the runner catches up.
"""

import copy
import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns
from jbels.data.limits import UNLIMITED
from jbels.engine import results
from jbels.engine.backends.native import NativeStates
from jbels.engine.backends.tape import Tape
from jbels.engine.results import Prediction
from jbels.engine.runner import Runner
from jbels.engine.tickets import Request
from jbels.features.time_gate import labels_until_test


@dataclasses.dataclass(slots=True)
class _Member:
    """What the runner would add to a member's rows.

    Attributes:
        least: Its least targets so far, less their offsets.
        floors: For each target, the value below which its intervals would lose their floor.
        shut: The features that its time gate hides.
        labels_left: After so many more labels, the runner must catch up.
        rows_left: The same for events, since states grow with their rows.
    """

    cold: bool
    least: NDArray
    floors: list[float]
    shut: list[int]
    labels_left: float
    rows_left: float


def takes_shortcut(runner: Runner) -> bool:
    """Lags change with every label, so a model that has them goes through the runner."""
    return isinstance(runner.states, NativeStates) and not (runner.lags.count or runner.lags.series)


class Shortcut:
    """It lasts from one catching up of the runner to the next.

    Attributes:
        is_spent: Whether the runner must catch up before any further row.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner, self._members, self._max_rows = runner, dict[int, _Member](), math.inf
        if runner.members is not None:
            self._max_rows = 1 << max(queue.rows for queue in runner.queues).bit_length()
        else:
            runner.lengthen(runner.rows, UNLIMITED)
            self._max_rows = min(runner.lengths_ahead, default=math.inf)
        runner.specialise(UNLIMITED, None if runner.members is None else int(self._max_rows))
        assert isinstance(runner.states, NativeStates)
        self.tape, self.is_spent = Tape(runner.states), False
        self._regression, self._weight_scale = runner.encoder.regression, runner.weight_scale or 1
        # The runner's own alerts make the same decisions again when it catches up.
        self._alerts = copy.deepcopy(runner.alerts)
        self.decides = runner.alerts is not None

    def predict(self, member: int, x: list[float] | None) -> int:
        """Return the row's index on the tape. Without `x`, it is the row of the last `peek`."""
        known = self._members.get(member) or self._look_up(member)
        if x is None:
            index = self.tape.restore()
        else:
            index = self.tape.predict(member, _hiding(x, known.shut) if known.shut else x)
        known.rows_left -= 1
        self.is_spent = known.rows_left <= 0 or self.tape.room <= 0
        return index

    def learn(self, member: int, row: int | np.void, y: Sequence[float], weight: float) -> None:
        """`row` is an index on the tape, or else the fields of a ticket's row."""
        known = self._members.get(member) or self._look_up(member)
        if isinstance(row, int):
            self.tape.learn(member, row, y, min(weight / self._weight_scale, MAX_MAGNITUDE))
        else:
            self.tape.learn_older(member, row["x"], row["issued"], y, weight)
        known.labels_left -= 1
        self.is_spent = known.labels_left <= 0 or self.tape.room <= 0
        for target, floor in zip(y, known.floors, strict=False):
            self.is_spent |= target < floor

    def peek(self, member: int, x: list[float], classes: list) -> Prediction:
        """Answer a row without a decision, and leave no trace of it."""
        known, tape = self._members.get(member) or self._look_up(member), self.tape
        index = tape.predict(member, _hiding(x, known.shut) if known.shut else x)
        tape.run()
        tape.take_back()
        self.is_spent = tape.room <= 1
        return self._class_at(index, known, classes) or self._answers([index], [member], classes)[0]

    def answer(self, requests: Sequence[Request], classes: list) -> None:
        """Give each its `prediction`. If the model `decides`, every event must come, in order."""
        self.tape.run()
        rest = []
        for request in requests:
            known = self._members[request.ticket.member]
            if self.decides or not (found := self._class_at(request.index, known, classes)):
                rest.append(request)
            else:
                request.prediction = found
        if rest:
            indices, members = [r.index for r in rest], [r.ticket.member for r in rest]
            answers = self._answers(indices, members, classes, self.decides)
            for request, prediction in zip(rest, answers, strict=True):
                request.prediction = prediction

    def _class_at(self, index: int, known: _Member, classes: list) -> Prediction | None:
        """Do without NumPy what `_answers` does for a warm classifier, or else return `None`."""
        if self._regression or known.cold:
            return None
        best, proba = self.tape.classes_at(index)
        if len(proba) > len(classes) and any(proba[len(classes) :]):
            return None
        return Prediction(classes[best], dict(zip(classes, proba, strict=False)))

    def _answers(
        self, indices: list[int], members: list[int], classes: list, decides: bool = False
    ) -> list[Prediction]:
        outputs, known = self.tape.outputs, self._members
        runner = self._runner
        names = (
            ("prediction", "deviation", "margins") if self._regression else ("prediction", "proba")
        )
        answers: Columns = {name: outputs[name][indices] for name in names}
        answers["cold"] = np.array([known[member].cold for member in members])
        if self._regression:
            answers["least"] = np.array([known[member].least for member in members])
        answers = runner.finished(answers)
        if decides and self._alerts:
            answers["decision"] = self._alerts.decide(answers, runner.encoder)
        return results.as_predictions(results.as_given(answers, runner), classes, runner)

    def _look_up(self, member: int) -> _Member:
        runner, queue = self._runner, self._runner.queues[member]
        gated, offset = [*runner.gated], runner.encoder.target_offset
        is_open = queue.gate.is_open if queue.gate else np.zeros(len(gated), bool)
        shut = [slot for slot, shown in zip(gated, is_open, strict=True) if not shown]
        least = np.broadcast_to(queue.history.least, runner.states.layout.n_outputs)
        self._members[member] = known = _Member(
            cold=not queue.warm,
            least=least,
            floors=np.where(least + offset >= 0, -offset, -np.inf).tolist()
            if self._regression
            else [],
            shut=shut,
            labels_left=1
            if not queue.warm
            else labels_until_test(queue.gate)
            if shut
            else math.inf,
            rows_left=self._max_rows - (runner.rows if runner.members is None else queue.rows),
        )
        return known


def _hiding(x: list[float], slots: list[int]) -> list[float]:
    x = x.copy()
    for slot in slots:
        x[slot] = 0.0
    return x
