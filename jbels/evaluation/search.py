"""BELS's warm-up search (Section IV-B of its paper)."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpy.typing import NDArray

from jbels.core.checks import check_choice, check_seed
from jbels.core.chunk import Chunk
from jbels.core.compiling import compile_quickly
from jbels.core.loops import scan_first
from jbels.core.screening import screen
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Table
from jbels.evaluation.metrics import METRICS, Scores
from jbels.evaluation.scans import for_device
from jbels.layers.scaling import SCALINGS
from jbels.learners import bels
from jbels.learners.bels import BELS
from jbels.learners.functional import init
from jbels.learners.protocol import shape_of

# The first candidate wins a tie, so each axis starts with its cheapest choice. The exception is the
# size: first rows that every size gets right do not show that one node will do for the later ones.
SIZES = ((5, 5, 50), (5, 5, 1), (10, 10, 100))
CHUNK_SIZES = (50, 20, 10, 5, 2)
# The feature nodes drift a little with each chunk. With the paper's tiny ridge the heads fit label
# noise along that drift, so standardised columns are also tried with this one.
FIRM_RIDGE = 1.0
WARMUP_ROWS = 1000
# Most steps of the search have few rows, so its heads absorb small blocks.
BLOCK = 5


def warmup_rows(n_rows: int) -> int:
    """Return how many rows of a stream the paper's search reads."""
    return WARMUP_ROWS if n_rows >= 2000 else min(n_rows, 100)


def select(
    xs: Any,
    ys: Any = None,
    *,
    metric: str = "accuracy",
    seed: int = 0,
    fixed: Mapping[str, Any] | None = None,
) -> BELS:
    """Return the `BELS` config that does best, test-then-train, on a stream's first rows.

    It tries the paper's three sizes and five chunk sizes with each scaling, and the standard
    scaling also with a ridge of 1. It reads at most 1,000 rows and scores them from row 300, or
    from half way if that comes first.

    Args:
        xs: Features, as for `evaluate`.
        ys: Labels. Without them, the last column of a table is taken.
        metric: `"accuracy"`, `"kappa"`, `"kappa_temporal"`, `"macro_f1"` or
            `"balanced_accuracy"`.
        seed: Fixes the random weights; give `evaluate` the same.
        fixed: Config fields to set rather than search, such as `{"max_pool": 0}`.
            `{"ridge": 2**-30}` keeps to the paper's ridge.
    """
    limits = Limits()
    with open_table(xs, {} if ys is None else {"ys": ys}, limits) as table:
        encoder = infer_encoder(table, Roles(), limits, regresses=False, eager=True)
        return search(table, encoder, WARMUP_ROWS, metric, seed, fixed or {}, limits)


def search(
    table: Table,
    encoder: Encoder,
    n_rows: int,
    metric: str,
    seed: int,
    fixed: Mapping[str, Any],
    limits: Limits,
    skip_bad_rows: bool = False,
) -> BELS:
    """Do the work of `select` on the next `n_rows` rows of a table, and leave them unread."""
    encoder = copy.deepcopy(encoder)
    rows = encoder.encode(table.peek(n_rows), table, limits, skip_bad_rows)
    if rows.failure:
        raise ValueError(rows.failure)
    if encoder.n_outputs == 0:
        raise ValueError(
            f"none of the first rows of {table.name} has a label to choose settings by"
        )
    return best(rows.x, rows.y, encoder.n_outputs, metric, seed, fixed)


def best(
    x: NDArray, y: NDArray, n_classes: int, metric: str, seed: int, fixed: Mapping[str, Any]
) -> BELS:
    scored = score_candidates(x, y, n_classes, metric, seed, fixed)
    return max(scored, key=lambda pair: -math.inf if math.isnan(pair[1]) else pair[1])[0]


def score_candidates(
    x: NDArray, y: NDArray, n_classes: int, metric: str, seed: int, fixed: Mapping[str, Any]
) -> list[tuple[BELS, float]]:
    check_choice("metric", metric, METRICS)
    check_seed(seed)
    for name in fixed:
        check_choice("a field of BELS", name, [field.name for field in dataclasses.fields(BELS)])
    bels.check(BELS(**fixed))
    chunk_sizes = (fixed["chunk_size"],) if "chunk_size" in fixed else CHUNK_SIZES
    scalings = (fixed["scaling"],) if "scaling" in fixed else SCALINGS
    settings = [(scaling, BELS(**fixed).ridge) for scaling in scalings]
    if "standard" in scalings and "ridge" not in fixed:
        settings.append(("standard", FIRM_RIDGE))
    models: list[BELS] = []
    for size in SIZES:
        fields = dict(zip(("n_groups", "group_size", "n_enhancement"), size, strict=True))
        if (model := BELS(**{**fields, **fixed})) not in models:
            models.append(model)

    x = for_device(x)
    indices = np.array([SCALINGS.index(scaling) for scaling, _ in settings])
    ridges = for_device(np.array([ridge for _, ridge in settings], float))
    # The largest size runs while the others compile.
    predictions: list[Array] = []
    for model in reversed(models):
        arguments = model, jax.random.key(seed), x, y, indices, ridges
        program = compile_quickly(_predict_all, arguments, (n_classes, chunk_sizes))
        predictions.insert(0, program(*arguments))

    rows = np.flatnonzero((y >= 0) & (np.arange(len(y)) >= min(len(y) // 2, 300)))
    no_change_hits = int(np.sum(y[rows][1:] == y[rows][:-1]))
    scored = []
    for (model, chunk_size, (scaling, ridge)), predicted in zip(
        itertools.product(models, chunk_sizes, settings),
        np.reshape(predictions, (-1, len(y))),
        strict=True,
    ):
        scores = Scores()
        scores.add(y[rows], predicted[rows])
        config = dataclasses.replace(model, chunk_size=chunk_size, scaling=scaling, ridge=ridge)
        temporal = metric == "kappa_temporal"
        scored.append(
            (config, scores.gain_over(no_change_hits) if temporal else getattr(scores, metric))
        )
    return scored


def _predict_all(
    model: BELS,
    key: Array,
    x: Array,
    y: Array,
    scalings: Array,
    ridges: Array,
    n_classes: int,
    chunk_sizes: tuple[int, ...],
) -> Int[Array, "chunk_sizes settings rows"]:
    """Run every candidate of one size. All chunks are padded to the longest, and masked.

    The pairs of a scaling and a ridge run side by side under `vmap`. The chunk sizes take turns,
    or else all of them would take as many steps as the smallest.
    """
    offsets = jnp.arange(max(chunk_sizes))
    steps = jnp.arange(-(-len(x) // min(chunk_sizes)))

    def run(chunk_size: Array, scaling: Array, ridge: Array) -> Array:
        def step(state: bels.BELSState, i: Array) -> tuple[bels.BELSState, Array]:
            index = i * chunk_size + offsets
            chunk = Chunk(x=x[index], y=y[index], mask=(offsets < chunk_size) & (index < len(x)))
            rows, _ = screen(chunk, shape_of(state))
            state, output = bels.step_as(state, rows, scaling, chunk_size, BLOCK)
            return state, output.prediction

        state = init(dataclasses.replace(model, ridge=ridge), key, x.shape[1], n_classes)
        _, predictions = scan_first(-(-len(x) // chunk_size), step, state, steps)
        return predictions[jnp.divmod(jnp.arange(len(x)), chunk_size)]

    side_by_side = jax.vmap(run, in_axes=(None, 0, 0))
    return jax.lax.map(lambda size: side_by_side(size, scalings, ridges), jnp.array(chunk_sizes))
