"""What a server's folder keeps. Run this module to write a folder of the present version."""

import contextlib
import functools
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import jbels
from jbels.engine import engine, waiting
from jbels.serve import checkpointer, journal
from jbels.serve.folder import open_folder
from jbels.storage import checkpoint
from tests.live import feeds
from tests.live.feeds import play, same_states
from tests.serve.local import serving
from tests.serve.payments import SMALL

HERE = Path(__file__).parent
DEFAULT_LABEL = {"expire": 150, "default_label": "ok"}


def event(i):
    return {"id": f"T{i}", "features": {"amount": i % 5, "shop": "ab"[i % 2]}}


def fill(path):
    """Leave some of each kind of request in the checkpoint, and some in the journal."""
    for start, crash in (0, False), (12, True):
        with serving(path, feeds.SMALL, crash=crash, max_waiting=50) as server:
            server.post("/predict", [*map(event, range(start, start + 12))])
            labels = [{"id": f"T{i}", "label": ["ok", "fraud"][i % 2]} for i in range(start + 6)]
            server.post("/label", labels)
            server.post("/learn", {"features": event(0)["features"], "label": "ok"})


@functools.cache
def trained():
    table = {"amount": [i % 5 + 0.5 for i in range(40)], "shop": [*"ab"] * 20}
    return jbels.evaluate(SMALL, table | {"label": ["ok", "fraud"] * 20}).model


def save_now(server):
    def save():
        server.checkpointer._finish_saving(wait=True)
        server.checkpointer._save_now()

    server.on_its_thread(save)


def fail_once(monkeypatch):
    """Let the model fail after it has taken its next events."""

    def fail(self):
        monkeypatch.setattr(engine.Engine, "flush", flush)
        raise MemoryError

    flush = engine.Engine.flush
    monkeypatch.setattr(engine.Engine, "flush", fail)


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


def test_a_killed_server_of_version_1_keeps_its_new_class_and_column(tmp_path):
    """Its checkpoint has T0 to T5. Only its write-ahead log has T6, T7 and two labels."""
    folder = shutil.copytree(HERE / "version-1-killed", tmp_path / "copy")
    for n_waiting in 5, 4:
        with serving(folder, crash=True) as server:
            assert server.checkpointer.folder.journal.version == 2
            assert counts(server) == (8, 8 - n_waiting, n_waiting)
            assert server.get("/report").json()["labels"] == ["fraud", "ok", "refund"]
            assert "device" in server.checkpointer.service.engine.runner.encoder.features.fields
            first = server.post("/predict", event(7)).json()["probabilities"]
            assert first == pytest.approx({"fraud": 0.970592, "ok": 0.029408}, abs=1e-4)
            labels = [{"id": "T3", "label": "typo"}, {"id": "T2", "label": "ok"}]
            assert [a["status"] for a in server.post("/label", labels).json()] == [422, 200]


def test_a_replay_goes_by_the_rules_under_which_requests_were_answered(tmp_path):
    with serving(tmp_path, trained(), crash=True, new_classes=True, new_columns=True) as server:
        server.post("/learn", {"features": {"amount": 1, "device": "phone"}, "label": "refund"})
    with open_folder(tmp_path) as folder:
        stricter = checkpointer.Checkpointer(folder, service := folder.load())
        stricter.start(service.state.rules.changed(new_classes=False, new_columns=False))
    with serving(tmp_path) as server:
        assert counts(server) == (1, 1, 0)
        assert server.get("/report").json()["labels"] == ["fraud", "ok", "refund"]
        assert "device" in server.checkpointer.service.engine.runner.encoder.features.fields
        assert server.post("/learn", event(1) | {"label": "other"}).status_code == 422


def test_a_replay_fixes_the_classes_at_the_same_label(tmp_path, monkeypatch):
    def learn(numbers, label=None):
        items = [event(i) | {"label": label or ["ok", "fraud"][i % 2]} for i in numbers]
        return [answer["status"] for answer in server.post("/learn", items).json()]

    with serving(tmp_path, SMALL) as server:
        learn(range(990))
    monkeypatch.setattr(checkpointer, "SAVE_AFTER_WORK_SECONDS", 1e9)
    with serving(tmp_path, crash=True) as server:
        statuses = learn(range(990, 999)) + learn([999], "last") + learn([1000], "late")
        assert statuses == [200] * 10 + [422]
        model = server.checkpointer.service.model()
    with serving(tmp_path) as server:
        assert server.get("/report").json()["labels"] == ["fraud", "ok", "last"]
        assert same_states(server.checkpointer.service.model(), model)


