"""The engine's core, which runs batches of rows whose labels come at known times."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from jbels.answers.bounds import hiding_offset, with_bounds
from jbels.answers.decisions import Alerts, default_positive
from jbels.answers.recent import RecentRows
from jbels.answers.shifts import ShiftMonitor
from jbels.core.chunk import USUAL_LEVEL, Shape
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns, count, join, take, widened
from jbels.data.encoding.categories import Coded, Labels
from jbels.data.encoding.encoder import Encoded, Encoder
from jbels.data.encoding.history_slots import HistorySlots
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES
from jbels.engine import execution, sizing
from jbels.engine.backends import owners
from jbels.engine.backends.batch import repeated
from jbels.engine.backends.native import NativeStates
from jbels.engine.backends.programs import BLOCK_ROWS, LIVE_BLOCK_ROWS
from jbels.engine.backends.single import SingleState
from jbels.engine.delays import LabelDelay
from jbels.engine.forecasting import in_current_zone
from jbels.engine.landmarks import Landmarks
from jbels.engine.maturity import Maturity
from jbels.engine.panel_queue import PanelQueue
from jbels.engine.plan import Log, Plan
from jbels.engine.queue import Queue
from jbels.engine.routing import add_logs, routed
from jbels.features.lags import Lags
from jbels.features.time_gate import time_features
from jbels.learners.functional import shapes_for
from jbels.learners.protocol import Config, State
from jbels.learners.registry import learner_of, plain_config
from jbels.parallel.hosts import Share

T = TypeVar("T")
# A fleet's batch has about so many rows for each member, which hides the cost of serving it.
MEMBER_ROWS = 512


@dataclasses.dataclass
class Runner:
    """A learner's state, or one for each member of a fleet or run of a sweep, each with a queue.

    Attributes:
        members: The keys of a fleet's members; else `None`.
        sources: What it has learned from. The last is the one being read.
        rows: How many rows it has been given.
        positive: The key of the class that the user has named as the one of interest.
        level: The share of the targets that its intervals are to cover.
        weight_scale: The weight that counts as 1. It is 0 until a row has had a positive weight.
        maturity: In a backtest with label times, it holds the labels of a class that comes sooner.
        share: Which of a fleet's members `states` and `queues` are those of. If other processes
            hold the rest, all of them must make the same calls.
        quantiles: The probabilities of the quantiles to give with each answer. They are not saved.
        after_block: Is told how many blocks of a batch are left, and the seconds that the last one
            took. If it raises, the runner is of no further use.
        longest_mb: An engine checks its limits itself, but for this one on a longer memory.
    """

    encoder: Encoder
    states: owners.Owner
    config: Config
    delay: LabelDelay
    lags: Lags = dataclasses.field(default_factory=Lags)
    queues: list[Queue] = dataclasses.field(default_factory=lambda: [Queue()])
    members: Labels | None = None
    sources: list[Fingerprint] = dataclasses.field(default_factory=list)
    rows: int = 0
    positive: str | None = None
    level: float = USUAL_LEVEL
    alerts: Alerts | None = None
    recent: RecentRows = dataclasses.field(default_factory=RecentRows)
    landmarks: Landmarks = dataclasses.field(default_factory=Landmarks)
    monitor: ShiftMonitor = dataclasses.field(default_factory=ShiftMonitor)
    weight_scale: float = 1.0
    maturity: Maturity | None = None
    share: Share = Share()  # noqa: RUF009
    quantiles: tuple[float, ...] = ()
    after_block: Callable[[int, float], None] | None = dataclasses.field(default=None, init=False)
    longest_mb: float = dataclasses.field(default=math.inf, init=False)
    _compiled_for: object = dataclasses.field(default=None, init=False, repr=False)
    _is_longest: bool = dataclasses.field(default=False, init=False, repr=False)

    @staticmethod
    def start(
        config: Config, encoder: Encoder, shape: Shape, delay: LabelDelay, limits: Limits
    ) -> "Runner":
        """Return a runner that has learned nothing. It is a fleet if the encoder has a group."""
        state = sizing.fresh_state(config, delay.seed, shape, limits, bool(encoder.roles.series))
        config = plain_config(state.config)
        if encoder.roles.series:
            return Runner(encoder, owners.for_one(state), config, delay, queues=[PanelQueue()])
        if encoder.roles.group:
            learner = learner_of(config)
            state = learner.with_spec(state, learner.specialise(state.spec, (), 0))
            return Runner(
                encoder,
                owners.for_fleet(repeated(state, 1)),
                config,
                delay,
                members=Labels(from_text=encoder.labels.from_text),
            )
        return Runner(encoder, owners.for_one(state), config, delay)

    @property
    def forecasts(self) -> bool:
        """Whether the rows that it predicts are the next of its stream, and not each on its own."""
        late_lags = self.lags.count > 0 and self.delay.late and not self.delay.by_id
        return (late_lags or self.lags.series is not None) and not self.lags.panel

    @property
    def panel_queue(self) -> PanelQueue | None:
        """The one queue of a model of many series."""
        return next((queue for queue in self.queues[:1] if isinstance(queue, PanelQueue)), None)

    @property
    def outputs(self) -> set[str]:
        """The names of what it gives. Many series have intervals, whatever their learner."""
        return {*self.states.layout.outputs, *["deviation"] * bool(self.lags.panel)}

    @property
    def n_members(self) -> int:
        """The states in all processes. A fleet starts with one member that has no key yet."""
        return max(len(self.members.values), 1) if self.members else len(self.queues)

    def of_each_queue(self, read: Callable[[Queue], T]) -> list[T]:
        """Return something small of every member, whichever process holds it."""
        return self.share.collect("the queues", [*map(read, self.queues)])

    @property
    def positive_class(self) -> int | None:
        """The index of `positive`, or else of the one of two classes that is of interest."""
        labels = self.encoder.labels
        if self.positive:
            return labels.index.get(labels.key_for(self.positive) or "")
        if len(labels.values) != 2:
            return None
        return default_positive(sum(self.of_each_queue(lambda q: widened(q.history.counts, 2))))

    @property
    def last_tick(self) -> float:
        """Where labels come by id, the time of the last event or label."""
        ticks = self.of_each_queue(lambda q: np.max([*q.waiting.get("due", ()), q.clock.now, 0]))
        return float(max(ticks))

    @property
    def batch_rows(self) -> int:
        """The batch size that wastes no work."""
        layout = self.states.layout
        if queue := self.panel_queue:
            return layout.block_rows * min(1 + len(queue.panel.keys.values) // 512, 16)
        if self.members is None:
            # Each batch copies the rows that wait, so more of those make it longer.
            n_waiting = count(self.queues[0].waiting)
            return layout.block_rows * min(1 + n_waiting // (16 * layout.block_rows), 16)
        wanted = max(MEMBER_ROWS * self.n_members, BLOCK_ROWS)
        return min(wanted, 4 * BLOCK_VALUES // max(layout.n_features, layout.n_outputs))

    def run(self, batch: Encoded, log: Log, limits: Limits) -> Columns:
        """Predict at least one row, each after learning the labels that have arrived by then.

        The answers have those of `Queue.add` too, any "time", "lower", "upper" and "decision", and
        in a fleet each row's "member".
        """
        answers = self.finished(self._answer_batch(batch, log, limits))
        if (times := batch.time if batch.event_time is None else batch.event_time) is not None:
            answers["time"] = times
        self.recent.add(answers["x"], answers.get("member"))
        self.landmarks.add(batch, self.rows - len(batch.x), self.encoder.features)
        return self.decide_and_monitor(batch, answers, log)

    def finished(self, answers: Columns) -> Columns:
        """Turn the learner's outputs for rows of the stream into answers, with their bounds."""
        answers = self._with_bounds(answers)
        if any(self.encoder.target_offsets):
            return hiding_offset(answers, self.encoder.target_offset)
        return answers

    def decide_and_monitor(self, batch: Encoded, answers: Columns, log: Log) -> Columns:
        """Add any decisions to the answers to the next rows, and watch those for a shift."""
        if self.alerts:
            answers["decision"] = self.alerts.decide(answers, self.encoder)
        first_row = self.rows - len(batch.x)
        shifts = self.monitor.add(batch.x, batch.filled_in, answers, first_row, self.encoder)
        log.shifts += shifts
        return answers

    def run_each(self, batch: Encoded, log: Log, limits: Limits) -> list[Columns]:
        """Give every state the same rows, as `run` does, and return the answers of each.

        They lack what only a report or a later prediction needs. A fleet gives one set of answers.
        """
        if self.members is not None:
            answers = [self._answer_batch(batch, log, limits)]
        else:
            everyone, pieces = range(len(self.queues)), self._fitting_pieces(batch, log, limits)
            parts = [self.answer(dict.fromkeys(everyone, rows), log) for rows in pieces]
            answers = [join(*(part[i] for part in parts)) for i in everyone]
        unneeded = "x", "least", "margins"
        return [
            self.lags.from_learner({name: a for name, a in part.items() if name not in unneeded})
            for part in answers
        ]

    def catch_up(self, members: Sequence[int], log: Log) -> None:
        """Learn some members' waiting rows, whose labels have all come, and predict none."""
        settings = self.states.layout, self.lags, self.history_slots, self.gated
        behind = [
            i for i in members if count(self.queues[i].waiting) or count(self.queues[i].ready)
        ]
        self._execute({i: self.queues[i].catch_up(*settings) for i in behind}, log)

    def predict_row(self, x: NDArray) -> Columns:
        """Predict one row for a lone compiled learner without lags, with the least work."""
        assert isinstance(self.states, SingleState)
        queue, shape = self.queues[0], self.states.like.data_shape
        answers = self.states.predict_row(queue.shut(x[None], self.gated))
        answers["cold"] = np.array([not queue.warm])
        answers["least"] = np.broadcast_to(queue.history.least, (1, shape.n_outputs))
        return self.finished(answers)

    def predict(self, batch: Encoded, in_turn: bool = False) -> Columns:
        """Predict at least one row, and learn nothing. Lags are the latest labels to have come.

        Rows that come `in_turn` are added to the history, as events without a label.
        """
        x, group = batch.x, batch.group
        if (panel := self.panel_queue) and group:
            lags = in_current_zone(self.lags, self.encoder)
            found = panel.peek(group, lags.time.slots(np.zeros(0), batch.time), x, lags)
            return self._with_bounds(panel.finished(self.states.predict(0, found["x"]), found))
        group = group.respelled(self.members.index, 0) if self.members and group else None
        members = self.members.indices(group) if self.members and group else np.zeros(len(x), int)
        given = batch.keys | {"x": x} | ({} if batch.time is None else {"time": batch.time})

        def answer(i: int, among: NDArray) -> Columns:
            queue = Queue() if i < 0 else self.queues[i]
            known, recent = queue.history.peek(
                len(among), self.lags.count, self.states.like.data_shape
            )
            rows = x[among]
            if batch.keys:
                regression = self.encoder.regression
                rows = queue.keyed.peek(self.history_slots, take(given, among), regression, in_turn)
            rows = self.lags.before(queue.shut(rows, self.gated), recent)
            answers = known | self._predict_member(i, rows) | {"x": rows}
            return answers | {"member": members[among], "cold": np.full(len(among), not queue.warm)}

        return self._with_bounds(self._by_member(members, answer))

    def predict_features(self, x: NDArray, members: NDArray) -> Columns:
        """Predict rows that have their lags already, and are past the time gate."""
        answers = self._by_member(members, lambda i, among: self._predict_member(i, x[among]))
        return self.lags.from_learner(answers)

    def predict_by_steps(self, x: NDArray, members: NDArray) -> Columns:
        """Do the same with the program that learns, which is slower but needs no other compile."""
        if isinstance(self.states, NativeStates):
            return self.predict_features(x, members)

        def work(groups: dict[int, NDArray], log: Log) -> dict[int, Columns]:
            layout, plans = self.states.layout, {}
            for i, among in groups.items():
                rows = {"x": widened(x[among], layout.n_features), "row": np.arange(len(among))}
                plans[i] = Plan.to_predict(layout, rows, self.encoder.regression, self.delay.late)
            self._execute(plans, log)
            return {i: plan.answers for i, plan in plans.items()}

        return self.lags.from_learner(routed(self.share, members, work, Log()))

    def _by_member(self, members: NDArray, answer: Callable[[int, NDArray], Columns]) -> Columns:
        def work(groups: dict[int, NDArray], log: Log) -> dict[int, Columns]:
            return {i: answer(i, among) for i, among in groups.items()}

        return routed(self.share, members, work, Log())

    def _predict_member(self, index: int, x: NDArray) -> Columns:
        """A key that the fleet has not met gets a new member's answer."""
        if 0 <= index < len(self.queues):
            return self.states.predict(index, x)
        return owners.for_one(self.new_member()).predict(0, x)

    def larger_sizes(self, n_features: int, n_outputs: int, limits: Limits) -> dict[str, int]:
        """Return what `make_room` would grow to, or raise as it would."""
        like, fleet = self.states.like, self.members is not None
        return sizing.larger_sizes(like, n_features, n_outputs, limits, self.n_members, fleet)

    def make_room(self, n_features: int, n_outputs: int, limits: Limits) -> None:
        """Grow the states, if they are too small for so many features and classes."""
        if sizes := self.larger_sizes(n_features, n_outputs, limits):
            self.states = self.states.mapped(lambda state: sizing.grown(state, sizes))
            for queue in self.queues:
                queue.widen(self.states.layout)

    def specialise(self, limits: Limits, n_rows: int | None = None) -> None:
        """Tell the learner where the hashes of categories are, and how many rows to have room for.

        Only a fleet's members, and a model of many series, have room for fewer than they could use.
        They get no more than fits the limit.
        """
        learner, like = learner_of(self.config), self.states.like
        hash_columns = tuple(self.lags.n_features + i for i in self.encoder.features.hash_slots)
        while (spec := learner.specialise(like.spec, hash_columns, n_rows)) != like.spec:
            larger = shapes_for(self.config, like.data_shape, spec)
            if n_rows and self.n_members * sizing.size_in_bytes(larger) > 1e6 * limits.max_model_mb:
                n_rows //= 4
                continue
            sizing.check_size(larger, limits, self.n_members)
            self.states = self.states.mapped(functools.partial(learner.with_spec, spec=spec))
            return

    @property
    def lengths_ahead(self) -> list[int]:
        """The numbers of rows after which the states get a longer memory. A fleet's never do."""
        if self.members is not None or self._is_longest or self.lags.panel:
            return []
        return [*learner_of(self.config).longer_specs(self.states.like.spec)]

    def lengthen(self, n_rows: int, limits: Limits) -> None:
        """Give the states the memory for a stream of so many rows, if that fits the limit."""
        learner, like = learner_of(self.config), self.states.like
        if reached := [n for n in self.lengths_ahead if n <= n_rows]:
            spec = learner.longer_specs(like.spec)[reached[-1]]
            size = sizing.size_in_bytes(shapes_for(self.config, like.data_shape, spec))
            most = 1e6 * min(limits.max_model_mb, self.longest_mb)
            self._is_longest = len(self.queues) * size > most
            if not self._is_longest:
                self.states = self.states.mapped(functools.partial(learner.with_spec, spec=spec))

    def snapshot(self) -> "Runner":
        """Return a copy that shares nothing that changes."""
        names = "encoder queues members sources alerts recent landmarks monitor maturity"
        host = {name: vars(self)[name] for name in names.split()}
        return dataclasses.replace(self, states=self.states.copy(), **copy.deepcopy(host))

    def drained(self, log: Log) -> "Runner":
        """Return a snapshot that has learned every row, as if the stream ended here."""
        runner, layout, local_log = self.snapshot(), self.states.layout, Log()

        def drain(members: Iterable[int], log: Log) -> Columns:
            runner._execute(
                {i: runner.queues[i].drain(layout, self.lags, self.history_slots) for i in members},
                log,
            )
            return {}

        execution.in_groups(runner.states, drain, range(len(runner.queues)), local_log)
        add_logs(log, self.share.exchange("the last rows", local_log))
        return runner

    def retimed(self, delay: LabelDelay) -> "Runner":
        """Return a snapshot whose labels come by another delay. Its time gate stays as it is."""
        runner, layout = self.snapshot(), self.states.layout
        if not self.delay.shares_clock_with(delay):
            queues, n_gated = enumerate(runner.queues), len(self.gated)
            runner._execute(
                {
                    i: q.restart(layout, self.lags, self.history_slots, delay, n_gated)
                    for i, q in queues
                },
                Log(),
            )
        runner.delay = dataclasses.replace(delay, gates_time=self.delay.gates_time)
        if isinstance(runner.states, SingleState):
            max_rows = LIVE_BLOCK_ROWS if delay.by_id else BLOCK_ROWS
            runner.states = SingleState(runner.states.state, max_rows)
        return runner

    @property
    def history_slots(self) -> HistorySlots:
        return self.encoder.features.history

    @property
    def gated(self) -> dict[int, int]:
        """The features that wait behind a `TimeGate`, each with its group."""
        return time_features(self.encoder) if self.delay.gates_time else {}

    def _answer_batch(self, batch: Encoded, log: Log, limits: Limits) -> Columns:
        parts = []
        for rows in self._fitting_pieces(batch, log, limits):
            if self.members is None:
                parts.append(self.answer({0: rows}, log)[0])
            else:
                members, work = rows["member"], functools.partial(self._answer_groups, rows)
                answers = routed(self.share, members, work, log, rows["place"], rows["y"])
                parts.append(answers | {"member": members})
        return join(*parts)

    def _answer_groups(
        self, rows: Columns, groups: dict[int, NDArray], log: Log
    ) -> dict[int, Columns]:
        return self.answer({i: take(rows, among) for i, among in groups.items()}, log)

    def _with_bounds(self, answers: Columns) -> Columns:
        offset = self.encoder.target_offset
        return self.lags.from_learner(with_bounds(answers, self.level, offset, self.quantiles))

    def answer(self, rows: dict[int, Columns], log: Log) -> dict[int, Columns]:
        """Run rows that fit the states as they are, for each of some members."""

        def answer_group(members: Iterable[int], log: Log) -> dict[int, Columns]:
            lags = in_current_zone(self.lags, self.encoder)
            settings = self.states.layout, self.delay, lags, self.history_slots, self.gated, log
            work = {i: self.queues[i].add(rows[i], *settings) for i in members}
            self._execute({i: plan for i, (plan, _) in work.items()}, log)
            return {i: plan.answers | baselines for i, (plan, baselines) in work.items()}

        return execution.in_groups(self.states, answer_group, [*rows], log)

    def _execute(self, plans: dict[int, Plan], log: Log) -> None:
        program = self.states.layout, self.states.like.spec, self.delay.late
        if self._compiled_for != program and execution.compile_for(self.states, plans, log):
            self._compiled_for = program
        execution.execute(self.states, plans, log, self.after_block)

    def _fitting_pieces(self, batch: Encoded, log: Log, limits: Limits) -> Iterator[Columns]:
        """Cut a batch where a row needs more room, and grow the states in between."""
        n_rows, start = len(batch.x), 0
        names = "x", "weight", "time", "label_time", "event_time"
        given = {name: vars(batch)[name] for name in names} | {"y": self.lags.to_learner(batch.y)}
        rows = {"weight": np.ones(n_rows)} | {k: a for k, a in given.items() if a is not None}
        rows |= batch.keys | {"place": self.rows + np.arange(n_rows)}
        if not (self.weight_scale or self.delay.by_id):
            self.weight_scale = float(rows["weight"][(rows["weight"] > 0).argmax()])
        rows["weight"] = np.minimum(rows["weight"] / (self.weight_scale or 1), MAX_MAGNITUDE)
        if self.maturity and not self.delay.by_id:
            rows["label_time"] = self.maturity.label_times(batch)
        if (panel := self.panel_queue) and batch.group:
            rows["series"] = panel.admit(batch.group, self.lags, limits)
            rows["gaps"] = self.encoder.features.gaps(batch.x, batch.filled_in)
        if self.members is not None and batch.group is not None:
            rows["member"] = self.admit(self.members, batch.group, limits)
            so_far = self.of_each_queue(lambda queue: queue.rows)
            self.specialise(
                limits, int(np.max(so_far + np.bincount(rows["member"], minlength=len(so_far))))
            )
        else:
            # Each row of many series gives at most two samples to learn.
            self.specialise(limits, 2 * (self.rows + n_rows) if self.lags.panel else None)
        n_outputs, lengths = (
            0,
            [n - self.rows for n in self.lengths_ahead if n < self.rows + n_rows],
        )
        for row, width, n_labels in sorted([*batch.sizes, *((max(n, 0), 0, 0) for n in lengths)]):
            n_features, n_outputs = self.lags.n_features + width, max(n_outputs, n_labels)
            is_longer = any(n <= self.rows + row for n in self.lengths_ahead)
            if is_longer or sizing.is_outgrown(self.states.like.data_shape, n_features, n_outputs):
                if row > start:
                    yield take(rows, slice(start, row))
                self._learn_labels_before(rows, row, log)
                self.make_room(n_features, n_outputs, limits)
                self.lengthen(self.rows + row, limits)
                start = row
        yield take(rows, slice(start, None))
        self.rows += n_rows

    def _learn_labels_before(self, rows: Columns, row: int, log: Log) -> None:
        """Growing changes the rounding, so do as an engine does, which cannot foresee growth."""
        if self.members is None and self.delay.late and isinstance(self.states, NativeStates):
            settings, queues = (
                (self.states.layout, self.lags, self.history_slots, self.gated),
                enumerate(self.queues),
            )
            now = rows["time"][row] if "time" in rows else self.queues[0].rows
            plans = {i: queue.catch_up(*settings, now) for i, queue in queues if queue.waiting}
            self._execute(plans, log)

    def admit(self, members: Labels, group: Coded, limits: Limits) -> NDArray:
        """Add a member for each new key, and return each row's member."""
        group = group.respelled(members.index, np.inf)
        if keys := group.unknown(members.index):
            assert not isinstance(self.states, SingleState)
            sizing.check_size(self.states.like, limits, len(members.values) + len(keys))
            for _, value in keys.values():
                members.add(value)
            if n_new := self.share.size(len(members.values)) - len(self.queues):
                new = repeated(self.new_member(), n_new)
                if self.queues:
                    self.states.extend(new)
                else:
                    self.states = owners.for_fleet(new)
                self.queues += [Queue() for _ in range(n_new)]
        return members.indices(group)

    def new_member(self) -> State:
        """All members start from the same random weights, and have the first one's spec."""
        like = self.states.like
        return sizing.state_with_spec(self.config, self.delay.seed, like.data_shape, like.spec)
