"""Rows one at a time get the features that blocks of any size get."""

import datetime
import random
import zoneinfo
from unittest import mock

import numpy as np
import pytest

from jbels.data import Limits
from jbels.data.encoding import calendars, dates, fields, rows, timestamps
from jbels.data.encoding.encoder import SAMPLE_ROWS
from jbels.data.encoding.events import EventReader
from tests.tables import encoded, encoded_by_rows

N_ROWS = SAMPLE_ROWS + 300
START = datetime.datetime(2024, 2, 15, tzinfo=datetime.UTC)
ZONES = [*map(zoneinfo.ZoneInfo, ["Europe/Rome", "Asia/Tokyo"])]


def messy_rows(seed):
    """After the first rows come new keys, categories and spellings, and daylight saving."""
    rng = random.Random(seed)
    gap_share, n_words = rng.choice([0, 0.02, 0.2]), rng.choice([0, 6])
    for i in range(N_ROWS):
        late = i > SAMPLE_ROWS + rng.randrange(100)
        at = (START + datetime.timedelta(hours=i)).astimezone(ZONES[late and rng.random() < 0.3])
        code = rng.randrange(400 if late else 290)
        row = {
            "at": rng.choice([at.isoformat(), f"{at:%d %b %Y %H:%M %z}"]),
            "size": rng.choices([rng.gauss(50, 5), 1e9, "<40", "withheld"], [60, 0.2, 1, 1])[0],
            "invoice": f"C{5000 + i}" if late and rng.random() < 0.1 else 5000 + i // 3,
            "member": rng.choice([True, False, "t", "f"] if late else "tf"),
            "paid": rng.choice([0, 1, "yes", "no"] if late else [0, 1]),
            "zip": code if late and rng.random() < 0.5 else f"{code:05d}",
        }
        row |= {"extra": rng.random(), "kind": rng.choice(["08", "8", "x"])} if late else {}
        row |= {f"w{rng.randrange(n_words * (1 + late))}": rng.randrange(3)} if n_words else {}
        row = {k: None if rng.random() < gap_share else value for k, value in row.items()}
        yield {k: value for k, value in row.items() if rng.random() >= gap_share} | {"y": 0}


@pytest.mark.parametrize("seed", range(4))
def test_rows_and_blocks_agree(seed):
    given = [*messy_rows(seed)]
    options = {"target": ["y"], "categorical": ["zip"], "extended": seed % 3 > 0}
    given[0] = {"kind": "x"} | given[0]
    expected = encoded(given, **options)
    np.testing.assert_array_equal(encoded(iter(given), size=53, **options).x, expected.x)
    found, encoder = encoded_by_rows(given, given, **options)
    np.testing.assert_allclose(found, expected.x, rtol=0, atol=1e-12)
    assert encoder.features.fields == expected.encoder.features.fields


def test_a_usual_event_meets_neither_numpy_nor_arrow():
    given = [
        {"at": f"2024-01-02T10:{i:02d}:00+01:00", "a": i / 2, "shop": "x", f"w{i % 4}": 1, "y": 0}
        for i in range(60)
    ]
    reader = EventReader(encoded(given, target=["y"], time="at").encoder, Limits(), lambda *_: None)
    absent = {"np": None}
    with (
        mock.patch.multiple(timestamps, pa=None, pc=None, _read_time=None, **absent),
        mock.patch.multiple(calendars, **absent),
        mock.patch.multiple(dates, **absent),
        mock.patch.multiple(fields, **absent),
        mock.patch.multiple(rows, **absent),
    ):
        event = reader.event(given[7] | {"at": "2024-01-03T09:00:00.5Z"}, new_columns=False)
        assert reader.encode(event.cells, learn=True).is_usual
    assert event.time == 1_704_272_400.5
