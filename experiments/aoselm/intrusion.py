"""Hybrid drift on the 10% sample of KDD Cup 1999: new services and new attacks (Table 9).

The first concept has the first 10 classes and 37 services of the file, and the second has all.
As in the paper, classes are resampled to equal shares. Each concept has a tenth of the paper's
rows. Unlike the paper's, the test set is held out: half of each class, up to 1,000 rows.
"""

from pathlib import Path

import numpy as np
import pyarrow.csv

import jbels
from experiments.aoselm import training
from experiments.aoselm.training import Examples, learn, start, test
from experiments.common import locate

OLD_CLASSES, OLD_SERVICES = 10, 37
PAPER = {
    "OS-ELM on C1": 50.87,
    "OS-ELM on C2": 94.58,
    "AOS-ELM1 after the drift": 92.18,
    "AOS-ELM2 after the drift": 94.64,
    "AOS-ELM1 after all of C2": 93.45,
    "AOS-ELM2 after all of C2": 94.57,
}


def packets(folder: Path) -> tuple[Examples, int]:
    """Return the rows, with the services last and in order of appearance, and C1's width."""
    table = pyarrow.csv.read_csv(locate(folder, "kddcup99_10pct"))
    text = "protocol_type", "flag", "service", "class"
    codes = [table[name].combine_chunks().dictionary_encode().indices.to_numpy() for name in text]
    numbers = np.column_stack([column.to_numpy() for column in table.drop_columns(text).columns])
    hot = [np.eye(code.max() + 1, dtype=np.float32)[code] for code in codes[:-1]]
    x = np.hstack([numbers.astype(np.float32), *hot])
    return Examples(x, codes[-1]), x.shape[1] - hot[-1].shape[1] + OLD_SERVICES


def balanced(examples: Examples, n_rows: int, rng: np.random.Generator) -> Examples:
    share = 1 / np.bincount(examples.y)[examples.y]
    return examples.rows(rng.choice(len(share), n_rows, p=share / share.sum()))


def trial(data: Examples, width: int, seed: int, shrink: int) -> dict[str, tuple[float, float]]:
    rng, n_rows, n_classes = np.random.default_rng(seed), 92_000 // shrink, data.y.max() + 1
    held = np.zeros(len(data.y), bool)
    for label in range(n_classes):
        rows = rng.permutation(np.flatnonzero(data.y == label))
        held[rows[: min(len(rows) // 2, 1000)]] = True
    old = (data.y < OLD_CLASSES) & ~data.x[:, width:].any(axis=1)
    first = balanced(data.rows(old & ~held), n_rows, rng).columns(np.s_[:width])
    second, final = balanced(data.rows(~held), n_rows, rng), data.rows(held)

    config = jbels.AOSELM(n_hidden=1000 // shrink, initializer="norm")
    narrow, wide = (
        start(config, seed, width, OLD_CLASSES),
        start(config, seed, data.x.shape[1], n_classes),
    )
    results = {
        "OS-ELM on C1": test(learn(narrow, first), final.columns(np.s_[:width])),
        "OS-ELM on C2": test(learn(wide, second), final),
    }
    before = learn(narrow, first.rows(np.s_[: n_rows // 4]))
    for name, added in ("AOS-ELM1", 0), ("AOS-ELM2", 500 // shrink):
        state = jbels.grow(
            before,
            n_features=data.x.shape[1],
            n_classes=n_classes,
            n_hidden=config.n_hidden + added,
        )
        state = learn(state, second.rows(np.s_[n_rows // 4 :]))
        results[f"{name} after the drift"] = test(state, final)
        state = learn(state, second.rows(np.s_[: n_rows // 4]))
        results[f"{name} after all of C2"] = test(state, final)
    return results


if __name__ == "__main__":
    given = training.parser(__doc__).parse_args()
    data, width = packets(given.data)
    trials = [trial(data, width, seed, 20 if given.quick else 1) for seed in range(given.trials)]
    training.print_trials(trials, PAPER)
