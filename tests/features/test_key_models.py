"""The models that keep numbers for each key: against plain sums, and the kernel against NumPy."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jbels import native
from jbels.data.encoding.history_slots import EVENT_WIDTH, HistorySlots, KeySlots
from jbels.features import history, key_history, sparse_model
from jbels.features.history import KeyedHistory
from jbels.features.key_history import HALF_LIVES
from tests.kernel.cases import needs_kernel

KEY = KeySlots(("key",), slot=1, amounts=(0,))
SLOTS = HistorySlots(True, [KEY], ["key"], ["text"], {"ids": [18, 19, 20], "texts": [21, 22, 23]})


def log(n_rows, n_keys, seed, regression, wild=False):
    """Return rows, their labels, and how many of those each row knows."""
    rng = np.random.default_rng(seed)
    x, ids = np.zeros((n_rows, 24), np.float32), rng.integers(n_keys, size=(n_rows, 1))
    x[:, 0] = rng.lognormal(size=n_rows)
    words = (rng.integers(n_keys, size=(n_rows, 4)) * 4 + np.arange(4)).astype(np.int32)
    keys = {"ids": ids + 1, "words": np.hstack([-1 - ids, words]).astype(np.int32)}
    y = rng.normal(size=(n_rows, 3)) + ids % 3 if regression else (ids[:, 0] + words[:, 0]) % 3
    time = np.cumsum(rng.exponential(size=n_rows))
    if wild:
        x[rng.random(n_rows) < 0.05, 0], time[rng.random(n_rows) < 0.05] = -1e30, np.nan
        y[rng.random(n_rows) < 0.05] = 1e12 if regression else -1
    n_known = np.maximum.accumulate(np.arange(n_rows) - rng.integers(20, size=n_rows)).clip(0)
    return keys | {"x": x, "time": time}, keys | {"y": y, "weight": np.ones(n_rows)}, n_known


def test_counts_and_label_means_are_faded_sums_over_the_past():
    rows, labels, n_known = log(300, 7, 0, regression=True)
    x, ids, y = KeyedHistory().add(SLOTS, rows, labels, n_known), rows["ids"][:, 0], labels["y"]
    arrival = np.searchsorted(n_known, np.arange(300), "right")
    for row in range(50, 300):
        events, known = (np.flatnonzero(ids[:n] == ids[row]) for n in (row, n_known[row]))
        counts = np.exp2(-(row - events)[:, None] / HALF_LIVES).sum(axis=0)
        weights = np.exp2(-(row - arrival[known])[:, None] / HALF_LIVES)
        means = (y[known, 0] - y[: n_known[row], 0].mean()) @ weights / (weights.sum(axis=0) + 1)
        np.testing.assert_allclose(x[row, 1:6], np.log1p(counts), 1e-4)
        np.testing.assert_allclose(x[row, 1 + EVENT_WIDTH :][:5], means, atol=1e-4)


@pytest.fixture
def few_keys(monkeypatch):
    monkeypatch.setattr(key_history, "MAX_KEYS", 128)
    monkeypatch.setattr(key_history, "MAX_UNIQUE_KEYS", 64)
    monkeypatch.setattr(sparse_model, "MAX_KEYS", 1024)


@needs_kernel
@pytest.mark.usefixtures("few_keys")
@pytest.mark.parametrize("regression", [False, True])
def test_the_kernel_gives_what_numpy_gives(regression):
    @given(st.sampled_from([1, 30, 600]), st.integers(0, 2**32 - 1), st.booleans())
    def check(n_keys, seed, wild):
        given, ours, theirs = log(400, n_keys, seed, regression, wild), *map(KeyedHistory, ([], []))
        found = theirs.add(SLOTS, *given)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(history, "_fastest", lambda model: model)
            expected = ours.add(SLOTS, *given)
        assert isinstance(theirs.tables[0].model, native.library().KeyHistory)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
        for a, b in zip(*([*k.tables, *k.sparse.values()] for k in (theirs, ours)), strict=True):
            np.testing.assert_array_equal(a.keys, b.keys)

    check()


@pytest.mark.usefixtures("few_keys")
def test_a_full_table_drops_the_stalest_keys():
    rows, labels, n_known = log(3000, 10**6, 0, regression=False)
    rows["ids"][::20] = labels["ids"][::20] = 5
    x = (keyed := KeyedHistory()).add(SLOTS, rows, labels, n_known)
    assert len(keyed.tables[0].keys) == 128 and len(keyed.sparse["texts"].keys) == 1024
    # The one key that recurs has kept its whole count.
    assert np.expm1(x[2980, 5]) == pytest.approx(149, rel=0.01)


def test_a_copy_shares_nothing_and_a_peek_leaves_nothing():
    rows, labels, n_known = log(200, 10, 0, regression=False)
    (keyed := KeyedHistory()).add(SLOTS, rows, labels, n_known)
    before = keyed.peek(SLOTS, rows, False, counted=False)
    copy.deepcopy(keyed).add(SLOTS, rows, labels, n_known)
    in_turn = keyed.peek(SLOTS, rows, False, counted=True)
    assert (in_turn[-1, 2:6] > before[-1, 2:6]).all()
    np.testing.assert_array_equal(in_turn[0], before[0])
