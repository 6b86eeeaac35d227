"""KalmanBELS with its defaults on whole streams, with prompt labels and with late ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jbels
from experiments.common import parser, print_table, with_mean
from experiments.streams import CODES, GENERATED, PUBLIC, source

DELAY = 50
# With its nominal columns, River's forest runs at about 130 rows a second on airlines.
LATE_LIMITS = {"airlines": 20_000}


def compared(given: Any, name: str, learner: Any, **options: Any) -> list[float]:
    options = {"categorical": CODES.get(name, ()), "limit": given.limit} | options
    runs = jbels.compare([learner], source(given.data, name), **options).runs
    return [100 * run["accuracy"] for run in runs]


def prompt(given: Any, streams: dict) -> Iterator[list[Any]]:
    for name in given.stream or streams:
        own = compared(given, name, "kalman", seeds=given.seeds)
        yield [name, np.mean(own), np.ptp(own), *streams[name]]


def late(given: Any) -> Iterator[list[Any]]:
    """BELS has no further delay: its chunks hold each label back for up to 50 rows."""
    for name in given.stream or PUBLIC:
        bels = jbels.select(source(given.data, name), fixed={"chunk_size": DELAY})
        limit = given.limit or LATE_LIMITS.get(name)
        yield [
            name,
            *compared(given, name, "kalman", delay=DELAY, limit=limit),
            *compared(given, name, bels, categorical=(), limit=limit),
            *compared(given, name, "river-forest", delay=DELAY, limit=limit),
            *compared(given, name, "no-change", delay=DELAY, limit=limit),
        ]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", choices=["public", "generated", "late"])
    options.add_argument("--stream", action="append", help="default: all")
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--limit", type=int, help="use only the first rows of each stream")
    given = options.parse_args()
    if given.table == "late":
        header = ["KalmanBELS", "BELS, chunks of 50", "River's forest", "No-change"]
        rows = late(given)
    else:
        header = ["KalmanBELS", "Range over seeds", "Paper's BELS", "Paper's best other"]
        rows = prompt(given, PUBLIC if given.table == "public" else GENERATED)
    print_table(["Stream", *header], with_mean(rows))
