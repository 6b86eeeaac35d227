"""Random tables come back from every format with the values that were written."""

import csv
import gzip
import io
import itertools
import json
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from river import datasets

import jbels
from jbels.data import Limits
from jbels.data.encoding import timestamps
from jbels.data.reading import open_table
from tests.streams import SHARED, needs_shared
from tests.tables import encoded

NUMBERS = st.floats(-1e3, 1e3).filter(lambda value: abs(value) > 1e-9)
LABELS = st.sampled_from(["up", "a b", "é", "it's", 'say "x"', "x,y", "{z}", "100%", "None"])


@st.composite
def tables(draw):
    width = draw(st.integers(1, 5))
    row = st.tuples(st.lists(NUMBERS, min_size=width, max_size=width), LABELS)
    rows = draw(st.lists(row, min_size=2, max_size=30))
    return [f"col {i}" for i in range(width)] + ["label"], [[*x, label] for x, label in rows]


def delimited(delimiter):
    def write(names, rows):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([names, *rows])
        return text.getvalue().encode()

    return write


def json_lines(names, rows):
    return "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows).encode()


def parquet(names, rows):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pa.table([*map(list, zip(*rows, strict=True))], names), data)
    return data.getvalue()


def arff(sparse):
    def quoted(text):
        return "'" + text.replace("'", r"\'") + "'"

    def write(names, rows):
        labels = ",".join(quoted(label) for label in sorted({row[-1] for row in rows}))
        lines = ["@relation r", *(f"@attribute {quoted(name)} numeric" for name in names[:-1])]
        lines += [f"@attribute label {{{labels}}}", "@data"]
        for *x, label in rows:
            cells = [*map(repr, x), quoted(label)]
            pairs = ", ".join(f"{i} {cell}" for i, cell in enumerate(cells))
            lines.append(f"{{{pairs}}}" if sparse else ",".join(cells))
        return "\n".join(lines).encode()

    return write


def zipped(data):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows", data)
    return packed.getvalue()


WRITERS = [delimited(","), delimited("\t"), json_lines, parquet, arff(False), arff(True)]
PACKERS = st.sampled_from([bytes, gzip.compress, zipped])


def values(result):
    return result.x + result.encoder.features.offset[None]


@pytest.mark.parametrize("write", WRITERS, ids=["csv", "tsv", "jsonl", "parquet", "arff", "sparse"])
@given(table=tables(), pack=PACKERS, size=st.integers(1, 40))
def test_round_trip(tmp_path_factory, write, table, pack, size):
    path = tmp_path_factory.mktemp("formats") / "rows"
    path.write_bytes(pack(write(*table)))
    result = encoded(path, size=size)
    np.testing.assert_allclose(values(result), [row[:-1] for row in table[1]], rtol=1e-12)
    assert result.y == [row[-1] for row in table[1]]


@given(table=tables(), pack=PACKERS, base=st.integers(0, 1))
def test_libsvm_round_trip(tmp_path_factory, table, pack, base):
    x, path = [row[:-1] for row in table[1]], tmp_path_factory.mktemp("formats") / "rows"
    y = [len(row[-1]) - 3 for row in table[1]]
    pairs = (" ".join(f"{i}:{value!r}" for i, value in enumerate(row, base)) for row in x)
    path.write_bytes(pack("\n".join(map("{} {}".format, y, pairs)).encode()))
    result = encoded(path)
    np.testing.assert_array_equal(result.x, x)
    assert result.y == y


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_data_frames(frame):
    result = encoded(frame({"n": [1.0, None, 4.0], "c": ["b", "a", None], "y": ["u", None, "v"]}))
    np.testing.assert_array_equal(result.x, [[1, 1, 0], [1, 0, 1], [4, 0, 0]])
    assert (result.y, result.missing) == (["u", None, "v"], 2)


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_nanoseconds_are_read_by_arrow(zone):
    times = pd.date_range("2024-01-01", periods=60, freq="h", tz=zone)
    with mock.patch.object(timestamps, "distinct", side_effect=AssertionError):
        fine, coarse = (
            encoded(pd.DataFrame({"t": times.as_unit(unit), "y": 0})) for unit in ("ns", "s")
        )
    np.testing.assert_array_equal(fine.x, coarse.x)


