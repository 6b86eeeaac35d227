"""True extremes are learned, glitches are not, and a wild cell mutes no column."""

import numpy as np
import pytest

import jbels

N_ROWS = 5000
RNG = np.random.default_rng(7)
XS = RNG.normal(size=(N_ROWS, 3))
# Both halves have the same draws in another order, so the first tells the sum of the second.
NOISE, DRAWS = (
    np.append(half, RNG.permutation(half))
    for half in (RNG.normal(size=N_ROWS // 2), RNG.random(N_ROWS // 2))
)
ROWS, USUAL = np.arange(N_ROWS), 50 + 2 * XS[:, 0]
LATE = ROWS >= N_ROWS // 2
each_regressor = pytest.mark.parametrize(
    "config",
    [jbels.KalmanBELS(), pytest.param(jbels.AOSELM(n_hidden=40), marks=pytest.mark.slow)],
    ids=["kalman", "aoselm"],
)


def predictions(config, column, ys):
    xs = np.column_stack([XS, column])
    return np.ravel(jbels.evaluate(config, xs, ys, task="regression").predictions)


@each_regressor
@pytest.mark.parametrize(("share", "peak"), [(0.006, 300), (0.02, -5e4)])
def test_an_extreme_that_a_flag_explains_is_learned(config, share, peak):
    flag = share > DRAWS
    found = predictions(config, flag, USUAL + NOISE + peak * flag) - USUAL
    assert found[flag & LATE].mean() == pytest.approx(peak, rel=0.1)
    assert np.median(np.abs(found[~flag & LATE])) < 0.01 * abs(peak)


def test_an_extreme_at_an_hour_in_the_middle_of_the_range_is_learned():
    hour = ROWS % 24
    found = predictions(jbels.KalmanBELS(), hour, USUAL + NOISE + 1e4 * (hour == 11))
    assert found[(hour == 11) & LATE].mean() == pytest.approx(1e4, rel=0.05)


TAILS = {
    "recurring": USUAL + NOISE + 300 * (DRAWS < 0.02),
    "log-normal": np.exp(0.5 * XS[:, 0] + 1.5 * NOISE),
    "pareto": np.exp(0.5 * XS[:, 0]) * DRAWS ** (-1 / 2),
    "zero-inflated": np.exp(0.5 * XS[:, 0] + NOISE) * (DRAWS < 0.2),
}


@each_regressor
@pytest.mark.parametrize("name", TAILS)
def test_predictions_of_a_heavy_tail_add_up(config, name):
    found = predictions(config, ROWS % 2, TAILS[name])
    assert found[LATE].sum() == pytest.approx(TAILS[name][LATE].sum(), rel=0.06)


RARE = {
    "claims": np.exp(NOISE) * (DRAWS < 0.008) * (ROWS > 400),
    "refunds": -80.0 * (ROWS % 250 == 249),
    "a new record": np.exp(2 * np.where(ROWS == 2000, NOISE[:2000].max() + 0.7, NOISE)),
}


@pytest.mark.parametrize("name", RARE)
def test_a_sum_that_few_rows_make_up_is_predicted_as_by_the_running_mean(name):
    """No column tells anything, so that mean is the best that can be known."""
    found, means = predictions(jbels.KalmanBELS(), ROWS % 2, RARE[name]), np.cumsum(RARE[name])
    assert found[LATE].sum() == pytest.approx((means / (ROWS + 1))[LATE].sum(), rel=0.12)


def test_a_glitch_among_rare_claims_counts_as_one_of_them():
    ys = np.where(ROWS == 2400, 1e6, RARE["claims"])
    found = predictions(jbels.KalmanBELS(), ROWS % 2, ys)
    assert found[LATE].mean() == pytest.approx(RARE["claims"].mean(), rel=0.3)


def test_the_zeros_before_a_launch_are_forgotten():
    found = predictions(jbels.KalmanBELS(), ROWS % 2, (USUAL + NOISE) * (ROWS >= 4000))
    assert np.abs(found - USUAL)[4100:].mean() < 0.4


GLITCHES = {
    "lone": ROWS == 2400,
    "first": ROWS == 0,
    "common": DRAWS < 0.03,
    "outage": (ROWS >= 2400) & (ROWS < 2402),
}


@each_regressor
@pytest.mark.parametrize("name", GLITCHES)
def test_a_drifting_column_explains_no_glitch(config, name):
    ys = np.where(GLITCHES[name], 1e6, USUAL + NOISE)
    found = predictions(config, np.sin(ROWS / 500), ys)
    assert np.abs(found - USUAL)[LATE].mean() < 0.3


def test_a_glitch_on_a_flagged_row_is_not_learned():
    flag = ROWS % 100 == 50
    ys = np.where(ROWS == 2450, 1e7, USUAL + NOISE + 300 * flag)
    found = predictions(jbels.KalmanBELS(), flag, ys) - USUAL
    assert found[flag & LATE] == pytest.approx(300, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [jbels.BELS(n_enhancement=5, max_heads=5, max_pool=0), jbels.BLS(n_enhancement=5, ridge=0.01)],
    ids=["bels", "bls"],
)
def test_wild_cells_do_not_mute_a_column(config):
    labels = XS[:1500, 1] > 0

    def accuracy(rows, value):
        xs = XS[:1500].copy()
        xs[rows, 1] = value
        return np.mean((jbels.evaluate(config, xs, labels).predictions == labels)[-500:])

    clean = accuracy([], 0)
    assert clean > 0.85
    for rows, value in ([0], -1e6), ([4], 500), ([600], 1e8), (slice(7, 1000, 40), 9999):
        assert accuracy(rows, value) > clean - 0.04, rows
