"""Pure building blocks that several learners share.

The three classes here put some behind a small public interface, for building learners of your own.
"""

import math

import jax
from jaxtyping import Array, Float

from jbels.core.numerics import matmul
from jbels.core.pytree import record
from jbels.layers import fourier, least_squares, scaling

__all__ = ["RandomFeatures", "RidgeOutput", "Standardiser"]


@record
class Standardiser:
    """Gives z-scores, clipped to ±5, by the mean and deviation of the rows that it has learned.

    >>> x = jax.numpy.array([[1.0], [3.0]])
    >>> Standardiser.init(1).learn(x, weight=jax.numpy.ones(2))(x).tolist()
    [[-1.0], [1.0]]
    """

    _moments: scaling.Moments

    @staticmethod
    def init(n_features: int) -> "Standardiser":
        return Standardiser(_moments=scaling.Moments.empty(n_features))

    def learn(self, x: Array, weight: Array) -> "Standardiser":
        return Standardiser(_moments=self._moments.including(x, weight))

    def __call__(self, x: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        return self._moments.standardise(x)


@record
class RandomFeatures:
    """KalmanBELS's layer: a constant, `n_nodes` random Fourier nodes and the standardised row.

    >>> RandomFeatures.init(jax.random.key(0), 2, n_nodes=5)(jax.numpy.ones((1, 2))).shape
    (1, 8)
    """

    _layer: fourier.FourierLayer

    @staticmethod
    def init(key: Array, n_features: int, n_nodes: int) -> "RandomFeatures":
        seed = jax.random.key_data(key)[:2]
        return RandomFeatures(_layer=fourier.init(seed, n_features, n_features, n_nodes))

    @property
    def width(self) -> int:
        return 1 + sum(self._layer.weights.shape[-2:])

    def __call__(self, z: Array, scale: Array | float = 1.0) -> Float[Array, "rows width"]:
        """`scale` multiplies the nodes' frequencies."""
        linear = z / math.sqrt(z.shape[1])
        return fourier.with_constant(fourier.features(self._layer, linear, scale), linear)


@record
class RidgeOutput:
    """BELS's output layer: ridge regression over all rows so far, in square-root form.

    Its updates have no gradient, so a learner that uses it can be swept but not tuned.

    >>> x = jax.numpy.ones((1, 1))
    >>> RidgeOutput.init(1, 1, ridge=1.0).learn(x, 4 * x, weight=jax.numpy.ones(1))(x).item()
    2.0
    """

    _layer: least_squares.LeastSquares

    @staticmethod
    def init(n_inputs: int, n_outputs: int, ridge: Array | float) -> "RidgeOutput":
        return RidgeOutput(_layer=least_squares.empty(n_inputs, n_outputs, ridge))

    def learn(self, inputs: Array, targets: Array, weight: Array) -> "RidgeOutput":
        """`targets` has a column for each output, such as one-hot classes."""
        return RidgeOutput(_layer=least_squares.learn(self._layer, inputs, targets, weight))

    def __call__(self, inputs: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        return matmul(inputs, self._layer.weights)
