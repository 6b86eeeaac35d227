import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.answers.recent import RecentRows
from tests.configs import KALMAN, KALMAN_OPTIONS

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(3000, 3)), columns=["price", "size", "noise"])
FRAME["shop"] = RNG.choice(["north", "south", "east"], 3000)
FRAME["sold"] = -3 * FRAME.price + FRAME["size"] + 4 * (FRAME.shop == "north")


@pytest.fixture(scope="module")
def report():
    return jbels.evaluate(KALMAN, FRAME, importances=True)


def test_importances_are_by_the_users_columns(report):
    shares = report.model.importances
    assert [*shares] == ["price", "shop", "size", "noise"]
    assert (sum(shares.values()), shares["noise"] < 0.03) == (pytest.approx(1), True)
    assert report.importances == pytest.approx(shares, abs=1e-4)
    assert report.importance_rows.tolist() == [1000, 2000, 3000]
    assert report.window_importances["price"][-1] == report.importances["price"]


def test_asking_changes_no_prediction(report):
    np.testing.assert_array_equal(jbels.evaluate(KALMAN, FRAME).predictions, report.predictions)


def test_contributions_are_the_terms_of_a_sum(report, tmp_path):
    jbels.save(tmp_path / "m.npz", report.model)
    row = {"price": [1.0], "size": [0.5], "noise": [1.0], "shop": ["north"]}
    [leading] = jbels.load_model(tmp_path / "m.npz").explain(row, 3)
    assert leading == pytest.approx({"price": -3, "shop": 8 / 3, "size": 0.5}, abs=0.4)
    assert [*leading][2] == "size"


def test_each_member_of_a_fleet_has_its_own_reasons_and_lags_have_names():
    sold = np.where(FRAME.shop == "north", FRAME.price, FRAME["size"])
    model = jbels.evaluate(KALMAN, FRAME.assign(sold=sold), group="shop", lags=[2]).model
    rows = FRAME[:2].assign(shop=["north", "south"], price=1.0, size=-1.0)
    assert [[*own] for own in model.explain(rows, 1)] == [["price"], ["size"]]
    assert next(iter(model.member("north").importances)) == "price"
    assert "sold (lag 2)" in model.importances


def test_a_run_explains_without_its_rows_labels(command, file, tmp_path):
    def explained(frame):
        options = *KALMAN_OPTIONS, "--task=regression"
        outputs = "--predictions", tmp_path / "p.csv", "--explain=5"
        assert command("run", file(frame.to_csv(index=False)), *options, *outputs)[0] == 0
        return pd.read_csv(tmp_path / "p.csv")

    first = explained(frame := FRAME[:300].copy())
    assert first.reason_1[200:].isin(["price", "shop"]).mean() > 0.8
    assert first.reason_5.isna().all()
    frame.loc[280, "sold"] += 5
    pd.testing.assert_frame_equal(explained(frame)[:281], first[:281])


def test_the_recent_rows_do_not_depend_on_the_batches():
    x, samples = np.arange(5000.0)[:, None], [RecentRows(), RecentRows()]
    samples[0].add(x, None)
    for part in np.split(x, [1, 300, 700, 701]):
        samples[1].add(part, None)
    np.testing.assert_array_equal(*(own.rows()[0] for own in samples))
    assert 3800 < samples[0].rows()[0].mean() < 4200
