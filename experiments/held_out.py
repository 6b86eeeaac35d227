"""Streams that played no part in choosing KalmanBELS's settings. All come with River."""

import itertools
from collections.abc import Iterable

import pandas as pd
from river import datasets
from river.datasets import synth

LENGTHS = {
    "bananas": 5_300,
    "image-segments": 2_310,
    "agrawal": 20_000,
    "sine": 20_000,
    "random-rbf-drift": 20_000,
    "random-tree": 20_000,
}
CODES = {"agrawal": ["elevel", "car", "zipcode"], "random-tree": [f"x_cat_{i}" for i in range(5)]}


def frame(name: str, seed: int) -> pd.DataFrame:
    """Return a stream with its target last. Agrawal and Sine go through their first 4 concepts."""
    concepts: dict[str, list[Iterable]] = {
        "bananas": [datasets.Bananas()],
        "image-segments": [datasets.ImageSegments()],
        "agrawal": [synth.Agrawal(i, seed=4 * seed + i, perturbation=0.05) for i in range(4)],
        "sine": [synth.Sine(i, seed=4 * seed + i) for i in range(4)],
        "random-rbf-drift": [synth.RandomRBFDrift(seed, seed, n_classes=5, change_speed=0.001)],
        "random-tree": [synth.RandomTree(seed, seed, n_num_features=5, n_cat_features=5)],
    }
    each = LENGTHS[name] // len(concepts[name])
    rows = (row for concept in concepts[name] for row in itertools.islice(concept, each))
    table = pd.DataFrame({**x, "target": y} for x, y in rows)
    return table.rename(columns=str)
