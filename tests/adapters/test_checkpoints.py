"""A model moves between a backtest, the adapters and `Online`."""

import numpy as np
import pytest
from sklearn.base import clone

import jbels
from tests.adapters.mixed import mixed_table
from tests.configs import in_chunks

pytestmark = pytest.mark.slow
FRAME, YS = mixed_table()
ROWS, QUANTITIES = FRAME.to_dict("records"), 7e6 + 3 * FRAME["size"].fillna(0).to_numpy()
CHUNKS = in_chunks(7)


@pytest.fixture
def saved(tmp_path):
    def through_a_file(model):
        jbels.save(tmp_path / "m.npz", model)
        return jbels.load_model(tmp_path / "m.npz")

    return through_a_file


def river_answers(adapter, rows, ys):
    answers = []
    for row, y in zip(rows, ys.tolist(), strict=True):
        classifies = isinstance(adapter, jbels.river.Classifier)
        answers.append(
            adapter.predict_proba_one(row).get("up") if classifies else adapter.predict_one(row)
        )
        adapter.learn_one(row, y)
    return answers


@pytest.mark.parametrize("config", [jbels.AOSELM(n_hidden=10, chunk_size=7), jbels.KalmanBELS()])
def test_a_backtest_goes_on_in_river_and_comes_back(config, saved):
    whole = jbels.evaluate(config, FRAME.assign(y=YS), probabilities=True)
    adapter = jbels.river.Classifier(
        saved(jbels.evaluate(config, FRAME[:100].assign(y=YS[:100])).model)
    )
    with_target = FRAME.assign(y=YS).to_dict("records")
    found = river_answers(adapter.clone(), with_target[100:], YS[100:])
    np.testing.assert_allclose(found, whole.proba[100:, 1], atol=5e-3)
    adapter.learn_many(FRAME[100:150], YS[100:150])
    rest = jbels.evaluate(saved(adapter.model), FRAME[150:], YS[150:], probabilities=True)
    np.testing.assert_allclose(rest.proba, whole.proba[150:], atol=5e-3)


@pytest.mark.parametrize(("kind", "ys"), [("Classifier", YS), ("Regressor", QUANTITIES)])
def test_a_river_model_goes_on_from_its_checkpoint_and_online(kind, ys, saved):
    adapter = getattr(jbels.river, kind)(CHUNKS)
    river_answers(adapter, ROWS[:150], ys[:150])
    model = saved(adapter.model)
    expected = river_answers(adapter, ROWS[150:], ys[150:])
    found = river_answers(type(adapter)(model), ROWS[150:], ys[150:])
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)
    answer = jbels.Online(model).predict(ROWS[150])
    value = answer.probabilities["up"] if answer.probabilities else answer.prediction
    assert value == pytest.approx(expected[0], abs=0.2)


def test_scikit_learn_takes_and_gives_a_model(saved):
    model = jbels.evaluate(CHUNKS, FRAME[:98].assign(w=1, y=YS[:98]), weight="w").model
    adapter = clone(jbels.sklearn.Classifier(model))
    assert adapter.predict(FRAME).tolist() == model.predict(FRAME).tolist()
    adapter.partial_fit(FRAME[98:196], YS[98:196])
    expected = jbels.evaluate(CHUNKS, FRAME[:196], YS[:196]).model.predict_proba(FRAME)
    np.testing.assert_allclose(adapter.predict_proba(FRAME), expected, atol=2e-3)
    np.testing.assert_allclose(saved(adapter.model_).predict_proba(FRAME), expected, atol=2e-3)


def test_several_quantities_in_scikit_learn(saved):
    xs = np.random.default_rng(0).normal(size=(70, 3))
    fitted = jbels.sklearn.Regressor(CHUNKS).fit(xs, xs[:, :2])
    model = saved(fitted.model_)
    np.testing.assert_allclose(model.predict(xs), fitted.predict(xs), atol=1e-5)
    again = jbels.sklearn.Regressor(model).partial_fit(xs, xs[:, :2])
    np.testing.assert_allclose(again.predict(xs), fitted.partial_fit(xs, xs[:, :2]).predict(xs))
    with pytest.raises(ValueError, match="several targets"):
        jbels.river.Regressor(model)


def test_labels_from_a_text_file_keep_their_class(file):
    model = jbels.evaluate(CHUNKS, file("a,y\n" + "0.5,0\n1.5,1\n" * 14)).model
    adapter = jbels.river.Classifier(model)
    adapter.learn_one({"a": "1.5"}, "1")
    assert [*adapter.predict_proba_one({"A": 1.5})] == [0, 1]
    with pytest.raises(ValueError, match="none of the model's columns"):
        adapter.predict_one({"b": 1.5})


def test_what_an_adapter_cannot_hold_is_named():
    with pytest.raises(ValueError, match="no model until a row"):
        _ = jbels.river.Classifier().model
    with pytest.raises(ValueError, match="needs a Classifier"):
        jbels.river.Regressor(jbels.evaluate(CHUNKS, FRAME, YS).model)
