"""One `.npz` file of named arrays and a JSON header, written whole or not at all."""

import contextlib
import glob
import itertools
import json
import math
import os
import sys
import time
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jbels.parallel.hosts import JobFailed

FORMAT = "jbels"
VERSION = 3
Arrays = dict[str, NDArray]
# The header or a part of it. What is wrong in one shows as an error inside `naming_damage`.
Json: TypeAlias = Any
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError),
    *(ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError),
)
# Takes the header and an array's name. Returns which of its rows to read, or `None` to skip it.
Selection = Callable[[Json, str], slice | None]
EVERY_ROW = slice(None)
# On Windows, a file that is open elsewhere is tried again after these pauses.
RETRY_SECONDS = 0.01, 0.05, 0.2, 0.5, 1, 2, 4


class InPieces(NamedTuple):
    """An array that is never held whole: its runs of rows are made as they are written."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Iterable[NDArray]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path` once it is safely on disk."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is not a regular file")
        with draft.open("wb") as file:
            yield file
            file.flush()
            _sync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        _replace(draft, path)
    except JobFailed:
        # It must keep its type, or it would be sent to processes that no longer listen.
        raise
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def sync_folder(path: Path) -> None:
    """Put the names of a folder's files on disk. Windows cannot open a folder for that."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There `fsync` leaves the data in the drive's cache. Network drives have nothing better.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while a reader, such as a backup or a virus scanner, has either file open."""
    for seconds in RETRY_SECONDS if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(seconds)
    os.replace(draft, path)


@contextlib.contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """Keep other processes that ask for it from writing a file. A lock dies with its process."""
    import filelock

    real = Path(os.path.realpath(path))
    lock = filelock.FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(
            f"another run is writing {path}; wait for it, or name another file"
        ) from None
    try:
        yield
    finally:
        # On Windows the release deletes it.
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def remove_drafts(path: Path) -> None:
    """Delete what writers that were killed left beside a file."""
    path = Path(os.path.realpath(path))
    for draft in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.tmp"):
        draft.unlink(missing_ok=True)


def write(path: Path, header: Json, arrays: Arrays, more: Iterable[InPieces] = ()) -> None:
    """Write what `np.savez` would."""
    named = members(header, arrays).items()
    whole = (InPieces(name, array.shape, array.dtype, [array]) for name, array in named)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, shape, dtype, pieces in itertools.chain(whole, more):
            about = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, about | {"shape": shape})
                for piece in pieces:
                    member.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)


def members(header: Json, arrays: Arrays) -> Json:
    """Return what `np.savez` is given."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header})
    named: Json = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    if pickled := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise ValueError(f"cannot save {pickled[0]}, which holds Python objects")
    return named


def read(path: Path, select: Selection = lambda *_: EVERY_ROW) -> tuple[Json, Arrays]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; a server's model is in {path / 'checkpoint.npz'}")
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a jbels checkpoint, or its beginning is damaged")
        with naming_damage(path), zipfile.ZipFile(file) as archive:
            # Reading a member to its end is what checks its CRC.
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"{broken} has the wrong checksum")
            file.seek(0)
            stored = np.load(file, allow_pickle=False)
            header = json.loads(stored["header"].tobytes()) if "header" in stored else {}
            ours = header.get("format") == FORMAT
            newer, arrays = ours and header["version"] > VERSION, {}
            for name in stored if ours and not newer else ():
                if name != "header" and (rows := select(header, name)):
                    is_whole = rows == EVERY_ROW
                    arrays[name] = stored[name] if is_whole else _read_rows(archive, name, rows)
    if not ours:
        raise ValueError(f"{path} is not a jbels checkpoint")
    if newer:
        raise ValueError(
            f"{path} has format version {header['version']}, which is newer than the {VERSION} "
            "that this jbels reads; upgrade jbels"
        )
    return header, arrays


def _read_rows(archive: zipfile.ZipFile, name: str, rows: slice) -> NDArray:
    """Read some rows of an array, and never hold the others."""
    with archive.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
            if not by_column and not dtype.hasobject:
                wanted, size = range(shape[0])[rows], math.prod(shape[1:]) * dtype.itemsize
                content = bytearray()
                for row in range(shape[0]):
                    data = member.read(size)
                    content += data if row in wanted else b""
                return np.frombuffer(content, dtype).reshape(len(wanted), *shape[1:])
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)[rows].copy()


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from None
