"""Which learners run on which rows of which streams, for each table of the manual."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from experiments import held_out
from experiments.entrants import ABLATIONS, OURS, PAPERS_SEARCH, PEERS
from experiments.runs import DRAWN, Bench
from experiments.streams import LENGTHS, PAPER

# With its nominal columns, airlines fills 8 GB with MOA's forest after about 11,000 rows.
FIRST_ROWS = dict.fromkeys(LENGTHS, 25_000) | {"airlines": 5_000}
# SRP takes a quarter of a second for a row of email.
TIMED_ROWS = dict.fromkeys(LENGTHS, 3_000) | {"email": 150, "spam": 300, "airlines": 1_500}
# The four streams of the paper's Tables IV and VII.
STUDIED = ("electricity", "usenet", "mg_2c_2d", "rotating_hyperplane")


@dataclasses.dataclass(frozen=True)
class Grid:
    """Every learner on every stream.

    Attributes:
        limits: How many first rows of each stream are used; by default all.
        seeded: Whether it takes all the bench's seeds. MOA's ensembles are too slow for that.
        ledger: `"accuracy"`, or `"speed"`, which must have the machine to itself.
    """

    learners: Sequence[str]
    streams: Sequence[str] = tuple(PAPER)
    limits: Mapping[str, int] = dataclasses.field(default_factory=dict)
    delay: int = 1
    seeded: bool = False
    ledger: str = "accuracy"

    def runs(self, bench: Bench) -> Iterator[dict[str, Any]]:
        streams = [name for name in self.streams if name in (bench.streams or LENGTHS)]
        learners = [name for name in self.learners if bench.takes(name)]
        seeds = range(bench.seeds if self.seeded else 1)
        for stream, learner, seed in itertools.product(streams, learners, seeds):
            rows = bench.rows(stream, self.limits.get(stream))
            yield dict(learner=learner, stream=stream, rows=rows, delay=self.delay, seed=seed)  # noqa: C408

    def measure(self, bench: Bench) -> None:
        for run in self.runs(bench):
            (bench.speed if self.ledger == "speed" else bench.accuracy)(**run)

    def lines(self, bench: Bench) -> pd.DataFrame:
        """Return the ledger's line for each run. A missing one is an error."""
        wanted = pd.DataFrame(self.runs(bench))
        if wanted.empty:
            raise LookupError("it uses none of the chosen streams")
        found = wanted.merge(bench.ledger(self.ledger).frame())
        if len(found) != len(wanted):
            raise LookupError(f"{self.ledger}.csv has {len(found)} lines for {len(wanted)} runs")
        return found

    def table(self, bench: Bench, figure: str = "", over_seeds: Any = "mean") -> pd.DataFrame:
        """Return a figure with a row for each stream, and a column for each learner."""
        figure = figure or ("rows_per_second" if self.ledger == "speed" else "accuracy")
        lines = self.lines(bench)
        table = lines.groupby(["stream", "learner"])[figure].agg(over_seeds).unstack()
        return table.loc[lines.stream.unique(), lines.learner.unique()]


ABLATION = Grid(["BLS", *ABLATIONS, PAPERS_SEARCH], STUDIED, seeded=True)
ABLATION_SPEED = Grid(["BLS", *ABLATIONS, "BELS"], STUDIED, TIMED_ROWS, ledger="speed")
WHOLE = Grid(["KalmanBELS", "BELS"], seeded=True)
SPEED = Grid([*WHOLE.learners, *PEERS], limits=TIMED_ROWS, ledger="speed")
BESIDE_SPEED = Grid(SPEED.learners, limits=FIRST_ROWS)
FIRST = Grid([*OURS, *PEERS, "No-change"], limits=FIRST_ROWS)
HELD_OUT = Grid(FIRST.learners, tuple(held_out.LENGTHS))
QUICK_PEERS = ("HAT", "DWM", "No-change")
LONG = Grid([*WHOLE.learners, *QUICK_PEERS])
LATE = Grid([*WHOLE.learners, "River ARF", *QUICK_PEERS], limits=FIRST_ROWS, delay=50)
CURVES = Grid([*WHOLE.learners, "SRP", "DWM"], DRAWN)
SEARCHES = Grid(["BELS", PAPERS_SEARCH], seeded=True)
SEARCHES_HELD_OUT = Grid(SEARCHES.learners, HELD_OUT.streams)
