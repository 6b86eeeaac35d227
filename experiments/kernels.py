"""Time each hot kernel against this machine's limit.

The limit is the longer of two times: the kernel's arithmetic at the rate of a large matrix
product, and one read and write of its state at the speed of a plain pass over as many bytes.
"""

import collections
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jbels
from experiments.common import keep_to_one_core, parser, print_table, stored_as
from jbels.core.numerics import Sum, matmul
from jbels.layers import broad, least_squares
from jbels.learners.aoselm import gram
from jbels.learners.bels import heads
from jbels.learners.kalman import kernel
from jbels.learners.kalman.spec import TREES

ROUNDS, N_HEADS = 7, 75
# A pass over fewer values than this would time the loop around it, and not the memory.
SHORTEST_PASS = 8192
RNG = np.random.default_rng(0)


class Kernel(NamedTuple):
    """`step(state, rows)` returns a state and an output, for rows of some `shape`.

    Attributes:
        flops: The leading terms of its arithmetic.
        touched: How many values it reads and writes, if not its whole state.
    """

    step: Callable[[Any, Any], tuple[Any, Any]]
    state: Any
    shape: tuple[int, ...]
    flops: float
    touched: int | None = None


def timer(timed: Kernel, n_calls: int) -> Callable[[], float]:
    """Return a function that gives the seconds of one call, inside a scan over fresh rows."""
    rows = jnp.asarray(RNG.random((n_calls, *timed.shape), np.float32))
    program = jax.jit(lambda state, rows: jax.lax.scan(timed.step, state, rows), donate_argnums=0)
    states = [program(jax.tree.map(jnp.copy, timed.state), rows)[0]]

    def seconds() -> float:
        jax.block_until_ready(states)
        started = time.perf_counter()
        states[0] = jax.block_until_ready(program(states[0], rows))[0]
        return (time.perf_counter() - started) / n_calls

    return seconds


def bels_kernels() -> Iterator[tuple[str, Kernel]]:
    """W3's chunks of 50 condense to about 25 rows before the heads see them."""
    slots = jnp.arange(N_HEADS, dtype=jnp.int32)
    for name, d, k, c in ("W1", 26, 2, 2), ("W2", 75, 20, 15), ("W3", 200, 25, 2):

        def learn(stack: Any, a: jax.Array, c: int = c) -> tuple:
            return heads.learn(stack, slots, a, a[:, :c], jnp.ones(len(a))), None

        stack = least_squares.empty(d, c, 1.0, layers=(N_HEADS,))
        flops = N_HEADS * 2 * k * d * (3 * d + 2 * c + 2 * k)
        yield f"BELS, {name}: 75 heads learn", Kernel(learn, stack, (k, d), flops)

    def score(state: tuple, a: jax.Array) -> tuple:
        stack, order = state
        return (stack, order[::-1]), heads.scores(stack, order, a)

    state = least_squares.empty(75, 15, 1.0, layers=(N_HEADS,)), slots
    n_weights = N_HEADS * 75 * 15
    yield "BELS, W2: 75 heads predict", Kernel(score, state, (20, 75), 40 * n_weights, n_weights)

    def refit(layer: Any, x: jax.Array) -> tuple:
        return broad.learn(layer, x, jnp.ones(len(x)), 1e-5)

    layer = jbels.init(jbels.BELS(), jax.random.key(0), 2, 15).features
    yield "BELS, W2: the feature layer learns", Kernel(refit, layer, (20, 2), 2 * 20 * 25 * 66)


