"""Which values are missing, and what fills their gaps."""

import json

import numpy as np
import pandas as pd
import pytest

import jbels
from tests.tables import as_csv, encoded, encoded_by_rows

ROWS = [[1, "NA", "NA"], [2, "EU", "EU"], ["NA", None, None], [3, "NA", "NA"]]
NAMES = ["a", "from", "to"]
DICTS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
ARFF = "@relation r\n@attribute a real\n@attribute from {NA,EU}\n@attribute to {NA,EU}\n@data\n"
CSV = as_csv("a,from,to", ROWS).replace("None", "")
WITH_NULLS = {
    "arff": ARFF + as_csv("%", ROWS).replace("None", "?"),
    "json": "\n".join(map(json.dumps, DICTS)),
    "json with NaN": "\n".join(map(json.dumps, DICTS)).replace("null", "NaN"),
    "frame": pd.DataFrame(DICTS),
    "dicts": DICTS,
}


def assert_na_is_a_value(result):
    assert result.y == ["NA", "EU", None, "NA"]
    assert result.x.tolist() == [[1, 1, 0], [2, 0, 1], [1.5, 0, 0], [3, 1, 0]]
    assert result.notices == []


@pytest.mark.parametrize("name", WITH_NULLS)
def test_text_is_a_value_where_a_format_has_its_own_null(file, name):
    source = WITH_NULLS[name]
    assert_na_is_a_value(encoded(file(source) if isinstance(source, str) else source))


def test_a_csv_file_counts_its_markers_and_can_be_told_otherwise(file):
    result = encoded(file(CSV))
    assert result.y == [None, "EU", None, None]
    assert result.notices == [
        "'NA' was taken for a missing value in 4 cells of column from, to; if it is a value, use "
        "--not-missing NA"
    ]
    assert_na_is_a_value(encoded(file(CSV), not_missing=["NA"]))


@pytest.mark.parametrize(
    "source",
    [
        "a,b,y\n1,p,0\n-200.0,void,-200\n3,-200,1\nvoid,p,0\n",
        "a;b;y\n1,0;p;0\n-200,0;void;-2e2\n3,0;-200;1\nvoid;p;0\n",
        "a,b,y\n1 kg,p,0\n-200 kg,void,-200\n3 kg,-200,1\nvoid,p,0\n",
        {"a": [1, -200, 3, "void"], "b": ["p", "void", -200, "p"], "y": np.array([0, -200, 1, 0])},
    ],
    ids=["csv", "decimal commas", "units", "columns"],
)
def test_one_list_of_markers_serves_numbers_categories_and_labels(file, source):
    result = encoded(file(source) if isinstance(source, str) else source, missing=["-200", "void"])
    assert result.x.tolist() == [[1, 1], [1, 0], [3, 0], [2, 1]]
    assert (result.y, result.labels.tolist()) == ([0, None, 1, 0], [0, 1])


def test_a_marker_is_found_in_float32():
    column = np.array([1, -999.9, 3], np.float32)
    assert encoded({"a": column, "y": [0, 1, 0]}, missing=["-999.9"]).x.tolist() == [[1], [1], [3]]


def test_a_likely_code_gets_a_notice():
    columns = {"a": np.append(np.linspace(0, 9, 50), [-200] * 3), "y": [0] * 53}
    assert "use --missing -200" in encoded(columns).notices[0]
    assert encoded(columns, missing=["-200"]).notices == []


def gappy(n_rows=3000):
    rng = np.random.default_rng(0)
    return np.where(rng.random(n_rows) < 0.2, np.nan, 1013 + rng.normal(size=n_rows))


def filled(column, **options):
    return encoded({"a": column, "y": np.zeros(len(column), int)}, **options).x[:, 0]


def test_an_ordinary_gap_is_the_mean_so_far():
    column = gappy()
    gaps, means = np.isnan(column), pd.Series(column).expanding().mean().fillna(0)
    np.testing.assert_allclose(filled(column)[gaps], means[gaps], rtol=1e-12)


