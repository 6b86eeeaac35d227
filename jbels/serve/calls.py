"""A request's body as items for the live model, and their results as JSON."""

import json
import math
import time
from typing import Literal, cast

from jbels.evaluation.report import as_json
from jbels.live.items import BadItem, Contradiction, Item, ItemKind, UnknownId, shown
from jbels.live.service import Result

MAX_BODY_BYTES, MAX_ITEMS, MAX_REASONS = 4_000_000, 1000, 100
# The last two have no items, and their bodies are for the server itself.
Kind = Literal["predict", "label", "learn", "tick", "options", "rollback"]
FIELDS = {
    "predict": dict.fromkeys(["id", "features", "explain"]),
    "label": dict.fromkeys(["id", "label", "replace"]),
    "learn": dict.fromkeys(["id", "features", "label"]),
    "tick": {},
}


class Refusal(Exception):
    """A whole request that is answered with an error, and has changed nothing."""

    def __init__(self, status: int, cause: str, field: str | None = None) -> None:
        super().__init__(cause)
        self.status, self.field = status, field

    def as_json(self) -> dict[str, object]:
        error = f"{self.field}: {self}" if self.field else str(self)
        return {"status": self.status, "field": self.field, "error": error}


class Call:
    """One request, as the journal keeps it. Reading it again gives the same items.

    Attributes:
        received: The wall clock, in seconds since 1970.
        nonce: The random part of the ids that are made up for its events.
        void: Once it is answered, the indices of the items that were refused or were repeats.
    """

    __slots__ = "body", "is_list", "items", "kind", "nonce", "received", "void"

    def __init__(self, kind: Kind, received: float, nonce: str = "", body: bytes = b"{}") -> None:
        self.kind, self.received, self.nonce, self.body = kind, received, nonce, body
        try:
            content = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"it is not JSON: {error}", "body") from None
        self.is_list = isinstance(content, list)
        if self.is_list and len(content) > MAX_ITEMS:
            cause = f"it has {len(content):,} items, and a list may have {MAX_ITEMS:,}"
            raise Refusal(413, cause, "body")
        given = [] if kind not in FIELDS else content if self.is_list else [content]
        self.void: list[int] = []
        self.items = [*map(self._item, given, range(len(given)))]

    @property
    def asks_for_reasons(self) -> bool:
        return any(isinstance(item, Item) and item.explain for item in self.items)

    def _item(self, given: object, index: int) -> Item | BadItem:
        kind, fields = cast(ItemKind, self.kind), FIELDS[self.kind]
        if not isinstance(given, dict):
            return BadItem("body", f"an item must be an object, not {shown(given)}")
        if not given.keys() <= fields.keys():
            cause = f"/{kind} has no such field; it takes {', '.join(fields)}"
            return BadItem(shown(min(given.keys() - fields))[1:-1], cause)
        if (id := given.get("id")) is None and kind == "predict":
            id = f"{self.nonce}-{index}"
        item = Item(kind, self.received, id, given.get("features"), given.get("label"))
        if (replace := given.get("replace")) is not None:
            if type(replace) is not bool:
                return BadItem("replace", f"it must be true or false, not {shown(replace)}")
            item.replace = replace
        if (explain := given.get("explain")) is not None:
            if type(explain) is not int or not 0 <= explain <= MAX_REASONS:
                cause = f"it must be a number of reasons up to {MAX_REASONS}, not {shown(explain)}"
                return BadItem("explain", cause)
            item.explain = explain
        return item


def entry(kind: Kind, **content: object) -> Call:
    """Return an entry of the journal that is no request."""
    return Call(kind, time.time(), body=json.dumps(content).encode())


def answer_to(item: Item | BadItem, result: Result, version: int) -> dict:
    if result is None:
        assert isinstance(item, Item)
        return {"id": item.id, "status": 200, "version": version}
    if isinstance(result, BadItem):
        is_refuted = isinstance(result, Contradiction)
        status = 409 if is_refuted else 404 if isinstance(result, UnknownId) else 422
        return Refusal(status, result.cause, result.field).as_json()
    answer = {"id": result.id, "version": version, "prediction": as_json(result.prediction)}
    if result.probabilities is None:
        return answer | {k: as_json(vars(result)[k]) for k in ("deviation", "lower", "upper")}
    if result.decision is not None:
        answer["decision"] = result.decision
    answer["probabilities"] = {
        name_of(label): share if math.isfinite(share) else None
        for label, share in result.probabilities.items()
    }
    return answer


def name_of(label: object) -> str:
    """Return a class as the key of a JSON object."""
    return str(label).lower() if isinstance(label, bool) else str(label)
