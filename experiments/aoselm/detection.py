"""The drift detector, with its defaults and no drift point given."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jbels
from experiments.common import print_table
from jbels.data.generators import sea, stagger

CONFIG = jbels.AOSELM(detect_drift=True)
STREAMS: list[tuple[str, Callable, tuple[int, ...], int, int]] = [
    # The name, generator, concepts, rows of each, and the rows within which to commit.
    ("SEA", sea, (0, 1, 2, 3), 20_000, 2000),
    ("SEA", sea, (0, 1, 2, 1, 0), 20_000, 2000),
    ("SEA", sea, (1, 3, 1, 2, 3), 20_000, 2000),
    ("STAGGER", stagger, (0, 1, 2, 0, 1, 2), 4400, 300),
]


def judge(report: jbels.Report, concepts: tuple[int, ...], length: int) -> tuple[list, list, int]:
    """Return each drift's delay, whether each chose the right block, and the surplus commits."""
    delays, right, block_of, taken = [], [], {concepts[0]: 0}, {0}
    for turn, concept in enumerate(concepts[1:], start=1):
        commits = np.flatnonzero(report.drifts // length == turn)
        if len(commits) == 0:
            delays.append(np.inf)
            right.append(False)
            continue
        block = report.concepts[commits[0]]
        delays.append(report.drifts[commits[0]] + 1 - turn * length)
        right.append(block == block_of[concept] if concept in block_of else block not in taken)
        block_of.setdefault(concept, block)
        taken.add(block)
    return delays, right, len(report.drifts) - int(np.isfinite(delays).sum())


def with_drift(
    seeds: range, name: str, generate: Callable, concepts: Any, length: int, limit: int
) -> list:
    delays: list[float] = []
    right: list[bool] = []
    surplus = 0
    for seed in seeds:
        stream = generate(jax.random.key(seed), length * len(concepts), concepts)
        found = judge(jbels.evaluate(CONFIG, *stream, seed=seed), concepts, length)
        delays, right, surplus = delays + found[0], right + found[1], surplus + found[2]
    return [
        f"{name} {''.join(map(str, concepts))}",
        f"{np.sum(np.less_equal(delays, limit))} of {len(delays)} within {limit:,}",
        f"{np.median(delays):,.0f}",
        f"{max(delays):,.0f}",
        f"{sum(right)} of {len(right)}",
        surplus,
    ]


def without_drift(seeds: range, n_rows: int) -> list:
    reports = [
        jbels.evaluate(CONFIG, *sea(jax.random.key(seed), n_rows, (seed % 4,)), seed=seed)
        for seed in seeds
    ]
    commits = [len(report.drifts) for report in reports]
    return [
        f"{n_rows:,}",
        sum(len(report.warnings) for report in reports),
        sum(commits),
        max(commits),
    ]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seeds", type=int, default=10)
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--calm-rows", type=int, default=10**6)
    given = options.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    print_table(
        ["Stream", "Commits", "Median delay", "Longest", "Right block", "Surplus commits"],
        (with_drift(seeds, *stream) for stream in STREAMS),
    )
    print_table(
        ["Rows without drift, each seed", "Warnings", "Commits", "Most in one seed"],
        [without_drift(seeds, given.calm_rows)],
    )
