"""These need CapyMOA and Java: run them with `make test-moa`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import jbels
from tests.streams import drifting

pytestmark = pytest.mark.moa
XS, YS = drifting(2000)


def prequential(kind, ys, target_type):
    from capymoa.evaluation import prequential_evaluation
    from capymoa.stream import NumpyStream

    stream = NumpyStream(XS, ys, target_type=target_type)
    return prequential_evaluation(stream, kind(stream.get_schema())).cumulative


def test_its_loop_gives_the_accuracy_of_evaluate():
    accuracy = prequential(jbels.capymoa.Classifier, YS, "categorical").accuracy() / 100
    assert accuracy == pytest.approx(jbels.evaluate(jbels.KalmanBELS(), XS, YS).accuracy, abs=0.002)


def test_its_loop_gives_the_error_of_evaluate():
    ys = np.sin(XS[:, 0]) + XS[:, 1]
    error = prequential(jbels.capymoa.Regressor, ys, "numeric").mae()
    assert error == pytest.approx(jbels.evaluate(jbels.KalmanBELS(), XS, ys).mae, rel=0.01)


def test_nominal_attributes_are_categories():
    from capymoa.stream.generator import STAGGERGenerator

    stream, model, hits = STAGGERGenerator(), jbels.capymoa.Classifier(), []
    for _ in range(300):
        instance = stream.next_instance()
        hits.append(model.predict(instance) == instance.y_index)
        model.train(instance)
    assert np.mean(hits[200:]) > 0.97
    assert model._online.encoder.features.width == 9


def test_compare_takes_a_class_and_an_estimator_and_leaves_it_untrained():
    from capymoa.classifier import HoeffdingTree
    from capymoa.stream import NumpyStream

    tree = HoeffdingTree(NumpyStream(XS, YS).get_schema())
    first, second = jbels.compare([HoeffdingTree, tree], (XS, YS)).runs
    assert first["accuracy"] == second["accuracy"] > 0.3
    assert not tree.moa_learner.trainingHasStarted()


def test_missing_java_is_named(tmp_path):
    environment = os.environ | {"JAVA_HOME": str(tmp_path / "none"), "PATH": str(tmp_path)}
    command = [sys.executable, "-c", "import jbels.capymoa"]
    assert (
        "needs Java"
        in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )
