"""Sinc, sine and Gaussian in turn, each recovered after all three (Section 4, Figures 8 to 10)."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jbels
from experiments.aoselm import training
from experiments.aoselm.training import Examples, learn
from experiments.common import print_table

# The paper gives no range. This one is usual for sinc, which then has three swings on each side.
REACH = 10.0
CONCEPTS: dict[str, Callable] = {
    "Sinc": lambda x: np.sinc(x / np.pi),
    "Sine": np.sin,
    "Gaussian": lambda x: np.exp(-(x**2) / 2),
}


def trained(seed: int, n_rows: int) -> Any:
    rng = np.random.default_rng(seed)
    state = jbels.init(jbels.AOSELM(n_hidden=100), jax.random.key(seed), 1, n_targets=1)
    for i, function in enumerate(CONCEPTS.values()):
        x = rng.uniform(-REACH, REACH, (n_rows, 1))
        state = learn(jbels.aoselm.start_concept(state) if i else state, Examples(x, function(x)))
    return state


if __name__ == "__main__":
    given = training.parser(__doc__).parse_args()
    states = [trained(seed, 2000 if given.quick else 50_000) for seed in range(given.trials)]
    x = np.linspace(-REACH, REACH, 5000)[:, None]
    figure, rows = Figure(figsize=(9, 3), layout="constrained"), []
    for i, (axes, (name, function)) in enumerate(
        zip(figure.subplots(1, 3), CONCEPTS.items(), strict=True)
    ):
        fits = np.array([jbels.aoselm.predict(state, x, concept=i).prediction for state in states])
        r2 = 1 - np.mean((fits - function(x)) ** 2, axis=(1, 2)) / np.var(function(x))
        rows.append([name, f"{r2.mean():.4f}", f"{r2.min():.4f}"])
        axes.plot(x, function(x), color="lightgrey", linewidth=4, label="True")
        axes.plot(x, fits[0], "--k", linewidth=1, label="AOS-ELM")
        axes.set(title=name, xlabel="x")
    axes.legend()
    print_table(["Concept", f"R² (trials: {given.trials})", "Least"], rows)
    training.save(figure, given.figures, "figures-8-to-10")
