"""The names on disk of KalmanBELS's state and of its spec."""

from jbels.learners.kalman import combiner, drift, filters, intervals, skew, spec
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import boosted, logistic, neighbours
from jbels.learners.kalman.heads import broad as broad_heads
from jbels.learners.kalman.state import KalmanState
from jbels.learners.kalman.trees import (
    boosting,
    categories,
    nodes,
    periods,
    relevance,
    ring,
    schedule,
)
from jbels.storage.schema.entry import Entry

_KALMAN: dict[str, object] = {"n_enhancement": 96, "max_linear": 64, "window": 2016}
_KALMAN |= {"chunk_size": 1, "ridge": 1.0}
_KALMAN |= {"memory_scale": 1.0, "linear_memory_scale": 1.0, "linear_ridge": 1.0}
_KALMAN |= {"feature_scale": 1.0, "vote_rate": 1.0, "trees": False, "families": ()}

STATES = (
    Entry(KalmanBELS, absent=_KALMAN),
    Entry(
        KalmanState,
        "config key scaler features heads combiner seen targets=target_scaler "
        "memory_level log_moments drift_tests intervals was_negative tree_losses",
        absent={"extremes": 0},
    ),
    Entry(intervals.Intervals, "by_column by_prediction by_level"),
    Entry(skew.LogMoments, "count mean variance others"),
    Entry(drift.DriftTests, "noise shifts waited"),
    Entry(filters.Filters, "weights covariance"),
    Entry(neighbours.Window, "points targets weight squared_norm next"),
    Entry(combiner.CombinerState, "losses stackers final_losses"),
    Entry(
        periods.Forests,
        "ring forests schedules statistics hashes relevance activity standing=advantage "
        "n_periods seed",
    ),
    Entry(ring.Ring, "x y weight next filled"),
    Entry(nodes.Trees, "column threshold value"),
    Entry(boosting.Forest, "trees bias leaves scores n_grown gain mean_gradient"),
    Entry(schedule.Schedule, "credit n_rows log_l2 mean_square error cusum"),
    Entry(categories.Statistics, "by_category overall n_categories"),
    Entry(relevance.Relevance, "evidence excess"),
)

RECORDS = {
    "kalman_spec": Entry(spec.Spec, "families combiner", {"hash_columns": ()}),
    "combiner": Entry(
        combiner.Combiner, "votes stackers final_vote", {"watched_vote": -1, "n_final_votes": 0}
    ),
    "vote": Entry(combiner.Vote, "rate memory", {"relative": False}),
    "stacker": Entry(
        combiner.Stacker, "prior memory", {"log_inputs": False, "from_last_vote": False}
    ),
    "broad_heads": Entry(broad_heads.BroadHeads, "heads"),
    "broad_head": Entry(
        broad_heads.BroadHead, "memory linear_prior low_frequency_prior high_frequency_prior"
    ),
    "logistic_heads": Entry(logistic.LogisticHeads, "full diagonal"),
    "logistic_head": Entry(
        logistic.LogisticHead, "memory class_prior regression_prior label_noise"
    ),
    "neighbour_heads": Entry(neighbours.NeighbourHeads, "heads max_rows"),
    "neighbour_head": Entry(neighbours.NeighbourHead, "power ageing"),
    "tree_heads": Entry(boosted.TreeHeads, "heads max_rows room hash_columns"),
    "tree_head": Entry(
        schedule.TreeHead, "n_trees depth budget rate l2 forgets", {"rate_decay": 0.0}
    ),
}