@pytest.mark.parametrize(
    ("ending", "options"),
    [("crash", {}), ("fault", {}), ("crash", DEFAULT_LABEL), ("stop", DEFAULT_LABEL)],
)
def test_rows_that_wait_on_disk_survive(tmp_path, monkeypatch, ending, options):
    """Each round adds rows to the file and takes others out, before and after a checkpoint."""
    unbroken, order = jbels.Online(trained(), **options), []
    monkeypatch.setattr(waiting, "MAX_IN_MEMORY", 10)
    monkeypatch.setattr(engine, "SPILL_EVERY", 8)
    for start in range(0, 240, 80):
        with serving(tmp_path, trained(), crash=ending != "stop", **options) as server:
            for first in start, start + 40:
                events = [*map(event, range(first, first + 40))]
                order += [("predict", e) for e in events]
                assert "error" not in server.post("/predict", events).text
                ids = range(max(first - 31, 0), first + 9, 4)
                labels = [{"id": f"T{i}", "label": ["ok", "fraud"][i % 3 == 0]} for i in ids]
                order += [("label", label) for label in labels]
                assert "error" not in server.post("/label", labels).text
                if first == start:
                    save_now(server)
            if ending == "fault":
                with monkeypatch.context() as patch:
                    fail_once(patch)
                    assert server.post("/predict", event(9999)).status_code == 503
            assert server.checkpointer.service.engine.waiting._spill.count > 30
    play(unbroken, order)
    with serving(tmp_path) as server:
        expected = unbroken.report()
        assert counts(server) == (240, expected.labelled_rows, expected.waiting)
        rest = [{"id": f"T{i}", "label": "fraud"} for i in range(102, 240, 4)]
        assert "error" not in server.post("/label", rest).text
        play(unbroken, [("label", label) for label in rest])
        (tmp_path / "backup.npz").write_bytes(server.get("/model", auth=("", server.token)).content)
    # A backup has the rows themselves, where the folder's checkpoint only names their file.
    (tmp_path / "waiting.sqlite").unlink()
    restored = jbels.Online(jbels.load_model(tmp_path / "backup.npz"))
    assert same_states(restored.model, unbroken.model)
    assert restored.report().waiting == unbroken.report().waiting
    with pytest.raises(ValueError, match=r"waiting\.sqlite, which is missing"), serving(tmp_path):
        pass


def killed(tmp_path):
    """Return a copy of a running server's folder, whose log has 6 requests of one event each."""
    with serving(tmp_path / "live", trained()) as server:
        server.checkpointer.maintain = lambda: None
        assert all(server.post("/predict", event(i)).is_success for i in range(6))
        return shutil.copytree(tmp_path / "live", tmp_path / "copy")


