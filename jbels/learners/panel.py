"""KalmanBELS's heads: four families, each with members that forget at different rates.

The tables are part of what a checkpoint means. Their figures were chosen on the first 20,000 rows
of twelve public streams and on generated ones.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jbels.core.pytree import record
from jbels.layers import blocked, filters, fourier, logistic, neighbours
from jbels.layers.filters import Beliefs, Filters, Lesson
from jbels.layers.neighbours import Kernel, Window


class Broad(NamedTuple):
    """A broad head's memory, and its priors for the linear inputs and the two kinds of node."""

    memory: float
    linear: float
    smooth: float
    sharp: float


class Plain(NamedTuple):
    """A linear or a diagonal head. `noise` is the expected share of random labels."""

    memory: float
    class_prior: float
    noise: float
    regression_prior: float


BROAD = (
    Broad(150, 10, 10, 10),
    Broad(3000, 3, 3, 3),
    Broad(1e5, 30, 20, 20),
    Broad(1e7, 5, 0.3, 0.05),
)
LINEAR = (Plain(300, 100, 0, 3), Plain(1e5, 3000, 0.2, 10), Plain(1e6, 1e4, 0.4, 1))
DIAGONAL = (
    Plain(30, 50, 0, 10),
    Plain(100, 50, 0, 3),
    Plain(500, 300, 0, 30),
    Plain(3000, 100, 0, 3),
    Plain(3e4, 30, 0, 1),
)
# The kernels over the whole window, and over its latest rows.
DISTANT = [Kernel(power=8, ageing=0)]
RECENT, RECENT_ROWS = [Kernel(power=2, ageing=0.002), Kernel(power=4, ageing=0.002)], 224
N_HEADS = len(BROAD) + len(LINEAR) + len(DIAGONAL) + len(DISTANT) + len(RECENT)


@record
class Panel:
    """The heads.

    Attributes:
        broad: Least squares on the linear inputs and the nodes.
        linear: Logistic regression on the linear inputs.
        diagonal: The same on all columns, with a cost that is linear in their number.
        distant: With `recent`, the rows for the nearest-neighbour heads.
    """

    broad: Filters
    linear: Filters
    diagonal: Filters
    distant: Window
    recent: Window


@record
class Inputs:
    """A row three ways: all its standardised columns, their projection, and the nodes."""

    columns: Float[Array, "rows features"]
    linear: Float[Array, "rows linear"]
    nodes: Float[Array, "rows nodes"]

    def for_filters(self) -> tuple[Array, Array, Array]:
        """New columns come last, so that growing only pads."""
        join = fourier.with_constant
        return join(self.nodes, self.linear), join(self.linear), join(self.columns)


@record
class Opinions:
    """Each head's probabilities or quantities, and the variance of the broad heads' scores."""

    forecasts: Float[Array, "rows heads outputs"]
    variance: Float[Array, "rows broad"]


def init(config: Any, n_features: int, n_outputs: int, regression: bool) -> Panel:
    broad, linear, diagonal = beliefs(config, n_features, regression)
    n_linear = min(n_features, config.max_linear)
    return Panel(
        broad=filters.init(broad, n_outputs),
        linear=filters.init(linear, n_outputs),
        diagonal=filters.init(diagonal, n_outputs, diagonal=True),
        distant=neighbours.init(config.window, n_linear, n_outputs),
        recent=neighbours.init(min(config.window, RECENT_ROWS), n_linear, n_outputs),
    )


def beliefs(config: Any, n_features: int, regression: bool) -> tuple[Beliefs, Beliefs, Beliefs]:
    """Return those of the broad, the linear and the diagonal heads."""
    n_linear = min(n_features, config.max_linear)
    sharp = fourier.frequencies(config.n_enhancement) > 1
    priors = [
        np.r_[h.linear, np.where(sharp, h.sharp, h.smooth), [h.linear] * n_linear] for h in BROAD
    ]
    broad = Beliefs(
        memory=config.memory_scale * jnp.array([head.memory for head in BROAD], float),
        prior=jnp.array(priors, float) / config.ridge,
    )

    def plain(heads: tuple[Plain, ...], n_inputs: int) -> Beliefs:
        memory = config.linear_memory_scale * jnp.array([head.memory for head in heads], float)
        priors = [[head.regression_prior if regression else head.class_prior] for head in heads]
        prior = jnp.array(priors, float) / config.linear_ridge
        return Beliefs(memory=memory, prior=jnp.broadcast_to(prior, (len(heads), 1 + n_inputs)))

    return broad, plain(LINEAR, n_linear), plain(DIAGONAL, n_features)


def forecast(panel: Panel, inputs: Inputs, known: Array | None) -> Opinions:
    """`known` has the classes that may be predicted, and is `None` in regression."""
    banks = panel.broad, panel.linear, panel.diagonal
    scores = list(map(filters.forecast, banks, inputs.for_filters()))
    distant = neighbours.forecast(panel.distant, inputs.linear, DISTANT)
    recent = neighbours.forecast(panel.recent, inputs.linear, RECENT)
    return _opinions(scores, [distant, recent], known)


def learn(
    config: Any, panel: Panel, inputs: Inputs, lesson: Lesson, known: Array | None
) -> tuple[Panel, Opinions]:
    """Learn a block, and return the opinions that each row got from the rows before it."""
    held, a = beliefs(config, inputs.columns.shape[1], known is None), inputs.for_filters()
    broad, *of_broad = blocked.learn(panel.broad, held[0], a[0], lesson)
    plain = panel.linear, panel.diagonal
    (linear, diagonal), *of_plain = logistic.learn(plain, held[1:], a[1:], label_noise(), lesson)
    distant, of_distant = neighbours.learn(panel.distant, inputs.linear, lesson, DISTANT)
    recent, of_recent = neighbours.learn(panel.recent, inputs.linear, lesson, RECENT)
    panel = Panel(broad=broad, linear=linear, diagonal=diagonal, distant=distant, recent=recent)
    return panel, _opinions([of_broad, of_plain], [of_distant, of_recent], known)


def label_noise() -> Array:
    return jnp.array([head.noise for head in LINEAR + DIAGONAL], float)


def _opinions(filtered: list, averages: list[Array], known: Array | None) -> Opinions:
    broad, variance = filtered[0]
    plain, spread = (jnp.concatenate(pair, axis=1) for pair in zip(*filtered[1:], strict=True))
    if known is not None:
        broad = jnp.clip(blocked.shares(broad, known[:, None]), 0, 1)
        plain = logistic.shares(plain, spread, label_noise(), known)
    forecasts = jnp.concatenate([broad, plain, *averages], axis=1)
    return Opinions(forecasts=_finite(forecasts), variance=_finite(variance))


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)
