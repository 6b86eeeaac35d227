"""Time each hot kernel against this machine's limit.

The limit is the longer of two times: the kernel's arithmetic at the rate of a large matrix
product, and one read and write of its state at the speed of a plain pass over as many bytes.
"""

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
from jbels.learners.kalman import scaler
from jbels.learners.kalman.heads import BLOCK_ROWS, Inputs
from jbels.learners.kalman.tasks import Classification, Targets

ROUNDS, N_HEADS = 7, 75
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


def timer(kernel: Kernel, n_calls: int) -> Callable[[], float]:
    """Return a function that gives the seconds of one call, inside a scan over fresh rows."""
    rows = jnp.asarray(RNG.random((n_calls, *kernel.shape), np.float32))
    program = jax.jit(lambda state, rows: jax.lax.scan(kernel.step, state, rows), donate_argnums=0)
    states = [program(jax.tree.map(jnp.copy, kernel.state), rows)[0]]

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


def kalman_kernels(n: int = 6) -> Iterator[tuple[str, Kernel]]:
    """A block of rows, with electricity's `n` features and two classes."""
    config, k = jbels.KalmanBELS(trees=False), BLOCK_ROWS
    state, d = jbels.init(config, jax.random.key(0), n, 2), 1 + n + config.n_enhancement
    task, families = Classification(seen=jnp.ones((k, 2), bool)), dict(state.spec.families)
    targets = Targets(values=jnp.eye(2)[np.arange(k) % 2], weight=jnp.ones(k))

    def of_family(name: str, flops: float) -> Kernel:
        def learn(own: Any, a: jax.Array) -> tuple:
            x, features = a[:, :n] / n, a[:, n:] / d
            inputs = Inputs(
                raw=x, missing=x < 0, standardised=x, projected=x, fourier=features, task=task
            )
            return families[name].learn(config, own, inputs, targets)

        return Kernel(learn, state.heads[name], (k, d - 1), flops)

    def of_combiner(own: Any, heads: jax.Array) -> tuple:
        return state.spec.combiner.learn(own, heads, task, 1.0, targets, lambda issued, _: issued)

    def of_scaler(own: Any, x: jax.Array) -> tuple:
        own, *outputs = scaler.learn(own, x, task.seen[:, 0], robust=True)
        return own, outputs

    n_heads = state.spec.n_heads
    kernels = {
        "broad heads": of_family("broad", 4 * 4 * k * d * (d + k)),
        "long window": of_family("long_window", k * (config.window + k) * (2 * n + 20)),
        "logistic heads": of_family("logistic", k * 2000),
        "combiner": Kernel(
            of_combiner, state.combiner, (k, n_heads, 2), 16 * k * (n_heads + 2) ** 2
        ),
        "scaler": Kernel(of_scaler, state.scaler, (k, n), k * n * 30),
    }
    for name, kernel in kernels.items():
        yield f"KalmanBELS, 32 rows: {name}", kernel


def aoselm_kernels(k: int = 1000, d: int = 2000) -> Iterator[tuple[str, Kernel]]:
    def add(upper: Sum, h: jax.Array) -> tuple:
        return gram.add(upper, h), None

    def solve(upper: jax.Array, cross: jax.Array) -> tuple:
        return upper, gram.solve(upper, cross, 1 + cross[0, 0])

    yield "AOS-ELM, 2,000 nodes: sum 1,000 rows", Kernel(add, Sum.zeros(d, d), (k, d), k * d * d)
    yield "AOS-ELM, 2,000 nodes: solve", Kernel(solve, jnp.eye(d), (d, 10), d**3 / 3 + 20 * d * d)


def rows() -> Iterator[list[Any]]:
    """The kernel and its two yardsticks take turns, and the fastest round of each counts."""
    n = 2048
    product = timer(Kernel(lambda a, b: (matmul(a, b) / n, None), jnp.eye(n), (n, n), 0), 1)
    for name, kernel in (*bels_kernels(), *kalman_kernels(), *aoselm_kernels()):
        size = kernel.touched or sum(leaf.size for leaf in jax.tree.leaves(kernel.state))
        n_calls = int(np.clip(2e9 // (kernel.flops + 20 * size), 2, 300))
        plain = Kernel(lambda a, b: (a + b, None), jnp.zeros(size), (), 0)
        timers = timer(kernel, n_calls), timer(plain, n_calls), product
        own, traffic, large = np.min([[t() for t in timers] for _ in range(ROUNDS)], axis=0)
        rate = 2 * n**3 / large
        limit, bound = max((kernel.flops / rate, "arithmetic"), (traffic, "traffic"))
        figures = f"{1e6 * own:,.0f}", f"{1e6 * limit:,.1f}", bound, f"{limit / own:.0%}"
        yield [name, *figures, f"{rate / 1e9:.0f}", f"{8 * size / traffic / 1e9:.0f}"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--store", action="store_true", help="replace the manual's results")
    given = options.parse_args()
    keep_to_one_core()
    header = ["Kernel", "Takes (µs)", "Limit (µs)", "Set by", "Share", "GFlop/s", "GB/s"]
    print_table(header, rows(), stored_as("kernels", given.store))
