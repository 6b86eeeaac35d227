"""Boosted trees and Vowpal Wabbit as peers."""

import importlib.util

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.studies import boosters, entrants, refitting

RNG, N = np.random.default_rng(0), 600
FRAME = pd.DataFrame({"a": RNG.normal(size=N), "shop": RNG.choice([*"xyz"], N)})
FRAME.loc[::7, "a"] = np.nan
WORDS = RNG.choice(["good", "bad"], N)
FRAME["note"] = [f"a {word} day for w{i * 37 % 601}x{i % 7}" for i, word in enumerate(WORDS)]


@pytest.mark.parametrize("name", ["lightgbm", "lightgbm-history", "catboost", "vowpal-wabbit"])
def test_peers_learn_from_words_categories_and_numbers(name):
    pytest.importorskip(entrants.PACKAGES[name])

    def run(y, **options):
        return jbels.compare(name, FRAME.assign(y=y), warmup=550, **options).runs[0]

    assert run(WORDS)["accuracy"] > 0.95
    assert run(FRAME.shop.str.upper())["accuracy"] > 0.95
    assert run(5e4 + 1e4 * FRAME.a.fillna(0), task="regression")["r2"] > 0.8


def test_trees_get_all_arrived_labels_and_stop_early_on_the_latest(monkeypatch):
    calls = []

    def fit(rows, n_classes, n_rounds, held_out):
        calls.append([part and part[1].tolist() for part in (rows, held_out)] + [n_rounds])
        return boosters.Fitted(lambda x: np.zeros(len(x.values)), 7)

    monkeypatch.setitem(refitting.PEERS, "lightgbm", refitting.Refitted(fit))
    y = RNG.permutation(30_000).tolist()
    rows = RNG.normal(size=(30_000, 1)), y
    result = jbels.compare("lightgbm", rows, task="regression", delay=101, warmup=25_100, refits=30)
    (early, latest, _), first, *_, last = calls
    assert (early, latest) == (y[:20_000], y[20_000:25_000])
    assert (first, last) == ([early + latest, None, 7], [y[:29_000], None, 7])
    assert "fitted 5 times on all labels that had come, at most 1,000 rows apart" in repr(result)


def test_history_lets_trees_follow_an_id():
    users = RNG.integers(400, size=4000)
    rows = pd.DataFrame({"user": [f"u{i}" for i in users], "y": RNG.integers(2, size=400)[users]})
    result = jbels.compare(["lightgbm", "lightgbm-history"], rows, warmup=3000)
    assert result.runs[1]["accuracy"] > 0.98 > result.runs[0]["accuracy"]


def test_rows_before_any_label_do_not_top_a_ranking():
    y = RNG.random(1500) < 0.05
    result = jbels.compare("lightgbm", (y[:, None] + RNG.normal(size=(1500, 1)) / 9, y), delay=500)
    assert "500 that come before any label" in repr(result)
    assert result.runs[0]["average_precision"] > 0.7


def test_the_table_says_which_peers_did_not_run(monkeypatch):
    monkeypatch.setattr(entrants, "USUAL", ("majority", "catboost", "lightgbm-history"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = jbels.compare(None, "sea", limit=100)
    assert [run["learner"] for run in result.runs] == ["majority"]
    assert result.notes == ["catboost: did not run; install the extra catboost"]
