"""`jbels snapshots`, `jbels rollback` and `jbels export`."""

import datetime
import json
import os
import shlex
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

import jbels
from jbels.serve import journal
from jbels.storage import archive
from tests.live.feeds import same_states
from tests.serve.local import serving
from tests.serve.payments import (
    SMALL,
    events,
    is_same,
    labels,
    online,
    other,
    post,
    steps,
    trained,
    truth,
)

POISONED = range(60, 120)


@pytest.fixture(scope="module")
def poisoned(tmp_path_factory):
    """Return a folder whose labels go wrong after a snapshot, with its version and its time."""
    with serving(folder := tmp_path_factory.mktemp("poisoned"), trained()) as server:
        version = post(server, steps(0, 100))[-1]["version"]
        server.take_snapshot()
        time = datetime.datetime.now().isoformat()
        post(server, steps(100, 160, POISONED))
    return folder, version, time


@pytest.fixture
def folder(poisoned, tmp_path):
    return shutil.copytree(poisoned[0], tmp_path / "copy")


def saved(folder):
    return jbels.load_model(folder / "checkpoint.npz")


def test_a_rollback_gives_the_snapshot_and_can_be_undone(folder, poisoned, command):
    listed = json.loads(command("snapshots", folder, "--json")[1])["snapshots"]
    assert [s["version"] for s in listed] == [0, poisoned[1], 14]
    assert listed[1]["scores"]["recent_accuracy"] > listed[2]["scores"]["recent_accuracy"] + 0.2
    before = saved(folder)

    status, out, _ = command("rollback", folder, "--to", poisoned[1])
    assert (status, "60 labels from requests, and 100 events wait" in out) == (0, True)
    assert same_states(saved(folder), jbels.load_model(folder / listed[1]["file"]))
    assert "Version 15 went back to version 8" in command("snapshots", folder)[1]

    assert command(*shlex.split(out.partition("To undo this: jbels")[2]))[0] == 0
    assert is_same(saved(folder), before)
    assert command("rollback", folder, "--to", 15)[0] == 0
    assert same_states(saved(folder), jbels.load_model(folder / listed[1]["file"]))


def test_later_events_take_their_labels_again_and_their_corrections(folder, poisoned, command):
    assert command("rollback", folder, "--to", poisoned[2])[0] == 0
    kept = [*steps(0, 100), ("predict", events(range(100, 160)))]
    with serving(folder) as server:
        assert server.status().rollbacks[0]["to"] == poisoned[1]
        post(server, [("label", labels([60], other) + labels(POISONED[1:]))])
        post(server, [("label", labels([60], replace=True) + labels([7], other, replace=True))])
        server.rebuilt()
        post(server, [("label", labels([7], replace=True))])
        assert server.rebuilt().corrections == 3
        assert is_same(server.model(), online([*kept, ("label", labels(POISONED))]).model)


def test_any_version_can_be_reached_and_later_corrections_are_taken_back(folder, command):
    with serving(folder) as server:
        post(server, [("label", labels([3], other, replace=True))])
        corrected = server.rebuilt().version
    rest = ("predict", events(range(80, 160)))
    assert command("rollback", folder, "--to", 6)[0] == 0
    assert is_same(saved(folder), online([*steps(0, 80), rest]).model)
    assert command("rollback", folder, "--to", corrected)[0] == 0
    assert is_same(saved(folder), online(steps(0, 160, [3, *POISONED])).model)

    # Without a snapshot from before the correction, that stays, and the user is told.
    (folder / "snapshots/0.npz").unlink()
    (folder / "snapshots/8.npz").unlink()
    assert "1 later corrections are kept" in command("rollback", folder, "--to", 8)[2]
    assert same_states(saved(folder), online(steps(0, 100, [3])).model)
    assert "older than what is retained" in command("rollback", folder, "--to", 6)[2]


def test_no_row_expires_and_none_without_an_id_stays(tmp_path, command):
    with serving(tmp_path, trained(), expire=70, default_label="ok") as server:
        version = post(server, steps(0, 60))[-1]["version"]
        before = server.model()
        post(server, [("predict", events(range(60, 200)))])
        post(server, [("learn", [{"features": {"amount": 5.0}, "label": "fraud"}])])
    assert (
        "20 labels from requests, and 180 events wait"
        in command("rollback", tmp_path, "--to", version)[1]
    )
    assert same_states(saved(tmp_path), before)


@pytest.mark.parametrize("failing", range(1, 7))
def test_a_rollback_that_fails_at_any_write_is_whole_or_not_begun(
    folder, command, monkeypatch, failing
):
    def counted(function):
        def write(*arguments):
            if next(writes) >= failing:
                raise OSError(28, "No space left on device")
            return function(*arguments)

        return write

    writes, before = iter(range(1, 100)), saved(folder)
    with monkeypatch.context() as patch:
        for owner, name in (archive, "_sync"), (journal.Journal, "append"), (os, "replace"):
            patch.setattr(owner, name, counted(getattr(owner, name)))
        status = command("rollback", folder, "--to", 8)[0]
    with serving(folder, crash=True) as server:
        is_done = bool(server.status().rollbacks)
        assert (status, is_done) == (2 * (failing < 6), failing >= 5)
        assert same_states(server.model(), online(steps(0, 100)).model if is_done else before)
    assert not [*folder.glob("*draft*")]


