"""History for each id, and text, as users meet them."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import jbels
from experiments.servers import Client, jbels_serve
from tests.features.logs import payments
from tests.live.feeds import feeds, play, runs

N_ROWS, FIRST_ROWS = 4000, 1000
LOG = payments(N_ROWS)
TABLE = LOG.drop(columns="id")
LATE = {"time": "ts", "label_time": "label_ts"}


def backtest(table=TABLE, model=None, **options):
    return jbels.evaluate(model or jbels.KalmanBELS(), table, probabilities=True, **LATE | options)


def fraud(report):
    return report.proba[:, report.labels.tolist().index("fraud")]


@pytest.fixture(scope="module")
def report():
    return backtest()


def test_ids_and_text_are_found_and_used_unasked(report):
    later = LOG[N_ROWS // 2 :].assign(flagged=fraud(report)[N_ROWS // 2 :] > 0.5)
    by_word = later.note.str.contains("Giftcard")
    by_terminal = later.terminal.str[9:].astype(int) < 6
    by_amount = (later.label == "fraud") & ~by_word & ~by_terminal
    assert all(later.flagged[cause].mean() > 0.8 for cause in (by_word, by_terminal, by_amount))
    assert later.flagged[later.label == "ok"].mean() < 0.01
    assert backtest(history=False).accuracy < report.accuracy - 0.02


def test_reasons_use_the_users_words(report):
    usual = TABLE.query("label == 'ok'").tail(1).drop(columns=["label", "label_ts"])
    changes = {"amount": 8 * usual.amount}, {"terminal": "terminal-1"}, {"note": "giftcard"}
    leads = [next(iter(report.model.explain(usual.assign(**c))[0])) for c in changes]
    assert leads[:2] == [
        "amount, against this customer's usual",
        "label, earlier for this terminal",
    ]
    assert leads[2].startswith("note")


@pytest.mark.parametrize("row", [600, 1500])
def test_a_label_that_has_not_arrived_changes_no_prediction(report, row):
    unknown = TABLE.label_ts > TABLE.ts[row]
    other = TABLE.label.mask(unknown, TABLE.label.map({"ok": "fraud", "fraud": "ok"}))
    changed = fraud(backtest(TABLE.assign(label=other)[:2000]))
    np.testing.assert_array_equal(changed[: row + 1], fraud(report)[: row + 1])
    assert (changed[row + 1 :] != fraud(report)[row + 1 : 2000]).any()


def test_a_run_that_is_saved_and_resumed_gives_the_same(report, command, tmp_path):
    TABLE[:1234].to_csv(path := tmp_path / "log.csv", index=False)
    run = (
        "run",
        path,
        "--probabilities",
        "--predictions=-",
        "--checkpoint",
        (saved := tmp_path / "model.npz"),
    )
    assert command(*run, "--time=ts", "--label-time=label_ts")[0] == 0
    TABLE[:2000].to_csv(path, index=False)
    out = command(*run, "--resume")[1]
    found = [float(line.split(",")[1]) for line in out.splitlines()[-766:]]
    np.testing.assert_allclose(found, fraud(report)[1234:2000], atol=1e-5)
    with np.load(saved) as arrays:
        content = b"".join(np.asarray(arrays[name]).tobytes() for name in arrays)
    assert b"customer-" not in content and b"word1" not in content
    columns = json.loads(command("info", saved, "--json")[1])["columns"]
    assert [columns[name] for name in ("customer", "note")] == ["id", "text"]


@pytest.mark.parametrize("most", [1, 1000], ids=["single", "lists"])
def test_online_gives_the_backtests_answers(report, most):
    answers = play(jbels.Online(time="ts"), feeds(LOG[:1600]), most)
    found = [answer.probabilities["fraud"] for answer in answers[FIRST_ROWS:]]
    np.testing.assert_allclose(found, fraud(report)[FIRST_ROWS:1600], atol=1e-5)


@pytest.mark.slow
def test_a_server_gives_them_too_across_sigkill(tmp_path):
    # Labels come in bursts, which keeps the requests few.
    log, found = LOG[:1600].assign(label_ts=(LOG.label_ts // 500 + 1) * 500 - 1), []
    requests = [*runs(feeds(log))]
    for part in np.array_split(np.arange(len(requests)), 4):
        with jbels_serve(tmp_path, "--time=ts") as (_, port), closing(Client(port)) as client:
            for route, items in map(requests.__getitem__, part):
                answers = client.json(route, items)
                found += [a["probabilities"].get("fraud") for a in answers if route == "predict"]
    expected = fraud(backtest(log.drop(columns="id")))
    np.testing.assert_allclose(found[FIRST_ROWS:], expected[FIRST_ROWS:], atol=1e-5)


def test_predicting_a_file_counts_its_earlier_rows_and_leaves_the_model_alone(report):
    rows = TABLE.tail(1).drop(columns=["label", "label_ts"]).sample(30, replace=True)
    first = report.model.predict_proba(rows)
    assert len(np.unique(first[:, 0])) > 1
    np.testing.assert_array_equal(report.model.predict_proba(rows), first)


def test_the_rows_own_id_does_not_take_the_place_of_one_that_recurs():
    names = backtest(LOG[:1000]).model.importances
    assert "label, earlier for this customer and terminal" in names


def test_a_fleet_keeps_a_history_for_each_member():
    table = TABLE[:2400].assign(region=["north", "south"] * 1200)
    fleet = backtest(table, group="region", target="label")
    other = table.assign(amount=table.amount.mask(table.region == "south", 2 * table.amount))
    changed = backtest(other, group="region", target="label")
    np.testing.assert_array_equal(fraud(changed)[::2], fraud(fleet)[::2])


def test_numbers_are_ids_only_when_named_and_a_notice_suggests_it(report):
    table = TABLE[:1500].assign(customer=TABLE.customer.str[9:].astype(int) + 5000)
    assert any("--categorical customer" in notice for notice in backtest(table).notices)
    named = backtest(table, categorical="customer")
    assert not any("customer" in notice for notice in named.notices)
    np.testing.assert_allclose(fraud(named), fraud(report)[:1500], atol=1e-5)


def test_a_column_gets_a_history_when_its_values_become_many():
    rng = np.random.default_rng(0)
    shop = np.append(rng.integers(3, size=1100), rng.integers(400, size=1900))
    table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "y": shop % 7 + rng.random(3000)})
    whole = jbels.evaluate(jbels.KalmanBELS(), table)
    assert "y, earlier for this shop" in whole.model.importances
    live = jbels.Online(task="regression")
    found = [live.predict({"shop": row.shop}, id=i).prediction for i, row in _each(table, live)]
    np.testing.assert_allclose(found[FIRST_ROWS:], whole.predictions[FIRST_ROWS:1300], atol=1e-3)


def _each(table, live):
    for i, row in enumerate(table[:1300].itertuples()):
        yield i, row
        live.label(i, row.y)


def topics(n_rows, words):
    """The last topic comes late."""
    rng = np.random.default_rng(0)
    topic = rng.integers(2, size=n_rows) + (np.arange(n_rows) > 1100) * rng.integers(2, size=n_rows)
    filler = rng.choice(words[3:], (n_rows, 5))
    texts = [[*rest[:2], words[own], *rest[2:]] for own, rest in zip(topic, filler, strict=True)]
    return texts, topic


@pytest.mark.parametrize(
    ("words", "space"),
    [([f"Wort{i}" for i in range(99)], " "), ([chr(0x4E00 + i) * 2 for i in range(99)], "")],
    ids=["spaced", "Chinese"],
)
def test_text_alone_is_enough(words, space):
    texts, topic = topics(1600, words)
    found = jbels.evaluate(jbels.KalmanBELS(), {"text": [*map(space.join, texts)], "y": topic})
    assert np.mean(found.predictions[-200:] == topic[-200:]) > 0.95


def test_text_can_be_named_and_serves_another_learner():
    topic = np.arange(600) % 2
    table = {"title": [f"{'Up' if t else 'down'}/{i}" for i, t in enumerate(topic)], "y": topic}
    found = jbels.evaluate(jbels.AOSELM(), table, text="title")
    assert np.mean(found.predictions[300:] == topic[300:]) > 0.95


def test_a_sweep_has_the_same_history():
    table = TABLE[:1500].drop(columns=["ts", "label_ts"])
    swept = jbels.sweep(jbels.KalmanBELS(), table, grid={"vote_rate": [1.0]}, delay=50)
    alone = jbels.evaluate(jbels.KalmanBELS(), table, delay=50)
    assert swept.runs[0]["accuracy"] == pytest.approx(alone.accuracy)
