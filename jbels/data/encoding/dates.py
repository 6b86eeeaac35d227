"""The features that stand for a time, and the lengths and units of time."""

import datetime
import math
import re

import numpy as np
from numpy.typing import NDArray

DAY = 86_400
YEAR = 365.2425 * DAY
EPOCH = datetime.datetime(1970, 1, 1)
UNIX_UNITS = 1.0, 1e3, 1e6, 1e9
HARMONICS = 4
CLOCK_WIDTH, WEEK_WIDTH = 2 * HARMONICS, 7
CALENDAR_WIDTH = WEEK_WIDTH + 2


def clock_features(local: NDArray) -> NDArray:
    """Return the first harmonics of the time of day."""
    angles = 2 * np.pi * (local % DAY / DAY)[:, None] * np.arange(1, HARMONICS + 1)
    return np.hstack([np.sin(angles), np.cos(angles)])


def calendar_features(local: NDArray) -> NDArray:
    """Return the weekday, one-hot from Monday, and the season as a point on a circle."""
    weekday = ((local // DAY + 3) % 7)[:, None]
    angle = 2 * np.pi * (local % YEAR / YEAR)
    flags = np.where(np.isnan(weekday), np.nan, weekday == np.arange(7))
    return np.column_stack([flags, np.sin(angle), np.cos(angle)])


def features_of_one(local: float, clock: bool, calendar: bool) -> list[float]:
    """Return `clock_features` and `calendar_features` for one time, without NumPy."""
    features: list[float] = []
    if clock:
        angles = [math.tau * (local % DAY / DAY) * k for k in range(1, HARMONICS + 1)]
        features += [*map(math.sin, angles), *map(math.cos, angles)]
    if calendar:
        flags, angle = [0.0] * WEEK_WIDTH, math.tau * (local % YEAR / YEAR)
        flags[int(local // DAY + 3) % 7] = 1.0
        features += [*flags, math.sin(angle), math.cos(angle)]
    return features


def read_duration(text: str) -> float | None:
    """Return the seconds in a text such as "3d" or "1h30m", or `None` if it is no duration."""
    units = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
    part = r"([0-9]+(?:\.[0-9]+)?) ?(ms|min|[smhdw]) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        return None
    return sum(float(count) * units[unit] for count, unit in re.findall(part, text))


def units_per_second(times: NDArray) -> float:
    """Tell Unix time in milli-, micro- or nanoseconds by its size. Other numbers are seconds."""
    for units in UNIX_UNITS[1:]:
        if np.mean(_are_unix_seconds(times / units)) > 0.5:
            return units
    return 1.0


def is_unix_time(seconds: NDArray) -> bool:
    """Tell whether nearly all have the size of Unix time. A counter from 0 soon passes it."""
    known = seconds[np.isfinite(seconds)]
    return bool(len(known)) and np.mean(_are_unix_seconds(known)).item() > 0.95


def in_unit(times: NDArray, per_second: float) -> NDArray:
    """Convert those Unix times whose size shows that they are in another unit."""
    for units in UNIX_UNITS:
        if units != per_second and (others := _are_unix_seconds(times / units)).any():
            times = np.where(others, times / units * per_second, times)
    return times


def _are_unix_seconds(times: NDArray) -> NDArray:
    return (times > 15 * YEAR) & (times < 130 * YEAR)
