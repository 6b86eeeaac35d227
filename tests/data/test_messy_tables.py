"""What spreadsheets and loggers write, and what must be made of it."""

import bz2
import gzip
import lzma

import numpy as np
import pytest

import jbels
from jbels.data import Limits
from tests.tables import as_csv, encoded

ROWS = [[i % 7 + 0.5, "café" if i % 3 else "tea", "UP" if i % 2 else "DOWN"] for i in range(60)]
CLEAN = as_csv("size,drink,label", ROWS)
LONG = "a,b,label\n" + "1,,x\n2,,y\n" * 44_999
DIALECTS = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "titles": "Monthly export\nCreated on Monday\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "no last newline": CLEAN.rstrip(),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   "),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded title": "Monthly export,,\n,,\n" + CLEAN,
    "units": CLEAN.replace("\n", "\ncm,,\n", 1),
    "gzip twice": gzip.compress(gzip.compress(CLEAN.encode())),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_read_like_the_clean_file(file, dialect):
    clean, messy = encoded(file(CLEAN)), encoded(file(DIALECTS[dialect]))
    np.testing.assert_array_equal(messy.x, clean.x)
    assert (messy.y, messy.encoder.features.fields) == (clean.y, clean.encoder.features.fields)


@pytest.mark.parametrize("labels", [("UP", "DOWN"), ("True", "False"), (-1, 1), (3, 7)])
def test_labels_keep_their_spelling(file, labels):
    assert encoded(file(as_csv("a,y", enumerate(labels * 3)))).y == [*labels * 3]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["+1", "-1"], [-1, 1]),
        (["1.0", "0.5"], [0.5, 1.0]),
        (["1", "other"], ["1", "other"]),
        (["007", "7"], ["007", "7"]),
    ],
)
def test_labels_from_text_have_one_type(file, written, labels):
    for text in "".join(f"{y} 1:2\n" for y in written), as_csv("a,y", enumerate(written)):
        found = encoded(file(text), task="classification").labels
        assert (sorted(found.tolist()), found.dtype) == (labels, np.array(labels).dtype)


@pytest.mark.parametrize("n_ascii_rows", [0, 300_000])
@pytest.mark.parametrize(
    ("encoding", "name", "labels"),
    [
        ("cp1251", "Windows-1251", ["куплено", "возврат"]),
        ("cp1250", "Windows-1250", ["zwrócono", "sprzedaż", "łódź"]),
        ("cp1252", "Windows-1252", ["élevé", "niño"]),
        ("cp1252", "Windows-1252", ["Tromsø", "Århus"]),
        ("cp1257", "Windows-1257", ["grąžinta", "Šiauliai", "Klaipėda"]),
        ("cp1258", "Windows-1258", ["Đà", "đơn", "chưa", "hư"]),
        ("cp874", "cp874", ["ขายแล้ว", "เชียงใหม่"]),
        ("cp950", "cp950", ["臺北市", "已售出", "退貨"]),
        ("cp932", "cp932", ["東京", "はい"]),
    ],
)
def test_a_code_page_is_read_and_named(file, encoding, name, labels, n_ascii_rows):
    text = "a,y\n" + "1,u\n" * n_ascii_rows + "".join(f"2,{label}\n" for label in labels)
    result = encoded(file(text.encode(encoding)), size=2**20)
    assert result.y[n_ascii_rows:] == labels
    assert result.notices == [f"the text is not UTF-8, and is read as {name} (see --encoding)"]


def test_a_character_that_cannot_be_read_is_named(file):
    stream = jbels.data.read(file("a,y\n1,u\n2,é\n".encode("cp1252")), encoding="utf-8")
    assert "line 3 has a character that could not be read" in encoded(stream).notices[0]


def test_a_row_of_totals_gets_a_notice(file):
    path = file("shop,a,y\n" + "north,1,2\nsouth,3,4\n" * 5 + "Total,20,30\n")
    assert "line 12 looks like a row of totals" in encoded(path).notices[0]


def test_the_target_by_name_or_index(file):
    path = file("y,a\nu,1\nv,2\n")
    assert encoded(path, target=["y"]).y == encoded(path, target=["0"]).y == ["u", "v"]


def test_headers_are_detected_and_can_be_overridden(file):
    body = "0.5,1.5,1\n0.25,2.5,0\n" * 10
    assert len(encoded(file(body)).x) == 20
    assert len(encoded(file("0,1,2\n" + body)).x) == 20
    assert len(encoded(jbels.data.read(file("0,1,2\n" + body), header=False)).x) == 21
    assert len(encoded(jbels.data.read(file(body), header=True)).x) == 19


def test_missing_values_come_from_earlier_rows(file):
    result = encoded(file("a,b,c,d,y\n0,2,4,6,0\n0,4,6,8,1\n1,,?,NA,0\n9,9,9,9,\n"))
    assert (result.x[2].tolist(), result.missing, result.y) == ([1, 3, 5, 7], 3, [0, 1, 0, None])


def test_none_is_a_category(file):
    result = encoded(file("holiday,y\nNone,0\nEaster,1\nNone,0\n"))
    assert (result.x.tolist(), result.missing) == ([[1, 0], [0, 1], [1, 0]], 0)