def test_what_cannot_be_done_is_refused(folder, command, tmp_path):
    for arguments, cause in [
        (("rollback", folder, "--to", 99), "there is no version 99 yet"),
        (("rollback", folder, "--to", "noon"), "--to takes a version"),
        (("rollback", folder, "--to", "3d"), "is older than what is retained, which begins at"),
        (("rollback", folder, "--to", "2999-01-01"), "has not come yet"),
        (("rollback", tmp_path / "none", "--to", 1), "is not the folder of a server"),
        (("snapshots", tmp_path), "is not the folder of a server"),
        (("export", folder, folder / "checkpoint.npz"), "must end in .parquet, .csv or .jsonl"),
        (("serve", tmp_path / "none", "--retain", "2"), "--retain takes a time or a size"),
    ]:
        status, _, error = command(*arguments)
        assert (status, cause in error) == (2, True), error
    assert not (tmp_path / "none").exists()
    with serving(folder) as server:
        assert "stop it first" in command("rollback", folder, "--to", 8)[2]
        assert server.status().version == 14


@pytest.mark.slow
def test_a_folder_of_format_1_can_be_corrected_from_its_first_start_on(tmp_path, command):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "copy")
    assert "has no snapshot yet" in command("snapshots", folder)[2]
    assert "is of format 1" in command("export", folder, tmp_path / "a.csv")[2]
    with serving(folder) as server:
        items = [("T1", "ok"), ("T20", "fraud"), ("T20", "ok")]
        items = [{"id": id, "label": label, "replace": True} for id, label in items]
        answers = server.post("/label", items).json()
        assert "older than what is retained" in answers[0]["error"]
        assert server.rebuilt().corrections == 1


READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet}
READERS["jsonl"] = lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("suffix", READERS)
def test_an_export_has_what_was_answered_and_the_labels_that_hold(tmp_path, command, suffix):
    folder, path = tmp_path / "served", tmp_path / f"events.{suffix}"
    with serving(folder, trained(), crash=True) as server:
        server.checkpointer.maintain = lambda: None
        given = [a for a in post(server, steps(0, 100, wrong=[4])) if "prediction" in a]
        post(server, [("label", labels([4], replace=True)), ("predict", events([0]))])
        assert server.post("/predict", {"features": {"amount": "much"}}).status_code == 422
    status, out, _ = command("export", folder, path)
    assert (status, "100 events, 60 of them with a label" in out) == (0, True)
    table = READERS[suffix](path)
    assert table["id"].tolist() == [answer["id"] for answer in given]
    assert table["served_version"].tolist() == [answer["version"] for answer in given]
    served = [answer["probabilities"]["fraud"] for answer in given]
    assert table["served_proba_fraud"].tolist() == pytest.approx(served)
    assert table["label"].dropna().tolist() == [*map(truth, range(60))]
    times = pd.to_datetime(table["label_time"])
    assert times.idxmax() == 4 and (times > pd.to_datetime(table["received"])).sum() == 60
    assert "exists, and is left as it is" in command("export", folder, path)[2]

    backtest = shlex.split(out.partition("  jbels")[2])
    assert command(*backtest, "--checkpoint", tmp_path / "model.npz")[0] == 0
    read = jbels.load_model(tmp_path / "model.npz").importances
    assert not [name for name in read if name.startswith(("served", "id", "label_"))]


def test_an_export_leaves_rolled_back_labels_out_and_text_as_text(tmp_path, command):
    rows = [{"id": i, "note": "=1+1", "size": [1, 2.5][i]} for i in range(2)]
    with serving(folder := tmp_path / "served", SMALL, target=["a", "b"]) as server:
        for i, row in enumerate(rows):
            post(server, [("learn", [{"features": row, "label": [i, 9]}])])
        post(server, [("predict", [{"id": "P", "features": rows[0]}])])
    assert command("rollback", folder, "--to", 1)[0] == 0
    assert command("export", folder, tmp_path / "a.csv")[0] == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert table["note"].tolist() == ["'=1+1"] * 3
    assert table["b"].notna().tolist() == [True, False, False]
    assert (table["id"].tolist(), table["served_id"][2]) == ([0, 1, 0], "P")
    assert table["served_upper_b"][2] > table["served_lower_b"][2]

    with sqlite3.connect(folder / "journal.sqlite") as db:
        db.execute("UPDATE calls SET received = 0 WHERE position = 1")
    db.close()
    assert "request 1 in" in command("export", folder, tmp_path / "b.csv")[2]


def test_a_rollback_leaves_early_labels_held(tmp_path, command):
    def play(start, stop):
        for first in range(start, stop, 20):
            rows = range(first, first + 20)
            server.post("/predict", [{"id": i, "features": {"a": i % 7}} for i in rows])
            due = [i for i in rows if i % 7 == 0] + [i - 300 for i in rows if (i - 300) % 7]
            sent = [{"id": i, "label": int(i % 7 == 0)} for i in due if i >= 0]
            version = server.post("/label", sent).json()[-1]["version"]
        return version

    with serving(tmp_path) as server:
        version, before = play(0, 1100), server.model()
        assert server.get("/report").json()["held_labels"] > 20
        play(1100, 1600)
    assert command("rollback", tmp_path, "--to", version)[0] == 0
    assert same_states(saved(tmp_path), before)
