"""Numbers for each key, within a bound on memory, and the way to run a model that keeps them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FIRST_CAPACITY, N_STAMPS = 64, 3


@dataclasses.dataclass
class KeyTable:
    """Entries lie in the order of their arrival, so no result depends on the table's capacity.

    Attributes:
        stamps: Each entry's counters. The first tells when it was last used.
        totals: The number of entries in use, and then the model's own totals.
        model: What works on the arrays in place, from `bind` until they are next replaced.
    """

    keys: NDArray[np.int64]
    stamps: NDArray[np.float64]
    values: NDArray[np.float32]
    totals: NDArray[np.float64]
    model: Any = dataclasses.field(default=None, init=False, repr=False)

    @staticmethod
    def empty(width: int, n_totals: int) -> "KeyTable":
        keys, stamps = np.zeros(FIRST_CAPACITY, np.int64), np.zeros((FIRST_CAPACITY, N_STAMPS))
        return KeyTable(keys, stamps, np.zeros((len(keys), width), np.float32), np.zeros(n_totals))

    def __getstate__(self) -> dict[str, NDArray]:
        return {name: vars(self)[name] for name in ("keys", "stamps", "values", "totals")}

    def bind(self, model: Callable, *settings: object) -> Any:
        arrays = {k: np.require(a, requirements=["C", "W"]) for k, a in self.__getstate__().items()}
        vars(self).update(arrays, model=model(*arrays.values(), *settings))
        return self.model

    def make_room(self, max_entries: int) -> None:
        """Double the capacity or, at its limit, drop the half that was used longest ago."""
        size, capacity = int(self.totals[0]), 2 * len(self.keys)
        kept = np.arange(size)
        if capacity > max_entries:
            capacity = max_entries
            kept = np.sort(np.argsort(self.stamps[:size, 0], kind="stable")[-(capacity // 2) :])
        for name in "keys", "stamps", "values":
            old = getattr(self, name)
            setattr(self, name, new := np.zeros((capacity, *old.shape[1:]), old.dtype))
            new[: len(kept)] = old[kept]
        self.totals[0] = len(kept)
        self.model = None

    def widen(self, width: int, n_totals: int) -> None:
        self.values = np.pad(self.values, [(0, 0), (0, width - self.values.shape[1])])
        self.totals = np.pad(self.totals, (0, n_totals - len(self.totals)))
        self.model = None


class KeyModel:
    """The base of the models over a `KeyTable`, as they are defined. The kernel has their twins.

    A call that needs more room changes nothing, and says so by its result.
    """

    def __init__(self, keys: NDArray, stamps: NDArray, values: NDArray, totals: NDArray) -> None:
        self.keys, self.stamps, self.values, self.totals = keys, stamps, values, totals
        self.index = {key: i for i, key in enumerate(keys[: int(totals[0])].tolist())}

    @property
    def room(self) -> int:
        return len(self.keys) - len(self.index)

    def add(self, key: int) -> int:
        self.index[key] = entry = len(self.index)
        self.keys[entry], self.totals[0] = key, entry + 1
        return entry

    def event(self, keys: Sequence[int], inputs: Sequence[float], counted: bool) -> list[float]:
        """Return a row's features. If it is `counted`, later rows have it in their past."""
        raise NotImplementedError

    def label(self, keys: Sequence[int], y: Sequence[float]) -> bool:
        raise NotImplementedError

    def run(
        self,
        order: NDArray,
        keys: NDArray,
        inputs: NDArray,
        label_keys: NDArray,
        y: NDArray,
        out: NDArray,
        counted: bool,
    ) -> int:
        """Take the events `i` and the labels `~i` in their `order`, and return how many it took."""
        for n_done, i in enumerate(order.tolist()):
            if i < 0:
                if not self.label(label_keys[~i].tolist(), y[~i].tolist()):
                    return n_done
            elif features := self.event(keys[i].tolist(), inputs[i].tolist(), counted):
                out[i, : len(features)] = features
            else:
                return n_done
        return len(order)


def as_float32(values: Sequence[float] | NDArray) -> list[float]:
    return np.array(values, np.float32).tolist()
