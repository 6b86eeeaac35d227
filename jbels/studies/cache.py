"""A sweep's store: finished runs, a JSON file each, named by all that the result depends on."""

import functools
import hashlib
import json
import os
from pathlib import Path

import jax

from jbels.evaluation.metrics import Figures
from jbels.storage.archive import replacing


class ResultCache:
    """`context` is what all its runs share. Without a folder it keeps nothing."""

    def __init__(self, folder: str | os.PathLike | None, context: list[object]) -> None:
        self.folder = None if folder is None else Path(folder)
        self.context = [*context, str(jax.numpy.result_type(float))]
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)

    def get(self, config: object, seed: int) -> Figures | None:
        try:
            return json.loads(self._path(config, seed).read_text()) if self.folder else None
        except (OSError, ValueError):
            return None

    def put(self, config: object, seed: int, figures: Figures) -> None:
        if self.folder and not figures["error"]:
            with replacing(self._path(config, seed)) as file:
                file.write(json.dumps(figures).encode())

    def _path(self, config: object, seed: int) -> Path:
        key = hashlib.sha256(repr([self.context, code_digest(), config, seed]).encode())
        return Path(self.folder or "", f"{key.hexdigest()[:32]}.json")


@functools.cache
def code_digest() -> str:
    """Identify this jbels by its source, since two commits may have one version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
