import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import jbels
from tests.configs import KALMAN
from tests.streams import drifting

XS, YS = drifting(3000, period=1500)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


@pytest.fixture(scope="module")
def kalman():
    return jbels.evaluate(jbels.KalmanBELS(n_enhancement=12, window=40, trees=False), XS, YS)


def test_accuracy_and_memory_mark_the_drifts(kalman, ax):
    for draw, values in (
        (jbels.plot.accuracy, "window_accuracy"),
        (jbels.plot.memory, "window_memory"),
    ):
        assert draw(kalman, ax) is ax
        assert ax.lines[-1].get_ydata()[-1] == getattr(kalman, values)[-1]
        assert 1500 <= ax.collections[-1].get_segments()[0][0, 0] < 1600


def test_true_drifts_stand_beside_the_signals(kalman, ax):
    for draw in jbels.plot.accuracy, jbels.plot.memory:
        draw(kalman, ax, true_drifts=[1500, 9000])
        assert ax.collections[-1].get_offsets()[:, 0].tolist() == [1500]
    assert [text.get_text() for text in ax.get_legend().texts].count("True drift") == 1


def test_reliability(kalman, ax):
    confidence, right = jbels.plot.reliability(kalman, ax).lines[-1].get_data()
    assert confidence[-1] == pytest.approx(right[-1], abs=0.05)


def test_occupancy(kalman, ax):
    config = jbels.BELS(n_groups=2, n_enhancement=6, max_heads=20, max_pool=4, chunk_size=20)
    ensemble, pool = jbels.plot.occupancy(jbels.evaluate(config, XS, YS), ax).lines
    assert 4 >= pool.get_ydata().max() > 0
    assert 20 >= ensemble.get_ydata().max() > 10
    with pytest.raises(ValueError, match="only BELS"):
        jbels.plot.occupancy(kalman, ax)


def test_a_heat_map_has_the_best_over_other_axes(ax):
    runs = [
        {"a": a, "b": b, "c": c, "accuracy": a + b / 10 + c / 100, "error": None}
        for a, b, c in np.ndindex(3, 2, 2)
    ]
    image = jbels.plot.heat_map(
        jbels.Sweep(jbels.BLS(), ("a", "b", "c"), "accuracy", runs), ax
    ).images[0]
    np.testing.assert_allclose(image.get_array(), [[0.01, 1.01, 2.01], [0.11, 1.11, 2.11]])


def test_names_stay_text(ax):
    jbels.plot.critical_difference(jbels.rank({r"$\nonsense$": [2, 2], "b": [1, 1]}), ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$\nonsense\$", "b"]


def test_a_ranking_its_curve_and_importances(ax):
    report = jbels.evaluate(KALMAN, XS[:1500], YS[:1500], positive=2, threshold=0.3)
    point = jbels.plot.precision_recall(report, ax).lines[-1].get_xydata()
    assert point.tolist() == [[report.decision_recall, report.decision_precision]]
    found = jbels.plot.ranking(report, ax).lines[-1].get_ydata()
    np.testing.assert_array_equal(found, report.window_average_precision)
    widths = [bar.get_width() for bar in jbels.plot.importances(report, ax).patches]
    assert widths == [*report.model.importances.values()]
    with pytest.raises(ValueError, match="needs two classes"):
        jbels.plot.ranking(jbels.evaluate(KALMAN, XS[:50], YS[:50]), ax)


def test_a_members_forecast_stands_beside_what_happened(ax):
    shops = ["a", "b"] * 400
    report = jbels.evaluate(KALMAN, XS[:800, :3], XS[:800, 3], group=shops, horizon=2)
    forecast, actual = jbels.plot.forecast(report, ax, member="b").lines
    np.testing.assert_allclose(forecast.get_ydata(), report.predictions[1::2][-336:])
    np.testing.assert_allclose(actual.get_ydata(), XS[1:800:2, 3][-336:])
