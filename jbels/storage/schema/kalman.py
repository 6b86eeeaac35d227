"""The names on disk of KalmanBELS's state and of its spec."""

from jbels.learners.kalman import combiner, filters, scaler, spec
from jbels.learners.kalman import learner as kalman
from jbels.learners.kalman.heads import broad as broad_heads
from jbels.learners.kalman.heads import logistic, neighbours
from jbels.storage.schema.entry import Entry

_KALMAN = {"n_enhancement": 96, "max_linear": 64, "window": 2016, "chunk_size": 1, "ridge": 1.0}
_KALMAN |= {"memory_scale": 1.0, "linear_memory_scale": 1.0, "linear_ridge": 1.0}
_KALMAN |= {"feature_scale": 1.0, "vote_rate": 1.0}

STATES = (
    Entry(kalman.KalmanBELS, absent=_KALMAN),
    Entry(
        kalman.KalmanState,
        "config key scaler features heads combiner seen targets=target_scaler "
        "log_interval_factor memory_level",
    ),
    Entry(scaler.Scaler, "count mean variance last mean_step anomalies"),
    Entry(filters.Filters, "weights covariance"),
    Entry(neighbours.Window, "points targets weight squared_norm next"),
    Entry(combiner.CombinerState, "losses stackers final_losses"),
)

RECORDS = {
    "kalman_spec": Entry(spec.Spec, "families combiner"),
    "combiner": Entry(combiner.Combiner, "votes stackers final_vote"),
    "vote": Entry(combiner.Vote, "rate memory"),
    "stacker": Entry(combiner.Stacker, "prior memory"),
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
}
