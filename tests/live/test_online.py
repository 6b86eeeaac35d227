import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.data import Limits
from jbels.engine.preparing import Preparer
from jbels.live import online
from tests.live.feeds import SMALL, feeds, joined_table, play, same_states
from tests.streams import counting_compiles

TABLE = joined_table(1200)
STEPS = feeds(TABLE)
LATE = {"time": "ts", "label_time": "label_ts", "ignore": "id", "target": "label"}
ROW = {"shop": "north", "amount": 1.5}


@pytest.fixture(scope="module")
def learned():
    table = TABLE[["shop", "amount", "label"]][:1000]
    return jbels.evaluate(SMALL, table).model


@pytest.mark.parametrize(
    "config",
    [
        jbels.KalmanBELS(),
        pytest.param(jbels.AOSELM(n_hidden=8, chunk_size=7), marks=pytest.mark.slow),
    ],
)
def test_it_predicts_what_evaluate_does(config):
    expected = jbels.evaluate(config, TABLE, probabilities=True, **LATE)
    live = jbels.Online(config, time="ts")
    found = [answer.probabilities["ok"] for answer in play(live, STEPS)[1000:]]
    np.testing.assert_allclose(found, expected.proba[1000:, 1], atol=1e-5)
    report = live.report()
    assert (report.rows, report.labelled_rows) == (1200, expected.labelled_rows)
    assert report.waiting == expected.events_without_label > 0


def test_neither_batches_nor_a_checkpoint_change_a_bit(tmp_path):
    whole, cut = jbels.Online(SMALL, time="ts"), jbels.Online(SMALL, time="ts")
    answers = []
    for steps in STEPS[:150], STEPS[150:2200], STEPS[2200:]:
        answers += play(cut, steps, most=1)
        jbels.save(tmp_path / "m.npz", cut.model)
        cut = jbels.Online(jbels.load_model(tmp_path / "m.npz"))
    assert answers == play(whole, STEPS)
    assert same_states(cut.model, whole.model)
    assert cut.report().confusion.tolist() == whole.report().confusion.tolist()


def test_quantities():
    """Whole numbers give both the same offset: another one rounds otherwise, and moves splits."""
    table = TABLE.assign(label=5e6 + (3 * TABLE["amount"].fillna(0)).round())
    expected = jbels.evaluate(SMALL, table, task="regression", **LATE)
    live = jbels.Online(SMALL, time="ts", task="regression")
    answers = play(live, feeds(table))
    found = [answer.prediction for answer in answers[1000:]]
    np.testing.assert_allclose(found, expected.predictions[1000:], atol=0.01, rtol=0)
    with pytest.raises(ValueError, match="label: 'many' is not a number"):
        live.label("T0", "many")


def test_a_fleet_from_a_backtest():
    table = TABLE.assign(shop=TABLE["shop"].where(TABLE.index < 1100, "west"))
    first, rest = table[:1000], table[1000:]
    model = jbels.evaluate(SMALL, first, group="shop", **LATE).model
    live = jbels.Online(model, new_keys=True)
    rest = rest.assign(label_ts=rest["ts"] + 0.5)
    found = [answer.probabilities.get("ok", 0.5) for answer in play(live, feeds(rest))]
    drained = jbels.Online(model).model
    expected = jbels.evaluate(drained, rest, probabilities=True)
    np.testing.assert_allclose(found, expected.proba[:, 1], atol=1e-4)
    assert live.report().members["member"].tolist() == ["north", "south", "east", "west"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda live: live.predict({"amount": "lots"}), "features.amount: 'lots' is not a number"),
        (lambda live: live.predict({"amount": [1], "shop": "x"}), "features.amount: it must be"),
        (lambda live: live.predict({"colour": 1}), "none of the model's columns"),
        (lambda live: live.predict(ROW, id=1.5), "id: it must be a text or a whole number"),
        (lambda live: live.label("T9", "new"), "no row with the id 'T9'"),
        (lambda live: live.label("done", "new"), "'new' contradicts the row 'done'"),
        (lambda live: live.label("open", None), "label: it is missing"),
        (lambda live: live.label("open", 0.25), "a quantity needs a model"),
        (lambda live: live.learn({"shop": "new", "amount": "x"}, "ok"), "not a number"),
        (lambda live: live.label("open", "okk"), "'okk' is none of the model's classes"),
        (lambda live: live.learn([ROW, ROW], ["ok"]), "one for each of the 2 rows"),
    ],
)
def test_bad_input_changes_nothing(learned, call, message):
    live, untouched = jbels.Online(learned), jbels.Online(learned)
    for own in live, untouched:
        own.predict(ROW, "open")
        own.learn(ROW, "ok", "done")
    with pytest.raises(ValueError, match=message):
        call(live)
    assert live.predict(ROW, "next") == untouched.predict(ROW, "next")
    assert same_states(live.model, untouched.model)