@pytest.mark.parametrize("wild", [1e9, -1e13, 99_999])
@pytest.mark.parametrize("rows", [[0], [100], [1500], slice(0, None, 50)], ids=str)
def test_wild_cells_do_not_spoil_later_gaps(wild, rows):
    column = gappy()
    column[rows] = wild
    found = filled(column)
    np.testing.assert_allclose(found[40:][np.isnan(column[40:])], 1013, atol=0.5)
    np.testing.assert_array_equal(found, filled(column, size=7))


@pytest.mark.parametrize("n_rows", [2, 10, 3000])
def test_the_largest_floats_overflow_nothing(n_rows):
    column = gappy()[:n_rows]
    column[::2], column[1::4] = np.finfo(float).max, np.finfo(float).min
    assert np.isfinite(filled(column)).all()


def test_gaps_follow_a_column_that_moves_for_good():
    column = gappy() + np.where(np.arange(3000) < 1000, 0, 1e4)
    column[-1] = np.nan
    assert filled(column)[-1] == pytest.approx(np.nanmean(column))


@pytest.mark.parametrize("extended", [False, True])
def test_rows_one_at_a_time_get_the_features_of_a_block(extended):
    column, shop = gappy(1200), np.array(["NA", "EU", None, "void"] * 300, object)
    column[[0, 90, 1100]], column[7::40] = 1e9, -200
    columns, roles = {"a": column, "shop": shop, "y": [0] * 1200}, {"missing": ["-200", "void"]}
    rows = pd.DataFrame(columns).to_dict("records")
    found, _ = encoded_by_rows(columns, rows, extended=extended, **roles)
    np.testing.assert_array_equal(found, encoded(columns, extended=extended, **roles).x)


def bags(n_rows):
    """Each row has a length and one word, and later rows have new ones."""
    return [
        {"length": 5 + i % 2, f"w{i % 3 + i // 1100 * 3}": 3, "y": i % 2} for i in range(n_rows)
    ]


@pytest.mark.parametrize("form", ["list", "iterator", "json"])
def test_a_key_that_most_rows_leave_out_is_zero_but_a_null_is_missing(file, form):
    rows = [*bags(1200), {"w0": None, "y": 0}]
    forms = {"list": rows, "iterator": iter(rows), "json": file("\n".join(map(json.dumps, rows)))}
    result = encoded(forms[form], target=["y"])
    columns = {k: result.x[:, field.slot] for k, field in result.encoder.features.fields.items()}
    for word in "w1", "w4":
        assert columns[word].tolist() == [row.get(word, 0) for row in rows]
    assert columns["length"][-1] == 5.5
    assert columns["w0"][-1] == pytest.approx(columns["w0"][:-1].mean())
    assert result.missing == 2


def test_a_key_that_is_mostly_null_or_comes_late_in_a_full_table_is_missing():
    rows = [{"a": 8 if i % 5 == 0 else None, "y": 0} for i in range(1000)]
    rows += [{"b": 3, "y": 0}, {"a": 8, "y": 0}]
    assert encoded(rows, target=["y"]).x[-2:].tolist() == [[8, 3], [8, 3]]


def test_a_saved_model_keeps_its_sparse_columns(tmp_path):
    report = jbels.evaluate(jbels.KalmanBELS(), bags(200), target="y")
    jbels.save(tmp_path / "m.npz", report.model)
    model, short = jbels.load_model(tmp_path / "m.npz"), {"length": 5, "w1": 3}
    expected = model.predict_proba([short | {"w0": 0, "w2": 0}])
    np.testing.assert_array_equal(model.predict_proba([short]), expected)
    found = jbels.Online(model).predict(short).probabilities
    np.testing.assert_allclose([[*found.values()]], expected, atol=1e-6)
