"""The interface of a family of heads. A new family is a file here, and an entry in `spec`."""

import abc
from typing import Generic, Self, TypeVar

import jax
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import with_corner
from jbels.core.chunk import Shape
from jbels.core.pytree import record
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.tasks import Targets, Task

# `learn` is given at most this many rows at a time.
ROWS_AT_ONCE = 32
HeadState = TypeVar("HeadState")


@record
class Inputs:
    """Some rows, in each form that a head may read. New columns come last in all of them.

    Attributes:
        raw: The features as they were given; 0 where `missing`. It lacks earlier families' scores,
            which the `shape` of `init` counts.
        standardised: Those scores, then the features' z-scores, scaled to a norm of about 1.
        projected: The same times any relevance, and randomly projected to `max_linear` columns if
            there are more.
        fourier: Random Fourier features of `projected`.
    """

    raw: Float[Array, "rows features"]
    missing: Bool[Array, "rows features"]
    standardised: Float[Array, "rows features"]
    projected: Float[Array, "rows projected"]
    fourier: Float[Array, "rows fourier"]
    task: Task


@record
class HeadPredictions:
    """What the heads of one family predict.

    Attributes:
        values: Probabilities, or quantities less their mean.
        novelty: If the family can tell it, the variance that comes of a row's being unlike those
            learned, as a multiple of the noise variance. It widens the intervals.
        relevance: If the family can tell it, a factor for each column. Later families of the spec
            get `projected` and `fourier` from the columns times these.
        scores: Predictions as z-scores, which later families read as `n_scores` leading columns.
    """

    values: Float[Array, "rows heads outputs"]
    novelty: Float[Array, " rows"] | None = None
    relevance: Float[Array, "rows features"] | None = None
    scores: Float[Array, "rows scores"] | None = None


class HeadFamily(abc.ABC, Generic[HeadState]):
    """An algorithm, and the table of its heads' settings.

    A family is a frozen dataclass of plain numbers and tuples, which is compiled into the program
    and saved with the state. Its methods are pure, and what it learns is any pytree of arrays.
    A family of your own goes into `KalmanBELS.families`. This one finds all classes equally likely:

    >>> import dataclasses, jbels, jax.numpy as jnp
    >>> @dataclasses.dataclass(frozen=True)
    ... class Even(HeadFamily):
    ...     n_heads = 1
    ...     def init(self, config, key, shape):
    ...         return jnp.zeros(shape.n_outputs)
    ...     def predict(self, config, state, inputs):
    ...         even = jnp.full((len(inputs.raw), 1, len(state)), 1 / len(state))
    ...         return HeadPredictions(values=even)
    ...     def learn(self, config, state, inputs, targets):
    ...         return state, self.predict(config, state, inputs)
    >>> state = jbels.init(jbels.KalmanBELS(families=(Even(),)), jax.random.key(0), 3, 2)
    >>> state.heads["Even"].shape
    (2,)
    """

    @property
    @abc.abstractmethod
    def n_heads(self) -> int: ...

    def memories(self, config: KalmanBELS) -> Float[Array, " heads"] | None:
        """Return each head's memory in rows, if `Output.memory` is to follow this family."""
        return None

    def n_scores(self, shape: Shape) -> int:
        """Return how many columns it adds for later families; see `HeadPredictions.scores`."""
        return 0

    def specialised(self, hash_columns: tuple[int, ...], max_rows: int | None) -> Self:
        """Adapt to hashed columns and a row limit; see `Learner.specialise`."""
        return self

    @abc.abstractmethod
    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> HeadState:
        """Return heads that have seen nothing. `key` is a JAX key."""

    @abc.abstractmethod
    def predict(self, config: KalmanBELS, state: HeadState, inputs: Inputs) -> HeadPredictions: ...

    @abc.abstractmethod
    def learn(
        self, config: KalmanBELS, state: HeadState, inputs: Inputs, targets: Targets
    ) -> tuple[HeadState, HeadPredictions]:
        """Learn a block, and return what `predict` would have said of each row just before it.

        A row whose weight is 0 is predicted, and must change nothing.
        """

    def grow(self, config: KalmanBELS, state: HeadState, key: Array, shape: Shape) -> HeadState:
        """Make room for new columns and classes, as if they had been 0 and absent all along."""
        return overlay(state, self.init(config, key, shape))


def overlay(old: HeadState, fresh: HeadState) -> HeadState:
    """Write each array of a state over the leading corner of the larger one in a fresh state."""
    return jax.tree.map(with_corner, fresh, old)
