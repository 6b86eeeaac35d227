import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import jbels
from jbels.studies import search
from tests.streams import counting_compiles, drifting

XS, YS = drifting(207, period=40)
FIXED = {"max_heads": 5, "max_pool": 3}


def test_candidates_score_as_their_own_runs_with_one_program_a_size(x64):
    with counting_compiles() as compiles:
        scored = search.score_candidates(XS, YS.astype(np.int32), 3, "balanced_accuracy", 3, FIXED)
    assert compiles.count("jit(_predict)") == 3
    assert len({config for config, _ in scored[:45]}) == 45

    for config, score in scored[0], scored[13], scored[26], scored[34]:
        predictions = jbels.evaluate(config, XS, YS, seed=3).predictions
        assert score == pytest.approx(balanced_accuracy_score(YS[103:], predictions[103:]))

    chosen = jbels.select(XS, YS, metric="balanced_accuracy", seed=3, fixed=FIXED)
    assert chosen == scored[np.argmax([score for _, score in scored])][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "luck"}, "metric must be one of accuracy"),
        ({"fixed": {"depth": 3}}, "'depth'"),
        ({"fixed": {"scaling": "log"}}, "scaling must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jbels.select(XS, YS, **options)


def test_a_winner_with_large_chunks_meets_a_firm_ridge_unless_that_is_fixed(x64):
    fixed = FIXED | {"n_groups": 1, "group_size": 3, "n_enhancement": 2, "chunk_size": 20}

    def scored(**more):
        return search.score_candidates(XS, YS.astype(np.int32), 3, "accuracy", 0, fixed | more)

    *paper, (firm, score) = scored()
    assert [config.ridge for config, _ in paper] == [2**-30] * 3
    assert (firm.scaling, firm.ridge) == ("standard", 1)
    assert score == pytest.approx(np.mean((jbels.evaluate(firm, XS, YS).predictions == YS)[103:]))
    assert [config.ridge for config, _ in scored(ridge=1e-3)] == [1e-3] * 3


def test_short_streams_have_a_short_warmup():
    assert [search.warmup_rows(n) for n in (30, 1999, 2000)] == [30, 100, 1000]
