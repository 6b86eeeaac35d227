"""ADWIN, in a form that tests many values at once.

The paper's ADWIN2 keeps its window as `M` buckets of each size 1, 2, 4, ..., and tries a cut at
every edge between two. Here the edges are kept in their place: for each level `l`, the latest `M`
odd multiples of `2^l`, with the sum of the values before each. They are as dense, but their places
follow from the count alone and nothing is merged. So all the tests of a block are one array.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from jbels.core.checks import check_count, check_number
from jbels.core.numerics import Sum
from jbels.core.pytree import choose, record, static
from jbels.drift.detector import Detector, Signal, alarms_by_block, no_warning

# A window that has grown to 2^30 values starts afresh, so that int32 can count it.
N_LEVELS, MAX_WINDOW = 28, 2**30
# `detect` makes so many tests at once, and wastes those that follow an alarm.
TESTS_AT_ONCE = 32
VALUES_IN_A_CALL = 2**17


@record
class ADWINState:
    """The window since the last alarm. Sums are of the values less `origin`, to keep their digits.

    Attributes:
        origin: The first value.
        before_cut: The sum up to each cut, of shape `(levels, n_buckets)`, newest first.
    """

    count: Int[Array, ""]
    origin: Float[Array, ""]
    total: Sum
    squares: Sum
    before_cut: Sum


@record
class ADWIN(Detector):
    """The adaptive window of Bifet and Gavalda (2007), for a rise or a fall in the mean.

    It signals when its window can be cut into parts of `n0` and `n1` values whose means differ by
    over `sqrt(2 v L / m) + 2 L / (3 m)`. Here `v` is the window's variance, `1 / m` is
    `1 / n0 + 1 / n1`, and `L` is `ln(2 ln(n0 + n1) / delta)`. The bound is for values from 0 to 1.

    >>> import jbels
    >>> jbels.drift.detect(ADWIN(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 250).tolist()
    [1055]

    Attributes:
        period: It tests after every so many values.
        n_buckets: The paper's `M`. More gives more cuts to try.
        min_values: The least that `n0` and `n1` may be.
        delta: About the chance of a false alarm in one test.
    """

    period: int = static(default=32)
    n_buckets: int = static(default=5)
    min_values: int = static(default=5)
    delta: float = 0.002

    def check(self) -> None:
        check_count("period", self.period)
        check_count("n_buckets", self.n_buckets)
        check_count("min_values", self.min_values)
        check_number("delta", self.delta, 1e-30, 1)

    def init(self) -> ADWINState:
        return ADWINState(
            count=jnp.zeros((), jnp.int32),
            origin=jnp.zeros(()),
            total=Sum.zeros(),
            squares=Sum.zeros(),
            before_cut=Sum.zeros(N_LEVELS, self.n_buckets),
        )

    def observe(self, state: ADWINState, value: Array) -> tuple[ADWINState, Signal]:
        state, first_alarm = _advance(self, state, value[None], jnp.int32(1))
        return state, no_warning(first_alarm == 0)

    def _alarms(self, values: NDArray) -> NDArray:
        if type(self) is not ADWIN:
            return super()._alarms(values)
        return alarms_by_block(functools.partial(_run, self), self.init(), values, VALUES_IN_A_CALL)


def _advance(
    config: ADWIN, state: ADWINState, values: Float[Array, " block"], n_values: Int[Array, ""]
) -> tuple[ADWINState, Int[Array, ""]]:
    """Take in the first `n_values`. Also return the place of the first alarm, or `n_values`."""
    origin = jnp.where(state.count == 0, values[0], state.origin)
    centred = values - origin
    sums, squares = jnp.cumsum(centred), jnp.cumsum(centred**2)
    # The sums up to every old cut and every new place, less that of the old window.
    old, total = state.before_cut, state.total
    table = jnp.append((old.value - total.value) - (old.excess - total.excess), sums)

    places = config.period * jnp.arange(-(-len(values) // config.period), dtype=jnp.int32)
    places += config.period - 1 - state.count % config.period
    counts = state.count + places + 1
    cuts, entries = _cuts(config, state.count, counts)
    mean = (total.value + sums[places]) / counts.astype(float)
    variance = (state.squares.value + squares[places]) / counts.astype(float) - mean**2
    after_cut = sums[places][:, None] - table.at[entries].get(mode="promise_in_bounds")
    alarms = _differ(config, counts, mean, variance, cuts, after_cut)

    count, last = state.count + n_values, n_values - 1
    entries = _cuts(config, state.count, count[None])[1].reshape(old.value.shape)
    kept = jax.tree.map(lambda part: part.ravel()[entries], old)
    later = ADWINState(
        count=count,
        origin=origin,
        total=total.plus(sums[last]),
        squares=state.squares.plus(squares[last]),
        before_cut=choose(entries < old.value.size, kept, total.plus(table[entries])),
    )
    first_alarm = jnp.minimum(jnp.where(alarms, places, n_values).min(), n_values)
    return choose(count < MAX_WINDOW, later, config.init()), first_alarm


def _cuts(
    config: ADWIN, old_count: Int[Array, ""], counts: Int[Array, " tests"]
) -> tuple[Int[Array, "tests cuts"], Int[Array, "tests cuts"]]:
    """Return how many values precede each cut, below 1 for none, and their place in `table`."""
    n_cuts = N_LEVELS * config.n_buckets
    entries = jnp.arange(n_cuts, dtype=jnp.int32)[None]
    level, back = jnp.divmod(entries, config.n_buckets)

    def n_odd_multiples(count: Array) -> Array:
        return (count + (1 << level)) >> (level + 1)

    so_far = n_odd_multiples(counts[:, None])
    cuts = (2 * jnp.maximum(so_far - back, 0) - 1) << level
    moved = entries - (so_far - n_odd_multiples(old_count))
    return cuts, jnp.where(cuts > old_count, n_cuts + cuts - old_count - 1, jnp.maximum(moved, 0))


def _differ(
    config: ADWIN,
    counts: Int[Array, " tests"],
    mean: Float[Array, " tests"],
    variance: Float[Array, " tests"],
    cuts: Int[Array, "tests cuts"],
    after_cut: Float[Array, "tests cuts"],
) -> Bool[Array, " tests"]:
    """Make the paper's test, multiplied by `m` and squared, which spares a root for each cut."""
    n, n0, n1 = counts.astype(float), cuts.astype(float), (counts[:, None] - cuts).astype(float)
    confidence = jnp.log(2 * jnp.log(jnp.maximum(n, 2)) / config.delta)
    excess = jnp.abs(after_cut - n1 * mean[:, None]) - 2 / 3 * confidence[:, None]
    bound = (2 * jnp.maximum(variance, 0) * confidence / n)[:, None] * n0 * n1
    margin = jnp.where(
        jnp.minimum(n0, n1) >= config.min_values, excess * jnp.abs(excess) - bound, 0
    )
    return margin.max(axis=1) > 0


@jax.jit
def _run(config: ADWIN, state: ADWINState, values: Array) -> tuple[ADWINState, Array]:
    """Do as a scan of `step` would, a block at a time. NaN may only come at the end."""
    size = min(TESTS_AT_ONCE * config.period, len(values))
    padded, end = (
        jnp.pad(jnp.nan_to_num(values), (0, size)),
        jnp.isfinite(values).sum(dtype="int32"),
    )

    def run_block(loop: tuple) -> tuple:
        start, state, drifts = loop
        n_values = jnp.minimum(size, end - start)
        block = jax.lax.dynamic_slice_in_dim(padded, start, size)
        state, first_alarm = _advance(config, state, block, n_values)
        found, last = first_alarm < n_values, start + jnp.minimum(first_alarm, n_values - 1)
        return last + 1, choose(found, config.init(), state), drifts.at[last].set(found)

    start = jnp.int32(0), state, jnp.zeros(len(values), bool)
    return jax.lax.while_loop(lambda loop: loop[0] < end, run_block, start)[1:]
