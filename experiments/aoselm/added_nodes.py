"""Hidden nodes added at a drift on MNIST: accuracy, under-fitting and forgetting (Tables 6-8)."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np

import jbels
from experiments.aoselm import digits, training
from experiments.aoselm.digits import GREY, by_concept, recurring
from experiments.aoselm.training import Examples, learn, spread, start, test
from experiments.common import print_table, stored_as

ADDED = (0, 500, 1000, 2000)
TABLE_6 = {
    ("VD", 2000): (95.92, 96.37, 96.83, 96.89),
    ("VD", 666): (93.10, 95.18, 96.18, 95.60),
    ("VD", 713): (93.30, 95.31, 96.28, 96.09),
    ("RD", 2000): (94.71, 94.93, 95.39, 95.42),
    ("RD", 630): (91.30, 91.67, 93.61, 94.04),
    ("RD", 713): (91.71, 92.70, 93.82, 94.23),
}
# The drift, nodes, added nodes, chunk and c; the ranks before and after; the share of failures.
TABLE_7 = {
    ("RD", 630, 500, 1000, 10): "630, 1130, 0%",
    ("RD", 630, 500, 500, 10): "1130, 1122, 7%",
    ("RD", 630, 500, 100, 10): "1130, 614, 5%",
    ("RD", 630, 500, 10, 10): "640, 640, 0%",
    ("RD", 630, 100, 1000, 10): "630, 730, 0%",
    ("RD", 630, 100, 500, 10): "730, 730, 0%",
    ("RD", 630, 100, 100, 10): "730, 730, 0%",
    ("RD", 630, 100, 10, 10): "640, 640, 0%",
    ("RD", 2000, 1000, 100, 5): "2000, 1868, 3%",
    ("RD", 2000, 1000, 100, 1): "2000, 1947, 16%",
    ("RD", 2000, 1000, 100, 0.5): "2000, 1946, 17%",
    ("RD", 2000, 1000, 100, 0.05): "2000, 2100, 0%",
    ("VD", 666, 500, 500, 5): "666, 1166, 0%",
    ("VD", 666, 500, 100, 5): "666, 1166, 0%",
    ("VD", 666, 100, 500, 5): "666, 766, 0%",
    ("VD", 666, 100, 100, 5): "666, 766, 0%",
    ("VD", 666, 50, 500, 5): "666, 716, 0%",
    ("VD", 666, 50, 100, 5): "666, 716, 0%",
}
# The default, and the least that a config takes, which is lost in the rounding of `K`.
RIDGES = 0.1, 1e-20
TABLE_8 = {
    ("Split", 0): (96.42, 93.68),
    ("Split", 500): (17.59, 97.08),
    ("Split", 1000): (8.65, 97.64),
    ("Shuffled", 0): (96.09, 94.34),
    ("Shuffled", 500): (96.53, 94.29),
    ("Shuffled", 1000): (96.74, 94.78),
}


class Experiment:
    def __init__(self, train: Examples, held: Examples, trials: int, shrink: int) -> None:
        self.train, self.held, self.seeds, self.shrink = train, held, range(trials), shrink

    def phases(self, drift: str, seed: int) -> tuple[Examples, Examples, Examples]:
        """Return the rows before the drift, those after it, and the test set."""
        grey, held = self.train.columns(GREY), self.held.columns(GREY)
        if drift == "VD":
            return grey, self.train, self.held
        before, after = by_concept(grey) if drift == "Split" else recurring(grey, seed)
        return before, after, held

    def trained(self, before: Examples, n_hidden: int, seed: int, **fields: Any) -> Any:
        config = jbels.AOSELM(n_hidden=n_hidden // self.shrink, **fields)
        return learn(start(config, seed, 784, int(before.y.max()) + 1), before)

    def grown(self, state: Any, after: Examples, added: int) -> Any:
        n_hidden = state.config.n_hidden + added // self.shrink
        return jbels.grow(state, n_features=after.x.shape[1], n_classes=10, n_hidden=n_hidden)

    def accuracy(self) -> Iterator[list[Any]]:
        """Table 6, with one trial as in the paper."""
        for (drift, n_hidden), paper in TABLE_6.items():
            before, after, held = self.phases(drift, 0)
            state = self.trained(before, n_hidden, 0)
            kappas = [test(learn(self.grown(state, after, n), after), held)[1] for n in ADDED]
            yield [drift, n_hidden, *map("{:.2f} ({:.2f})".format, kappas, paper)]

    def rank(self) -> Iterator[list[Any]]:
        """Table 7, with the default ridge and with none. It shows the means over the trials."""
        for (drift, n_hidden, c), cases in itertools.groupby(TABLE_7, itemgetter(0, 1, 4)):
            starts = []
            for seed in self.seeds:
                before, after, _ = self.phases(drift, seed)
                # In [-1, 1] MNIST's rows have a deviation of about 14.5 along a normal vector.
                state = self.trained(
                    before.rows(np.s_[:5000]), n_hidden, seed, weight_scale=14.5 / c
                )
                starts.append((state, after.rows(np.arange(min(len(after.y), 2000)))))
            for case in cases:
                trials = [self.signals(*start, *case[2:4]) for start in starts]
                cells = [
                    text
                    for *ranks, warned, accuracy in np.mean(trials, axis=0)
                    for text in ("{:.0f}, {:.0f}".format(*ranks), f"{warned:.0%}", accuracy)
                ]
                yield [*case[:4], f"{c:g}", *cells, TABLE_7[case]]

    def signals(self, state: Any, after: Examples, added: int, size: int) -> list[list[float]]:
        """For each ridge: the two ranks, whether it warned, and the next 1,000 rows' accuracy."""
        grown = learn(self.grown(state, after, added), after.rows(np.s_[:size]), size)
        figures = []
        for ridge in RIDGES:
            # The sums do not depend on the ridge.
            old, new = (with_ridge(own, ridge) for own in (state, grown))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                ranks = jbels.aoselm.compare_ranks(old, new)
            accuracy = test(new, after.rows(np.s_[size : size + 1000]))[0]
            figures.append([*ranks, len(caught), accuracy])
        return figures

    def forgetting(self) -> Iterator[list[Any]]:
        """Table 8."""
        for (order, added), paper in TABLE_8.items():
            trials = []
            for seed in self.seeds:
                before, after, held = self.phases(order, seed)
                state = learn(self.grown(self.trained(before, 2000, seed), after, added), after)
                trials.append([test(state, concept)[0] for concept in by_concept(held)])
            yield [order, added, *map(spread, np.transpose(trials)), "{}, {}".format(*paper)]


def with_ridge(state: Any, ridge: float) -> Any:
    return dataclasses.replace(state, config=dataclasses.replace(state.config, ridge=ridge))


HEADERS = {
    "accuracy": ["Drift", "Nodes", *(f"Kappa with {n} added (paper)" for n in ADDED)],
    "rank": [
        *("Drift", "Nodes", "Added", "Chunk", "c"),
        *("Ranks, ridge 0.1", "Warned", "Accuracy", "Ranks, no ridge", "Warned", "Accuracy"),
        "Paper's ranks and failures",
    ],
    "forgetting": ["Order", "Added", "Digits 0-5", "Digits 6-9", "Paper"],
}

if __name__ == "__main__":
    options = training.parser(__doc__, *HEADERS)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    sets = digits.mnist(given.data, given.quick)
    experiment = Experiment(*sets, given.trials, shrink=50 if given.quick else 1)
    store = stored_as(f"added-nodes-{given.part}", given.store)
    print_table(HEADERS[given.part], getattr(experiment, given.part)(), store)
