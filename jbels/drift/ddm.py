"""DDM and EDDM, which watch a learner's errors."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.checks import check_count, check_number
from jbels.core.numerics import Sum, divide
from jbels.core.pytree import choose, record, static
from jbels.drift.detector import Detector, Signal
from jbels.drift.running import Mean


@record
class DDMState:
    """The errors so far, and `p` and `s` from when their sum was least."""

    errors: Mean
    least_rate: Float[Array, ""]
    least_deviation: Float[Array, ""]


@record
class DDM(Detector):
    """The Drift Detection Method of Gama, Medas, Castillo and Rodrigues (2004), for errors.

    After `n` values the error rate `p` has the deviation `s = sqrt(p (1 - p) / n)`. It signals when
    `p + s > p_min + level * s_min`, where `p_min` and `s_min` are from when `p + s` was least.

    >>> import jbels
    >>> jbels.drift.detect(DDM(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 250).tolist()
    [1057]

    Attributes:
        min_values: It tests once it has had more values than this.
        warning_level: The level of a warning.
        drift_level: The level of an alarm.
    """

    _bounded = True
    min_values: int = static(default=30)
    warning_level: float = 2.0
    drift_level: float = 3.0

    def check(self) -> None:
        check_count("min_values", self.min_values, least=0)
        check_number("warning_level", self.warning_level, 0)
        check_number("drift_level", self.drift_level, 0)

    def init(self) -> DDMState:
        return DDMState(errors=Mean.empty(), least_rate=jnp.ones(()), least_deviation=jnp.ones(()))

    def observe(self, state: DDMState, value: Array) -> tuple[DDMState, Signal]:
        errors = state.errors.including(value)
        rate, ready = errors.value, errors.count > self.min_values
        deviation = jnp.sqrt(jnp.maximum(rate * (1 - rate), 0) / errors.count)
        is_least = ready & (rate + deviation <= state.least_rate + state.least_deviation)
        p_min = jnp.where(is_least, rate, state.least_rate)
        s_min = jnp.where(is_least, deviation, state.least_deviation)

        def beyond(level: float) -> Array:
            return ready & ~is_least & (rate + deviation > p_min + level * s_min)

        state = DDMState(errors=errors, least_rate=p_min, least_deviation=s_min)
        return state, Signal(warning=beyond(self.warning_level), drift=beyond(self.drift_level))


@record
class EDDMState:
    """The gaps between errors, with their sum of squared deviations.

    Attributes:
        gap: The values since the last error.
        widest: The most that `p' + 2 s'` has been.
    """

    gaps: Mean
    scatter: Sum
    gap: Float[Array, ""]
    widest: Float[Array, ""]


@record
class EDDM(Detector):
    """The Early Drift Detection Method of Baena-Garcia and others (2006), for errors.

    The gaps between errors have the mean `p'` and the deviation `s'`. It signals when `p' + 2 s'`
    falls below a share of the most that it has been. A value above 0.5 is an error.

    >>> import jbels
    >>> jbels.drift.detect(EDDM(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 2500).tolist()
    [1490]

    Attributes:
        min_errors: It tests once it has had more errors than this.
        warning_ratio: The share for a warning (`alpha`).
        drift_ratio: The share for an alarm (`beta`).
    """

    _bounded = True
    min_errors: int = static(default=30)
    warning_ratio: float = 0.95
    drift_ratio: float = 0.9

    def check(self) -> None:
        check_count("min_errors", self.min_errors, least=0)
        check_number("warning_ratio", self.warning_ratio, 0, 1)
        check_number("drift_ratio", self.drift_ratio, 0, 1)

    def init(self) -> EDDMState:
        zero = jnp.zeros(())
        return EDDMState(gaps=Mean.empty(), scatter=Sum.zeros(), gap=zero, widest=zero)

    def observe(self, state: EDDMState, value: Array) -> tuple[EDDMState, Signal]:
        is_error, gap = value > 0.5, state.gap + 1
        gaps = state.gaps.including(gap)
        scatter = state.scatter.plus((gap - state.gaps.value) * (gap - gaps.value))
        gaps, scatter = choose(is_error, (gaps, scatter), (state.gaps, state.scatter))
        spacing = gaps.value + 2 * jnp.sqrt(jnp.maximum(divide(scatter.value, gaps.count - 1), 0))
        # The very first gaps are too few to set a record that means anything.
        widest = jnp.where(
            gaps.total.value > self.min_errors, jnp.maximum(state.widest, spacing), 0
        )
        gap = jnp.where(is_error, 0, gap)
        state = EDDMState(gaps=gaps, scatter=scatter, gap=gap, widest=widest)
        ratios = self.warning_ratio, self.drift_ratio
        warning, drift = (
            (gaps.count > self.min_errors) & (spacing < ratio * widest) for ratio in ratios
        )
        return state, Signal(warning=warning, drift=drift)