@pytest.mark.parametrize(
    "column",
    [
        np.ma.masked_equal([1.0, -999, 3], -999),
        np.ma.masked_equal([1, -999, 3], -999),
        np.array([1, "NaT", 3], "m8[s]"),
        np.ma.array(np.array([1, 2, 3], "m8[s]").astype("m8[ns]"), mask=[0, 1, 0]),
    ],
)
def test_numpys_own_gaps_are_missing(column):
    result = encoded({"a": column, "y": [0, 1, 0]})
    assert (result.x.tolist(), result.missing) == ([[1], [1], [3]], 1)


@pytest.mark.parametrize(
    ("second", "message"),
    [({"a": [1], "y": "u"}, "a list or a dict is no category"), ([1, "u"], "every row must be")],
)
def test_rows_that_are_no_flat_dicts_are_refused(second, message):
    with pytest.raises(ValueError, match=message):
        encoded([{"a": "p", "y": "u"}, second])


@pytest.mark.parametrize(
    ("xs", "ys", "name"),
    [
        ([[1, 2], [3]], [0, 1], "xs"),
        ((np.ones((3, 2)), np.arange(3)), None, "xs"),
        ([([1, 2], 0), ([3, 4], 1)], None, "xs"),
        (np.ones((2, 2)), [[1.5, 2.5], [3.5]], "ys"),
    ],
)
def test_rows_of_unequal_length_are_refused(xs, ys, name):
    with pytest.raises(ValueError, match=f"the rows of {name} must all have one length"):
        jbels.evaluate(jbels.AOSELM(), xs, ys)


def test_an_arff_comment_may_hold_braces_and_quotes(file):
    text = """@relation r
@attribute a numeric % {in cm}
@attribute d date "dd.MM.yyyy" % was 'yyyy'
@attribute y {p,'q}'} % was {p,q,r}
@data
1,01.02.2024,p % not {q}
{0 2, 1 02.02.2024, 2 'q}'} % nor {2}
"""
    result = encoded(file(text))
    assert (result.labels.tolist(), result.y) == (["p", "q}"], ["p", "q}"])
    assert (result.x[:, 0].tolist(), result.notices) == ([1, 2], [])


@pytest.mark.parametrize(
    "declaration",
    [
        "class\n% its values\n\n\t{'50%', low, high}",
        "class {'50%', % half\n  low,\n  high\n}",
        "\nclass\n{\n'50%'\nlow\nhigh }",
    ],
)
def test_an_arff_declaration_may_take_several_lines(file, declaration):
    text = f"@relation r\n@attribute size\n real\n@attribute {declaration}\n@data\n1,low\n2,'50%'\n"
    result = encoded(file(text))
    assert (result.kinds, result.y) == ({"size": "number"}, ["low", "50%"])
    assert result.labels.tolist() == ["50%", "high", "low"]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("class", "line 2: expected @attribute NAME TYPE"),
        ("class {p,\nq", "line 2: a brace or a quote in the values of 'class' is not closed"),
        ("a real\nattribute b real", "line 3: expected @attribute NAME TYPE"),
    ],
)
def test_an_unfinished_arff_declaration_is_refused(file, declaration, message):
    with pytest.raises(ValueError, match=message):
        encoded(file(f"@relation r\n@attribute {declaration}\n@data\n1,p\n"))


@pytest.mark.parametrize(
    ("offset", "value", "message"), [(10, 9, "compressed by Deflate64"), (8, 1, "has a password")]
)
def test_a_zip_that_cannot_be_opened_is_not_called_damaged(file, offset, value, message):
    data = bytearray(zipped(b"a,y\n1,u\n"))
    data[data.index(b"PK\1\2") + offset] = value
    with pytest.raises(ValueError, match=message):
        encoded(file(bytes(data)))


