"""Which files a folder or a glob stands for, and in what order."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from urllib.parse import unquote

from jbels.data import named

PACKING = re.compile(r"(\.(gz|bz2|xz|zst|zip))+$", re.IGNORECASE)
FORMAT = re.compile(
    r"\.(csv|tsv|txt|parquet|pq|arrows?|feather|ipc|jsonl?|ndjson|arff|libsvm|xlsx)$", re.IGNORECASE
)
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What is hidden, is still being written, or lies beside the data.
CLUTTER = re.compile(
    r"[._~#].*|.*~|(readme|licen[cs]e|manifest|\w+sums)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(te?mp|part|partial|filepart|crdownload|inprogress|_copying_|swp|bak|orig|lock|done"
    r"|crc|md5|sha\d+|md|npz|png|svg|pdf|drifts\.json)",
    re.IGNORECASE,
)


def is_many(source: str) -> bool:
    """Tell whether a source is a folder or a glob. A file's own name may look like a glob."""
    if os.path.isdir(source):
        return source not in named.GENERATED and source not in named.DATA_SETS
    return _is_glob(source) and not os.path.exists(source)


def files_of(source: str) -> list[str]:
    """Return the data files in the order of their names, with those of subfolders.

    Of a file and its compressed copy, which may be unfinished, only the first is there.
    """
    found = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    paths = {os.path.normpath(path) for top in found for path in _walk(top)}
    unpacked: dict[str, str] = {}
    for path in sorted((path for path in paths if not _is_clutter(path, source)), key=order):
        unpacked.setdefault(PACKING.sub("", path), path)
    return [*unpacked.values()]


def would_hold(source: str, path: Path) -> bool:
    """Tell whether a file that is yet to be written would be among those of a source."""
    top, name = os.path.realpath(_top(source)), os.path.realpath(path)
    if not PurePath(name).is_relative_to(top):
        return False
    parts = PurePath(name).relative_to(top).parts
    pattern = PurePath(source).parts[len(PurePath(_top(source)).parts) :]
    if "**" in pattern:
        fits = fnmatch.fnmatch(parts[-1], pattern[-1])
    else:
        fits = len(parts) >= len(pattern) and all(map(fnmatch.fnmatch, parts, pattern))
    return fits and not _is_clutter(os.path.join(_top(source), *parts), source)


def partitions(path: str, source: str) -> dict[str, str | None]:
    """Return the columns that a file's subfolders stand for, as Hive, Spark and pandas write them.

    >>> partitions("logs/shop=New%20York/0.parquet", "logs/*/*")
    {'shop': 'New York'}
    """
    folders = PurePath(os.path.relpath(path, _top(source))).parts[:-1]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    return {name: None if value == NO_PARTITION else value for name, value in pairs}


def order(path: str) -> tuple[list[list[str | int]], str]:
    """Return a key for sorting, by which numbers count by their size.

    >>> sorted(["day-10.csv", "Day-3.csv", "day-2.csv.gz"], key=order)
    ['day-2.csv.gz', 'Day-3.csv', 'day-10.csv']
    """
    parts = (re.split(r"([0-9]+)", part.casefold()) for part in PurePath(stem(path)).parts)
    return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts], path


def stem(path: str) -> str:
    """Return the whole path, without the endings that tell a format or a compression."""
    return FORMAT.sub("", PACKING.sub("", os.path.abspath(path)))


def _is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _top(source: str) -> str:
    """Return the folder below which all files of a source lie."""
    fixed = itertools.takewhile(lambda part: not _is_glob(part), PurePath(source).parts)
    return source if os.path.exists(source) else str(PurePath(*fixed))


def _is_clutter(path: str, source: str) -> bool:
    """A glob such as `*.bak` asks for what would else be left out."""
    *folders, name = PurePath(os.path.relpath(path, _top(source))).parts
    asked = not os.path.exists(source) and CLUTTER.fullmatch(os.path.basename(source))
    return any(map(CLUTTER.fullmatch, folders)) or bool(CLUTTER.fullmatch(name) and not asked)


def _walk(top: str) -> Iterator[str]:
    """A folder that cannot be listed is an error, since its rows would be missed."""
    if not os.path.isdir(top):
        yield top
        return
    try:
        names = os.listdir(top)
    except OSError as error:
        raise ValueError(f"cannot read {top}: {error.strerror}") from None
    for name in names:
        path = os.path.join(top, name)
        if not os.path.isdir(path) or not (CLUTTER.fullmatch(name) or _leads_back(path)):
            yield from _walk(path)


def _leads_back(path: str) -> bool:
    """Tell whether a folder is a link to one that holds it."""
    real = os.path.realpath(path)
    return any(
        os.path.realpath(parent) == real for parent in PurePath(os.path.abspath(path)).parents
    )
