import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

import jbels
from jbels.cli.main import main
from tests.streams import drifting

XS, YS = drifting(303)
NAMES = np.array(["DOWN", "UP", "[red]"])
FIELDS = {"chunk_size": 10, "max_heads": 6, "max_pool": 4}
QUICK = ["--model", "bels", *(f"--set={name}={value}" for name, value in FIELDS.items())]
LINES = ["a,b,c,d,label"] + [
    ",".join(map(str, [*x, name])) for x, name in zip(XS, NAMES[YS], strict=True)
]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["run", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    def write(lines, name="stream.csv"):
        data = "".join(line + "\n" for line in lines).encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["stream.csv", "stream.csv.gz"])
def test_json_and_predictions_equal_evaluate(run, write, tmp_path, name):
    status, out, err = run(write(LINES, name), *QUICK, "--json", "--predictions", tmp_path / "p")
    report, figures = jbels.evaluate(jbels.BELS(**FIELDS), XS, NAMES[YS]), json.loads(out)
    assert (status, err.count("\n"), "base rate" in err) == (0, 1, True)
    assert (figures["rows"], figures["accuracy"]) == (303, report.accuracy)
    assert {"kappa", "kappa_temporal", "rows_per_second", "compile_seconds"} < set(figures)
    assert (tmp_path / "p").read_text().split() == ["prediction", *report.predictions]


@pytest.mark.slow
def test_summary_after_a_search(run, write):
    one_size = ["--set=n_groups=2", "--set=group_size=3", "--set=n_enhancement=4"]
    status, out, _ = run(write(LINES), "--model", "bels", *one_size, "--set=max_pool=4")
    assert status == 0
    for text in "BELS on", "303 rows", "after the 100 warm-up rows", "Class [red]", "max_pool=4":
        assert text in out


def test_target_limit_and_a_missing_label(run, write):
    lines = [",".join(line.split(",")[::-1]) for line in LINES]
    lines[5] = ",1,2,3,4"
    figures = json.loads(run(write(lines), *QUICK, "--target=label", "--limit=99", "--json")[1])
    assert (figures["rows"], figures["labelled_rows"]) == (99, 98)


def test_an_undefined_metric_is_null(run, write):
    figures = json.loads(run(write(["a,y", "1,x", "2,x"]), "--json")[1])
    assert (figures["accuracy"], figures["kappa"]) == (1, None)


def test_a_timestamp_keeps_its_resolution(run, write):
    lines = [f"{1_700_000_000 + x:.3f},{int(x > 0)}" for x in XS[:, 0]]
    figures = json.loads(run(write(lines), "--model=bls", "--json")[1])
    assert figures["rows"] == 303
    assert figures["accuracy"] > 0.75


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        ([], [], "empty"),
        (LINES[:1], [], "no rows"),
        (["a", "1"], [], "one column"),
        ([*LINES[:9], "1,12x,3,4,UP"], [], "line 10, column 'b': '12x' is not a number"),
        ([*LINES[:9], "1,2"], [], "line 10: it has 2 values"),
        (LINES, ["--target", "z"], "the columns are a, b, c, d, label"),
        (LINES, ["--set", "depth=3"], "no field 'depth'"),
        (LINES, ["--set", "ridge"], "FIELD=VALUE"),
        (LINES, ["--set", "ridge=-1"], "ridge must be"),
        (LINES, ["--set", "chunk_size=x"], "whole number"),
        (LINES, ["--model", "oak"], "oak"),
        (LINES, ["--limit", "0"], "--limit"),
        (LINES, ["--predictions", "no/such/folder/p.csv"], "no folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, write, lines, options, cause):
    status, out, err = run(write(lines), *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_missing_file_is_named(run):
    status, _, err = run("absent.csv")
    assert status == 2
    assert "no file 'absent.csv'" in err


def test_the_input_is_never_overwritten(run, write):
    path = write(LINES)
    assert run(path, "--predictions", path)[0] == 2
    assert path.read_text().split() == LINES


@pytest.mark.slow
def test_the_program_runs_the_generator():
    command = [sys.executable, "-m", "jbels", "run", "sea", "--limit=2000", "--json"]
    command.append("--set=chunk_size=50")
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["accuracy"] > 0.75


@pytest.mark.slow
def test_the_output_flags_change_no_digit(run, write, tmp_path):
    def figures(*options):
        lines = run(write(LINES), "--set=window=50", *options)[1].splitlines()
        return [line for line in lines if "Speed" not in line]

    assert figures() == figures("--predictions", tmp_path / "p", "--checkpoint", tmp_path / "m")
