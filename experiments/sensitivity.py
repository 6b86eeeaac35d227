"""Table VII of the BELS paper: one field at a time, through `jbels.sweep`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

import jbels
from experiments.ledger import quoted
from experiments.runs import Bench
from experiments.streams import arrays


def settings(bench: Bench) -> Iterator[dict[str, Any]]:
    """Yield the paper's settings; a quick run takes the first for each stream."""
    paper = quoted("table-7").reset_index()
    paper = paper.groupby("stream").head(1) if bench.quick else paper
    for stream, field, value, _ in paper.itertuples(index=False):
        if stream in (bench.streams or [stream]):
            yield {"stream": stream, "field": field, "value": value, "seeds": bench.seeds}


def measure(bench: Bench) -> None:
    """The other fields are those that the paper's search chose with the first seed."""

    def sweep(stream: str, field: str, value: int, seeds: int) -> dict[str, float]:
        rows = arrays(bench.data, stream, 0, bench.rows(stream))
        config = bench.searched(stream, 0, "paper")
        result = jbels.sweep(config, *rows, grid={field: [value]}, seeds=seeds)
        return {"accuracy": 100 * result.summary[0]["accuracy"]}

    for setting in settings(bench):
        bench.ledger("sensitivity").once(partial(sweep, **setting), **setting)


def lines(bench: Bench) -> pd.DataFrame:
    """Return each setting with our `accuracy`, and the `paper`'s."""
    paper = quoted("table-7").reset_index().rename(columns={"accuracy": "paper"})
    wanted = pd.DataFrame(settings(bench))
    found = wanted.merge(bench.ledger("sensitivity").frame()).merge(paper)
    if len(found) != len(wanted):
        raise LookupError(f"sensitivity.csv has {len(found)} lines for {len(wanted)} settings")
    return found
