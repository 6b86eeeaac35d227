"""BELS's warm-up search (Section IV-B of its paper)."""

import copy
import dataclasses
import functools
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
from jbels.core.pytree import Tree
from jbels.core.screening import screen
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Data, Table
from jbels.engine.backends.programs import for_device
from jbels.evaluation.accumulators import METRICS
from jbels.layers.scaling import SCALINGS
from jbels.learners.bels import learner as bels
from jbels.learners.bels.config import BELS
from jbels.learners.functional import init
from jbels.learners.registry import plain_config
from jbels.studies import choosing
from jbels.studies.choosing import Predictions

RULES = ("cautious", "paper")
# The first candidate wins a tie, so each axis starts with its cheapest choice. The exception is the
# size: first rows that every size gets right do not show that one node will do for the later ones.
MIDDLE, SMALL, LARGE = SIZES = ((5, 5, 50), (5, 5, 1), (10, 10, 100))
CHUNK_SIZES = (50, 20, 10, 5, 2)
PAPERS_RIDGE = BELS().ridge
# The cautious rule's sizes and ridges, each with chunks of 50 and the standard scaling. The feature
# nodes drift a little with each chunk, and with the paper's tiny ridge the heads fit label noise
# along that drift. A light ridge spares the middle size its slow start, and a firm one suits the
# nearly linear small size on noisy streams.
FAVOURITES = (
    (MIDDLE, PAPERS_RIDGE),
    (MIDDLE, 0.01),
    (LARGE, PAPERS_RIDGE),
    (SMALL, 1.0),
    (SMALL, PAPERS_RIDGE),
)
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
    rule: str = "cautious",
) -> BELS:
    """Return a `BELS` config that does well, test-then-train, on a stream's first rows.

    It tries the paper's three sizes and five chunk sizes with each scaling. It reads at most 1,000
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
        rule: `"paper"` keeps the best. `"cautious"` keeps the best of a few with chunks of 50 and
            the standard scaling, two of which have a larger ridge, unless another one leads by
            more than chance or the labels come in runs.
    """
    limits = Limits()
    with open_table(xs, {} if ys is None else {"ys": ys}, limits) as table:
        encoder = infer_encoder(table, Roles(), limits, regresses=False, infer_task=True)
        return search(table, encoder, WARMUP_ROWS, metric, seed, fixed or {}, limits, rule=rule)


def search(
    table: Table,
    encoder: Encoder,
    n_rows: int,
    metric: str,
    seed: int,
    fixed: Fields,
    limits: Limits,
    skip_bad_rows: bool = False,
    rule: str = "cautious",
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
    return best(rows.x, rows.y, encoder.n_outputs, metric, seed, fixed, rule)


def best(
    x: NDArray,
    y: NDArray,
    n_classes: int,
    metric: str,
    seed: int,
    fixed: Fields,
    rule: str = "cautious",
) -> BELS:
    check_choice("metric", metric, METRICS)
    check_choice("rule", rule, RULES)
    grid, favourites = run_candidates(x, y, n_classes, seed, fixed)
    if rule == "paper":
        return choosing.best_of(grid, y, metric)
    return choosing.cautious(grid, favourites, y, metric)


def run_candidates(
    x: NDArray, y: NDArray, n_classes: int, seed: int, fixed: Fields
) -> tuple[Predictions, Predictions]:
    """Return the predictions of the paper's grid, and those of the cautious rule's favourites."""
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
        """Return a config with each scaling, their predictions, and its index among them."""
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

    runs: list[tuple[BELS, Array, int]] = []
    # The largest size runs while the others compile.
    for model in reversed(dict.fromkeys(_config(size, fixed) for size in SIZES)):
        runs[:0] = [a for n in chunk_sizes for a in start(dataclasses.replace(model, chunk_size=n))]
    grid = {config: np.asarray(predicted)[i] for config, predicted, i in runs}
    usual = {"chunk_size": CHUNK_SIZES[0], "scaling": "standard"}
    favourites = [_config(size, {**usual, "ridge": ridge, **fixed}) for size, ridge in FAVOURITES]
    more = [run for config in favourites if config not in grid for run in start(config)]
    known = grid | {config: np.asarray(predicted)[i] for config, predicted, i in more}
    return grid, {config: known[config] for config in favourites}


@functools.cache
def _compiler_options() -> dict | None:
    """XLA's options come and go between releases, so try them on an empty program."""
    try:
        jax.jit(lambda: 0, compiler_options=QUICK_COMPILE)()
    except jax.errors.JaxRuntimeError:
        return None
    return QUICK_COMPILE if jax.default_backend() == "cpu" else None


def _config(size: tuple[int, int, int], fields: Fields) -> Tree:
    sizes = dict(zip(("n_groups", "group_size", "n_enhancement"), size, strict=True))
    # Plain numbers make a config hashable, whatever kind of array was given.
    return plain_config(BELS(**{**sizes, **fields}))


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
