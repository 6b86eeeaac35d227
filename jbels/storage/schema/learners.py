"""The names on disk of BELS, BLS, registered learners and the shared layers."""

from jbels import layers
from jbels.core.numerics import Sum
from jbels.layers import broad, extremes, fourier, scaler, scaling, shifts
from jbels.learners import bls, protocol
from jbels.learners.bels import config, features, history, pruning, slots, state, vote
from jbels.storage.schema.entry import Entry

# A config's fields and a part's class are public, so their names are the code's.
# These values are not its defaults.
_BROAD: dict[str, object] = {
    "n_groups": 5,
    "group_size": 5,
    "n_enhancement": 50,
    "scaling": "standard",
}
_BROAD |= {"ridge": 2.0**-30, "sparsity": 1e-5}
_BELS = {**_BROAD, "chunk_size": 10, "max_heads": 75, "max_pool": 300, "pool_threshold": 0.5}
_BELS |= {"feature_map": features.BroadFeatures(), "vote": vote.HardVote()}
_BELS |= {"pruning": pruning.Pruning()}

STATES = (
    Entry(bls.BLS, absent={**_BROAD, "chunk_size": 50}),
    Entry(config.BELS, absent=_BELS),
    Entry(features.BroadFeatures),
    Entry(vote.HardVote),
    Entry(vote.SoftVote, absent={"temperature": 0.25}),
    Entry(pruning.Pruning),
    Entry(protocol.RegisteredState, "config key learned"),
    Entry(layers.Standardiser, "_moments"),
    Entry(layers.RandomFeatures, "_layer"),
    Entry(layers.RidgeOutput, "_layer"),
    Entry(Sum, "value excess"),
    Entry(scaling.Moments, "weight mean variance"),
    Entry(scaling.Range, "low high"),
    Entry(scaling.Scaler, "moments width"),
    Entry(scaler.Scaler, "count mean variance last mean_step anomalies"),
    Entry(
        extremes.Extremes, "largest distances z_scores n_matches age", {"tail": 0, "n_leading": 0}
    ),
    Entry(shifts.ShiftDetector, "rows last low high far travel=path_length"),
    Entry(fourier.FourierLayer, "seed projection weights phase"),
    Entry(broad.BroadLayer, "projection projected_range decoder mapping mapped_range enhancement"),
    Entry(bls.BLSState, "config key scaler shifts=shift_detector features frozen head seen"),
    Entry(
        state.BELSState,
        "config key scaler robust_scaler features heads slots seen hits tries=attempts",
        absent={"history": 0},
    ),
    Entry(history.HeadHistory, "age tally"),
    Entry(slots.EnsembleSlots, "ensemble pool untrained"),
)
RECORDS: dict[str, Entry] = {}
