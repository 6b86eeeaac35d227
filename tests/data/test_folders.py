"""A folder or a glob as one stream."""

import bz2
import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import jbels
from jbels.data import listing
from jbels.data.fingerprint import Fingerprint
from jbels.data.table import Block
from tests.tables import encoded


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Write files into the folder `logs`."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (path := Path("logs", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return "logs"

    return write


def names(source):
    return [Path(path).relative_to("logs").as_posix() for path in listing.files_of(source)]


def test_order_and_clutter(logs):
    data = ["day.csv", "day-2.csv", "Day-3.csv.gz", "day-10.csv", "m=9/part-1", "m=10/part-0"]
    clutter = "_SUCCESS .day-2.csv.crc ~$day.xlsx day-11.csv.tmp day-2.csv~ day-2.csv.bak README"
    clutter += " _temporary/0/part-2 .git/HEAD day-2.csv.gz m.npz day.csv.drifts.json day-12.part"
    logs(dict.fromkeys([*data[::-1], *clutter.split()], ""))
    Path("logs/m=9/up").symlink_to("..")
    assert names("logs") == names("logs/") == names("logs/*") == data
    assert names("logs/day-*") == ["day-2.csv", "day-10.csv"]
    assert names("logs/m=*") == data[-2:]
    assert names("logs/*.bak") == ["day-2.csv.bak"]


def test_a_name_that_looks_like_a_glob_is_a_name(logs):
    logs({"a[1].csv": "a,y\n1,p\n2,q\n", "b[1]/c.csv": "a,y\n1,r\n2,s\n"})
    assert (encoded("logs/a[1].csv").y, encoded("logs/b[1]").y) == (["p", "q"], ["r", "s"])


@pytest.mark.parametrize("size", [1, 3, 4096])
def test_files_may_differ_in_dialect_compression_and_order_of_columns(logs, size):
    files = {
        "0.csv": "",
        "1.csv": "a,the b,y\n1,10,p\n2,20,q",
        "2.csv.gz": gzip.compress(b"y;The_B;a\r\nq;30;3\r\np;40;4\r\n"),
        "3.csv": "a,the b,y\n",
        "4.csv.bz2": bz2.compress(b"a,new,the b,y\n5,0,50,r\n"),
        "5.csv": "6,60,p\n7,70,p\n",
        "6.csv.gz": gzip.compress(b""),
    }
    found = encoded(logs(files), size=size)
    assert found.x.tolist() == [[i, 10 * i] for i in range(1, 8)]
    assert found.y == [*"pqqprpp"]
    assert "logs/4.csv.bz2: column new is not in the first file, and is left out" in found.notices


def test_typed_files_whose_types_differ_and_keys_that_come_late(logs):
    logs({"j/1.jsonl": '{"a": 1, "y": "p"}\n', "j/2.jsonl": '{"b": 3, "a": 2, "y": "q"}\n'})
    assert encoded("logs/j", target=["y"]).kinds == {"a": "number", "b": "number"}
    pyarrow.parquet.write_table(pa.table({"a": [1, 2], "y": [0, 1]}), "logs/1.parquet")
    pyarrow.parquet.write_table(pa.table({"y": [1.0, None], "a": [2.5, 4]}), "logs/2.parquet")
    found = encoded("logs/*.parquet")
    assert (found.x[:, 0].tolist(), [*map(str, found.y)]) == (
        [1, 2, 2.5, 4],
        ["0", "1", "1", "None"],
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("a,y\n1,p\n2,q,3\n4,p\n", r"^logs/2.csv, line 3: it has 3 values"),
        ("a,y\n1,p\n12x,q\n", r"^logs/2.csv, line 3, column 'a': '12x' is not a number"),
        ("b,y\n1,p\n", r"^logs/2.csv lacks the column a of logs/1.csv; it has b, y.*move it"),
        ('{"a": 1, "y": "p"}\n', "^logs/2.csv is in another format than logs/1.csv"),
        (gzip.compress(b"a,y\n1,p\n")[:-6], "^logs/2.csv: it is damaged"),
    ],
)
def test_an_error_names_the_file(logs, second, message):
    first = "a,y\n" + "".join(f"{i / 7},{'pq'[i % 2]}\n" for i in range(1100))
    with pytest.raises(ValueError, match=message):
        encoded(logs({"1.csv": first, "2.csv": second}))


def test_skipping_a_line_of_one_file_keeps_that_of_another(logs):
    logs({"1.csv": "a,y\n1,p\n2,q\n", "2.csv": "a,y\n3,p\n4,q,x\n5,p\n"})
    assert encoded("logs", skip=True).x[:, 0].tolist() == [1, 2, 3, 5]


def test_nothing_to_read(logs):
    logs({"_SUCCESS": ""})
    for source in "logs", "logs/*.csv":
        with pytest.raises(ValueError, match="there is no data file in 'logs"):
            encoded(source)
    with pytest.raises(ValueError, match="logs has no rows"):
        encoded(logs({"1.csv": ""}))


def test_evaluate_and_predict_take_a_folder(logs):
    rows = [f"{i % 7},{i % 7 > 3}\n" for i in range(90)]
    logs({f"{n}.csv": "a,y\n" + "".join(rows[9 * n : 9 * n + 9]) for n in range(10)})
    Path("all.csv").write_text("a,y\n" + "".join(rows))
    for shuffle in False, True:
        one, many = (
            jbels.evaluate(jbels.KalmanBELS(), source, shuffle=shuffle, probabilities=True)
            for source in ("all.csv", Path("logs"))
        )
        assert np.array_equal(one.proba, many.proba)
    assert np.array_equal(many.model.predict("logs/*.csv"), many.model.predict("all.csv"))


@pytest.mark.parametrize("cells", [[0, 1, 0], ["", "x", None], ["ab", "c", "d"]])
def test_a_fingerprint_tells_which_row_a_value_is_in(cells):
    def of(values, cut):
        block, found = Block({"y": pa.array(values)}, np.arange(3)), Fingerprint("", "", "", 0)
        found.add(block[:cut])
        found.add(block[cut:])
        return found

    moved = ["a", "bc", "d"] if "ab" in cells else [cells[1], cells[0], cells[2]]
    assert of(cells, 1).has_rows_of(of(cells, 2))
    assert not of(moved, 1).has_rows_of(of(cells, 1))


def test_a_row_that_holds_only_a_unit_is_skipped(logs):
    rows = "".join(f"2025-03-{day:02d},{day}.5,{'pq'[day % 2]}\n" for day in range(1, 9))
    found = encoded(logs({"1.csv": "day,amount,y\n,$,\n" + rows}))
    assert (len(found.y), "logs/1.csv: line 2 was taken for units" in found.notices[0]) == (8, True)
