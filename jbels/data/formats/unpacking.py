"""The bytes of a file or a pipe, out of gzip, bzip2, xz or zip. Content decides, not the name."""

import bz2
import contextlib
import gzip
import lzma
import queue
import shutil
import tempfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO

PIECE = 2**20
# A pipe's bytes are handed on after this many seconds, however few they are.
FLUSH_SECONDS = 0.1
MAX_LAYERS = 4
COMPRESSIONS: dict[bytes, Callable] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


class Peeked:
    """A stream whose first bytes have been looked at, and can still be read."""

    def __init__(self, file: Any) -> None:
        self.file, self.head = file, b""
        self._read = getattr(file, "read1", file.read)
        while len(self.head) < 8 and b"\n" not in self.head and (more := self._read(4096)):
            self.head += more
        self._unread = self.head

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, without waiting for more than are there."""
        if not self._unread:
            return self._read(size)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def seekable_file(self, stack: contextlib.ExitStack) -> BinaryIO:
        if hasattr(self.file, "readall") and self.file.seekable():
            self.file.seek(0)
            return self.file
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self, copy)  # type: ignore[arg-type, type-var]
        copy.seek(0)
        return copy


@contextlib.contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ValueError(f"it is damaged or cut short ({error})") from None


def unpack(file: Any, stack: contextlib.ExitStack) -> Peeked:
    with naming_damage():
        for _ in range(MAX_LAYERS):
            stream = Peeked(file)
            head = (
                stream.head[:3] + b"9" + stream.head[4:]
                if stream.head[:3] == b"BZh"
                else stream.head
            )
            if head.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(stream.seekable_file(stack)))
                file = archive.open(_only_member(archive))
            elif openers := [
                open_ for magic, open_ in COMPRESSIONS.items() if head.startswith(magic)
            ]:
                file = openers[0](stream)
            else:
                return stream
    raise ValueError(f"it is packed more than {MAX_LAYERS - 1} times over")


def _only_member(archive: zipfile.ZipFile) -> str:
    names = archive.namelist()
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise ValueError("it is a spreadsheet or a document; export the sheet as CSV")
    clutter = ".", "readme", "license", "licence"
    names = [
        name
        for name in names
        if not name.endswith("/") and not PurePosixPath(name).name.lower().startswith(clutter)
    ]
    if len(names) != 1:
        raise ValueError(f"the zip must hold one data file, not {len(names)}: {names[:10]}")
    return names[0]


def pieces(stream: Peeked) -> Iterator[bytes]:
    """Yield a file's bytes in large pieces. Those before a damaged place still come."""
    parts: list[bytes] = []
    size = 0
    try:
        with naming_damage():
            while part := stream.read(PIECE - size):
                parts.append(part)
                size += len(part)
                if size >= PIECE:
                    yield b"".join(parts)
                    parts, size = [], 0
    except ValueError:
        yield b"".join(parts)
        raise
    yield b"".join(parts)


def live_pieces(stream: Peeked) -> Iterator[bytes]:
    """Yield what a pipe brings in each `FLUSH_SECONDS`, then an empty piece if that was little."""
    arrivals: queue.Queue[bytes | ValueError | None] = queue.Queue(maxsize=32)

    def listen() -> None:
        try:
            with naming_damage():
                while part := stream.read(PIECE // 16):
                    arrivals.put(part)
            arrivals.put(None)
        except ValueError as error:
            arrivals.put(error)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        piece, deadline = bytearray(), time.monotonic() + FLUSH_SECONDS
        with contextlib.suppress(queue.Empty):
            while len(piece) < PIECE and (left := deadline - time.monotonic()) > 0:
                part = arrivals.get(timeout=left)
                if not isinstance(part, bytes):
                    yield from filter(None, [bytes(piece)])
                    if part is None:
                        return
                    raise part
                piece += part
        yield bytes(piece)
        if 0 < len(piece) < PIECE:
            yield b""
