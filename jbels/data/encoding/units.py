"""The units that stand beside numbers, and durations in their many spellings."""

import collections
import re

from jbels.data.encoding.dates import DAY, read_duration

# The units of one kind, by their sizes. A column that mixes them is read in its commonest.
SCALES: list[dict[str, float]] = [
    {"mg": 1e-3, "g": 1, "kg": 1e3, "oz": 28.349523125, "lb": 453.59237, "lbs": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "mL": 1e-3, "l": 1, "L": 1},
    {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
    | {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40},
    {"W": 1, "kW": 1e3, "MW": 1e6},
    {"Wh": 1, "kWh": 1e3, "MWh": 1e6},
    {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9},
]
SCALE_OF = {unit: scale for scale in SCALES for unit in scale}
KNOWN = {*SCALE_OF, "ns", "µs", "us", "ms", "s", "sec", "min", "h", "hr", "hrs", "d"}
KNOWN |= {"KG", "KM", "kwh", "KWH", "kb", "mb", "gb"}
CURRENCIES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|SGD|HKD"
_NUMBER = r"[-+−]?[0-9][0-9.,]*+"  # noqa: RUF001
SPACED = re.compile(rf"{_NUMBER}(\s*+[%°]\w?|\s++[^\W\d][^\s]{{0,7}})")
# Such as 12kg. Only a known unit counts, and only among many values, since 4G and 12B are names.
JOINED, MIN_VALUES = re.compile(rf"{_NUMBER}\s*({'|'.join(sorted(KNOWN))})"), 17
LEADING = re.compile(rf"((?:{CURRENCIES}|kr|Rs|Fr)\.?(?=\s)|[A-Z]{{1,2}}\$)\s*[-+]?[0-9][0-9.,' ]*")
# The unit of a column whose durations are written in several ways, and are read as seconds.
DURATION = "duration"
# As pandas and Python write a duration, or as a stopwatch shows one.
SPAN = re.compile(r"(?:(-?[0-9]+) days?,? \+?)?(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)")
TIME_WORD = re.compile(r"(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)eek)s?,?")
ISO_DURATION = re.compile(r"P([0-9.]+D)?(?:T([0-9.HMS]+))?")


def common_unit(texts: list[str]) -> str:
    """Return the unit, such as "%", "kg" or "USD", that most of the texts have beside a number."""
    are_many = len(set(texts)) >= MIN_VALUES
    patterns = (SPACED, JOINED, LEADING) if are_many else (SPACED,)
    matches = (next(filter(None, (p.fullmatch(text) for p in patterns)), None) for text in texts)
    units = collections.Counter(match[1].strip() for match in matches if match)
    [(unit, _)] = units.most_common(1) or [("", 0)]
    count = sum(units[alike] for alike in SCALE_OF.get(unit, {unit, _singular(unit)}))
    if are_many and sum(seconds_in(text) is not None for text in texts) > max(
        count, len(texts) / 2
    ):
        return DURATION
    return unit if 2 * count > len(texts) else ""


def without_unit(text: str, unit: str) -> tuple[str, float]:
    """Return a text's number, and the factor that brings it to a column's unit."""
    scale = SCALE_OF.get(unit, {})
    if scale and (match := JOINED.fullmatch(text)) and match[1] in scale:
        return text[: match.start(1)], scale[match[1]] / scale[unit]
    return text.removesuffix(unit).removesuffix(_singular(unit)).removeprefix(unit), 1.0


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def seconds_in(text: str) -> float | None:
    if span := SPAN.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in span.groups())
        return DAY * days + 3600 * hours + 60 * minutes + seconds
    if iso := ISO_DURATION.fullmatch(text):
        text = "".join(iso.groups("")).lower()
    return read_duration(TIME_WORD.sub(lambda word: "".join(word.groups("")), text))


def reach_over_a_day(texts: list[str]) -> bool:
    """Durations such as 41:05 show that the others are no times of day, unless they are slips."""
    spans = filter(None, map(SPAN.fullmatch, texts))
    return sum(int(span[2] or span[3]) > 24 for span in spans) > max(len(texts) / 100, 1)
