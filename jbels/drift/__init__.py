"""Drift detectors, a learner that one of them resets, and the scoring of their alarms."""

from jbels.drift.adwin import ADWIN
from jbels.drift.ddm import DDM, EDDM
from jbels.drift.detector import Detector, Signal, detect
from jbels.drift.hddm import HDDM_A, HDDM_W
from jbels.drift.kswin import KSWIN
from jbels.drift.page_hinkley import PageHinkley
from jbels.drift.resetting import ResetOnDrift
from jbels.drift.scoring import Score, score

__all__ = [
    "ADWIN",
    "DDM",
    "EDDM",
    "HDDM_A",
    "HDDM_W",
    "KSWIN",
    "Detector",
    "PageHinkley",
    "ResetOnDrift",
    "Score",
    "Signal",
    "detect",
    "score",
]