def change(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.executescript(statement)


def flip_last_page(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


def overwrite_journal(folder):
    (folder / "journal.sqlite-wal").unlink()
    (folder / "journal.sqlite").write_bytes(b"?" * 9000)


DAMAGES = [
    (lambda f: (f / "journal.sqlite-wal").unlink(), "lacks the last 6 of the requests", 0),
    (lambda f: flip_last_page(f / "journal.sqlite-wal"), "lacks the last 1 of the requests", 5),
    (lambda f: [path.unlink() for path in f.glob("journal.*")], "is missing or empty", 0),
    (overwrite_journal, "journal.sqlite is damaged", 0),
    (lambda f: (f / "answered").unlink(), "lacks the count of its answered requests", 6),
    (lambda f: change(f, "DELETE FROM calls WHERE position = 3"), "lacks requests 3 to 3", 5),
    *(
        (lambda f, to=to: change(f, f"UPDATE calls SET {to} WHERE position = 2"), "request 2 in", 5)
        for to in (
            "body = CAST(replace(body, 'T1', 'T7') AS BLOB)",
            "body = x'7b'",
            "kind = CAST(x'ff' AS TEXT)",
            "received = 'x'",
        )
    ),
]


@pytest.mark.parametrize(("damage", "cause", "n_left"), DAMAGES)
def test_a_loss_is_named_and_going_on_is_a_choice(tmp_path, caplog, damage, cause, n_left):
    damage(folder := killed(tmp_path))
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{cause}.*--accept-loss"), serving(folder):
            pass
    with serving(folder, crash=True, accept_loss=True) as server:
        assert cause in caplog.text
        assert counts(server) == (n_left, 0, n_left)
        server.post("/predict", event(50))
    with serving(folder) as server:
        assert counts(server) == (n_left + 1, 0, n_left + 1)


def test_a_folder_that_has_lost_its_checkpoint_does_not_begin_anew(tmp_path):
    ((folder := killed(tmp_path)) / "checkpoint.npz").unlink()
    with pytest.raises(OSError, match="there is no checkpoint"), serving(folder, accept_loss=True):
        pass


def test_a_crash_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "SAVE_AFTER_BYTES", 300)
    with serving(tmp_path, SMALL, crash=True) as server:
        answers = [
            server.post("/predict", {"features": event(i)["features"]}).json() for i in range(15)
        ]
        server.post("/label", {"id": answers[0]["id"], "label": "ok"})
        model = server.checkpointer.service.model()
    with serving(tmp_path) as server:
        assert counts(server) == (15, 1, 14)
        assert server.post("/predict", event(0) | {"id": answers[-1]["id"]}).json() == answers[-1]
        assert same_states(server.checkpointer.service.model(), model)


def test_a_full_disk_gets_503_and_keeps_nothing(tmp_path):
    with serving(tmp_path, SMALL, crash=True) as server:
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
    def fail(*_, **__):
        raise OSError("no room")

    with monkeypatch.context() as patch, serving(tmp_path, SMALL, crash=True) as server:
        patch.setattr(checkpointer, "SAVE_AFTER_BYTES", 1)
        patch.setattr(checkpoint, "pack_model", fail)
        assert all(server.post("/predict", event(i)).is_success for i in range(5))
        server.checkpointer._saver.submit(int).result()
        assert server.get("/report").is_success and server.get("/report").is_success
        assert "no room" in server.get("/").text
    with serving(tmp_path) as server:
        assert counts(server) == (5, 0, 5)


def test_a_fault_in_the_model_is_undone(tmp_path, monkeypatch):
    with serving(tmp_path, SMALL, crash=True) as server:
        assert server.post("/predict", event(0)).status_code == 200
        fail_once(monkeypatch)
        assert [server.post("/predict", event(i)).status_code for i in (1, 2)] == [503, 200]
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
    assert "journal.sqlite is missing or empty" in command("serve", folder, "--port", 0)[2]
    assert "is a file" in command("serve", folder / "checkpoint.npz", "--port", 0)[2]


if __name__ == "__main__":
    fill(folder := HERE / f"version-{journal.VERSION}")
    for name in "lock", "token":
        (folder / name).unlink(missing_ok=True)
    for path in folder.rglob("*.npz"):
        np.savez_compressed(path, **dict(np.load(path)))


def test_nothing_is_answered_once_the_journal_has_been_removed(tmp_path):
    with serving(tmp_path) as server:
        assert server.post("/predict", {"features": {"a": 1}}).status_code == 200
        (tmp_path / "journal.sqlite").unlink()
        refusal = server.post("/predict", {"features": {"a": 2}})
        assert (refusal.status_code, server.get("/healthz").status_code) == (503, 503)
        assert "has been removed" in refusal.text


def test_a_damaged_checkpoint_names_the_latest_snapshot(tmp_path, command):
    with serving(tmp_path) as server:
        server.post("/predict", {"features": {"a": 1}})
    (tmp_path / "checkpoint.npz").write_bytes(b"PK")
    status, _, error = command("serve", tmp_path)
    assert (status, f"--from {tmp_path / 'snapshots'}" in error) == (2, True)
