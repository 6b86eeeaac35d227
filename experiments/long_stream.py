"""Check that accuracy, speed and memory hold over a long generated stream in float32.

The stream repeats the same five SEA concepts, with new rows, every 100,000 rows.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np

import jbels
from experiments.common import in_new_process, peak_megabytes, print_table
from jbels.data.generators import sea

PERIOD = 100_000
CONFIGS = {
    "bels": jbels.BELS(n_enhancement=1, chunk_size=50),
    "kalman": jbels.KalmanBELS(),
}


def measure(n_periods: int, config: Any) -> list[Any]:
    xs, ys = np.empty((n_periods, PERIOD, 3), np.float32), np.empty((n_periods, PERIOD), np.int8)
    for i in range(n_periods):
        xs[i], ys[i] = sea(jax.random.key(i), PERIOD)
    started = time.perf_counter()
    report = jbels.evaluate(config, xs.reshape(-1, 3), ys.ravel())
    seconds = time.perf_counter() - started - report.compile_seconds
    own = (xs.nbytes + ys.nbytes + report.predictions.nbytes) / 2**20
    memory = f"{peak_megabytes():.0f}", f"{own:.0f}"
    tenths = (report.predictions == ys.ravel()).reshape(10, -1).mean(axis=1)
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(report.state))
    return [f"{report.rows:,}", seconds, *memory, 100 * tenths[1], 100 * tenths[-1], finite]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=10**7)
    options.add_argument("--model", choices=CONFIGS, default="bels")
    given = options.parse_args()
    print_table(
        ["Rows", "Seconds", "Peak MB", "MB of rows", "Second tenth", "Last tenth", "Finite"],
        (
            in_new_process(measure, max(rows // PERIOD, 1), CONFIGS[given.model])
            for rows in (given.rows // 10, given.rows)
        ),
    )
