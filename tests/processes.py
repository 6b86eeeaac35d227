"""Start the processes of a `jax.distributed` job on this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextlib.contextmanager
def started(*argument_lists):
    """Yield a Python process for each list, which prints to files.

    Each has as many devices as this one, since another number may round differently.
    """
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment["JAX_NUM_CPU_DEVICES"] = str(jax.local_device_count())
    options = {"env": environment, "cwd": Path(__file__).parents[1]}
    with contextlib.ExitStack() as stack:
        runs = []
        for own in argument_lists:
            out, errors = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            command = [sys.executable, *map(str, own)]
            run = stack.enter_context(
                subprocess.Popen(command, stdout=out, stderr=errors, **options)
            )
            stack.callback(run.kill)
            run.printed = out, errors
            runs.append(run)
        yield runs


def outcome(run):
    """Wait for a process, and return its status, output and errors."""
    status = run.wait(timeout=300)
    for file in run.printed:
        file.seek(0)
    return status, *(file.read() for file in run.printed)


def finished(*argument_lists):
    with started(*argument_lists) as runs:
        return [*map(outcome, runs)]
