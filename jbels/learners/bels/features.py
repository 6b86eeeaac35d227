"""What turns a scaled row into the nodes that BELS's heads read."""

from typing import TYPE_CHECKING

import jax
from jaxtyping import Array, Float

from jbels.core.parts import Part
from jbels.core.pytree import Tree, choose, record
from jbels.layers import broad

if TYPE_CHECKING:
    from jbels.learners.bels.config import BELS


class FeatureMap(Part):
    """The base of feature maps. Derive a `jbels.extend.record`, and write `init` and `transform`.

    What it has `learned` is any pytree of arrays, which the state holds as `features`.

    >>> import jbels
    >>> @jbels.extend.record
    ... class RandomReLU(FeatureMap):
    ...     def init(self, config, key, n_features):
    ...         return jax.random.normal(key, (n_features, config.n_enhancement))
    ...
    ...     def transform(self, config, learned, x):
    ...         return jax.nn.relu(x @ learned + 1)
    >>> config = jbels.BELS(feature_map=RandomReLU(), n_enhancement=8)
    >>> jbels.init(config, jax.random.key(0), n_features=3, n_classes=2).weights.shape
    (375, 8, 2)
    """

    def init(self, config: "BELS", key: Array, n_features: int) -> Tree:
        """Return what it knows before any row."""
        raise NotImplementedError(f"{type(self).__name__} must define init and transform")

    def transform(
        self, config: "BELS", learned: Tree, x: Float[Array, "rows features"]
    ) -> Float[Array, "rows nodes"]:
        """Return the paper's `A`."""
        raise NotImplementedError(f"{type(self).__name__} must define init and transform")

    def learn(self, config: "BELS", learned: Tree, x: Array, weight: Array) -> Tree:
        """Return what it knows after a chunk, whose padding has weight 0. By default, no more."""
        return learned

    def grow(self, config: "BELS", learned: Tree, key: Array, n_features: int) -> Tree:
        """Make room for features that come late, with as many nodes. By default, raise."""
        raise ValueError(f"{type(self).__name__} cannot take new features: give it a grow method")

    def check(self) -> None:
        """Raise `ValueError` for fields that make no sense."""


@record
class BroadFeatures(FeatureMap):
    """The paper's feature and enhancement nodes (Algorithm 1), of the sizes in the config.

    >>> import jbels
    >>> jbels.BELS().feature_map
    BroadFeatures()
    """

    def init(self, config: "BELS", key: Array, n_features: int) -> Tree:
        return broad.init(config, jax.random.key_data(key), n_features)

    def transform(self, config: "BELS", learned: Tree, x: Array) -> Array:
        return broad.transform(learned, x)

    def learn(self, config: "BELS", learned: Tree, x: Array, weight: Array) -> Tree:
        return broad.learn(learned, x, weight, config.sparsity)[0]

    def grow(self, config: "BELS", learned: Tree, key: Array, n_features: int) -> Tree:
        return broad.grow(learned, jax.random.key_data(key), n_features, refitted=True)


def refit(config: "BELS", learned: Tree, x: Array, weight: Array) -> tuple[Tree, Array]:
    """Let the feature map learn a chunk, and return it with that chunk's new nodes."""
    if type(config.feature_map) is BroadFeatures:
        # It has the nodes at hand, and padding is known to leave it as it is.
        return broad.learn(learned, x, weight, config.sparsity)
    refitted = config.feature_map.learn(config, learned, x, weight)
    learned = choose(weight.sum() > 0, refitted, learned)
    return learned, config.feature_map.transform(config, learned, x)
