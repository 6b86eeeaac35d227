"""`jbels run FOLDER --resume` learns each row once."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

import jbels
from jbels.data.reading import Stream
from tests.streams import steady
from tests.tables import as_csv

XS, YS = steady(1300, n_features=2, n_classes=2)
ROWS = [[f"T{i}", *XS[i].round(3), ["down", "up"][y]] for i, y in enumerate(YS)]
DAYS = {1: ROWS[:1000], 2: ROWS[1000:1100], 3: ROWS[1100:1200], 10: ROWS[1200:]}
WRITING = "--ignore=id", "--probabilities", "--json", "--predictions"
JOB = "--checkpoint=m.npz", "--resume", *WRITING, "p.csv"


def day(number):
    return Path(f"logs/day-{number}.csv")


def arrive(*numbers):
    for number in numbers:
        day(number).write_text(as_csv("id,a,b,y", DAYS[number]))


@pytest.fixture
def job(command, tmp_path, monkeypatch):
    """Run the daily job, and return the rows that it has learned in all, and its notes."""
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()

    def run(*options, source="logs"):
        status, out, errors = command("run", source, *JOB, *options)
        return json.loads(out)["rows"] if status == 0 else None, errors

    return run


@pytest.fixture
def is_unbroken(command):
    """Tell whether the job's predictions are those of one run on one file."""

    def check(*options):
        Path("all.csv").write_text(as_csv("id,a,b,y", ROWS))
        command("run", "all.csv", *options, *WRITING, "whole.csv")
        return Path("whole.csv").read_text() == Path("p.csv").read_text()

    return check


def test_each_day_takes_up_what_is_new_while_old_files_go(job, is_unbroken):
    arrive(1)
    assert job("--delay=150")[0] == 1000
    assert job() == (1000, "jbels: note: logs has nothing new\n")
    arrive(2)
    assert job() == (1100, "jbels: note: reading logs/day-2.csv\n")
    day(1).unlink()
    Path("logs/archive").mkdir()
    Path("logs/archive/day-2.csv.gz").write_bytes(gzip.compress(day(2).read_bytes()))
    day(2).unlink()
    assert job() == (1100, "jbels: note: logs has nothing new\n")
    shutil.rmtree("logs/archive")
    assert job()[0] == 1100
    arrive(3, 10)
    assert "2 files, from logs/day-3.csv to logs/day-10.csv" in job()[1]
    arrive(1, 2)
    assert job()[0] == 1300
    assert is_unbroken("--delay=150")


def test_files_that_are_as_they_were_are_not_opened(job, monkeypatch):
    arrive(1, 2, 3)
    job()
    arrive(10)
    opened, open_file = set(), Stream._open_file
    monkeypatch.setattr(
        Stream, "_open_file", lambda *a, **k: opened.add(a[1]) or open_file(*a, **k)
    )
    assert (job()[0], opened) == (1300, {day(3), day(10)})


@pytest.mark.parametrize(
    ("number", "change"),
    [
        (2, lambda text: text.replace("up", "UP", 1)),
        (3, lambda text: text.replace("down", "up", 1)),
        (2, lambda text: text + "T,1,2,up\n"),
        (3, lambda text: text[: text.index("T1150")]),
        (2, lambda text: ""),
    ],
)
def test_a_changed_file_is_refused_by_name_and_nothing_is_learned(job, is_unbroken, number, change):
    arrive(1, 2, 3)
    job()
    saved, before = Path("m.npz").read_bytes(), day(number).stat()
    day(number).write_text(change(day(number).read_text()))
    os.utime(day(number), ns=(before.st_atime_ns, before.st_mtime_ns))
    arrive(10)
    rows, error = job()
    assert (rows, Path("m.npz").read_bytes()) == (None, saved)
    assert f"{day(number)} has changed since its 100 rows were learned" in error
    assert "--overwrite" in error
    day(number).unlink()
    assert job()[0] == 1300
    assert is_unbroken()


