"""What the AOS-ELM experiments share: options, training, scores and figures."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import jbels
from experiments import common
from jbels.evaluation.accumulators import ConfusionMatrix

CHUNK = 1000


class Examples(NamedTuple):
    x: NDArray
    y: NDArray

    def rows(self, index: Any) -> "Examples":
        return Examples(self.x[index], self.y[index])

    def columns(self, index: slice) -> "Examples":
        return Examples(self.x[:, index], self.y)

    def shuffled(self, seed: int) -> "Examples":
        return self.rows(np.random.default_rng(seed).permutation(len(self.y)))


def joined(*parts: Examples) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def parser(description: str | None, *parts: str) -> argparse.ArgumentParser:
    options = common.parser(description)
    if parts:
        options.add_argument("part", choices=parts)
    options.add_argument("--trials", type=int, default=3)
    options.add_argument("--figures", type=Path, default=Path("figures"), help="where to draw")
    options.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    return options


def start(config: jbels.AOSELM, seed: int, n_features: int, n_classes: int) -> Any:
    return jbels.init(config, jax.random.key(seed), n_features, n_classes)


def _chunks(examples: Examples, size: int) -> Iterable[jbels.Chunk]:
    for first in range(0, len(examples.y), size):
        part = examples.rows(slice(first, first + size))
        index = np.arange(size) % len(part.y)
        yield jbels.Chunk(x=part.x[index], y=part.y[index], mask=np.arange(size) < len(part.y))


def learn(state: Any, examples: Examples, size: int = CHUNK) -> Any:
    for chunk in _chunks(examples, size):
        state = jax.block_until_ready(jbels.update(state, chunk))
    return state


def test_then_learn(state: Any, examples: Examples, size: int = CHUNK) -> tuple[Any, list[float]]:
    """Also return each chunk's accuracy: the paper's predictive accuracy."""
    accuracies = []
    for chunk in _chunks(examples, size):
        state, output = jbels.step(state, chunk)
        accuracies.append(100 * np.mean(np.equal(output.prediction, chunk.y)[chunk.mask]))
    return state, accuracies


def score(y: NDArray, prediction: Any) -> tuple[float, float]:
    """Return the accuracy and Cohen's kappa, in percent."""
    scores = ConfusionMatrix()
    scores.add(y, np.asarray(prediction))
    return 100 * scores.accuracy, 100 * scores.kappa


def test(state: Any, examples: Examples) -> tuple[float, float]:
    return score(examples.y, jbels.predict(state, examples.x).prediction)


def spread(values: Any) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values):.2f}"


def print_trials(trials: list[dict[str, tuple[float, float]]], paper: dict[str, Any]) -> None:
    """Print each method's accuracy and kappa over the trials, beside the paper's accuracy."""
    common.print_table(
        ["Method", f"Accuracy (trials: {len(trials)})", "Kappa", "Paper's accuracy"],
        (
            [name, *map(spread, np.transpose([trial[name] for trial in trials])), paper[name]]
            for name in paper
        ),
    )


def save(figure: Any, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=110)
    print(f"Drew {folder / name}.png\n")
