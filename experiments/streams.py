"""The streams of the BELS paper, and the figures of its Table V that we compare with."""

from pathlib import Path
from typing import Any, NamedTuple

from experiments.common import locate


class Quoted(NamedTuple):
    """Accuracies in percent: the paper's BELS, and the best of its nine other methods."""

    bels: float
    best_other: float


PUBLIC = {
    "electricity": Quoted(87.21, 86.64),
    "email": Quoted(68.36, 63.04),
    "phishing": Quoted(93.74, 92.43),
    "spam": Quoted(95.30, 94.00),
    "usenet": Quoted(70.29, 67.90),
    "weather": Quoted(77.36, 78.22),
    "covertype": Quoted(87.29, 95.32),
    "airlines": Quoted(61.85, 66.68),
    "interchanging_rbf": Quoted(98.20, 96.92),
    "mg_2c_2d": Quoted(92.94, 92.95),
    "moving_squares": Quoted(89.99, 97.37),
    "rotating_hyperplane": Quoted(90.85, 89.64),
}
GENERATED = {
    "sea-abrupt-01210": Quoted(88.65, 88.37),
    "sea-abrupt-13123": Quoted(88.68, 88.29),
    "sea-incremental-01210": Quoted(78.53, 78.38),
    "sea-incremental-13123": Quoted(78.53, 78.28),
    "waveform": Quoted(84.96, 83.67),
    "waveform-noisy": Quoted(85.77, 83.51),
    "led-drift": Quoted(100.00, 100.00),
}
CODES = {"airlines": ["Airline", "Flight", "AirportFrom", "AirportTo", "DayOfWeek"]}


def source(data: Path, name: str) -> Any:
    return name if name in GENERATED else locate(data, name)
