"""A runner for rows that come a few at a time with their labels, as the adapters give them.

`evaluate` tells the kinds of the columns from a stream's first rows before it learns any. Here
those rows are kept, and each time that their number has doubled the kinds are told again. If
anything has changed, the rows are learned again from the start. So the model is that of `evaluate`
as soon as the first rows have shown all that they will.
"""

import collections
import copy
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number, check_seed
from jbels.core.chunk import Shape
from jbels.core.columns import Columns, over_known_classes, widened
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.arguments import Values, as_texts
from jbels.data.encoding.categories import Labels, key_of, label_order
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoder, first_rows
from jbels.data.encoding.features import Features
from jbels.data.encoding.inference import infer_features
from jbels.data.encoding.numbers import read_number
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.roles import Roles, listed, plain
from jbels.data.encoding.rows import NUMBERS, Row, RowEncoder, plain_row
from jbels.data.formats.memory import open_data
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, Block, Data, Table, distinct, is_null
from jbels.engine import handover
from jbels.engine.backends.batch import BatchedStates
from jbels.engine.backends.programs import BLOCK_ROWS
from jbels.engine.backends.single import LabelledRow
from jbels.engine.delays import LabelDelay
from jbels.engine.model import Model, runner_of
from jbels.engine.runner import Runner
from jbels.engine.sizing import FEATURE_STEP, round_up, with_room
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of, reads_hashes

# Where spare classes do no harm, their number is rounded up, for fewer compiles.
CLASS_STEP = 4
# A column of so few numbers is one of categories, if a text follows them among the first rows.
FEW_VALUES = 20
P = ParamSpec("P")
T = TypeVar("T")


def _locked(
    method: Callable[Concatenate["Incremental", P], T],
) -> Callable[Concatenate["Incremental", P], T]:
    @functools.wraps(method)
    def locked(self: "Incremental", /, *arguments: P.args, **named: P.kwargs) -> T:
        with self.lock:
            return method(self, *arguments, **named)

    return locked


