import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

import jbels
from jbels.answers.decisions import Alerts, Policy
from jbels.data.arguments import roles_for
from jbels.data.encoding.categories import Labels
from jbels.engine.delays import label_delay
from jbels.engine.forecasting import ForecastOptions
from jbels.studies.recording import record
from jbels.studies.replay import replayed
from tests.configs import KALMAN_OPTIONS, in_chunks
from tests.serve.local import serving

CHUNKS, QUICK = in_chunks(4), (*KALMAN_OPTIONS, "--set=chunk_size=4")
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(4000, 4)), columns=["amount", "age", "u", "v"])
IS_FRAUD = (FRAME.amount - FRAME.age / 2 + RNG.normal(size=4000) / 2 > 2).to_numpy()
FRAME["kind"] = np.where(IS_FRAUD, "fraud", "ok")


def paced(scores, budget, cuts=()):
    alerts, encoder = (
        Alerts(Policy(budget=budget), "1"),
        SimpleNamespace(labels=Labels([1], {"1": 0}), n_outputs=1),
    )
    parts = [
        {"prediction": 0 * p, "proba": p[:, None], "cold": p < 0}
        for p in np.split(scores, sorted(cuts))
    ]
    return np.concatenate([alerts.decide(part, encoder) for part in parts])


@given(
    budget=st.sampled_from([0.002, 0.01, 0.2]),
    trend=st.sampled_from([-3, 0, 3]),
    digits=st.sampled_from([0, 6]),
    cuts=st.lists(st.integers(0, 5000), max_size=4),
)
def test_a_budget_holds_however_scores_move(budget, trend, digits, cuts):
    scores = 0.01 + np.round(RNG.random(5000) * np.exp(trend * np.linspace(0, 1, 5000)), digits)
    scores /= 21
    flags = paced(scores, budget, cuts)
    assert abs(flags.sum() - 5000 * budget) < 7 * max(500 * budget, 5)
    np.testing.assert_array_equal(flags, paced(scores, budget))
    np.testing.assert_array_equal(flags[:3000], paced(scores[:3000], budget))


def test_a_budget_flags_high_scores():
    scores = np.random.default_rng(1).random(20_000)
    assert np.median(scores[paced(scores, 0.01)]) > 0.99


@pytest.mark.parametrize("start", [12_000, 12_070])
def test_a_burst_is_flagged_whole_and_paid_back(start):
    scores = np.random.default_rng(2).beta(1, 200, 40_000)
    scores[start : start + 201] = 0.97
    flags = paced(scores, 0.01, [start + 50])
    assert flags[start : start + 201].all()
    assert abs(flags.sum() - 400) < 10


def test_the_debt_is_bounded_when_all_scores_stay_high():
    scores = np.append(np.random.default_rng(2).beta(1, 200, 5000), np.full(15_000, 0.97))
    assert paced(scores, 0.01).mean() < 0.03


def test_rows_at_hand_get_the_top_of_their_scores(command, file, tmp_path):
    model = jbels.evaluate(jbels.KalmanBELS(), FRAME, positive="fraud", budget=0.02).model
    # They are sorted by risk, and are more than one block.
    rows = pd.concat([FRAME, FRAME.assign(amount=FRAME.amount - 0.1)]).sort_values("amount")
    flags, scores = model.decide(rows), model.predict_proba(rows)[:, 0]
    assert flags.sum() == 160
    assert scores[flags].min() >= scores[~flags].max()
    assert [model.decide(rows.iloc[[i]])[0] for i in (0, scores.argmax())] == [False, True]
    jbels.save(tmp_path / "m.npz", model)
    out = command("predict", tmp_path / "m.npz", file(rows.to_csv(index=False)))[1]
    assert [line.endswith(",1") for line in out.split()[1:]] == flags.tolist()


def test_a_rare_class_leads_the_report():
    report = jbels.evaluate(CHUNKS, FRAME, probabilities=True)
    scores, flagged = report.proba[:, 0], report.predictions == "fraud"
    assert repr(report).startswith("Report(KalmanBELS, rows=4000, average_precision=")
    assert (report.positive, report.threshold) == ("fraud", 0.5)
    assert report.average_precision == pytest.approx(
        average_precision_score(IS_FRAUD, scores), 0.02
    )
    assert report.later_roc_auc == pytest.approx(
        roc_auc_score(IS_FRAUD[2000:], scores[2000:]), 0.01
    )
    assert report.decision_recall == recall_score(IS_FRAUD, flagged)
    assert report.ranking_rows[-1] == 4000
    assert report.window_roc_auc[-1] > 0.9
    threshold, precision, recall = report.precision_recall[50]
    scores[: report.cold_start_rows] = 0
    assert precision == pytest.approx(precision_score(IS_FRAUD, scores >= threshold), 0.02)
    assert recall == pytest.approx(recall_score(IS_FRAUD, scores >= threshold), 0.02)


