"""What a live model does, under its defaults, with the mistakes and the delays of real clients."""

import numpy as np
import pandas as pd
import pytest

import jbels

RNG, DAY = np.random.default_rng(1), 86_400
TABLE = pd.DataFrame({"t": 1.7e9 + 2000.0 * np.arange(4000), "risk": RNG.normal(size=4000)})
TABLE["y"] = np.where(RNG.random(4000) < np.where(TABLE["risk"] > 1, 0.5, 0.03), "bad", "good")
ROWS, LABELS = TABLE.drop(columns="y").to_dict("records"), TABLE["y"].tolist()
BAD = np.flatnonzero(TABLE["y"] == "bad")


@pytest.fixture(scope="module")
def trained():
    return jbels.evaluate(jbels.KalmanBELS(), TABLE[:1000], time="t").model


def test_classes_are_fixed_after_the_first_labels():
    live = jbels.Online()
    live.learn(ROWS[:998], LABELS[:998])
    live.learn(ROWS[998:1000], ["odd", "good"])
    with pytest.raises(ValueError, match="'god' is none of the model's classes"):
        live.learn(ROWS[1000], "god")
    assert live.model.labels.tolist() == ["bad", "good", "odd"]
    (opened := jbels.Online(live.model, new_classes=True)).learn(ROWS[1000], "new")
    assert jbels.Online(opened.model).model.labels.tolist() == ["bad", "good", "odd", "new"]


def test_a_rare_second_class_may_come_late():
    live = jbels.Online()
    live.learn(ROWS[:1100], ["good"] * 1100)
    live.learn(ROWS[1100], "bad")
    assert live.model.labels.tolist() == ["good", "bad"]


def test_unknown_columns_are_left_out_and_counted(trained):
    live, extra = jbels.Online(trained), {f"field{i}": i for i in range(300)}
    assert live.predict(ROWS[1000] | extra, "a") == jbels.Online(trained).predict(ROWS[1000], "a")
    report = live.report()
    assert (report.unknown_values, report.unknown_columns["field0"]) == (300, 1)
    assert "'field0'" in report.notices[0]
    (opened := jbels.Online(trained, new_columns=True)).learn(ROWS[1000] | {"city": "x"}, "bad")
    assert "city" in opened.model.importances


def mean_risk(live, good_labels_after=None):
    """Complaints come within 25 rows. Returns the mean probability of "bad", over its share."""
    risks = []
    for start in range(1000, 3000, 25):
        ids = [*range(start, start + 25)]
        risks += [a.probabilities["bad"] for a in live.predict(ROWS[start : start + 25], ids)]
        live.label(complaints := [i for i in ids if i in BAD], ["bad"] * len(complaints))
        if good_labels_after and start - good_labels_after >= 1000:
            late = [i - good_labels_after for i in ids if i - good_labels_after not in BAD]
            live.label(late, ["good"] * len(late))
    return np.mean(risks[200:900]) / np.mean(TABLE["y"][1200:1900] == "bad")


def test_complaints_that_come_before_the_default_label(trained):
    live = jbels.Online(trained, expire="20d", default_label="good")
    assert 0.7 < mean_risk(live) < 1.4
    report = live.report()
    assert report.held_labels == np.sum((BAD >= 3000 - 864) & (BAD < 3000))
    assert report.confusion[0].sum() / report.confusion.sum() == pytest.approx(0.1, abs=0.03)


def test_complaints_that_come_before_the_clients_other_labels(trained):
    assert 0.7 < mean_risk(jbels.Online(trained), good_labels_after=900) < 1.4


def test_labels_that_come_alike_are_not_held(trained):
    live = jbels.Online(trained)
    live.predict(ROWS[1000:2000], [*range(1000, 2000)])
    some = RNG.permutation(np.arange(1000, 2000))[:200].tolist()
    live.label(some, [LABELS[i] for i in some])
    assert (live.report().labelled_rows, live.report().held_labels) == (200, 0)


def test_only_age_implies_a_label(trained):
    live = jbels.Online(trained, expire="300d", default_label="good", max_waiting=10)
    live.predict(ROWS[1000:1500])
    assert (live.report().waiting, live.report().labelled_rows) == (500, 0)
    with pytest.raises(ValueError, match="say how long that is with expire"):
        jbels.Online(trained, default_label="good")


