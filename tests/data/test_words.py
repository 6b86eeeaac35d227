"""Words among numbers, and the hints that come with a value that cannot be read."""

import pytest

import jbels
from tests.tables import encoded


def column_of(cells):
    result = encoded({"a": [*map(str, cells)], "y": [0] * len(cells)})
    field = result.encoder.features.fields["a"]
    return result.x[:, field.slot], result.x[:, field.word_slot], result.notices


@pytest.mark.parametrize("every", [2, 9, 150])
def test_words_are_gaps_with_a_flag(every):
    cells = ["pending" if i % every == 1 else i / 4 for i in range(200)]
    values, flags, notices = column_of(cells)
    assert flags.tolist() == [cell == "pending" for cell in cells]
    assert values[flags == 0].tolist() == [cell for cell in cells if cell != "pending"]
    assert values[1] == 0
    assert "column 'a' has words" in notices[0]


def test_a_bound_keeps_its_number_however_late_it_comes():
    values, flags, _ = column_of([2.5] * 1500 + ["<0.5", "≥ 90", "10+"])
    assert (values[-3:].tolist(), flags[-4:].tolist()) == ([0.5, 90, 10], [0, 1, 1, 1])


def test_a_code_may_gain_a_letter_late():
    _, flags, _ = column_of([*range(71_000, 72_500), "72500B", "R-72501"])
    assert flags.nonzero()[0].tolist() == [1500, 1501]


@pytest.mark.parametrize("values", [["2", "3", "4", "5more"], [*range(30), *"abcdefghijkl"]])
def test_few_numbers_or_many_words_are_categories(values):
    cells = [*map(str, values)] * 20
    assert encoded({"a": cells, "y": [0] * len(cells)}).kinds == {"a": "category"}


@pytest.mark.parametrize(
    ("cells", "hint"),
    [
        (["void"], "--missing, --categorical"),
        (["1.5.1", "1.5.2"], "--missing, --categorical"),
        (["1..5"], "--missing, --categorical or --skip-bad-rows"),
    ],
)
def test_skipping_is_advised_only_for_a_lone_accident(cells, hint):
    with pytest.raises(ValueError, match=rf"row 1200, column 'a': .* \(see {hint}\)$"):
        column_of([2.5] * 1200 + cells)


def test_a_live_model_takes_words_only_where_it_has_met_some():
    rows = [{"a": i / 7, "b": "n.q." if i % 10 == 0 else i / 9, "y": i % 2} for i in range(100)]
    live = jbels.Online(jbels.evaluate(jbels.KalmanBELS(), rows).model)
    new, known = (live.predict({"a": 1.0, "b": word}) for word in ("other", "n.q."))
    assert new.probabilities == known.probabilities
    with pytest.raises(ValueError, match=r"features\.a: 'unknown' is not a number"):
        live.predict({"a": "unknown", "b": 1.0})
