import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from tests.streams import counting_compiles, drifting

CONFIG = jbels.BELS(n_groups=2, n_enhancement=6, max_heads=6, max_pool=4, ridge=1e-3)
XS, YS = drifting(9003, period=1000)


@pytest.fixture(scope="module")
def report():
    return jbels.evaluate(CONFIG, XS, YS, warmup=1000)


def test_blocks_equal_one_scan_and_every_row_is_scored(report):
    state = jbels.init(CONFIG, jax.random.key(0), n_features=4, n_classes=3)
    state, outputs = jbels.scan(state, jbels.chunked(XS, YS, size=CONFIG.chunk_size))
    np.testing.assert_array_equal(report.predictions, outputs.prediction.ravel()[: len(YS)])
    np.testing.assert_allclose(report.state.weights, state.weights, atol=1e-3)
    hits = report.predictions == YS
    assert report.rows == report.confusion.sum() == len(YS)
    assert report.accuracy == hits.mean() > 0.7
    assert report.accuracy_after_warmup == hits[1000:].mean()
    assert report.window_accuracy[-1] == pytest.approx(hits[-1000:].mean())


def test_a_stream_of_another_length_compiles_nothing(report):
    with counting_compiles() as compiles:
        jbels.evaluate(CONFIG, XS[:77], YS[:77], seed=5)
    assert compiles == []


@pytest.mark.parametrize("labels", [["a", "b", "c"], [-1, 1, 7], [0.5, 1.5, 2.5]], ids=str)
def test_any_labels(report, labels):
    labels = np.array(labels)
    renamed = jbels.evaluate(CONFIG, jnp.asarray(XS), labels[YS])
    np.testing.assert_array_equal(renamed.predictions, labels[report.predictions])
    np.testing.assert_array_equal(renamed.labels, labels)


@pytest.mark.parametrize("labels", [[(0, 1), (1, 0), (1, 1)], [(0, 1), "a", "b"]], ids=str)
def test_a_tuple_is_one_label(labels):
    report = jbels.evaluate(CONFIG, XS[:100], [labels[y] for y in YS[:100]])
    assert report.predictions.shape == (100,)
    assert set(report.predictions) <= set(labels)


def test_a_target_named_time_is_no_clock():
    model = jbels.evaluate(CONFIG, dict(enumerate(XS[:100].T)) | {"time": YS[:100]}).model
    assert jbels.evaluate(model, XS[100:200], YS[100:200]).rows == 100


@pytest.mark.parametrize("blank", [None, np.nan])
def test_rows_without_a_label_are_predicted_but_not_scored(blank):
    ys = [blank if i % 4 == 0 else y for i, y in enumerate(YS[:400])]
    report = jbels.evaluate(CONFIG, XS[:400], ys)
    assert (report.rows, report.labelled_rows, len(report.predictions)) == (400, 300, 400)


def test_a_wild_row_is_counted_and_does_no_harm(report):
    xs = XS.copy()
    xs[500, 1] = 1e300
    harmed = jbels.evaluate(CONFIG, xs, YS)
    assert harmed.skipped == 1
    assert harmed.accuracy > report.accuracy - 0.01


def test_to_dict_is_strict_json(report):
    figures = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert jbels.BELS(**figures["config"]) == CONFIG


@pytest.mark.parametrize(
    ("xs", "ys", "message"),
    [
        (XS[:0], YS[:0], "no rows"),
        (XS[:, 0], YS, "xs must have shape"),
        (XS, YS[1:], "ys must have shape"),
        (XS, XS[:, 0], "regression"),
        (XS[:2], [None, None], "no row of the data has a label"),
    ],
)
def test_bad_streams_are_named(xs, ys, message):
    with pytest.raises(ValueError, match=message):
        jbels.evaluate(CONFIG, xs, ys)


def test_a_positive_label_that_never_occurs_gets_a_notice():
    xs, ys = drifting(60)
    report = jbels.evaluate(CONFIG, xs, ys, positive="fraud")
    assert "the positive label never occurred" in report.notices[-1]
