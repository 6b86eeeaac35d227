"""Several devices and processes give the results of one."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.studies.on_devices import results


def launch(*argument_lists):
    """Run processes side by side, and return what each found."""
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    command = [sys.executable, "-m", "tests.studies.on_devices"]
    runs = [
        subprocess.Popen([*command, *map(str, own)], env=environment, **options)
        for own in argument_lists
    ]
    try:
        outputs = [run.communicate(timeout=300)[0] for run in runs]
    finally:
        for run in runs:
            run.kill()
    return [json.loads(re.search("^result (.*)", output, re.M)[1]) for output in outputs]


@pytest.fixture(scope="module")
def expected():
    return results()


@pytest.mark.slow
def test_four_devices(expected):
    assert launch([4]) == [[4, expected]]


@pytest.mark.slow
def test_two_processes(expected):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    assert launch([1, port, 0], [1, port, 1]) == [[2, expected]] * 2
