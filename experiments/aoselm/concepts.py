"""Sudden drifts on SEA and STAGGER, with the drift points given (Table 3, Figures 5 and 6)."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jbels
from experiments.aoselm import training
from experiments.aoselm.training import Examples, learn, score, spread, start, test_then_learn
from experiments.common import print_table
from jbels.data.generators import sea, stagger

# Whether a method adds nodes at a drift, and whether it starts a block of outputs.
METHODS = {
    "OS-ELM": (False, False),
    "CEOS-ELM": (True, False),
    "AOS-ELM1": (False, True),
    "AOS-ELM2": (True, True),
}
FOLDS = 5
# The paper's figures for NORM and then ROS.
PAPER = {
    "SEA": {
        "OS-ELM": ("89.48, 86.47, 83.41, 85.32", "89.51, 86.43, 83.49, 85.31"),
        "CEOS-ELM": ("82.40, 89.33, 75.80, 90.30", "84.54, 89.96, 77.97, 90.26"),
        "AOS-ELM1": ("89.84, 90.03, 89.67, 90.33", "89.76, 90.02, 89.76, 90.34"),
        "AOS-ELM2": ("50.58, 50.71, 48.50, 90.34", "65.78, 65.67, 64.09, 90.14"),
    },
    "STAGGER": {
        "OS-ELM": ("51.89, 81.61, 67.18", "49.77, 84.16, 66.93"),
        "CEOS-ELM": ("21.98, 53.66, 97.84", "23.23, 52.11, 99.27"),
        "AOS-ELM1": ("97.64, 100, 100", "100, 100, 100"),
        "AOS-ELM2": ("59.66, 70.91, 100", "56.20, 69.41, 100"),
    },
}


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    generate: Callable
    n_concepts: int
    n_rows: int
    n_hidden: int
    added: int
    chunk: int

    @functools.cached_property
    def concepts(self) -> list[Examples]:
        draws = (
            self.generate(jax.random.key(i), self.n_rows, (i,)) for i in range(self.n_concepts)
        )
        return [Examples(*map(np.asarray, draw)) for draw in draws]

    def fresh(self, initializer: str, seed: int) -> Any:
        config = jbels.AOSELM(n_hidden=self.n_hidden, initializer=initializer)
        return start(config, seed, self.concepts[0].x.shape[1], 2)

    def at_drift(self, state: Any, method: str) -> Any:
        adds_nodes, marginalises = METHODS[method]
        if adds_nodes:
            state = jbels.grow(state, n_hidden=state.config.n_hidden + self.added)
        return jbels.aoselm.start_concept(state) if marginalises else state


def fold_accuracies(problem: Problem, method: str, initializer: str, fold: int) -> list[float]:
    held = np.arange(problem.n_rows) % FOLDS == fold
    state = problem.fresh(initializer, fold)
    for i, examples in enumerate(problem.concepts):
        state = problem.at_drift(state, method) if i else state
        state = learn(state, examples.rows(~held), problem.chunk)
    accuracies = []
    for i, (x, y) in enumerate(problem.concepts):
        output = jbels.aoselm.predict(state, x[held], concept=i if METHODS[method][1] else 0)
        accuracies.append(score(y[held], output.prediction)[0])
    return accuracies


def table(problem: Problem, n_folds: int) -> Iterator[list[Any]]:
    for method, figures in PAPER[problem.name].items():
        for initializer, paper in zip(("norm", "ros"), figures, strict=True):
            folds = [fold_accuracies(problem, method, initializer, i) for i in range(n_folds)]
            yield [method, initializer.upper(), *map(spread, np.transpose(folds)), paper]


def draw_methods(problem: Problem, folder: Path) -> None:
    """Figure 5."""
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, style in zip(METHODS, ("-C0", ":C0", "-k", ":k"), strict=True):
        state, curve = problem.fresh("ros", 0), []
        for i, examples in enumerate(problem.concepts):
            state = problem.at_drift(state, method) if i else state
            state, accuracies = test_then_learn(state, examples, problem.chunk)
            curve += accuracies
        axes.plot(problem.chunk * np.arange(2, len(curve) + 1), curve[1:], style, label=method)
    axes.set(xlabel="Rows", ylabel="Predictive accuracy (%)", title=problem.name)
    figure.legend(loc="outside right upper")
    training.save(figure, folder, f"figure-5-{problem.name.lower()}")


def draw_blocks(problem: Problem, folder: Path) -> None:
    """Figure 6: each block's accuracy on the next chunk, and where the detector commits."""
    state, curves = problem.fresh("ros", 0), []
    for i, examples in enumerate(problem.concepts):
        state = problem.at_drift(state, "AOS-ELM1") if i else state
        for first in range(0, problem.n_rows, problem.chunk):
            x, y = rows = examples.rows(np.s_[first : first + problem.chunk])
            curves.append(np.full(problem.n_concepts, np.nan))
            for j in range(i + (first > 0)):
                curves[-1][j] = score(y, jbels.aoselm.predict(state, x, concept=j).prediction)[0]
            state = learn(state, rows, problem.chunk)
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    names = [f"Block {i}" for i in range(problem.n_concepts)]
    axes.plot(problem.chunk * np.arange(1, len(curves) + 1), np.array(curves), label=names)
    report = jbels.evaluate(jbels.AOSELM(detect_drift=True), *training.joined(*problem.concepts))
    for i, row in enumerate(report.drifts):
        axes.axvline(row, color="grey", linewidth=0.8, label=None if i else "Detector\ncommits")
    axes.set(xlabel="Rows", ylabel="Predictive accuracy (%)", title=problem.name)
    figure.legend(loc="outside right upper")
    training.save(figure, folder, "figure-6")


PROBLEMS = {
    "sea": Problem("SEA", functools.partial(sea, integers=True), 4, 20_000, 3000, 500, 1000),
    "stagger": Problem("STAGGER", stagger, 3, 4400, 9, 5, 100),
}

if __name__ == "__main__":
    given = training.parser(__doc__, *PROBLEMS).parse_args()
    problem = PROBLEMS[given.part]
    if given.quick:
        problem = dataclasses.replace(problem, n_rows=2 * problem.chunk, n_hidden=9, added=1)
    header = ["Method", "Weights", *(f"C{i + 1}" for i in range(problem.n_concepts)), "Paper"]
    print_table(header, table(problem, 1 if given.quick else FOLDS))
    draw_methods(problem, given.figures)
    if given.part == "sea":
        draw_blocks(dataclasses.replace(problem, n_hidden=200), given.figures)
