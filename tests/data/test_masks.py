"""What a masked array hides is missing, wherever it is given."""

import numpy as np
import pytest

import jbels
from tests.configs import KALMAN

XS = np.random.default_rng(0).random((40, 2))
MASKED = np.ma.masked_equal(np.where(np.arange(40)[:, None] == 25, 7, XS + 0.5), 7)
GAPS = MASKED.filled(np.nan)


def test_several_targets():
    with_mask, with_nan = (
        jbels.evaluate(KALMAN, XS, ys, task="regression") for ys in (MASKED, GAPS)
    )
    assert with_mask.mae == with_nan.mae


def test_a_list_of_masked_rows():
    with_mask, with_nan = (
        jbels.evaluate(KALMAN, xs, XS + 0.5, task="regression") for xs in ([*MASKED], GAPS)
    )
    assert with_mask.mae == with_nan.mae


@pytest.mark.parametrize("dtype", [int, float])
def test_a_detectors_values(dtype):
    values = np.ma.masked_equal(np.repeat([0, 1], 1000).astype(dtype), 1)
    assert len(jbels.drift.detect(jbels.drift.ADWIN(), values.data)) > 0
    assert len(jbels.drift.detect(jbels.drift.ADWIN(), values)) == 0


def test_an_estimators_features():
    with_mask, with_nan = (
        jbels.sklearn.Regressor(KALMAN).fit(xs, XS + 0.5).predict(xs) for xs in (MASKED, GAPS)
    )
    np.testing.assert_array_equal(with_mask, with_nan)


@pytest.mark.parametrize("given", [{"y": MASKED}, {"y": XS, "sample_weight": MASKED[:, 0]}])
def test_an_estimator_refuses_hidden_targets_and_weights_as_it_does_nan(given):
    with pytest.raises(ValueError, match="contains NaN"):
        jbels.sklearn.Regressor(KALMAN).fit(XS, **given)


def test_a_live_models_labels():
    with pytest.raises(ValueError, match="item 25: label: it is missing"):
        jbels.Online(KALMAN, task="regression").learn(XS, MASKED[:, 0])
