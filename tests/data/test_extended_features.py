"""Hashes of categories and flags for gaps are the same by blocks of any size and row by row."""

import datetime

import numpy as np
import pytest

from jbels.data import Limits
from jbels.data.encoding.encoder import SAMPLE_ROWS
from jbels.data.encoding.features import MAX_CATEGORIES, hash_of
from jbels.data.encoding.rows import RowEncoder, plain_row
from jbels.data.formats.memory import open_data
from tests.tables import encoded, encoded_by_rows

N_ROWS, LATE = 1500, SAMPLE_ROWS + 50
START = datetime.datetime(2024, 1, 1)
CELLS = {
    "size": lambda i: i % 13 / 4,
    "shop": lambda i: f"shop {i % 3}",
    "when": lambda i: str(START + datetime.timedelta(hours=5 * i)),
    "user": lambda i: f"user {i % 5 if i < LATE else i}",
}
GAPS = {
    "none": lambda i: False,
    "early": lambda i: i % 7 == 3,
    "first rows": lambda i: i < 4,
    "late": lambda i: i >= LATE and i % 7 == 3,
    "a late start": lambda i: i < LATE or i % 7 == 3,
}


def table(is_gap):
    return {
        name: [None if is_gap(i) else cell(i) for i in range(N_ROWS)]
        for name, cell in CELLS.items()
    } | {"steady": [i % 11 for i in range(N_ROWS)]}


def by_blocks(columns, size=4096):
    return encoded(columns | {"y": [0] * N_ROWS}, extended=True, size=size)


@pytest.mark.parametrize("gaps", GAPS)
def test_blocks_and_rows_agree(gaps):
    columns = table(GAPS[gaps])
    expected = by_blocks(columns)
    np.testing.assert_array_equal(by_blocks(columns, size=97).x, expected.x)

    cells = [{name: columns[name][i] for name in columns} for i in range(N_ROWS)]
    found, encoder = encoded_by_rows(columns | {"y": [0] * N_ROWS}, cells, extended=True)
    assert encoder.features.fields == expected.encoder.features.fields
    np.testing.assert_allclose(found, expected.x, rtol=0, atol=1e-12)

    new, rows = open_data(columns, {}), RowEncoder(encoder, Limits(), lambda *_: None)
    np.testing.assert_allclose(
        [rows.encode(plain_row(row), learn=False).x for row in cells[:40]],
        expected.encoder.transform(new.take(40), new).x,
        rtol=0,
        atol=1e-12,
    )


def test_a_flag_marks_each_gap_and_a_hash_each_category():
    columns = table(GAPS["late"])
    found, gaps = by_blocks(columns), [*map(GAPS["late"], range(N_ROWS))]
    fields = found.encoder.features.fields
    for name in CELLS:
        np.testing.assert_array_equal(found.x[:, fields[name].gap_slot], gaps)
    assert fields["steady"].gap_slot is None
    assert len(fields["user"].categories) == MAX_CATEGORIES
    hashes = found.x[:, fields["user"].hash_slot].astype(np.float32)
    assert hashes.tolist() == [hash_of("user", user) for user in columns["user"]]
