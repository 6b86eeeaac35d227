"""BELS's warm-up search (Section IV-B of its paper)."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpy.typing import NDArray

from jbels.core.checks import check_choice, check_seed
from jbels.core.chunk import Chunk
from jbels.core.loops import scan_first
from jbels.core.screening import screen
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Data, Table
from jbels.evaluation.accumulators import METRICS, ConfusionMatrix
from jbels.layers.scaling import SCALINGS
from jbels.learners.bels import learner as bels
from jbels.learners.bels.learner import BELS
from jbels.learners.functional import init
from jbels.runtime.programs import for_device

# The first candidate wins a tie, so each axis starts with its cheapest choice. The exception is the
# size: first rows that every size gets right do not show that one node will do for the later ones.
SIZES = ((5, 5, 50), (5, 5, 1), (10, 10, 100))
CHUNK_SIZES = (50, 20, 10, 5, 2)
# The feature nodes drift a little with each chunk, and with the paper's tiny ridge the heads fit
# label noise along that drift. So a winner with large chunks is tried again with a strong ridge. As
# a rival of the others it would win too often, since the drift is largest in the first rows.
STRONG_RIDGE, LARGE_CHUNK = 1.0, 20
WARMUP_ROWS = 1000
# Most steps of the search have few rows, so its heads absorb small blocks.
BLOCK = 5
# The search runs for about as long as it compiles. On a CPU these options of XLA's more than halve
# the compile time, and slow the program by up to a half.
QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
# Values for some fields of a config, which are of several types.
Fields = Mapping[str, Any]


def warmup_rows(n_rows: int) -> int:
    """Return how many rows of a stream the paper's search reads."""
    return WARMUP_ROWS if n_rows >= 2000 else min(n_rows, 100)


def select(
    xs: Data,
    ys: Data = None,
    *,
    metric: str = "accuracy",
    seed: int = 0,
    fixed: Fields | None = None,
) -> BELS:
    """Return the `BELS` config that does best, test-then-train, on a stream's first rows.

    It tries the paper's three sizes and five chunk sizes with each scaling. A winner with chunks
    of 20 or more then meets one with the standard scaling and a ridge of 1. It reads at most 1,000
    rows and scores them from row 300, or from half way if that comes first.

    >>> import jbels
    >>> small = {"n_groups": 1, "group_size": 2, "n_enhancement": 1, "max_heads": 2, "max_pool": 0}
    >>> config = jbels.select(*jbels.data.sea(jax.random.key(0), 100), fixed=small)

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
        encoder = infer_encoder(table, Roles(), limits, regresses=False, infer_task=True)
        return search(table, encoder, WARMUP_ROWS, metric, seed, fixed or {}, limits)


def search(
    table: Table,
    encoder: Encoder,
    n_rows: int,
    metric: str,
    seed: int,
    fixed: Fields,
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


def best(x: NDArray, y: NDArray, n_classes: int, metric: str, seed: int, fixed: Fields) -> BELS:
    return _winner(score_candidates(x, y, n_classes, metric, seed, fixed))


def score_candidates(
    x: NDArray, y: NDArray, n_classes: int, metric: str, seed: int, fixed: Fields
) -> list[tuple[BELS, float]]:
    check_choice("metric", metric, METRICS)
    check_seed(seed)
    for name in fixed:
        check_choice("a field of BELS", name, [field.name for field in dataclasses.fields(BELS)])
    bels.check(BELS(**fixed))
    chunk_sizes = (fixed["chunk_size"],) if "chunk_size" in fixed else CHUNK_SIZES
    scalings = (fixed["scaling"],) if "scaling" in fixed else SCALINGS
    indices = np.array([SCALINGS.index(name) for name in scalings])
    data = jax.random.key(seed), for_device(x), y, indices
    programs: dict[tuple, Callable] = {}
    jitted = jax.jit(_predict, static_argnums=(6, 7), compiler_options=_compiler_options())

    def start(config: BELS) -> list[tuple[BELS, Array, int]]:
        """Return a config with each scaling, their predictions, and its place among them."""
        # These two are traced, so the config must not carry them into the program's type.
        model = dataclasses.replace(config, chunk_size=1, scaling=scalings[0])
        arguments = model, *data, for_device(np.array(config.chunk_size))
        if (size := (model.n_groups, model.group_size, model.n_enhancement)) not in programs:
            programs[size] = jitted.lower(*arguments, n_classes, chunk_sizes).compile()
        predictions = programs[size](*arguments)
        return [
            (dataclasses.replace(config, scaling=name), predictions, i)
            for i, name in enumerate(scalings)
        ]

    def scored(runs: list[tuple[BELS, Array, int]]) -> list[tuple[BELS, float]]:
        return [(config, _score(y, np.asarray(own)[i], metric)) for config, own, i in runs]

    runs: list[tuple[BELS, Array, int]] = []
    # The largest size runs while the others compile.
    for model in reversed(_sizes(fixed)):
        runs[:0] = [a for n in chunk_sizes for a in start(dataclasses.replace(model, chunk_size=n))]
    candidates = scored(runs)
    winner = _winner(candidates)
    if winner.chunk_size >= LARGE_CHUNK and "ridge" not in fixed and scalings[-1] == "standard":
        candidates += scored(start(dataclasses.replace(winner, ridge=STRONG_RIDGE))[-1:])
    return candidates


@functools.cache
def _compiler_options() -> dict | None:
    """XLA's options come and go between releases, so try them on an empty program."""
    try:
        jax.jit(lambda: 0, compiler_options=QUICK_COMPILE)()
    except jax.errors.JaxRuntimeError:
        return None
    return QUICK_COMPILE if jax.default_backend() == "cpu" else None


