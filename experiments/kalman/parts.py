"""What each part of KalmanBELS adds, on the first 20,000 rows of each stream.

The heads do not depend on the jury. So they run once, and the jury runs again with one family's
opinions replaced by uniform ones.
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
from jbels.evaluation.arguments import roles_for
from jbels.layers.filters import Lesson
from jbels.learners import jury, panel
from jbels.studies.recording import record

FAMILIES = {
    "broad": len(panel.BROAD),
    "linear": len(panel.LINEAR),
    "diagonal": len(panel.DIAGONAL),
    "neighbour": len(panel.DISTANT) + len(panel.RECENT),
}


@jax.jit
def judge(opinions: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the accuracy of the whole jury, and that of its first two votes averaged."""
    target = jax.nn.one_hot(y, opinions.shape[2])
    known = target.cumsum(axis=0) > 0
    before = jnp.concatenate([jnp.ones_like(known[:1]), known[:-1]])

    def block(state: jury.Jury, rows: tuple) -> tuple:
        return jury.learn(jbels.KalmanBELS(), state, rows[0], None, *rows[1:])

    lesson = Lesson(target=target, weight=jnp.ones(len(y)), known=known)
    verdict: jury.Verdict = in_blocks(block, jury.init(), (opinions, lesson, before), 32)[1]
    votes = verdict.parts[:, panel.N_HEADS : jury.N_INPUTS].mean(axis=1)
    return jnp.mean(verdict.forecast.argmax(axis=1) == y), jnp.mean(votes.argmax(axis=1) == y)


def losses(given: Any) -> Iterator[list[Any]]:
    family = np.repeat(list(FAMILIES), list(FAMILIES.values()))[None, :, None]
    for name in given.stream or [*PUBLIC, "sea-abrupt-01210"]:
        roles = roles_for(None, None, categorical=CODES.get(name, ()))
        x, y = record(source(given.data, name), *roles, regresses=False, limit=given.limit).arrays()
        state = jbels.init(jbels.KalmanBELS(), jax.random.key(0), x.shape[1], y.max() + 1)
        issued = np.asarray(jbels.scan(state, jbels.chunked(x, y, 1))[1].issued)
        opinions, uniform = issued[:, 0, : panel.N_HEADS], 1 / state.n_classes
        whole, voted = judge(opinions, y)
        without = [judge(np.where(family == own, uniform, opinions), y)[0] for own in FAMILIES]
        yield [name, 100 * float(whole), *(100 * float(a - whole) for a in [*without, voted])]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--stream", action="append", help="default: all")
    options.add_argument("--limit", type=int, default=20_000)
    header = ["Stream", "All", *(f"No {name}" for name in [*FAMILIES, "stackers"])]
    print_table(header, with_mean(losses(options.parse_args())))
