"""Bring a checkpoint of an earlier format up to date. Each step knows only names on disk."""

from jbels.storage.archive import Arrays, Json
from jbels.storage.migrations.version_1 import from_version_1
from jbels.storage.migrations.version_2 import from_version_2

STEPS = {1: from_version_1, 2: from_version_2}


def to_current(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    for version, step in STEPS.items():
        if header["version"] <= version:
            header, arrays = step(header, arrays)
    return header, arrays
