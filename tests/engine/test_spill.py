"""Waiting rows behave alike, in memory and on disk."""

import pickle

import numpy as np
import pytest

import jbels
from jbels.engine import engine, waiting
from jbels.engine.model import pending_of
from tests.live.feeds import same_states

RNG = np.random.default_rng(0)
ROWS = [{"t": float(i), "a": a} for i, a in enumerate(RNG.normal(size=1500).round(2).tolist())]
FRAUDS = [i for i, row in enumerate(ROWS) if row["a"] > 1.2]


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        monkeypatch.setattr(waiting, "MAX_IN_MEMORY", 20)
        monkeypatch.setattr(engine, "SPILL_EVERY", 16)

    return shrink


def played(*ways):
    """Complaints come 150 rows late, and the other rows expire after 400.

    After every 100 rows, the model goes through the next of `ways`.
    """
    live, answers = jbels.Online(time="t", expire=400, default_label=0), []
    for start in range(0, len(ROWS), 100):
        answers += live.predict(ROWS[start : start + 100], [*range(start, start + 100)])
        due = [i for i in FRAUDS if start - 150 <= i < start - 50]
        live.label(due * 2, [1] * 2 * len(due))
        answers.append(live.predict(ROWS[0], id=max(start - 120, 0)))
        live = ways[start // 100 % len(ways)](live) if ways else live
    return answers, live


def test_spilling_changes_nothing(little_memory, tmp_path):
    def through_a_file(live):
        jbels.save(tmp_path / "m.npz", live.model)
        return jbels.Online(jbels.load_model(tmp_path / "m.npz"))

    def through_pickle(live):
        return pickle.loads(pickle.dumps(live))

    expected, in_memory = played()
    little_memory()
    for ways in [], [through_a_file, through_pickle]:
        answers, live = played(*ways)
        assert pending_of(live.model).waiting.spilled.count > 300
        assert answers == expected
        assert same_states(live.model, in_memory.model)
        assert live.report().held_labels == in_memory.report().held_labels > 0


def test_a_snapshot_keeps_its_rows_and_only_those(little_memory):
    little_memory()
    live = jbels.Online(jbels.evaluate(jbels.KalmanBELS(), {"a": [0, 1], "y": [0, 1]}).model)
    live.predict(ROWS[:200], [*range(200)])
    snapshot = live.model
    for start in range(200, 1400, 200):
        live.predict(ROWS[start : start + 200], [*range(start, start + 200)])
        live.label([*range(start - 200, start)], [0, 1] * 100)
        assert live.report().waiting == 200
    spill = pending_of(live.model).waiting.spilled.spill
    assert spill._db.execute("SELECT count(*) FROM tickets").fetchone()[0] <= 400
    earlier = jbels.Online(snapshot)
    earlier.label([*range(200)], [1] * 200)
    assert (earlier.report().labelled_rows, earlier.report().waiting) == (200, 0)
