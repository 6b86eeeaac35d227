"""The quantiles of forecasts for many series, from the errors of earlier forecasts.

1. A regression gives each forecast a *spread*, its expected absolute error, from its size, how far
   ahead it lies, and its series' age and noise.
2. The errors over their spreads are ranked, apart for young series and by how large the spread is
   beside the forecast. So a quantity that is often 0 gets a long upper tail, and a steady one none.

Each error is that of a forecast as it was issued, and counts only from when its label was known.
"""

import dataclasses
import statistics

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, group_rows, join, take

_LOWER = 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.35
# The probabilities of the quantiles that are kept. Others lie between them.
PROBABILITIES = (*_LOWER, 0.5, *(1 - p for p in _LOWER[::-1]))
NORMAL = np.array([*map(statistics.NormalDist().inv_cdf, PROBABILITIES)])
# The fit reads the last third of the errors, within these bounds: the first were a novice's.
FEW_ERRORS, MAX_ERRORS = 2**10, 2**15
# It is renewed whenever they have grown by a tenth, within these bounds.
MIN_STRIDE, MAX_STRIDE = 32, 4096
# A kind of forecast needs so many errors for quantiles of its own.
MIN_ERRORS = 200
# The kinds: series with fewer labels than these, and then by the spread over the forecast.
AGES, RELATIVE_SPREADS = (4, 14), (0.15, 0.4, 0.7, 1.0, 1.3, 2.0)
N_KINDS = len(AGES) + len(RELATIVE_SPREADS) + 1
N_ITERATIONS, RIDGE, MAX_PULL = 4, 3.0, 8.0


def _first_quantiles() -> NDArray:
    """Before any error is known: wide, and with heavy tails."""
    return np.tile(NORMAL * (1.5 + 0.25 * NORMAL**2), (N_KINDS, 1))


