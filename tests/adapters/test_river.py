import concurrent.futures
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, evaluate, metrics, preprocessing

import jbels
from tests.streams import drifting, steady

XS, YS = drifting(1000)
QUICK, CHUNKS = jbels.KalmanBELS(), jbels.AOSELM(n_hidden=30, chunk_size=10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jbels.river.Classifier, jbels.river.Regressor])
def test_rivers_checks_pass_with_none_skipped(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


@pytest.mark.parametrize("config", [QUICK, pytest.param(CHUNKS, marks=pytest.mark.slow)])
def test_rivers_loop_gives_the_accuracy_of_evaluate(config):
    rows = [(dict(enumerate(x)), y) for x, y in zip(XS.tolist(), YS.tolist(), strict=True)]
    score = evaluate.progressive_val_score(rows, jbels.river.Classifier(config), metrics.Accuracy())
    assert score.get() == pytest.approx(jbels.evaluate(config, XS, YS).accuracy, abs=0.005)


def test_a_pipeline_with_any_labels():
    model, labels = preprocessing.StandardScaler() | jbels.river.Classifier(), [(1, 2), "NA", -1]
    xs, ys = steady(500)
    for x, y in zip(xs[:400].tolist(), ys, strict=False):
        model.learn_one(dict(enumerate(x)), labels[y])
    hits = [model.predict_one(dict(enumerate(xs[i]))) == labels[ys[i]] for i in range(400, 500)]
    assert np.mean(hits) > 0.8


def test_words_that_are_left_out_count_as_zero():
    model = jbels.river.Classifier()
    for i in range(100):
        model.learn_one({["good", "bad", "fine", "awful"][i % 4]: 1, f"w{i % 3}": 1}, i % 2 == 0)
    assert [model.predict_one({word: 1, "new": 1}) for word in ("fine", "bad")] == [True, False]


def test_a_sensor_that_drops_out_counts_as_its_mean():
    model, (xs, _) = jbels.river.Regressor(), steady(200)
    for a, b in xs[:, :2].tolist():
        model.learn_one({"a": a, "b": 1000 + b}, a + b)
    for row in {"a": 1.0}, {"a": 1.0, "b": None}, {"a": 1.0, "b": np.nan}:
        assert model.predict_one(row) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("gap", [None, np.nan, np.float32("nan"), pd.NA], ids=repr)
def test_a_gap_of_any_kind_is_neither_a_number_nor_a_class(gap):
    model = jbels.river.Classifier(QUICK)
    model.learn_one({"a": 1.0}, "u")
    model.learn_one({"a": gap}, gap)
    assert model.predict_proba_one({"a": gap}) == {"u": 1.0}


def test_dates():
    model, start = jbels.river.Classifier(QUICK), datetime.datetime(2024, 1, 1)
    for hours in range(0, 700, 5):
        time = start + datetime.timedelta(hours=hours)
        model.learn_one({"time": time}, time.hour >= 12)
    assert [model.predict_one({"time": start.replace(hour=h)}) for h in (6, 18)] == [False, True]


@pytest.mark.parametrize("library", [pd, pl])
def test_batches_come_back_in_their_own_library(library):
    frame, model = library.DataFrame({"sky": ["sun", "rain"] * 20}), jbels.river.Classifier(QUICK)
    model.learn_many(frame, library.Series(["no", "yes"] * 20))
    assert model.predict_many(frame).to_list() == ["no", "yes"] * 20
    assert isinstance(model.predict_proba_many(frame), library.DataFrame)


def test_text_in_a_column_of_numbers_is_named_and_nothing_is_lost():
    model = jbels.river.Classifier(QUICK)
    for value in range(30):
        model.learn_one({"a": float(value)}, "u")
    with pytest.raises(ValueError, match="column 'a': '12x' is not a number"):
        model.learn_one({"a": "12x"}, "v")
    assert model.predict_proba_one({"a": 1.0}) == {"u": 1.0}


@pytest.mark.parametrize("kind", [jbels.river.Classifier, jbels.river.Regressor])
def test_text_markers_and_offsets_are_read_as_evaluate_reads_them(kind):
    ys = YS if kind is jbels.river.Classifier else 1e9 + XS[:, 0].astype(float)
    rows = [{str(i): f"{value:.3f}" for i, value in enumerate(x)} for x in XS]
    for row in rows[5::9]:
        row["0"] = "-200"
    model, pairs = kind(QUICK, missing=-200), list(zip(rows, map(str, ys), strict=True))
    for row, y in pairs:
        model.learn_one(row, y)
    expected = jbels.evaluate(QUICK, iter(pairs), missing=-200).model.predict(rows[:50])
    found = [model.predict_one(row) for row in rows[:50]]
    np.testing.assert_allclose(np.array(found, float), expected.astype(float), rtol=0, atol=0.02)


def test_threads_may_share_a_model():
    model, rows = jbels.river.Classifier(QUICK), [dict(enumerate(x)) for x in XS.tolist()]

    def work(i):
        model.learn_one(rows[i], int(YS[i]))
        return sum(model.predict_proba_one(rows[i]).values())

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1000))) == pytest.approx([1] * 1000)
    assert pickle.loads(pickle.dumps(model)).predict_one(rows[0]) == model.predict_one(rows[0])