def test_costs_set_the_threshold_and_are_added_up():
    report = jbels.evaluate(CHUNKS, FRAME, positive="fraud", miss_cost=3, probabilities=True)
    flags = report.decisions
    assert (report.threshold, flags[:4].any()) == (0.25, False)
    np.testing.assert_array_equal(flags[4:], report.proba[4:, 0] >= 0.25)
    assert report.decision_precision == precision_score(IS_FRAUD, flags)
    assert report.cost == np.sum(flags & ~IS_FRAUD) + 3 * np.sum(~flags & IS_FRAUD)
    assert report.cost_without_alerts == 3 * IS_FRAUD.sum()
    model = report.model
    np.testing.assert_array_equal(model.decide(FRAME), model.predict_proba(FRAME)[:, 0] >= 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.1}, "say which class to flag, with --positive; the labels are fraud, ok"),
        ({"threshold": 2}, "threshold must be a number from 0 to 1"),
        ({"budget": 1}, "budget must be a share"),
        ({"budget": 0.1, "threshold": 0.1}, "not both"),
        ({"miss_cost": 0, "false_alarm_cost": 0}, "cannot both cost nothing"),
        ({"budget": 0.1, "target": "u", "ignore": "kind"}, "are for classification"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jbels.evaluate(CHUNKS, FRAME, **options)


def test_the_command_line_resumes_and_a_saved_model_decides(command, file, tmp_path):
    source, written, saved = file(FRAME.to_csv(index=False)), tmp_path / "p.csv", tmp_path / "m.npz"
    outputs = "--predictions", written, "--checkpoint", saved
    policy = "--positive=fraud", "--budget=2%"
    assert command("run", source, *QUICK, *policy, *outputs, "--limit=1234")[0] == 0
    assert "--budget differs" in command("run", source, *outputs, "--resume", "--budget=5%")[2]
    summary = command("run", source, *outputs, "--resume", "--limit=4000")[1]
    assert summary.splitlines()[2].split()[:2] == ["Average", "precision"]
    assert "on a budget of 2%" in summary
    assert "Columns that matter  amount" in summary
    report = jbels.evaluate(CHUNKS, FRAME, positive="fraud", budget=0.02)
    np.testing.assert_array_equal(pd.read_csv(written).decision, report.decisions)
    assert json.loads(command("info", saved, "--json")[1])["policy"] == {"budget": 0.02}
    assert command("predict", saved, source, "--predictions", written, "--explain=2")[0] == 0
    table = pd.read_csv(written)
    assert table.decision.sum() == 80
    flagged = table[table.decision == 1]
    assert flagged.reason_1.isin(["amount", "age"]).mean() > 0.9
    assert (flagged.contribution_1 > 0).all()


def test_online_and_the_server_decide_as_the_backtest_does(tmp_path):
    model = jbels.evaluate(CHUNKS, FRAME[:2000], positive="fraud", budget=0.05).model
    rows = FRAME[2000:2300].drop(columns="kind").to_dict("records")
    unlabelled = FRAME[2000:2300].assign(kind=None)
    expected = jbels.evaluate(model, unlabelled).decisions.tolist()
    live = jbels.Online(model)
    assert [answer.decision for answer in live.predict(rows, range(300))] == expected
    live.label(range(300), FRAME.kind[2000:2300])
    assert live.report().decision_recall == recall_score(IS_FRAUD[2000:2300], expected)
    with serving(tmp_path / "served", model) as server:
        events = [{"id": i, "features": row} for i, row in enumerate(rows)]
        assert [own["decision"] for own in server.post("/predict", events).json()] == expected
        server.post("/label", [{"id": i, "label": FRAME.kind[2000 + i]} for i in range(300)])
        assert "Precision of flags" in server.get("/").text


def test_a_live_model_can_begin_to_flag_while_rows_wait():
    live = jbels.Online(jbels.evaluate(CHUNKS, FRAME[:2000]).model)
    assert live.predict({"amount": 9.0}, "early").decision is None
    live = jbels.Online(live.model, positive="fraud", threshold=0.01)
    assert live.predict({"amount": 3.0}, "late").decision is True
    live.label(["early", "late"], ["ok", "fraud"])
    assert live.report().decision_confusion.tolist() == [[0, 0], [0, 1]]


def test_peers_get_each_label_when_it_arrives(command, file):
    frame = FRAME[:600].assign(at=np.arange(600) * 3600, id=np.arange(600))
    frame["known"] = frame["at"] + RNG.integers(1, 50, 600) * 3600
    roles = {"time": "at", "label_time": "known", "ignore": "id"}
    recording = record(frame, *roles_for(frame, "kind", **roles), regresses=False)
    replay = replayed(recording, label_delay(recording.encoder, 0, 1, 0), ForecastOptions())
    np.testing.assert_array_equal(replay.arrives, np.searchsorted(frame["at"], frame.known))
    events = file(frame.drop(columns=["kind", "known"]).to_csv(index=False))
    labels = file(frame[["id", "known", "kind"]].to_csv(index=False), "labels.csv")
    flags = "--labels", labels, "--id=id", "--time=at", "--label-time=known", "--json"
    found = json.loads(command("compare", events, *flags, "--model=lightgbm-nightly,majority")[1])
    joined = jbels.compare("lightgbm-nightly", frame, target="kind", **roles)
    assert found["metric"] == joined.metric == "average_precision"
    assert found["runs"][0]["roc_auc"] == joined.runs[0]["roc_auc"] > 0.5
