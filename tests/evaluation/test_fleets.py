import json

import numpy as np
import pandas as pd
import pytest

import jbels
from tests.configs import KALMAN, KALMAN_OPTIONS
from tests.streams import drifting

XS, YS = drifting(900)
RNG = np.random.default_rng(0)
# Members differ in length, and there are more than fit a page.
SHOPS = np.array([f"shop {int(20 * share**2)}" for share in RNG.random(900)])
FRAME = pd.DataFrame(XS, columns=list("abcd")).assign(shop=SHOPS, y=YS)
ELM = jbels.AOSELM(n_hidden=10, chunk_size=4)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (jbels.KalmanBELS(n_enhancement=12, max_linear=3, window=40), {}),
        (ELM, {}),
        (ELM, {"delay": 6, "lags": 2, "labelled": 0.8}),
    ],
)
def test_each_member_is_its_separate_run(config, options):
    fleet = jbels.evaluate(config, XS, YS, group=SHOPS, probabilities=True, **options)
    table = pd.DataFrame(fleet.members).set_index("member")
    assert len(table) == len(fleet.state.key) == 20
    for shop in "shop 0", "shop 1", "shop 19":
        rows = shop == SHOPS
        alone = jbels.evaluate(config, XS[rows], YS[rows], probabilities=True, **options)
        np.testing.assert_allclose(fleet.proba[rows], alone.proba, atol=2e-3)
        for name in table.columns:
            assert table[name][shop] == pytest.approx(getattr(alone, name))
        taken_out = fleet.model.member(shop).predict_proba(XS)
        np.testing.assert_allclose(taken_out, alone.model.predict_proba(XS), atol=2e-3)


def test_a_saved_fleet_goes_on_and_meets_new_members_and_classes(tmp_path):
    later = FRAME[:300].assign(shop=SHOPS[:300] + "x", y=YS[:300] + 1)
    frame = pd.concat([FRAME, FRAME, later])
    jbels.save(tmp_path / "m.npz", jbels.evaluate(ELM, frame[:1111], group="shop").model)
    resumed = jbels.evaluate(jbels.load_model(tmp_path / "m.npz"), frame[1111:])
    whole = jbels.evaluate(ELM, frame, group="shop")
    np.testing.assert_array_equal(resumed.predictions, whole.predictions[1111:])
    assert resumed.labels.tolist() == [0, 1, 2, 3]


def test_predict_routes_rows_and_a_stranger_gets_no_answer():
    model = jbels.evaluate(ELM, FRAME, group="shop").model
    rows = FRAME[:3].assign(shop=["shop 3", "new", "shop 0"])
    with pytest.warns(UserWarning, match="1 rows have no prediction.*'new'"):
        proba, predictions = model.predict_proba(rows), model.predict(rows)
    assert [label is None for label in predictions] == [False, True, False]
    # A member alone is another compiled program, which may round the last bit of float32 otherwise.
    alone = model.member("shop 3").predict_proba(FRAME[:1])[0]
    np.testing.assert_allclose(proba[0], alone, rtol=1e-6)
    assert np.isnan(proba[1]).all()
    with pytest.raises(ValueError, match="no member 'new'"):
        model.member("new")
    with pytest.raises(ValueError, match="lacks the model's column shop"):
        model.predict(FRAME.drop(columns="shop"))


@pytest.mark.parametrize("options", [{}, {"horizon": 2, "lags": [2]}])
def test_an_unknown_key_has_no_quantity_and_no_interval(options, command, file, tmp_path):
    frame = pd.DataFrame({"a": XS[:200, 0], "till": [7, 8] * 100, "y": 900.5 + XS[:200, 1]})
    model = jbels.evaluate(jbels.KalmanBELS(), frame, group="till", **options).model
    rows = frame[:3].assign(till=[9, 7, 9])
    with pytest.warns(UserWarning, match="2 rows have no prediction.*'9'"):
        answers = model.predict(rows), *model.predict_interval(rows), model.predict_deviation(rows)
    np.testing.assert_array_equal(np.isnan(answers), [[True, False, True]] * 4)
    assert answers[0][1] == pytest.approx(900, abs=5)
    jbels.save(tmp_path / "m.npz", model)
    source = file(rows.to_csv(index=False))
    _, out, errors = command("predict", tmp_path / "m.npz", source, "--intervals", "--keep=till")
    assert out.split()[1::2] == ["9,,,,"] * 2
    assert "2 rows have no prediction" in errors


def test_lags_are_each_members_own_and_wait_for_their_labels():
    walks = RNG.normal(size=(600, 2)).cumsum(axis=0) % 7
    frame = pd.DataFrame({"sensor": [0, 1] * 600, "y": walks.ravel()})
    options = {"group": "sensor", "lags": 1, "probabilities": False}
    first = jbels.evaluate(KALMAN, frame, delay=9, **options)
    frame.loc[600, "y"] += 1
    changed = jbels.evaluate(KALMAN, frame, delay=9, **options).predictions != first.predictions
    assert (changed.argmax(), changed[1::2].any()) == (618, False)


def test_the_command_line(command, file):
    path = file(FRAME.to_csv(index=False))
    saved, quick = path.with_name("m.npz"), KALMAN_OPTIONS
    status, out, _ = command("run", path, *quick, "--group=shop", "--lags=1", "--checkpoint", saved)
    assert (status, "Member shop 0" in out) == (0, True)
    assert len(json.loads(command("info", saved, "--json")[1])["members"]) == 20
    assert len(command("predict", saved, path)[1].splitlines()) == 901
