"""Give a model entries of the journal: as they come, or again under amendments."""

import dataclasses
import itertools
import json
from collections.abc import Sequence

from jbels.answers.decisions import Policy
from jbels.engine.options import AnswerOptions
from jbels.live.items import BadItem, Item
from jbels.live.rules import Rules
from jbels.live.service import PART_ITEMS, Result, Service
from jbels.serve.calls import Call, entry
from jbels.serve.journal import Damage, Journal
from jbels.serve.timeline import Amendments


def options_entry(rules: Rules, answer_options: AnswerOptions) -> Call:
    return entry("options", rules=vars(rules), answers=dataclasses.asdict(answer_options))


def apply(service: Service, calls: Sequence[Call]) -> list[list[Result]]:
    """Give the model the next calls of the journal together, and return the results of each."""
    found: list[Result] = []
    for are_options, run in itertools.groupby(calls, lambda call: call.kind == "options"):
        if not are_options:
            found += service.apply([i for call in run for i in call.items if isinstance(i, Item)])
            continue
        for given in (json.loads(call.body) for call in run):
            service.set_rules(Rules(**given["rules"]), were_taken=True)
            answers = given["answers"] | {"policy": Policy(**given["answers"]["policy"])}
            service.set_answer_options(AnswerOptions(**answers))
    service.state.position += len(calls)
    results = iter(found)
    return [[i if isinstance(i, BadItem) else next(results) for i in call.items] for call in calls]


def replay(service: Service, journal: Journal, through: int, amendments: Amendments) -> None:
    """Bring a model up to a position that is recorded. It must have been given the corrections."""
    calls: list[Call] = []
    n_items = 0
    for position, call in journal.read(service.state.position, through):
        if call is None or position != service.state.position + len(calls) + 1:
            break
        call.items = _amended(call, amendments.is_rolled_back(position))
        calls.append(call)
        if (n_items := n_items + len(call.items) + 1) >= PART_ITEMS:
            apply(service, calls)
            calls, n_items = [], 0
    apply(service, calls)
    if service.state.position < through:
        raise Damage(
            f"request {service.state.position + 1:,} in {journal.path} is damaged or missing; "
            "to go on without what is retained, start the server with --accept-loss"
        )


def _amended(call: Call, is_rolled_back: bool) -> list[Item | BadItem]:
    """An amended model might take what was refused, or refuse what was taken. It does neither."""
    items: list[Item | BadItem] = []
    void = {*call.void}
    for index, item in enumerate(call.items):
        if isinstance(item, BadItem):
            continue
        if not is_rolled_back:
            item.was_taken = True
            is_void = index in void
            items.append(Item("tick", item.received) if is_void else item)
        # No label could come for an event without an id.
        elif index not in void and item.kind in ("predict", "learn") and item.id is not None:
            item.kind, item.is_rolled_back = "predict", True
            items.append(item)
    return items
