"""The host's records, such as an encoder, as JSON and named arrays. No code is ever loaded.

The names of these classes and of their fields are part of the checkpoint format.
"""

import dataclasses
from typing import Any

import numpy as np

from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.features import Features
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import Roles
from jbels.data.fingerprint import Fingerprint
from jbels.evaluation.arrivals import Timing
from jbels.evaluation.driver import Driver
from jbels.evaluation.feeder import Feeder, Log
from jbels.evaluation.history import History, Lags
from jbels.evaluation.metrics import Errors, Scores, Window
from jbels.evaluation.probabilities import Probabilities
from jbels.evaluation.run import Progress
from jbels.evaluation.tallies import ClassTally, MemberTally, RegressionTally
from jbels.storage.archive import Arrays
from jbels.storage.states import UnknownField

RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Encoder, Features, Field, Labels, Roles, Fingerprint, Driver, Timing),
        *(Progress, Log, ClassTally, RegressionTally, MemberTally, Errors, Scores, Window),
        *(Probabilities, Feeder, History, Lags),
    )
}


def pack(value: Any, name: str, arrays: Arrays) -> Any:
    """Return JSON in which every object has one key, which tells its kind."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        items = [pack(item, f"{name}/{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": {key: pack(item, f"{name}/{key}", arrays) for key, item in value.items()}}
    if RECORDS.get(kind := type(value).__name__) is type(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {kind: {key: pack(getattr(value, key), f"{name}/{key}", arrays) for key in names}}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"cannot save {value!r}: labels must be text, numbers or tuples of them")
    return value


def unpack(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "tuple":
        return tuple(unpack(content, arrays))
    items = {key: unpack(item, arrays) for key, item in content.items()}
    if kind == "dict":
        return items
    known = (
        {field.name for field in dataclasses.fields(RECORDS[kind])} if kind in RECORDS else set()
    )
    if unknown := items.keys() - known:
        raise UnknownField(f"{kind}.{min(unknown)}")
    return RECORDS[kind](**items)
