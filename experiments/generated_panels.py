"""Panels of many series with known laws, on which the defaults for series must hold too."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def as_frame(times: pd.Index, y: NDArray, **columns: NDArray) -> pd.DataFrame:
    """Take arrays by time and series. A NaN in `y` leaves its row out."""
    names = pd.Categorical.from_codes(
        np.tile(np.arange(y.shape[1]), len(y)), [f"s{i}" for i in range(y.shape[1])]
    )
    others = {name: np.broadcast_to(a, y.shape).ravel() for name, a in columns.items()}
    frame = pd.DataFrame({"time": times.repeat(y.shape[1]), "series": names, **others})
    return frame.assign(y=y.ravel()).dropna(subset="y").reset_index(drop=True)


def wandering(rng: np.random.Generator, shape: tuple[int, int], keeps: float) -> NDArray:
    """Return autoregressive noise whose steps have a deviation of 1."""
    noise = rng.normal(size=shape)
    for step in range(1, len(noise)):
        noise[step] += keeps * noise[step - 1]
    return noise


def shops(n_series: int = 60, n_steps: int = 400, seed: int = 0) -> pd.DataFrame:
    """Daily counts of all sizes, each with its own week and a wandering level."""
    rng, shape = np.random.default_rng(seed), (n_steps, n_series)
    week = 0.3 * rng.normal(size=(7, 1)) + 0.15 * rng.normal(size=(7, n_series))
    log_mean = rng.normal(2.5, 1.5, n_series) + week[np.arange(n_steps) % 7]
    mean = np.exp(log_mean + 0.06 * wandering(rng, shape, 0.97))
    return as_frame(pd.date_range("2023-01-02", periods=n_steps), rng.poisson(mean))


def promoted(n_series: int = 60, n_steps: int = 400, seed: int = 0) -> pd.DataFrame:
    """Daily counts with a price and a promotion. Series start and end, and miss some days."""
    rng, shape, day = np.random.default_rng(seed), (n_steps, n_series), np.arange(n_steps)[:, None]
    kind, promotion = rng.integers(3, size=n_series), (rng.random(shape) < 0.1).astype(int)
    cut = rng.choice([1, 0.9, 0.7], (n_steps // 7 + 1, n_series), p=[0.6, 0.2, 0.2])[day[:, 0] // 7]
    weekend = np.where(day % 7 > 4, np.array([0.5, 1, 1.8])[kind], 1)
    mean = rng.lognormal(3, 1, n_series) * weekend * (1 + promotion) * cut**-2.0
    first = rng.integers(-n_steps, n_steps * 3 // 4, n_series)
    last = first.clip(0) + rng.integers(n_steps // 4, 3 * n_steps, n_series)
    is_open = (day >= first) & (day < last) & (rng.random(shape) > 0.05)
    return as_frame(
        pd.date_range("2023-01-02", periods=n_steps),
        np.where(is_open, rng.poisson(mean), np.nan),
        kind=np.array(["office", "town", "mall"])[kind],
        price=(rng.lognormal(2, 1, n_series) * cut).round(2),
        promotion=promotion,
    )


def hourly(n_series: int = 8, n_steps: int = 24 * 120, seed: int = 0) -> pd.DataFrame:
    """Loads with a day, a week, and weather that all series share."""
    rng, hour = np.random.default_rng(seed), np.arange(n_steps)[:, None]
    day = np.sin(2 * np.pi * (hour / 24 + rng.random(n_series) / 3))
    weather = wandering(rng, (n_steps, 1), 0.98) + wandering(rng, (n_steps, n_series), 0.9)
    load = np.exp(0.5 * day - 0.3 * (hour // 24 % 7 > 4) + 0.02 * weather)
    times = pd.date_range("2024-01-01", periods=n_steps, freq="h")
    return as_frame(times, load * rng.lognormal(4, 2, n_series))


def yearly(n_series: int, n_steps: int, frequency: str, period: float, seed: int) -> pd.DataFrame:
    rng, step = np.random.default_rng(seed), np.arange(n_steps)[:, None] / period
    season = rng.uniform(0, 0.4, n_series) * np.sin(2 * np.pi * (step + rng.random(n_series)))
    log_y = season + 0.3 * (step % 1 > 0.9) + rng.normal(0.03, 0.05, n_series) * step
    log_y += 0.01 * wandering(rng, log_y.shape, 1) + 0.05 * rng.normal(size=log_y.shape)
    times = pd.date_range("2010-01-01", periods=n_steps, freq=frequency)
    return as_frame(times, np.exp(log_y) * rng.lognormal(6, 2, n_series))


def weekly(n_series: int = 60, n_steps: int = 260, seed: int = 0) -> pd.DataFrame:
    """Each series has its own trend and season, and all peak at the year's end."""
    return yearly(n_series, n_steps, "W-MON", 52.18, seed)


def monthly(n_series: int = 100, n_steps: int = 96, seed: int = 0) -> pd.DataFrame:
    return yearly(n_series, n_steps, "MS", 12, seed)


def signed(n_series: int = 40, n_steps: int = 400, seed: int = 0) -> pd.DataFrame:
    """Random walks and quicker swings, about 0 or far from it, in units of all sizes."""
    rng, shape = np.random.default_rng(seed), (n_steps, n_series)
    y = np.where(np.arange(n_series) % 2, wandering(rng, shape, 1), wandering(rng, shape, 0.8))
    y = (y + rng.choice([0, -20, 3000], n_series)) * 10.0 ** rng.integers(-3, 4, n_series)
    return as_frame(pd.date_range("2023-01-02", periods=n_steps), y)


def rare(n_series: int = 100, n_steps: int = 300, seed: int = 0) -> pd.DataFrame:
    """Spare parts: most days sell none, and the others a few."""
    rng, shape = np.random.default_rng(seed), (n_steps, n_series)
    sold = (rng.random(shape) < rng.beta(1, 6, n_series)) * rng.geometric(0.3, shape)
    return as_frame(pd.date_range("2023-01-02", periods=n_steps), sold)


# Each with its horizon.
PANELS = {shops: 14, promoted: 14, rare: 14, signed: 7, hourly: 24, weekly: 8, monthly: 6}
