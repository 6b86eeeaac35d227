"""The same events and labels give the same predictions, whichever way they come in."""

import copy
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.engine import batching
from tests.live.feeds import feeds, joined_table, play
from tests.serve.local import serving

N_ROWS, FIRST_ROWS = 1150, 1000
TABLE = joined_table(N_ROWS).dropna(subset="label")[["shop", "amount", "label"]]
TABLE = TABLE.assign(items=np.arange(len(TABLE)) % 7)[["shop", "amount", "items", "label"]]
FEATURES, LABELS = TABLE.drop(columns="label"), TABLE["label"].tolist()
ROWS = [{k: v for k, v in row.items() if v == v} for row in FEATURES.to_dict("records")]


def through_online(model=None, rows=slice(None)):
    live, found = jbels.Online(model), []
    for i in range(len(ROWS))[rows]:
        found.append(live.predict(ROWS[i], id=i).probabilities.get("ok", 0))
        live.label(i, LABELS[i])
    return found, live.model


def through_river(model=None, rows=slice(None)):
    adapter, found = jbels.river.Classifier(model), []
    for row, label in zip(ROWS[rows], LABELS[rows], strict=True):
        found.append(adapter.predict_proba_one(row).get("ok", 0))
        adapter.learn_one(row, label)
    return found, adapter.model


def through_scikit_learn(model=None, rows=slice(None)):
    """A call costs milliseconds, so the long stretches between two stages are given whole."""
    adapter, found, indices = jbels.sklearn.Classifier(model), [], range(len(ROWS))[rows]
    starts = [
        i for i in indices if i < 70 or 256 <= i < 270 or 1000 <= i < 1030 or i == len(ROWS) - 1
    ]
    for start, stop in itertools.pairwise([*starts, indices.stop]):
        shares = {}
        if start or model:
            proba = adapter.predict_proba(FEATURES[start : start + 1])[0]
            shares = dict(zip(adapter.classes_, proba, strict=True))
        found += [shares.get("ok", 0)] + [np.nan] * (stop - start - 1)
        adapter.partial_fit(FEATURES[start:stop], LABELS[start:stop])
    return found, adapter.model_


def through_evaluate(model=None, rows=slice(None)):
    report = jbels.evaluate(model or jbels.KalmanBELS(), TABLE[rows], probabilities=True)
    return report.proba[:, 1].tolist(), report.model


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    found = {"online": through_online(), "river": through_river(), "evaluate": through_evaluate()}
    found["scikit-learn"] = through_scikit_learn()
    with serving(folder := tmp_path_factory.mktemp("served"), jbels.KalmanBELS()) as server:
        answers = []
        for i, (row, label) in enumerate(zip(ROWS, LABELS, strict=True)):
            answer = server.post("/predict", {"id": i, "features": row}).json()
            answers.append(answer["probabilities"].get("ok", 0))
            server.post("/label", {"id": i, "label": label})
    found["server"] = answers, jbels.load_model(folder / "checkpoint.npz")
    return found


@pytest.mark.parametrize("name", ["river", "scikit-learn", "server"])
def test_all_that_answer_at_once_agree_from_the_first_row(results, name):
    found, expected = np.array([results[name][0], results["online"][0]])
    asked = ~np.isnan(found)
    assert asked.sum() > 100
    np.testing.assert_allclose(found[asked], expected[asked], atol=1e-6)


def test_backtests_agree_with_them_after_the_first_rows(results, command, tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False)
    _, out, _ = command("run", path, "--predictions", "-", "--probabilities")
    from_file = pd.read_csv(io.StringIO(out)).filter(like="ok").iloc[:, 0]
    for found in results["evaluate"][0], from_file:
        np.testing.assert_allclose(found[FIRST_ROWS:], results["online"][0][FIRST_ROWS:], atol=1e-5)


@pytest.mark.parametrize("name", ["online", "river", "scikit-learn", "server", "evaluate"])
def test_each_model_has_reasons_and_goes_on_in_any_other(results, name):
    model, again = results[name][1], slice(8)
    assert next(iter(model.importances)) == "amount"
    assert next(iter(model.explain(FEATURES[:1].assign(amount=3.0))[0])) == "amount"
    expected = through_evaluate(results["evaluate"][1], again)[0]
    for go_on in through_river, through_scikit_learn, through_evaluate:
        np.testing.assert_allclose(go_on(model, again)[0], expected, atol=1e-5)
    live = jbels.Online(model)
    assert live.predict(ROWS[0]).probabilities["ok"] == pytest.approx(expected[0], abs=1e-5)


# Labels come up to 40 rows late. Every tenth event ends a run of them, to keep the calls few.
DATED = joined_table(400)
DATED["label_ts"] = (DATED["label_ts"] // 100 + 1) * 100 - 1
DATED[["ts", "label_ts"]] = DATED[["ts", "label_ts"]] * 600 + 1.7e9
DATED["ts"], DATED["label_ts"] = (
    pd.to_datetime(DATED[name], unit="s").astype(str) for name in ("ts", "label_ts")
)
BY_DAY = DATED.assign(label=np.where(DATED["ts"].str[11:13] < "08", "fraud", DATED["label"]))
QUANTITIES = DATED.assign(label=3 + DATED["amount"].fillna(0).clip(-2.9) - 9 * (DATED.index == 300))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (BY_DAY, {}),
        (BY_DAY, {"budget": 0.1, "positive": "fraud"}),
        (DATED, {"group": "shop"}),
        (QUANTITIES, {"task": "regression", "level": 0.99}),
    ],
    ids=["time gate", "budget", "fleet", "floor"],
)
def test_the_shortcut_changes_no_bit(table, options, monkeypatch):
    def run():
        live = jbels.Online(time="ts", **options)
        answers = play(live, feeds(table), most=50)
        report = live.report()
        return answers, report.confusion.tolist(), report.drifts.tolist(), report.missing_values

    quick = run()
    monkeypatch.setattr(batching, "takes_shortcut", lambda runner: False)
    assert quick == run()


@pytest.mark.parametrize("options", [{"lags": 2}, {"group": "shop"}])
def test_an_adapter_holds_lags_and_fleets(options):
    table = TABLE[:400]
    first = jbels.evaluate(jbels.KalmanBELS(), table[:350], **options).model
    expected = jbels.evaluate(first, table[350:], probabilities=True).proba[:, 1]
    np.testing.assert_allclose(through_river(first, slice(350, 400))[0], expected, atol=1e-5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_adapter_goes_on_alike(clone):
    adapter = jbels.river.Classifier()
    adapter.learn_many(FEATURES[:50], LABELS[:50])
    adapter.predict_one(ROWS[50])
    other = clone(adapter)
    for each in adapter, other:
        each.learn_many(FEATURES[50:100], LABELS[50:100])
    assert other.predict_proba_one(ROWS[100]) == adapter.predict_proba_one(ROWS[100])
