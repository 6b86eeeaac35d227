"""Which rows to flag: those above a threshold, or as many as a budget allows."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number
from jbels.core.columns import Columns, scores_of
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.roles import listed

# Under this share of the rows a class is rare, and accuracy says little of it.
RARE_SHARE = 0.1
# Labels that need no `positive` to tell which class is flagged, by the other one of the pair.
POSITIVE_OF = {"0": "1", "-1": "1", "false": "true", "no": "yes", "No": "Yes", "NO": "YES"}
# A score is ranked among the latest that hold so many flags, sorted again after so many rows.
RANKED_FLAGS, MAX_RANKED_ROWS, SORT_EVERY = 20, 100_000, 100
# No stretch of rows is further from its budget than this share of the budget of 1,000 rows, or
# this many flags if that is more.
SLACK_SHARE, LEAST_SLACK = 0.27, 2.7


@dataclasses.dataclass(frozen=True)
class Policy:
    """What the user asks for. See the arguments of `jbels.evaluate`."""

    threshold: float | None = None
    budget: float | None = None
    false_alarm_cost: float | None = None
    miss_cost: float | None = None

    def __post_init__(self) -> None:
        for name, most in ("threshold", 1), ("false_alarm_cost", math.inf), ("miss_cost", math.inf):
            if vars(self)[name] is not None:
                check_number(name, vars(self)[name], 0, most)
        if self.budget is not None:
            check_number("budget", self.budget, 0)
            if not 0 < self.budget < 1:
                raise ValueError(f"budget must be a share, as 0.01 is for 1%, not {self.budget:g}")
            if self.threshold is not None:
                raise ValueError("give either a threshold or a budget, not both")
        if self.costs == (0, 0):
            raise ValueError("a false alarm and a miss cannot both cost nothing")

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def costs(self) -> tuple[float, float] | None:
        """Those of a false alarm and of a miss. If only one is given, the other is 1."""
        alarm, miss = self.false_alarm_cost, self.miss_cost
        if alarm is None and miss is None:
            return None
        return 1.0 if alarm is None else alarm, 1.0 if miss is None else miss

    @property
    def cutoff(self) -> float:
        """The probability from which a row is flagged. By costs, that where both choices tie."""
        if self.threshold is None and self.budget is None and self.costs:
            return self.costs[0] / sum(self.costs)
        return math.nan if self.threshold is None else self.threshold


@dataclasses.dataclass
class Alerts:
    """A policy at work.

    A threshold at a quantile of past scores would keep a budget only on average: a day with 10
    flags due would have 7 to 13 of them three times in four. So each row earns `budget` of credit,
    a flag costs 1, and the threshold falls as credit gathers. With all the
    credit that may gather, the next row is flagged unless its probability is 0.

    Attributes:
        positive: The key of the class to flag.
        scores: The latest scores, oldest first.
        ranked: Those that there were at the last multiple of `SORT_EVERY` rows, sorted.
        rows: How many scores there have been.
    """

    policy: Policy
    positive: str
    scores: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    ranked: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    rows: int = 0
    credit: float = 0.5

    def decide(self, answers: Columns, encoder: Encoder) -> NDArray[np.bool_]:
        """No row is flagged, or earns credit, before a label has been learned."""
        index, proba = (
            encoder.labels.index.get(self.positive, -1),
            scores_of(answers, encoder.n_outputs),
        )
        flagged = np.zeros(len(proba), bool)
        if 0 <= index < proba.shape[1]:
            rows = np.flatnonzero(~answers["cold"])
            scores, budget = proba[rows, index], self.policy.budget
            flagged[rows] = self._paced(scores, budget) if budget else scores >= self.policy.cutoff
        return flagged

    def _paced(self, scores: NDArray, budget: float) -> list[bool]:
        flagged: list[bool] = []
        slack = max(1000 * SLACK_SHARE * budget, LEAST_SLACK)
        n_kept = min(max(round(RANKED_FLAGS / budget), 1000), MAX_RANKED_ROWS)
        cuts = range(SORT_EVERY - self.rows % SORT_EVERY, len(scores), SORT_EVERY)
        for part in np.split(scores.astype(np.float32), cuts):
            above = 1 - (np.searchsorted(self.ranked, part) + 0.5) / (len(self.ranked) + 1)
            for score, share_above in zip(part.tolist(), above.tolist(), strict=True):
                self.credit += budget * (len(self.ranked) > 0)
                # This is 1 where one flag can just be paid, and 0 where no more credit may gather.
                room = max(slack - self.credit, 0) / (slack - 1)
                flagged.append(score > 0 and room <= 1 and share_above * math.sqrt(room) <= budget)
                self.credit = min(self.credit - flagged[-1], slack)
            self.scores = np.append(self.scores, part)[-n_kept:]
            self.rows += len(part)
            if len(part) and self.rows % SORT_EVERY == 0:
                self.ranked = np.sort(self.scores)
        return flagged


def alerts_for(
    policy: Policy, positive: object, encoder: Encoder, own: Alerts | None = None
) -> Alerts | None:
    """Return the alerts of a model that is given a policy, or that keeps its `own`."""
    key = key_of(positive)
    if own and key in (None, own.positive):
        return dataclasses.replace(own, policy=policy or own.policy)
    if not (policy := policy or (own.policy if own else policy)):
        return None
    if encoder.regression:
        raise ValueError("a threshold, a budget and costs are for classification")
    return Alerts(policy, key or _obvious_positive(encoder))


def default_positive(counts: NDArray | int) -> int:
    """Return which of two classes is of interest, given their rows: the second, or a rare first."""
    first, second = np.broadcast_to(counts, 2)
    return 0 if 0 < first < RARE_SHARE * (first + second) else 1


def _obvious_positive(encoder: Encoder) -> str:
    known = encoder.labels.index.keys()
    for pair in POSITIVE_OF.items():
        if known and known <= set(pair):
            return pair[1]
    labels = f"; the labels are {listed([*known])}" if known else ""
    raise ValueError(f"say which class to flag, with --positive{labels}")
