"""Checkpoints on the command line: `--resume`, `--from`, `predict`, `info` and pipes."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.engine.runner import Runner
from tests.configs import KALMAN_OPTIONS
from tests.streams import steady
from tests.tables import as_csv

XS, YS = steady(1500, n_features=2, seed=2)
LABELS = np.array(["[red]", "-1", "=sum"])
ROWS = [[f"r{i}", *XS[i].round(3), "pq"[i % 2], LABELS[YS[i]]] for i in range(1500)]
HEADER = "id,a,b,kind,label"
WRITING = ["--checkpoint=m.npz", "--predictions=p.csv", "--keep=id", "--probabilities", "--json"]
SAVING = [*KALMAN_OPTIONS, *WRITING]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    file(as_csv(HEADER, ROWS), "all.csv")
    file(as_csv(HEADER, ROWS[:1100]), "today.csv")
    file(as_csv(HEADER, ROWS[1100:]), "tomorrow.csv")


def figures(output):
    return {k: v for k, v in json.loads(output).items() if "second" not in k and k != "notices"}


@pytest.mark.parametrize("late", [[], ["--delay=40", "--labelled=0.7"]])
@pytest.mark.parametrize("chunk_size", [1, 16])
def test_a_resumed_run_equals_an_unbroken_one(command, late, chunk_size):
    run = "run", "all.csv", *SAVING, f"--set=chunk_size={chunk_size}"
    _, whole, _ = command(*run, *late)
    expected = Path("p.csv").read_bytes()
    assert command(*run, *late, "--overwrite", "--limit=1037")[0] == 0
    with Path("p.csv").open("a") as predictions:
        predictions.write("lines that the checkpoint\ndoes not know of")
    _, resumed, _ = command(*run, "--resume", "--limit=9999")
    assert Path("p.csv").read_bytes() == expected
    for name, value in figures(whole).items():
        assert figures(resumed)[name] == (pytest.approx(value) if type(value) is float else value)


def test_resuming_a_finished_run_changes_nothing(command):
    _, first, _ = command("run", "all.csv", *SAVING)
    before = [Path(name).read_bytes() for name in ("m.npz", "p.csv")]
    status, again, _ = command("run", "all.csv", *SAVING, "--resume")
    assert (status, figures(again)) == (0, figures(first))
    assert [Path(name).read_bytes() for name in ("m.npz", "p.csv")] == before


def test_work_before_bad_input_is_saved_and_the_mended_file_resumes(command, file):
    file(as_csv(HEADER, [*ROWS[:1200], ["r", "12x", 0, "p", -1], *ROWS[1201:]]), "bad.csv")
    status, _, error = command("run", "bad.csv", *SAVING)
    assert status == 2
    assert "bad.csv, line 1202, column 'a'" in error
    assert json.loads(command("info", "m.npz", "--json")[1])["rows"] == 1200
    assert figures(command("run", "all.csv", *SAVING, "--resume")[1])["rows"] == 1500


def test_a_block_that_fails_halfway_is_not_saved(command, monkeypatch):
    _, whole, _ = command("run", "all.csv", *SAVING)
    feed = Runner.run

    def outgrow(*arguments):
        feed(*arguments)
        raise ValueError("the model is too large")

    command("run", "all.csv", *SAVING, "--overwrite", "--limit=1037")
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", outgrow)
        status, _, error = command("run", "all.csv", *SAVING, "--resume", "--limit=9999")
    assert (status, "m.npz stays as it was" in error) == (2, True)
    _, resumed, _ = command("run", "all.csv", *SAVING, "--resume", "--limit=9999")
    assert figures(resumed)["confusion"] == figures(whole)["confusion"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["today.csv", *SAVING], "m.npz exists"),
        (["tomorrow.csv", *SAVING, "--resume"], "source tomorrow.csv differs"),
        (["today.csv", *SAVING, "--resume", "--set=ridge=7"], "ridge=7.0 differs"),
        (["today.csv", *SAVING, "--resume", "--seed=7"], "--seed differs"),
        (["today.csv", "--predictions=./today.csv"], "overwrite the input"),
        (["today.csv", "--predictions=m.npz"], "overwrite the checkpoint"),
        (["today.csv", "--from=m.npz"], "already learned"),
        (["narrow.csv", "--from=m.npz"], "lacks the model's column b"),
    ],
)
def test_refusals_lose_nothing(command, file, arguments, message):
    file("a,kind,label\n1,p,-1\n", "narrow.csv")
    command("run", "today.csv", *SAVING)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, error = command("run", *arguments)
    assert status == 2
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_tomorrows_file_goes_on_where_todays_ended(command):
    command("run", "all.csv", *KALMAN_OPTIONS, "--predictions=whole.csv")
    command("run", "today.csv", *KALMAN_OPTIONS, "--checkpoint=m.npz")
    command("run", "tomorrow.csv", "--from=m.npz", "--checkpoint=n.npz", "--predictions=p.csv")
    whole, later = (Path(name).read_text().splitlines() for name in ("whole.csv", "p.csv"))
    assert later[1:] == whole[1101:]
    assert "400 rows of tomorrow.csv" in command("info", "n.npz")[1]


def test_predict_matches_columns_by_name_and_keeps_labels_as_text(command):
    command("run", "today.csv", *SAVING)
    frame = pd.read_csv("tomorrow.csv")
    frame[["kind", "b", "id", "a"]].to_csv("new.csv", index=False)
    assert command("predict", "m.npz", "new.csv", "--predictions=q.csv", "--probabilities")[0] == 0
    written, model = pd.read_csv("q.csv"), jbels.load_model("m.npz")
    assert set(written.prediction) == {"'=sum", "-1", "[red]"}
    assert written.prediction.str.lstrip("'").tolist() == [*map(str, model.predict(frame))]
    assert np.mean(model.predict(frame).astype(str) == frame.label) > 0.8
    np.testing.assert_allclose(written.iloc[:, 1:], model.predict_proba(frame), atol=1e-6)


def test_a_pipe_is_answered_row_by_row_and_saved_on_a_signal():
    arguments = ["run", "-", *KALMAN_OPTIONS, "--predictions=-", "--checkpoint=m.npz"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "jbels", *arguments], text=True, **pipes) as run:
        print(HEADER, file=run.stdin)
        for i, row in enumerate(ROWS[:5]):
            print(*row, sep=",", file=run.stdin, flush=True)
            assert i > 0 or run.stdout.readline() == "prediction\n"
            assert run.stdout.readline().strip("'\n") in LABELS
        run.send_signal(signal.SIGTERM)
        assert run.wait() == 128 + signal.SIGTERM
    assert "rows=5" in repr(jbels.load_model("m.npz"))
