"""How well KalmanBELS's own signal finds the abrupt drifts of SEA, Agrawal and Sine.

A drift's cost is the accuracy that the model, frozen just before it, loses on the next rows: the
same rows are labelled by the old concept and by the new. An alarm counts within 1,000 rows of a
drift, costly or not. All other rows are calm, so a later alarm is a false one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import jbels
from experiments.common import parser, print_table, stored_as

FOUR_CONCEPTS = 0, 1, 2, 3, 0, 2, 1, 3, 2, 0
STREAMS: dict[str, tuple[Callable, tuple[int, ...]]] = {
    "SEA": (jbels.data.sea, FOUR_CONCEPTS),
    "Agrawal": (jbels.data.agrawal, tuple(range(10))),
    "Sine": (jbels.data.sine, FOUR_CONCEPTS),
}
WITHIN, LEAST_COST, FROZEN_ROWS = 1000, 0.03, 4000


class Run(NamedTuple):
    score: jbels.drift.Score
    costs: NDArray


@functools.partial(jax.jit, static_argnums=(0, 2))
def draw(name: str, key: jax.Array, n_rows: int) -> tuple[jax.Array, ...]:
    """Return rows, their labels, and their labels if each drift came a turn late."""
    generate, concepts = STREAMS[name]
    late = concepts[0], *concepts[:-1]
    return *generate(key, n_rows, concepts), generate(key, n_rows, late)[1]


def run(config: Any, name: str, seed: int, concept_rows: int) -> Run:
    generate, concepts = STREAMS[name]
    n_rows = concept_rows * len(concepts)
    xs, ys, old_ys = map(np.asarray, draw(name, jax.random.key(seed), n_rows))
    drifts = jbels.data.drifts(generate, n_rows, concepts)

    report = jbels.evaluate(config, xs[:concept_rows], ys[:concept_rows], seed=seed)
    alarms, costs = [report.drifts], []
    for start in drifts:
        rows = slice(start, start + min(FROZEN_ROWS, concept_rows))
        frozen = report.model.predict(xs[rows])
        costs.append(np.mean(frozen == old_ys[rows]) - np.mean(frozen == ys[rows]))
        rows = slice(start, start + concept_rows)
        report = jbels.evaluate(report.model, xs[rows], ys[rows])
        alarms.append(start + report.drifts)
    score = jbels.drift.score(np.concatenate(alarms), drifts, within=WITHIN, n_rows=n_rows)
    return Run(score, np.array(costs))


def figures(runs: list[Run]) -> list[Any]:
    delays = np.concatenate([own.score.delays for own in runs])
    costly = delays[np.concatenate([own.costs for own in runs]) >= LEAST_COST]
    found = costly[~np.isnan(costly)]
    false = sum(len(own.score.false_alarms) for own in runs)
    calm = sum(own.score.calm_rows or 0 for own in runs)
    share = f"{len(found)} ({len(found) / max(len(costly), 1):.0%})"
    delay = f"{np.median(found):.0f}" if len(found) else ""
    return [len(delays), len(costly), share, delay, false, f"{calm:,}", 1e5 * false / calm]


def lines(config: Any, seeds: range, concept_rows: int) -> Iterator[list[Any]]:
    everything: list[Run] = []
    for name in STREAMS:
        runs = [run(config, name, seed, concept_rows) for seed in seeds]
        everything += runs
        yield [name, *figures(runs)]
    yield ["All", *figures(everything)]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=2)
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--concept-rows", type=int, default=10_000)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    header = ["Stream", "Drifts", "Costly", "Found", "Median delay", "False alarms", "Calm rows"]
    print_table(
        [*header, "False in 100,000"],
        lines(jbels.KalmanBELS(), seeds, given.concept_rows),
        stored_as("drift-signal", given.store),
    )
