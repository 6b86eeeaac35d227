"""No bit of the kernel's results depends on the calls, on spare room or on a state's company."""

import importlib

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbels
from jbels import native
from jbels.core.chunk import Shape
from jbels.learners.kalman import kernel, state
from tests.kernel import cases
from tests.kernel.cases import Case, Rows, by_name, fresh, on_kernel, stream

pytestmark = cases.needs_kernel
N_ROWS = 700


def assert_equal(found, expected):
    found, expected = by_name(found), by_name(expected)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name)


@settings(max_examples=40)
@given(cases.cases, cases.seeds, cases.faults, st.sets(st.integers(1, N_ROWS - 1), max_size=9))
def test_cutting_the_rows_changes_nothing(case, seed, faults, cuts):
    rows, learned, parts = stream(case, N_ROWS, seed, faults), fresh(case), []
    edges = sorted({0, *cuts, *range(300, 340), N_ROWS})
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        learned, outputs = on_kernel(learned, rows[start:stop])
        parts.append(outputs)
    joined = jax.tree.map(lambda *columns: np.concatenate(columns), *parts)
    assert_equal((learned, joined), on_kernel(fresh(case), rows))
    assert all(np.isfinite(values).all() for values in by_name((learned, joined)).values())


@settings(max_examples=40)
@given(cases.cases, cases.seeds, cases.faults, st.integers(0, 20), st.integers(0, 9))
def test_growing_at_any_row_changes_nothing(case, seed, faults, n_features, n_classes):
    n_classes, cut = 0 if case.regression else n_classes, 100 + seed % 400
    rows, wider = stream(case, N_ROWS, seed, faults), Shape(*case[:3])
    wider = Shape(wider.n_features + n_features, wider.n_outputs + n_classes, case.regression)
    learned = on_kernel(fresh(case), rows[:cut])[0]
    grown, rest = state.grow(learned, learned.key, wider, learned.config), rows[cut:]
    found = on_kernel(grown, Rows(np.pad(rest.x, ((0, 0), (0, n_features))), rest.y, rest.weight))[
        1
    ]
    for name, expected in on_kernel(learned, rest)[1].items():
        np.testing.assert_array_equal(found[name][*map(slice, expected.shape)], expected, name)


@given(cases.cases, cases.seeds)
def test_rows_without_weight_change_nothing(case, seed):
    rows = stream(case, 300, seed, cases.Faults(gaps=0.1, wild=0.02))
    learned = on_kernel(fresh(case), rows[:200])[0]
    rows.weight[:] = 0
    assert_equal(on_kernel(learned, rows)[0], learned)


@pytest.mark.parametrize("case", [Case(21, 5, depth=7), Case(4, 2), Case(10, 2, regression=True)])
def test_the_instruction_sets_agree(case):
    """They round differently, so each block starts from one state."""
    baseline, rows = importlib.import_module("jbels.native._baseline"), stream(case, 1600, 0)
    learned, n_same = fresh(case), 0
    for start in range(0, 1600, 32):
        other, found = on_kernel(learned, rows[start : start + 32], library=baseline)
        learned, expected = on_kernel(learned, rows[start : start + 32])
        if start:
            np.testing.assert_allclose(found["issued"], expected["issued"], 1e-2, 1e-2)
        scores = (each.heads["trees"].forests[0].scores for each in (other, learned))
        n_same += np.allclose(*scores, atol=1e-3)
    assert n_same >= 43


@pytest.mark.parametrize("case", [Case(6, 3), Case(4, 2, regression=True)])
def test_the_custom_call_gives_the_same_bits_also_under_vmap(case, monkeypatch):
    monkeypatch.setattr(native, "n_threads", lambda: 3)
    states, rows = [fresh(case, seed) for seed in range(4)], stream(case, 200, 0, cases.Faults(0.1))
    chunks = jbels.chunked(rows.x, rows.y if case.regression else rows.y[:, 0], 1)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
    by_scan = jax.vmap(jbels.scan, (0, None))(batch, chunks)
    by_steps = jax.jit(lambda one: jax.lax.scan(jbels.step, one, chunks))(states[3])
    for i, start in enumerate(states):
        learned, outputs = on_kernel(start, rows)
        results = [jax.tree.map(lambda leaf, i=i: leaf[i], by_scan), *[by_steps] * (i == 3)]
        for found, output in results:
            columns = {name: vars(output)[name][:, 0] for name in kernel.output_shapes(start)}
            assert_equal((found, columns), (learned, outputs))


def test_a_sweep_and_a_fleet_do_not_depend_on_the_threads(monkeypatch):
    rows = stream(Case(4, 3), 900, 0)

    def results(n_threads):
        monkeypatch.setattr(native, "n_threads", lambda: n_threads)
        options = {"group": np.arange(900) % 5, "delay": 7, "probabilities": True}
        fleet = jbels.evaluate(jbels.KalmanBELS(), rows.x, rows.y[:, 0], **options)
        sweep = jbels.sweep(jbels.KalmanBELS(), rows.x, rows.y[:, 0], seeds=3)
        return fleet.proba, fleet.state, [run["brier"] for run in sweep.runs]

    assert_equal(results(4), results(1))
