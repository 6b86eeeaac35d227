"""Rows as a reader delivers them: named columns, a block at a time."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

if TYPE_CHECKING:
    from jbels.data.fingerprint import Fingerprint

# Whatever a user gives as rows or as a column: an array, a frame, a path and so on.
Data: TypeAlias = Any
# NumPy columns hold numbers, or objects that Arrow has no type for.
Column: TypeAlias = pa.Array | NDArray
# Readers keep a block to about this many values, however wide the rows are.
BLOCK_VALUES = 2**21
# How long to wait for more rows of a slow pipe before going on with those at hand, in seconds.
PIPE_WAIT_SECONDS = 0.3
# In a table of several files, the lines of each are numbered on from a multiple of this.
FILE_LINES = 2**40


@dataclasses.dataclass(frozen=True)
class Block:
    """Consecutive rows. An empty block says that a pipe has nothing more for now.

    Attributes:
        lines: Where each row stands in its source.
        problems: By line, why a row could not be read. Such a row is there, without values.
        left_out: By column, which rows lack its key, as opposed to holding a null.
        origins: In a table of several files, the file of each run of rows, and the rows as it has
            them.
    """

    columns: dict[str, Column]
    lines: NDArray[np.int64]
    problems: dict[int, str] = dataclasses.field(default_factory=dict)
    left_out: dict[str, NDArray[np.bool_]] = dataclasses.field(default_factory=dict)
    origins: tuple[tuple["Fingerprint", "Block"], ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Block":
        lines = self.lines[rows]
        if len(lines) == len(self):
            return self
        problems = {line: why for line, why in self.problems.items() if line in lines}
        columns = {name: column[rows] for name, column in self.columns.items()}
        left_out = {name: lacking[rows] for name, lacking in self.left_out.items()}
        origins, (start, stop, _) = [], rows.indices(len(self))
        for file, own in self.origins:
            origins += [(file, own[max(start, 0) : stop])] if start < len(own) and stop > 0 else []
            start, stop = start - len(own), stop - len(own)
        return Block(columns, lines, problems, left_out, tuple(origins))

    def renamed(self, names: dict[str, str]) -> "Block":
        columns = {names.get(name, name): column for name, column in self.columns.items()}
        left_out = {names.get(name, name): rows for name, rows in self.left_out.items()}
        return dataclasses.replace(self, columns=columns, left_out=left_out)

    def lacks(self, name: str) -> NDArray[np.bool_]:
        """Tell which rows leave a column's key out."""
        rows = self.left_out.get(name)
        return np.full(len(self), name not in self.columns) if rows is None else rows


def left_out_of(rows: Collection[Mapping], names: Iterable) -> dict[str, NDArray[np.bool_]]:
    """Return `Block.left_out` for dicts."""
    lacking = {str(name): np.array([name not in row for row in rows], bool) for name in names}
    return {name: mask for name, mask in lacking.items() if mask.any()}


IDLE = Block({}, np.zeros(0, np.int64))


def block_of_texts(
    names: Sequence[str], rows: Sequence[Sequence[str | None] | str], lines: Sequence[int]
) -> Block:
    """Make a block from rows of cells. A row that is a string says why it could not be read."""
    problems = {line: row for line, row in zip(lines, rows, strict=True) if isinstance(row, str)}
    blank = [None] * len(names)
    cells = zip(*(blank if isinstance(row, str) else row for row in rows), strict=True)
    columns = {
        name: pa.array(texts, pa.string()) for name, texts in zip(names, cells, strict=False)
    }
    return Block(columns, np.array(lines, np.int64), problems)


def add_names(names: dict[str, Data], row: Data) -> None:
    """Add a row's keys. The last column, the default target, stays last if it ends the row."""
    last = next(reversed(names), None) if not row.keys() <= names.keys() else None
    names.update(row)
    if last is not None and last == [*row][-1]:
        names[last] = names.pop(last)


def merged_names(rows: Data) -> dict[str, Data]:
    names: dict[str, Data] = {}
    for row in rows:
        add_names(names, row)
    return names


def miscount(found: int, wanted: int) -> str:
    return f"it has {found} values where {wanted} are expected"


