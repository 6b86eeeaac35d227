"""Lay columns out as features, which only ever gain new slots at the end.

Once the first rows have been seen, a row's features depend on that row and earlier ones alone, so
they are the same however the stream is cut into blocks.
"""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.categories import Coded
from jbels.data.encoding.fields import Field, Values
from jbels.data.encoding.history_slots import (
    AMOUNT_WIDTH,
    EVENT_WIDTH,
    LABEL_WIDTH,
    MANY_CATEGORIES,
    HistorySlots,
    KeySlots,
)
from jbels.data.encoding.imputation import Rings, robust_mean
from jbels.data.encoding.offsets import offset_of
from jbels.data.limits import Limits

# A column's first categories get a feature each. All later ones share the buckets.
MAX_CATEGORIES = 300
BUCKETS = 64
# Float32 holds every whole number up to this, and so every hash.
MAX_HASH = 2**23
TOO_WIDE = "the columns make over {} features"


class Request(NamedTuple):
    """A need of slots, from a row on. `kind` is the attribute of `Field` to fill, if it has one."""

    row: int
    name: str
    kind: Literal["slot", "categories", "hash_slot", "gap_slot", "word_slot", "history", "score"]
    key: str = ""


def _none() -> NDArray:
    return np.zeros(0)


@dataclasses.dataclass
class Features:
    """The fields, and for each feature its offset and the sum and count behind its mean.

    Attributes:
        extended: Whether a column of categories also gives a hash of each, for target statistics,
            and a column with gaps also gives a flag for them. Slots then go by the first row
            that needs them and by name, so neither later rows nor the columns' order has a say.
        rings: The values that are summed apart from `total`.
        history: The features that are filled in from earlier rows.
    """

    fields: dict[str, Field] = dataclasses.field(default_factory=dict)
    offset: NDArray = dataclasses.field(default_factory=_none)
    total: NDArray = dataclasses.field(default_factory=_none)
    count: NDArray = dataclasses.field(default_factory=_none)
    extended: bool = False
    rings: Rings = dataclasses.field(default_factory=Rings)
    history: HistorySlots = dataclasses.field(default_factory=HistorySlots)

    @property
    def width(self) -> int:
        return len(self.offset)

    @property
    def hash_slots(self) -> tuple[int, ...]:
        return tuple(sorted(f.hash_slot for f in self.fields.values() if f.hash_slot is not None))

    @property
    def sparse(self) -> bool:
        """Whether some number is 0 where its key is left out. So then is any new one."""
        return any(field.sparse and field.kind == "number" for field in self.fields.values())

    def history_by_name(self, target: str) -> dict[str, Sequence[int]]:
        """Return the features from earlier rows, in groups that are named in the user's words."""
        numbers = {f.slot: name for name, f in self.fields.items() if f.kind == "number"}
        groups: dict[str, Sequence[int]] = {}
        for history in self.history.histories:
            key, start = " and ".join(history.columns), history.slot + EVENT_WIDTH
            groups[f"{key}, how often and how lately seen"] = range(history.slot, start)
            groups[f"{target}, earlier for this {key}"] = range(start, start := start + LABEL_WIDTH)
            for slot in history.amounts:
                name = f"{numbers[slot]}, against this {key}'s usual"
                groups[name] = range(start, start := start + AMOUNT_WIDTH)
        if "ids" in (scores := self.history.scores):
            ids = " and ".join(self.history.ids)
            groups[f"{target}, as learned for this {ids}"] = scores["ids"]
        if "texts" in scores:
            groups[" and ".join(self.history.texts)] = scores["texts"]
        return groups

    def make_room(
        self,
        values: dict[str, Values],
        limits: Limits,
        first_rows: bool = False,
        before_growth: Callable[[int, bool], None] | None = None,
        outputs: Sequence[int] = (),
    ) -> list[tuple[int, int]]:
        """Give slots to new columns and categories, and return the rows at which `width` rose.

        They come in order of appearance. Unless `extended`, the `first_rows` go column by column.
        See `rows.BeforeGrowth` for `before_growth`. `outputs` has the row from which on there
        is each class or target.
        """
        requests = [r for name, column in values.items() for r in self._requests(name, column)]
        if scores := self.history.scores:
            later = outputs[min(map(len, scores.values())) :]
            requests += [Request(row, "", "score", kind) for row in later for kind in scores]
        if self.extended:
            requests.sort(key=lambda request: (request.row, len(request.name), request.name))
        elif not first_rows:
            requests.sort(key=lambda request: request[:2])
        beyond = [request for request in requests if request.kind == "history"][self.history.room :]
        requests = [request for request in requests if request not in beyond]
        sizes = [self._size(request) for request in requests]
        limits.enforce("max_columns", self.width + sum(sizes), TOO_WIDE)
        if requests and before_growth:
            before_growth(self.width + sum(sizes), any(r.kind == "hash_slot" for r in requests))
        rises, offsets = [], [*self.offset] if requests else []
        first_values, early_zeros = {}, {}
        for (row, name, kind, key), size in zip(requests, sizes, strict=True):
            field, offset = self.fields.get(name) or Field("empty"), 0.0
            if kind == "score":
                self.history.scores[key].append(len(offsets))
            elif kind == "history":
                self.history.histories.append(KeySlots((name,), len(offsets)))
            elif kind == "categories":
                field.categories[key] = len(offsets)
            else:
                setattr(field, kind, len(offsets))
            if kind == "slot" and field.kind == "number" and field.sparse:
                early_zeros[len(offsets)] = 0 if first_rows else row
            elif kind == "slot" and field.kind == "number":
                first = values[name][row : None if first_rows else row + 1, 0]
                offset = offset_of(first)
                first_values[len(offsets)] = first - offset
            offsets += [offset] * size
            rises.append((row, len(offsets)))
        if requests:
            self._extend(offsets, first_values)
            # The zeros before a late column's first value are no part of its mean.
            self.count[[*early_zeros]] -= [*early_zeros.values()]
        return rises

    def add_history(
        self, columns: tuple[str, ...], amounts: tuple[int, ...], limits: Limits
    ) -> None:
        history = KeySlots(columns, self.width, amounts)
        limits.enforce("max_columns", self.width + history.width, TOO_WIDE)
        self.history.histories.append(history)
        self._extend([*self.offset, *[0.0] * history.width], {})

    def _extend(self, offsets: list[float], first_values: dict[int, NDArray]) -> None:
        self.offset = np.array(offsets)
        self.total, self.count = (
            np.pad(a, (0, self.width - len(a))) for a in (self.total, self.count)
        )
        self.rings.widen(self.width, first_values)

    def encode(
        self, values: dict[str, Values], n_rows: int, learn: bool
    ) -> tuple[NDArray, int, NDArray | None]:
        """Return the features, how many values were missing, and the numbers among those, if any.

        A missing number is its feature's mean so far. A missing category sets no category's flag.
        """
        x, n_missing = np.zeros((n_rows, self.width)), 0
        dense: list[int] = []
        numbers = [np.zeros((0, n_rows))]
        for name, column in values.items():
            field, gaps = self.fields[name], _gaps(column)
            n_missing += int(gaps.sum())
            if field.gap_slot is not None:
                x[:, field.gap_slot] = gaps & (
                    self.has_begun(field) | (learn & (np.cumsum(~gaps) > 0))
                )
            if isinstance(column, Coded):
                if not field.reading:
                    slots = np.array([slot_of(field, k) for k in column.keys], int)[column.codes]
                    x[np.flatnonzero(slots >= 0), slots[slots >= 0]] = 1
                if field.hash_slot is not None:
                    hashes = np.array([hash_of(name, key) for key in column.keys], float)
                    x[:, field.hash_slot] = hashes[column.codes]
                    self.count[field.hash_slot] += learn * np.sum(~gaps)
            elif field.slot is not None:
                numbers.append(column.T[: field.width])
                dense += range(field.slot, field.slot + field.width)
            if field.word_slot is not None:
                x[:, field.word_slot] = _words(column)
        by_feature, filled_in = np.ascontiguousarray(np.concatenate(numbers)), None
        if n_missing:
            filled_in = np.zeros(x.shape, bool)
            filled_in[:, dense] = np.isnan(by_feature).T
        x[:, dense] = self._imputed(by_feature - self.offset[dense, None], dense, learn).T
        return x, n_missing, filled_in

    def gaps(self, x: NDArray, filled_in: NDArray | None) -> NDArray[np.bool_]:
        """Tell which of the features that `encode` gave are those of a missing value."""
        gaps = np.zeros(x.shape, bool) if filled_in is None else filled_in.copy()
        for field in self.fields.values():
            if field.kind == "category" and field.gap_slot in range(x.shape[1]):
                slots = [slot for slot in slots_of(field) if slot < x.shape[1]]
                gaps[:, slots] = x[:, field.gap_slot, None] > 0
        return gaps

    def imputed_row(self, x: NDArray, learn: bool) -> NDArray:
        """Do for one row of raw features what `encode` does for a block, in far less time."""
        x = x - self.offset
        usable = np.abs(x) <= MAX_MAGNITUDE
        if learn:
            far = usable[:, None] & self.rings.beyond(x[:, None], slice(None))
            np.add(self.total, x, out=self.total, where=usable & ~far[:, 0])
            self.count += usable
            for slot in np.flatnonzero(far).tolist():
                self.rings.add(slot, x[slot, None], far[slot])
        if usable.all():
            return x
        mean = self.total / np.maximum(self.count, 1)
        if self.rings.count.any():
            mean = robust_mean(self.total, self.count, self.rings.total, self.rings.count)
        # What is this large is never learned, and now fits float32.
        return np.where(np.isnan(x), mean, x).clip(-1e30, 1e30)

    def _imputed(self, x: NDArray, slots: list[int], learn: bool) -> NDArray:
        usable, gaps = (np.abs(x) <= MAX_MAGNITUDE) & learn, np.isnan(x)
        far = usable & self.rings.beyond(x, slots)
        # A running sum adds in one order only, so that no bit depends on where a block ends.
        totals = np.where(usable & ~far, x, 0)
        totals[:, :1] += self.total[slots, None]
        totals.cumsum(axis=1, out=totals)
        if gapped := gaps.any():
            counts = self.count[slots, None] + usable.cumsum(axis=1)
            x[gaps] = totals[gaps] / np.maximum(counts[gaps], 1)
        ringed = far.any(axis=1) | (gaps.any(axis=1) & self.rings.count[:, slots].any(axis=0))
        for i in np.flatnonzero(ringed).tolist():
            sums = self.rings.add(slots[i], x[i], far[i])
            if gapped:
                x[i, gaps[i]] = robust_mean(totals[i], counts[i], *sums)[gaps[i]]
        if learn and x.size:
            self.total[slots] = totals[:, -1]
            self.count[slots] += usable.sum(axis=1)
        return x

    def has_begun(self, field: Field) -> bool:
        """Before its first value a column does not exist, and so has no gaps."""
        slot = field.hash_slot if field.kind == "category" else field.slot
        return slot is not None and bool(self.count[slot] > 0)

    def _requests(self, name: str, column: Values) -> list[Request]:
        field, requests = self.fields[name], []
        if field.reading:
            return []
        if field.slot is None and isinstance(column, Coded):
            rows = [(row, key) for key, (row, _) in column.unknown(field.categories).items()]
            room = MAX_CATEGORIES - len(field.categories)
            if self.extended and field.hash_slot is None and rows:
                requests.append(Request(rows[0][0], name, "hash_slot"))
            requests += [Request(row, name, "categories", key) for row, key in rows[:room]]
            requests += [Request(row, name, "slot") for row, _ in rows[room : room + 1]]
            if self.history.lacks(name):
                many = rows[max(MANY_CATEGORIES - len(field.categories), 0) :]
                requests += [Request(row, name, "history") for row, _ in many[:1]]
        elif field.slot is None:
            present = ~np.isnan(column[:, 0])
            if field.sparse and field.kind == "number":
                # It begins with its first value other than 0, and has no gaps until then.
                present &= column[:, 0] != 0
                column[np.cumsum(present) == 0, 0] = 0
            requests += [Request(int(present.argmax()), name, "slot")] if present.any() else []
        if field.kind == "number" and field.word_slot is None and (flags := _words(column)).any():
            requests.append(Request(int(flags.argmax()), name, "word_slot"))
        if self.extended and field.gap_slot is None and (gaps := _gaps(column)).any():
            gaps &= self.has_begun(field) | (np.cumsum(~gaps) > 0)
            requests += [Request(int(gaps.argmax()), name, "gap_slot")] if gaps.any() else []
        return requests

    def _size(self, request: Request) -> int:
        if request.kind != "slot":
            return KeySlots((), 0).width if request.kind == "history" else 1
        field = self.fields[request.name]
        return BUCKETS if field.kind == "category" else field.width


def slots_of(field: Field) -> list[int]:
    """Return all features of a column."""
    slots = [*field.categories.values(), field.hash_slot, field.gap_slot, field.word_slot]
    if field.slot is not None:
        width = BUCKETS if field.kind == "category" else field.width
        slots += range(field.slot, field.slot + width)
    return [slot for slot in slots if slot is not None]


def slot_of(field: Field, key: str | None) -> int:
    if key is None or (key not in field.categories and field.slot is None):
        return -1
    return field.categories.get(key, (field.slot or 0) + zlib.crc32(key.encode()) % BUCKETS)


def hash_of(name: str, key: str | None) -> int:
    """Return a whole number that stands for one category of one column, or 0 for none."""
    return 0 if key is None else 1 + zlib.crc32(f"{name}={key}".encode()) % (MAX_HASH - 1)


def _words(column: NDArray) -> NDArray[np.bool_]:
    return column[:, 1] == 1 if column.shape[1] > 1 else np.zeros(len(column), bool)


def _gaps(column: Values) -> NDArray[np.bool_]:
    if isinstance(column, Coded):
        return np.array([key is None for key in column.keys], bool)[column.codes]
    return np.isnan(column[:, 0])
