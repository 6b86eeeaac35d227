import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import jbels
from tests.streams import drifting, steady

pytestmark = pytest.mark.slow
QUICK = jbels.AOSELM(n_hidden=30, chunk_size=10)
ORDER_MATTERS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a stream learner depends on the rows' order"
    for kind in ("dense", "sparse")
}


@pytest.mark.parametrize("kind", [jbels.sklearn.Classifier, jbels.sklearn.Regressor])
def test_scikit_learns_checks_pass(kind):
    results = check_estimator(kind(), expected_failed_checks=ORDER_MATTERS, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_partial_fit_gives_the_predictions_of_evaluate():
    (xs, ys), model = drifting(300), jbels.sklearn.Classifier(QUICK)
    predictions = []
    for start in range(0, 295, 5):
        model.partial_fit(xs[start : start + 5], ys[start : start + 5], classes=[0, 1, 2])
        predictions += model.predict(xs[start + 5 : start + 10]).tolist()
    assert predictions == jbels.evaluate(QUICK, xs, ys).predictions[5:].tolist()


def test_a_grid_search_over_a_pipeline_pickles():
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), jbels.sklearn.Classifier(QUICK))
    search = model_selection.GridSearchCV(steps, {"classifier__config__ridge": [1e6, 0.1]}, cv=2)
    xs, ys = steady(300)
    best = pickle.loads(pickle.dumps(search.fit(xs, ys))).best_estimator_
    assert best[-1].config.ridge == 0.1
    assert best.score(xs, ys) > 0.85


def test_rows_sorted_by_class_are_shuffled():
    iris = datasets.load_iris(return_X_y=True)
    assert model_selection.cross_val_score(jbels.sklearn.Classifier(), *iris, cv=2).min() > 0.9


def test_a_frame_with_text_and_a_late_class():
    frame = pd.DataFrame({"sky": ["sun", "rain"] * 20, "wind": [1.0, np.nan, 2, 3] * 10})
    model = jbels.sklearn.Classifier().fit(frame, ["dry", "wet"] * 20)
    later = frame.assign(sky=["sun", "snow"] * 20)
    model.partial_fit(later, ["dry", "cold"] * 20)
    assert model.classes_.tolist() == ["cold", "dry", "wet"]
    assert model.predict(later[:2]).tolist() == ["dry", "cold"]
    assert model.feature_names_in_.tolist() == ["sky", "wind"]
