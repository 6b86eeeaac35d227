"""Have each row of a fleet answered by its member, in the process that holds that member."""

import zlib
from collections.abc import Callable

from numpy.typing import NDArray

from jbels.data.columns import Columns, group_rows, ungroup
from jbels.engine.plan import Log
from jbels.parallel.hosts import Share

# Takes the rows of each member, by its place in this process, and returns the answers of each.
Work = Callable[[dict[int, NDArray], Log], dict[int, Columns]]


def routed(share: Share, members: NDArray, work: Work, log: Log, *same: NDArray) -> Columns:
    """Return the answers to all rows, in their order, and add what every process noticed to `log`.

    The processes check that they were given the same `members`, and the `same` further columns.
    """
    if share.count == 1:
        groups = group_rows(members)
        return ungroup(groups, work(groups, log))
    by_owner, local, local_log = group_rows(members % share.count), {}, Log()
    if (rows := by_owner.get(share.index)) is not None:
        groups = {i: rows[its] for i, its in group_rows(members[rows] // share.count).items()}
        local = ungroup(groups, work(groups, local_log))
    digest = zlib.crc32(b"".join(column.tobytes() for column in (members, *same)))
    topic = f"{len(members):,} rows with the checksum {digest:08x}"
    answers, logs = zip(*share.exchange(topic, (local, local_log)), strict=True)
    add_logs(log, [*logs])
    return ungroup(by_owner, dict(enumerate(answers)))


def add_logs(log: Log, parts: list[Log], n_at_once: int | None = None) -> None:
    """Add the logs of work of which `n_at_once` parts, or all, ran at the same time.

    Shifts are left out, since each process finds them anew.
    """
    seconds = [part.seconds for part in parts]
    log.seconds += max(*seconds, sum(seconds) / (n_at_once or len(parts)))
    log.compile_seconds += max(part.compile_seconds for part in parts)
    disorder = log.disorder
    for part in parts:
        log.longest_wait = max(log.longest_wait, part.longest_wait)
        log.warnings += part.warnings
        log.drifts += part.drifts
        log.drift_members += part.drift_members
        log.concepts += part.concepts
        firsts = filter(None, [disorder.first_setback, part.disorder.first_setback])
        disorder.first_setback = min(firsts, default=None)
        disorder.setbacks += part.disorder.setbacks
        disorder.longest_stall = max(disorder.longest_stall, part.disorder.longest_stall)
