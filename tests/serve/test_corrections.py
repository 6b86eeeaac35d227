"""Versions, corrected labels, the rebuild behind them, and reasons."""

import pytest

import jbels
from jbels.engine import engine, waiting
from jbels.serve import rebuild
from jbels.storage import archive
from tests.live.feeds import same_states
from tests.serve.local import serving
from tests.serve.payments import (
    SMALL,
    events,
    features,
    is_same,
    labels,
    online,
    other,
    post,
    steps,
    trained,
    truth,
)

DEFAULT_LABEL = {"expire": 70, "default_label": "ok"}


def statuses(server, items):
    return [answer["status"] for answer in server.post("/label", items).json()]


def test_a_corrected_model_is_one_that_had_the_right_labels(tmp_path):
    wrong = 3, 50, 130
    with serving(tmp_path, trained()) as server:
        first = post(server, steps(0, 100, wrong))
        server.take_snapshot()
        first += post(server, steps(100, 200, wrong))
        assert not is_same(server.model(), online(steps(0, 200)).model)
        refused = server.post("/label", labels([3])[0])
        assert (refused.status_code, '"replace": true' in refused.json()["error"]) == (409, True)

        taken = server.post("/label", labels([130, 131], replace=True)).json()
        assert [answer.get("corrected") for answer in taken] == [True, None]
        assert server.rebuilt().version > taken[0]["version"]
        post(server, [("label", labels([3, 50], replace=True)), *steps(200, 240)])
        server.rebuilt()
        post(server, steps(240, 280))

        right, report = online(steps(0, 280)), server.get("/report").json()
        assert is_same(server.model(), right.model)
        assert (report["corrections"], report["pending_corrections"]) == (3, 0)
        assert report["log_loss"] == pytest.approx(right.report().log_loss)
        # A repeat gets the answer that was given, which the rebuilt model would not have given.
        [given] = (a for a in first if a["id"] == "T190" and "prediction" in a)
        assert server.post("/predict", events([190])).json() == [given]
        assert given["probabilities"] != right.predict(features(190), "T190").probabilities
        assert statuses(server, labels([3]) + labels([3], other)) == [200, 409]


