"""Which heads KalmanBELS has, and how they are combined.

A state keeps the spec that it was made with, and so does its checkpoint. Changing the tables here
therefore changes new models only. Their figures were chosen on the first 25,000 rows of twelve
public streams, on sixteen tables, and on generated streams.
"""

import dataclasses
import functools
from collections.abc import Hashable

from jbels.core.chunk import Shape
from jbels.learners.kalman.combiner import Combiner, Stacker, Vote
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import HeadFamily
from jbels.learners.kalman.heads.boosted import TreeHeads
from jbels.learners.kalman.heads.broad import BroadHead, BroadHeads
from jbels.learners.kalman.heads.logistic import LogisticHead, LogisticHeads
from jbels.learners.kalman.heads.neighbours import NeighbourHead, NeighbourHeads
from jbels.learners.kalman.trees.schedule import TreeHead


@dataclasses.dataclass(frozen=True)
class Spec:
    """The families of heads, as (name, family) pairs, and the combiner's tables.

    Attributes:
        hash_columns: The columns that hold hashes of categories. They are 0 once standardised.
    """

    families: tuple[tuple[str, HeadFamily], ...]
    combiner: Combiner
    hash_columns: tuple[int, ...] = ()

    @property
    def n_heads(self) -> int:
        return sum(family.n_heads for _, family in self.families)

    @property
    def trees(self) -> TreeHeads | None:
        name, family = self.families[0]
        return family if name == "trees" and type(family) is TreeHeads else None

    def shapes(self, shape: Shape) -> list[Shape]:
        """Return the data's shape as each family meets it, and as it is after the last."""
        shapes = [shape]
        for _, family in self.families:
            n_features = shapes[-1].n_features + family.n_scores(shape)
            shapes.append(shape._replace(n_features=n_features))
        return shapes


TREES = TreeHeads(
    heads=(
        TreeHead(n_trees=64, depth=7, budget=200, rate=0.3, l2=3),
        TreeHead(n_trees=32, depth=4, budget=64, rate=0.3, l2=3, forgets=True),
    ),
    max_rows=16384,
)
# By the number of rows after which it takes effect: the ring's capacity, and the first forest.
LONGER = {
    2**14: (2**16, TreeHead(n_trees=64, depth=7, budget=200, rate=0.3, l2=3)),
    2**16: (2**18, TreeHead(n_trees=128, depth=8, budget=200, rate=0.35, l2=3, rate_decay=0.3)),
}
FAMILIES: dict[str, HeadFamily] = {
    "broad": BroadHeads(
        heads=(
            BroadHead(150, linear_prior=10, low_frequency_prior=10, high_frequency_prior=10),
            BroadHead(3000, linear_prior=3, low_frequency_prior=3, high_frequency_prior=3),
            BroadHead(1e5, linear_prior=30, low_frequency_prior=20, high_frequency_prior=20),
            BroadHead(1e7, linear_prior=5, low_frequency_prior=0.3, high_frequency_prior=0.05),
        )
    ),
    "logistic": LogisticHeads(
        full=(
            LogisticHead(300, class_prior=100, regression_prior=3),
            LogisticHead(1e5, class_prior=3000, regression_prior=10, label_noise=0.2),
            LogisticHead(1e6, class_prior=1e4, regression_prior=1, label_noise=0.4),
        ),
        diagonal=(
            LogisticHead(15, class_prior=300, regression_prior=30),
            LogisticHead(30, class_prior=50, regression_prior=10),
            LogisticHead(100, class_prior=50, regression_prior=3),
            LogisticHead(500, class_prior=300, regression_prior=30),
            LogisticHead(3000, class_prior=100, regression_prior=3),
            LogisticHead(3e4, class_prior=30, regression_prior=1),
        ),
    ),
    "long_window": NeighbourHeads(heads=(NeighbourHead(power=8, ageing=0),)),
    "short_window": NeighbourHeads(
        heads=(NeighbourHead(power=2, ageing=0.002), NeighbourHead(power=4, ageing=0.002)),
        max_rows=224,
    ),
}
COMBINER = Combiner(
    votes=(
        Vote(rate=2, memory=10),
        Vote(rate=0.5, memory=300),
        Vote(rate=0.5, memory=3000, relative=True),
    ),
    stackers=(
        Stacker(prior=0.3, memory=3000),
        Stacker(prior=0.05, memory=1e6, log_inputs=True),
        # It forgets towards where it started, so that must be right for a rare class.
        Stacker(prior=0.3, memory=200, from_last_vote=True),
    ),
    final_vote=Vote(rate=0.5, memory=10_000, relative=True),
    watched_vote=1,
    n_final_votes=1,
)
# In regression, a longer memory of the last vote predicts rare peaks less steadily. The stackers'
# settings for classes were chosen for rare ones, and have not been tried on quantities.
QUANTITY_COMBINER = dataclasses.replace(
    COMBINER,
    stackers=(
        Stacker(prior=0.3, memory=1e4),
        Stacker(prior=0.02, memory=1e6),
        Stacker(prior=0.3, memory=200),
    ),
    final_vote=Vote(rate=0.5, memory=1000, relative=True),
)


def default_spec(config: KalmanBELS, regression: bool = False) -> Spec:
    """Return the spec of a new model."""
    # The trees come first, since the other families read the columns as they weigh them.
    trees = [("trees", TREES)] if config.trees else []
    added = [(type(family).__name__, family) for family in config.families]
    return Spec((*trees, *FAMILIES.items(), *added), QUANTITY_COMBINER if regression else COMBINER)


def check_families(families: object) -> None:
    """Check the families that a config adds."""
    if not isinstance(families, tuple) or not all(isinstance(f, HeadFamily) for f in families):
        raise ValueError(f"families must be a tuple of HeadFamily values, not {families!r}")
    names = [type(family).__name__ for family in families]
    for name, family in zip(names, families, strict=True):
        if type(family).n_scores is not HeadFamily.n_scores:
            raise ValueError(f"{name} cannot give scores, since it comes after those who read them")
        if not dataclasses.is_dataclass(family) or type(family).__hash__ is None:
            raise ValueError(f"{name} must be decorated with dataclasses.dataclass(frozen=True)")
        if names.count(name) > 1:
            raise ValueError(f"families has {name} twice; give one of them several heads instead")


def specialise(spec: Spec, hash_columns: tuple[int, ...], max_rows: int | None) -> Spec:
    families = tuple(
        (name, family.specialised(hash_columns, max_rows)) for name, family in spec.families
    )
    return dataclasses.replace(spec, families=families, hash_columns=hash_columns)


@functools.lru_cache(64)
def longer_specs(spec: Spec) -> dict[int, Hashable]:
    if (trees := spec.trees) is None:
        return {}
    longer: dict[int, Hashable] = {}
    for n_rows, (max_rows, first) in LONGER.items():
        if max_rows > trees.max_rows:
            heads = dataclasses.replace(
                trees, heads=(first, *trees.heads[1:]), max_rows=max_rows, room=None
            )
            longer[n_rows] = dataclasses.replace(
                spec, families=(("trees", heads), *spec.families[1:])
            )
    return longer
