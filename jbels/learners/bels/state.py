"""The state of BELS, and the paper's quantities in it."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.chunk import Shape
from jbels.core.numerics import Sum
from jbels.core.pytree import Tree, record
from jbels.layers import scaler as robust
from jbels.layers.broad import BroadLayer
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import Scaler
from jbels.learners.bels.config import BELS
from jbels.learners.bels.history import HeadHistory
from jbels.learners.bels.slots import EnsembleSlots
from jbels.learners.protocol import State


@record
class BELSState(State):
    """What BELS has learned. Its properties are public, and work under `jit` and `vmap`.

    A head keeps one of the `max_heads + max_pool` slots for life. A slot that is neither `active`
    nor `pooled` reads as 0. `runs` are the axes of a batch of states, if it is one.

    Attributes:
        robust_scaler: The columns' moments without their wild cells; see `scaling`.
        features: What the feature map has learned.
        seen: The classes that have occurred.
        hits: The weight of the rows that the ensemble got right.
        attempts: The weight of the rows that it voted on.
    """

    config: BELS
    key: Array
    scaler: Scaler
    robust_scaler: robust.Scaler
    features: Tree
    heads: LeastSquares
    slots: EnsembleSlots
    history: HeadHistory
    seen: Bool[Array, " classes"]
    hits: Sum
    attempts: Sum

    @property
    def data_shape(self) -> Shape:
        return Shape(self.scaler.moments.mean.value.shape[-1], self.seen.shape[-1])

    @property
    def t1(self) -> Float[Array, "*runs groups group_size inputs"]:
        """`T1 = z'X` of each group of feature nodes. `inputs` are the features and a constant."""
        return self._broad_layer().t1

    @property
    def t2(self) -> Float[Array, "*runs groups group_size group_size"]:
        """`T2 = z'z` of each group."""
        return self._broad_layer().t2

    @property
    def active(self) -> Bool[Array, "*runs slots"]:
        """The slots of the ensemble. The head of age 0 has learned nothing, and does not vote."""
        return self.slots.mask(self.slots.ensemble)

    @property
    def pooled(self) -> Bool[Array, "*runs slots"]:
        """The slots of the pool."""
        return self.slots.mask(self.slots.pool)

    @property
    def weights(self) -> Float[Array, "*runs slots nodes classes"]:
        """`W`."""
        return self._in_use(self.heads.weights)

    @property
    def gram(self) -> Float[Array, "*runs slots nodes nodes"]:
        """`A_t = A'A`, over the rows that a head has learned."""
        return self._in_use(self.heads.gram(self.config.ridge))

    @property
    def cross(self) -> Float[Array, "*runs slots nodes classes"]:
        """`D_t = A'Y`, over the same rows."""
        return self._in_use(self.heads.cross())

    @property
    def age(self) -> Int[Array, "*runs slots"]:
        """How many chunks with a label have come since a head was made."""
        return self._in_use(self.history.age)

    @property
    def recent_accuracy(self) -> Float[Array, "*runs slots"]:
        """A head's accuracy on about the last 100 rows that it voted on; 0 before the first."""
        return self._in_use(self.history.recent_accuracy)

    def _in_use(self, values: Array) -> Array:
        used = self.active | self.pooled
        return jnp.where(jnp.expand_dims(used, range(used.ndim, values.ndim)), values, 0)

    def _broad_layer(self) -> BroadLayer:
        if not isinstance(self.features, BroadLayer):
            raise AttributeError(f"{type(self.config.feature_map).__name__} has no T1 and T2")
        return self.features