@pytest.mark.parametrize(("start", "expire"), [(1.7e9, "30d"), (1.7e9, 30 * DAY), (0, 5000)])
def test_a_wild_time_is_refused(start, expire):
    live = jbels.Online(time="t", expire=expire, default_label=0)
    live.predict([{"t": start + i, "a": i % 3} for i in range(300)])
    with pytest.raises(ValueError, match=r"features\.t: .* would expire every row"):
        live.predict({"t": (start + 300) * 10_000, "a": 1})
    live.predict({"t": start + 301, "a": 1})
    assert live.report().waiting == 301


def test_a_unix_time_in_milliseconds_expires_only_what_is_due():
    live = jbels.Online(time="t", expire="5m", default_label=0)
    live.predict([{"t": 1.7e9 + i, "a": i % 3} for i in range(300)])
    live.predict({"t": (1.7e9 + 309) * 1000, "a": 1})
    assert (live.report().waiting, live.report().expired) == (291, 10)


def test_an_answer_that_was_not_given_is_not_scored():
    live = jbels.Online()
    assert [a.prediction for a in live.predict(ROWS[:5], [*range(5)])] == [None] * 5
    live.label([*range(5)], ["good"] * 5)
    report = live.report()
    assert (report.labelled_rows, report.unanswered_rows, report.confusion.sum()) == (5, 5, 0)


def test_a_fleet_that_is_open_to_keys_admits_one_with_its_first_label(tmp_path):
    table = TABLE[:300].assign(shop=["a", "b"] * 150, y=500 + TABLE["risk"])
    live = jbels.Online(jbels.evaluate(jbels.KalmanBELS(), table, target="y", group="shop").model)
    rows = [row | {"shop": f"new{i % 40}"} for i, row in enumerate(ROWS[:80])]
    assert {answer.prediction for answer in live.predict(rows, [*range(80)])} == {None}
    jbels.save(tmp_path / "m.npz", live.model)
    live = jbels.Online(jbels.load_model(tmp_path / "m.npz"), new_keys=True)
    live.label([0, 40], [700.0, 700.0])
    report = live.report()
    assert report.model.members.tolist() == ["a", "b", "new0"]
    assert (report.rows, report.waiting, report.unknown_keys) == (80, 78, 80)
    assert live.predict(rows[0]).prediction == pytest.approx(700, abs=5)


@pytest.fixture(scope="module")
def fleet():
    table = TABLE[:300].assign(shop=["a", "b"] * 150)
    return jbels.evaluate(jbels.KalmanBELS(), table, target="y", group="shop").model


def test_stray_keys_get_no_member_and_one_that_recurs_does(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr("jbels.live.newcomers.MAX_KEYS", 30)
    keys = ["c" if i % 40 == 0 else f"order {i // 3}" for i in range(361)]
    rows = [row | {"shop": key} for row, key in zip(ROWS, keys, strict=False)]
    live = jbels.Online(fleet)
    live.predict(rows[:360], [*range(360)])
    for _ in "first", "retry":
        live.label([*range(360)], LABELS[:360])
    assert live.model.members.tolist() == ["a", "b"]
    assert len(live._service.state.newcomers.counts) == 30
    jbels.save(tmp_path / "m.npz", live.model)
    (live := jbels.Online(jbels.load_model(tmp_path / "m.npz"))).learn(rows[360], "bad")
    report = live.report()
    assert report.model.members.tolist() == ["a", "b", "c"]
    assert (report.rows, report.waiting, report.unknown_keys) == (361, 0, 361)
    assert any(notice.startswith("360 labels were left out") for notice in report.notices)
    assert live.predict(rows[0]).prediction is not None


def test_a_default_label_gives_a_stray_key_no_member(fleet):
    live = jbels.Online(fleet, expire=5, default_label="good")
    live.predict([row | {"shop": f"session {i}"} for i, row in enumerate(ROWS[:50])], [*range(50)])
    assert (live.report().expired, live.model.members.tolist()) == (45, ["a", "b"])