class Incremental:
    """Rows wait until a prediction needs them, and until they fill a chunk.

    Attributes:
        labels: The index of each class. Any hashable value is a label.
        lock: Is held by each call, since even a prediction takes over the state's buffers.
    """

    def __init__(
        self, config: Config | Model | None, seed: int, regression: bool, missing: Values = ()
    ) -> None:
        model, config = (config, config.config) if isinstance(config, Model) else (None, config)
        self.config: Config = KalmanBELS() if config is None else config
        learner_of(self.config).check(self.config)
        check_seed(seed)
        if regression and not learner_of(self.config).regresses:
            raise ValueError(f"{type(self.config).__name__} only classifies: use KalmanBELS")
        self.seed, self.regression, self.n_targets = seed, regression, 1
        self.labels: dict[Hashable, int] = {}
        self._rows = RowEncoder(
            Encoder(
                Roles(missing=as_texts(missing)),
                [],
                Features(extended=reads_hashes(self.config)),
                Labels(),
                {},
            ),
            Limits(),
        )
        self._runner: Runner | None = None
        self._waiting: list[LabelledRow] = []
        # The first rows, with their labels and weights, until there are enough.
        self._sample: list[tuple[Row | Block, Sequence, Sequence]] | None = []
        self._n_sampled = self._first_width = self._fitted_width = 0
        self._kinds: dict[str, str] = {}
        self.lock, self._n_rows = threading.RLock(), 0
        # For a model that is taken up, its columns by their plain names.
        self._names: dict[str, str] = {}
        if model:
            runner_of(model).encoder.roles.check_repeated_by(self.encoder.roles, [])
            self._take_up(model)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def encoder(self) -> Encoder:
        return self._rows.encoder

    @_locked
    def model(self) -> Model:
        """Return a snapshot that can be saved, or go on learning elsewhere."""
        if self._n_rows == 0:
            raise ValueError("there is no model until a row has been learned")
        self.catch_up()
        runner = dataclasses.replace(self._fitting_runner(), encoder=self.encoder).snapshot()
        return handover.to_model(runner, self._waiting, [*self.labels], self._n_rows)

    def declare_categorical(self, names: list[str]) -> None:
        """Before the first row, name the columns of categories, which may look like numbers."""
        if self._sample is not None:
            self.encoder.roles = dataclasses.replace(self.encoder.roles, categorical=names)

    def is_missing(self, label: object) -> bool:
        markers = self._rows.markers
        return is_null(label) or bool(markers.texts and markers.match(label))

    @_locked
    def index(self, label: Hashable) -> int:
        """Return a label's class, which is added if it is new, or -1 for a missing label."""
        if (known := self.labels.get(label)) is not None:
            return known
        # A model from a file may spell a class otherwise: 1 for "1".
        if (known := self.encoder.labels.index.get(key_of(label) or "")) is not None:
            return known
        return -1 if self.is_missing(label) else self.labels.setdefault(label, len(self.labels))

    @_locked
    def learn_one(self, row: Mapping[Hashable, object], y: Data, weight: float = 1.0) -> None:
        if not 0 <= weight <= MAX_MAGNITUDE:
            check_number("a weight", weight, 0, MAX_MAGNITUDE)
        if self.regression:
            y = self._quantity(y)
        self._learn(self._own(row), [y], [weight])
        if len(self._waiting) >= max(BLOCK_ROWS, self.config.chunk_size):
            self.catch_up()

    @_locked
    def learn_table(self, data: Data, y: Sequence, weight: Sequence) -> None:
        """`y` has labels, or a row of targets for each row. The columns are always the same."""
        table, start = self._open(data), 0
        if self.regression and self._rows.markers.texts:
            y = [np.array([*map(self._quantity, row)]) for row in y]
        self._kinds |= table.kinds
        if self._names and self.regression and len(y[0]) != self.n_targets:
            raise ValueError(f"y has {len(y[0])} targets, but the model has {self.n_targets}")
        self.n_targets = len(y[0]) if self.regression else 1
        while block := table.take(
            BLOCK_ROWS if self._sample is None else SAMPLE_ROWS - self._n_sampled
        ):
            rows, start = slice(start, start + len(block)), start + len(block)
            self._learn(block, y[rows], weight[rows])
        self.catch_up()

    @_locked
    def predict_one(self, row: Mapping[Hashable, object]) -> tuple[float, list[float]]:
        """Return a class index and the probabilities, or a quantity and its deviation if any."""
        x, size = self._encode(self._own(row), learn=False)[0], self.config.chunk_size
        if self._runner is None and len(self._waiting) < size:
            return 0, [1 / len(self.labels) for _ in self.labels]
        # Blocks are quicker for each row, but are another program to compile.
        if len(self._waiting) > max(SAMPLE_ROWS, 2 * size):
            self.catch_up()
        state = self._fitting_runner().states
        assert not isinstance(state, BatchedStates)
        while True:
            chunk = self._waiting[:size] if len(self._waiting) >= size else []
            best, *rest = state.learn_and_predict(chunk, x)
            del self._waiting[: len(chunk)]
            if len(self._waiting) < size:
                break
        if self.regression:
            return best + sum(filter(None, self.encoder.target_offsets)), rest
        total = sum(shares := rest[: len(self.labels)])
        return int(best), [share / total for share in shares]

    @_locked
    def predict_many(self, rows: Iterable[Mapping[Hashable, object]]) -> Columns:
        return self._predict([self._encode(self._own(row), learn=False)[0] for row in rows])

    @_locked
    def predict_table(self, data: Data) -> Columns:
        table = self._open(data)
        return self._predict(
            [x for block in table.blocks for x in self._encode(block, learn=False)]
        )

    @_locked
    def catch_up(self, unfinished: bool = False) -> None:
        """Learn the whole chunks that wait, and perhaps the `unfinished` one after them."""
        n_rows = len(self._waiting)
        if n_rows := n_rows - (0 if unfinished else n_rows % self.config.chunk_size):
            self._fitting_runner().learn(self._waiting[:n_rows])
            del self._waiting[:n_rows]

    def _take_up(self, model: Model) -> None:
        self._runner, self._waiting = handover.from_model(model, self.regression)
        encoder = self._runner.encoder
        self._rows, self._sample, self._n_rows = (
            RowEncoder(encoder, Limits()),
            None,
            self._runner.rows,
        )
        self._names = {plain(name): name for name in encoder.columns}
        self.labels = {label: i for i, label in enumerate(encoder.labels.array().tolist())}
        self.n_targets = encoder.n_outputs if self.regression else 1

    def _own(self, row: Mapping[Hashable, object]) -> Row:
        """A model that is taken up leaves out its target and the like, as it did before."""
        cells, fields = plain_row(row), self.encoder.features.fields
        if not self._names or cells.keys() <= fields.keys():
            return cells
        cells = {k if k in fields else self._names.get(plain(k), k): v for k, v in cells.items()}
        if cells.keys().isdisjoint(fields):
            raise ValueError(f"the row has none of the model's columns, {listed([*fields])}")
        return {name: cell for name, cell in cells.items() if name not in self.encoder.roles.apart}

    def _open(self, data: Data) -> Table:
        table = open_data(data, {})
        if not self._names:
            return table
        names = self.encoder.match(table, learning=False)
        blocks = iter(lambda: table.take(BLOCK_ROWS), None)
        return table.replayed([block.renamed(names) for block in blocks])

    def _predict(self, x: list[NDArray]) -> Columns:
        self.catch_up()
        if not (self._runner or self._waiting) or not x:
            shape = (len(x), self.n_targets) if self.regression else len(x)
            return {
                "prediction": np.zeros(shape, int),
                "proba": np.zeros((len(x), len(self.labels))),
            }
        width = self.encoder.features.width
        answers = self._fitting_runner().predict(np.stack([widened(row, width) for row in x]))
        if not self.regression:
            proba = over_known_classes(answers["proba"], len(self.labels)).astype(float)
            return answers | {"proba": proba / proba.sum(axis=1, keepdims=True)}
        return answers | {"prediction": self.encoder.with_offset(answers["prediction"])}

    def _learn(self, rows: Row | Block, y: Sequence, weight: Sequence) -> None:
        if self._sample is not None:
            n_rows = self._n_sampled + len(y)
            last = n_rows >= SAMPLE_ROWS or n_rows * self.encoder.features.width > BLOCK_VALUES
            if last or n_rows.bit_length() > self._n_sampled.bit_length():
                self._infer_again(rows, y, warn=last or len(y) > 1)
        self._waiting += zip(self._encode(rows, learn=True), self._targets(y), weight, strict=True)
        self._n_rows += len(y)
        if self._sample is not None:
            # The caller may reuse the memory of its arrays.
            self._sample.append(copy.deepcopy((rows, y, weight)))
            self._sample, self._n_sampled = None if last else self._sample, n_rows

    def _targets(self, y: Sequence) -> Sequence:
        if not self.regression:
            return [*map(self.index, y)]
        if not any(self.encoder.target_offsets):
            return y
        return [*np.subtract(y, self.encoder.target_offset)]

    def _quantity(self, y: Data) -> float:
        """Text is read as in a file, since River's `iter_csv` gives nothing else."""
        if self.is_missing(y):
            return np.nan
        number = (
            read_number(y, self.encoder.roles.decimal or ".", "")
            if isinstance(y, str)
            else float(y)
        )
        if number is None:
            raise ValueError(f"the target {y[:40]!r} is not a number")
        return min(max(number, -1e30), 1e30)

    def _encode(self, rows: Row | Block, learn: bool) -> Sequence[NDArray]:
        try:
            x = _features(self._rows, rows, learn)
            if self._runner and (gated := self._runner.gated):
                return [*self._runner.queues[0].shut(np.array(x), gated)]
            return x
        except ValueError:
            if not self._sample:
                raise
        self._infer_again(rows, [], warn=False)
        return _features(self._rows, rows, learn)

    def _infer_again(self, new: Row | Block, new_labels: Sequence, warn: bool) -> None:
        """Tell the kinds from the sample and some new rows. If those are unreadable, raise."""
        assert self._sample is not None
        table = self._as_table([*(rows for rows, _, _ in self._sample), new])
        roles = dataclasses.replace(self.encoder.roles, decimal=None)
        encoder = _infer(table, roles, self.encoder.features.extended)
        if self.regression:
            targets = [*(row for _, y, _ in self._sample for row in y), *new_labels]
            encoder.target_offsets = [*map(offset_of, np.reshape(targets, (-1, self.n_targets)).T)]
        _features(candidate := RowEncoder(encoder, Limits()), new, learn=False)
        for notice in table.notices if warn else ():
            warnings.warn(notice, stacklevel=6)
        known = [] if self.regression else [*self.labels, *new_labels]
        labels = sorted(dict.fromkeys(y for y in known if not self.is_missing(y)), key=label_order)
        same_shape = self._first_width == encoder.features.width
        same_shape |= learner_of(self.config).ignores_padding
        same = same_shape and _layout(encoder) == _layout(self.encoder) and labels == [*self.labels]
        # The new encoder takes over in any case, since it knows better which values are wild.
        self._rows, width = candidate, encoder.features.width
        features = [_features(candidate, rows, learn=True) for rows, _, _ in self._sample]
        if not same:
            self._runner, self._waiting, self._first_width = None, [], width
            self.labels = {label: i for i, label in enumerate(labels)}
            for x, (_, y, weight) in zip(features, self._sample, strict=True):
                self._waiting += zip(x, self._targets(y), weight, strict=True)

    def _as_table(self, parts: list) -> Table:
        if isinstance(parts[0], Block):
            return Table(iter(parts), unit="row", textual=False, kinds=self._kinds)
        counts = collections.Counter(name for row in parts for name in row)
        numbers = {k for row in parts for k, value in row.items() if isinstance(value, NUMBERS)}
        absent = {name: 0 for name in numbers if 2 * counts[name] <= len(parts)}
        # River asks that the order of a row's keys have no effect.
        names = sorted(counts, key=lambda name: (len(name), name)) or [""]
        return open_data({k: [row.get(k, absent.get(k)) for row in parts] for k in names}, {})

    def _fitting_runner(self) -> Runner:
        """Make or grow the runner, so that it fits the features and the classes so far."""
        n_features = self.encoder.features.width
        n_outputs = self.n_targets if self.regression else max(len(self.labels), 2)
        if self._runner is None:
            shape = Shape(self._first_width, n_outputs, self.regression)
            if learner_of(self.config).ignores_padding:
                step = 1 if self.regression else CLASS_STEP
                shape = Shape(
                    round_up(n_features, FEATURE_STEP), round_up(n_outputs, step), step == 1
                )
            shape, delay = with_room(self.config, shape, self.encoder), LabelDelay(seed=self.seed)
            self._runner = Runner.start(self.config, self.encoder, shape, delay, Limits())
            self._fitted_width = -1
        layout = self._runner.states.layout
        if n_features != self._fitted_width or n_outputs > layout.n_outputs:
            self._runner.specialise(Limits())
            self._runner.make_room(n_features, n_outputs, Limits())
            self._fitted_width = n_features
        return self._runner


