"""The drift signal for classes: Page's CUSUM tests of the model's own probabilities.

Each test sums the log-likelihood ratio of an alternative over the predicted probabilities. While
those are right, a sum seldom grows, and its chance of passing `h` is about `exp(-h)` for each row.
The model soon adapts to a drift, so the alternatives are made to gain quickly:

- Labels have become more random than predicted. A large drift looks like this. The stackers would
  hide one within a few rows, so this test reads the slowest vote.
- One class has become likelier, or less likely, on the rows where the heads disagree or are unsure.
  A boundary that has moved a little looks like this.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import zeros
from jbels.core.pytree import choose, record
from jbels.learners.kalman.tasks import Classification, Targets

# The sum that raises an alarm with two classes.
ALARM = 12.0
# The tests wait for so many labelled rows at the start, and after an alarm.
WAIT_ROWS = 500
# The share of random labels that is always allowed for, and that of the first alternative.
USUAL_NOISE, DRIFTED_NOISE = 0.02, 0.5
# The change of a class's logit in the other alternatives, where the heads give it one half.
LOGIT_SHIFT = 1.2


@record
class DriftTests:
    """The CUSUM statistics, and the labelled rows since the start or an alarm, to `WAIT_ROWS`."""

    noise: Float[Array, ""]
    shifts: Float[Array, "2 classes"]
    waited: Float[Array, ""]


def init(n_classes: int) -> DriftTests:
    return DriftTests(noise=zeros(()), shifts=zeros((2, n_classes)), waited=zeros(()))


def learn(
    tests: DriftTests,
    proba: Float[Array, "rows classes"],
    last_vote: Float[Array, "rows classes"],
    heads: Float[Array, "rows heads classes"],
    task: Classification,
    targets: Targets,
) -> tuple[DriftTests, Bool[Array, " rows"]]:
    """Take in the labels of some rows, and return the rows that raise an alarm."""
    n_classes = jnp.sum(task.eligible, axis=1, keepdims=True, dtype=float)
    p, voted = ((1 - USUAL_NOISE) * each + USUAL_NOISE / n_classes for each in (proba, last_vote))
    noisier = (1 - DRIFTED_NOISE) * voted + DRIFTED_NOISE / n_classes
    noise = jnp.sum(targets.values * jnp.log(noisier / voted), axis=1)

    mean = heads.mean(axis=1).clip(0, 1)
    size = jnp.where(task.eligible, LOGIT_SHIFT * (4 * mean * (1 - mean)) ** 2, 0)
    shift = jnp.stack([size, -size], axis=1)
    shifts = shift * targets.values[:, None] - jnp.log1p(p[:, None] * jnp.expm1(shift))
    # More classes are more tests, and so more chances of a false alarm.
    alarm_at = ALARM + jnp.log(n_classes[:, 0] / 2)

    def advance(tests: DriftTests, row: tuple) -> tuple[DriftTests, Array]:
        labelled, alarm_at, noise, shifts = row
        counts = jnp.where(tests.waited >= WAIT_ROWS, labelled, 0)
        tests = DriftTests(
            noise=jnp.maximum(tests.noise + counts * noise, 0),
            shifts=jnp.maximum(tests.shifts + counts * shifts, 0),
            waited=jnp.minimum(tests.waited + labelled, WAIT_ROWS),
        )
        alarm = (labelled > 0) & (jnp.maximum(tests.noise, tests.shifts.max()) > alarm_at)
        return choose(alarm, init(proba.shape[1]), tests), alarm

    rows = targets.labelled, alarm_at, noise, shifts
    return jax.lax.scan(advance, tests, jax.lax.stop_gradient(rows))
