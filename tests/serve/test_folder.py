"""What a server's folder keeps. Run this module to write a folder of the present version."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest
from jbels.live.engine import Engine

import jbels
from jbels.serve import checkpointer, journal
from jbels.serve.folder import open_folder
from jbels.storage import checkpoint
from tests.live.feeds import same_states
from tests.serve.local import serving

HERE = Path(__file__).parent


def event(i):
    return {"id": f"T{i}", "features": {"amount": i % 5, "shop": "ab"[i % 2]}}


def fill(path):
    """Leave some of each kind of request in the checkpoint, and some in the journal."""
    for start, crash in (0, False), (12, True):
        with serving(path, crash=crash, max_waiting=50) as server:
            server.post("/predict", [*map(event, range(start, start + 12))])
            labels = [{"id": f"T{i}", "label": ["ok", "fraud"][i % 2]} for i in range(start + 6)]
            server.post("/label", labels)
            server.post("/learn", {"features": event(0)["features"], "label": "ok"})


def counts(server):
    report = server.get("/report").json()
    return report["rows"], report["labelled_rows"], report["waiting"]


@pytest.mark.parametrize("version", range(1, journal.VERSION + 1))
def test_a_folder_of_each_version_goes_on(tmp_path, version):
    with serving(shutil.copytree(HERE / f"version-{version}", tmp_path / "copy")) as server:
        assert counts(server) == (26, 20, 6)
        labels = [{"id": id, "label": "ok"} for id in ("T0", "T1", "T13", "T20")]
        assert [a["status"] for a in server.post("/label", labels).json()] == [200, 409, 409, 200]
        assert server.post("/predict", event(99)).json()["prediction"] == "fraud"


def test_a_crash_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "SAVE_AFTER_BYTES", 300)
    with serving(tmp_path, crash=True) as server:
        answers = [
            server.post("/predict", {"features": event(i)["features"]}).json() for i in range(15)
        ]
        server.post("/label", {"id": answers[0]["id"], "label": "ok"})
        model = server.checkpointer.service.model()
    with serving(tmp_path) as server:
        assert counts(server) == (15, 1, 14)
        assert server.post("/predict", event(0) | {"id": answers[-1]["id"]}).json() == answers[-1]
        assert same_states(server.checkpointer.service.model(), model)
    with contextlib.closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM calls").fetchone() == (0,)


def test_a_full_disk_gets_503_and_keeps_nothing(tmp_path):
    with serving(tmp_path, crash=True) as server:
        server.post("/predict", event(0))
        db = server.checkpointer.folder.journal._db
        db.execute("PRAGMA max_page_count = 1")
        response = server.post("/predict", [*map(event, range(1, 500))])
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "disk is full" in response.json()["error"]
        assert counts(server) == (1, 0, 1)
        db.execute("PRAGMA max_page_count = 10000")
        assert server.post("/predict", event(1)).status_code == 200
        assert server.get("/healthz").status_code == 200
    with serving(tmp_path) as server:
        assert counts(server) == (2, 0, 2)


def test_a_checkpoint_that_fails_leaves_the_journal_whole(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("no room")

    with monkeypatch.context() as patch, serving(tmp_path, crash=True) as server:
        patch.setattr(checkpointer, "SAVE_AFTER_BYTES", 1)
        patch.setattr(checkpoint, "save", fail)
        assert all(server.post("/predict", event(i)).is_success for i in range(5))
        assert "no room" in server.get("/").text
    with serving(tmp_path) as server:
        assert counts(server) == (5, 0, 5)


def test_a_fault_in_the_model_is_undone(tmp_path, monkeypatch):
    answer_events = Engine._answer_events

    def fail_at_three(engine):
        if engine.rows == 3:
            raise MemoryError
        answer_events(engine)

    monkeypatch.setattr(Engine, "_answer_events", fail_at_three)
    with serving(tmp_path, crash=True) as server:
        assert [server.post("/predict", event(i)).status_code for i in range(3)] == [200, 200, 503]
        assert counts(server) == (2, 0, 2)
    with serving(tmp_path) as server:
        assert counts(server) == (2, 0, 2)


def test_a_second_server_is_refused(tmp_path, command):
    with open_folder(tmp_path):
        assert "another server is using" in command("serve", tmp_path, "--port", 0)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "bls"], "--model bls differs"),
        (["--task", "regression"], "cannot change to 'regression'"),
        (["--seed", 4], "--seed differs"),
        (["--from", HERE / "version-1/checkpoint.npz"], "leave --from out"),
        (["--expire", "soon"], "expire must be a number or a duration"),
    ],
)
def test_options_for_another_model_are_refused(tmp_path, command, arguments, message):
    folder = shutil.copytree(HERE / "version-1", tmp_path / "copy")
    status, _, error = command("serve", folder, "--port", 0, *arguments)
    assert status == 2
    assert message in error


def test_folders_that_cannot_be_trusted_are_refused(tmp_path, command):
    folder = shutil.copytree(HERE / "version-1", tmp_path / "copy")
    jbels.save(folder / "checkpoint.npz", jbels.Online().model)
    with pytest.raises(ValueError, match="does not go on from the checkpoint"), serving(folder):
        pass
    with contextlib.closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "format version 99, which is newer" in command("serve", folder, "--port", 0)[2]
    (folder / "journal.sqlite").unlink()
    assert "has no journal.sqlite" in command("serve", folder, "--port", 0)[2]
    assert "is a file" in command("serve", folder / "checkpoint.npz", "--port", 0)[2]


if __name__ == "__main__":
    fill(folder := HERE / f"version-{journal.VERSION}")
    (folder / "lock").unlink(missing_ok=True)
