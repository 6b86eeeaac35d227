"""Several files as one table. One is open at a time, and its columns are matched by name."""

import dataclasses
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing

import pyarrow as pa

from jbels.data.encoding.roles import listed, plain
from jbels.data.encoding.timestamps import looks_like_date
from jbels.data.fingerprint import TELLING_ROWS, Fingerprint, stamp_of
from jbels.data.formats.memory import rows_per_block
from jbels.data.listing import partitions
from jbels.data.table import FILE_LINES, Block, Column, Table

Opener = Callable[[str], AbstractContextManager[Table]]
ADVICE = "move it away, or choose the files by a glob in quotes, such as 'logs/*.csv'"


class EmptyFile(ValueError):
    """Among several files, that is no error."""


@dataclasses.dataclass
class Selection:
    """The files to read, and what the user should know of that choice.

    Attributes:
        begun: The rows of the first file that have been learned already. They come again,
            and must be passed over.
    """

    paths: list[str]
    begun: Fingerprint | None = None
    notices: list[str] = dataclasses.field(default_factory=list)


def chained(source: str, selection: Selection, open_file: Opener, stack: ExitStack) -> Table:
    """Return a table with the format and the columns of the first file that has rows."""
    chain = _Chain(source, selection, open_file)
    blocks = stack.enter_context(closing(chain.blocks()))
    first = next(blocks, None)

    def again() -> Iterator[Block]:
        yield from [] if first is None else [first]
        yield from blocks

    table = (chain.first or Table(iter(()))).replayed([])
    table.blocks, table.files, table.notices = again(), selection.paths, chain.notices
    table.progress, table.unfinished_line = chain.progress, chain.unfinished_line
    return table


class _Chain:
    def __init__(self, source: str, selection: Selection, open_file: Opener) -> None:
        self.selection, self.open_file, self.notices = selection, open_file, [*selection.notices]
        self.source = source
        self.first: Table | None = None
        self._columns: list[str] = []
        self._index, self._file = 0, Table(iter(()))
        self._told: set[str] = set()

    def blocks(self) -> Generator[Block, None, None]:
        for index, path in enumerate(self.selection.paths):
            # A file that grows while it is read must not pass for unchanged.
            stamp = stamp_of(path)
            with ExitStack() as stack:
                try:
                    file = stack.enter_context(self.open_file(path))
                except EmptyFile:
                    continue
                if len(file.peek(1)):
                    self._index, self._file = index, file
                    yield from self._blocks_of(file, stamp)

    def progress(self) -> float:
        try:
            share = self._file.progress() or 0
        except ValueError:
            # The file has been read and closed.
            share = 1
        return (self._index + share) / max(len(self.selection.paths), 1)

    def unfinished_line(self) -> int | None:
        """Only the last file may still be written to."""
        is_last = self._index == len(self.selection.paths) - 1
        line = self._file.unfinished_line() if is_last else None
        return line and self._index * FILE_LINES + line

    def _blocks_of(self, file: Table, stamp: str) -> Iterator[Block]:
        sample = file.peek(TELLING_ROWS)
        if self.first is None:
            self.first, self._columns = file, [*sample.columns]
        names = self._match(file, [*sample.columns])
        begun = self.selection.begun if self._index == 0 else None
        origin = begun or Fingerprint.of(os.path.abspath(file.name), sample, stamp)
        offset, size = self._index * FILE_LINES, rows_per_block(len(sample.columns))
        of_folders = partitions(file.name, self.source)
        of_folders = {name: text for name, text in of_folders.items() if name not in sample.columns}
        # One folder's value cannot show whether all are numbers.
        file.kinds |= {k: "category" for k, v in of_folders.items() if not looks_like_date(v or "")}
        while (block := file.take(size)) is not None:
            for notice in file.notices:
                self._tell(file, notice)
            columns = {name: block.columns[own] for name, own in names.items()} | {
                name: column
                for name, column in block.columns.items()
                if file.ragged or name.startswith(file.nested)
            }
            columns = {name: columns[name] for name in self._columns if name in columns} | columns
            yield Block(
                _with_constants(columns, of_folders, len(block)) if of_folders else columns,
                block.lines + offset,
                {line + offset: why for line, why in block.problems.items()},
                block.left_out,
                ((origin, block),),
            )
        for notice in file.notices:
            self._tell(file, notice)

    def _match(self, file: Table, own: list[str]) -> dict[str, str]:
        """Return what a file calls each of the columns that every file must have."""
        first, columns = self.first or file, self._columns
        if _conventions(file) != _conventions(first):
            raise ValueError(f"{file.name} is in another format than {first.name}; {ADVICE}")
        if file.ragged:
            if own and columns and not file.sparse and not {*own} & {*columns}:
                raise ValueError(f"{file.name} has none of the columns of {first.name}; {ADVICE}")
            return {}
        if len(own) == len(columns) and own == [str(i) for i in range(len(own))]:
            return dict(zip(columns, own, strict=True))
        spelled = {plain(name): name for name in own}
        names = {
            name: name if name in own else spelled.get(plain(name), "")
            for name in columns
            if not name.startswith(first.nested)
        }
        if lacking := [name for name, found in names.items() if not found]:
            raise ValueError(
                f"{file.name} lacks the column {listed(lacking)} of {first.name}; "
                f"it has {listed(own)}. If it is no part of the stream, {ADVICE}"
            )
        taken = {*names.values()}
        if more := [
            name for name in own if name not in taken and not name.startswith(first.nested)
        ]:
            self._tell(file, f"column {listed(more)} is not in the first file, and is left out")
        return names

    def _tell(self, file: Table, notice: str) -> None:
        """What holds for every file is said of the first alone."""
        if notice not in self._told:
            self._told.add(notice)
            self.notices.append(f"{file.name}: {notice}")


def _with_constants(
    columns: dict[str, Column], constants: dict[str, str | None], n_rows: int
) -> dict[str, Column]:
    """The last column stays last, since it is the default target."""
    added = {k: pa.repeat(pa.scalar(text, pa.string()), n_rows) for k, text in constants.items()}
    own = [*columns.items()]
    return dict(own[:-1]) | added | dict(own[-1:])


def _conventions(table: Table) -> tuple:
    """Return what decides how a table's cells are understood."""
    return table.textual, table.ragged, table.sparse, table.null_texts, table.unit
