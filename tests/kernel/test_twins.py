"""Every part of the kernel learns and predicts what its definition in JAX does.

Both start from one state, which the kernel has trained, and take one block of rows. Every array of
the state and of the output is then compared. `test_invariance` extends this to all other shapes.
"""

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jbels.learners.kalman import definition, kernel
from jbels.learners.kalman.heads import ROWS_AT_ONCE
from jbels.learners.kalman.trees import periods
from tests.kernel import cases
from tests.kernel.cases import Case, by_name, fresh, on_jax, on_kernel, stream

pytestmark = [cases.needs_kernel, pytest.mark.slow]
CASES = {
    "two classes": Case(5, 2, hashed=True),
    "many classes, wide": Case(37, 11, max_linear=9, depth=7, capacity=4096),
    "one quantity": Case(9, 1, regression=True, hashed=True, depth=3),
    "two quantities": Case(2, 2, regression=True, depth=2, n_enhancement=0, window=1),
    "four quantities": Case(3, 4, regression=True, depth=2),
    "no trees": Case(12, 3, trees=False, n_enhancement=17, max_linear=8),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def trained(case, n_rows, seed, faults):
    """Return a state and the next block, which goes no further than the end of a period."""
    rows = stream(case, n_rows + ROWS_AT_ONCE, seed, faults)
    state, block = on_kernel(fresh(case, seed), rows[:n_rows])[0], rows[n_rows:]
    if case.trees:
        # A split that is tied but for rounding may go either way, and so would all later rows.
        left = ROWS_AT_ONCE - int(state.heads["trees"].ring.next) % ROWS_AT_ONCE
        usable = (block.weight > 0) & ~np.isnan(block.x).any(axis=1) & (block.y[:, 0] < 1e5)
        block.weight[np.cumsum(usable) - usable >= left] = 0
    return state, block


def have_same_splits(found, expected):
    names = [name for name in expected if name.endswith(("/trees/column", "/leaves"))]
    return all(np.array_equal(found[name], expected[name]) for name in names)


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype), name
        if name == "1/prediction" and values.dtype.kind == "i":
            np.testing.assert_array_equal(found[name], found["1/proba"].argmax(axis=1))
        elif values.dtype.kind != "f":
            np.testing.assert_array_equal(found[name], values, name)
        else:
            size = np.abs(values[np.abs(values) < 1e30]).max(initial=0)
            np.testing.assert_allclose(found[name], values, 1e-3, 5e-4 * size + 1e-6, err_msg=name)


@each_case
@settings(max_examples=60)
@given(st.sampled_from([0, 3, 40, 150, 700, 4300]), cases.seeds, cases.faults, st.booleans())
def test_a_block_leaves_every_part_alike(case, n_rows, seed, faults, late):
    # Until a quantity has had an error, the stackers' unit is as small as a rounding error.
    n_rows = max(n_rows, 20) if case.regression else n_rows
    state, block = trained(case, n_rows, seed, faults)
    rng, indices = np.random.default_rng(seed), np.arange(ROWS_AT_ONCE, dtype=np.int32)
    # What an untrained state issued stands for predictions from long ago.
    issued = on_kernel(fresh(case), block)[1]["issued"]
    earlier = (rng.integers(ROWS_AT_ONCE, size=ROWS_AT_ONCE) % (indices + 1) - 1).astype(np.int32)
    # In one block, a row is only ever predicted where it is not learned.
    earlier = np.where((block.weight[earlier] == 0) & (block.weight > 0), earlier, np.int32(-1))
    # The definition has no late labels if each row was issued at its own index.
    expected = by_name(on_jax(state, block, issued, earlier if late else indices))
    found = by_name(on_kernel(state, block, *((issued, earlier) if late else ())))
    assume(have_same_splits(found, expected))
    assert_alike(found, expected)


@each_case
def test_splits_seldom_differ(case):
    def agree(seed):
        state, block = trained(case, 96 + 160 * seed, seed, cases.Faults(weighted=True))
        issued, indices = (
            on_kernel(state, block)[1]["issued"],
            np.arange(ROWS_AT_ONCE, dtype=np.int32),
        )
        results = on_kernel(state, block), on_jax(state, block, issued, indices)
        return have_same_splits(*map(by_name, results))

    assert np.mean([*map(agree, range(30))]) >= 0.85


@each_case
def test_the_first_predictions_are_alike(case):
    state, block = trained(case, 0, 0, cases.Faults())
    found, indices = on_kernel(state, block)[1], np.arange(ROWS_AT_ONCE, dtype=np.int32)
    expected = on_jax(state, block, found["issued"], indices)[1]
    name = "prediction" if case.regression else "proba"
    np.testing.assert_allclose(found[name], expected[name], atol=0.01)


def test_rare_events_are_alike():
    """Drift alarms, a column's restart, a filter's overflow and the fading of the categories."""
    case = CASES["two classes"]
    rows, indices = stream(case, 2048, 0), np.arange(ROWS_AT_ONCE, dtype=np.int32)
    rows.y[1500:], rows.x[1600:, 3] = 1 - rows.y[1500:], 1e4 + rows.x[1600:, 3]
    state, n_alarms, windows = on_kernel(fresh(case), rows[:1472])[0], 0, []
    state.heads["trees"].n_periods[...] = periods.HALF_LIFE - 3
    for start in range(1472, 2048, ROWS_AT_ONCE):
        if start == 1984:
            state.heads["broad"].weights[0] = 1e30
        block = rows[start : start + ROWS_AT_ONCE]
        learned, output = on_kernel(state, block)
        found = by_name((learned, output))
        expected = by_name(on_jax(state, block, output["issued"], indices))
        if have_same_splits(found, expected):
            assert_alike(found, expected)
        state, n_alarms = learned, n_alarms + output["drift"].sum()
        windows.append(int(state.heads["trees"].schedules[1].n_rows))
    assert n_alarms == 1 and min(windows) < 256
    assert state.scaler.mean[3] > 9e3 and np.abs(state.heads["broad"].weights).max() < 1e3


@pytest.mark.parametrize(("peak", "flagged"), [(400, False), (1e4, True), (-1e4, True)])
def test_extremes_become_credible_alike(peak, flagged):
    case, indices = CASES["one quantity"], np.arange(ROWS_AT_ONCE, dtype=np.int32)
    rows, rare = stream(case, 640, 0), np.arange(640) % 41 == 40
    rows.y[rare] += peak
    rows.x[:, 4] = rare & flagged
    state = on_kernel(fresh(case), rows[:32])[0]
    for start in range(32, 640, ROWS_AT_ONCE):
        block = rows[start : start + ROWS_AT_ONCE]
        learned, output = on_kernel(state, block)
        expected = on_jax(state, block, output["issued"], indices)[0]
        assert_alike(by_name(learned.extremes), by_name(expected.extremes))
        state = learned
    assert state.extremes.largest[0] == pytest.approx(abs(peak), rel=0.05)


@pytest.mark.parametrize("name", ["two classes", "one quantity"])
def test_predicting_alone_is_alike(name):
    state, block = trained(CASES[name], 500, 0, cases.Faults(gaps=0.2, wild=0.02))
    block.weight[:], missing = 0, np.isnan(block.x)
    output = jax.jit(definition.predict)(state, np.nan_to_num(block.x), missing)
    expected = {name: vars(output)[name] for name in kernel.output_shapes(state)}
    assert_alike(by_name(on_kernel(state, block)), by_name((state, expected)))


@pytest.mark.slow
def test_among_very_many_columns_the_same_are_drawn():
    test_splits_seldom_differ(Case(300, 2, max_linear=4, n_enhancement=0, depth=2))
