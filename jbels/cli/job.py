"""One command as several processes, which `--coordinator` joins into a `jax.distributed` job."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

import jax

from jbels.cli import options
from jbels.cli.settings import use_every_core
from jbels.cli.terminal import say
from jbels.parallel.hosts import ProcessLost, Share

NO_PIPE = "several processes cannot share a pipe: give each of them the same file"
# How long a process waits for the others to start.
JOIN_SECONDS = 300


@contextlib.contextmanager
def joined(given: options.Run | options.Sweep) -> Iterator[Share]:
    """Run a block in all processes. Only the first prints, unless there is an error."""
    if not is_asked_for(given):
        yield Share()
        return
    try:
        share = _join(given)
        with contextlib.ExitStack() as stack:
            if not share.leads:
                nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
                stack.enter_context(contextlib.redirect_stdout(nowhere))
                stack.enter_context(contextlib.redirect_stderr(nowhere))
            with share.together():
                yield share
    except ProcessLost as error:
        _end_alone(error)


def _end_alone(cause: object) -> None:
    say("error", cause)
    # At an ordinary exit JAX would wait minutes for the process that is gone.
    os._exit(2)


def is_asked_for(given: options.Hosts) -> bool:
    return any(vars(given)[name] is not None for name in options.Hosts.__annotations__)


def _join(given: options.Run | options.Sweep) -> Share:
    address, count, index = given.coordinator, given.processes, given.process_id
    if address is None or count is None or index is None:
        raise ValueError("--coordinator, --processes and --process-id go together")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"--coordinator takes HOST:PORT, not {address!r}")
    if index >= count:
        raise ValueError(f"--process-id counts from 0, so it must be below {count}")
    source = given.source
    is_stored = os.path.isfile(source) or os.path.isdir(source)
    if source == "-" or (os.path.exists(source) and not is_stored):
        raise ValueError(NO_PIPE)
    is_loopback = host in ("localhost", "127.0.0.1")
    if index == 0:
        _check_port(host if is_loopback else "", int(port))
    use_every_core()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # At its own deadline JAX would abort with a C++ trace, so this one comes first.
    cause = f"not all {count} processes joined the job at {address} within {JOIN_SECONDS} s"
    (deadline := threading.Timer(JOIN_SECONDS, _end_alone, [cause])).start()
    try:
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate",
            initialization_timeout=2 * JOIN_SECONDS + 60,
            coordinator_bind_address=address if is_loopback else None,
        )
    finally:
        deadline.cancel()
    # JAX has taken the signal for a notice of preemption, and would go on.
    signal.signal(signal.SIGTERM, on_sigterm)
    share = Share.of_this_process()
    # The first exchange connects the processes, which its library reports on standard output.
    with _without_standard_output():
        share.exchange(f"jbels {type(given).__name__.lower()}", None)
    return share


def _check_port(host: str, port: int) -> None:
    """JAX ends the process without a word of the cause if it cannot listen."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OSError(f"the coordinator cannot listen on port {port}: {cause}") from None


@contextlib.contextmanager
def _without_standard_output() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