@dataclasses.dataclass
class Spreads:
    """The latest errors, on their series' scales, and what has been fitted to them.

    Attributes:
        waiting: Errors whose labels are not "due" yet, in that order.
        n_known: How many have been due, and `n_fitted` is how many had at the last fit.
        weights: Those of the regression for the log of the spread.
        quantiles: For each kind of forecast, those of its errors over their spreads.
        grain: The least size of a label other than 0. No interval is narrower.
        signed: Whether some of the labels are negative.
        bounds: The least and the largest value of each of the regression's inputs, at the last fit.
    """

    waiting: Columns = dataclasses.field(default_factory=dict)
    known: Columns = dataclasses.field(default_factory=dict)
    n_known: int = 0
    n_fitted: int = 0
    weights: NDArray | None = None
    quantiles: NDArray = dataclasses.field(default_factory=_first_quantiles)
    grain: float = 1.0
    signed: bool = False
    bounds: NDArray | None = None

    def expect(self, forecasts: Columns, y: NDArray, due: NDArray) -> None:
        """Take forecasts, as `offsets` does, with labels that count from when they are `due`."""
        error = (y - forecasts["forecast"]) / forecasts["scale"]
        new = _inputs(forecasts) | {"error": error.astype(np.float32), "y": y, "due": due}
        self.waiting = join(self.waiting, new)

    def offsets(self, forecasts: Columns, now: NDArray) -> Columns:
        """Return the "offsets" of each forecast's quantiles, and `grain` and `signed` as they were.

        `forecasts` have the "forecast" itself beside what `Recipe.describe` gives. They are made at
        times that never run back.
        """
        inputs, start = _inputs(forecasts), 0
        offsets = np.zeros((len(now), len(PROBABILITIES)), np.float32)
        grain, signed = np.zeros(len(now), np.float32), np.zeros(len(now), bool)
        while start < len(now):
            self.advance(now[start])
            n_more = self._next_fit - self.n_known
            until = self.waiting["due"][n_more - 1] if count(self.waiting) >= n_more else np.inf
            rows = slice(start, start := int(np.searchsorted(now, until)))
            spread, kind = self._spread(take(inputs, rows))
            offsets[rows] = self.quantiles[kind] * (spread * forecasts["scale"][rows])[:, None]
            grain[rows], signed[rows] = self.grain, self.signed
        return {"offsets": offsets, "grain": grain, "signed": signed}

    def advance(self, now: float) -> None:
        """Take the errors that are due by a time."""
        n_due = int(np.searchsorted(self.waiting.get("due", ()), now, "right"))
        while n_taken := min(n_due, self._next_fit - self.n_known):
            new = take(self.waiting, slice(n_taken))
            self.known = join(self.known, new)
            self.waiting = take(self.waiting, slice(n_taken, None))
            self.n_known, n_due = self.n_known + n_taken, n_due - n_taken
            if self.n_known == self._next_fit:
                self._fit()

    @property
    def _next_fit(self) -> int:
        return self.n_fitted + min(max(self.n_fitted // 10, MIN_STRIDE), MAX_STRIDE)

    def _fit(self) -> None:
        """A gamma regression by Fisher scoring, in which an outlier's pull is bounded."""
        n_kept = min(max(self.n_known // 3, FEW_ERRORS), MAX_ERRORS)
        self.known = known = take(self.known, slice(-n_kept, None))
        self.n_fitted = self.n_known
        x, size = known["inputs"].astype(float), np.abs(known["error"])
        self.weights = np.zeros(x.shape[1]) if self.weights is None else self.weights
        self.bounds = np.array([x.min(axis=0), x.max(axis=0)])
        ridge = RIDGE * np.eye(x.shape[1])
        inverse = np.linalg.inv(x.T @ x + ridge)
        for _ in range(N_ITERATIONS):
            spread = np.exp((known["prior"] + x @ self.weights).clip(-20, 5))
            pull = np.minimum(size / spread, MAX_PULL) - 1
            self.weights = self.weights + 0.7 * inverse @ (x.T @ pull - ridge @ self.weights)
        spread, kinds = self._spread(known)
        ratios = known["error"] / spread
        # A few errors say little of the tails, so those of the first quantiles fade slowly.
        share = 1 / (1 + len(ratios) / 100)
        pooled = (1 - share) * np.quantile(ratios, PROBABILITIES) + share * _first_quantiles()[0]
        self.quantiles = np.tile(pooled, (N_KINDS, 1))
        for kind, rows in group_rows(kinds).items():
            if len(rows) >= MIN_ERRORS:
                self.quantiles[kind] = np.quantile(ratios[rows], PROBABILITIES, method="weibull")
        # Errors within one horizon share their surprises, so a short span of them shows too few.
        n_horizons = np.ptp(known["due"]) / known["ahead"].max()
        self.quantiles *= 1 + 0.7 / (1 + n_horizons) ** 1.5
        labels, self.signed = np.abs(known["y"]), bool(np.any(known["y"] < 0))
        self.grain = float(labels[labels > 0].min()) if labels.any() else self.grain

    def _spread(self, inputs: Columns) -> tuple[NDArray, NDArray]:
        """Return each forecast's spread, on its series' scale, and its kind."""
        log_spread = inputs["prior"].astype(float)
        if self.weights is not None and self.bounds is not None:
            # Inputs beyond those of the fit, as after an outlier, may only widen an interval.
            both = np.array([inputs["inputs"], inputs["inputs"].clip(*self.bounds)])
            # The order of a running sum does not depend on the number of rows.
            log_spread += (both * self.weights).cumsum(axis=2)[..., -1].max(axis=0)
        spread = np.exp(log_spread.clip(-20, 5))
        by_spread = np.searchsorted(RELATIVE_SPREADS, spread / (inputs["size"] + 1e-9))
        by_age = np.searchsorted(AGES, inputs["count"], "right")
        return spread, np.where(by_age < len(AGES), by_age, len(AGES) + by_spread)


def _inputs(forecasts: Columns) -> Columns:
    """Return the regression's "inputs", and the log of the spread before it has learned."""
    n, deviation, recent, change, noise, at_phase, zeros, shift, unseen = forecasts["traits"].T
    unit = 1 / np.where(forecasts["scale"] > 0, forecasts["scale"], np.inf)
    forecast, centre = forecasts["forecast"] * unit, forecasts["centre"] * unit
    # What a few labels say of their spread is trusted little.
    trust = (np.maximum(n - 1, 0) / (n + 3)) * (deviation > 0)
    usual = np.where(deviation > 0, np.maximum(noise, deviation / 20), 0.3).astype(np.float32)
    prior = trust * np.log(usual) + (1 - trust) * np.log(np.float32(0.3))
    level, ahead = (
        np.hypot(centre, deviation) + 1e-9,
        np.log(forecasts["ahead"].clip(1), dtype=np.float32),
    )

    def relative(values: NDArray) -> NDArray:
        return trust * np.log(values / usual + 0.2)

    size = np.log(np.abs(forecast) / level + 0.03) * (forecasts["least"][:, 0] >= 0)
    columns = [np.ones(len(n)), 1 - trust, (1 - trust) ** 2, (1 - trust) * np.log(usual), prior]
    columns += [*map(relative, (deviation, recent, change, at_phase, shift))]
    columns += [relative(np.abs(forecast - centre)), size, size**2, size * zeros, zeros]
    # Counts are the noisier the smaller they are.
    columns += [relative(np.sqrt(np.abs(forecasts["forecast"]) + 0.5) * unit).clip(max=3)]
    columns += [ahead, ahead == 0, ahead * relative(change), ahead * relative(deviation)]
    columns += [ahead * (1 - trust), ahead * prior, unseen]
    return {
        "inputs": np.array(columns, np.float32).T,
        "prior": prior,
        "size": np.abs(forecast),
        "count": n,
        "ahead": forecasts["ahead"],
    }
