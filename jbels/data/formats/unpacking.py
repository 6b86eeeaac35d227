"""The bytes of a file or a pipe, out of what it is packed in. Content decides, not the name."""

import contextlib
import io
import shutil
import tempfile
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO

import xopen

from jbels.data.formats.pieces import PIECE
from jbels.data.limits import Limits
from jbels.data.table import no_temporary_room

# So much is unpacked at a time. What a call had unpacked before it met damage is lost.
STEP = 2**14
MAX_LAYERS = 4
# Real tables seldom shrink this much. One that does is held to `Limits.max_unpacked_mb`.
MAX_RATIO = 100
ZIP = b"PK\x03\x04"
ENCRYPTED = 1
# What `zipfile` may lack. Windows uses Deflate64 for large files.
ZIP_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}


class Metered(io.RawIOBase):
    """Counts the bytes of a stream. It has no name, by which xopen would choose a format."""

    def __init__(self, stream: Any, packed: "Metered | None", limits: Limits) -> None:
        """`packed` is the file that the stream is unpacked from, if it is."""
        self.stream, self.packed, self.limits, self.count = stream, packed, limits, 0

    @property
    def swollen(self) -> bool:
        return self.packed is not None and self.count > MAX_RATIO * self.packed.count

    def readinto(self, buffer: Any) -> int:
        try:
            size = len(buffer)
            data = self.stream.read1(min(size, STEP)) if self.packed else self.stream.read(size)
        # Each of xopen's codecs has exceptions of its own.
        except Exception as error:
            if isinstance(error, ValueError):
                raise
            raise _damaged(error) from None
        buffer[: len(data)] = data
        self.count += len(data)
        if self.swollen:
            self.limits.enforce_unpacked(self.count)
        return len(data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.packed is None and self.stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.stream.seek(offset, whence) if self.seekable() else super().seek(offset, whence)


def _damaged(error: Exception) -> ValueError:
    return ValueError(f"it is damaged or cut short ({error})")


def unpack(file: BinaryIO, stack: contextlib.ExitStack, limits: Limits) -> io.BufferedReader:
    """Return the innermost stream. That is still a zip only if it is an office document."""
    if file.seekable():
        start = file.tell()
        _try_out(file, limits)
        file.seek(start)
    return _innermost(file, stack, limits)


def seekable(stream: io.BufferedReader, stack: contextlib.ExitStack) -> io.BufferedReader:
    if stream.seekable():
        return stream
    try:
        with contextlib.ExitStack() as until_copied:
            copy = until_copied.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stack.enter_context(until_copied.pop_all())
    except OSError as error:
        raise no_temporary_room(error.strerror) from None
    return copy  # type: ignore[return-value]


def _try_out(file: BinaryIO, limits: Limits) -> None:
    """Unpack the start, and go on while it swells, so that the limit is met before any learning."""
    with contextlib.ExitStack() as stack:
        stream = _innermost(file, stack, limits)
        if not isinstance(meter := stream.raw, Metered) or meter.packed is None:
            return
        # Damage is named when the rows before it have been read.
        with contextlib.suppress(ValueError):
            while stream.read(PIECE) and (meter.swollen or meter.packed.count < PIECE):
                pass
        if meter.swollen:
            limits.enforce_unpacked(meter.count)


def _innermost(file: BinaryIO, stack: contextlib.ExitStack, limits: Limits) -> io.BufferedReader:
    packed = Metered(file, None, limits)
    stream: io.BufferedReader = io.BufferedReader(packed)
    try:
        for _ in range(MAX_LAYERS):
            inner: object
            if stream.peek().startswith(ZIP):
                stream = seekable(stream, stack)
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if {"[Content_Types].xml", "mimetype"}.intersection(archive.namelist()):
                    stream.seek(0)
                    return stream
                inner = _open_only_member(archive)
            elif (inner := xopen.xopen(stream, "rb", threads=0)) is stream:
                return stream
            stream = io.BufferedReader(Metered(inner, packed, limits))
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        raise _damaged(error) from None
    raise ValueError(f"it is packed more than {MAX_LAYERS - 1} times over")


def _open_only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    clutter = ".", "readme", "license", "licence"
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePosixPath(name).name.lower().startswith(clutter)
    ]
    if len(names) != 1:
        raise ValueError(f"the zip must hold one data file, not {len(names)}: {names[:10]}")
    member = archive.getinfo(names[0])
    if member.flag_bits & ENCRYPTED:
        raise ValueError("the zip has a password; unpack it first")
    try:
        return archive.open(member)
    except NotImplementedError:
        method = ZIP_METHODS.get(member.compress_type, f"method {member.compress_type}")
        raise ValueError(
            f"the zip is compressed by {method}, which jbels does not read; unpack it first, "
            "or pipe it in with `unzip -p` or `7z x -so`"
        ) from None
