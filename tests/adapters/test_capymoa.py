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


@pytest.fixture
def mixed_file(file):
    """Numbers with gaps, categories that look like numbers, and classes in no sorted order."""
    rng = np.random.default_rng(0)
    lines = ["@relation mixed", "@attribute size numeric", "@attribute shop {south,north,east}"]
    lines += ["@attribute plan {250,500}", "@attribute trend {up,down}", "@data"]
    for i in range(300):
        size, shop = round(rng.normal(), 2), ["north", "east", "south"][i % 3]
        plan = [250, 500][i % 2]
        label = "up" if size + (shop == "north") - (plan == 500) > 0 else "down"
        lines.append(
            f"{'?' if i % 9 == 8 else size},{'?' if i % 11 == 10 else shop},{plan},{label}"
        )
    return file("\n".join(lines) + "\n", "mixed.arff")


def test_a_mixed_table_gives_the_probabilities_of_evaluate_across_a_checkpoint(mixed_file):
    from capymoa.stream import ARFFStream

    expected = jbels.evaluate(jbels.KalmanBELS(), mixed_file, probabilities=True)
    stream, found, path = ARFFStream(str(mixed_file)), [], mixed_file.with_suffix(".npz")
    model = jbels.capymoa.Classifier(stream.get_schema())
    for i in range(300):
        if i == 200:
            jbels.save(path, model.model)
            model = jbels.capymoa.Classifier(stream.get_schema(), jbels.load_model(path))
        instance = stream.next_instance()
        found.append(model.predict_proba(instance)[0])
        model.train(instance)
    up = expected.labels.tolist().index("up")
    np.testing.assert_allclose(found[16:], expected.proba[16:, up], atol=5e-3)
    found = model.model.predict_proba(mixed_file)
    np.testing.assert_allclose(found, expected.model.predict_proba(mixed_file), atol=5e-3)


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
