"""What all drift detectors share, and `detect`, which runs one over an array."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float
from numpy.typing import NDArray

from jbels.core.masks import unmasked
from jbels.core.parts import Part, check_part
from jbels.core.pytree import Tree, choose, record
from jbels.core.screening import MAX_MAGNITUDE

# `detect` pads its blocks to this length, so that one program serves every array.
BLOCK = 16_384


@record
class Signal:
    """What a detector says of one value.

    Attributes:
        warning: The values are in its warning zone. Detectors that have none never warn.
        drift: The alarm. The detector then starts afresh.
    """

    warning: Bool[Array, "*values"]
    drift: Bool[Array, "*values"]


class Detector(Part):
    """The base of detectors: frozen configs whose `init` and `step` are pure and of fixed shape.

    >>> import jbels
    >>> detector, errors = jbels.drift.DDM(), jnp.arange(200) >= 100
    >>> state, signals = jax.lax.scan(detector.step, detector.init(), errors)
    >>> signals.drift.argmax().item()
    100

    For one of your own, derive a `jbels.extend.record`, and write `init` and `observe`.
    """

    # Whether it is only for values from 0 to 1, such as errors.
    _bounded = False

    def init(self) -> Tree:
        """Return the state before the first value."""
        raise NotImplementedError(f"{type(self).__name__} must define init and observe")

    def observe(self, state: Tree, value: Float[Array, ""]) -> tuple[Tree, Signal]:
        """Take in a finite value, and test. `step` does the rest."""
        raise NotImplementedError(f"{type(self).__name__} must define init and observe")

    def check(self) -> None:
        """Raise `ValueError` for fields that make no sense."""

    def step(self, state: Tree, value: ArrayLike) -> tuple[Tree, Signal]:
        """Take in one value. NaN stands for none, and changes nothing."""
        number = jnp.asarray(value).astype(float)
        exists = jnp.abs(number) <= MAX_MAGNITUDE
        later, signal = self.observe(state, jnp.where(exists, number, 0))
        drift = signal.drift & exists
        state = choose(drift, self.init(), choose(exists, later, state))
        return state, Signal(warning=signal.warning & exists & ~drift, drift=drift)

    def _alarms(self, values: NDArray) -> NDArray:
        """Return the places of the alarms among finite values. A subclass may know a faster way."""
        # A state that starts with Python's numbers must have the types that a step gives it.
        state = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), self.init())
        return alarms_by_block(functools.partial(_scan, self), state, values, BLOCK)


def detect(config: Detector, values: ArrayLike) -> NDArray[np.int64]:
    """Return the indices of the values at which a detector raises its alarm.

    >>> import jbels
    >>> detect(jbels.drift.ADWIN(), [0, 0, 0, 1] * 250 + [0, 1, 1, 1] * 250).tolist()
    [1055]

    Args:
        config: A detector, such as `ADWIN()`.
        values: Numbers in their order, such as 1 for each wrong prediction and 0 for each right
            one. NaN stands for no value.
    """
    check_detector(config)
    numbers = np.asarray(unmasked(values))
    numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(float)
    if numbers.ndim != 1:
        raise ValueError(f"values must have one axis, not the shape {numbers.shape}")
    missing = np.isnan(numbers)
    places = np.flatnonzero(~missing) if missing.any() else None
    numbers = numbers if places is None else numbers[places]
    if len(numbers) == 0:
        return np.zeros(0, np.int64)
    low, high = (0, 1) if config._bounded else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if float(numbers.min()) < low or float(numbers.max()) > high:
        raise ValueError(
            f"{type(config).__name__} takes values from {low:g} to {high:g}, "
            f"but these run from {numbers.min():g} to {numbers.max():g}"
        )
    found = config._alarms(numbers.astype(jnp.result_type(float), copy=False))
    return (found if places is None else places[found]).astype(np.int64)


def check_detector(config: Detector) -> None:
    check_part("detector", config, Detector)
    config.check()


def alarms_by_block(run: Callable, state: Tree, values: NDArray, size: int) -> NDArray:
    """Call `run(state, block) -> (state, drifts)` in turn. The last block is filled with NaN."""
    drifts = []
    for start in range(0, len(values), size):
        block = values[start : start + size]
        if len(block) < size:
            block = np.pad(block, (0, size - len(block)), constant_values=np.nan)
        state, drift = run(state, block)
        drifts.append(drift)
    return np.flatnonzero(np.concatenate(drifts)[: len(values)])


@jax.jit
def _scan(config: Detector, state: Tree, values: Array) -> tuple[Tree, Array]:
    state, signals = jax.lax.scan(config.step, state, values)
    return state, signals.drift


def no_warning(drift: Bool[Array, ""]) -> Signal:
    return Signal(warning=jnp.zeros((), bool), drift=drift)
