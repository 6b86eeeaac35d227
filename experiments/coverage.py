"""How often `compare`'s 95% intervals hold the true difference, on rows that depend on each other.

Two made-up learners answer a stream. How noisy each is, and how common the rare class is, wander
slowly, so that their lead comes in spells. The truth is the difference over a very long stream.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import signal, special

from experiments.common import parser, print_table, stored_as
from jbels.data.arguments import roles_for
from jbels.data.columns import Columns
from jbels.studies.differences import Scorer, margin
from jbels.studies.recording import record

METRICS = {
    "classification": ["accuracy", "log_loss", "roc_auc", "average_precision"],
    "regression": ["mae", "rmse"],
}
HEADER = ["Rows", "Spells, in rows", "Accuracy", "Log loss", "ROC-AUC", "Average precision"]
HEADER += ["MAE", "RMSE"]
CASES = [(1000, 1), (10_000, 1), (10_000, 100), (10_000, 300), (10_000, 1000)]


def wandering(rng: np.random.Generator, n_rows: int, spell: int) -> NDArray:
    """Return values of variance 1, whose correlation falls to about 1/e over a spell."""
    kept = 1 - 1 / spell
    steps = np.append(rng.normal(), np.sqrt(1 - kept**2) * rng.normal(size=n_rows - 1))
    return signal.lfilter([1], [1, -kept], steps)


def draw(task: str, n_rows: int, spell: int, seed: int) -> tuple[NDArray, list[Columns]]:
    rng = np.random.default_rng(seed)
    truth = 2 * rng.normal(size=n_rows) + 0.5 * wandering(rng, n_rows, spell) - 4.5
    noises = (size * np.exp(0.4 * wandering(rng, n_rows, spell)) for size in (1.0, 1.3))
    guesses = [truth + noise * rng.normal(size=n_rows) for noise in noises]
    if task == "regression":
        y = truth + rng.normal(size=n_rows)
        return y[:, None], [{"prediction": guess[:, None]} for guess in guesses]
    y = (rng.random(n_rows) < special.expit(truth)).astype(int)
    return y, [
        {"prediction": (g > 0).astype(int), "proba": special.expit(np.column_stack([-g, g]))}
        for g in guesses
    ]


def coverage(task: str, n_rows: int, spell: int, n_draws: int) -> dict[str, float]:
    table = {"x": [0, 1], "y": [0, 1]}
    encoder = record(table, *roles_for(table, None, task=task), regresses=True, tell=len).encoder

    def scored(length: int, seed: int) -> tuple[Scorer, list[Columns], dict[str, float]]:
        y, answers = draw(task, length, spell, seed)
        baselines = {"cold": np.zeros(length, bool), "no_change": 0 * y, "majority": 0 * y}
        positive = None if encoder.regression else 1
        scorer = Scorer(encoder, y, np.ones(length, bool), baselines, positive=positive)
        first, second = map(scorer.figures, answers)
        return scorer, answers, {name: second[name] - first[name] for name in METRICS[task]}

    truth, hits = scored(200 * n_rows, 0)[2], dict.fromkeys(METRICS[task], 0)
    for seed in range(1, n_draws + 1):
        scorer, answers, leads = scored(n_rows, seed)
        first, second = map(scorer.jackknife, answers)
        for name in hits:
            hits[name] += abs(leads[name] - truth[name]) <= margin(second[name] - first[name])
    return {name: count / n_draws for name, count in hits.items()}


def lines(n_draws: int) -> Iterator[list[str]]:
    for case in CASES:
        shares = (share for task in METRICS for share in coverage(task, *case, n_draws).values())
        yield [*(f"{size:,}" for size in case), *(f"{share:.0%}" for share in shares)]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--draws", type=int, default=300)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    print_table(HEADER, lines(given.draws), stored_as("coverage", given.store))