def test_corrections_wait_through_a_kill_and_the_last_of_a_row_counts(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, serving(tmp_path, trained(), crash=True) as server:
        patch.setattr(rebuild, "GATHER_SECONDS", 1e9)
        post(server, steps(0, 100, wrong=[5]))
        # Nothing of what follows is recorded, so a replay has to find the corrections again.
        server.checkpointer.maintain = lambda: None
        there_and_back = labels([6], other, replace=True) + labels([6, 5, 5], replace=True)
        assert statuses(server, there_and_back + labels([5], other)) == [200] * 4 + [409]
        assert server.get("/report").json()["pending_corrections"] == 3
    for _ in range(2):
        with serving(tmp_path, crash=True) as server:
            assert server.rebuilt().corrections == 3
            assert is_same(server.model(), online(steps(0, 100)).model)


@pytest.mark.parametrize("in_memory", [10**5, 10])
def test_a_true_label_replaces_a_default_or_a_held_one(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(waiting, "MAX_IN_MEMORY", in_memory)
    monkeypatch.setattr(engine, "SPILL_EVERY", 8)
    frauds = [i for i in range(200) if truth(i) == "fraud"]
    silent, late, held = {*range(240)} - {*frauds}, frauds[1:9:3], frauds[-12:]
    held = [i for i in held if 135 < i < 160][:1]
    with serving(tmp_path, trained(), crash=True, **DEFAULT_LABEL) as server:
        post(server, steps(0, 60, held, silent | {*late}))
        server.take_snapshot()
        post(server, steps(60, 200, held, silent | {*late}))
        server.take_snapshot()
        assert statuses(server, labels(late + held)) == [200, 200, 200, 409]
        assert statuses(server, labels(held, replace=True) + labels(late[:1], other)) == [200, 409]
        assert server.rebuilt().corrections == 4
    with serving(tmp_path) as server:
        post(server, steps(200, 240, unlabelled=silent))
        right = online(steps(0, 240, unlabelled=silent), **DEFAULT_LABEL)
        assert is_same(server.model(), right.model)
        assert server.get("/report").json()["expired"] == right.report().expired
    assert len([*tmp_path.glob("waiting*.sqlite")]) == (in_memory == 10)


@pytest.mark.parametrize("options", [{}, {"task": "regression"}, {"group": "shop"}])
@pytest.mark.slow
def test_a_label_among_the_first_rows_is_corrected(tmp_path, options):
    def learn(wrong):
        rows = [{"shop": "ab"[i % 2], "size": i % 7} for i in range(30)]
        ys = [7 if i in wrong else i % 7 // 4 for i in range(30)]
        return [("learn", [{"id": i, "features": rows[i], "label": ys[i]} for i in range(30)])]

    with serving(tmp_path, SMALL, **options) as server:
        post(server, [*learn([9]), ("label", [{"id": 9, "label": 0, "replace": True}])])
        server.rebuilt()
        right = online(learn([]), SMALL, **options).model
        assert same_states(server.model(), right)
        assert server.model().labels.tolist() == right.labels.tolist()


def test_a_row_that_the_model_has_forgotten_is_found_in_the_journal(tmp_path, monkeypatch):
    monkeypatch.setattr("jbels.live.rules.MIN_REMEMBERED", 10)
    with serving(tmp_path, trained(), max_waiting=60) as server:
        post(server, steps(0, 160, wrong=[2]))
        assert statuses(server, labels([2]) + labels([999, 2, 4], replace=True)) == [
            404,
            404,
            200,
            200,
        ]
        # The id of a corrected row comes again, for another row.
        again = [("predict", events([2])), ("label", labels([2], other))]
        post(server, again)
        assert server.rebuilt().corrections == 1
        assert is_same(server.model(), online(steps(0, 160) + again, max_waiting=60).model)


def test_a_rebuild_keeps_the_options_of_each_time_and_what_was_refused(tmp_path):
    refund = {"id": "R", "features": features(0), "label": "refund"}
    with serving(tmp_path, trained()) as server:
        post(server, steps(0, 60, wrong=[1]))
        assert statuses(server, [{"id": "T1", "label": "typo", "replace": True}]) == [422]
        assert server.post("/learn", refund).status_code == 422
        rules = server.checkpointer.service.state.rules.changed(max_waiting=30, new_classes=True)
    with serving(tmp_path, rules=rules) as server:
        post(server, [("predict", events([60])), ("label", labels([1], replace=True))])
        server.rebuilt()
        report = server.get("/report").json()
    assert (report["labels"], report["waiting"], report["rows"]) == (["fraud", "ok"], 30, 61)


def test_a_rebuild_that_cannot_write_is_told_and_tried_again(tmp_path, monkeypatch):
    def fail_for_drafts(path, *others):
        if path.name.startswith("draft"):
            raise OSError("no room")
        write(path, *others)

    write = archive.write
    monkeypatch.setattr(rebuild, "RETRY_SECONDS", 0)
    with serving(tmp_path, trained()) as server:
        with monkeypatch.context() as patch:
            patch.setattr(archive, "write", fail_for_drafts)
            post(server, [*steps(0, 60, wrong=[1]), ("label", labels([1], replace=True))])
            assert "cannot be rebuilt: no room" in server.rebuilt().rebuild_fault
            post(server, steps(60, 100))
        while server.rebuilt().rebuild_fault:
            pass
        assert is_same(server.model(), online(steps(0, 100)).model)
    assert not [*tmp_path.glob("*draft*")]


def test_corrections_whose_snapshots_are_gone_are_a_loss(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, serving(tmp_path, trained()) as server:
        patch.setattr(rebuild, "GATHER_SECONDS", 1e9)
        post(server, [*steps(0, 60), ("label", labels([1], other, replace=True))])
    (tmp_path / "snapshots/0.npz").write_bytes(b"?")
    with pytest.raises(ValueError, match="snapshots that 1 corrections need"), serving(tmp_path):
        pass
    with serving(tmp_path, accept_loss=True) as server:
        error = server.post("/label", labels([1], other, replace=True)[0]).json()["error"]
        assert "older than what is retained (see --retain)" in error
        post(server, [*steps(60, 100), ("label", labels([30], other, replace=True))])
        assert server.rebuilt().corrections == 1


def test_reasons_are_the_models_and_change_nothing(tmp_path):
    with serving(tmp_path, trained()) as server:
        post(server, steps(0, 60))
        asked = [
            event | {"explain": n} for event, n in zip(events([60, 61, 62]), (3, 1, 0), strict=True)
        ]
        answers = post(server, [("predict", asked)])
        assert [len(answer.get("reasons", ())) for answer in answers] == [3, 1, 0]
        assert "amount" in answers[0]["reasons"]
        post(server, [("label", labels([60]))])
        assert server.post("/predict", asked).json() == answers
        plain = [*steps(0, 60), ("predict", events([60, 61, 62])), ("label", labels([60]))]
        assert is_same(server.model(), online(plain).model)
        for bad in True, -1, 2.5, "3", 101:
            assert server.post("/predict", asked[0] | {"explain": bad}).json()["field"] == "explain"
        assert server.post("/label", labels([1], replace="yes")[0]).json()["field"] == "replace"


def test_reasons_agree_with_those_of_the_saved_model(tmp_path):
    table = {"size": [i % 11 for i in range(99)], "noise": [i % 3 for i in range(99)]}
    table["y"] = [3.0 * size for size in table["size"]]
    row = {"size": 10, "noise": 1}
    with serving(tmp_path, jbels.evaluate(SMALL, table, task="regression").model) as server:
        reasons = server.post("/predict", {"features": row, "explain": 2}).json()["reasons"]
        [expected] = server.model().explain({name: [cell] for name, cell in row.items()}, 2)
    assert [*reasons] == ["size", "noise"]
    assert reasons == pytest.approx(expected, abs=1e-4)
