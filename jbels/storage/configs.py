"""A config and its parts as JSON. A part is stored by its class's name, and no code is loaded."""

import dataclasses

import jax
import numpy as np

from jbels.core.parts import KINDS, parts_of, spell, stored_name
from jbels.core.pytree import Tree
from jbels.storage.archive import Json
from jbels.storage.records import UnknownName
from jbels.storage.schema import ENTRIES


def pack(config: Tree) -> Json:
    """Return the fields as `config`, for people too, and each part in full under `parts`."""
    parts = parts_of(config)
    return {
        "config": {k: spell(v) if k in parts else plain(v) for k, v in vars(config).items()},
        "parts": {k: {"kind": stored_name(type(v)), **pack(v)} for k, v in parts.items()},
    }


def unpack(kind: type, description: Json) -> Tree:
    """Build a config whose traced numbers are those for a file that lacks them.

    The file's own come from its arrays, which hold one for each member of a batch.
    """
    fields, given = {field.name: field for field in dataclasses.fields(kind)}, description["config"]
    if unknown := given.keys() - fields.keys():
        raise UnknownName(f"the field {min(unknown)!r}")
    # Only the fields of a user's class, which has no schema, fall back on their defaults.
    values = {k: f.default for k, f in fields.items() if f.default is not dataclasses.MISSING}
    for base in reversed(kind.__mro__):
        values |= ENTRIES[base].absent if base in ENTRIES else {}
    for name, value in given.items():
        if fields[name].metadata.get("static") or not isinstance(values.get(name), float):
            values[name] = hashable(value)
    for name, part in description.get("parts", {}).items():
        if not dataclasses.is_dataclass(KINDS.get(part["kind"])):
            raise UnknownName(f"the part {part['kind']!r} (if it is yours, import it)")
        values[name] = unpack(KINDS[part["kind"]], part)
    return kind(**values)


def plain(value: object) -> Json:
    return value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value


def hashable(value: Json) -> object:
    """JSON has made lists of a static field's tuples."""
    return tuple(map(hashable, value)) if isinstance(value, list) else value
