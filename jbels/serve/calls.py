"""A request's body as items for the live model, and their results as JSON."""

import dataclasses
import functools
import json
from typing import Literal

from jbels.evaluation.report import as_json
from jbels.live.items import Answer, BadItem, Contradiction, Item, UnknownId, shown
from jbels.live.service import Result

MAX_BODY_BYTES, MAX_ITEMS = 4_000_000, 1000
Kind = Literal["predict", "label", "learn", "tick"]
FIELDS = {
    "predict": ("id", "features"),
    "label": ("id", "label"),
    "learn": ("id", "features", "label"),
    "tick": (),
}


class Refusal(Exception):
    """A whole request that is answered with an error, and has changed nothing."""

    def __init__(self, status: int, cause: str, field: str | None = None) -> None:
        super().__init__(cause)
        self.status, self.field = status, field

    def as_json(self) -> dict[str, object]:
        error = f"{self.field}: {self}" if self.field else str(self)
        return {"status": self.status, "field": self.field, "error": error}


@dataclasses.dataclass(frozen=True)
class Call:
    """One request, as the journal keeps it. Reading it again gives the same items.

    Attributes:
        received: The wall clock, in seconds since 1970.
        nonce: The random part of the ids that are made up for its events.
    """

    kind: Kind
    received: float
    nonce: str = ""
    body: bytes = b"{}"

    @functools.cached_property
    def content(self) -> object:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"it is not JSON: {error}", "body") from None

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, list)

    @functools.cached_property
    def items(self) -> list[Item | BadItem]:
        given = self.content if isinstance(self.content, list) else [self.content]
        if len(given) > MAX_ITEMS:
            cause = f"it has {len(given):,} items, and a list may have {MAX_ITEMS:,}"
            raise Refusal(413, cause, "body")
        return [self._item(own, place) for place, own in enumerate(given)]

    def _item(self, given: object, place: int) -> Item | BadItem:
        fields = FIELDS[self.kind]
        if not isinstance(given, dict):
            return BadItem("body", f"an item must be an object, not {shown(given)}")
        if unknown := given.keys() - fields:
            cause = f"/{self.kind} has no such field; it takes {', '.join(fields)}"
            return BadItem(shown(min(unknown))[1:-1], cause)
        item = Item(self.kind, self.received, **given)
        if self.kind == "predict" and item.id is None:
            item.id = f"{self.nonce}-{place}"
        return item


def answer_to(item: Item | BadItem, result: Result) -> dict:
    if isinstance(result, BadItem):
        status = {UnknownId: 404, Contradiction: 409}.get(type(result), 422)
        return Refusal(status, result.cause, result.field).as_json()
    if not isinstance(result, Answer):
        assert isinstance(item, Item)
        return {"id": item.id, "status": 200}
    answer = {"id": result.id, "prediction": as_json(result.prediction)}
    if result.probabilities is None:
        return answer | {k: as_json(vars(result)[k]) for k in ("deviation", "lower", "upper")}
    answer |= {} if result.decision is None else {"decision": result.decision}
    shares = {name_of(label): as_json(share) for label, share in result.probabilities.items()}
    return answer | {"probabilities": shares}


def name_of(label: object) -> str:
    """Return a class as the key of a JSON object."""
    return str(label).lower() if isinstance(label, bool) else str(label)
