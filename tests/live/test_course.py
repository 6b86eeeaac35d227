"""The scores that the status page draws."""

import numpy as np
import pytest

from jbels.evaluation.accumulators import SlidingMean
from jbels.evaluation.metrics import ClassificationMetrics
from jbels.evaluation.progress import Progress
from jbels.live.course import MAX_PERIODS, Course
from jbels.live.metrics import LiveMetrics

HITS = np.arange(10_000) % 5000 < 4000


def test_the_order_of_the_labels_changes_nothing():
    in_order, shuffled = Course(), Course()
    in_order.add(np.arange(len(HITS)), {"model": HITS})
    for events in np.random.default_rng(0).permutation(len(HITS)).reshape(100, -1):
        shuffled.add(events, {"model": HITS[events]})
    assert np.array_equal(in_order.sums, shuffled.sums)
    assert len(shuffled.sums) <= MAX_PERIODS
    x, curves = shuffled.curves(200)
    assert np.interp([3800, 4000, 4200], x, curves["model"]) == pytest.approx([1, 0.5, 0], abs=0.03)


def test_an_older_checkpoint_keeps_its_curves():
    own, baseline = SlidingMean(100), SlidingMean(100)
    for window, hits in (own, HITS), (baseline, ~HITS):
        window.add(hits, 1 + np.arange(len(HITS)))
    metrics = LiveMetrics(Progress(ClassificationMetrics(own), 0), baselines={"majority": baseline})
    x, curves = metrics.course.curves(100)
    assert metrics.course.rows == len(HITS)
    assert [np.interp(4500, x, curves[name]) for name in ("model", "majority")] == [0, 1]
