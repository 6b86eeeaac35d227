"""When a live model holds labels that came early, and when it stops waiting for earlier rows."""

from jbels.engine.engine import Engine
from jbels.engine.tickets import Ticket
from jbels.live.rules import OPEN_LABELS
from jbels.live.state import LiveState

# So many labels of an early class may be learned before the rest are held.
FEW_LABELS = 5


def must_hold(engine: Engine, state: LiveState) -> bool:
    """Tell whether a label must wait for earlier rows. With a default label, every one must."""
    waits, waiting, runner = state.label_waits, engine.waiting, engine.runner
    if state.rules.default_label is not None:
        return True
    if len(waits.counts) == 1:
        # Most quantities are never 0, so only a backtest can have shown that zeros are to come.
        if runner.encoder.regression and not (runner.maturity and runner.maturity.n_held):
            return False
        if len(engine.classes) == 1 and waits.has_only_negatives:
            return False
    return waits.one_class_comes_sooner(len(waiting), waiting.n_held > 0)


def knows_only_the_early_class(engine: Engine, state: LiveState) -> bool:
    """While labels are held, a new model would be certain of that class, so it gives no answer."""
    n_learned = OPEN_LABELS - state.open_labels
    if n_learned > FEW_LABELS or state.metrics.expired:
        return False
    return (n_learned > 0 or len(engine.classes) == 1) and len(state.label_waits.counts) == 1


def overdue(engine: Engine, state: LiveState) -> list[Ticket]:
    """Return some held labels that have waited long enough for those which may never come."""
    if state.rules.default_label is not None:
        return []
    # Finding them takes a pass over the rows, so more rows make it rarer.
    stride = 1 << max(len(engine.waiting).bit_length() - 7, 0)
    last = engine.n_events - state.label_waits.mature_age
    is_due = last > 0 and engine.n_events % stride == 0
    return [held for held in engine.waiting.held() if held.number < last] if is_due else []
