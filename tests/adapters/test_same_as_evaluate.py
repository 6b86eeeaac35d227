import numpy as np
import pytest
import scipy.sparse

import jbels
from tests.adapters.mixed import N_ROWS, expected_probabilities, mixed_table

FRAME, YS = mixed_table()
# By this row, the table has shown every category and class.
SETTLED = 16


@pytest.fixture(scope="module")
def expected():
    return expected_probabilities(FRAME, YS)


def test_river(expected):
    model, found = jbels.river.Classifier(), []
    for row, label in zip(FRAME.to_dict("records"), YS.tolist(), strict=True):
        found.append(model.predict_proba_one(row).get("up", 0))
        model.learn_one(row, label)
    np.testing.assert_allclose(found[SETTLED:], expected[SETTLED:], atol=5e-3)


@pytest.mark.slow
def test_scikit_learn(expected):
    model, found = jbels.sklearn.Classifier().partial_fit(FRAME[:1], YS[:1], ["down", "up"]), [0.5]
    for i in range(1, N_ROWS):
        found.append(model.predict_proba(FRAME[i : i + 1])[0, 1])
        model.partial_fit(FRAME[i : i + 1], YS[i : i + 1])
    np.testing.assert_allclose(found[SETTLED:], expected[SETTLED:], atol=5e-3)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(jbels.AOSELM(n_hidden=20, chunk_size=10), marks=pytest.mark.slow),
        jbels.KalmanBELS(),
    ],
)
def test_a_whole_fit_is_the_model_of_evaluate(config):
    fitted = jbels.sklearn.Classifier(config).fit(FRAME, YS).predict_proba(FRAME)
    model = jbels.evaluate(config, FRAME, YS).model
    np.testing.assert_allclose(fitted, model.predict_proba(FRAME), atol=2e-3)


def test_numbers_that_turn_out_to_be_categories():
    plans, model = [250, 250, 500, 250, "basic", "basic", 500] * 20, jbels.river.Classifier()
    for plan in plans:
        model.predict_one({"plan": plan})
        model.learn_one({"plan": plan}, plan == "basic")
    assert [model.predict_one({"plan": plan}) for plan in (250, "basic", 500)] == [
        False,
        True,
        False,
    ]


def test_a_sparse_matrix_with_markers():
    config, dense = jbels.KalmanBELS(), np.eye(4)[np.arange(200) % 4]
    dense[5::9, 0], ys = -200, np.where(np.arange(200) % 11 == 3, -200, np.arange(200) % 2)
    sparse = scipy.sparse.csr_array(dense)
    fitted = jbels.sklearn.Classifier(config, missing=-200).fit(sparse, ys)
    model = jbels.evaluate(config, sparse, ys, missing=-200).model
    assert fitted.classes_.tolist() == model.labels.tolist() == [0, 1]
    np.testing.assert_allclose(fitted.predict_proba(sparse), model.predict_proba(dense), atol=2e-3)
