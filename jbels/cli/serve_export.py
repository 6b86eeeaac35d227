"""`jbels export`."""

import contextlib
import itertools
import json
import os
import shlex
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from jbels.cli import serve_options
from jbels.cli.predictions import as_csv, safe_cells
from jbels.cli.settings import keep_compiled_programs
from jbels.cli.terminal import printable, say
from jbels.serve.export import Exported
from jbels.serve.folder import CHECKPOINT, InUse, check_is_folder, open_folder
from jbels.serve.journal import VERSION, Journal
from jbels.storage.archive import replacing
from jbels.storage.checkpoint import load_runner

PART_ROWS = 16_384
TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def export_command(given: serve_options.Export) -> None:
    folder, path = given.folder, given.file
    check_is_folder(folder)
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"the file's name must end in .parquet, .csv or .jsonl, not {path}")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is")
    with contextlib.closing(Journal(folder)) as journal:
        version, span = journal.version, journal.span
        is_behind = version == VERSION and span and journal.recorded < span[-1]
    if version < VERSION:
        raise ValueError(f"{folder} is of format 1, and retains nothing until it is served again")
    if is_behind:
        # A server that was killed has not recorded its last answers. One that runs soon will.
        with contextlib.suppress(InUse), open_folder(folder) as opened:
            keep_compiled_programs()
            opened.replay(service := opened.load())
            opened.recorder.flush()
            service.engine.waiting.close()
    runner = load_runner(folder / CHECKPOINT)
    with contextlib.closing(Exported(folder, runner.encoder.roles)) as table:
        if not table.n_rows:
            raise ValueError(f"{folder} retains no events")
        with replacing(path) as file:
            # It holds the users' data, as the folder does.
            os.chmod(file.name, 0o600)
            write(table, file)
    print(f"Wrote {table.n_rows:,} events, {table.n_labelled:,} of them with a label.")
    print("To backtest on them, with each label as late as it came:")
    horizon = ["--horizon", str(runner.lags.time.lead)] if runner.lags.panel else []
    print(printable(f"  {shlex.join(['jbels', 'run', str(path), *table.options(), *horizon])}"))


def _parts(table: Exported) -> Iterator[list[list]]:
    rows = table.rows()
    return iter(lambda: [*itertools.islice(rows, PART_ROWS)], [])


def _write_parquet(table: Exported, file: IO[bytes]) -> None:
    types = {name: TYPES[kind] for name, kind in table.types.items()}
    types |= dict.fromkeys(table.times, pa.timestamp("us", "UTC"))
    with pyarrow.parquet.ParquetWriter(file, schema := pa.schema(types)) as writer:
        for part in _parts(table):
            columns = zip(zip(*part, strict=True), types.values(), strict=True)
            arrays = [
                pa.array(c, pa.string() if t not in TYPES.values() else t) for c, t in columns
            ]
            writer.write_table(pa.table(arrays, schema.names).cast(schema))


def _write_csv(table: Exported, file: IO[bytes]) -> None:
    file.write(as_csv([[*safe_cells([*table.types])]]))
    is_changed = False
    for part in _parts(table):
        safe = [[*safe_cells(row)] for row in part]
        pairs = zip(itertools.chain(*part), itertools.chain(*safe), strict=True)
        is_changed = is_changed or any(isinstance(a, str) and a != b for a, b in pairs)
        file.write(as_csv(safe))
    if is_changed:
        say(
            "warning",
            "text that a spreadsheet would run as a formula got an apostrophe; for a saved model "
            "to know those values, export to .parquet",
        )


def _write_jsonl(table: Exported, file: IO[bytes]) -> None:
    for row in table.rows():
        file.write(json.dumps(dict(zip(table.types, row, strict=True))).encode() + b"\n")


WRITERS = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_jsonl}
