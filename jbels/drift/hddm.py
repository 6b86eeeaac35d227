"""The two tests of Frias-Blanco and others (2015), from Hoeffding's and McDiarmid's bounds.

Each keeps a cut point, where its estimate plus that estimate's bound was least, and tests whether
the values since then are higher than those before. A fall is a rise of `1 - value`.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.checks import check_number
from jbels.core.numerics import divide
from jbels.core.pytree import Tree, choose, record, static
from jbels.drift.detector import Detector, Signal
from jbels.drift.running import Mean


@record
class HoeffdingTest(Detector):
    """The fields and the steps that both tests share. The state has a test for each side."""

    _bounded = True
    two_sided: bool = static(default=False)
    warning_alpha: float = 0.005
    drift_alpha: float = 0.001

    def check(self) -> None:
        if not isinstance(self.two_sided, bool):
            raise ValueError(f"two_sided must be True or False, not {self.two_sided!r}")
        check_number("warning_alpha", self.warning_alpha, 1e-30, 1)
        check_number("drift_alpha", self.drift_alpha, 1e-30, 1)

    def init(self) -> tuple:
        return (self._start(),) * (1 + self.two_sided)

    def observe(self, state: tuple, value: Array) -> tuple[tuple, Signal]:
        state = tuple(map(self._advance, state, (value, 1 - value)))

        def rejects(alpha: float) -> Array:
            found = [self._rose(side, alpha) for side in state]
            return found[0] | found[-1]

        return state, Signal(warning=rejects(self.warning_alpha), drift=rejects(self.drift_alpha))

    def _start(self) -> Tree:
        raise NotImplementedError

    def _advance(self, side: Tree, value: Array) -> Tree:
        raise NotImplementedError

    def _rose(self, side: Tree, alpha: float) -> Array:
        raise NotImplementedError


@record
class Averages:
    """The means of all values, and of those up to the cut point."""

    whole: Mean
    before: Mean


@record
class HDDM_A(HoeffdingTest):
    """The test of plain averages, for values from 0 to 1. It suits abrupt changes.

    With `n` values before the cut point and `m` after it, it signals when the mean of all is
    `sqrt(m / (2 n (n + m)) ln(2 / alpha))` above the mean of the `n`.

    >>> import jbels
    >>> jbels.drift.detect(HDDM_A(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 250).tolist()
    [1014]

    Attributes:
        two_sided: Whether a fall counts too.
        warning_alpha: The significance level of a warning.
        drift_alpha: That of an alarm.
    """

    def _start(self) -> Averages:
        return Averages(whole=Mean.empty(), before=Mean.empty())

    def _advance(self, side: Averages, value: Array) -> Averages:
        def upper(mean: Mean) -> Array:
            return mean.value + _bound(divide(jnp.ones(()), mean.count), self.drift_alpha)

        whole = side.whole.including(value)
        cuts = (side.before.count == 0) | (upper(whole) <= upper(side.before))
        return Averages(whole=whole, before=choose(cuts, whole, side.before))

    def _rose(self, side: Averages, alpha: float) -> Array:
        n, m = side.before.count, side.whole.count - side.before.count
        bound = _bound(m / n / (n + m), alpha / 2)
        return (m > 0) & (side.whole.value - side.before.value >= bound)


@record
class Weighted:
    """An exponentially weighted mean, and the sum of its squared weights: 0 while empty."""

    value: Float[Array, ""]
    squares: Float[Array, ""]

    def including(self, value: Array, rate: float) -> "Weighted":
        share = jnp.where(self.squares > 0, rate, 1)
        return Weighted(
            value=self.value + share * (value - self.value),
            squares=share**2 + (1 - share) ** 2 * self.squares,
        )


@record
class WeightedAverages:
    """The weighted means of all values, of those up to the cut point, and of those after it."""

    whole: Weighted
    before: Weighted
    after: Weighted


@record
class HDDM_W(HoeffdingTest):
    """The test of exponentially weighted averages, for values from 0 to 1. It suits slow changes.

    It signals when the average since the cut point is `sqrt(D / 2 ln(1 / alpha))` above the one
    before it, where `D` is the sum of the squared weights of both.

    >>> import jbels
    >>> jbels.drift.detect(HDDM_W(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 250).tolist()
    [1027]

    Attributes:
        two_sided: Whether a fall counts too.
        warning_alpha: The significance level of a warning.
        drift_alpha: That of an alarm.
        rate: The weight of the newest value (`lambda`).
    """

    rate: float = 0.05

    def check(self) -> None:
        super().check()
        check_number("rate", self.rate, 1e-6, 1)

    def _start(self) -> WeightedAverages:
        empty = Weighted(value=jnp.zeros(()), squares=jnp.zeros(()))
        return WeightedAverages(whole=empty, before=empty, after=empty)

    def _advance(self, side: WeightedAverages, value: Array) -> WeightedAverages:
        def upper(mean: Weighted) -> Array:
            return mean.value + _bound(mean.squares, self.drift_alpha)

        whole = side.whole.including(value, self.rate)
        cuts = (side.before.squares == 0) | (upper(whole) < upper(side.before))
        kept = side.before, side.after.including(value, self.rate)
        before, after = choose(cuts, (whole, self._start().after), kept)
        return WeightedAverages(whole=whole, before=before, after=after)

    def _rose(self, side: WeightedAverages, alpha: float) -> Array:
        bound = _bound(side.before.squares + side.after.squares, alpha)
        return (side.after.squares > 0) & (side.after.value - side.before.value > bound)


def _bound(squared_weights: Array, alpha: float) -> Array:
    """A weighted sum of values from 0 to 1 exceeds its mean by this with a chance below `alpha`."""
    return jnp.sqrt(-squared_weights * jnp.log(alpha) / 2)
