"""BELS in float32 against float64, with the same config and random weights."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import jbels
from experiments.common import load, parser, print_table, stored_as

STREAMS = "electricity", "weather", "interchanging_rbf"
MATRICES = "t1", "t2", "gram", "cross", "weights"
MATRIX_ROWS, RIDGES = 5000, (2**-30, 0.01)


def accuracies(data: Path) -> Iterator[list[Any]]:
    for name in STREAMS:
        xs, ys = load(data, name)
        config = jbels.select(xs, ys, rule="paper")
        single = 100 * jbels.evaluate(config, xs, ys).accuracy
        with jax.enable_x64(True):
            double = 100 * jbels.evaluate(config, xs, ys).accuracy
        yield [name, single, double, single - double]


def by_age(config: jbels.BELS, xs: NDArray, ys: NDArray) -> dict[str, NDArray]:
    """Return the matrices, with the trained heads from the youngest to the oldest."""
    state = jbels.evaluate(config, xs, ys).state
    ages = np.asarray(state.age)
    order = np.argsort(ages)[np.sort(ages) > 0]
    found = {name: np.asarray(getattr(state, name), float) for name in MATRICES}
    return {name: own if name in ("t1", "t2") else own[order] for name, own in found.items()}


def matrices(data: Path) -> Iterator[list[Any]]:
    """Yield each matrix's relative error, in Frobenius's norm, for the worst group or head."""

    # Rounding would otherwise change which heads there are.
    @jbels.extend.record
    class KeepAll(jbels.bels.Pruning):
        def remove(self, ensemble: jbels.bels.Review) -> Any:
            return False

    streams = {name: load(data, name) for name in (STREAMS[0], STREAMS[2])}
    for name, ridge in itertools.product(streams, RIDGES):
        config = jbels.BELS(
            chunk_size=50, max_heads=101, max_pool=0, ridge=ridge, pruning=KeepAll()
        )
        rows = [column[:MATRIX_ROWS] for column in streams[name]]
        single = by_age(config, *rows)
        with jax.enable_x64(True):
            double = by_age(config, *rows)
        errors = (_norms(single[own] - double[own]) / _norms(double[own]) for own in MATRICES)
        yield [name, f"{ridge:.2g}", *(f"{own.max():.0e}" for own in errors)]


def _norms(stack: NDArray) -> NDArray:
    return np.linalg.norm(stack, axis=(1, 2))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", nargs="?", choices=["accuracy", "matrices"], default="accuracy")
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    store = stored_as(f"precision-{given.part}", given.store)
    if given.part == "accuracy":
        print_table(["Stream", "Float32", "Float64", "Difference"], accuracies(given.data), store)
    else:
        header = ["Stream", "Ridge", *(f"`{name}`" for name in MATRICES)]
        print_table(header, matrices(given.data), store)
