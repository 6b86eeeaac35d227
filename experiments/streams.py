"""The 19 streams of the BELS paper that we have. Its twentieth is Poker."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jbels
from experiments import held_out
from experiments.common import load, locate
from jbels.data import named

# Each name with its number of rows.
PUBLIC = {
    "electricity": 45_312,
    "email": 1_500,
    "phishing": 11_055,
    "spam": 6_213,
    "usenet": 1_500,
    "weather": 18_159,
    "covertype": 581_012,
    "airlines": 539_383,
    "interchanging_rbf": 200_000,
    "mg_2c_2d": 200_000,
    "moving_squares": 200_000,
    "rotating_hyperplane": 200_000,
}
GENERATED = {
    "sea-abrupt-01210": 100_000,
    "sea-abrupt-13123": 100_000,
    "sea-incremental-01210": 100_000,
    "sea-incremental-13123": 100_000,
    "waveform": 100_000,
    "waveform-noisy": 100_000,
    "led-drift": 100_000,
}
# KalmanBELS's settings were chosen on the first 20,000 rows of the public streams, and on streams
# from the same generators as these.
PAPER = PUBLIC | GENERATED
LENGTHS = PAPER | held_out.LENGTHS
CODES = {
    "airlines": ["Airline", "Flight", "AirportFrom", "AirportTo", "DayOfWeek"],
    **held_out.CODES,
}


def source(data: Path, name: str, seed: int = 0) -> Any:
    """Return what `jbels.compare` takes. The seed chooses the rows of a generated stream."""
    if name in held_out.LENGTHS:
        return held_out.frame(name, seed)
    return jbels.data.read(name, seed=seed) if name in GENERATED else locate(data, name)


def arrays(data: Path, name: str, seed: int, rows: int) -> tuple[NDArray, NDArray]:
    """Return the first rows with every column as a number."""
    if name in held_out.LENGTHS:
        table = held_out.frame(name, seed)[:rows]
        return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    xs, ys = named.generate(name, seed) if name in GENERATED else load(data, name)
    return np.asarray(xs[:rows]), np.asarray(ys[:rows])
