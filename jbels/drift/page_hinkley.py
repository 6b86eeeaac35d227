"""The Page-Hinkley test."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.checks import check_choice, check_count, check_number
from jbels.core.pytree import record, static
from jbels.drift.detector import Detector, Signal, no_warning
from jbels.drift.running import Mean

DIRECTIONS = ("up", "down", "both")


@record
class PageHinkleyState:
    """The values' mean, and for a rise and for a fall the sum `m` and its least so far."""

    values: Mean
    rise: Float[Array, ""]
    least_rise: Float[Array, ""]
    fall: Float[Array, ""]
    least_fall: Float[Array, ""]


@record
class PageHinkley(Detector):
    """The test of Page (1954) and Hinkley (1971) for a change in the mean of any numbers.

    It sums `m = fading * m + (value - mean - delta)`, and signals when `m` is over `threshold`
    above the least that it has been. For a fall, the value and the mean change places.

    >>> import jbels
    >>> jbels.drift.detect(PageHinkley(), [3.0] * 100 + [5.0] * 100).tolist()
    [128]

    Attributes:
        min_values: It tests once it has had this many values.
        direction: The changes to look for: `"up"`, `"down"` or `"both"`.
        delta: A change of this size is tolerated. Like `threshold`, it is in the values' units.
        threshold: The paper's `lambda`.
        fading: The factor of Gama, Sebastiao and Rodrigues (2013); 1 gives the first test.
    """

    min_values: int = static(default=30)
    direction: str = static(default="both")
    delta: float = 0.005
    threshold: float = 50.0
    fading: float = 0.9999

    def check(self) -> None:
        check_count("min_values", self.min_values, least=0)
        check_choice("direction", self.direction, DIRECTIONS)
        check_number("delta", self.delta, 0)
        check_number("threshold", self.threshold, 0)
        check_number("fading", self.fading, 0, 1)

    def init(self) -> PageHinkleyState:
        zero = jnp.zeros(())
        return PageHinkleyState(
            values=Mean.empty(), rise=zero, least_rise=zero, fall=zero, least_fall=zero
        )

    def observe(self, state: PageHinkleyState, value: Array) -> tuple[PageHinkleyState, Signal]:
        values = state.values.including(value)
        rise = self.fading * state.rise + (value - values.value - self.delta)
        fall = self.fading * state.fall + (values.value - value - self.delta)
        state = PageHinkleyState(
            values=values,
            rise=rise,
            least_rise=jnp.minimum(state.least_rise, rise),
            fall=fall,
            least_fall=jnp.minimum(state.least_fall, fall),
        )
        up, down = rise - state.least_rise, fall - state.least_fall
        height = {"up": up, "down": down, "both": jnp.maximum(up, down)}[self.direction]
        return state, no_warning((values.count >= self.min_values) & (height > self.threshold))
