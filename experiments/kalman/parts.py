"""What each part of KalmanBELS adds, on the first 20,000 rows of each stream.

The heads do not depend on the combiner. So they run once, and the combiner runs again with one
family's predictions replaced by uniform ones.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jbels
from experiments.common import parser, print_table, with_mean
from experiments.streams import CODES, PUBLIC, source
from jbels.core.loops import in_blocks
from jbels.data.arguments import roles_for
from jbels.learners.kalman.combiner import Combined, CombinerState
from jbels.learners.kalman.spec import default_spec
from jbels.learners.kalman.tasks import Classification, Targets
from jbels.studies.recording import record

SPEC = default_spec(jbels.KalmanBELS())
FAMILIES = {name: family.n_heads for name, family in SPEC.families}


@jax.jit
def judge(heads: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the accuracy of the whole combiner, and that of its votes averaged."""
    one_hot = jax.nn.one_hot(y, heads.shape[2])
    task = Classification(seen=one_hot.cumsum(axis=0) > one_hot)

    def block(state: CombinerState, rows: tuple) -> tuple:
        return SPEC.combiner.learn(state, rows[0], rows[1], 1.0, rows[2], lambda issued, _: issued)

    rows = heads, task, Targets(values=one_hot, weight=jnp.ones(len(y)))
    combined: Combined = in_blocks(block, SPEC.combiner.init(SPEC.n_heads), rows, 32)[1]
    votes = combined.base_predictions[:, SPEC.n_heads : -len(SPEC.combiner.stackers)].mean(axis=1)
    return jnp.mean(combined.prediction.argmax(axis=1) == y), jnp.mean(votes.argmax(axis=1) == y)


def losses(given: Any) -> Iterator[list[Any]]:
    family = np.repeat(list(FAMILIES), list(FAMILIES.values()))[None, :, None]
    for name in given.stream or [*PUBLIC, "sea-abrupt-01210"]:
        roles = roles_for(None, None, categorical=CODES.get(name, ()))
        x, y = record(source(given.data, name), *roles, regresses=False, limit=given.limit).arrays()
        state = jbels.init(jbels.KalmanBELS(), jax.random.key(0), x.shape[1], y.max() + 1)
        issued = np.asarray(jbels.scan(state, jbels.chunked(x, y, 1))[1].issued)
        heads, uniform = issued[:, 0, : SPEC.n_heads], 1 / state.n_classes
        whole, voted = judge(heads, y)
        without = [judge(np.where(family == own, uniform, heads), y)[0] for own in FAMILIES]
        yield [name, 100 * float(whole), *(100 * float(a - whole) for a in [*without, voted])]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--stream", action="append", help="default: all")
    options.add_argument("--limit", type=int, default=20_000)
    header = ["Stream", "All", *(f"No {name}" for name in [*FAMILIES, "stackers"])]
    print_table(header, with_mean(losses(options.parse_args())))