def _features(encoder: RowEncoder, rows: Row | Block, learn: bool) -> Sequence[NDArray]:
    if not isinstance(rows, Block):
        return [encoder.encode(rows, learn)]
    table = Table(iter(()), unit="row", textual=False)
    encoded = encoder.encoder.transform(rows, table)
    if encoded.failure:
        raise ValueError(encoded.failure.partition(" (see --")[0])
    if not learn:
        return list(encoded.x)
    # The labels and weights come apart from the rows.
    own, roles = encoder.encoder, encoder.encoder.roles
    roles = dataclasses.replace(
        roles, target=[], task=None, weight=None, time=None, label_time=None
    )
    return list(dataclasses.replace(own, roles=roles).encode(rows, table, Limits()).x)


def _infer(table: Table, roles: Roles, extended: bool) -> Encoder:
    encoder = infer_features(table, roles, Limits(), extended)
    columns = encoder.parser(first_rows(table), table).block.columns
    mixed = [
        name
        for name, field in encoder.features.fields.items()
        if field.kind == "number"
        and np.any(field.read(columns[name], encoder.roles.decimal or ".")[1])
        and len(distinct(columns[name])[0]) <= FEW_VALUES
    ]
    roles = dataclasses.replace(roles, categorical=roles.categorical + mixed)
    return _infer(table, roles, extended) if mixed else encoder


def _layout(encoder: Encoder) -> tuple:
    return (
        encoder.features.fields,
        encoder.features.offset.tolist(),
        encoder.roles,
        encoder.target_offsets,
    )
