"""BELS in float32 against float64, with the same config and random weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

import jbels
from experiments.common import load, parser, print_table


def precision(data: Path) -> Iterator[list[Any]]:
    for name in "electricity", "weather", "interchanging_rbf":
        xs, ys = load(data, name)
        config = jbels.select(xs, ys)
        single = 100 * jbels.evaluate(config, xs, ys).accuracy
        with jax.enable_x64(True):
            double = 100 * jbels.evaluate(config, xs, ys).accuracy
        yield [name, single, double, single - double]


if __name__ == "__main__":
    header = ["Stream", "Float32", "Float64", "Difference"]
    print_table(header, precision(parser(__doc__).parse_args().data))
