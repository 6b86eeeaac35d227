"""BELS's accuracy: the paper's twelve public streams, its ablation, and float32 against float64."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbels
from experiments.common import load, locate, parser, print_table
from experiments.streams import PUBLIC


def streams(data: Path) -> Iterator[list[Any]]:
    """Run the command line, search included, with no option but the model."""
    accuracies = []
    for name, (paper, _) in PUBLIC.items():
        command = [sys.executable, "-m", "jbels", "run", str(locate(data, name)), "--model=bels"]
        report = json.loads(subprocess.check_output([*command, "--json"]))
        chosen = "({n_groups}, {group_size}, {n_enhancement}), {chunk_size}, {scaling}"
        accuracies.append([100 * report["accuracy"], 100 * report["accuracy_after_warmup"], paper])
        yield [name, chosen.format(**report["config"]), *accuracies[-1]]
    yield ["Mean", "", *np.mean(accuracies, axis=0)]


def ablation(data: Path) -> Iterator[list[Any]]:
    """Table IV on electricity, with the settings that the search chooses."""
    xs, ys = load(data, "electricity")
    bels = jbels.select(xs, ys)
    shared = {field.name: getattr(bels, field.name) for field in dataclasses.fields(jbels.BLS)}
    for name, config, paper in [
        ("BLS", jbels.BLS(**shared), 49.94),
        ("BELS-FPs", dataclasses.replace(bels, max_heads=1, max_pool=0), 60.54),
        ("BELS-Ens", dataclasses.replace(bels, max_pool=0), 84.68),
        ("BELS", bels, 87.21),
    ]:
        yield [name, 100 * jbels.evaluate(config, xs, ys).accuracy, paper]


def precision(data: Path) -> Iterator[list[Any]]:
    """The same config and random weights in both precisions."""
    for name in "electricity", "weather", "interchanging_rbf":
        xs, ys = load(data, name)
        config = jbels.select(xs, ys)
        single = 100 * jbels.evaluate(config, xs, ys).accuracy
        with jax.enable_x64(True):
            double = 100 * jbels.evaluate(config, xs, ys).accuracy
        yield [name, single, double, single - double]


TABLES = {
    "streams": (streams, ["Stream", "Size, chunk, scaling", "All rows", "After warm-up", "Paper"]),
    "ablation": (ablation, ["Learner", "Accuracy", "Paper"]),
    "precision": (precision, ["Stream", "Float32", "Float64", "Difference"]),
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", choices=TABLES)
    given = options.parse_args()
    rows, header = TABLES[given.table]
    print_table(header, rows(given.data))
