"""Single runs of one learner on one stream, each of which becomes a line of a ledger."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jbels
from experiments.entrants import MOA, PEERS, entrant, is_bels, variant
from experiments.ledger import Ledger
from experiments.streams import CODES, LENGTHS, arrays, source
from jbels.studies.search import warmup_rows

# The streams of the paper's Figure 2, whose runs also keep a curve.
DRAWN = ("electricity", "interchanging_rbf", "rotating_hyperplane")
CURVE_POINTS = 50
SEARCHED = ("n_groups", "group_size", "n_enhancement", "chunk_size")


@dataclasses.dataclass(frozen=True)
class Bench:
    """Where the streams are, where the results go, and how much is run.

    Attributes:
        streams: The streams to keep to; empty for all.
        peers: The other libraries' learners that take part.
        quick: Run so little that only the code is checked.
    """

    data: Path
    results: Path
    seeds: int = 3
    streams: tuple[str, ...] = ()
    peers: tuple[str, ...] = tuple(PEERS)
    quick: bool = False
    warm: set[str] = dataclasses.field(default_factory=set)

    def ledger(self, name: str) -> Ledger:
        return Ledger(self.results, name)

    def takes(self, learner: str) -> bool:
        return learner in self.peers or learner not in PEERS

    def rows(self, stream: str, limit: int | None = None) -> int:
        return min(LENGTHS[stream], 200 if self.quick else limit or LENGTHS[stream])

    def accuracy(self, learner: str, stream: str, seed: int, rows: int, delay: int) -> None:
        def measure() -> dict[str, Any]:
            # Table IV's variants keep to the paper's search.
            rule = "cautious" if learner == "BELS" else "paper"
            figures = self._run(learner, stream, seed, rows, delay, rule)
            return {
                "accuracy": 100 * figures["accuracy"],
                "curve": _thinned(*figures["curve"]) if stream in DRAWN and seed == 0 else "",
                "after_warmup": 100 * figures["after_warmup"] if is_bels(learner) else "",
            }

        key = {"learner": learner, "stream": stream, "rows": rows, "delay": delay, "seed": seed}
        self.ledger("accuracy").once(measure, **key)

    def speed(self, learner: str, stream: str, seed: int, rows: int, delay: int) -> None:
        """Time a learner. As in the paper's tables of times, BELS has the paper's search."""

        def measure() -> dict[str, Any]:
            if learner in MOA:
                self._warm_up(learner)
            figures = self._run(learner, stream, seed, rows, delay)
            return {"rows_per_second": round(figures["rows_per_second"], 1)}

        key = {"learner": learner, "stream": stream, "rows": rows, "delay": delay, "seed": seed}
        self.ledger("speed").once(measure, **key)

    def searched(self, stream: str, seed: int, rule: str = "cautious") -> jbels.BELS:
        """Return the config that the warm-up search chooses."""

        def search() -> dict[str, Any]:
            xs, ys = arrays(self.data, stream, seed, warmup_rows(self.rows(stream)))
            small = dict(zip(SEARCHED, (2, 2, 2, 10), strict=True)) if self.quick else {}
            config = jbels.select(xs, ys, seed=seed, fixed=small, rule=rule)
            return {name: getattr(config, name) for name in (*SEARCHED, "scaling")} | {
                "ridge": repr(config.ridge)
            }

        ledger = self.ledger("search-paper" if rule == "paper" else "search")
        line = ledger.once(search, stream=stream, seed=seed)
        sizes: dict[str, Any] = {name: int(line[name]) for name in SEARCHED}
        return jbels.BELS(scaling=line["scaling"], ridge=float(line["ridge"]), **sizes)

    def _warm_up(self, learner: str) -> None:
        """Let Java compile a learner once, since our compile time is left out too."""
        if learner not in self.warm:
            self._run(learner, "waveform", 0, 3000, 1)
            self.warm.add(learner)

    def _run(
        self, learner: str, stream: str, seed: int, rows: int, delay: int, rule: str = "paper"
    ) -> dict[str, Any]:
        window = max(rows // CURVE_POINTS, 1)
        if is_bels(learner):
            # As in the paper, BELS reads codes as numbers.
            report = jbels.evaluate(
                variant(learner, self.searched(stream, seed, rule)),
                *arrays(self.data, stream, seed, rows),
                seed=seed,
                delay=delay,
                window=window,
                warmup=warmup_rows(self.rows(stream)),
            )
            return {
                "accuracy": report.accuracy,
                "after_warmup": report.accuracy_after_warmup,
                "rows_per_second": report.rows_per_second,
                "curve": (report.window_rows, report.window_accuracy),
            }
        result = jbels.compare(
            {learner: entrant(learner)},
            source(self.data, stream, seed),
            seeds=[seed],
            delay=delay,
            limit=rows,
            window=window,
            categorical=CODES.get(stream, ()),
        )
        if error := result.runs[0]["error"]:
            raise RuntimeError(f"{learner} failed on {stream}: {error}")
        return result.runs[0] | {"curve": result.curves[0]}


def _thinned(rows: NDArray, accuracies: NDArray) -> str:
    """Return the accuracy in each of `CURVE_POINTS` equal parts of a stream."""
    ends = np.linspace(0, rows[-1], CURVE_POINTS + 1)[1:]
    return " ".join(f"{100 * value:.1f}" for value in np.interp(ends, rows, accuracies))
