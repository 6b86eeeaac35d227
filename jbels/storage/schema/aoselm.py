"""The names on disk of AOS-ELM."""

from jbels.layers import tails
from jbels.learners.aoselm import concepts, detector, hidden
from jbels.learners.aoselm import learner as aoselm
from jbels.storage.schema.entry import Entry

_AOSELM = {"n_hidden": 200, "activation": "sigmoid", "initializer": "ros", "chunk_size": 50}
_AOSELM |= {"max_concepts": 8, "detect_drift": False, "ridge": 0.1, "weight_scale": 1.5}
_AOSELM |= {"warning_level": 5.0, "drift_level": 5.0}

STATES = (
    Entry(aoselm.AOSELM, absent=_AOSELM),
    Entry(
        aoselm.AOSELMState,
        "config key hidden upper rows offset targets recent concepts detector",
        absent={"target_scaler": 0, "extremes": 0},
    ),
    Entry(tails.RecentTargets, "values known"),
    Entry(
        hidden.HiddenLayer,
        "log_units centre radius gain weights bias unplaced shifts=shift_detector",
    ),
    Entry(concepts.Concepts, "blocks trial active last_active"),
    Entry(detector.Detector, "usual experience=n_rows_seen trial"),
    Entry(detector.Trial, "rows loss alarm warned lead fit doubt=misfit"),
)
RECORDS = {"tail_spec": Entry(tails.TailSpec, "spike_distance window skew")}
