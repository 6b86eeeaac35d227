"""The names on disk of the drift detectors, and of the learner that they reset."""

from jbels.drift import adwin, ddm, hddm, kswin, page_hinkley, resetting, running
from jbels.storage.schema.entry import Entry

_HDDM = {"two_sided": False, "warning_alpha": 0.005, "drift_alpha": 0.001}
_PAGE_HINKLEY = {"min_values": 30, "direction": "both", "delta": 0.005, "threshold": 50.0}

STATES = (
    Entry(resetting.ResetOnDrift, "learner detector"),
    Entry(resetting.ResetState, "config key learned detector warned targets"),
    Entry(running.Mean, "counted total"),
    Entry(adwin.ADWIN, absent={"period": 32, "n_buckets": 5, "min_values": 5, "delta": 0.002}),
    Entry(adwin.ADWINState, "count origin total squares before_cut"),
    Entry(ddm.DDM, absent={"min_values": 30, "warning_level": 2.0, "drift_level": 3.0}),
    Entry(ddm.DDMState, "errors least_rate least_deviation"),
    Entry(ddm.EDDM, absent={"min_errors": 30, "warning_ratio": 0.95, "drift_ratio": 0.9}),
    Entry(ddm.EDDMState, "gaps scatter gap widest"),
    Entry(hddm.HDDM_A, absent=_HDDM),
    Entry(hddm.Averages, "whole before"),
    Entry(hddm.HDDM_W, absent={**_HDDM, "rate": 0.05}),
    Entry(hddm.Weighted, "value squares"),
    Entry(hddm.WeightedAverages, "whole before after"),
    Entry(kswin.KSWIN, absent={"window": 100, "n_recent": 30, "seed": 0, "alpha": 0.005}),
    Entry(kswin.KSWINState, "window count"),
    Entry(page_hinkley.PageHinkley, absent={**_PAGE_HINKLEY, "fading": 0.9999}),
    Entry(page_hinkley.PageHinkleyState, "values rise least_rise fall least_fall"),
)
