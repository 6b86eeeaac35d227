"""Run the application on Uvicorn, until a signal stops it."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator

import uvicorn
from starlette.types import ASGIApp

from jbels.live.rules import Rules
from jbels.serve.app import new_app
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.worker import Worker

# After a signal, requests that are still being sent or answered get so long.
DRAIN_SECONDS = 20
# While a checkpoint is packed or a program traced, a request gets the interpreter this soon.
SWITCH_SECONDS = 0.001
MAX_HEADER_BYTES = 65_536


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise OSError(f"cannot listen on {host}, port {port} (see --port): {error}") from None
    # Connections inherit this. Without it an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def new_server(app: ASGIApp) -> uvicorn.Server:
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_an_upgrade)
    return _Server(
        uvicorn.Config(
            app,
            # httptools has no bound on headers, and drops the body after `Upgrade: h2c`.
            http="h11",
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
    )


def serve(
    checkpointer: Checkpointer,
    rules: Rules,
    listener: socket.socket,
    token: str | None,
    announce: Callable[[], None],
) -> None:
    """Requests that come while the journal is replayed wait for that.

    Args:
        token: What every request needs. Without it, those that need one need the folder's.
    """
    worker = Worker(checkpointer)
    server = new_server(new_app(worker, token or checkpointer.folder.token(), bool(token)))

    def start() -> None:
        checkpointer.start(rules)
        # What has been imported and compiled lasts, and each search for cycles would cross it.
        gc.freeze()
        worker.ready = True
        announce()

    async def work() -> None:
        try:
            await worker.run(start)
        finally:
            server.should_exit = True

    async def main() -> None:
        working = asyncio.create_task(work())
        try:
            await server.serve([listener])
        finally:
            worker.stop()
        await working

    sys.setswitchinterval(SWITCH_SECONDS)
    asyncio.run(main())


def _is_not_about_an_upgrade(record: logging.LogRecord) -> bool:
    """Some clients offer HTTP/2 with every request, and go on without it."""
    return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again before the model is saved. A second one kills."""

        def stop(number: int, frame: object) -> None:
            self.should_exit = True
            signal.signal(number, signal.SIG_DFL)

        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, stop)
        yield
