"""Spikes and heavy tails, which spoil least squares and a scaling by the first rows' range."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.pytree import record

# Fewer rows than this have no quantiles to speak of.
MIN_ROWS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class TailSpec:
    """A checkpoint stores these settings.

    Attributes:
        spike_distance: A value is a spike if it lies this many times the range of the middle 80%
            beyond that range.
        window: How many earlier targets a chunk's own are compared with.
        skew: A positive column is read on a log scale if its 90th percentile is this many times as
            far from its median as the 10th is.
    """

    spike_distance: float = 5.0
    window: int = 64
    skew: float = 3.0


@record
class RecentTargets:
    """The latest targets, newest first. `known` is 0 for a slot that has none yet."""

    values: Float[Array, "window targets"]
    known: Float[Array, " window"]

    @staticmethod
    def empty(window: int, n_targets: int) -> "RecentTargets":
        return RecentTargets(values=jnp.zeros((window, n_targets)), known=jnp.zeros(window))


def screen_targets(
    spec: TailSpec, recent: RecentTargets, y: Array, labelled: Bool[Array, " rows"]
) -> tuple[RecentTargets, Bool[Array, "rows targets"]]:
    """Also return the spikes among `y`. A new level is none, once a tenth of the rows have it."""
    values = jnp.concatenate([y[::-1], recent.values])
    known = jnp.concatenate([labelled[::-1], recent.known > 0])
    spikes = _is_spike(spec, y, _deciles(values, known))
    newest = jnp.argsort(~known, stable=True)[: spec.window]
    return RecentTargets(values=values[newest], known=known[newest].astype(float)), spikes


def without_spikes(spec: TailSpec, x: Array, present: Bool[Array, " rows"]) -> Array:
    """Return the rows with each spike replaced by the median of its column."""
    deciles = _deciles(x, present)
    return jnp.where(_is_spike(spec, x, deciles), deciles[1][None], x)


def log_units(spec: TailSpec, x: Array, present: Bool[Array, " rows"]) -> Float[Array, " columns"]:
    """Return the unit of each column's log scale, or 0 for one that stays linear."""
    low, middle, high = _deciles(x, present)
    skewed = (low > 0) & (middle > low) & (high - middle > spec.skew * (middle - low))
    return jnp.where(skewed & (high > spec.skew * middle), low / 2, 0)


def on_log_scale(x: Array, units: Array) -> Array:
    """The inverse hyperbolic sine is a logarithm that also takes 0 and negative values."""
    scaled = jnp.clip(x / jnp.where(units > 0, units, 1)[None], -1e18, 1e18)
    return jnp.where(units[None] > 0, jnp.arcsinh(scaled), x)


def _deciles(values: Array, known: Bool[Array, " rows"]) -> Float[Array, "3 columns"]:
    """Return each column's 10th, 50th and 90th percentile, or zeros if there are too few rows."""
    ordered, n = jnp.sort(jnp.where(known[:, None], values, jnp.inf), axis=0), known.sum()
    return jnp.where(n >= MIN_ROWS, ordered[jnp.stack([n // 10, n // 2, n - 1 - n // 10])], 0)


def _is_spike(spec: TailSpec, values: Array, deciles: Array) -> Array:
    """A column that is mostly one value has no spikes: its rare values are what it is for."""
    low, middle, high = deciles[:, None]
    margin = spec.spike_distance * (high - low)
    return (low < middle) & (middle < high) & ((values < low - margin) | (values > high + margin))
