"""Check the files that a command is to write before it starts, so that nothing is lost."""

import contextlib
import os
import zipfile
from pathlib import Path

from jbels.data import listing, named

STANDARD_OUTPUT = Path("-")


def check_outputs(source: str, outputs: dict[str, Path | None], model: Path | None) -> None:
    """`outputs` are by option, and `model` is a checkpoint that is only read."""
    data = Path(source)
    if source in named.DATA_SETS and not data.is_file():
        data = named.find(source) or data
    taken = {"the input": Path("/dev/stdin") if source == "-" else data}
    for option, path in outputs.items():
        if path is None or (path == STANDARD_OUTPUT and option == "--predictions"):
            continue
        if listing.is_many(source) and listing.would_hold(source, path):
            raise ValueError(
                f"{option} would put {path} among the input's files; write it elsewhere"
            )
        for owner, other in taken.items():
            if _same(path, other):
                raise ValueError(f"{option} would overwrite {owner}, {path}")
        if option != "--checkpoint" and ((model and _same(path, model)) or _is_checkpoint(path)):
            raise ValueError(f"{option} would overwrite the checkpoint {path}")
        _check_writable(option, path)
        taken[f"the file of {option}"] = path


def _same(a: Path, b: Path) -> bool:
    if a.exists() and b.exists():
        return a.is_file() and a.samefile(b)
    return os.path.realpath(a) == os.path.realpath(b)


def _is_checkpoint(path: Path) -> bool:
    if path.is_file():
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    return False


def _check_writable(option: str, path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{option} needs a file, and {path} is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: permission denied")
