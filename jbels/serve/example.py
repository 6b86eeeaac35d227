"""An event and its label that a server would take, for its page to show while it is empty."""

import json
import time

from jbels.data.encoding.categories import Labels, as_written
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.fields import Field
from jbels.engine.runner import Runner
from jbels.live.rules import Rules

# Of a wide model's columns so many are shown, beside those that an event must have.
MAX_COLUMNS = 20


def example(runner: Runner, rules: Rules) -> dict[str, str]:
    """Return the body for each route."""
    encoder, roles = runner.encoder, runner.encoder.roles
    fields = encoder.features.fields
    used = [name for name, field in fields.items() if field.kind not in ("empty", "ignored")]
    features = {name: _value(name, fields[name], encoder) for name in used[:MAX_COLUMNS]}
    if not encoder.columns:
        features = {"shop": "north", "amount": 12.5}
        features |= dict.fromkeys(roles.categorical, "A1") | dict.fromkeys(roles.text, "some words")
    if roles.weight:
        features[roles.weight] = 1
    if roles.group:
        features[roles.group] = _first(runner.members or Labels(), "north")
    if roles.time:
        by_count = rules.expire is not None and not rules.expire_in_seconds
        field = encoder.role_fields.get(roles.time, Field("number" if by_count else "date"))
        features[roles.time] = _value(roles.time, field, encoder)
    features = {name: value for name, value in features.items() if name not in roles.target}
    bodies: dict[str, dict] = {
        "predict": {"features": features},
        "label": {"label": _label(encoder)},
    }
    return {
        route: json.dumps({"id": "T1"} | body, ensure_ascii=False, default=str)
        for route, body in bodies.items()
    }


def _value(name: str, field: Field, encoder: Encoder) -> object:
    """A number is the median of the model's first rows, and a date is now."""
    if field.kind == "date":
        return time.strftime("%Y-%m-%d %H:%M", time.gmtime())
    if field.reading:
        return "some words" if field.reading == "text" else "A1"
    if field.kind == "category":
        return as_written(next(iter(field.categories), "A1"))
    features = encoder.features
    if (slot := features.fields.get(name, field).slot) is None:
        return 0
    median = float(features.rings.centre[slot] + features.offset[slot])
    return round(median) if abs(median) >= 1000 else float(f"{median:.3g}")


def _label(encoder: Encoder) -> object:
    if not encoder.regression:
        return _first(encoder.labels, "fraud")
    targets = [offset or 3.5 for offset in encoder.target_offsets]
    return targets if len(targets) > 1 else targets[0]


def _first(known: Labels, otherwise: str) -> object:
    return known.array().tolist()[0] if known.values else otherwise