FRAME = pd.DataFrame({"a": [0.5, 1.5, 2.5] * 4, "b": ["p", "q", "p"] * 4, "y": ["u", "v"] * 6})


def assert_same_rows(source, reference=FRAME, **options):
    found, expected = encoded(source, **options), encoded(reference)
    np.testing.assert_array_equal(found.x, expected.x)
    assert found.y == expected.y


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "values", "table"])
def test_every_json_that_pandas_writes(file, orient, indent):
    index = {"index": False} if orient == "table" else {}
    assert_same_rows(file(FRAME.to_json(orient=orient, indent=indent, **index)))


@pytest.mark.parametrize(
    "value", [FRAME.to_dict("list"), {"count": 12, "items": FRAME.to_dict("records")}]
)
def test_json_by_lists_or_in_a_wrapper(file, value):
    assert_same_rows(file(json.dumps(value)))


@pytest.mark.parametrize("header", [[], [["a", "b", "y"]]])
def test_json_lines_of_arrays(file, header):
    text = "".join(f"{json.dumps(row)}\n" for row in header + FRAME.to_numpy().tolist())
    assert_same_rows(file(text))
    with pytest.raises(ValueError, match="it has 2 values where 3 are expected"):
        encoded(file(text + '[1, "u"]\n'))


def test_iterables_of_dicts_and_of_pairs():
    rows = FRAME.to_dict("records")
    pairs = [({"a": row["a"], "b": row["b"]}, row["y"]) for row in rows]
    for source in iter(rows), iter(pairs), pairs:
        assert_same_rows(source)


def test_an_iterable_is_read_block_by_block_and_may_reuse_its_dict():
    def endless(row):
        for row["a"] in itertools.count():
            yield row, row["a"] % 2

    with open_table(endless({}), {}, Limits()) as table:
        assert table.take(9000).columns["a"].tolist() == list(range(9000))


def test_labels_keep_their_type_across_blocks_without_any():
    pairs = (({"a": i}, None if i < 5000 else i % 2) for i in range(5002))
    assert encoded(pairs, size=6000).y[-3:] == [None, 0, 1]


def test_a_river_data_set():
    result = encoded(datasets.Phishing())
    assert (result.x.shape, result.labels.tolist()) == ((1250, 9), [False, True])


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([[1, 2]], {}, "must give only dicts"),
        ([{"a": 1}] * 3, {"ys": [0, 1]}, r"ys must have shape \(3,\)"),
        ([{"a": 1}] * 3, {"ys": [0, 1, 0, 1]}, r"ys must have shape \(3,\)"),
    ],
)
def test_an_iterable_that_does_not_fit_is_refused(rows, labels, message):
    with (
        pytest.raises(ValueError, match=message),
        open_table(iter(rows), labels, Limits()) as table,
    ):
        list(table.blocks)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_sparse_matrix_reads_as_the_dense_one(kind):
    dense = np.random.default_rng(0).integers(0, 9, (50, 6)) // 6
    assert_same_rows(kind(dense), dense)


def test_parquet_is_read_in_flat_memory(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 2_000_000))
    pyarrow.parquet.write_table(pa.table([*values], [*"abcd"]), tmp_path / "rows")
    before, peak = pa.total_allocated_bytes(), 0
    with open_table(tmp_path / "rows", {}, Limits()) as table:
        for _ in table.blocks:
            peak = max(peak, pa.total_allocated_bytes() - before)
    assert 0 < peak < values.nbytes / 4


@pytest.mark.parametrize("pack", [gzip.compress, zipped])
def test_a_bomb_is_refused_before_any_row_is_read(file, pack):
    path = file(pack(b"a,y\n" + b"1,u\n" * 2_000_000))
    with pytest.raises(ValueError, match=r"unpacks to over 5 MB.*--max-unpacked-mb"):
        open_table(path, {}, Limits(max_unpacked_mb=5)).__enter__()