def no_temporary_room(cause: object) -> ValueError:
    return ValueError(
        f"cannot write a temporary file ({cause}); free some space, or set TMPDIR to another folder"
    )


def as_text(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        try:
            return column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            column = column.to_pylist()
    return pa.array([None if is_null(value) else str(value) for value in column], pa.string())


def is_numeric(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "biuf"
    types = pa.types
    return any(
        test(column.type) for test in (types.is_integer, types.is_floating, types.is_boolean)
    )


def is_null(value: object) -> bool:
    # NaN is unequal to itself, and pandas's NA compares to neither True nor False.
    return value is None or not isinstance(value == value, bool | np.bool_) or value != value


def distinct(column: Column) -> tuple[list[Any], NDArray[np.integer]]:
    """Return a column's values in order of appearance, and each row's index among them."""
    if isinstance(column, np.ndarray) and column.dtype == object:
        indices: dict[Any, int] = {}
        try:
            codes = [indices.setdefault(None if is_null(v) else v, len(indices)) for v in column]
        except TypeError as error:
            raise ValueError(
                f"a list or a dict is no category or label ({error}): give each of its parts a "
                "column, or ignore its column"
            ) from None
        return list(indices), np.array(codes, np.int64)
    array = pa.array(column) if isinstance(column, np.ndarray) else column
    array = as_text(array) if array.type == pa.null() else array
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _unknown() -> None:
    """Unlike a lambda, this can be pickled."""


@dataclasses.dataclass
class Table:
    """An open source.

    Attributes:
        name: What messages call it.
        files: The names of its files, if it is a folder or a glob.
        unit: What `Block.lines` counts.
        textual: Its values were written as text, so that a label "3" is the number 3.
        ragged: Columns may come and go from row to row.
        nested: The prefixes of the columns that come from lists and maps, and so come and go.
        sparse: A value that is left out is 0, rather than missing.
        live: It is a pipe, whose rows should be answered as they come.
        null_texts: The texts that the format itself has for a missing value, beside its nulls. It
            is `None` for a format without either, such as CSV, whose writers make up markers.
        decimal: Its decimal mark, once it has been matched with a model, which may have another.
        day_first: The order of day and month in its clock, if all of its times prove that.
        targets: The columns that the format itself marks as the targets.
        kinds: The kinds of column that the source declares: "number", "category" or "date".
        categories: The values that it declares for a column.
        zones: The time zone that it declares for a column.
        notices: What the user should know about how it was read.
        progress: Returns the share read so far, where that is known.
        unfinished_line: Returns the last line, once that is known to have no line end.
        holds_back: Whether to end before the row on that line, which may be half written.
        reordered: Whether its rows come in another order than their source's.
    """

    blocks: Iterator[Block]
    name: str = "the data"
    files: Sequence[str] = ()
    unit: str = "line"
    textual: bool = True
    ragged: bool = False
    nested: tuple[str, ...] = ()
    sparse: bool = False
    live: bool = False
    null_texts: frozenset[str] | None = frozenset()
    decimal: str | None = None
    day_first: bool | None = None
    targets: list[str] = dataclasses.field(default_factory=list)
    kinds: dict[str, str] = dataclasses.field(default_factory=dict)
    categories: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    zones: dict[str, str] = dataclasses.field(default_factory=dict)
    notices: list[str] = dataclasses.field(default_factory=list)
    progress: Callable[[], float | None] = _unknown
    unfinished_line: Callable[[], int | None] = _unknown
    holds_back: bool = False
    reordered: bool = False
    ended: bool = False
    _ahead: collections.deque[Block] = dataclasses.field(default_factory=collections.deque)
    _failure: ValueError | None = None
    _held: Block = IDLE
    _rows_read: int = 0

    def peek(self, n_rows: int) -> Block:
        """Return the next rows and leave them unread. A slow pipe may give fewer, but not none."""
        while not self._read_ahead(n_rows, PIPE_WAIT_SECONDS):
            pass
        return self._first(n_rows)

    def take(self, n_rows: int) -> Block | None:
        """Read the next rows, or those that a pipe has ready. Return `None` after the last."""
        self._read_ahead(n_rows, 0)
        block = self._first(n_rows)
        left = len(block)
        while left:
            first = self._ahead.popleft()
            if len(first) > left:
                self._ahead.appendleft(first[left:])
            left -= min(left, len(first))
        return None if self.ended and not len(block) else block

    def rest(self) -> list[Block]:
        """Read all the rows that are left."""
        self.holds_back = False
        self.release()
        return [block for block in iter(lambda: self.take(2**16), None) if len(block)]

    def whole(self) -> Block:
        blocks = self.rest()
        return self.replayed(blocks).peek(sum(map(len, blocks)) + 1)

    def release(self) -> bool:
        """Let the row that was held back be read, and tell whether there is one."""
        held, self._held = self._held, IDLE
        self._ahead += [held] if len(held) else []
        return len(held) > 0

    def replayed(self, blocks: Iterable[Block]) -> "Table":
        """Return a table like this one, of blocks that have been read already."""
        table = dataclasses.replace(self, blocks=iter(blocks), notices=[*self.notices], live=False)
        table.ended, table._ahead, table._failure = False, collections.deque(), None
        return table

    def where(self, line: int) -> str:
        """Return one of `Block.lines` in words, with its source or its file."""
        index, line = divmod(int(line), FILE_LINES)
        return f"{self.files[index] if self.files else self.name}, {self.unit} {line}"

    def absent(self, n_rows: int) -> Column:
        """Return a column for rows that leave it out."""
        return np.zeros(n_rows) if self.sparse else pa.nulls(n_rows)

    def _read_ahead(self, n_rows: int, wait: float) -> bool:
        """Return whether there are rows at hand, or never will be."""
        at_hand, deadline = sum(map(len, self._ahead)), time.monotonic() + wait
        while at_hand < n_rows and not self.ended:
            try:
                block = next(self.blocks, None)
            except ValueError as error:
                # The rows before the damage are still good.
                block, self._failure = None, error
            if block is None:
                self.ended = True
            elif len(block := self._without_unfinished(block)):
                self._ahead.append(block)
                at_hand += len(block)
            elif self.live and time.monotonic() >= deadline:
                break
        if self._failure is not None and at_hand == 0:
            # Of several files, the one at fault has named itself.
            raise ValueError(self._failure if self.files else f"{self.name}: {self._failure}")
        return self.ended or at_hand > 0

    def _without_unfinished(self, block: Block) -> Block:
        self._rows_read += len(block)
        if self.holds_back and self._rows_read > 1 and self.unfinished_line() in block.lines[-1:]:
            block, self._held = block[:-1], block[-1:]
        return block

    def _first(self, n_rows: int) -> Block:
        parts = []
        for block in self._ahead:
            if n_rows > 0:
                parts.append(block[:n_rows])
                n_rows -= len(parts[-1])
        if len(parts) <= 1:
            return parts[0] if parts else IDLE
        columns = {
            name: _joined(
                [p.columns[name] if name in p.columns else self.absent(len(p)) for p in parts]
            )
            for name in merged_names(part.columns for part in parts)
        }
        problems = {line: why for part in parts for line, why in part.problems.items()}
        names = columns if self.ragged else ()
        left_out = {name: np.concatenate([part.lacks(name) for part in parts]) for name in names}
        lines = np.concatenate([part.lines for part in parts])
        origins = tuple(origin for part in parts for origin in part.origins)
        return Block(columns, lines, problems, left_out, origins)


def _joined(parts: list[Column]) -> Column:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    types = {getattr(part, "type", None) for part in parts} - {pa.null()}
    if len(types) == 1 and None not in types:
        return pa.concat_arrays(
            [p if getattr(p, "type", None) in types else pa.nulls(len(p), *types) for p in parts]
        )
    if None in types:
        # Labels that a program gave must keep their types.
        values = (p.tolist() if isinstance(p, np.ndarray) else p.to_pylist() for p in parts)
        return np.fromiter(itertools.chain.from_iterable(values), object)
    return pa.concat_arrays([as_text(part) for part in parts])
