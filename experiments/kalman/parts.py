"""What each part of KalmanBELS adds, on the first 20,000 rows of each stream.

The heads do not depend on the combiner. So they run once, and the combiner runs again with one
family's predictions replaced by uniform ones. The others then still read the columns by the
trees' relevance, which the last column, `trees=False`, does without.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jbels
from experiments.common import locate, parser, print_table, stored_as, with_mean
from experiments.streams import CODES, PUBLIC
from jbels.core.loops import in_blocks
from jbels.data.arguments import roles_for
from jbels.learners.kalman.combiner import Combined, CombinerState
from jbels.learners.kalman.spec import default_spec
from jbels.learners.kalman.tasks import Classification, Targets
from jbels.studies.recording import record

SPEC = default_spec(jbels.KalmanBELS())
HEADS = [name for name, family in SPEC.families for _ in range(family.n_heads)]
PARTS = {
    "trees": ["trees"],
    "broad": ["broad"],
    "logistic": ["logistic"],
    "neighbours": ["long_window", "short_window"],
}
NAMES = ["electricity", "usenet", "weather", "moving_squares", "rotating_hyperplane"]
NAMES += ["agrawal", "churn", "letter", "random_tree", "telescope"]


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
    for name in given.stream or NAMES:
        path = locate(given.data if name in PUBLIC else given.tables / "classes", name)
        roles = roles_for(None, None, categorical=CODES.get(name, ()) if name in PUBLIC else ())
        x, y = record(path, *roles, regresses=False, limit=given.limit).arrays()
        state = jbels.init(jbels.KalmanBELS(), jax.random.key(0), x.shape[1], y.max() + 1)
        issued = np.asarray(jbels.scan(state, jbels.chunked(x, y, 1))[1].issued)
        heads, uniform = issued[:, 0, : SPEC.n_heads], 1 / state.n_classes
        whole, voted = map(float, judge(heads, y))
        masks = [np.isin(HEADS, own)[None, :, None] for own in PARTS.values()]
        without = [float(judge(np.where(mask, uniform, heads), y)[0]) for mask in masks]
        plain = jbels.evaluate(jbels.KalmanBELS(trees=False), x, y).accuracy
        yield [name, 100 * whole, *(100 * (a - whole) for a in [*without, voted, plain])]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tables", type=Path, default="../shared/tables", help="their folder")
    options.add_argument("--stream", action="append", help="default: five streams and five tables")
    options.add_argument("--limit", type=int, default=20_000)
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    header = ["Stream", "All", *(f"No {name}" for name in [*PARTS, "stackers"]), "`trees=False`"]
    print_table(header, with_mean(losses(given)), stored_as("parts", given.store))
