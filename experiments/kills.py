"""Kill `jbels serve` and `jbels rollback` under load, and see that nothing answered is lost.

Eight clients post events and labels on loopback, and correct the labels that they got wrong. In the
end the model must equal one that was given the same requests with the right labels, and was never
killed. The kills take turns at these moments:

    answer    soon after the server has begun to answer
    rebuild   while a rebuild writes its snapshots or its model, or the server takes that over
    trim      just after the oldest snapshot has gone
    full      after a limit on the size of its files has made every write fail for a second (Linux)
    rollback  while `jbels rollback` is at work. One that was done all the same is undone
"""

import argparse
import contextlib
import http.client
import json
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

import jbels
from experiments.servers import Client, jbels_serve
from jbels.serve.journal import Journal

MOMENTS = "answer", "rebuild", "trim", "full", "rollback"
N_CLIENTS, WRONG_SHARE, PAUSE_SECONDS = 8, 0.02, 0.05
# Blanks make requests long, so that the journal is trimmed often.
RETAIN, BODY_BYTES = "16MB", 8000
# The journal is trimmed, so the order of all requests is copied to a table apart.
KEEP_HISTORY = """
CREATE TABLE history (position INTEGER PRIMARY KEY, kind TEXT, body TEXT);
CREATE TRIGGER keep AFTER INSERT ON calls
BEGIN REPLACE INTO history VALUES (new.position, new.kind, rtrim(new.body)); END;
"""


class Load:
    """Clients that repeat each request until it is answered.

    Attributes:
        labels: For each id, the last label that was answered with 200.
    """

    def __init__(self) -> None:
        self.port, self.serving, self.done = 0, threading.Event(), threading.Event()
        self.answers: dict[str, dict] = {}
        self.labels: dict[str, str] = {}

    def post(self, route: str, item: dict) -> dict:
        while self.serving.wait(600) and self.port:
            time.sleep(PAUSE_SECONDS)
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(Client(self.port)) as client,
            ):
                status, body = client.request(route, json.dumps(item).encode().ljust(BODY_BYTES))
                if status == 200 or b"older than what is retained" in body:
                    return json.loads(body)
                if status != 503:
                    raise RuntimeError(f"/{route} answered {body!r}")
        raise TimeoutError

    def client(self, number: int) -> None:
        rng, i = random.Random(number), 0
        while not self.done.is_set():
            id, amount, i = f"{number}-{i}", rng.random(), i + 1
            event = {"id": id, "features": {"amount": amount, "shop": rng.choice("abc")}}
            self.answers[id] = self.post("predict", event)
            right, wrong = ("fraud", "ok") if amount > 0.7 else ("ok", "fraud")
            self.labels[id] = wrong if i == 3 or rng.random() < WRONG_SHARE else right
            self.post("label", {"id": id, "label": self.labels[id]})
            if self.labels[id] == wrong:
                answer = self.post("label", {"id": id, "label": right, "replace": True})
                self.labels[id] = right if answer["status"] == 200 else wrong


def survive(folder: Path, moments: Sequence[str]) -> dict[str, int]:
    """Kill once at each moment, raise if anything is lost, and return some counts."""
    load, rng = Load(), random.Random(0)
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        clients = [pool.submit(load.client, number) for number in range(N_CLIENTS)]
        try:
            for index, moment in enumerate(moments):
                if moment == "rollback":
                    _kill_a_rollback(folder, rng)
                    continue
                with jbels_serve(folder, "--retain", RETAIN) as (process, load.port):
                    if not index:
                        with contextlib.closing(sqlite3.connect(folder / "journal.sqlite")) as db:
                            db.executescript(KEEP_HISTORY)
                    load.serving.set()
                    _wait_for(moment, folder, load, process, rng)
                    load.serving.clear()
            with jbels_serve(folder) as (process, load.port):
                load.done.set()
                load.serving.set()
                for client in clients:
                    client.result()
                with contextlib.closing(Client(load.port)) as reader:
                    _until(lambda: not reader.json("report")["pending_corrections"], 0.3)
                    report = reader.json("report")
                process.terminate()
                assert process.wait(200) == 0
        finally:
            load.done.set()
            load.port = 0
            load.serving.set()
    assert report["rows"] == report["labelled_rows"] == len(load.answers)
    first_retained = _check(folder, load)
    counts = {"kills": len(moments), "events": report["rows"], "corrections": report["corrections"]}
    return counts | {"requests": report["version"], "trimmed requests": first_retained - 1}


def _wait_for(
    moment: str, folder: Path, load: Load, process: subprocess.Popen, rng: random.Random
) -> None:
    n_before = len(load.answers)
    _until(lambda: len(load.answers) > n_before + 3 * N_CLIENTS)
    if moment == "rebuild":
        _until(lambda: any(folder.glob("*draft*")))
    elif moment == "trim":
        oldest = min(folder.glob("snapshots/*.npz"), key=lambda p: int(p.stem.partition("-")[0]))
        _until(lambda: not oldest.exists())
    elif moment == "full":
        time.sleep(rng.uniform(0, 4))
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (rng.randrange(300_000), limits[1]))
        time.sleep(1)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
    time.sleep(rng.uniform(0, 0.6) ** 2)
    assert process.poll() is None


def _kill_a_rollback(folder: Path, rng: random.Random) -> None:
    with contextlib.closing(Journal(folder)) as journal:
        last, command = journal.span[-1], [sys.executable, "-m", "jbels", "rollback", str(folder)]
    with subprocess.Popen([*command, "--to", str(last - 20)], stdout=subprocess.DEVNULL) as process:
        _until(lambda: any(folder.glob("*draft*")) or process.poll() is not None)
        time.sleep(rng.uniform(0, 0.2) ** 2)
        assert not process.poll()
        process.kill()
    with contextlib.closing(Journal(folder)) as journal:
        is_done = journal.span[-1] > last
    if is_done:
        subprocess.run([*command, "--to", str(last)], stdout=subprocess.DEVNULL, check=True)


def _check(folder: Path, load: Load) -> int:
    """Return the first position that is retained."""
    with contextlib.closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        history = db.execute("SELECT kind, body FROM history ORDER BY position").fetchall()
    unbroken = jbels.Online()
    for kind, item in ((kind, json.loads(body)) for kind, body in history):
        if kind == "predict":
            unbroken.predict(item["features"], item["id"])
        elif kind == "label":
            unbroken.label(item["id"], load.labels[item["id"]])
    states = jbels.load_model(folder / "checkpoint.npz").state, unbroken.model.state
    assert all(map(np.array_equal, *map(jax.tree.leaves, states)))
    with contextlib.closing(Journal(folder)) as journal:
        recorded = [o for o in journal.outcomes() if o.kind == "event"]
        assert recorded and all(load.answers[o.id or ""] == o.value for o in recorded)
        return journal.span.start


def _until(condition: Callable[[], object], seconds: float = 0.004) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(seconds)


if __name__ == "__main__":
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("--kills", type=int, default=50)
    moments = [MOMENTS[i % len(MOMENTS)] for i in range(options.parse_args().kills)]
    with tempfile.TemporaryDirectory() as name:
        print("Nothing was lost:", survive(Path(name), moments))
