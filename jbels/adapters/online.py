"""The stateful wrapper behind every adapter: the functional core, the encoder and the labels."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.adapters.rows import RowEncoder
from jbels.adapters.stepping import Stepper, Waiting
from jbels.core.checks import check_number, check_seed
from jbels.core.chunk import Shape
from jbels.core.screening import LARGEST
from jbels.data.limits import Limits
from jbels.data.table import is_null
from jbels.evaluation import scans
from jbels.evaluation.engines import Solo
from jbels.evaluation.feeder import Log
from jbels.evaluation.held import Held, widened
from jbels.evaluation.model import predict_rows
from jbels.evaluation.probabilities import over_known_classes
from jbels.evaluation.sizing import fresh_state, larger_sizes
from jbels.learners.growth import grow
from jbels.learners.kalman import KalmanBELS
from jbels.learners.protocol import shape_of
from jbels.learners.registry import learner_of

# More rows than this are learned in blocks, which is quicker for each but is another program.
FEW_ROWS = 256
# Where spare features and classes change nothing, sizes are rounded up, for fewer compiles.
FEATURES_AT_A_TIME, CLASSES_AT_A_TIME = 8, 4

Owner = TypeVar("Owner", Stepper, Solo)


class Online:
    """Rows wait until a prediction needs them, and until they fill a chunk.

    The state has one owner at a time: a `Stepper` for single rows, or a `Solo` for blocks. Making
    either costs more than learning a row, so the state changes hands only when the other is needed.

    Attributes:
        labels: The index of each class.
    """

    def __init__(self, config: Any, seed: int, regression: bool) -> None:
        self.config = KalmanBELS() if config is None else config
        learner = learner_of(self.config)
        learner.check(self.config)
        check_seed(seed)
        if regression and not learner.regresses:
            raise ValueError(f"{type(self.config).__name__} only classifies: use KalmanBELS")
        self.seed, self.regression, self.n_targets = seed, regression, 1
        self.labels: dict[Hashable, int] = {}
        self._encoder = RowEncoder()
        self._waiting: list[Waiting] = []
        self._owner: Stepper | Solo | None = None
        self._shape = Shape(0, 0, regression)

    def learn_one(self, row: Mapping[Hashable, Any], y: Any, weight: float = 1.0) -> None:
        if not 0 <= weight <= LARGEST:
            check_number("a weight", weight, 0, LARGEST)
        if self.regression:
            y = np.nan if is_null(y) else min(max(float(y), -1e30), 1e30)
        x = self._encoder.row(row, learn=True)
        self._waiting.append((x, y if self.regression else self.index(y), weight))
        if len(self._waiting) >= max(scans.BLOCK_ROWS, self.config.chunk_size):
            self.catch_up()

    def learn_table(self, data: Any, y: NDArray, weight: NDArray) -> None:
        """`y` has class indices, or a column for each target."""
        self.n_targets = y.shape[1] if self.regression else 1
        self._waiting += zip(self._encoder.table(data, learn=True), y, weight, strict=True)
        self.catch_up()

    def index(self, label: Any) -> int:
        """Return a label's class, which is added if it is new, or -1 for a missing label."""
        if (known := self.labels.get(label)) is not None:
            return known
        return -1 if is_null(label) else self.labels.setdefault(label, len(self.labels))

    def predict_one(self, row: Mapping[Hashable, Any]) -> tuple[Any, list[float]]:
        """Return a class index and the probabilities, or a quantity and its deviation if any."""
        x, size = self._encoder.row(row, learn=False), self.config.chunk_size
        if not (self._owner or self._waiting):
            return 0, [1 / len(self.labels) for _ in self.labels]
        if len(self._waiting) > max(FEW_ROWS, 2 * size):
            self.catch_up()
        stepper = self._owned_by(Stepper)
        while True:
            chunk = self._waiting[:size] if len(self._waiting) >= size else []
            best, *rest = stepper.step(chunk, x)
            del self._waiting[: len(chunk)]
            if len(self._waiting) < size:
                break
        if self.regression:
            return best, rest
        shares = rest[: len(self.labels)]
        total = sum(shares)
        return int(best), [share / total for share in shares]

    def predict_many(self, rows: Iterable[Mapping[Hashable, Any]]) -> Held:
        x = [self._encoder.row(row, learn=False) for row in rows]
        return self._answers(np.reshape(x, (len(x), self._encoder.features.width)))

    def predict_table(self, data: Any) -> Held:
        return self._answers(self._encoder.table(data, learn=False))

    def catch_up(self, unfinished: bool = False) -> None:
        """Learn the whole chunks that wait, and perhaps the `unfinished` one after them."""
        n_rows = len(self._waiting)
        n_rows -= 0 if unfinished else n_rows % self.config.chunk_size
        if n_rows == 0:
            return
        engine = self._owned_by(Solo)
        block = int(np.prod(engine.layout.block(late=False)))
        for start in range(0, n_rows, block):
            x, y, weight = zip(*self._waiting[: min(block, n_rows - start)], strict=True)
            rows = {"x": np.stack([widened(row, self._shape.n_features) for row in x])}
            rows |= {"y": np.array(y), "weight": np.array(weight, float), "row": np.arange(len(x))}
            engine.run({0: scans.run_prompt(engine.layout, rows)}, Log())
            del self._waiting[: len(x)]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the bare state, under the name `_stepper`."""
        state = self._owner and jax.tree.map(np.array, self._owner.state)
        return vars(self) | {"_owner": None, "_stepper": state}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _owner=None)
        if state := vars(self).pop("_stepper"):
            self._hold(jax.tree.map(jnp.array, state))

    def _answers(self, x: NDArray) -> Held:
        self.catch_up()
        if not (self._owner or self._waiting) or not len(x):
            shape = (len(x), self.n_targets) if self.regression else len(x)
            return {
                "prediction": np.zeros(shape, int),
                "proba": np.zeros((len(x), len(self.labels))),
            }
        # One length for all, so that no bit of a row's answer depends on its company.
        answers = predict_rows(self._with_room().state, x, lengths=(FEW_ROWS,))
        if not self.regression:
            proba = over_known_classes(answers["proba"], len(self.labels)).astype(float)
            answers["proba"] = proba / proba.sum(axis=1, keepdims=True)
        return answers

    def _owned_by(self, kind: type[Owner]) -> Owner:
        owner = self._with_room()
        if isinstance(owner, kind):
            return owner
        self._owner = new = kind(owner.state)
        return new

    def _with_room(self) -> Stepper | Solo:
        """Make or grow the state, so that it fits the features and the classes so far."""
        n_features = self._encoder.features.width
        n_outputs = self.n_targets if self.regression else max(len(self.labels), 2)
        if self._owner and not larger_sizes(self._shape, n_features, n_outputs):
            return self._owner
        if learner_of(self.config).ignores_spares:
            n_features = _rounded_up(n_features, FEATURES_AT_A_TIME)
            n_outputs = n_outputs if self.regression else _rounded_up(n_outputs, CLASSES_AT_A_TIME)
        if self._owner:
            sizes = larger_sizes(self._shape, n_features, n_outputs)
            return self._hold(grow(self._owner.state, **sizes))
        shape = Shape(n_features, n_outputs, self.regression)
        return self._hold(fresh_state(self.config, self.seed, shape, Limits()))

    def _hold(self, state: Any) -> Solo:
        self._owner, self._shape = Solo(state), shape_of(state)
        return self._owner


def _rounded_up(count: int, step: int) -> int:
    return max(-(-count // step), 1) * step
