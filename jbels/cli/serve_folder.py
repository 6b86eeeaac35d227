"""`jbels snapshots` and `jbels rollback`."""

import contextlib
import dataclasses
import datetime
import json
import shlex
import time

from jbels.cli import serve_options
from jbels.cli.settings import keep_compiled_programs
from jbels.cli.terminal import say
from jbels.core.tables import text_table
from jbels.data.encoding.dates import read_duration
from jbels.serve.folder import Folder, check_is_folder, open_folder
from jbels.serve.journal import VERSION, Journal
from jbels.serve.rollback import roll_back
from jbels.serve.snapshots import Snapshots


def snapshots_command(given: serve_options.Snapshots) -> None:
    check_is_folder(given.folder)
    snapshots = Snapshots(given.folder).statuses()
    with contextlib.closing(Journal(given.folder)) as journal:
        rollbacks = journal.timeline().rollbacks if journal.version == VERSION else []
    if given.as_json:
        listed = [{"version": r.position, "to": r.to, "time": r.time} for r in rollbacks]
        print(json.dumps({"snapshots": [*map(dataclasses.asdict, snapshots)], "rollbacks": listed}))
        return
    if not snapshots:
        say("note", f"{given.folder} has no snapshot yet; a server takes one when it starts")
        return
    names = sorted({name for s in snapshots for name in s.scores}, key=_recent_first)
    rows = [
        {"version": s.version, "time": _as_text(s.time), "rows": s.rows}
        | {"labelled": s.labelled_rows, **{name: s.scores.get(name) for name in names}}
        | {"MB": f"{s.bytes / 1e6:.1f}", "file": s.file}
        for s in snapshots
    ]
    print(text_table(rows))
    for r in rollbacks:
        print(f"Version {r.position} went back to version {r.to}, at {_as_text(r.time)}.")


def rollback_command(given: serve_options.Rollback) -> None:
    check_is_folder(given.folder)
    to = _read_target(given.to)
    keep_compiled_programs()
    with open_folder(given.folder) as folder:
        folder.replay(present := folder.load())
        version = to if isinstance(to, int) else _version_at(folder, to)
        service, rollback = roll_back(folder, present, version)
        # It spares a later rebuild the way from the older snapshot.
        with contextlib.suppress(OSError):
            folder.take_snapshot(service)
        report, rules = service.report(), service.state.rules
        service.engine.waiting.close()
    undo = shlex.join(["jbels", "rollback", str(given.folder), "--to", str(rollback.position - 1)])
    print(
        f"Version {rollback.position} is the model of version {version}. It has had "
        f"{report.labelled_rows:,} labels from requests, and {report.waiting:,} events wait "
        f"for theirs.\nTo undo this: {undo}"
    )
    if n_dropped := len(rollback.dropped):
        say("warning", f"no snapshot fits, so {n_dropped:,} earlier corrections are forgotten")
    if n_kept := len(rollback.kept):
        say("warning", f"no snapshot fits, so {n_kept:,} later corrections are kept")
    if rules.expire is None and (n_over := report.waiting - rules.max_waiting) > 0:
        say(
            "warning", f"the next event will expire {n_over:,} rows, unless --max-waiting is raised"
        )


def _read_target(text: str) -> int | datetime.datetime:
    if text.isascii() and text.replace(",", "").isdecimal():
        return int(text.replace(",", ""))
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if (seconds := read_duration(text)) is not None:
            return datetime.datetime.fromtimestamp(time.time() - seconds).astimezone()
        return datetime.datetime.fromisoformat(text).astimezone()
    raise ValueError(
        f"--to takes a version, a time such as 2025-02-10T08:00, or an age such as 2h, not {text!r}"
    )


def _version_at(folder: Folder, moment: datetime.datetime) -> int:
    seconds, dated = moment.timestamp(), folder.snapshots.dated()
    if seconds > time.time():
        raise ValueError(f"{_as_text(seconds)} has not come yet")
    if (position := folder.journal.position_at(seconds)) is not None:
        return position
    if dated and dated[0].time <= seconds:
        return dated[0].version
    since = f", which begins at {_as_text(dated[0].time)}" if dated else ""
    raise ValueError(
        f"{moment.isoformat(timespec='seconds')} is older than what is retained{since}"
    )


def _as_text(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _recent_first(name: str) -> tuple[bool, str]:
    return not name.startswith("recent"), name
