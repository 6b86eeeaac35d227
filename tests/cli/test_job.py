"""`--coordinator`: several processes print and write what one does."""

import json
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest

from tests.configs import KALMAN_OPTIONS
from tests.processes import finished, free_port, outcome, started
from tests.streams import drifting

QUICK = *KALMAN_OPTIONS, "--json"
JOB = "--processes=2", "--process-id=0"


def job(*arguments):
    common = "-m", "jbels", *arguments, f"--coordinator=127.0.0.1:{free_port()}"
    return [[*common, "--processes=2", f"--process-id={i}"] for i in range(2)]


@pytest.fixture
def shops(file):
    """Its last line has no end, so a checkpoint also holds the run before that line."""
    xs, ys = drifting(9000)
    frame = pd.DataFrame(xs, columns=list("abcd")).assign(shop=np.arange(9000) % 5, y=ys)
    return file(frame.to_csv(index=False).rstrip())


@pytest.mark.slow
def test_a_fleet_goes_on_with_other_numbers_of_processes(command, shops, tmp_path):
    run = "run", shops, *QUICK, "--group=shop", "--delay=9", "--probabilities"
    expected = command(*run, "--predictions", tmp_path / "alone.csv")[1]
    run += "--predictions", tmp_path / "job.csv", "--checkpoint", tmp_path / "m.npz", "--resume"
    assert command(*run, "--limit=1000")[0] == 0
    (status, out, errors), other = finished(*job(*run, "--limit=9999", "--checkpoint-every=0"))
    assert (status, other[:2]) == (0, (0, "")), errors
    assert (tmp_path / "job.csv").read_text() == (tmp_path / "alone.csv").read_text()
    for printed in out, command(*run)[1]:
        assert json.loads(printed)["members"] == json.loads(expected)["members"]


@pytest.mark.slow
def test_a_signal_to_one_process_stops_all_after_a_save(command, file, tmp_path):
    """The first save comes before any row is learned, which leaves seconds for the signal."""
    path = file("x,shop,y\n" + "".join(f"{i % 7},{i % 3},{i % 2}\n" for i in range(300_000)))
    saved = tmp_path / "m.npz"
    with started(*job("run", path, "--json", "--group=shop", "--checkpoint", saved)) as runs:
        while not saved.exists() and all(run.poll() is None for run in runs):
            time.sleep(0.02)
        runs[1].send_signal(signal.SIGTERM)
        (status, out, errors), (other_status, *_) = map(outcome, runs)
    assert status == other_status == 128 + signal.SIGTERM, errors
    rows = json.loads(command("info", saved, "--json")[1])["rows"]
    assert rows == json.loads(out)["rows"] < 300_000


@pytest.mark.slow
def test_a_sweep_is_dealt_out_and_kept_in_one_store(command, shops, tmp_path):
    sweep = "sweep", shops, *QUICK, "--limit=500", "--grid=ridge=0.1,1,10"
    (status, out, errors), other = finished(*job(*sweep, "--store", tmp_path / "store"))
    assert (status, other[:2]) == (0, (0, "")), errors
    assert len([*(tmp_path / "store").iterdir()]) == 3
    expected = json.loads(command(*sweep, "--fresh")[1])["runs"]
    assert json.loads(out)["runs"] == [pytest.approx(run, abs=1e-4) for run in expected]


@pytest.mark.slow
def test_an_error_in_one_process_ends_all(shops):
    commands = job("run", shops, *QUICK, "--group=shop")
    commands[1][3] = shops.with_name("absent.csv")
    (status, out, errors), (other_status, _, cause) = finished(*commands)
    assert (status, other_status, out) == (2, 2, "")
    assert "process 1 failed" in errors
    assert all("absent.csv" in own for own in (errors, cause))


@pytest.mark.slow
def test_a_process_that_never_comes_is_named_in_one_line():
    """Each is in a job of its own: one lacks its coordinator, and the other its second process."""
    impatient = "from jbels.cli import job, main; job.JOIN_SECONDS = 3; main.main()"
    commands = [["-c", impatient, *job("sweep", "sea")[i][2:]] for i in range(2)]
    for status, _, errors in finished(*commands):
        assert (status, errors.count("\n")) == (2, 1), errors
        assert "not all 2 processes joined" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "sea", "--coordinator=127.0.0.1:1", *JOB], "only a fleet"),
        (["run", "-", "--group=a", "--coordinator=127.0.0.1:1", *JOB], "cannot share a pipe"),
        (["sweep", "sea", *JOB], "go together"),
        (["sweep", "sea", "--coordinator=127.0.0.1", *JOB], "HOST:PORT"),
        (["sweep", "sea", "--coordinator=127.0.0.1:1", *JOB, "--process-id=2"], "below 2"),
    ],
)
def test_what_cannot_be_spread_is_refused_before_connecting(
    command, arguments, message, monkeypatch
):
    monkeypatch.delattr("jax.distributed.initialize")
    status, _, errors = command(*arguments)
    assert (status, message in errors) == (2, True)


def test_a_port_that_is_taken_is_named(command, monkeypatch):
    monkeypatch.delattr("jax.distributed.initialize")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"--coordinator=127.0.0.1:{taken.getsockname()[1]}"
        status, _, errors = command("sweep", "sea", address, *JOB)
    assert (status, "cannot listen on port" in errors) == (2, True)
