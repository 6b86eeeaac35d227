"""Numbers and times as the page writes them, short enough for a phone."""

import math
import time

UNDEFINED = "\N{EN DASH}"
POWERS = (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")
DURATIONS = (86_400, "days"), (3600, "h"), (60, "min")


def number(value: float, whole_below: float = 1e7) -> str:
    """Return at least four digits that count.

    >>> [number(value) for value in (108_447.3, 12.3456, 0.000012, 2.5e9, -3e20)]
    ['108,447', '12.35', '1.2e-05', '2.5B', '-3e+20']
    """
    if not math.isfinite(value):
        return UNDEFINED
    if whole_below <= abs(value) < 1e15:
        power, letter = next(pair for pair in POWERS if abs(value) >= pair[0])
        return f"{value / power:.4g}{letter}"
    return f"{value:,.0f}" if 1000 <= abs(value) < whole_below else f"{value:.4g}"


def tick(value: float) -> str:
    return number(value, whole_below=1000)


def share(value: float) -> str:
    return f"{value:.1%}" if math.isfinite(value) else UNDEFINED


def ratio(value: float) -> str:
    """For a figure that is at most 1, but may be far below 0."""
    return f"{value:z.3f}" if abs(value) < 10 else number(value)


def duration(seconds: float) -> str:
    """Return a rough length of time.

    >>> duration(95), duration(7300), duration(7 * 86_400)
    ('95 s', '2 h', '7 days')
    """
    length, unit = next((pair for pair in DURATIONS if seconds >= 2 * pair[0]), (1, "s"))
    return f"{max(seconds, 0) / length:,.0f} {unit}"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
