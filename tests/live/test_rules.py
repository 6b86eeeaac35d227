"""`Online` under any order of events, labels, repeats, expiries and restarts."""

import collections
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import jbels
from tests.live.feeds import SMALL, same_states

IDS, LABELS = st.integers(0, 15), st.sampled_from(["no", "yes"])
AMOUNTS = st.floats(-3, 3)


class Rules(RuleBasedStateMachine):
    """The plain model is three dicts. It tells `plain`, which has no rules, what to learn when."""

    @initialize(
        max_waiting=st.integers(1, 6),
        expire=st.none() | st.integers(1, 9),
        default=st.none() | LABELS,
    )
    def begin(self, max_waiting, expire, default):
        self.max_waiting, self.expire, self.default = max_waiting, expire, default
        options = {"classes": ["no", "yes"], "time": "ts"}
        self.plain = jbels.Online(SMALL, **options)
        self.live = jbels.Online(
            SMALL, max_waiting=max_waiting, expire=expire, default_label=default, **options
        )
        self.held = {}
        self.answers, self.waiting, self.labels, self.now, self.expired = {}, {}, {}, 0, 0

    def expire_oldest(self):
        self.expired += 1
        self.close(next(iter(self.waiting)), self.default)
        self.release()

    def release(self):
        while (oldest := next(iter(self.waiting), None)) in self.held:
            self.close(oldest, self.held.pop(oldest))

    def close(self, id, label):
        del self.waiting[id]
        self.labels[id] = label
        if label:
            self.plain.label(id, label)

    def add(self, id, row):
        while self.expire and self.waiting and min(self.waiting.values()) + self.expire <= self.now:
            self.expire_oldest()
        self.answers[id], self.waiting[id] = self.plain.predict(row, id), self.now

    def bound(self):
        while not self.expire and len(self.waiting) > self.max_waiting:
            self.expire_oldest()

    def expect_label(self, id, label, call, is_late=True):
        if id in self.waiting and id not in self.held:
            if self.default and is_late:
                self.held[id] = label
                self.release()
            else:
                self.close(id, label)
        known = self.labels | self.held
        if known.get(id) == label:
            return call()
        cause = "no row" if id not in known else "contradicts" if known[id] else "expired"
        with pytest.raises(ValueError, match=cause):
            call()

    @rule(events=st.lists(st.tuples(IDS, AMOUNTS), min_size=1, max_size=4), gap=st.integers(0, 5))
    def predict(self, events, gap):
        self.now += gap
        ids, rows = [id for id, _ in events], [{"ts": self.now, "a": a} for _, a in events]
        for id, row in zip(ids, rows, strict=True):
            if id not in self.answers:
                self.add(id, row)
                self.bound()
        assert self.live.predict(rows, ids) == [self.answers[id] for id in ids]

    @rule(id=IDS, label=LABELS)
    def label(self, id, label):
        self.expect_label(id, label, lambda: self.live.label(id, label))

    @rule(id=IDS, amount=AMOUNTS, label=LABELS)
    def learn(self, id, amount, label):
        row = {"ts": self.now, "a": amount}
        if not (is_late := id in self.answers):
            self.add(id, row)
        self.expect_label(id, label, lambda: self.live.learn(row, label, id), is_late)

    @rule()
    def bad_event(self):
        with pytest.raises(ValueError, match="features"):
            self.live.predict({"ts": "soon" if self.answers else None, "a": 1.0}, "bad")

    @rule()
    def restart(self):
        with tempfile.TemporaryDirectory() as folder:
            jbels.save(path := Path(folder) / "m.npz", self.live.model)
            self.live = jbels.Online(jbels.load_model(path))

    @invariant()
    def counts(self):
        report = self.live.report()
        counts = len(self.answers), len(self.waiting) - len(self.held), self.expired
        assert (report.rows, report.waiting, report.expired) == counts
        pairs = [(y, self.answers[id].prediction) for id, y in self.labels.items() if y]
        confusion, names = collections.Counter(pairs), ("no", "yes")
        assert report.confusion.tolist() == [[confusion[y, p] for p in names] for y in names]

    def teardown(self):
        if getattr(self, "answers", None):
            assert same_states(self.live.model, self.plain.model)


TestRules = Rules.TestCase
TestRules.settings = settings(phases=[Phase.generate], max_examples=20, stateful_step_count=30)
