"""Arrow streams: IPC, DuckDB, and PostgreSQL through ADBC."""

import glob
import gzip
import io
import os
import shutil
import subprocess
import tempfile
import threading

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import jbels
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from tests.tables import encoded

TABLE = pa.table(
    {
        "a": np.arange(30.0),
        "shop": pa.array([*"xyz"] * 10).dictionary_encode(),
        "y": ["p", "q"] * 15,
    }
)
# The same in both databases.
PAYMENTS = """
SELECT timestamptz '2025-03-01 00:00+00' + i * interval '1 minute' AS ts,
    (i * 37 % 1000 / 10.0)::numeric(8, 2) AS amount, 'shop ' || i % 3 AS shop,
    nullif(i % 5, 0) AS visits, (i % 4) * interval '90 minutes' AS wait,
    md5(i::text)::uuid AS id, i * 37 % 1000 > 600 AS fraud
FROM generate_series(1, {}) AS series(i) ORDER BY i
"""


def ipc(begin, table=TABLE, **options):
    with begin(
        file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as out:
        out.write_table(table, max_chunksize=7)
    return file.getvalue()


def assert_same(found, expected):
    assert np.array_equal(found.x, expected.x)
    assert (found.y, found.kinds) == (expected.y, expected.kinds)


class OnlyTheProtocol:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.to_reader(4).__arrow_c_stream__(requested_schema)


def test_every_form_gives_what_the_table_gives(file):
    stream, whole = ipc(pa.ipc.new_stream), ipc(pa.ipc.new_file, compression="zstd")
    by_polars = pl.from_arrow(TABLE).write_ipc(None).getvalue()
    for content in stream, whole, gzip.compress(stream), gzip.compress(whole), by_polars:
        assert_same(encoded(file(content)), encoded(TABLE))
    for source in TABLE.to_reader(7), OnlyTheProtocol():
        assert_same(encoded(source), encoded(TABLE))


def test_labels_may_be_given_apart():
    rows = TABLE.drop_columns("y").to_reader(7)
    assert jbels.evaluate(jbels.KalmanBELS(), rows, np.arange(30) % 2).labelled_rows == 30


def test_a_batch_on_a_pipe_is_given_before_the_next_has_come(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    taken = threading.Semaphore(0)

    def write():
        with path.open("wb", 0) as pipe, pa.ipc.new_stream(pipe, TABLE.schema) as writer:
            for batch in TABLE.to_batches(10):
                writer.write(batch)
                taken.acquire(timeout=60)

    (writer := threading.Thread(target=write)).start()
    with open_table(path, {}, Limits()) as table:
        sizes = [len(table.peek(1000))]
        while (block := table.take(1000)) is not None:
            if len(block):
                sizes.append(len(block))
                taken.release()
    writer.join()
    assert sizes == [10] * 4


def test_damage_and_failures_are_named(file):
    for content in ipc(pa.ipc.new_stream)[:-30], ipc(pa.ipc.new_file)[:-30]:
        with pytest.raises(ValueError, match=r"stream\.csv: it is damaged Arrow IPC"):
            encoded(file(content))
    offsets = np.arange(8, dtype=np.int32)
    wild = ipc(pa.ipc.new_stream).replace(offsets.tobytes(), (offsets[::-1] << 20).tobytes())
    with pytest.raises(ValueError, match="damaged Arrow IPC"):
        encoded(file(wild))
    failing = "SELECT i, if(i < 2e6, 0, error('no luck')) AS y FROM range(3000000) AS t(i)"
    with pytest.raises(ValueError, match="no luck"):
        encoded(duckdb.connect().sql(failing), size=2**16)


def peak_arrow_bytes(source):
    """Return the rows of a source, and the most that Arrow held of them, before each block."""
    n_rows, peak, before = 0, 0, pa.total_allocated_bytes()
    with open_table(source, {}, Limits()) as table:
        while (block := table.take(4096)) is not None:
            n_rows, peak = n_rows + len(block), max(peak, pa.total_allocated_bytes() - before)
    return n_rows, peak


def test_a_stream_is_not_held_whole():
    def reader():
        columns = (pa.array([0.5] * 10_000) for _ in range(100))
        batches = (pa.record_batch({"a": column}) for column in columns)
        return pa.RecordBatchReader.from_batches(pa.schema({"a": pa.float64()}), batches)

    n_rows, peak = peak_arrow_bytes(reader())
    assert (n_rows, 80_000 <= peak < 400_000) == (1_000_000, True)


def check_payments(query):
    found = encoded(query(PAYMENTS.format(2000)), ignore=["ts"])
    kinds = {"amount": "number", "shop": "category", "visits": "number", "wait": "number"}
    assert kinds.items() <= found.kinds.items()
    fields = found.encoder.features.fields
    assert found.x[:2, [fields["amount"].slot, fields["wait"].slot]].tolist() == [
        pytest.approx([3.7, 5400]),
        pytest.approx([7.4, 10800]),
    ]
    assert found.missing == 400
    report = jbels.evaluate(jbels.KalmanBELS(), query(PAYMENTS.format(2000)), time="ts", delay="1h")
    assert (report.rows, report.labels.tolist()) == (2000, [False, True])
    assert report.accuracy > 0.9
    assert len(report.model.predict(query(PAYMENTS.format(50)))) == 50


def test_duckdb():
    with duckdb.connect(config={"memory_limit": "200MB", "temp_directory": ""}) as database:
        check_payments(database.sql)
        # This result would fill any memory.
        endless = database.sql("SELECT i, i % 2 AS y FROM range(1000000000000) AS t(i)")
        with open_table(endless, {}, Limits()) as table:
            assert table.take(5).columns["i"].to_pylist() == [0, 1, 2, 3, 4]


@pytest.fixture
def postgres():
    """Yield the address of a new server, which listens only on a socket in its own folder."""
    debians = sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))
    control = shutil.which("pg_ctl") or (debians and debians[-1])
    assert control, "install PostgreSQL, or put pg_ctl on the PATH"
    # PostgreSQL refuses to run as root. pytest's folder is closed to others, and its path too long.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="jbels-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(*arguments):
            command = [control, "--silent", "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        run("init", "-o", "--username=jbels --auth=trust --no-sync --no-locale -E UTF8")
        run("start", "-l", "log", "-o", f"-c listen_addresses= -k {folder} -p 5432")
        try:
            yield f"postgresql://jbels@/postgres?host={folder}&port=5432"
        finally:
            run("stop", "-m", "immediate")


@pytest.mark.slow
def test_postgresql_through_adbc(postgres):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(postgres, autocommit=True) as database, database.cursor() as cursor:

        def query(text):
            cursor.execute(text)
            return cursor.fetch_record_batch()

        check_payments(query)
        # Rows come while the query runs: its error is met only after many of them.
        cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": "65536"})
        failing = "SELECT i, 1 / (100000 - i) AS y FROM generate_series(1, 200000) AS series(i)"
        with open_table(query(failing), {}, Limits()) as table:
            assert len(table.take(90_000)) == 90_000
            with pytest.raises(ValueError, match="division by zero"):
                while table.take(90_000):
                    pass


@pytest.mark.parametrize("unit", "YMWDhm")
def test_numpy_times_in_units_that_arrow_lacks(unit):
    times = np.datetime64("2025-01-01", unit) + np.arange(30)
    texts = times.astype("M8[s]" if unit in "hm" else "M8[D]").astype(str)
    assert_same(*(encoded({"t": t, "y": [0, 1] * 15}) for t in (times, texts)))
