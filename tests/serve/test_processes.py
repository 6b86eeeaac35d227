"""Real servers: killed, stopped, and compared with the other ways to score a feed."""

import contextlib
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbels
from experiments import kills
from experiments.servers import Client, jbels_serve
from tests.live.feeds import feeds, play, runs

pytestmark = pytest.mark.slow
PAYMENTS = Path(__file__).parents[3] / "shared/tables/payments"
N_PAYMENTS = 3000


def test_an_offer_of_http2_a_long_header_and_a_bare_proxy(tmp_path):
    def status(head, body=b""):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            try:
                connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode() + body)
                return int(connection.recv(12)[-3:])
            except ConnectionError:
                return None

    body = b'{"features": {"amount": 1}}'
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk"
    with jbels_serve(tmp_path) as (process, port):
        head = f"POST /predict HTTP/1.1\r\n{offer}\r\nContent-Length: {len(body)}"
        assert status(head, body) == 200
        assert status("GET /report HTTP/1.1\r\nCookie: " + "x" * 1_000_000) in (400, None)
        assert status("GET /report HTTP/1.0\r\nConnection: close") == 401
        assert status("GET /report HTTP/1.0") == 200
        process.terminate()
        assert "upgrade" not in process.stderr.read()
        assert process.wait() == 0


def test_kills_and_a_full_disk_lose_nothing_and_repeat_nothing(tmp_path):
    moments = ["full"] * (sys.platform == "linux") + ["rebuild", "rollback"]
    assert kills.survive(tmp_path, moments)["corrections"] >= kills.N_CLIENTS


@pytest.mark.skipif(not PAYMENTS.is_dir(), reason="needs the payments table")
def test_four_ways_give_the_same_predictions_on_payments(tmp_path, command):
    # Events and labels take turns, so nearly each is a call. The first three days must do.
    files = tmp_path / "events.csv", PAYMENTS / "labels.csv.gz"
    pd.read_csv(PAYMENTS / "events.csv.gz", nrows=N_PAYMENTS).to_csv(files[0], index=False)
    table = pd.merge(*map(pd.read_csv, files), on="txn_id")
    table.to_csv(tmp_path / "joined.csv", index=False)

    def run(*source):
        roles = "--target", "fraud", "--time", "ts", "--label-time", "label_ts"
        assert command("run", *source, *roles, "--probabilities", "--predictions", out)[0] == 0
        return pd.read_csv(out)["proba_1"].to_numpy()

    out = tmp_path / "predictions.csv"
    joined = run(tmp_path / "joined.csv", "--ignore", "txn_id")
    np.testing.assert_array_equal(run(files[0], "--labels", files[1], "--id", "txn_id"), joined)

    steps = feeds(table, id="txn_id", target="fraud")
    live = [a.probabilities.get(1, 0) for a in play(jbels.Online(time="ts"), steps)]
    # Until both classes have come, only a file's first rows can tell that there are two.
    known = np.flatnonzero(table.ts > table.label_ts[table.fraud == 1].min())[0]
    np.testing.assert_allclose(live[known:], joined[known:], atol=1e-4)

    with (
        jbels_serve(tmp_path / "folder", "--time", "ts") as (_, port),
        contextlib.closing(Client(port)) as client,
    ):
        answers = [a for route, items in runs(steps) for a in client.json(route, items)]
    served = [a["probabilities"].get("1", 0) for a in answers if "prediction" in a]
    np.testing.assert_array_equal(served, live)
