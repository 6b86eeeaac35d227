"""Which waiting rows are too old, and which times are too far ahead to believe."""

from jbels.data.encoding.dates import DAY, YEAR
from jbels.engine.engine import Engine
from jbels.engine.tickets import Ticket
from jbels.live.items import BadItem
from jbels.live.state import LiveState

# Once a clock of numbers has run for so many rows, it does not leap by so many times its reading
# and so many times the wait for a label.
SETTLED_ROWS, MAX_LEAP, MAX_LIFETIMES = 100, 100, 10


def expired_by_wall_clock(engine: Engine, state: LiveState, now: float) -> Ticket | None:
    """Return the oldest row, if it is too old. Only a model without a time column has such rows."""
    rules = state.rules
    if rules.expire is None or not rules.expire_in_seconds or engine.runner.encoder.roles.time:
        return None
    oldest = engine.waiting.oldest
    return oldest if oldest and oldest.time + rules.expire <= now else None


def expired_before(engine: Engine, state: LiveState, time: float | None) -> Ticket | None:
    """Return the oldest row, if it is too old by the time or the number of the coming event."""
    lifetime, oldest = state.rules.lifetime(engine.runner.encoder), engine.waiting.oldest
    if lifetime is None or oldest is None or (time is None and state.rules.expire_in_seconds):
        return None
    age = engine.n_events - oldest.number if time is None else time - oldest.time
    return oldest if age >= lifetime else None


def check_time(engine: Engine, state: LiveState, time: float, received: float) -> None:
    """Refuse a time that is wrong, such as one in other units, and would expire every row."""
    encoder, latest = engine.runner.encoder, state.latest_time
    name = encoder.roles.time or ""
    field, lifetime = encoder.role_fields[name], state.rules.lifetime(encoder) or 0
    if latest is None and (oldest := engine.waiting.oldest):
        latest = oldest.time
    is_unix_time = latest is not None and 15 * YEAR < latest / field.per_second <= received + DAY
    if field.kind == "date" or (is_unix_time and state.rules.expire_in_seconds):
        if time / field.per_second > received + DAY:
            cause = "it lies over a day ahead, and would expire every row"
            raise BadItem(f"features.{name}", cause)
        return
    if latest is None or engine.n_events < SETTLED_ROWS:
        return
    if time - latest > max(MAX_LEAP * abs(latest), MAX_LIFETIMES * lifetime):
        cause = f"it leaps from {latest:g} to {time:g}, and would expire every row"
        raise BadItem(f"features.{name}", cause)
