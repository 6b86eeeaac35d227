"""Answer calls, and keep what came of them. From that it tells first answers and corrections."""

import collections
from collections.abc import Sequence

from jbels.live.changes import Correction
from jbels.live.items import BadItem, Contradiction, Defaulted, Item, UnknownId, read_id, shown
from jbels.live.labels import contradiction
from jbels.live.service import Result, Service
from jbels.serve.calls import Call, answer_to
from jbels.serve.explaining import add_reasons
from jbels.serve.journal import Journal, Outcome
from jbels.serve.replay import apply
from jbels.serve.snapshots import Snapshot, Snapshots

ADVICE = '; to correct it, post it to /label with "replace": true'


class Recorder:
    """A correction changes nothing in the model at hand. It waits in `amendments` for a rebuild.

    Attributes:
        position: The last call that it has taken. The journal has what came of it after `flush`.
        horizon: The oldest snapshot that is not about to go, if any is.
    """

    def __init__(self, journal: Journal, snapshots: Snapshots) -> None:
        self.journal, self.snapshots = journal, snapshots
        self.position = self._flushed = journal.recorded
        self.horizon: Snapshot | None = None
        self._outcomes: list[Outcome] = []
        self._by_id: dict[str | None, list[Outcome]] = {}
        self._voids: dict[int, list[int]] = {}
        self._corrections: list[Correction] = []
        self.read_timeline()

    @property
    def n_unflushed(self) -> int:
        return len(self._outcomes)

    def read_timeline(self) -> None:
        self.timeline = self.journal.timeline()
        self.timeline.corrections += self._corrections
        self.amendments = self.timeline.at(2**62)
        self._latest = {c.id: c for c in self.amendments.corrections.values()}
        self._base: Snapshot | None = None

    def n_pending(self, amended: int) -> int:
        """Return how many corrections a model lacks that is amended up to a position."""
        keys = reversed(self.amendments.corrections)
        first = next((i for i, (position, _) in enumerate(keys) if position <= amended), None)
        return len(self.amendments.corrections) if first is None else first

    def oldest_base(self, after: int = -1) -> Snapshot | None:
        """Return the first snapshot after a version from which the model can be rebuilt."""
        later = (snapshot for snapshot in self.snapshots.all() if snapshot.version > after)
        return next(self.timeline.fitting(later, self.amendments), None)

    def take(self, service: Service, calls: Sequence[Call]) -> list[list[dict]]:
        """Give the model the next calls, and return their answers."""
        answers: list[list[dict]] = []
        explained = [end for end, call in enumerate(calls, 1) if call.asks_for_reasons]
        # Reasons are those of the model before any later label.
        for end in sorted({*explained, len(calls)}):
            answers += self._take_together(service, calls[len(answers) : end])
            if end in explained:
                add_reasons(service.engine, calls[end - 1], answers[-1])
        return answers

    def flush(self) -> None:
        if self._flushed != self.position:
            self.journal.record(self.position, self._outcomes, self._voids, self._corrections)
            self._outcomes, self._by_id, self._voids, self._corrections = [], {}, {}, []
            self._flushed = self.position

    def _take_together(self, service: Service, calls: Sequence[Call]) -> list[list[dict]]:
        first, service.changes = service.state.position + 1, []
        results = apply(service, calls)
        changes, service.changes = collections.deque(service.changes), None
        answers = []
        for position, (call, of_call) in enumerate(zip(calls, results, strict=True), first):
            answers.append(own := list[dict]())
            call.void = []
            for index, (item, result) in enumerate(zip(call.items, of_call, strict=True)):
                own.append(answer := answer_to(item, result, position))
                # Other rows may have expired, even for an item that was refused.
                while changes and changes[0].item is item:
                    _, kind, id, number, value = changes.popleft()
                    value = answer if kind == "event" and call.kind == "predict" else value
                    self._outcomes.append(new := Outcome(position, index, kind, id, number, value))
                    self._by_id.setdefault(id, []).append(new)
                if isinstance(item, Item):
                    if item.has_counted or item.kind == "tick":
                        continue
                    own[-1] = self._answer_again(service, item, result, position, index) or answer
                if "corrected" not in own[-1]:
                    call.void.append(index)
            if call.void:
                self._voids[position] = call.void
            self.position = position
        return answers

    def _answer_again(
        self, service: Service, item: Item, result: Result, position: int, index: int
    ) -> dict | None:
        """Return the answer to an item that changed nothing, if the journal has a better one."""
        if isinstance(result, BadItem) and not isinstance(result, UnknownId | Contradiction):
            return None
        id = read_id(item.id)
        if item.kind == "predict":
            # A rebuilt model has another answer than the one that was given.
            first = next((o.value for o in self._row(id) if o.kind == "event"), None)
            known = first if isinstance(first, dict) else answer_to(item, result, position)
            return known | {"id": item.id} | ({} if first else {"version": None})
        try:
            found = self._correction(service, item, id, result, position, index)
        except BadItem as refusal:
            return answer_to(item, refusal, position)
        if found is None:
            return answer_to(item, None, position)
        self._latest[id] = self.amendments.corrections[position, index] = found
        self.timeline.corrections.append(found)
        self._corrections.append(found)
        return answer_to(item, None, position) | {"corrected": True}

    def _correction(
        self, service: Service, item: Item, id: str, result: Result, position: int, index: int
    ) -> Correction | None:
        """Return `None` for a label that its row has already, and raise for one that is refused."""
        rules, latest = service.state.rules, self._latest.get(id)
        if latest is None and result is None:
            return None
        is_unknown = isinstance(result, UnknownId)
        may_correct = item.replace or rules.default_label is not None
        row = self._row(id) if latest or may_correct else []
        last = row[-1] if row and row[-1].kind != "event" else None
        held = None if is_unknown else service.engine.waiting.find(id)
        if (number := held.number if held else last.number if last else None) is None:
            if result is None:
                return None
            assert isinstance(result, BadItem)
            raise _refusal(result, item)
        latest = latest if latest and latest.number == number else None
        is_default = last is not None and last.kind == "default"
        label = service.read_label(item.label, True)
        if latest or (last and is_unknown):
            old = service.read_label(latest.label if latest else last and last.value, True).key
            result = None if old == label.key else contradiction(id, old, label.key)
        if result is None:
            return None
        assert isinstance(result, BadItem)
        if not (item.replace or (is_default and latest is None)):
            raise Contradiction("label", result.cause + ADVICE)
        label = service.read_label(item.label, rules.new_classes)
        is_late = latest.is_late if latest else is_default
        # Where the event is not retained, a label may have been held since before then.
        labelled = [o.position for o in row if o.kind != "event"]
        is_told = labelled and row[0].kind != "label" and not is_late
        learned = last.position if last and not held else position
        arrived = labelled[0] if is_told else 0
        found = Correction(position, index, id, number, label.value, is_late, arrived, learned)
        # It goes on fitting, since no correction is taken that it cannot take.
        if self._base not in self.snapshots.all():
            self._base = self.oldest_base()
        if not (self._base and all(s.can_take(found) for s in (self._base, self.horizon) if s)):
            raise _too_old(id)
        return found

    def _row(self, id: str) -> list[Outcome]:
        """Return what is retained of the latest row with an id, but for what is rolled back."""
        found = self._by_id.get(id, [])
        if not any(outcome.kind == "event" for outcome in found):
            found = self.journal.outcomes_of(id) + found
        first = max((i for i, outcome in enumerate(found) if outcome.kind == "event"), default=0)
        is_rolled_back = self.amendments.is_rolled_back
        return [o for o in found[first:] if o.kind == "event" or not is_rolled_back(o.position)]


def _refusal(result: BadItem, item: Item) -> BadItem:
    """Say why a label is refused whose row has no label in the journal."""
    if isinstance(result, UnknownId):
        advice = ", and no label of it is retained (see --retain)" * item.replace
        return UnknownId("id", result.cause + advice)
    if item.replace or isinstance(result, Defaulted):
        return _too_old(read_id(item.id))
    return Contradiction("label", result.cause + ADVICE)


def _too_old(id: str) -> BadItem:
    return Contradiction(
        "label",
        f"the row {shown(id)} cannot be corrected, since its label is older than what is "
        "retained (see --retain)",
    )
