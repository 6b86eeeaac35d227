"""The reasons that `"explain"` asks for."""

from collections.abc import Sequence

from jbels.engine import reasons
from jbels.engine.engine import Engine
from jbels.engine.packing import unpacked
from jbels.evaluation.report import as_json
from jbels.live.items import Item, read_id
from jbels.serve.calls import Call


def add_reasons(engine: Engine, call: Call, answers: list[dict]) -> None:
    """A repeated answer keeps the reasons that it had, unless more are asked for."""
    asked = [
        (read_id(item.id), item.explain, answer)
        for item, answer in zip(call.items, answers, strict=True)
        if isinstance(item, Item) and item.explain and "prediction" in answer
    ]
    lacking = {
        id: n_leading
        for id, n_leading, answer in asked
        if answer["prediction"] is not None and len(answer.get("reasons") or ()) < n_leading
    }
    found = _reasons_of(engine, [*lacking], max(lacking.values())) if lacking else {}
    for id, n_leading, answer in asked:
        leading = found.get(id) or answer.get("reasons")
        answer["reasons"] = leading and as_json(dict([*leading.items()][:n_leading]))


def _reasons_of(engine: Engine, ids: Sequence[str], n: int) -> dict[str, reasons.Explanation]:
    """Only a row that waits has its features at hand."""
    engine.settle()
    tickets = {id: ticket for id in ids if (ticket := engine.waiting.find(id)) and ticket.row}
    if not tickets:
        return {}
    answers = unpacked([ticket.answer for ticket in tickets.values() if ticket.answer])
    answers["x"] = unpacked([ticket.row for ticket in tickets.values() if ticket.row])["x"]
    return dict(zip(tickets, reasons.explain(engine.runner, answers, n), strict=True))