def _sizes(fixed: Fields) -> list[BELS]:
    models: list[BELS] = []
    for size in SIZES:
        fields = dict(zip(("n_groups", "group_size", "n_enhancement"), size, strict=True))
        if (model := BELS(**{**fields, **fixed})) not in models:
            models.append(model)
    return models


def _score(y: NDArray, predicted: NDArray, metric: str) -> float:
    rows = np.flatnonzero((y >= 0) & (np.arange(len(y)) >= min(len(y) // 2, 300)))
    scores = ConfusionMatrix()
    scores.add(y[rows], predicted[rows])
    if metric == "kappa_temporal":
        return scores.gain_over(int(np.sum(y[rows][1:] == y[rows][:-1])))
    return getattr(scores, metric)


def _winner(scored: list[tuple[BELS, float]]) -> BELS:
    return max(scored, key=lambda pair: -math.inf if math.isnan(pair[1]) else pair[1])[0]


def _predict(
    model: BELS,
    key: Array,
    x: Array,
    y: Array,
    scalings: Array,
    chunk_size: Array,
    n_classes: int,
    chunk_sizes: tuple[int, ...],
) -> Int[Array, "scalings rows"]:
    """Run the scalings side by side. One program serves all `chunk_sizes`, by masking rows."""
    state = init(model, key, x.shape[1], n_classes)
    offsets = jnp.arange(max(chunk_sizes))
    steps = jnp.arange(-(-len(x) // min(chunk_sizes)))

    def run(scaling: Array) -> Array:
        def step(state: bels.BELSState, i: Array) -> tuple[bels.BELSState, Array]:
            index = i * chunk_size + offsets
            chunk = Chunk(x=x[index], y=y[index], mask=(offsets < chunk_size) & (index < len(x)))
            rows, _ = screen(chunk, state.data_shape)
            state, output = bels.step_as(state, rows, scaling, chunk_size, BLOCK)
            return state, output.prediction

        _, predictions = scan_first(-(-len(x) // chunk_size), step, state, steps)
        return predictions[jnp.divmod(jnp.arange(len(x)), chunk_size)]

    return jax.vmap(run)(scalings)
