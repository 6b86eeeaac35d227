"""Two runs at once, a half written source, a torn compilation cache, and Windows's open files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jbels
from jbels.storage.archive import only_writer
from tests.configs import KALMAN, KALMAN_OPTIONS
from tests.streams import steady
from tests.tables import as_csv

XS, YS = steady(1300, n_features=2, n_classes=2)
ROWS = [[*x.round(3), ["down", "up"][y]] for x, y in zip(XS, YS, strict=True)]
TEXTS = {
    "csv": as_csv("a,b,y", ROWS),
    "libsvm": "".join(f"{y} 1:{a} 2:{b}\n" for a, b, y in ROWS),
}
QUICK = [*KALMAN_OPTIONS, "--set=chunk_size=16"]
SAVING = [*QUICK, "--checkpoint=m.npz", "--predictions=p.csv", "--probabilities", "--json"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_second_run_with_one_checkpoint_is_refused(command, file):
    source = file(TEXTS["csv"])
    with only_writer(Path("m.npz")):
        status, _, error = command("run", source, *SAVING, "--overwrite")
    assert (status, "another run is writing m.npz" in error) == (2, True)
    assert os.listdir() == [source.name]
    assert command("run", source, *SAVING)[0] == 0


@pytest.mark.parametrize(("name", "n_lines"), [("csv", 300), ("csv", 1100), ("libsvm", 1100)])
def test_a_source_that_was_cut_in_a_cell_resumes_as_an_unbroken_run(command, file, name, n_lines):
    whole = json.loads(command("run", file(TEXTS[name]), *SAVING)[1])
    expected = Path("p.csv").read_bytes()
    cut = "\n".join(TEXTS[name].split("\n")[:n_lines])[:-1]
    assert command("run", file(cut), *SAVING, "--overwrite")[0] == 0
    status, out, error = command("run", file(TEXTS[name]), *SAVING, "--resume")
    assert (status, error) == (0, "")
    assert (json.loads(out)["confusion"], Path("p.csv").read_bytes()) == (
        whole["confusion"],
        expected,
    )


def test_a_finished_file_without_a_last_line_end_loses_no_row(command, file):
    source = file(TEXTS["csv"].rstrip())
    for again in [], ["--resume"]:
        assert json.loads(command("run", source, *SAVING, *again)[1])["rows"] == 1300
        assert "rows=1300" in repr(jbels.load_model("m.npz"))
        assert len(Path("p.csv").read_text().splitlines()) == 1301


def test_a_source_whose_learned_rows_changed_names_the_way_out(command, file):
    command("run", file(TEXTS["csv"]), *SAVING)
    error = command("run", file(as_csv("a,b,y", ROWS[:50] + ROWS[51:])), *SAVING, "--resume")[2]
    assert "some of them have changed or gone; to start again use --overwrite" in error


def test_missing_values_are_kept_in_the_checkpoint(command, file):
    source = file(as_csv("a,b,y", [[-200, 0, "NA"], *ROWS]))
    command("run", source, *SAVING, "--missing", "-200", "--not-missing", "NA", "--limit=99")
    figures = json.loads(command("run", source, *SAVING, "--resume", "--limit=999")[1])
    assert (figures["labels"], figures["missing_values"]) == (["NA", "down", "up"], 1)
    assert "1 missing values" in command("predict", "m.npz", source)[2]
    assert "cannot change" in command("run", source, *SAVING, "--resume", "--missing=0")[2]


@pytest.mark.parametrize(("step", "task"), [(0.5, "regression"), (1, "classification")])
def test_a_declared_target_has_one_task_here_and_in_python(command, file, step, task):
    header = "@relation r\n@attribute a real\n@attribute b real\n@attribute y numeric\n@data"
    source = file(as_csv(header, ([a, b, i % 3 * step] for i, (a, b, _) in enumerate(ROWS))))
    figures = json.loads(command("run", source, *KALMAN_OPTIONS, "--json")[1])
    report = jbels.evaluate(KALMAN, source)
    assert (figures["task"], report.task, figures["notices"]) == (task, task, report.notices)
    assert sum("declared as a number" in notice for notice in report.notices) == int(step)


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the open files as Linux does")
def test_the_predictions_file_is_closed_before_it_is_replaced(command, file, monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        if any(os.path.realpath(own) == str(target) for own in Path("/proc/self/fd").iterdir()):
            raise PermissionError(13, "it is in use")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    source = file(as_csv("a,b,y", [*ROWS * 4, [0, 0, "late"]]))
    assert command("run", source, *SAVING)[0] == 0
    assert Path("p.csv").read_text().startswith("prediction,proba_down,proba_up,proba_late\n")


@pytest.mark.slow
def test_a_torn_compilation_cache_mends_itself(file, tmp_path):
    run = [sys.executable, "-m", "jbels", "run", file(TEXTS["csv"]), *QUICK]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run(run, env=environment, check=True, capture_output=True)
    [entry] = Path("cache").glob("jit_run_steps-*")
    os.truncate(entry, torn := entry.stat().st_size // 2)
    assert subprocess.run(run, env=environment, check=True, capture_output=True).stderr == b""
    assert entry.stat().st_size > 1.5 * torn
