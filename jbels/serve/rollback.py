"""Take back the labels and corrections that came after a version. Later events wait again."""

import secrets

from jbels.live.service import Service
from jbels.serve.calls import entry
from jbels.serve.folder import Draft, Folder
from jbels.serve.rebuild import resumed
from jbels.serve.replay import replay
from jbels.serve.timeline import Rollback, Timeline


def roll_back(folder: Folder, present: Service, to: int) -> tuple[Service, Rollback]:
    """`present` has replayed the journal. A failure, or a kill, leaves it whole or not begun."""
    timeline, last = folder.recorder.timeline, present.state.position
    if to > last:
        raise ValueError(f"there is no version {to:,} yet; the latest is {last:,}")
    # From this one a second rollback can undo it.
    folder.take_snapshot(present)
    wanted, every = timeline.at(to), folder.snapshots.all()
    misfits = [(s, m) for s in every[::-1] if s.version <= to and (m := timeline.misfit(s, wanted))]
    if not misfits:
        raise ValueError(
            f"version {to:,} is older than what is retained; see jbels snapshots {folder.path}"
        )
    base, misfit = min(misfits, key=lambda pair: len(pair[1].lacking) + len(pair[1].surplus))
    draft = Draft(folder.path, secrets.token_hex(4))
    dropped, kept = ([[*key] for key in keys] for keys in misfit)
    rollback = Rollback(last + 1, 0, to, draft.name, dropped, kept)
    timeline = Timeline(timeline.corrections, [*timeline.rollbacks, rollback])
    try:
        service = resumed(draft, base, timeline, rollback.position)
        replay(service, folder.journal, last, timeline.at(rollback.position))
        service.set_corrections([])
        draft.write(service.model())
    except BaseException:
        draft.remove()
        raise
    present.engine.waiting.close()
    folder.take(service, entry("rollback", to=to, name=draft.name, dropped=dropped, kept=kept))
    folder.adopt(draft)
    folder.recorder.read_timeline()
    return service, rollback