def test_an_ordinary_archive_may_pass_the_limit(file):
    text = "a,y\n" + "".join(f"{i},u\n" for i in range(200_000))
    result = encoded(file(gzip.compress(text.encode(), 1)), limits=Limits(max_unpacked_mb=1))
    assert len(result.x) == 200_000


def test_the_rows_before_a_cut_in_an_archive_are_read(file):
    packed = gzip.compress(("a,y\n" + "".join(f"{i},u\n" for i in range(50_000))).encode())
    with open_table(file(packed[: len(packed) // 2]), {}, Limits()) as table:
        assert len(table.take(50_000)) > 20_000
        with pytest.raises(ValueError, match="damaged or cut short"):
            table.take(1)


def test_arff_from_moa(file):
    text = "@relation 'x -i 1'\n@attribute a numeric\n@attribute c {p,q}\n@data\n\n1,p,\n2,q,\n"
    result = encoded(file(text))
    assert (result.x.tolist(), result.y) == ([[1], [2]], ["p", "q"])


def test_a_spreadsheets_empty_rows_in_arff_are_no_rows(file):
    text = "@relation r\n@attribute a numeric\n@attribute c {p,q}\n@data\n1,p\n,\n?,?\n2,q\n,,\n"
    assert encoded(file(text)).y == ["p", None, "q"]


def test_sparse_arff_with_comments_dates_strings_and_gaps(file):
    text = """% about
@RELATION r
@attribute 'wind speed' real
@attribute day date "yyyy-MM-dd"
@attribute note string
@attribute c {no, yes}
@data
% rows
{0 2, 1 2024-01-01, 2 'a, b', 3 yes}
{1 2024-01-06, 2 x}
{0 ?, 1 2024-01-07, 2 x, 3 ?}
"""
    result = encoded(file(text))
    assert result.kinds == {"wind speed": "number", "day": "date", "note": "category"}
    assert (result.x[:, 0].tolist(), result.y) == ([2, 0, 1], ["yes", "no", None])


def test_libsvm_with_comments_empty_rows_and_late_indices(file):
    result = encoded(file("# about\n" + "+1 1:2 # x\n-1\n" * 600 + "-1 0:5 1:3 9:7\n"))
    assert result.x[[0, 1, -1]].tolist() == [[2, 0, 0], [0, 0, 0], [3, 5, 7]]
    assert [str(label) for label in result.y[:2]] == ["+1", "-1"]


def test_json_keys_may_come_late_and_in_any_order(file):
    lines = ['{"a": 1, "y": "u"}'] * 1100 + ['{"y": "v", "b": {"c": 4}, "a": 2}']
    result = encoded(file("\n".join(lines)))
    assert (result.x[-2:].tolist(), result.y[-1]) == ([[1, 0], [2, 4]], "v")


def test_a_feature_that_the_first_row_lacks_is_not_the_target(file):
    rows = [{"a": 1, "y": "u"}, {"a": 2, "b": 3, "y": "v"}, {"c": 4, "y": "u"}]
    for source in rows, iter(rows), file("\n".join(map(json.dumps, rows))):
        result = encoded(source)
        assert (result.y, [*result.kinds], result.notices) == (["u", "v", "u"], [*"abc"], [])


def test_a_default_target_that_comes_late_gets_a_notice(file):
    path = file('{"a": 1, "y": "u"}\n' * 5 + '{"a": 1, "y": "v", "b": 2}\n')
    assert "the target is column 'b'" in encoded(path).notices[0]
    assert encoded(path, target=["y"]).notices == []


@needs_shared
@pytest.mark.parametrize(
    ("name", "n_rows"),
    [
        ("australian_sparse.arff.gz", 85),
        ("breast-cancer.arff", 286),
        ("cpu.with.vendor.arff", 209),
        ("heart_scale", 270),
        ("labor.arff", 57),
        ("solar-flare.csv.zip", 1066),
        ("weather.numeric.arff", 14),
    ],
)
def test_public_files(name, n_rows):
    result = encoded(SHARED / "formats" / name)
    assert len(result.x) == n_rows
    assert np.isfinite(result.x).all()
