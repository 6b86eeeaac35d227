"""The settings of BELS."""

from jbels.core.checks import check_count, check_number
from jbels.core.parts import Part, check_part
from jbels.core.pytree import record, static
from jbels.layers import broad
from jbels.layers.broad import BroadConfig
from jbels.learners.bels.features import BroadFeatures, FeatureMap
from jbels.learners.bels.pruning import Pruning
from jbels.learners.bels.vote import HardVote, Vote

PAPERS_FEATURES, PAPERS_VOTE, PAPERS_PRUNING = BroadFeatures(), HardVote(), Pruning()


@record
class BELS(BroadConfig, Part):
    """The Broad Ensemble Learning System. `jbels.select` searches for its settings.

    The paper's ablations are `BELS(max_pool=0)`, its BELS-Ens, and
    `BELS(max_heads=1, max_pool=0)`, its BELS-FPs.

    >>> import jbels
    >>> config = jbels.BELS(n_enhancement=1, max_heads=5, max_pool=5)
    >>> jbels.evaluate(config, {"x": [0.0, 1.0] * 500, "y": [0, 1] * 500}).accuracy > 0.9
    True

    Attributes:
        n_groups: Groups of feature nodes.
        group_size: Feature nodes in a group.
        n_enhancement: Enhancement nodes (`m`).
        scaling: `"none"`; `"row"`, each row to mean 0 and deviation 1; or `"standard"`, each
            column by its running mean and deviation, clipped to ±5. The first two are the
            paper's. Only the last bears wild cells.
        chunk_size: Rows in a chunk (`S_c`), for drivers that cut a stream. It also sets the
            accuracy that a head must reach (`delta`): 0.5 for chunks of 2, else the ensemble's.
        max_heads: The size of the ensemble (`M_o`).
        max_pool: The size of the pool (`M_p`).
        ridge: The heads' regularisation (`lambda`).
        sparsity: The soft threshold of the feature nodes' weights (`kappa`).
        pool_threshold: The accuracy on a chunk above which a pool head may return (`eta`).
        feature_map: What turns a scaled row into nodes. `jbels.bels` has this and the next two.
        vote: How the heads agree on a class.
        pruning: The rule that removes, pools and recalls heads.
    """

    chunk_size: int = static(default=10)
    max_heads: int = static(default=75)
    max_pool: int = static(default=300)
    pool_threshold: float = 0.5
    feature_map: FeatureMap = PAPERS_FEATURES
    vote: Vote = PAPERS_VOTE
    pruning: Pruning = PAPERS_PRUNING


def check(config: BELS) -> None:
    broad.check(config)
    check_count("chunk_size", config.chunk_size)
    check_count("max_heads", config.max_heads)
    check_count("max_pool", config.max_pool, least=0)
    check_number("pool_threshold", config.pool_threshold, 0, 1)
    for name, base in ("feature_map", FeatureMap), ("vote", Vote), ("pruning", Pruning):
        check_part(name, vars(config)[name], base)
        vars(config)[name].check()
    check_part("config", config, BELS)
