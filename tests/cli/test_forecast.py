"""`--series` and `jbels forecast`, on the command line and in the server."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbels
from experiments import generated_panels as panels
from tests.serve.local import serving

SHOPS = panels.shops(12, 100)
SHOPS["series"] = SHOPS.series.cat.rename_categories({"s1": "=1+1"})
SERIES = ["--time=time", "--series=series", "--horizon=7"]
SAVING = ["--checkpoint=m.npz", "--predictions=p.csv", "--intervals", "--quantiles=0.95"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SHOPS.to_csv("shops.csv", index=False)


def test_from_a_file_to_a_forecast(command):
    status, out, _ = command("run", "shops.csv", *SERIES, *SAVING, "--plot=run.png")
    assert status == 0 and "Series" in out and "MASE" in out
    same_rows = pd.read_csv("p.csv")
    assert same_rows.prediction.isna().sum() == same_rows["quantile_0.95"].isna().sum() == 84
    status, out, errors = command("forecast", "m.npz", "--quantiles=0.5,0.95", "--plot=next.png")
    assert (status, errors, Path("next.png").exists()) == (0, "", True)
    table = pd.read_csv(io.StringIO(out), dtype={"prediction": np.float32})
    assert [*table][-2:] == ["quantile_0.5", "quantile_0.95"] and table.series[7] == "'=1+1"
    expected = jbels.load_model("m.npz").forecast()
    np.testing.assert_array_equal(table.prediction, expected["prediction"])
    Path("rows.csv").write_text("series,time\ns0,2023-04-12\nnew,2023-04-12\ns0,2023-04-25\n")
    _, out, errors = command("predict", "m.npz", "rows.csv", "--explain=1")
    assert out.splitlines()[1].startswith(f"{table.prediction[0]!s},")
    assert out.splitlines()[2] == ",," and "1 series is new" in errors and "further" in errors
    assert "would overwrite" in command("forecast", "m.npz", "--predictions=m.npz")[2]


@pytest.mark.parametrize("by_series", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(command, by_series):
    frame = SHOPS.sort_values("series", kind="stable") if by_series else SHOPS
    frame.to_csv("shops.csv", index=False)
    assert command("run", "shops.csv", *SERIES, *SAVING, "--keep=y")[0] == 0
    expected = Path("p.csv").read_bytes()
    assert pd.read_csv("p.csv").y.tolist() == frame.y.tolist()
    command("run", "shops.csv", *SERIES, *SAVING, "--keep=y", "--overwrite", "--limit=1037")
    assert command("run", "shops.csv", *SAVING[:2], "--resume", "--limit=9999")[0] == 0
    assert Path("p.csv").read_bytes() == expected


def test_compare(command):
    status, out, _ = command("compare", "shops.csv", *SERIES, "--model=kalman,seasonal-naive")
    assert status == 0 and "seasonal-naive" in out


def test_a_server_forecasts_after_a_crash_as_before(tmp_path):
    rows = SHOPS.astype({"time": str, "series": str})[:360].to_dict("records")
    items = [{"label": row.pop("y"), "features": row} for row in rows]
    asked = {"features": {"time": "2023-02-03", "series": "s0"}}
    options = {"time": "time", "series": "series", "horizon": 7}
    with serving(tmp_path / "live", crash=True, **options) as server:
        assert server.post("/learn", items).status_code == 200
        before = server.post("/predict", asked | {"id": "a"}).json()
        assert before["lower"] < before["prediction"] < before["upper"]
    with serving(tmp_path / "live") as server:
        after = server.post("/predict", asked | {"id": "b"}).json()
        assert after == before | {"id": "b", "version": 3}
        assert server.get("/").status_code == server.get("/metrics").status_code == 200


@pytest.mark.parametrize("stop", [[], ["--limit", 500]])
def test_a_folder_of_files_sorted_by_series_is_learned_once(command, tmp_path, stop):
    def write(months):
        for month, rows in SHOPS.groupby(SHOPS.time.dt.month):
            if month in months:
                rows.sort_values("series", kind="stable").to_csv(logs / f"{month}.csv", index=False)

    def run(*more):
        options = "--time=time", "--series=series", "--horizon=7", "--json"
        status, out, error = command("run", logs, *options, *more)
        assert status == 0, error
        return json.loads(out)

    (logs := tmp_path / "logs").mkdir()
    daily = "--checkpoint", tmp_path / "m.npz", "--resume", "--predictions", tmp_path / "p.csv"
    write([1, 2])
    run(*daily, *stop)
    write([3, 4, 5])
    resumed, whole = run(*daily, "--limit=5000"), run()
    assert resumed["rows"] == len(SHOPS) and resumed["mae"] == pytest.approx(whole["mae"])
