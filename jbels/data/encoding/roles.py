"""What the user says about columns, and how a name that they give is found."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from jbels.core.checks import check_choice
from jbels.data.encoding.units import CURRENCIES, KNOWN

TASKS = ("classification", "regression")
# Only so many unknown names are tried as misspellings, which bounds the cost of a flood of them.
MAX_SUSPECTS = 32
# A server's export has its answers in columns with this prefix, and always has their versions.
SERVED, SERVED_VERSION = "served_", "served_version"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """See the arguments of `jbels.evaluate`. What is left empty is told from the data."""

    target: list[str] = dataclasses.field(default_factory=list)
    task: str | None = None
    weight: str | None = None
    time: str | None = None
    label_time: str | None = None
    group: str | None = None
    series: str | None = None
    ignore: list[str] = dataclasses.field(default_factory=list)
    categorical: list[str] = dataclasses.field(default_factory=list)
    text: list[str] = dataclasses.field(default_factory=list)
    history: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: list[str] = dataclasses.field(default_factory=list)
    not_missing: list[str] = dataclasses.field(default_factory=list)

    @property
    def apart(self) -> set[str | None]:
        """The columns that are no features."""
        return {*self.target, self.weight, self.label_time, self.key, self.series and self.time}

    @property
    def key(self) -> str | None:
        """The column that says whose each row is: a fleet's member's, or a series'."""
        return self.group or self.series

    def for_series(self) -> "Roles":
        """Check the roles of a model of many series, and fill in what follows from that."""
        if not self.series:
            return self
        refusals = {
            "needs a time column (--time)": not self.time,
            "learns one model, and --group a model for each key: give one of them": self.group,
            "forecasts a quantity, not a class": self.task == "classification",
            "forecasts one target; give each quantity rows of its own": len(self.target) > 1,
            "takes late labels as a --delay, and not by a --label-time": self.label_time,
            "and --time must name different columns": self.series == self.time,
        }
        for refusal in filter(refusals.get, refusals):
            raise ValueError(f"--series {refusal}")
        return dataclasses.replace(self, task="regression")

    def for_export(self, names: Collection[str]) -> "Roles":
        """Read a server's export as the server met its events. Leave any other table's roles alone.

        Its answers and the times of its labels would give the labels away, so they are no features.
        """
        if {SERVED_VERSION, f"{SERVED}prediction"}.isdisjoint(names):
            return self
        # Where a user's column has one of these names, the server's own has the prefix.
        own = [SERVED * (SERVED + n in names) + n for n in ("id", "received", "label_time")]
        roles = self
        if not (self.time or self.series) and {*own[1:]} <= {*names}:
            roles = dataclasses.replace(self, time=own[1], label_time=self.label_time or own[2])
        used = {*roles.apart, roles.time, *roles.ignore}
        apart = [n for n in names if (n in own or n.startswith(SERVED)) and n not in used]
        return dataclasses.replace(roles, ignore=[*roles.ignore, *apart])

    def resolved(self, names: Sequence[str], marked_targets: Sequence[str] = ()) -> "Roles":
        """Return the roles with each column as the source spells it, and with a target."""
        if self.task is not None:
            check_choice("task", self.task, TASKS)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        if both := set(self.missing) & set(self.not_missing):
            raise ValueError(f"{both.pop()!r} cannot be both missing and not missing")
        roles = dataclasses.replace(
            self,
            target=[find(name, names) for name in self.target],
            weight=self.weight and find(self.weight, names),
            time=self.time and find(self.time, names),
            label_time=self.label_time and find(self.label_time, names),
            group=self.group and find(self.group, names),
            series=self.series and find(self.series, names),
            ignore=[find(name, names) for name in self.ignore],
            categorical=[find(name, names) for name in self.categorical],
            text=[find(name, names) for name in self.text],
        ).for_export(names)
        others = {roles.weight, roles.time, roles.label_time, roles.key, *roles.ignore}
        if not (target := roles.target or [*marked_targets]):
            target = [name for name in names if name not in {*others, *roles.text}][-1:] or list(
                names[-1:]
            )
        if taken := others.union(roles.text).intersection(target):
            raise ValueError(f"column {taken.pop()!r} is the target, and can have no other role")
        return dataclasses.replace(roles, target=target).for_series()

    def check_repeated_by(self, given: "Roles", names: Sequence[str]) -> None:
        """Refuse roles for a model that differ from its own. What they leave out stays as it is."""
        for role, value in vars(given).items():
            kept = getattr(self, role)
            if role == "history":
                kept = kept is not False
            if value in (None, []) or value == kept:
                continue
            if role in ("task", "decimal", "day_first", "history") or not kept:
                same = False
            elif role in ("missing", "not_missing"):
                same = set(value) == set(kept)
            else:
                found = [
                    find(name, names) for name in ([value] if isinstance(value, str) else value)
                ]
                same = set(found) == set([kept] if isinstance(kept, str) else kept)
            if not same:
                raise ValueError(f"the model's {role} is {kept!r}, and cannot change to {value!r}")


def plain(name: str) -> str:
    """Return a name without what differs between two exports of one table."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def misspellings(unknown: Sequence[str], known: Iterable[str]) -> dict[str, str]:
    """Return the known name that each unknown one nearly spells. Other digits are no slip."""
    names, found = {plain(name): name for name in known}, {}
    for name in unknown[:MAX_SUSPECTS] if names else ():
        given = plain(name[:100])
        close = difflib.get_close_matches(given, names, cutoff=0.8)
        close += [other for other in names if sorted(other) == sorted(given)]
        close += [other for other in names if _shortens(*sorted([given, other], key=len))]
        if close := [c for c in close if re.findall(r"\d+", c) == re.findall(r"\d+", given)]:
            found[name] = names[close[0]]
    return found


def _shortens(short: str, long: str) -> bool:
    """Tell whether one name is the other without its unit, or without its vowels as in "amt"."""
    stem, _, ending = long.rpartition(" ")
    if stem == short:
        return ending in KNOWN or ending.upper() in CURRENCIES.split("|")
    letters = iter(long)
    is_bare = len(short) > 2 and short[0] == long[0] and not {*"aeiou "} & {*short[1:]}
    return is_bare and short[-1] == long[-1] and all(letter in letters for letter in short)


def about_misspelling(given: str) -> str:
    return f"it is missing, while the unknown {given[:60]!r} looks like a misspelling of it"


def find(name: str, names: Sequence[str]) -> str:
    """Find a column by its name, or by its position from 0 (from -1 at the end)."""
    if name in names:
        return name
    if len(alike := [other for other in names if plain(other) == plain(name)]) == 1:
        return alike[0]
    if re.fullmatch(r"-?[0-9]+", name) and -len(names) <= int(name) < len(names):
        return names[int(name)]
    raise ValueError(f"there is no column {name!r}; the columns are {listed(names)}")


def listed(names: Sequence[str]) -> str:
    shown = names if len(names) <= 50 else [*names[:40], "...", *names[-5:]]
    return ", ".join(name[:60] for name in shown)