def test_a_bad_row_harms_no_other(learned):
    live = jbels.Online(learned)
    with pytest.raises(ValueError, match=r"item 1: features\.amount.*1 of the 3"):
        live.predict([ROW, {"amount": "x"}, ROW], ["a", "b", "c"])
    live.label(["a", "c"], ["ok", "fraud"])
    assert live.report().labelled_rows == 2


def test_a_limit_refuses_the_label_and_keeps_the_row(learned):
    live = jbels.Online(learned, limits=Limits(max_classes=2), new_classes=True)
    live.predict(ROW, "a")
    with pytest.raises(ValueError, match="over 2 classes"):
        live.label("a", "third")
    live.label("a", "ok")
    assert live.report().labels.tolist() == ["fraud", "ok"]


def test_the_target_cannot_leak(learned):
    leaking, plain = jbels.Online(learned), jbels.Online(learned)
    frame = pd.DataFrame([ROW | {"label": "ok"}])
    assert leaking.predict(frame, ["a"]) == [plain.predict(ROW, "a")]


def test_rows_expire_by_the_wall_clock(learned, monkeypatch):
    live = jbels.Online(learned, expire="30d", default_label="ok")
    for day, id in (0, "old"), (20, "young"):
        monkeypatch.setattr(online, "wall_clock", lambda day=day: day * 86_400.0)
        live.predict(ROW, id)
    monkeypatch.setattr(online, "wall_clock", lambda: 31 * 86_400.0)
    report = pickle.loads(pickle.dumps(live)).report()
    assert (report.waiting, report.expired, report.labelled_rows) == (1, 1, 1)
    with pytest.raises(ValueError, match="expired, and was learned with the default label 'ok'"):
        live.label("old", "fraud")


def test_rows_expire_by_their_time_column():
    live = jbels.Online(SMALL, time="ts", expire=25)
    live.predict([ROW | {"ts": ts} for ts in (0, 10, 20, 30)], [*"abcd"])
    with pytest.raises(ValueError, match="has expired, and was dropped"):
        live.label("a", "ok")
    assert live.report().waiting == 3


def test_threads_share_it(learned):
    live = jbels.Online(learned)

    def work(i):
        answer = live.predict(ROW | {"amount": i % 50}, i % 50)
        live.label(i % 50, "ok")
        return answer

    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(work, range(150))]
    assert answers[:50] == answers[50:100] == answers[100:]
    assert live.report().labelled_rows == 50


@pytest.mark.slow
@pytest.mark.parametrize("new", ["category", "class"])
def test_growth_that_was_prepared_compiles_nothing(new):
    config = jbels.AOSELM(n_hidden=11 + len(new), chunk_size=1)
    live = jbels.Online(
        jbels.evaluate(config, TABLE[["shop", "amount", "label"]][:50]).model, new_classes=True
    )
    live.learn(ROW, "ok")
    (preparer := Preparer()).look_ahead(engine := live._service.engine)
    preparer._thread.join()
    engine.settle()
    before = engine.runner.states.layout
    with counting_compiles() as compiles:
        live.learn(*((ROW, "new") if new == "class" else (ROW | {"shop": "new"}, "ok")))
        assert live.model.config == engine.runner.config
    assert compiles == []
    assert engine.runner.states.layout != before


def test_the_columns_that_matter():
    rng = np.random.default_rng(0)
    table = {"noise": rng.normal(size=300), "shop": rng.choice(["a", "b"], 300)}
    live = jbels.Online(SMALL)
    live.learn(table, table["shop"] == "a")
    shares = live.model.importances
    assert [*shares] == ["shop", "noise"]
    assert shares["shop"] > 0.7


@pytest.mark.slow
def test_without_the_kernel_the_first_rows_need_one_program(jax_path):
    live = jbels.Online(jbels.KalmanBELS(n_enhancement=6, window=20, trees=False), time="ts")
    play(live, STEPS[:3])
    with counting_compiles() as compiles:
        play(live, STEPS[3:60])
    assert "jit(run_steps)" not in compiles
