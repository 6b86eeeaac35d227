import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from river import drift as river
from scipy import stats

from experiments.detectors import PAIRS, RIVER_HDDM_A, errors, findings, rivers_alarms
from jbels import drift
from jbels.core.numerics import Sum
from jbels.drift.running import Mean
from jbels.extend import record
from tests.twins.adwin import adwin_alarms

ERRORS = errors((0.1, 0.5, 0.05, 0.6), 0, 500, seed=1)


@pytest.fixture(params=PAIRS)
def detector(request):
    return PAIRS[request.param][0]


@jax.jit
def scanned(detector, values):
    return jax.lax.scan(detector.step, detector.init(), values)


@pytest.mark.parametrize("name", [name for name in PAIRS if name != "KSWIN"])
def test_it_finds_as_many_as_rivers_with_no_more_alarms(name):
    _, found, rivers_found, _, _, alarms, rivers_count = findings(name, seeds=1)
    assert found >= rivers_found > 0
    assert alarms <= 1.2 * rivers_count


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (drift.DDM(), river.binary.DDM()),
        (drift.EDDM(), river.binary.EDDM()),
        (drift.HDDM_A(two_sided=True), RIVER_HDDM_A(two_sided_test=True)),
        (drift.PageHinkley(direction="down"), river.PageHinkley(mode="down")),
    ],
    ids=lambda own: type(own).__name__,
)
def test_it_raises_rivers_very_alarms(ours, theirs):
    assert drift.detect(ours, ERRORS).tolist() == rivers_alarms(theirs, ERRORS.tolist()) != []


def test_a_two_sided_test_finds_a_fall():
    falling = errors((0.8, 0.1), 0, 500, seed=0)
    assert drift.score(drift.detect(drift.HDDM_W(), falling), [500]).n_found == 0
    assert drift.score(drift.detect(drift.HDDM_W(two_sided=True), falling), [500]).mean_delay < 50


@pytest.mark.parametrize("config", [drift.ADWIN(), drift.ADWIN(period=3, n_buckets=2)], ids=str)
def test_adwin_makes_the_papers_test(config, monkeypatch):
    monkeypatch.setattr("jbels.drift.adwin.VALUES_IN_A_CALL", 1237)
    values = errors((0.2, 0.35, 0.9, 0.6), 0, 900, 0) + np.random.default_rng(0).normal(
        9, 0.1, 3600
    )
    expected = adwin_alarms(values, **vars(config))
    assert len(expected) >= 3
    assert drift.detect(config, values).tolist() == expected


def test_kswin_is_the_two_sample_test_when_it_draws_every_older_value():
    config, rng = drift.KSWIN(window=60), np.random.default_rng(0)
    values = np.concatenate([rng.normal(size=300), rng.normal(2, 3, size=300)]).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(values, 60)
    p_values = stats.ks_2samp(windows[:, :30], windows[:, 30:], axis=1).pvalue
    assert drift.detect(config, values)[0] == 59 + np.argmax(p_values < config.alpha) > 300


def test_steps_scan_to_the_alarms_of_detect_and_pass_over_nan(detector):
    gappy = np.insert(ERRORS, np.arange(0, 2000, 3), np.nan)
    state, signals = scanned(detector, gappy)
    np.testing.assert_array_equal(np.flatnonzero(signals.drift), drift.detect(detector, gappy))
    alarms = np.flatnonzero(np.asarray(signals.drift)[~np.isnan(gappy)])
    np.testing.assert_array_equal(alarms, drift.detect(detector, ERRORS))
    assert 500 <= alarms[alarms >= 500][0] < 700
    assert not np.any(signals.warning & signals.drift)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, detector.init())


def test_a_warning_comes_before_the_alarm():
    _, signals = scanned(drift.DDM(), np.insert(ERRORS, np.arange(0, 2000, 3), np.nan))
    assert 0 < signals.warning.argmax() < signals.drift.argmax()


def test_vmap_over_settings_and_streams(detector):
    other = jax.tree.map(lambda number: 0.9 * number, detector)
    both = jax.tree.map(lambda *numbers: np.array(numbers), detector, other)
    streams = np.stack([ERRORS[:800], ERRORS[1200:]])
    drifts = jax.vmap(scanned)(both, streams)[1].drift
    for own, config, values in zip(drifts, (detector, other), streams, strict=True):
        np.testing.assert_array_equal(np.flatnonzero(own), drift.detect(config, values))


def test_a_constant_or_empty_stream_raises_no_alarm(detector):
    for values in [], [np.nan], [0] * 3000, [True] * 3000:
        assert drift.detect(detector, values).tolist() == []


def test_float32_counts_on_past_its_last_whole_number():
    start = Mean(counted=Sum.zeros().plus(jnp.float32(2**24)), total=Sum.zeros())
    mean = jax.lax.fori_loop(0, 1000, lambda _, mean: mean.including(jnp.ones(())), start)
    assert mean.count == 2**24 + 1000


def test_a_detector_of_your_own():
    @record
    class Streak(drift.Detector):
        length: float = 3.0

        def init(self):
            return 0.0

        def observe(self, run, value):
            run = value * (run + 1)
            return run, drift.Signal(warning=run > 0, drift=run >= self.length)

    assert drift.detect(Streak(), [1, 1, 0, 1, 1, np.nan, 1, 1, 1, 1]).tolist() == [6, 9]


@pytest.mark.parametrize(
    ("config", "values", "message"),
    [
        (drift.DDM(), [0, 2], "DDM takes values from 0 to 1"),
        (drift.ADWIN(), [0, np.inf], "ADWIN takes values from"),
        (drift.ADWIN(), [[0, 1]], "one axis"),
        (drift.ADWIN, [0], r"write ADWIN\(\)"),
        (drift.KSWIN(window=50), [0], "window must be a whole number of at least 60"),
    ],
)
def test_bad_arguments_are_named(config, values, message):
    with pytest.raises(ValueError, match=message):
        drift.detect(config, values)


def test_every_number_is_checked(detector):
    for name in (name for name, value in vars(detector).items() if isinstance(value, float)):
        with pytest.raises(ValueError, match=name):
            drift.detect(dataclasses.replace(detector, **{name: -1.0}), [0])
