"""`--retain`."""

import dataclasses
import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from experiments.servers import size_of
from jbels.serve import checkpointer, rebuild, retention
from jbels.serve.retention import Retain
from tests.serve.local import serving
from tests.serve.payments import events, is_same, labels, online, other, post, steps, trained


def test_the_limits_are_read_and_remembered(tmp_path):
    assert Retain().changed(["36h, 1.5gb"]) == Retain(36 * 3600, 1_500_000_000)
    for bad in "7", "0d", "5kB", "big":
        with pytest.raises(ValueError, match="--retain"):
            Retain().changed([bad])
    for given in ["1d"], ["1MB"], []:
        with serving(tmp_path, trained(), retain=given) as server:
            status = server.status()
    assert (status.retain_seconds, status.retain_bytes) == (86_400, 10**6)
    assert "may outgrow --retain 1MB" in status.retention_notice


@pytest.mark.slow
def test_the_folder_stays_within_its_size_while_labels_are_corrected(tmp_path, monkeypatch):
    monkeypatch.setattr("jbels.live.rules.MIN_REMEMBERED", 100)
    limit, sizes, n_rows = 4_000_000, [], 1000
    with serving(
        tmp_path, model := trained(ignore="card"), retain=["4MB"], max_waiting=100
    ) as server:
        for start in range(0, n_rows, 20):
            for route, items in steps(start, start + 20, wrong=range(0, n_rows, 300)):
                # Blanks make each event take as much of the journal as a hundred.
                body = json.dumps(items).ljust(limit * 5 // n_rows * 10)
                assert "error" not in server.post(f"/{route}", content=body).text
                sizes.append(size_of(tmp_path))
            if start % 300 == 40:
                post(server, [("label", labels([start - 40], replace=True))])
                assert server.rebuilt().rebuild_fault is None
        refused = server.post("/label", labels([n_rows - 139], other, replace=True)[0])
        assert (refused.status_code, "older than" in refused.json()["error"]) == (409, True)
        assert server.status().retention_notice is None
        assert is_same(server.model(), online(steps(0, n_rows), model, max_waiting=100).model)
    assert limit / 2 < max(sizes) <= limit


def test_what_is_too_old_goes_unless_a_correction_needs_it(tmp_path, monkeypatch):
    def versions():
        server.on_its_thread(server.checkpointer._tidy_all)
        return [snapshot.version for snapshot in server.status().snapshots]

    with serving(tmp_path, trained()) as server:
        server.checkpointer.maintain = lambda: None
        for start in 0, 80:
            post(server, steps(start, start + 80, wrong=[1]))
            server.take_snapshot()
            server.on_its_thread(server.checkpointer._save_now)
        post(server, [("label", labels([1], replace=True))])
        now = time.time()
        monkeypatch.setattr(retention, "time", SimpleNamespace(time=lambda: now + 8 * 86_400))
        assert versions() == [0, 6, 14]
        assert server.post("/label", labels([2], other, replace=True)[0]).status_code == 409
        del server.checkpointer.maintain
        server.rebuilt()
        assert is_same(server.model(), online(steps(0, 160)).model)
    with serving(tmp_path) as server:
        assert versions() == [server.status().version]
        assert not server.checkpointer.folder.journal.span
        assert server.post("/predict", events([159])).json()[0]["version"] is None


def test_requests_give_way_to_a_rebuild_that_keeps_the_folder_full(tmp_path, monkeypatch):
    def held_up(*arguments):
        may_go_on.wait()
        run(*arguments)

    run, may_go_on, pauses = rebuild.rebuild, threading.Event(), []
    monkeypatch.setattr(rebuild, "rebuild", held_up)
    clock = SimpleNamespace(**vars(time) | {"sleep": pauses.append})
    monkeypatch.setattr(checkpointer, "time", clock)
    with serving(tmp_path, trained(ignore="card"), retain=["4MB"]) as server:
        try:
            post(server, [*steps(0, 60), ("label", labels([1], other, replace=True))])
            assert not pauses
            for i in range(60, 68):
                server.post("/predict", content=json.dumps(events([i])).ljust(300_000))
            assert server.status().snapshots[0].version == 0 and max(pauses) > 0
        finally:
            may_go_on.set()
        assert server.rebuilt().corrections == 1
    assert size_of(tmp_path) < 4_000_000


def test_snapshots_stay_while_the_journal_cannot_be_trimmed(tmp_path):
    with serving(tmp_path, trained(ignore="card"), retain=["4MB"], crash=True) as server:
        server.checkpointer.maintain = lambda: None
        for i in range(3):
            server.post("/predict", content=json.dumps(events([i])).ljust(900_000))
            server.take_snapshot()
        # The checkpoint is still that of version 0.
        for _ in range(3):
            server.on_its_thread(server.checkpointer._tidy_all)
        assert [snapshot.version for snapshot in server.status().snapshots] == [1, 2, 3]


def test_more_of_the_recent_snapshots_are_kept(tmp_path):
    with serving(tmp_path, trained()) as server:
        thinning, [first] = (
            server.checkpointer._retention,
            server.checkpointer.folder.snapshots.all(),
        )
    dated = [first]
    for step in range(1, 2001):
        dated.append(dataclasses.replace(first, version=step, time=first.time + 300 * step))
        if len(dated) > retention.MAX_SNAPSHOTS:
            dated.remove(thinning._most_spare(dated, []))
    gaps = np.diff([snapshot.version for snapshot in dated])
    assert gaps.max() < 2000 / 7 and gaps[-4:].mean() < gaps[:4].mean() / 3
