"""`compare` with saved models, columns of scores, and intervals for the differences."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jbels
from experiments import generated_panels
from experiments.coverage import coverage

KALMAN = jbels.KalmanBELS()
RNG, N, OLD = np.random.default_rng(0), 2000, 1200
X = RNG.normal(size=(N, 2)).round(4)
RISK = 1 / (1 + np.exp(-3 * X[:, 0]))
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "shop": RNG.choice([*"xyz"], N)})
FRAME["y"] = np.where(RNG.random(N) < RISK, "yes", "no")
TIMES = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(N), "h")
TIMED = FRAME.assign(ts=TIMES, known=TIMES + pd.Timedelta("2D"))[["ts", "known", *FRAME]]


@pytest.fixture(scope="module")
def old():
    return jbels.evaluate(KALMAN, FRAME[:OLD]).model


def lead(result, metric):
    [found] = [row for row in result.differences if row["metric"] == metric]
    return found


@pytest.mark.parametrize("start", [0, 700, OLD - 100, OLD])
def test_no_one_is_scored_on_rows_that_a_saved_model_has_learned(old, start):
    rows = FRAME[start:][["shop", "b", "a", "y"]]
    result = jbels.compare({"old": old, "majority": "majority"}, rows)
    # The baseline needs one label, so a stream of new rows is scored from its second.
    first = max(OLD, start + 1)
    answers = jbels.evaluate(old, FRAME[OLD:]).predictions[first - OLD :]
    assert result.runs[0]["accuracy"] == np.mean(answers == FRAME.y[first:])
    assert f"the same {N - first} rows" in repr(result)
    assert lead(result, "accuracy")["high"] < 0


def test_rows_are_recognised_in_another_order_and_among_few_values():
    shuffled = jbels.evaluate(KALMAN, FRAME[:OLD], shuffle=True).model
    notes = jbels.compare([shuffled], FRAME).notes
    assert "from row 1,201" in notes[0]
    few = FRAME[["shop", "y"]]
    model = jbels.evaluate(KALMAN, few[:OLD]).model
    assert "from row 1,201" in jbels.compare([model], few).notes[0]
    assert "none of the rows was recognised" in jbels.compare([model], few[OLD:]).notes[0]


def test_a_slice_from_the_middle_of_a_long_past_is_recognised(tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"a": rng.normal(size=40_000), "user": rng.zipf(1.3, 40_000).astype(str)})
    rows = rows.assign(user="u" + rows.user, a=rows.a.mask(rows.index % 7 == 0), y=rows.a > 0)
    small = jbels.KalmanBELS(n_enhancement=6, window=24, trees=False)
    jbels.save(tmp_path / "m.npz", jbels.evaluate(small, rows[:39_000]).model)
    live = jbels.Online(small, target="y")
    live.learn(rows[:9000].drop(columns="y"), rows.y[:9000].tolist())
    for model in live.model, jbels.load_model(tmp_path / "m.npz"):
        with pytest.raises(ValueError, match="is left to score"):
            jbels.compare([model], rows[2003:2103])
        assert "none of the rows was recognised" in jbels.compare([model], rows[39_000:]).notes[0]


def test_a_calendar_that_comes_round_again_is_not_taken_for_the_past():
    hours = pd.date_range("2022-01-01", "2023-02-01", freq="h")
    rows = pd.DataFrame({"month": hours.month, "day": hours.day, "hour": hours.hour})
    rows["y"] = np.random.default_rng(0).normal(hours.hour)
    model = jbels.evaluate(jbels.KalmanBELS(trees=False), rows[:8760]).model
    assert "none of the rows was recognised" in jbels.compare([model], rows[8760:]).notes[0]
    with pytest.raises(ValueError, match="is left to score"):
        jbels.compare([model], rows[50:700])


def test_a_live_models_events_are_recognised():
    live = jbels.Online(target="y")
    live.learn(FRAME[:OLD].drop(columns="y"), FRAME.y[:OLD].tolist())
    result = jbels.compare([live.model], TIMED[300:], time="ts", label_time="known")
    assert "from row 901" in result.notes[0]
    assert result.runs[0]["accuracy"] > 0.78
    with pytest.raises(ValueError, match="is left to score"):
        jbels.compare([live.model], FRAME[:5].assign(served_version=0), ignore="served_version")


def test_a_saved_model_keeps_its_times_and_its_waiting_labels(command, tmp_path):
    late = {"time": "ts", "label_time": "known"}
    model = jbels.evaluate(KALMAN, TIMED[:OLD], **late).model
    jbels.save(path := tmp_path / "old, really.npz", model)
    TIMED.to_csv(rows := tmp_path / "rows.csv", index=False)
    status, out, _ = command("compare", rows, "--model", path, "--model=kalman", "--json")
    saved, fresh = json.loads(out)["runs"]
    assert (status, saved["label_delay"]) == (0, 48)
    assert saved["log_loss"] == pytest.approx(fresh["log_loss"], rel=1e-3)
    assert "would overwrite" in command("compare", rows, "--model", path, "--results", path)[2]
    with pytest.raises(ValueError, match=r"no row .* is left to score, without the 50 that"):
        jbels.compare([model], TIMED[100:150].assign(a=0.5))


def test_a_saved_model_has_its_own_classes_and_offsets():
    model = jbels.evaluate(KALMAN, FRAME[:OLD].assign(y=["maybe", *FRAME.y[1:OLD]])).model
    [run] = jbels.compare([model], FRAME[OLD:]).runs
    assert (run["accuracy"] > 0.78, run["roc_auc"] > 0.85) == (True, True)
    sizes = FRAME.assign(y=1e7 + np.arange(N) + 5 * FRAME.a)
    model = jbels.evaluate(KALMAN, sizes[:OLD]).model
    errors = np.abs(jbels.evaluate(model, sizes[OLD:]).predictions - sizes.y[OLD:])
    assert jbels.compare([model], sizes[OLD:]).runs[0]["mae"] == pytest.approx(
        errors[1:].mean(), rel=1e-3
    )


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (FRAME[:OLD], {}, "no row of the data is left"),
        (FRAME, {"shuffle": True}, "would be mixed"),
        (FRAME, {"scores": "a"}, "it reads column a"),
        (FRAME, {"target": "shop"}, "it predicts y, and not shop"),
        (FRAME.drop(columns="b"), {}, "lacks the model's column b"),
        (FRAME, {"horizon": 5}, "another horizon"),
    ],
)
def test_an_unfair_comparison_is_refused(old, rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        jbels.compare([old], rows, **options)


def test_scores_are_never_a_feature(old):
    rows = FRAME.assign(served_proba_yes=(FRAME.y == "yes") * 0.9, served_prediction=FRAME.y)
    learners = {"old": old, "new": KALMAN, "trees": "lightgbm"}
    theirs, *ours = jbels.compare(
        learners, [rows.to_dict("records")], scores="served_proba_yes"
    ).runs
    assert theirs["accuracy"] == 1
    without = jbels.compare(learners, FRAME).runs
    assert [run["log_loss"] for run in ours] == pytest.approx([run["log_loss"] for run in without])


def test_scores_are_probabilities_ranks_classes_or_quantities():
    truth, gaps = FRAME.y == "yes", np.where(np.arange(N) < 500, np.nan, 1)
    said = np.where(RISK > 0.5, "yes", "no")
    rows = FRAME.assign(p=RISK * gaps, points=600 + 50 * FRAME.a, said=said, backwards=1 - RISK)
    result = jbels.compare([], rows, scores=["p", "points", "said", "backwards"])
    p, points, classes, _ = result.runs
    assert result.metric == "roc_auc"
    assert p["log_loss"] == pytest.approx(metrics.log_loss(truth[500:], RISK[500:]))
    assert points["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(truth[500:], RISK[500:]), abs=1e-3
    )
    assert classes["accuracy"] == p["accuracy"]
    assert np.isnan([points["accuracy"], classes["log_loss"]]).all()
    assert "500 that have no value in p" in repr(result)
    assert ["has the lower ones" in note for note in result.notes[1:]] == [False] * 3 + [True]
    sizes = pd.DataFrame({"a": FRAME.a, "y": 1e7 + FRAME.b, "guess": 1e7 + FRAME.b + 2})
    assert jbels.compare([], sizes, scores="guess").runs[0]["mae"] == pytest.approx(2)


def test_scores_that_cannot_be_read_are_refused():
    with pytest.raises(ValueError, match=r"column 'shop': '.' is not a number, nor does"):
        jbels.compare([], FRAME, scores="shop")
    with pytest.raises(ValueError, match="say with --positive"):
        jbels.compare([], FRAME, target="shop", scores="a")


def test_an_interval_is_wider_where_a_lead_comes_in_spells():
    wrong = np.repeat([1, 0, 0, 1, 1, 0, 1, 0, 0, 0], N // 10) == 1
    rows = FRAME.assign(
        right=FRAME.y,
        spells=FRAME.y.mask(wrong, "no"),
        mixed=FRAME.y.mask(RNG.permutation(wrong), "no"),
    )
    spells, mixed = (
        lead(jbels.compare([], rows, target="y", scores=["right", name]), "accuracy")
        for name in ("spells", "mixed")
    )
    assert spells["high"] - spells["low"] > 3 * (mixed["high"] - mixed["low"]) > 0
    few = jbels.compare([], rows[:50], target="y", scores=["right", "mixed"])
    assert np.isnan(lead(few, "accuracy")["low"])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_intervals_cover_the_true_difference(task):
    assert all(0.88 < share < 0.995 for share in coverage(task, 3000, 30, 200).values())


def test_an_export_does_not_give_its_labels_away():
    rng, n = np.random.default_rng(0), 3000
    amount, received = rng.normal(size=n), pd.date_range("2025-01-01", periods=n, freq="10min")
    chance = np.where(amount > 1, 0.3, 0.03)
    fraud = rng.random(n) < chance
    waits = pd.to_timedelta(np.where(fraud, rng.uniform(1, 40, n), 72), "h")
    export = {"id": range(n), "received": received, "label_time": received + waits}
    export |= {"served_version": range(n), "served_proba_1": chance, "served_prediction": fraud}
    export = pd.DataFrame(export | {"amount": amount, "fraud": fraud * 1})
    assert jbels.evaluate(jbels.KalmanBELS(), export).average_precision < 0.3
    with pytest.warns(UserWarning, match="server's export"):
        served, ours = jbels.compare("kalman", export, scores="served_proba_1").runs
    assert ours["average_precision"] < served["average_precision"] + 0.02


def test_a_file_that_was_learned_from_a_folder_is_recognised(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        x = rng.normal(size=1500)
        pd.DataFrame({"x": x, "y": x > 0}).to_csv(tmp_path / f"{name}.csv", index=False)
    model = jbels.evaluate(jbels.KalmanBELS(), tmp_path).model
    with pytest.raises(ValueError, match="already learned"):
        jbels.compare([model, "majority"], tmp_path / "a.csv")


def test_a_saved_model_lends_its_series_to_the_others():
    shops = generated_panels.shops(6, 120)
    options = {"time": "time", "series": "series"}
    model = jbels.evaluate(jbels.KalmanBELS(), shops[:400], **options).model
    saved, new = jbels.compare([model, "kalman"], shops).runs
    assert new["mae"] == pytest.approx(saved["mae"], rel=0.02)
