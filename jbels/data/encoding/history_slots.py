"""Which columns get a history, and the features that are kept free for it.

The encoder leaves those features at 0, and gives each row's ids and words as hashes. Their values
depend on when labels arrive, so `features.history` fills them in.
"""

import dataclasses
import functools
import operator
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns
from jbels.data.encoding import keys
from jbels.data.encoding.categories import Coded

MAX_HISTORIES, MAX_AMOUNTS = 6, 2
# Without a clock, a column of categories gets a history once it has so many.
MANY_CATEGORIES = 50
# A key's features: those of its events, those of its labels, and those for each amount.
EVENT_WIDTH, LABEL_WIDTH, AMOUNT_WIDTH = 8, 7, 2


@dataclasses.dataclass(frozen=True)
class KeySlots:
    """The history of one column's values, or of the pairs of two columns' values.

    Attributes:
        slot: The first of its features.
        amounts: The features of the numbers that are set against each key's usual ones.
    """

    columns: tuple[str, ...]
    slot: int
    amounts: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return EVENT_WIDTH + LABEL_WIDTH + AMOUNT_WIDTH * len(self.amounts)


@dataclasses.dataclass
class HistorySlots:
    """Where the features from earlier rows go.

    Attributes:
        enabled: Whether further columns may get a history.
        ids: The columns that one sparse linear model reads. Another reads the `texts`.
        scores: For each of those models, "ids" and "texts", its feature for each class or target.
    """

    enabled: bool = False
    histories: list[KeySlots] = dataclasses.field(default_factory=list)
    ids: list[str] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)
    scores: dict[str, list[int]] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.histories or self.ids or self.texts)

    def read(self, ids: list[str], texts: list[str]) -> None:
        self.ids, self.texts = ids, texts
        self.scores = {kind: [] for kind in ("ids", "texts") if getattr(self, kind)}

    @property
    def room(self) -> int:
        """How many more columns may get a history."""
        return self.enabled * (MAX_HISTORIES - sum(len(h.columns) == 1 for h in self.histories))

    def lacks(self, name: str) -> bool:
        return self.room > 0 and all(history.columns != (name,) for history in self.histories)

    def of_rows(self, values: Mapping[str, Coded], x: NDArray) -> Columns:
        """Return the "ids" for each history, and any "words".

        Those begin with the terms of the ids: alone, in their pair, and with each of their amounts.
        """
        if not self:
            return {}
        absent = Coded([None], [None], np.zeros(len(x), int))

        @functools.cache
        def hashes(name: str) -> NDArray:
            column = values.get(name, absent)
            return np.array([keys.id_hash(name, key) for key in column.keys], int)[column.codes]

        ids = np.zeros((len(x), len(self.histories)), np.int64)
        found = [keys.id_term(hashes(name)) for name in self.ids]
        for i, history in enumerate(self.histories):
            ids[:, i] = hashed = functools.reduce(operator.xor, map(hashes, history.columns)) | 1
            found += [keys.id_term(hashed)] if len(history.columns) > 1 else []
            found += [keys.crossed_terms(hashed, j, x[:, s]) for j, s in enumerate(history.amounts)]
        if not self.scores:
            return {"ids": ids}
        terms = np.array(found, np.int32).reshape(len(found), len(x)).T
        if not self.texts:
            return {"ids": ids, "words": terms}
        columns = [values.get(name, absent) for name in self.texts]
        texts = (
            map([*map(keys.word_hashes, column.keys)].__getitem__, column.codes.tolist())
            for column in columns
        )
        rows = map(keys.row_words, terms.tolist(), zip(*texts, strict=True))
        return {"ids": ids, "words": keys.padded([*rows])}

    def of_row(
        self, values: Mapping[str, str | None], x: list[float]
    ) -> tuple[list[int], list[int]]:
        """Do as `of_rows` does for one row."""
        ids, terms = [], [keys.id_term(keys.id_hash(name, values.get(name))) for name in self.ids]
        for history in self.histories:
            hashed = 0
            for name in history.columns:
                hashed ^= keys.id_hash(name, values.get(name))
            ids.append(hashed | 1)
            if len(history.columns) > 1:
                terms.append(keys.id_term(hashed))
            for j, slot in enumerate(history.amounts):
                terms.append(keys.crossed_term(hashed, j, x[slot]))
        if not self.texts:
            return ids, terms
        return ids, keys.row_words(terms, [keys.word_hashes(values.get(k)) for k in self.texts])


def amounts_among(numbers: Mapping[str, NDArray]) -> list[str]:
    """Return the columns that look most like amounts: positive, and widely spread."""
    spreads = {}
    for name, values in numbers.items():
        values = values[np.abs(values) <= MAX_MAGNITUDE]
        if len(np.unique(values)) > 10 and np.mean(values > 0) > 0.8:
            low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
            spreads[name] = (high - low) / middle
    ranked = sorted(spreads, key=lambda name: (-spreads[name], name))
    return [name for name in ranked if spreads[name] > 1.25][:MAX_AMOUNTS]
