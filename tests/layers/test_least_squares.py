import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jbels.layers import least_squares

learn = jax.jit(least_squares.learn)


@given(st.lists(st.sampled_from([1, 2, 5, 30]), min_size=1, max_size=6), st.integers(0, 2**16))
def test_theorem_1_sums_over_any_split_equal_the_whole(sizes, seed):
    rng = np.random.default_rng(seed)
    n_rows = sum(sizes)
    a, y, weight = rng.normal(size=(n_rows, 18)), rng.normal(size=(n_rows, 2)), rng.random(n_rows)
    gram, cross = a.T @ (weight[:, None] * a), a.T @ (weight[:, None] * y)
    with jax.enable_x64(True):
        layer = least_squares.empty(18, 2, ridge=0.01)
        for rows in np.split(np.arange(n_rows), np.cumsum(sizes)[:-1]):
            layer = learn(layer, a[rows], y[rows], weight[rows])
        np.testing.assert_allclose(layer.gram(0.01), gram, atol=1e-9)
        np.testing.assert_allclose(layer.cross(), cross, atol=1e-9)
        solved = np.linalg.solve(0.01 * np.eye(18) + gram, cross)
        np.testing.assert_allclose(layer.weights, solved, atol=1e-9)


def smooth_features(n_rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (n_rows, 2))
    return np.tanh(0.3 * x @ rng.normal(size=(2, 40)) + rng.normal(size=40)), np.sin(3 * x)


def test_float32_holds_the_papers_ridge_on_nearly_dependent_columns():
    a, y = smooth_features(600)
    ridge = 2.0**-30
    layer = least_squares.empty(40, 2, ridge)
    for rows in np.split(np.arange(500), 25):
        layer = learn(layer, a[rows], y[rows], np.ones(20))
    stacked = np.vstack([a[:500], np.sqrt(ridge) * np.eye(40)]), np.vstack([y[:500], 0 * y[:40]])
    exact = np.linalg.lstsq(*stacked)[0]
    assert np.abs(a[500:] @ (np.asarray(layer.weights) - exact)).mean() < 0.01


def test_condensing_keeps_the_sums_in_fewer_rows():
    a, y = smooth_features(50)
    few_a, few_y, rank = map(np.asarray, jax.jit(least_squares.condense)(a, y))
    assert rank < 35
    assert not few_a[rank:].any()
    np.testing.assert_allclose(few_a.T @ few_a, a.T @ a, atol=1e-4)
    np.testing.assert_allclose(few_a.T @ few_y, a.T @ y, atol=1e-4)
