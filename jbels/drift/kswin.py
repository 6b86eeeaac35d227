"""KSWIN: the Kolmogorov-Smirnov test over a sliding window."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from jbels.core.checks import check_count, check_number, check_seed
from jbels.core.numerics import typed_key
from jbels.core.pytree import record, static
from jbels.drift.detector import Detector, Signal, no_warning


@record
class KSWINState:
    """The latest values, newest last, and how many there have been."""

    window: Float[Array, " window"]
    count: UInt32[Array, ""]


@record
class KSWIN(Detector):
    """The test of Raab, Heusinger and Schleif (2020) for any change in the distribution of numbers.

    It draws `r` of a window's older values at random, and signals when the Kolmogorov-Smirnov
    distance between those and the newest `r` is over `sqrt(ln(2 / alpha) / r)`.

    >>> import jbels
    >>> jbels.drift.detect(KSWIN(), [4.0, 6.0] * 100 + [5.0] * 100).tolist()
    [223]

    Attributes:
        window: How many values it holds (`n`). It tests once it has them all.
        n_recent: The size of both samples (`r`).
        seed: Fixes the draws.
        alpha: The significance level of each test, of which there is one for every value.
    """

    window: int = static(default=100)
    n_recent: int = static(default=30)
    seed: int = static(default=0)
    alpha: float = 0.005

    def check(self) -> None:
        check_count("n_recent", self.n_recent)
        check_count("window", self.window, least=2 * self.n_recent)
        check_seed(self.seed)
        check_number("alpha", self.alpha, 1e-30, 1)

    def init(self) -> KSWINState:
        return KSWINState(window=jnp.zeros(self.window), count=jnp.zeros((), jnp.uint32))

    def observe(self, state: KSWINState, value: Array) -> tuple[KSWINState, Signal]:
        window, count = jnp.append(state.window[1:], value), state.count + 1
        older, recent = window[: -self.n_recent], window[-self.n_recent :]
        key = typed_key(jnp.stack([jnp.uint32(self.seed), count]))
        lots = jax.random.uniform(key, older.shape, jnp.float32)
        drawn = older[jax.lax.top_k(lots, self.n_recent)[1]]
        points = jnp.concatenate([drawn, recent])[:, None]
        excess = (drawn[None] <= points).astype(float) - (recent[None] <= points).astype(float)
        distance = jnp.abs(excess.mean(axis=1)).max()
        differs = distance > jnp.sqrt(jnp.log(2 / self.alpha) / self.n_recent)
        return KSWINState(window=window, count=count), no_warning(differs & (count >= self.window))
