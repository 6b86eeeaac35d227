"""The table of learners."""

from typing import Any

from jbels.learners import aoselm, bels, bls, kalman
from jbels.learners.protocol import Learner

LEARNERS: dict[type, Learner] = {
    kalman.KalmanBELS: kalman.LEARNER,
    bels.BELS: bels.LEARNER,
    bls.BLS: bls.LEARNER,
    aoselm.AOSELM: aoselm.LEARNER,
}
# What the command line and checkpoints call them.
NAMES: dict[str, type] = {
    "kalman": kalman.KalmanBELS,
    "bels": bels.BELS,
    "aoselm": aoselm.AOSELM,
    "bls": bls.BLS,
}
BUILT_IN = tuple(NAMES)


def default_config(name: str, **fields: Any) -> Any:
    """Return what a name stands for. Nobody tells a learner so chosen where the drifts are."""
    return NAMES[name](**({"detect_drift": True} if name == "aoselm" else {}) | fields)


def name_of(config: Any) -> str:
    names = (name for name, kind in NAMES.items() if kind is type(config))
    return next(names, type(config).__name__)


def learner_of(config: Any) -> Learner:
    if type(config) not in LEARNERS:
        known = " or ".join(f"jbels.{kind.__name__}()" for kind in LEARNERS)
        raise TypeError(f"expected a config such as {known}, not {repr(config)[:60]}")
    return LEARNERS[type(config)]


def learner_of_state(state: Any) -> Learner:
    if not hasattr(state, "config") or not hasattr(state, "key"):
        raise TypeError(f"expected a state from jbels.init, not a {type(state).__name__}")
    return learner_of(state.config)
