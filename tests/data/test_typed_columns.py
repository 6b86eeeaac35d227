"""Durations, periods, decimals and maps mean the same in every container."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import jbels
from jbels.data import Limits
from jbels.data.encoding.rows import plain_row
from jbels.data.formats import memory
from jbels.data.reading import open_table
from tests.tables import encoded


def parquet_bytes(table, **options):
    data = io.BytesIO()
    pyarrow.parquet.write_table(table, data, **options)
    return data.getvalue()


@pytest.fixture(params=["arrow", "pandas", "polars", "parquet"])
def container(request, file):
    return {
        "arrow": lambda table: table,
        "pandas": pa.Table.to_pandas,
        "polars": pl.from_arrow,
        "parquet": lambda table: file(parquet_bytes(table)),
    }[request.param]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_durations_are_seconds(container, unit):
    waits = pa.array([1500, 90_000, None], pa.duration("ms")).cast(pa.duration(unit))
    result = encoded(container(pa.table({"wait": waits, "y": [0, 1, 0]})))
    assert (result.x[:2, 0].tolist(), result.missing) == ([1.5, 90], 1)


@pytest.mark.parametrize(
    "waits",
    [
        np.array([2, 60], "m8[m]"),
        [datetime.timedelta(minutes=2), pd.Timedelta("1h")],
        [np.timedelta64(120_000, "ms"), datetime.timedelta(hours=1)],
    ],
)
def test_durations_of_numpy_and_python_are_seconds(waits):
    rows = [{"wait": wait, "y": 0} for wait in waits]
    for source in {"wait": waits, "y": [0, 1]}, rows, iter(rows):
        assert encoded(source).x[:, 0].tolist() == [120, 3600]
    assert [plain_row(row)["wait"] for row in rows] == [120, 3600]


def test_a_year_has_its_mean_length():
    assert encoded({"age": np.array([0, 1], "m8[Y]"), "y": [0, 1]}).x[1, 0] == 365.2425 * 86_400


@pytest.mark.parametrize("frequency", ["h", "W", "M", "Q-MAR"])
def test_periods_are_their_starts(file, frequency):
    periods = pd.period_range("2019-11-03", periods=60, freq=frequency).insert(7, pd.NaT)
    frame = pd.DataFrame({"when": periods, "y": 0})
    expected = encoded(frame.assign(when=periods.start_time))
    for source in frame, frame.to_dict("records"), file(frame.set_index("when").to_parquet()):
        found = encoded(source)
        np.testing.assert_array_equal(found.x, expected.x)
        assert (found.kinds, found.missing) == ({"when": "date"}, 1)


def test_periods_that_only_their_field_marks():
    """So Arrow reads them from Parquet, until pandas has registered its types."""
    marks = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("month", pa.int64(), metadata=marks)])
    with open_table(pa.table({"month": [0, 618]}, schema), {}, Limits()) as table:
        months = table.take(2).columns["month"].to_pylist()
    assert [text[:10] for text in months] == ["1970-01-01", "2021-07-01"]


@pytest.mark.parametrize(("digits", "scale"), [(18, 0), (25, 0), (18, 10)])
def test_long_decimal_ids_stay_apart(container, digits, scale):
    ids = [10 ** (digits - 1) + i for i in range(3)]
    column = pa.array(map(decimal.Decimal, ids), pa.decimal128(digits + scale, scale))
    result = encoded(container(pa.table({"card": column, "y": [0, 1, 0]})), categorical=["card"])
    assert [*result.encoder.features.fields["card"].categories] == [*map(str, ids)]


def test_decimal_amounts_are_the_nearest_floats(container):
    texts = [f"{i / 100:.2f}" for i in range(-99, 300)]
    table = pa.table({"price": pa.array(texts).cast(pa.decimal128(9, 2)), "y": [0] * len(texts)})
    assert encoded(container(table)).x[:, 0].tolist() == [*map(float, texts)]


def map_table(rows):
    tags = pa.array(rows, pa.map_(pa.string(), pa.float64()))
    return pa.table({"tags": tags, "n": np.arange(len(rows)) % 2, "y": np.arange(len(rows)) % 2})


def test_a_map_is_split_by_key(container):
    table = map_table([{"z": 0}, {"p": 1, "q": 2}, {"q": 4, "p": 3}, None, {"q": 6}, {}])
    result = encoded(container(table.slice(1)))
    assert [*result.kinds] == ["tags.p", "tags.q", "n"]
    assert result.x[:4, :2].tolist() == [[1, 2], [3, 4], [2, 3], [2, 6]]


def test_a_key_may_come_late_in_parquet(file, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", 1000)
    path = file(parquet_bytes(map_table([{"p": 1}] * 1000 + [{"q": 5}])))
    assert encoded(path, size=1000).x[-1].tolist() == [1, 0, 5]


def test_a_model_may_be_asked_without_a_key_but_not_without_a_column():
    model = jbels.evaluate(jbels.KalmanBELS(), map_table([{"p": 1}, {"q": 2}] * 50)).model
    assert model.predict(map_table([{"p": 1}])).tolist() == [0]
    with pytest.raises(ValueError, match="lacks the model's column n;"):
        model.predict(map_table([{"p": 1}]).drop_columns("n"))


def test_lists_are_split_by_index_and_keep_their_types():
    legs = [[{"took": datetime.timedelta(minutes=i)} for i in row] for row in ([1, 2], [3])]
    result = encoded(pa.table({"legs": legs, "y": [0, 1]}))
    assert [*result.kinds] == ["legs.0.took", "legs.1.took"]
    assert result.x.tolist() == [[60, 120], [180, 120]]


def test_a_map_whose_keys_are_ids_is_refused():
    with pytest.raises(ValueError, match="'tags' would make 20,000 columns"):
        encoded(map_table([{str(i): 1} for i in range(20_000)]))


def test_a_page_with_a_wrong_checksum_is_refused(file):
    table, value = pa.table({"a": [1.0, 1234.5], "y": [0, 1]}), np.float64(1234.5).tobytes()
    data = parquet_bytes(table, compression="none", write_page_checksum=True)
    assert encoded(file(data)).x[1, 0] == 1234.5
    with (
        open_table(file(data.replace(value, bytes(8), 1)), {}, Limits()) as opened,
        pytest.raises(ValueError, match=r"damaged Parquet file.*checksum"),
    ):
        opened.take(2)
