import dataclasses

import numpy as np
import pytest

import jbels
from jbels.studies import cache, sweeping
from tests.streams import counting_compiles, drifting

XS, YS = drifting(505)
ELM = jbels.AOSELM(n_hidden=11, chunk_size=10)
CONFIGS = {
    "kalman": jbels.KalmanBELS(n_enhancement=6, window=50, trees=False),
    "bels": jbels.BELS(n_groups=2, n_enhancement=6, max_heads=6, max_pool=4),
    "bls": jbels.BLS(n_groups=2, n_enhancement=6),
    "aoselm": ELM,
}


def assert_like_evaluate(config, tolerance, **options):
    results = jbels.sweep(config, XS, YS, grid={"ridge": [1e-3, 10]}, seeds=[0, 3], **options)
    assert len(results.runs) == 4
    for run in results.runs:
        own = dataclasses.replace(config, ridge=float(run["ridge"]))
        report = jbels.evaluate(own, XS, YS, seed=run["seed"], **options)
        assert run["accuracy"] == pytest.approx(report.accuracy, abs=tolerance, rel=0)
        assert run["brier"] == pytest.approx(report.brier, abs=tolerance + 1e-7)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.slow
def test_each_run_is_its_evaluate_in_float64(name, x64):
    assert_like_evaluate(CONFIGS[name], 0)


def test_and_nearly_so_in_float32_with_late_labels():
    assert_like_evaluate(ELM, 0.005, delay=25)


def test_one_compile_for_each_size():
    grid = {"n_hidden": [7, 8], "ridge": [1, 0.1, 1e-2], "weight_scale": [1.0, 2.0]}
    with counting_compiles() as compiles:
        results = jbels.sweep(ELM, XS, YS, grid=grid, seeds=2)
    assert compiles.count("jit(on_device)") == compiles.count("jit(init_with_spec)") == 2
    assert results.to_pandas().shape[0] == 24


def test_the_best_config_is_chosen_on_the_first_rows():
    results = jbels.sweep(ELM, XS, YS, grid={"ridge": [1e-3, 1e4]}, seeds=2, choose_on=150)
    best, other = results.summary
    assert results.best_config == dataclasses.replace(ELM, ridge=1e-3)
    assert best["first_accuracy"] > other["first_accuracy"]
    later = [jbels.evaluate(results.best_config, XS, YS, seed=seed, warmup=150) for seed in (0, 1)]
    figures = [report.accuracy_after_warmup for report in later]
    assert best["later_accuracy"] == pytest.approx(np.mean(figures))
    assert best["later_accuracy_std"] == pytest.approx(np.std(figures, ddof=1))


def test_a_lower_error_is_better():
    results = jbels.sweep(ELM, XS, XS[:, 0], grid={"ridge": [1e4, 1e-3]})
    assert (results.metric, results.best_config.ridge) == ("mae", 1e-3)


def test_a_bad_run_is_marked_and_harms_no_other():
    with pytest.warns(UserWarning, match="3 of 4 runs failed"):
        results = jbels.sweep(ELM, XS, YS, grid={"ridge": [-1, 0.1], "n_hidden": [11, 10**6]})
    errors = [run["error"] for run in results.runs]
    assert ("ridge must" in errors[0], errors[2], "MB" in errors[3]) == (True, None, True)
    assert results.summary[0]["accuracy"] == pytest.approx(jbels.evaluate(ELM, XS, YS).accuracy)


def test_a_stopped_sweep_resumes_and_other_data_starts_afresh(tmp_path, monkeypatch):
    calls, run_members = [], sweeping.run_members

    def counted(*arguments):
        calls.append(len(arguments[0].queues))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_members(*arguments)

    monkeypatch.setattr(sweeping, "run_members", counted)
    options = {"seeds": 5, "store": tmp_path, "memory_mb": 0.01}
    with pytest.raises(KeyboardInterrupt):
        jbels.sweep(ELM, XS, YS, **options)
    resumed = jbels.sweep(ELM, XS, YS, **options)
    assert calls == [1] * 6
    assert repr(resumed.runs) == repr(jbels.sweep(ELM, XS, YS, seeds=5, memory_mb=0.01).runs)
    jbels.sweep(ELM, XS[::-1], YS, **options)
    assert len(calls) == 16
    monkeypatch.setattr(cache, "code_digest", lambda: "of another commit")
    jbels.sweep(ELM, XS, YS, **options)
    assert len(calls) == 21


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"rigde": [1]}}, "field of AOSELM must be one of"),
        ({"grid": {"ridge": 1}}, "list of values"),
        ({"grid": {"ridge": [-1]}}, "every run failed: ridge"),
        ({"seeds": []}, "at least one seed"),
        ({"metric": "mae"}, "metric must be one of accuracy"),
        ({"choose_on": 505}, "must leave some"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jbels.sweep(ELM, XS, YS, **options)
