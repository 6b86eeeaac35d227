"""A damaged state gets an error that names the fault, or runs. It never crashes or hangs.

`make test-sanitized` runs this with AddressSanitizer and UBSan, which see any stray access.
"""

import contextlib
import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbels
from jbels import native
from jbels.learners.kalman import kernel
from jbels.storage import archive
from tests.kernel import cases
from tests.kernel.cases import Case, fresh, on_kernel, stream

pytestmark = cases.needs_kernel
CASES = Case(5, 2, hashed=True), Case(11, 9, max_linear=4), Case(3, 2, regression=True)
WILD = {
    "f": [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-42, -1, 0, 1e9],
    "i": [-1, 0, 1, 31, 33, 255, 511, 512, 2**20, 2**31 - 1, -(2**31)],
    "u": [0, 31, 32, 255],
    "b": [False, True],
}


@settings(max_examples=400)
@given(st.sampled_from(CASES), st.data())
def test_wild_values_in_any_array(case, data):
    rows = stream(case, 500, 0, cases.Faults(0.1, 0.1))
    state = on_kernel(fresh(case), rows[:400])[0]
    leaves = [leaf for leaf in kernel.leaves(state) if leaf.size]
    for index in data.draw(st.lists(st.integers(0, len(leaves) - 1), min_size=1, max_size=4)):
        cells = leaves[index].reshape(-1)[:: data.draw(st.sampled_from([1, 3, 50]))]
        cells[:] = data.draw(st.sampled_from(WILD[cells.dtype.kind]))
    try:
        outputs = on_kernel(state, rows[400:])[1]
    except ValueError as error:
        assert "is out of range" in str(error)
    else:
        assert case.regression or set(outputs["prediction"]) <= set(range(case.n_outputs))


@pytest.mark.parametrize("case", CASES)
def test_each_wild_setting_and_each_wrong_array(case):
    rows, state = stream(case, 70, 0), fresh(case)
    numbers, shapes = kernel.settings(state), kernel.output_shapes(state).items()
    outputs = {name: np.zeros((70, *shape), dtype) for name, (shape, dtype) in shapes}

    def run(numbers, leaves):
        native.library().BoundState(numbers, [a.copy() for a in leaves]).step_rows(*rows, **outputs)

    leaves = kernel.leaves(state)
    for i in range(len(numbers)):
        for value in -1, 0, 1, 7, 1e3, 1e9, 1e300, np.nan:
            with contextlib.suppress(ValueError):
                run([*numbers[:i], value, *numbers[i + 1 :]], leaves)
        with pytest.raises(ValueError, match="is missing"):
            run(numbers[:i], leaves)
    for i, leaf in enumerate(leaves):
        for wrong in leaf[None], leaf.astype(np.float64), np.zeros((*leaf.shape[:-1], 1001), "f4"):
            with pytest.raises(ValueError, match=r"has the wrong (shape|type)"):
                run(numbers, [*leaves[:i], wrong, *leaves[i + 1 :]])


@given(st.sampled_from(CASES), st.data())
def test_wild_rows_and_late_labels(case, data):
    rows, state = stream(case, 200, 0), fresh(case)
    issued = on_kernel(state, rows)[1]["issued"]
    issued_at = np.resize(np.array(WILD["i"], np.int32), 200)
    for values in *rows, issued:
        values.reshape(-1)[:: data.draw(st.integers(2, 40))] = data.draw(st.sampled_from(WILD["f"]))
    outputs = on_kernel(state, rows, issued, issued_at)[1]
    assert np.isfinite(outputs["prediction" if case.regression else "proba"]).all()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("saved") / "model.npz", stream(CASES[0], 300, 0)
    table = {"shop": [f"s{value}" for value in rows.x[:, 0]], "a": rows.x[:, 1], "y": rows.y[:, 0]}
    jbels.save(path, jbels.evaluate(jbels.KalmanBELS(window=20), table).model)
    return path, table


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("trees/forests/0/trees/column", 10**6, "a tree's column is out of range"),
        ("trees/forests/1/trees/column", -1, "a tree's column is out of range"),
        ("trees/forests/1/leaves", 16, "a row's leaf is out of range"),
        ("trees/forests/0/n_grown", -5, "a forest's count of trees is out of range"),
        ("trees/ring/next", 16384, "the ring's next slot is out of range"),
        ("trees/schedules/0/credit", np.inf, "a forest's credit is out of range"),
        ("trees/schedules/0/n_rows", -32, "a forest's count of rows is out of range"),
        ("long_window/next", 52, "a window's next slot is out of range"),
        ("broad/covariance", None, "covariance is float32 of shape"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(saved, tmp_path, command, name, value, fault):
    header, arrays = archive.read(saved[0])
    values = arrays[f"state/heads/{name}"]
    arrays[f"state/heads/{name}"] = values[1:] if value is None else np.full_like(values, value)
    archive.write(tmp_path / "damaged.npz", header, arrays)
    status, _, error = command("info", tmp_path / "damaged.npz")
    assert status == 2 and "damaged.npz is damaged" in error and fault in error


@pytest.mark.parametrize(
    ("field", "value"), [("budget", 1e30), ("depth", 40), ("rate", "x"), ("n_trees", 0)]
)
def test_a_damaged_spec_is_refused(saved, tmp_path, field, value):
    header, arrays = archive.read(saved[0])
    trees = header["state"]["spec"]["kalman_spec"]["families"]["tuple"][0]["tuple"][1]
    trees["tree_heads"]["heads"]["tuple"][0]["tree_head"][field] = value
    archive.write(tmp_path / "damaged.npz", header, arrays)
    with pytest.raises(ValueError, match=r"damaged\.npz is damaged"):
        jbels.load_model(tmp_path / "damaged.npz")


def test_a_damaged_state_is_an_error_inside_jit():
    state = fresh(CASES[0])
    window = dataclasses.replace(state.heads["long_window"], next=np.int32(-1))
    state = dataclasses.replace(state, heads=state.heads | {"long_window": window})
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="next slot is out of range"):
        jax.block_until_ready(jbels.predict(state, np.zeros((1, 5))))
