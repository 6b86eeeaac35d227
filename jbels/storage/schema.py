"""The names on disk in checkpoint format 2. They never change, whatever the code calls things.

When an attribute is renamed, write its field as `name_on_disk=attribute`. When a field is added,
give it in `absent` the value that keeps the behaviour of the files that lack it. A test checks that
every field of these classes is here, and that no name has left.
"""

from collections.abc import Mapping

from jbels import layers
from jbels.core.numerics import Sum
from jbels.data.encoding import categories, encoder, features, fields, roles
from jbels.data.fingerprint import Fingerprint
from jbels.evaluation import accumulators, metrics, run
from jbels.layers import broad, fourier, scaling, shifts
from jbels.learners import bls, protocol
from jbels.learners.aoselm import concepts, detector, hidden
from jbels.learners.aoselm import learner as aoselm
from jbels.learners.bels import learner as bels
from jbels.learners.bels import slots
from jbels.learners.kalman import combiner, filters, scaler, spec
from jbels.learners.kalman import learner as kalman
from jbels.learners.kalman.heads import broad as broad_heads
from jbels.learners.kalman.heads import logistic, neighbours
from jbels.runtime import delays, history, plan, queue, runner


class Entry:
    """How one class is stored.

    Attributes:
        attributes: The attribute behind each name on disk.
        absent: By name on disk, the value for a file that lacks the field.
    """

    def __init__(self, kind: type, names: str = "", absent: Mapping[str, object] = {}) -> None:
        pairs = [name.partition("=") for name in names.split()]
        self.kind, self.absent = kind, absent
        self.attributes = {n: n for n in absent} | {n: attribute or n for n, _, attribute in pairs}


# A config's fields are public, so their names are the code's. These values are not its defaults.
_BROAD = {"n_groups": 5, "group_size": 5, "n_enhancement": 50, "scaling": "standard"}
_BROAD |= {"ridge": 2.0**-30, "sparsity": 1e-5}
_BELS = {**_BROAD, "chunk_size": 10, "max_heads": 75, "max_pool": 300, "pool_threshold": 0.5}
_AOSELM = {"n_hidden": 200, "activation": "sigmoid", "initializer": "ros", "chunk_size": 50}
_AOSELM |= {"max_concepts": 8, "detect_drift": False, "ridge": 0.1, "weight_scale": 1.5}
_AOSELM |= {"warning_level": 5.0, "drift_level": 5.0}
_KALMAN = {"n_enhancement": 96, "max_linear": 64, "window": 2016, "chunk_size": 1, "ridge": 1.0}
_KALMAN |= {"memory_scale": 1.0, "linear_memory_scale": 1.0, "linear_ridge": 1.0}
_KALMAN |= {"feature_scale": 1.0, "vote_rate": 1.0}

# The parts of states. An array is stored under the path of names that leads to it.
STATES = (
    Entry(bls.BLS, absent={**_BROAD, "chunk_size": 50}),
    Entry(bels.BELS, absent=_BELS),
    Entry(aoselm.AOSELM, absent=_AOSELM),
    Entry(kalman.KalmanBELS, absent=_KALMAN),
    Entry(protocol.RegisteredState, "config key learned"),
    Entry(layers.Standardiser, "_moments"),
    Entry(layers.RandomFeatures, "_layer"),
    Entry(layers.RidgeOutput, "_layer"),
    Entry(Sum, "value excess"),
    Entry(scaling.Moments, "weight mean variance"),
    Entry(scaling.Range, "low high"),
    Entry(scaling.Scaler, "moments width"),
    Entry(shifts.ShiftDetector, "rows last low high far travel=path_length"),
    Entry(fourier.FourierLayer, "seed projection weights phase"),
    Entry(broad.BroadLayer, "projection projected_range decoder mapping mapped_range enhancement"),
    Entry(bls.BLSState, "config key scaler shifts=shift_detector features frozen head seen"),
    Entry(bels.BELSState, "config key scaler features heads slots seen hits tries=attempts"),
    Entry(slots.EnsembleSlots, "ensemble pool untrained"),
    Entry(aoselm.AOSELMState, "config key hidden upper rows offset targets concepts detector"),
    Entry(hidden.HiddenLayer, "centre radius gain weights bias unplaced shifts=shift_detector"),
    Entry(concepts.Concepts, "blocks trial active last_active"),
    Entry(detector.Detector, "usual experience=n_rows_seen trial"),
    Entry(detector.Trial, "rows loss alarm warned lead fit doubt=misfit"),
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

# What the header holds, by the name of its kind.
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
    "model": Entry(runner.Runner, "encoder delay lags queues members sources rows"),
    "encoder": Entry(encoder.Encoder, "roles columns features labels role_fields"),
    "roles": Entry(
        roles.Roles, "target task weight time label_time group ignore categorical decimal day_first"
    ),
    "features": Entry(features.Features, "fields offset total count"),
    "field": Entry(fields.Field, "kind unit day_first clock calendar slot categories"),
    "labels": Entry(categories.Labels, "values index"),
    "source": Entry(Fingerprint, "name first head head_rows rows sums"),
    "delay": Entry(delays.LabelDelay, "delay by_clock labelled seed"),
    "lags": Entry(history.Lags, "count width"),
    "queue": Entry(queue.Queue, "rows now waiting ready open_step history"),
    "history": Entry(history.History, "latest counts"),
    "run": Entry(run.SavedRun, "progress options search_seconds live writes lines"),
    "progress": Entry(
        run.Progress, "metrics first_row diagnostics log members bad_rows unusable missing_values"
    ),
    "log": Entry(plan.Log, "seconds compile_seconds longest_wait warnings drifts concepts"),
    "class_metrics": Entry(
        metrics.ClassificationMetrics,
        "window warmup positive scores after_warmup probabilities no_change_hits majority_hits",
    ),
    "regression_metrics": Entry(metrics.RegressionMetrics, "window errors baseline covered"),
    "member_metrics": Entry(metrics.MemberMetrics, "sums"),
    "confusion": Entry(accumulators.ConfusionMatrix, "confusion"),
    "probabilities": Entry(accumulators.ProbabilityScores, "rows log_loss brier bins ranks"),
    "errors": Entry(accumulators.Errors, "absolute squared mean scatter rows"),
    "window": Entry(accumulators.SlidingMean, "size count stride last_row recent rows means"),
}
