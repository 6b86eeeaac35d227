import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import jbels
from jbels.studies import choosing, search
from tests.streams import counting_compiles, drifting

XS, YS = drifting(207, period=40)
FIXED = {"max_heads": 5, "max_pool": 3}


@pytest.mark.slow
def test_candidates_predict_as_their_own_runs_with_one_program_a_size(x64):
    with counting_compiles() as compiles:
        grid, favourites = search.run_candidates(XS, YS.astype(np.int32), 3, 3, FIXED)
    assert compiles.count("jit(_predict)") == 3
    assert len(grid) == 45
    assert [(c.n_enhancement, c.ridge) for c in favourites if c not in grid] == [(50, 0.01), (1, 1)]

    runs = [*grid.items()]
    for config, predicted in runs[0], runs[13], runs[34], [*favourites.items()][3]:
        np.testing.assert_array_equal(predicted, jbels.evaluate(config, XS, YS, seed=3).predictions)

    chosen = jbels.select(XS, YS, metric="balanced_accuracy", seed=3, fixed=FIXED, rule="paper")
    scores = [balanced_accuracy_score(YS[103:], predicted[103:]) for _, predicted in runs]
    assert chosen == runs[np.argmax(scores)][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "luck"}, "metric must be one of accuracy"),
        ({"rule": "bold"}, "rule must be one of cautious, paper"),
        ({"fixed": {"depth": 3}}, "'depth'"),
        ({"fixed": {"scaling": "log"}}, "scaling must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jbels.select(XS, YS, **options)


def test_fixed_fields_hold_for_the_favourites_too():
    fixed = FIXED | {"n_groups": 1, "group_size": 3, "n_enhancement": 2, "chunk_size": 20}
    fixed |= {"ridge": 1e-3, "scaling": "row", "vote": jbels.bels.SoftVote()}
    assert jbels.select(XS, YS, fixed=fixed) == jbels.BELS(**fixed)


@pytest.mark.parametrize("metric", ["accuracy", "kappa_temporal", "macro_f1"])
@pytest.mark.parametrize(
    ("accuracy", "run_length", "rival_wins"), [(0.78, 1, False), (0.9, 1, True), (0.78, 9, True)]
)
def test_a_rival_needs_a_clear_lead_or_labels_in_runs(metric, accuracy, run_length, rival_wins):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000).repeat(run_length)[:1000]

    def right(share):
        return np.where(rng.permutation(700).take(range(-300, 700)) < 700 * share, y, 1 - y)

    grid = {
        jbels.BELS(chunk_size=size): right(accuracy if size == 2 else 0.7) for size in range(45)
    }
    chosen = choosing.cautious(grid, {jbels.BELS(chunk_size=50): right(0.75)}, y, metric)
    assert chosen.chunk_size == (2 if rival_wins else 50)
    assert choosing.best_of(grid, y, metric).chunk_size == 2


def test_one_node_must_lead_by_more_than_a_row():
    y = np.arange(1000) % 2
    favourites = {jbels.BELS(): np.append(y[:-1], 0), jbels.BELS(n_enhancement=1): y}
    assert choosing.cautious(favourites, favourites, y, "accuracy") == jbels.BELS()


def test_short_streams_have_a_short_warmup():
    assert [search.warmup_rows(n) for n in (30, 1999, 2000)] == [30, 100, 1000]
