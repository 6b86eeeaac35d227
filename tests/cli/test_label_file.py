import json

import pandas as pd
import pytest

from tests.configs import KALMAN_OPTIONS
from tests.live.feeds import joined_table

TABLE = joined_table(300)
TIMES = "--time", "ts", "--label-time", "label_ts"
EVENTS = "id,a\n" + "".join(f"T{i},{i % 3}\n" for i in range(4))


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.drop(columns=["label_ts", "label"]).to_csv("events.csv", index=False)
    labels = TABLE[["id", "label_ts", "label"]].dropna().sort_values("label_ts")
    orphans = pd.DataFrame({"id": ["X1", "X2"], "label_ts": 9e9, "label": "ok"})
    pd.concat([labels, labels[:3], orphans]).to_csv("labels.csv", index=False)
    return "run", "events.csv", "--labels", "labels.csv", "--id", "id", *TIMES, *KALMAN_OPTIONS


def test_two_files_give_what_the_joined_table_gives(command, two_files, tmp_path):
    TABLE.to_csv("joined.csv", index=False)
    writing = "--json", "--probabilities", "--keep", "id", "--predictions"
    joined = json.loads(command("run", "joined.csv", *TIMES, *KALMAN_OPTIONS, *writing, "a.csv")[1])
    status, out, err = command(*two_files, *writing, "b.csv")
    assert (status, err) == (0, f"jbels: note: {joined['notices'][-1]}\n")
    assert "base rate" in err
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    report = json.loads(out)
    assert report["confusion"] == joined["confusion"]
    assert report["events_without_label"] == TABLE["label"].isna().sum()
    assert report["labels_without_event"] == 2


def test_resume(command, two_files, tmp_path):
    command(*two_files, "--probabilities", "--predictions", "whole.csv")
    saving = *two_files, "--checkpoint", "m.npz", "--probabilities", "--predictions", "p.csv"
    command(*saving, "--limit", 120)
    status, out, _ = command(*saving, "--resume", "--limit", 300)
    assert status == 0
    assert "2 labels, not used" in out
    assert (tmp_path / "p.csv").read_text() == (tmp_path / "whole.csv").read_text()
    (path := tmp_path / "labels.csv").write_text(path.read_text().replace("fraud", "ok"))
    assert "labels in labels.csv as they were then" in command(*saving, "--resume")[2]


def test_formats_may_differ_and_share_the_name_of_the_time(command, two_files):
    expected = json.loads(command(*two_files, "--json")[1])
    pd.read_csv("events.csv").to_parquet("events.parquet")
    pd.read_csv("labels.csv").rename(columns={"label_ts": "ts"}).to_csv("labels.csv", index=False)
    given = "events.parquet", *two_files[2:], "--label-time", "ts", "--json"
    assert json.loads(command("run", *given)[1])["log_loss"] == expected["log_loss"]


@pytest.mark.parametrize(
    ("events", "labels", "message"),
    [
        (EVENTS, "id,y\nT1,a\nT2,b\nT1,b\n", "l.csv, line 4: the label of 'T1' contradicts"),
        (EVENTS, "id,y\nT1,a\n,b\n", "l.csv, line 3: column 'id': the id is missing"),
        (EVENTS + "T1,2\n", "id,y\nT1,a\nT2,b\n", "line 6: the id 'T1' is that of line 3 too"),
        (EVENTS, "key,y\nT1,a\nT2,b\n", "l.csv: there is no column 'id'"),
        (EVENTS, "id,y\nX1,a\nX2,b\n", "has a label"),
    ],
)
def test_bad_files(command, file, events, labels, message):
    given = file(events), "--labels", file(labels, "l.csv"), "--id", "id", *KALMAN_OPTIONS
    status, _, err = command("run", *given)
    assert status == 2
    assert message in err


def test_the_labels_are_not_overwritten(command, two_files):
    assert "would overwrite the input" in command(*two_files, "--predictions", "labels.csv")[2]