def test_copies_are_left_out_and_corrected_copies_refused(job):
    arrive(1, 2)
    shutil.copy(day(2), "logs/day-2 (copy).csv")
    rows, notes = job()
    assert (rows, "day-2 (copy).csv has the rows of" in notes) == (1100, True)
    os.rename("logs", "moved")
    assert job(source="moved")[0] == 1100
    text = Path("moved/day-2.csv").read_text()
    Path("moved/fixed.csv").write_text(text.replace("T1090", "T0"))
    assert "moved/fixed.csv begins with the rows of" in job(source="moved")[1]


def test_a_file_that_comes_late_is_learned_with_a_note(job):
    arrive(1, 3)
    job()
    arrive(2)
    rows, notes = job()
    assert (rows, "logs/day-2.csv is learned after" in notes) == (1200, True)


def test_a_stop_within_a_file_and_a_bad_row(job, is_unbroken):
    arrive(1, 2, 3, 10)
    day(3).write_text(day(3).read_text().replace("T1150,", "T1150,,"))
    assert job("--limit=1030")[0] == 1030
    error = job("--limit=9999")[1]
    assert "logs/day-3.csv, line 52: it has 5 values" in error
    assert "the 1,150 rows before are saved" in error
    arrive(3)
    assert job()[0] == 1300
    assert is_unbroken()


def test_a_last_file_that_is_being_written(job, is_unbroken):
    arrive(1, 2)
    text = day(2).read_text()
    for end, rows in (text.index("T1001") - 2, 1001), (text.index("T1050") - 3, 1050):
        for cut in end - 1 if text[end - 1] != "," else end, end:
            day(2).write_text(text[:cut])
            assert job()[0] == rows
    day(2).write_text(text.rstrip())
    assert job()[0] == 1100
    day(2).unlink()
    arrive(3, 10)
    assert job()[0] == 1300
    assert is_unbroken()


def test_from_a_single_file_to_its_folder_and_back(job, is_unbroken):
    arrive(1)
    job(source=day(1))
    arrive(2, 3)
    assert job(source="logs/day-*.csv")[0] == 1200
    arrive(10)
    assert [job(source=day(number))[0] for number in (2, 10, 10)] == [1200, 1300, 1300]
    assert is_unbroken()


def test_from_takes_only_what_the_model_has_not_learned(job, command):
    arrive(1, 2, 3)
    job("--limit=1130")
    assert "already learned" in command("run", day(2), "--from=m.npz")[2]
    arrive(10)
    out = command("run", "logs", "--from=m.npz", "--checkpoint=n.npz", "--json")[1]
    assert json.loads(out)["rows"] == 170
    assert "rows=1300" in repr(jbels.load_model("n.npz"))
    assert "already learned every file" in command("run", "logs", "--from=n.npz")[2]


def test_a_label_that_comes_for_a_learned_event_is_not_lost_silently(job):
    def write(number, rows):
        day(number).write_text(as_csv("id,a,b", [row[:3] for row in DAYS[number]]))
        Path(f"labels/{number}.csv").write_text(as_csv("id,y", [row[::3] for row in rows]))

    Path("labels").mkdir()
    write(1, DAYS[1][1:])
    assert job("--labels=labels", "--id=id")[0] == 1000
    write(2, DAYS[2])
    assert job("--labels=labels", "--id=id")[0] == 1100
    write(3, DAYS[3] + DAYS[1][:1])
    assert "labels in labels as they were then" in job("--labels=labels", "--id=id")[1]


def test_shuffled_rows_name_their_files(job):
    arrive(2, 3)
    assert [job("--shuffle")[0], job()[0]] == [200, 200]
    assert '"logs/day-3.csv, line 101",' in Path("p.csv").read_text()
    arrive(10)
    assert "differs from that of the checkpoint" in job()[1]


@pytest.mark.parametrize("source", ["logs", "logs/*.csv", "**/*.csv", "*"])
def test_predictions_must_not_become_input(job, command, source):
    arrive(2)
    assert "among the input's files" in command("run", source, "--predictions=logs/p.csv")[2]
    assert (
        command("run", "logs/day-*", "--predictions=logs/p.csv", "--checkpoint=logs/m.npz")[0] == 0
    )