def kalman_parts(n: int = 10, n_rows: int = 20_000) -> Iterator[tuple[str, Callable, float, int]]:
    """Yield each part of the native kernel: its timer, and for one row its flops and values read.

    The rows have `n` columns and two classes, which the trees predict best, so they spend all of
    their budget.
    """
    x = RNG.normal(size=(n_rows, n)).astype(np.float32)
    y = ((x[:, :1] > 0) ^ (x[:, 1:2] > 0.5) ^ (RNG.random((n_rows, 1)) < 0.1)).astype(np.float32)
    fresh = jbels.init(config := jbels.KalmanBELS(), jax.random.key(0), n, 2)
    shapes = kernel.output_shapes(fresh).items()
    outputs: dict = {name: np.empty((n_rows, *shape), dtype) for name, (shape, dtype) in shapes}
    rounds: list[dict[str, float]] = []
    for _ in range(ROUNDS):
        bound = kernel.bound(jax.tree.map(np.array, fresh))
        bound.step_rows(x, y, np.ones(n_rows, np.float32), **outputs)
        rounds.append(collections.defaultdict(float))
        for part, seconds in bound.seconds_by_part():
            rounds[-1][part] += seconds / n_rows

    d, slots, base = 1 + n + config.n_enhancement, config.window + 288, fresh.spec.n_heads + 3
    steps = sum(head.n_trees * head.depth for head in TREES.heads)
    # A fitted row has two gradients. Four in ten are sampled, and binned for each column, and half
    # of those are added to a histogram of three channels at each level.
    fitting = sum(h.budget * (60 + h.depth + 0.4 * n * (5 + 1.5 * h.depth)) for h in TREES.heads)
    work = {
        "scaler": (100 * n, 10 * n),
        "trees predict": (steps + 200, steps),
        "trees grow": (fitting, sum(head.budget for head in TREES.heads) * (n + 4)),
        "Fourier features": (config.n_enhancement * (2 * n + 15), config.n_enhancement * n // 2),
        "broad heads": (4 * 3.5 * d * d, 2 * d * d),
        "linear heads": (3 * 3.5 * (n + 1) ** 2 + 9 * 16 * (n + 1), 2 * n * n + 30 * n),
        "neighbours": (slots * (2 * n + 16), slots * (n + 4) // 8),
        "combiner": (3 * 3.5 * base**2 + 200 * base, 2 * base**2),
    }
    for part, (flops, size) in work.items():
        best = min(times[part] for times in rounds)
        yield f"KalmanBELS, a row: {part}", lambda best=best: best, flops, int(size)


def aoselm_kernels(k: int = 1000, d: int = 2000) -> Iterator[tuple[str, Kernel]]:
    def add(upper: Sum, h: jax.Array) -> tuple:
        return gram.add(upper, h), None

    def solve(upper: jax.Array, cross: jax.Array) -> tuple:
        return upper, gram.solve(upper, cross, 1 + cross[0, 0])

    yield "AOS-ELM, 2,000 nodes: sum 1,000 rows", Kernel(add, Sum.zeros(d, d), (k, d), k * d * d)
    yield "AOS-ELM, 2,000 nodes: solve", Kernel(solve, jnp.eye(d), (d, 10), d**3 / 3 + 20 * d * d)


def jax_kernels() -> Iterator[tuple[str, Callable, float, int]]:
    for name, each in (*bels_kernels(), *aoselm_kernels()):
        size = each.touched or sum(leaf.size for leaf in jax.tree.leaves(each.state))
        yield name, timer(each, n_calls_for(each.flops, size)), each.flops, size


def n_calls_for(flops: float, size: int) -> int:
    return int(np.clip(2e9 // (flops + 20 * size), 2, 300))


def rows() -> Iterator[list[Any]]:
    """The kernel and its two yardsticks take turns, and the fastest round of each counts."""
    n = 2048
    product = timer(Kernel(lambda a, b: (matmul(a, b) / n, None), jnp.eye(n), (n, n), 0), 1)
    for name, seconds, flops, size in itertools.chain(kalman_parts(), jax_kernels()):
        passed = max(size, SHORTEST_PASS)
        plain = Kernel(lambda a, b: (a + b, None), jnp.zeros(passed), (), 0)
        timers = seconds, timer(plain, n_calls_for(0, passed)), product
        taken, one_pass, large = np.min([[t() for t in timers] for _ in range(ROUNDS)], axis=0)
        rate, traffic = 2 * n**3 / large, one_pass * size / passed
        limit, bound = max((flops / rate, "arithmetic"), (traffic, "traffic"))
        figures = f"{1e6 * taken:,.3f}", f"{1e6 * limit:,.3f}", bound, f"{limit / taken:.0%}"
        yield [name, *figures, f"{rate / 1e9:.0f}", f"{8 * size / traffic / 1e9:.0f}"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--store", action="store_true", help="replace the manual's results")
    given = options.parse_args()
    keep_to_one_core()
    header = ["Kernel", "Takes (µs)", "Limit (µs)", "Set by", "Share", "GFlop/s", "GB/s"]
    print_table(header, rows(), stored_as("kernels", given.store))
