import json

import chex
import jax
import numpy as np
import pytest
from sklearn.base import clone

import jbels
from jbels import drift
from jbels.storage import archive
from tests.streams import drifting

XS, YS = drifting(1500, period=500)
ELM = jbels.AOSELM(n_hidden=12, chunk_size=20)
RESET = drift.ResetOnDrift(learner=ELM, detector=drift.HDDM_A(drift_alpha=1e-4))


@pytest.fixture(scope="module")
def report():
    return jbels.evaluate(RESET, XS, YS, window=100)


def test_the_alarms_are_the_detectors_on_its_errors_and_each_starts_it_afresh(report):
    np.testing.assert_array_equal(
        report.drifts, drift.detect(RESET.detector, report.predictions != YS)
    )
    score = drift.score(report, [500, 1000], within=200, tolerance=0.1)
    assert score.mean_delay < 20
    assert 100 <= score.mean_recovery < 300
    assert len(report.warnings) <= 2 == len(report.drifts)

    start = report.drifts[-1] // 20 * 20
    fresh = jbels.init(ELM, jax.random.key(0), 4, 3)
    fresh, _ = jbels.scan(fresh, jbels.chunked(XS[start:], YS[start:], 20))
    chex.assert_trees_all_close(report.state.learner, fresh, rtol=1e-3, atol=1e-3)


def test_a_checkpoint_goes_on_where_it_was(report, tmp_path):
    jbels.save(path := tmp_path / "m.npz", jbels.evaluate(RESET, XS[:505], YS[:505]).model)
    rest = jbels.evaluate(jbels.load_model(path), XS[505:], YS[505:])
    assert rest.config == RESET
    chex.assert_trees_all_equal(rest.state, report.state)

    header, arrays = archive.read(path)
    header["state"]["parts"]["detector"]["kind"] = "Homemade"
    archive.write(path, header, arrays)
    with pytest.raises(ValueError, match=r"the part 'Homemade' \(if it is yours, import it\)"):
        jbels.load(path)


def test_its_json_builds_it_again(report):
    facts = json.loads(json.dumps(report.to_dict()))
    assert (facts["model"], facts["config"]["detector"]) == ("reset", "HDDM_A(drift_alpha=0.0001)")
    assert drift.ResetOnDrift(**facts["config"]) == RESET
    assert clone(jbels.sklearn.Classifier(RESET)).get_params()["config__learner"] == ELM


def test_in_a_sweep_one_members_alarm_spares_the_others(report):
    deaf = drift.HDDM_A(drift_alpha=1e-30)
    runs = jbels.sweep(RESET, XS, YS, grid={"detector": [RESET.detector, deaf]}).runs
    named = jbels.compare([RESET, drift.ResetOnDrift(learner=ELM, detector=deaf)], (XS, YS)).runs
    assert [run["accuracy"] for run in runs] == pytest.approx([run["accuracy"] for run in named])
    assert runs[0]["accuracy"] == pytest.approx(report.accuracy)
    assert runs[0]["accuracy"] > runs[1]["accuracy"] + 0.02
    assert named[0]["learner"] == "ResetOnDrift(learner=AOSELM, detector=HDDM_A)"


def test_regression_with_late_labels():
    y = np.where(np.arange(1500) < 700, 1, -1) * XS[:, 0] * 1000
    report = jbels.evaluate(RESET, XS, y, delay=30, window=100)
    assert drift.score(report, [700], within=100).n_found == 1
    assert report.window_mae[-1] < 300


def test_a_learner_that_has_grown_is_reset_too():
    config = drift.ResetOnDrift(
        learner=jbels.BLS(n_groups=1, n_enhancement=2), detector=drift.DDM()
    )
    state = jbels.grow(jbels.init(config, jax.random.key(0), 2, 2), n_features=4, n_classes=3)
    _, outputs = jbels.scan(state, jbels.chunked(XS, YS, 20))
    assert drift.score(np.flatnonzero(outputs.drift), [500, 1000]).n_found == 2
    assert np.mean(np.ravel(outputs.prediction)[-300:] == YS[-300:]) > 0.8


def test_what_is_no_learner_or_no_detector_is_named():
    with pytest.raises(TypeError, match="expected a config"):
        jbels.evaluate(drift.ResetOnDrift(learner=drift.DDM()), XS, YS)
    with pytest.raises(ValueError, match="detector must be a Detector"):
        jbels.evaluate(drift.ResetOnDrift(detector=ELM), XS, YS)
