"""The heads of KalmanBELS for many series.

Rows of one time share their surprises, such as a holiday, and the next forecast lies a horizon on.
Short memories and neighbours would follow those, so only the long memories are kept, and they are
averaged rather than raced. This is also several times as quick.
"""

import dataclasses

from jbels.learners.kalman.combiner import Combiner, Stacker, Vote
from jbels.learners.kalman.heads import HeadFamily
from jbels.learners.kalman.heads.boosted import TreeHeads
from jbels.learners.kalman.heads.broad import BroadHead, BroadHeads
from jbels.learners.kalman.heads.logistic import LogisticHead, LogisticHeads
from jbels.learners.kalman.spec import FAMILIES, Spec
from jbels.learners.kalman.trees.schedule import TreeHead

KEPT: dict[str, HeadFamily] = {
    "trees": TreeHeads(
        heads=(TreeHead(n_trees=128, depth=6, budget=400, rate=0.05, l2=150),), max_rows=2**17
    ),
    "broad": BroadHeads(
        heads=(BroadHead(1e7, linear_prior=5, low_frequency_prior=0.3, high_frequency_prior=0.05),)
    ),
    "logistic": LogisticHeads(
        full=(LogisticHead(1e6, class_prior=1e4, regression_prior=1, label_noise=0.4),),
        diagonal=(LogisticHead(3e4, class_prior=30, regression_prior=1),),
    ),
}
COMBINER = Combiner(
    votes=(Vote(rate=0.01, memory=3e4),),
    stackers=(Stacker(prior=1e-4, memory=1e6, from_last_vote=True),),
    final_vote=Vote(rate=0.5, memory=3e4, relative=True),
    watched_vote=0,
    n_final_votes=1,
)


def spec_for_series(spec: Spec) -> Spec:
    """Take the spec of a new model. Families that the user has added stay."""
    families = tuple(
        (name, KEPT.get(name, family))
        for name, family in spec.families
        if name in KEPT or name not in FAMILIES
    )
    return dataclasses.replace(spec, families=families, combiner=COMBINER)
