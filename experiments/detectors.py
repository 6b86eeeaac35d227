"""jbels's drift detectors beside River's: what they find on error streams, and how fast."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import drift as river

from experiments.common import keep_to_one_core, parser, print_table, stored_as
from jbels import drift

# River's classes have an underscore in their names before its release 0.25.
RIVER_HDDM_A = getattr(river.binary, "HDDMA", None) or vars(river.binary)["HDDM_A"]
RIVER_HDDM_W = getattr(river.binary, "HDDMW", None) or vars(river.binary)["HDDM_W"]

# Ours with River's, both with their defaults.
PAIRS = {
    "ADWIN": (drift.ADWIN(), river.ADWIN()),
    "DDM": (drift.DDM(), river.binary.DDM()),
    "EDDM": (drift.EDDM(), river.binary.EDDM()),
    "PageHinkley": (drift.PageHinkley(), river.PageHinkley()),
    "KSWIN": (drift.KSWIN(), river.KSWIN(seed=0)),
    "HDDM_A": (drift.HDDM_A(), RIVER_HDDM_A()),
    "HDDM_W": (drift.HDDM_W(), RIVER_HDDM_W()),
}
# The error rates of a stream's concepts, and the width of the changes between them.
STREAMS = [
    ((0.1, 0.3, 0.5, 0.7), 0),
    ((0.05, 0.5, 0.05, 0.5), 0),
    ((0.2, 0.3, 0.4, 0.5), 0),
    ((0.1, 0.4, 0.2, 0.6), 500),
]
CONCEPT_ROWS = 2000
# River's KSWIN takes about a millisecond for a value.
SLOW, SLOW_SHARE = "KSWIN", 100


def errors(rates: tuple[float, ...], width: int, length: int, seed: int) -> NDArray:
    """Return 0/1 errors whose rate moves along a line, over `width` rows, at each change."""
    changes = length * np.arange(1, len(rates))
    corners = np.column_stack([changes - width / 2 - 0.5, changes + width / 2 - 0.4]).ravel()
    rate = np.interp(np.arange(length * len(rates)), corners, np.repeat(rates, 2)[1:-1])
    return (np.random.default_rng(seed).random(len(rate)) < rate).astype(float)


def rivers_alarms(detector: Any, values: list[float]) -> list[int]:
    detector, alarms = detector.clone(), []
    for i, value in enumerate(values):
        detector.update(value)
        if detector.drift_detected:
            alarms.append(i)
    return alarms


def findings(name: str, seeds: int) -> list[Any]:
    """Return the changes, and for ours and River's those found, the mean delay and the alarms."""
    scores: tuple[list, list] = [], []
    for i, (rates, width) in enumerate(STREAMS):
        changes = CONCEPT_ROWS * np.arange(1, len(rates))
        for seed in range(seeds):
            values = errors(rates, width, CONCEPT_ROWS, len(STREAMS) * seed + i)
            ours, theirs = PAIRS[name]
            both = drift.detect(ours, values).tolist(), rivers_alarms(theirs, values.tolist())
            for own, alarms in zip(scores, both, strict=True):
                own.append((drift.score(alarms, changes, width=width / 2), len(alarms)))
    found = [sum(score.n_found for score, _ in own) for own in scores]
    delays = [round(np.nanmean([score.delays for score, _ in own])) for own in scores]
    counts = [sum(count for _, count in own) for own in scores]
    return [sum(len(score.drifts) for score, _ in scores[0]), *found, *delays, *counts]


def speeds(n_values: int, rounds: int) -> Iterator[list[Any]]:
    """Yield the least processor time of each, over rounds in which the two take turns."""
    values = errors((0.1, 0.3) * 50, 0, n_values // 100, seed=0)
    for name, (ours, theirs) in PAIRS.items():
        share = SLOW_SHARE if name == SLOW else 1
        listed, times = values[: n_values // share].tolist(), []
        drift.detect(ours, values[:10])
        for _ in range(rounds):
            started = time.process_time()
            drift.detect(ours, values)
            between = time.process_time()
            rivers_alarms(theirs, listed)
            times.append([between - started, share * (time.process_time() - between)])
        mine, rivers = 1e9 * np.min(times, axis=0) / n_values
        yield [name, f"{mine:,.0f}", f"{rivers:,.0f}", f"{rivers / mine:.1f}"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", choices=["findings", "speed"])
    options.add_argument("--seeds", type=int, default=10)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    store = stored_as(f"detector-{given.part}", given.store)
    if given.part == "findings":
        header = ["Changes", "Found", "River", "Mean delay", "River", "Alarms", "River"]
        print_table(["Detector", *header], ([n, *findings(n, given.seeds)] for n in PAIRS), store)
    else:
        keep_to_one_core()
        print_table(["Detector", "jbels, ns", "River, ns", "Ratio"], speeds(10**6, 3), store)