@pytest.mark.parametrize(
    ("row", "message"),
    [("12x,,x", r"stream.csv, line 90000, column 'a': '12x' is not"), ("1", "csv, line 90000")],
)
def test_a_late_bad_row_is_named_or_skipped(file, row, message):
    path = file(f"{LONG}{row}\n3,,y\n")
    with pytest.raises(ValueError, match=message):
        encoded(path)
    assert encoded(path, skip=True).x[-2:, 0].tolist() == [2, 3]


def test_a_quote_that_is_never_closed_costs_one_row(file):
    path = file("a,b,y\n" + "1,p,u\n" * 300 + '2,"q,v\n' + "3,p,v\n" * 300)
    with pytest.raises(ValueError, match="line 302: a quote is not closed"):
        encoded(path)
    assert encoded(path, skip=True).y == ["u"] * 300 + ["v"] * 300


def test_a_late_fraction_and_a_late_first_value_are_numbers(file):
    result = encoded(file(LONG + "2.5,4.5,x\n"))
    assert (result.x[-1].tolist(), set(result.kinds.values())) == ([2.5, 4.5], {"number"})


def test_dates_become_a_few_features_that_repeat_daily(file):
    times = np.datetime64("2024-03-01T00:00") + np.arange(200) * np.timedelta64(1, "h")
    result = encoded(file(as_csv("when,y", zip(times, [0, 1] * 100, strict=True))))
    assert result.kinds == {"when": "date"}
    assert result.x.shape[1] < 50
    assert np.linalg.norm(result.x[0] - result.x[168]) < np.linalg.norm(result.x[0] - result.x[12])


def test_unix_time_keeps_its_steps_in_float32(file):
    result = encoded(file(as_csv("t,y", ((1_700_000_000 + i, i % 2) for i in range(100)))))
    np.testing.assert_array_equal(np.diff(result.x[:, 0].astype(np.float32)), 1)


def test_a_wild_first_value_is_no_offset():
    result = encoded({"a": [1.0] * 1003, "b": [np.nan] * 1000 + [1e30, 1, 2], "y": [0] * 1003})
    assert result.x[-2:, 1].tolist() == [1, 2]


def test_ids_and_free_text_are_left_out_with_a_notice(file):
    result = encoded(file(as_csv("id,note,a,y", ((i, f"n{i}", i % 3, i % 2) for i in range(99)))))
    assert result.kinds == {"id": "ignored", "note": "ignored", "a": "number"}
    assert len(result.notices) == 2


@pytest.mark.parametrize("row", [0, 2000])
def test_spellings_that_nearly_agree_stay_apart_with_a_notice(file, row):
    result = encoded(file("city,y\n" + "Oslo,0\n" * (row + 1) + "OSLO.,1\n"))
    assert result.x[-1].tolist() == [0, 1]
    assert result.notices == ["in column 'city', 'Oslo' and 'OSLO.' count as different values"]


def test_endless_categories_take_bounded_room(file):
    path = file(as_csv("code,y", ((i, i % 2) for i in range(5000))))
    assert encoded(path, categorical=["code"]).x.shape[1] < 400


def test_features_depend_on_neither_blocks_nor_labels(file):
    rng = np.random.default_rng(0)
    rows = [["" if i % 9 == 0 else rng.normal(), f"c{i // 200}"] for i in range(1500)]
    one = encoded(file(as_csv("a,c,y", ([*row, i % 2] for i, row in enumerate(rows)))))
    other = encoded(file(as_csv("a,c,y", ([*r, i // 400] for i, r in enumerate(rows)))), size=7)
    np.testing.assert_array_equal(one.x, other.x)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "it is empty"),
        ("a,b\n", {}, "has no rows"),
        ("// about\n" + '{"a": 1, "y": 0}\n' * 9, {}, "line 1: it is not JSON"),
        ("1,2 1:0.5 2:1\n1,3 1:2\n" * 5, {}, "multi-label LIBSVM"),
        ("1 |f a:0.3 b:0.8\n-1 |f a:1\n" * 5, {}, "Vowpal Wabbit"),
        ("1 | price:0.3 size:0.8\n" * 5, {}, "Vowpal Wabbit"),
        ("1 0:3:0.5 1:7:1\n" * 5, {}, "libffm"),
        ("<?xml version='1.0'?>\n<rows>\n<row a='1'/>\n</rows>\n", {}, "XML"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "an .xls workbook"),
        ("{}\n{}\n", {}, "have no columns"),
        (CLEAN, {"target": ["lable"]}, "no column 'lable'; the columns are size, drink, label"),
        (as_csv("a,y", ((1, i) for i in range(3000))), {}, "--task regression"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "damaged|cut"),
        (bytes(range(256)) * 9, {}, "not text"),
        (CLEAN, {"limits": Limits(max_columns=2)}, "over 2 columns.*--max-columns"),
        (CLEAN, {"limits": Limits(max_classes=1)}, "over 1 classes.*--max-classes"),
        ("a,b\n" + "1" * 3_000_000, {"limits": Limits(max_line_mb=1)}, "--max-line-mb"),
    ],
    ids=range(17),
)
def test_refusals_name_their_cause(file, content, options, message):
    with pytest.raises(ValueError, match=message):
        encoded(file(content), **options)
