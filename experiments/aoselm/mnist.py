"""MNIST under virtual, real and hybrid drift, and transfer to USPS (Tables 4 and 5, Figure 7)."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import jbels
from experiments.aoselm import digits, training
from experiments.aoselm.digits import GREY, HOG, OLD_CLASSES, by_concept, recurring
from experiments.aoselm.training import CHUNK, Examples, joined, learn, score, start, test

Results = dict[str, tuple[float, float]]
PAPER: dict[str, dict[str, Any]] = {
    "virtual": {
        "OS-ELM, grey": 95.32,
        "Offline ELM, grey": 95.33,
        "OS-ELM, HOG": 94.64,
        "Offline ELM, HOG": 94.66,
        "OS-ELM, grey and HOG": 96.86,
        "Offline ELM, grey and HOG": 96.85,
        "AOS-ELM": 96.15,
    },
    "real": {
        "Offline ELM, 0-5": 96.00,
        "Offline ELM, 6-9": 94.32,
        "Ensemble, 0-5": 94.58,
        "Ensemble, 6-9": 91.60,
        "AOS-ELM, 0-5": 96.09,
        "AOS-ELM, 6-9": 94.34,
    },
    "hybrid": {
        "Offline ELM, 0-5": 97.49,
        "Offline ELM, 6-9": 95.87,
        "Ensemble, 0-5": 94.48,
        "Ensemble, 6-9": 92.29,
        "AOS-ELM, 0-5": 97.01,
        "AOS-ELM, 6-9": 96.05,
    },
    # The paper's figures for USPS are on letters, which the public set lacks.
    "transfer": {
        "Offline ELM, MNIST": 96.08,
        "Offline ELM, USPS": "",
        "Ensemble, MNIST": 88.17,
        "Ensemble, USPS": "",
        "AOS-ELM, MNIST": 95.91,
        "AOS-ELM, USPS": "",
        "AOS-ELM before the drift, USPS": "",
    },
}


@dataclasses.dataclass(frozen=True)
class Trial:
    config: jbels.AOSELM
    seed: int

    def fresh(self, examples: Examples) -> Any:
        return start(self.config, self.seed, examples.x.shape[1], int(examples.y.max()) + 1)

    def sequential(self, examples: Examples) -> Any:
        return learn(self.fresh(examples), examples)

    def offline(self, examples: Examples) -> Any:
        return learn(self.fresh(examples), examples, size=len(examples.y))

    def drifting(self, before: Examples, after: Examples) -> Any:
        state = jbels.grow(self.sequential(before), n_features=after.x.shape[1], n_classes=10)
        return learn(state, after)

    def ensemble(self, old: Examples, new: Examples) -> list[Any]:
        """Figure 4 for two concepts: a director that has seen every row, and an ELM for each."""
        sides = Examples(joined(old, new).x, np.repeat([0, 1], [len(old.y), len(new.y)]))
        return [self.sequential(rows) for rows in (sides.shuffled(self.seed), old, new)]


def directed(ensemble: list[Any], x: NDArray) -> NDArray:
    side, old, new = (jbels.predict(state, x).prediction for state in ensemble)
    return np.where(side, new, old)


def virtual(trial: Trial, train: Examples, held: Examples) -> Results:
    results = {"AOS-ELM": test(trial.drifting(train.columns(GREY), train), held)}
    few = dataclasses.replace(trial.config, n_hidden=trial.config.n_hidden // 10)
    for name, columns, model in [
        ("grey", GREY, trial),
        ("HOG", HOG, Trial(few, trial.seed)),
        ("grey and HOG", np.s_[:], trial),
    ]:
        for method, fit in ("OS-ELM", model.sequential), ("Offline ELM", model.offline):
            results[f"{method}, {name}"] = test(fit(train.columns(columns)), held.columns(columns))
    return results


def new_classes(trial: Trial, train: Examples, held: Examples) -> Results:
    """Real drift if the examples are grey levels alone, and hybrid drift if they have HOG too."""
    before, after = recurring(train, trial.seed)
    assert before.y.max() < OLD_CLASSES
    adaptive = trial.drifting(before.columns(GREY), after)
    tests = dict(zip(("0-5", "6-9"), by_concept(held), strict=True))
    return compare(adaptive, trial.offline(train), trial.ensemble(*by_concept(train)), tests)


def transfer(
    trial: Trial, train: Examples, held: Examples, usps: tuple[Examples, Examples]
) -> Results:
    source = trial.sequential(train)
    offline, ensemble = trial.offline(joined(train, usps[0])), trial.ensemble(train, usps[0])
    results = compare(learn(source, usps[0]), offline, ensemble, {"MNIST": held, "USPS": usps[1]})
    return {**results, "AOS-ELM before the drift, USPS": test(source, usps[1])}


def compare(
    adaptive: Any, offline: Any, ensemble: list[Any], tests: dict[str, Examples]
) -> Results:
    results = {}
    for name, held in tests.items():
        results[f"AOS-ELM, {name}"] = test(adaptive, held)
        results[f"Offline ELM, {name}"] = test(offline, held)
        results[f"Ensemble, {name}"] = score(held.y, directed(ensemble, held.x))
    return results


def draw_transfer(trial: Trial, train: Examples, usps: Examples, folder: Path) -> None:
    """Figure 7. The ensemble's expert for USPS starts from nothing; its director is perfect."""
    state, shared = training.test_then_learn(trial.fresh(train), train)
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, state_at_drift, style in [
        ("AOS-ELM", state, "-k"),
        ("Ensemble", trial.fresh(usps), "--C0"),
    ]:
        curve = shared + training.test_then_learn(state_at_drift, usps)[1]
        axes.plot(CHUNK * np.arange(2, len(curve) + 1), curve[1:], style, label=name)
    axes.axvline(len(train.y), color="grey", linewidth=0.8, label="USPS begins")
    axes.set(xlabel="Rows", ylabel="Predictive accuracy (%)", title="MNIST, then USPS")
    axes.legend(loc="lower left")
    training.save(figure, folder, "figure-7")


if __name__ == "__main__":
    given = training.parser(__doc__, *PAPER).parse_args()
    config = jbels.AOSELM(n_hidden=50 if given.quick else 2000)
    trials = [Trial(config, seed) for seed in range(given.trials)]
    train, held = digits.mnist(given.data, given.quick)
    if given.part == "real":
        train, held = train.columns(GREY), held.columns(GREY)
    if given.part == "transfer":
        usps = digits.usps(given.data, given.quick)
        results = [transfer(trial, train, held, usps) for trial in trials]
        draw_transfer(trials[0], train, usps[0], given.figures)
    else:
        run = virtual if given.part == "virtual" else new_classes
        results = [run(trial, train, held) for trial in trials]
    training.print_trials(results, PAPER[given.part])
