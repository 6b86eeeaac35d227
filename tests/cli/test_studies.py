import contextlib
import json
import os
from pathlib import Path

import pandas as pd
import pytest

import jbels
from tests.streams import drifting
from tests.tables import encoded

XS, YS = drifting(505)
ELM = ["--model=aoselm", "--set=n_hidden=11", "--set=chunk_size=10", "--set=detect_drift=false"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(XS, columns=list("abcd")).assign(y=YS).to_csv("rows.csv", index=False)


def test_sweep(command):
    options = ["--grid=ridge=1e-3,10", "--seeds=2", "--results=r.csv", "--plot=p.svg", "--store=s"]
    status, out, _ = command("sweep", "rows.csv", *ELM, *options)
    best = json.loads(command("sweep", "rows.csv", *ELM, *options, "--json")[1])["best_config"]
    assert (status, f"--set ridge={best['ridge']}" in out) == (0, True)
    report = jbels.evaluate(jbels.AOSELM(n_hidden=11, chunk_size=10, ridge=10), XS, YS, seed=1)
    assert pd.read_csv("r.csv").accuracy[3] == pytest.approx(report.accuracy, abs=0.005)
    assert (len(list(Path("s").iterdir())), "ridge" in Path("p.svg").read_text()) == (4, True)


def test_compare(command):
    options = ["--model=majority,no-change", "--model=river-forest", "--limit=300", "--delay=5"]
    status, out, _ = command(
        "compare", "rows.csv", "sea", *options, "--json", "--plot=p.png", "--windows=w.csv"
    )
    assert (status, len(json.loads(out)["ranking"]["mean_ranks"])) == (0, 3)
    assert len(pd.read_csv("w.csv")) == 6 * 300
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "rows.csv", *ELM, "--json"],
        [
            "sweep",
            "rows.csv",
            *ELM,
            "--grid=ridge=1e-3,10",
            "--seeds=2",
            "--results=r.csv",
            "--fresh",
        ],
        ["compare", "rows.csv", "--model=majority,no-change", "--results=r.csv"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_files_are_written_though_the_reader_of_the_output_has_gone(command, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", buffering=1) as pipe, contextlib.redirect_stdout(pipe):
        status, _, _ = command(*arguments, "--plot=p.svg")
    assert (status, Path("p.svg").exists()) == (141, True)
    assert Path("r.csv").exists() == ("--results=r.csv" in arguments)


@pytest.mark.parametrize("name", ["s.csv", "s.arff"])
def test_generate(command, name):
    assert command("generate", "stagger", name, "--rows=300")[0] == 0
    assert json.loads(Path(f"{name}.drifts.json").read_text())["drifts"] == [100, 200]
    written = encoded(name)
    assert written.y[200:] == (written.x[200:, 0] == 0).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep rows.csv --grid ridge", "FIELD=VALUE,VALUE"),
        ("sweep rows.csv --grid ridge=a", "ridge must be a number"),
        ("sweep rows.csv --results rows.csv", "overwrite the input"),
        ("compare rows.csv --model forest", "must be one of kalman"),
        ("run rows.csv --plot p.txt", "ends in .png"),
        ("generate sea rows.csv", "exists"),
    ],
)
def test_mistakes_are_named(command, arguments, message):
    status, _, error = command(*arguments.split())
    assert (status, message in error) == (2, True)
