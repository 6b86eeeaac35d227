"""The settings of KalmanBELS that users see. Most multiply a column of the tables in `spec`."""

from typing import TYPE_CHECKING

from jbels.core.checks import check_count, check_number
from jbels.core.pytree import record, static

if TYPE_CHECKING:
    from jbels.learners.kalman.heads import HeadFamily


@record
class KalmanBELS:
    """A broad ensemble of Kalman filters, for classification and regression. It needs no tuning.

    >>> import jax, jbels
    >>> xs, ys = jbels.data.sea(jax.random.key(0), 2000, concepts=(0,))
    >>> jbels.evaluate(jbels.KalmanBELS(), xs, ys).accuracy > 0.85
    True

    Attributes:
        n_enhancement: Random Fourier features, which the broad heads read beside the columns.
        max_linear: Wider rows are projected to this many columns, for all heads but the trees and
            the linear heads with a diagonal covariance.
        window: The most labelled rows that the nearest-neighbour heads keep.
        chunk_size: Rows that are predicted before any of them is learned, in `evaluate`.
        memory_scale: Multiplies the memories of the broad heads.
        ridge: Divides their prior variances.
        linear_memory_scale: Multiplies the memories of the linear (logistic) heads.
        linear_ridge: Divides their prior variances.
        feature_scale: Multiplies the frequencies of the Fourier features.
        vote_rate: Multiplies the rates at which the combiner's votes leave a head that errs.
        trees: Whether it has boosted trees, and the other heads read columns by their relevance.
            Without them it is quicker and smaller, and much less accurate on ordinary tables.
        families: Further families of heads, of your own; see `jbels.extend.HeadFamily`.
    """

    n_enhancement: int = static(default=96)
    max_linear: int = static(default=64)
    window: int = static(default=2016)
    chunk_size: int = static(default=1)
    memory_scale: float = 1.0
    ridge: float = 1.0
    linear_memory_scale: float = 1.0
    linear_ridge: float = 1.0
    feature_scale: float = 1.0
    vote_rate: float = 1.0
    trees: bool = static(default=True)
    families: tuple["HeadFamily", ...] = static(default=())


def check_settings(config: KalmanBELS) -> None:
    if not isinstance(config.trees, bool):
        raise ValueError(f"trees must be True or False, not {config.trees!r}")
    check_count("n_enhancement", config.n_enhancement, least=0)
    for name in "max_linear", "window", "chunk_size":
        check_count(name, getattr(config, name))
    for name in "memory_scale", "ridge", "linear_memory_scale", "linear_ridge":
        check_number(name, getattr(config, name), 1e-10, 1e10)
    for name in "feature_scale", "vote_rate":
        check_number(name, getattr(config, name), 0, 1e6)
