"""A temporary disk that is full is named as the cause."""

import errno
import gzip
import io
import tempfile

import pandas as pd
import pytest

from jbels.data import Limits
from jbels.data.label_index import LabelIndex
from jbels.data.reading import open_table
from tests.tables import encoded


class FullDisk(io.BytesIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_no_room_to_unpack_a_parquet_file(file, monkeypatch):
    path = file(gzip.compress(pd.DataFrame({"a": [1, 2], "y": [0, 1]}).to_parquet()))
    assert encoded(path).y == [0, 1]
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(FullDisk()))
    with pytest.raises(ValueError, match=r"temporary file \(No space left on device\).*TMPDIR"):
        encoded(path)


@pytest.mark.parametrize("n_labels", [1, 2000])
def test_no_room_for_the_ids_of_labels_or_events(n_labels):
    with (
        open_table({"id": range(n_labels), "y": [1] * n_labels}, {}, Limits()) as labels,
        open_table({"id": range(2000), "a": [1] * 2000}, {}, Limits()) as events,
    ):
        index = LabelIndex(labels, "id", ["y"], {})
        index._db.execute("PRAGMA max_page_count = 4")
        with pytest.raises(ValueError, match=r"temporary file \(database or disk is full\)"):
            index.read(skip_bad_rows=True)
            index.attach(events, "id").take(2000)
    index.close()
