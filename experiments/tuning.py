"""Gradient tuning of KalmanBELS without trees, beside a random search that has the same time.

Both see the first 5,000 rows. The log loss is that of the remaining rows. Compiling is not timed.
"""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import jbels
from experiments.common import load, parser, print_table, stored_as
from jbels.learners.registry import learner_of

FIRST, DEFAULT = 5000, jbels.KalmanBELS(trees=False)


def random_search(xs: np.ndarray, ys: np.ndarray, seconds: float) -> tuple[Any, int]:
    """Draw each setting log-uniformly within a factor of 10 of its default."""
    rng, deadline, tried = np.random.default_rng(0), time.perf_counter() + seconds, [DEFAULT]
    losses = [jbels.evaluate(DEFAULT, xs, ys).log_loss]
    while time.perf_counter() < deadline:
        fields: dict[str, Any] = {
            name: 10 ** rng.uniform(-1, 1) for name in learner_of(DEFAULT).tunable
        }
        tried.append(dataclasses.replace(DEFAULT, **fields))
        losses.append(jbels.evaluate(tried[-1], xs, ys).log_loss)
    return tried[np.argmin(losses)], len(tried)


def later_loss(config: Any, xs: np.ndarray, ys: np.ndarray) -> str:
    model = jbels.evaluate(config, xs[:FIRST], ys[:FIRST]).model
    return f"{jbels.evaluate(model, xs[FIRST:], ys[FIRST:]).log_loss:.4f}"


def rows(given: Any) -> Iterator[list[Any]]:
    for name in "electricity", "weather", "phishing", "rotating_hyperplane":
        xs, ys = load(given.data, name)
        untuned = later_loss(DEFAULT, xs, ys)
        jbels.tune(DEFAULT, xs, ys, limit=FIRST, steps=1)
        started = time.perf_counter()
        tuned = jbels.tune(DEFAULT, xs, ys, limit=FIRST)
        seconds = time.perf_counter() - started
        found, n_tried = random_search(xs[:FIRST], ys[:FIRST], seconds)
        yield [
            name,
            untuned,
            later_loss(tuned, xs, ys),
            later_loss(found, xs, ys),
            seconds,
            n_tried,
        ]


if __name__ == "__main__":
    header = ["Stream", "Defaults", "Tuned", "Random search", "Seconds", "Configs tried"]
    options = parser(__doc__)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    print_table(header, rows(given), stored_as("tuning", given.store))
