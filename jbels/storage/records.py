"""The host's records, such as an encoder, as JSON and named arrays. No code is ever loaded."""

import dataclasses

import numpy as np

from jbels.core.pytree import Tree
from jbels.learners.kalman.heads import HeadFamily
from jbels.storage.archive import Arrays, Json
from jbels.storage.schema import RECORDS
from jbels.storage.schema.entry import Entry


class UnknownName(Exception):
    """The checkpoint is sound, but holds something that this program does not have."""


def pack(value: object, name: str, arrays: Arrays) -> Json:
    """Return JSON in which every object has one key, which tells its kind."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        items = [pack(item, f"{name}/{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": {key: pack(item, f"{name}/{key}", arrays) for key, item in value.items()}}
    if dataclasses.is_dataclass(value):
        for kind, entry in _entries().items():
            if entry.kind is type(value):
                fields = {
                    key: vars(value)[attribute] for key, attribute in entry.attributes.items()
                }
                return {kind: pack(fields, name, arrays)["dict"]}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"cannot save {value!r}: labels must be text, numbers or tuples of them")
    return value


def unpack(value: Json, arrays: Arrays, **unstored: object) -> Tree:
    """Build what `pack` was given. `unstored` are further attributes of the outermost record."""
    if not isinstance(value, dict):
        return [unpack(item, arrays) for item in value] if isinstance(value, list) else value
    [(kind, content)] = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "tuple":
        return tuple(unpack(content, arrays))
    items = {key: unpack(item, arrays) for key, item in content.items()}
    if kind == "dict":
        return items
    if (entry := RECORDS.get(kind) or _entries().get(kind)) is None:
        raise UnknownName(f"{kind!r} (if it is a head family of yours, import it)")
    if unknown := items.keys() - entry.attributes.keys():
        raise UnknownName(f"{kind}.{min(unknown)}")
    items = {
        key: default() if callable(default) else default for key, default in entry.absent.items()
    } | items
    return entry.kind(
        **{attribute: items[key] for key, attribute in entry.attributes.items()}, **unstored
    )


def _entries() -> dict[str, Entry]:
    """A head family that is not in the schema is stored under its own names."""
    return RECORDS | {
        kind.__name__: Entry(kind, " ".join(vars(kind)["__dataclass_fields__"]))
        for kind in HeadFamily.__subclasses__()
        if dataclasses.is_dataclass(kind)
    }
