"""The OpenAPI document. Items are checked one by one in `jbels.live`, not against this."""

import importlib.metadata

from jbels.live.items import MAX_NAME, MAX_TEXT
from jbels.serve.calls import MAX_BODY_BYTES, MAX_ITEMS, MAX_REASONS


def _named(name: str) -> dict:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: str, **properties: dict) -> dict:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": required.split()}


ID: dict = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_NAME}
FEATURES = {
    "type": "object",
    "description": "Numbers, categories and dates by column. Null or no key is a missing value.",
    "propertyNames": {"maxLength": MAX_NAME},
    "additionalProperties": {
        "type": ["number", "string", "boolean", "null"],
        "maxLength": MAX_TEXT,
    },
    "examples": [{"shop": "north", "amount": 12.5}],
}
LABEL = {
    "type": ["string", "number", "boolean", "array", "object"],
    "description": "A class or a quantity. Several quantities come as a list, or by name.",
    "maxLength": MAX_NAME,
    "items": {"type": "number"},
    "additionalProperties": {"type": "number"},
}
PREDICTION = (
    "A class, or the quantities. It is null while no class is known, and for a key of a fleet "
    "that has had no label."
)
VERSION = {
    "type": ["integer", "null"],
    "description": "The model's, which `jbels rollback` takes. Null in a repeat of an answer that "
    "is no longer retained.",
}
EXPLAIN = {
    "type": "integer",
    "minimum": 0,
    "maximum": MAX_REASONS,
    "description": "How many reasons.",
}
REASONS = {
    "type": ["object", "null"],
    "description": "The leading columns, each with how far it lifts the answer.",
    "additionalProperties": {"type": ["number", "null"]},
}
REPLACE = {"type": "boolean", "description": "Whether to correct a label that the row has."}
CORRECTED = {"const": True, "description": "The model will be rebuilt with this label."}
SCHEMAS = {
    "Event": _object("features", id=ID, features=FEATURES, explain=EXPLAIN),
    "Label": _object("id label", id=ID, label=LABEL, replace=REPLACE),
    "LabelledEvent": _object("features label", id=ID, features=FEATURES, label=LABEL),
    "Answer": _object(
        "id version prediction",
        id=ID,
        version=VERSION,
        reasons=REASONS,
        prediction={"description": PREDICTION},
        probabilities={"type": "object", "additionalProperties": {"type": "number"}},
        decision={"type": "boolean", "description": "Whether the event is flagged."},
        **{name: {"type": ["number", "array", "null"]} for name in ("deviation", "lower", "upper")},
    ),
    "Taken": _object(
        "id status version",
        id={"type": [*ID["type"], "null"]},
        status={"const": 200},
        version=VERSION,
        corrected=CORRECTED,
    ),
    "Error": _object(
        "status field error",
        status={"type": "integer"},
        field={"type": ["string", "null"]},
        error={"type": "string"},
    ),
}
GUARDED = {401: "The token is missing or wrong.", 403: "It comes from another origin."}
REFUSALS = GUARDED | {
    400: "The body is not JSON.",
    408: "The body did not arrive in time.",
    413: f"The body is over {MAX_BODY_BYTES:,} bytes or {MAX_ITEMS:,} items.",
    422: "The item cannot be read.",
    429: "The server holds too many requests. Try again.",
    503: "The request could not be kept. Try again.",
}
BY_ID = {
    404: "No row with this id waits.",
    409: "The row has another label, and `replace` is not set or that label is no longer retained.",
}


def document(secured: bool) -> dict:
    data, text = {"type": "object"}, {"type": "string"}
    health = _get("Whether requests are taken. It needs no token.", "application/json", data)
    health["get"]["responses"]["503"] = _json("It is starting, stuck, or cannot write.", data)
    health["get"]["security"] = []
    model = _get("A checkpoint, with the waiting rows.", "application/octet-stream", {})
    model["get"]["security"] = [{"token": []}]
    paths = {
        "/predict": _post("Answer an event, and keep it for its label.", "Event", "Answer", {}),
        "/label": _post(
            "Learn the event with this id, or correct its label.", "Label", "Taken", BY_ID
        ),
        "/learn": _post(
            "Score and learn an event with its label.", "LabelledEvent", "Taken", BY_ID
        ),
        "/report": _get("The figures so far.", "application/json", data),
        "/model": model,
        "/metrics": _get("For Prometheus.", "text/plain", text),
        "/healthz": health,
        "/": _get("The status page.", "text/html", text),
    }
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jbels serve", "version": importlib.metadata.version("jbels")},
        "paths": paths,
        "components": {"schemas": SCHEMAS, "securitySchemes": schemes},
        "security": [{"token": []}] if secured else [],
    }


def _post(summary: str, item: str, answer: str, refusals: dict[int, str]) -> dict:
    items = {"type": "array", "items": _named(item), "maxItems": MAX_ITEMS}
    answers = {"type": "array", "items": {"oneOf": [_named(answer), _named("Error")]}}
    body = _json("One item, or a list.", {"oneOf": [_named(item), items]}) | {"required": True}
    taken = _json("It is on disk. A list has an answer or an error for each item.", {})
    taken["content"]["application/json"]["schema"] = {"oneOf": [_named(answer), answers]}
    responses = {"200": taken} | _errors(REFUSALS | refusals)
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def _get(summary: str, media_type: str, schema: dict) -> dict:
    found = {"description": summary, "content": {media_type: {"schema": schema}}}
    return {"get": {"summary": summary, "responses": {"200": found} | _errors(GUARDED)}}


def _errors(causes: dict[int, str]) -> dict:
    return {str(status): _json(causes[status], _named("Error")) for status in sorted(causes)}


def _json(description: str, schema: dict) -> dict:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
