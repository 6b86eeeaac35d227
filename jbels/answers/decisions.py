"""Which rows to flag: those above a threshold, or as many as a budget allows."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number
from jbels.data.columns import Columns, scores_of
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.roles import listed

# Under this share of the rows a class is rare, and accuracy says little of it.
RARE_SHARE = 0.1
# Labels that need no `positive` to tell which class is flagged, by the other one of the pair.
POSITIVE_OF = {"0": "1", "-1": "1", "false": "true", "no": "yes", "No": "Yes", "NO": "YES"}
# A score is ranked among the later half of all, or the latest that hold so many flags if those are
# fewer. They are sorted again after so many rows.
RANKED_FLAGS, MIN_RANKED_ROWS, MAX_RANKED_ROWS, SORT_EVERY = 100, 5000, 100_000, 100
# The budget of so many rows, or so many flags if that is more, moves the flagged share by e.
PACING_ROWS, MIN_PACING_FLAGS = 500, 5
# A score is outstanding at so many times the odds of the usual threshold, which is the median of
# those of so many stretches of the ranked rows.
OUTSTANDING_ODDS, N_STRETCHES = 10, 10
# It is also at least this, since tiny probabilities swing by such factors as a model learns.
MIN_OUTSTANDING = 0.2
# The debt is at most the budget of so many rows, and of so many times the rows so far.
MAX_DEBT_ROWS, MAX_DEBT_FACTOR = 50_000, 2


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

    Under a budget, the threshold is the long-run quantile of the scores. Each row earns `budget` of
    credit and a flag costs 1. Credit lowers the threshold and debt raises it, so the budget holds
    when the scores drift. An outstanding score is flagged in spite of debt, up to a limit, so a
    burst is flagged whole and paid back by the marginal flags of later rows.

    Attributes:
        positive: The key of the class to flag.
        scores: The latest scores, oldest first.
        ranked: Those that there were at the last multiple of `SORT_EVERY` rows, sorted.
        rows: How many scores there have been.
        outstanding: The score above which a row is flagged on debt.
    """

    policy: Policy
    positive: str
    scores: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    ranked: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    rows: int = 0
    credit: float = 0.0
    outstanding: float = 1.0

    def decide(self, answers: Columns, encoder: Encoder) -> NDArray[np.bool_]:
        """Flag rows as they come. None is flagged, or earns credit, before a label is learned."""
        rows, scores = self.scores_in(answers, encoder)
        flagged, budget = np.zeros(len(answers["cold"]), bool), self.policy.budget
        flagged[rows] = self._paced(scores, budget) if budget else scores >= self.policy.cutoff
        return flagged

    def scores_in(self, answers: Columns, encoder: Encoder) -> tuple[NDArray, NDArray]:
        """Return the rows that may be flagged, and their probabilities of the positive class."""
        index = encoder.labels.find(self.positive)
        proba = scores_of(answers, encoder.n_outputs)
        if not 0 <= index < proba.shape[1]:
            return np.zeros(0, int), np.zeros(0)
        rows = np.flatnonzero(~answers["cold"])
        return rows, proba[rows, index]

    def top(self, scores: NDArray) -> NDArray[np.bool_]:
        """Flag the budget's share of scores that are all at hand, from the highest down.

        A fraction of a flag goes to the next score if that passes the long-run threshold, so that
        a few rows can have a flag too.
        """
        budget, order = self.policy.budget or 0.0, np.argsort(-scores, kind="stable")
        n_flags, fraction = divmod(round(budget * len(scores), 6), 1)
        if fraction and len(self.ranked):
            n_flags += bool(self._share_above(scores[order[int(n_flags)]]) <= budget)
        elif fraction:
            n_flags += fraction >= 0.5
        flagged = np.zeros(len(scores), bool)
        flagged[order[: int(n_flags)]] = True
        return flagged & (scores > 0)

    def _share_above(self, scores: NDArray) -> NDArray:
        return 1 - (np.searchsorted(self.ranked, scores) + 0.5) / (len(self.ranked) + 1)

    def _paced(self, scores: NDArray, budget: float) -> list[bool]:
        flagged: list[bool] = []
        pace = max(PACING_ROWS * budget, MIN_PACING_FLAGS)
        # With this much credit any score above 0 is flagged.
        max_credit = -pace * math.log(budget)
        n_kept = min(max(round(RANKED_FLAGS / budget), MIN_RANKED_ROWS), MAX_RANKED_ROWS)
        while len(flagged) < len(scores):
            part = scores[len(flagged) :][: SORT_EVERY - self.rows % SORT_EVERY].astype(np.float32)
            n_ranked = self.rows // SORT_EVERY * SORT_EVERY
            max_debt = budget * min(MAX_DEBT_FACTOR * n_ranked, MAX_DEBT_ROWS)
            for score, above in zip(part.tolist(), self._share_above(part).tolist(), strict=True):
                self.credit = min(self.credit + budget, max_credit)
                is_high = above <= budget * math.exp(self.credit / pace) or score > self.outstanding
                flagged.append(is_high and score > 0 and n_ranked > 0 and self.credit > -max_debt)
                self.credit -= flagged[-1]
            self.scores, self.rows = np.append(self.scores, part)[-n_kept:], self.rows + len(part)
            if self.rows % SORT_EVERY == 0:
                self._rank(self.scores[-max(self.rows // 2, SORT_EVERY) :], budget)
        return flagged

    def _rank(self, scores: NDArray, budget: float) -> None:
        self.ranked = np.sort(scores)
        length = len(scores) // N_STRETCHES
        # A stretch with no flag due would put its threshold too low.
        if (n_flags := int(budget * length)) or len(scores) == MAX_RANKED_ROWS:
            stretches = scores[-length * N_STRETCHES :].reshape(N_STRETCHES, length)
            usual = float(np.median(np.partition(stretches, -1 - n_flags)[:, -1 - n_flags]))
            raised = OUTSTANDING_ODDS * usual / (1 + (OUTSTANDING_ODDS - 1) * usual)
            self.outstanding = max(raised, MIN_OUTSTANDING)


def alerts_for(
    policy: Policy, positive: object, encoder: Encoder, kept: Alerts | None = None
) -> Alerts | None:
    """Return the alerts of a model that is given a policy, or that keeps those that it has."""
    key, key_for = key_of(positive), encoder.labels.key_for
    if kept and key_for(key) in (None, key_for(kept.positive)):
        return dataclasses.replace(kept, policy=policy or kept.policy)
    if not (policy := policy or (kept.policy if kept else policy)):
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
