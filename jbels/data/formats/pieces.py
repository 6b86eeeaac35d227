"""Cut a stream of bytes into pieces: large ones for a file, and timely ones for a pipe."""

import contextlib
import io
import queue
import threading
import time
from collections.abc import Iterator

PIECE = 2**20
# A pipe's bytes are handed on after this many seconds, however few they are.
FLUSH_SECONDS = 0.1


def of_file(stream: io.BufferedReader) -> Iterator[bytes]:
    """The bytes before any damage still come."""
    piece = bytearray()
    try:
        while part := stream.read1(PIECE):
            piece += part
            if len(piece) >= PIECE:
                yield bytes(piece)
                piece.clear()
    except ValueError:
        yield bytes(piece)
        raise
    yield bytes(piece)


def of_pipe(stream: io.BufferedReader) -> Iterator[bytes]:
    """Yield what a pipe brings in each `FLUSH_SECONDS`, then an empty piece if that was little."""
    arrivals: queue.Queue[bytes | ValueError | None] = queue.Queue(maxsize=32)

    def listen() -> None:
        try:
            while part := stream.read1(PIECE // 16):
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
