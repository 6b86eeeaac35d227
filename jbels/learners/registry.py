"""The table of learners."""

import dataclasses

import jax
import numpy as np

from jbels.learners import bls
from jbels.learners.aoselm import learner as aoselm
from jbels.learners.bels import learner as bels
from jbels.learners.kalman import learner as kalman
from jbels.learners.protocol import Config, Learner, State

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


def default_config(name: str, **fields: object) -> Config:
    """Return what a name stands for. Nobody tells a learner so chosen where the drifts are."""
    return NAMES[name](**({"detect_drift": True} if name == "aoselm" else {}) | fields)


def plain_config(config: Config) -> Config:
    """Return a state's config with Python's numbers, spelled as briefly as they were given."""
    numbers = {
        name: float(str(np.asarray(value)))
        for name, value in vars(config).items()
        if isinstance(value, jax.Array | np.ndarray | np.floating) and value.ndim == 0
    }
    return dataclasses.replace(config, **numbers)


def name_of(config: Config) -> str:
    names = (name for name, kind in NAMES.items() if kind is type(config))
    return next(names, type(config).__name__)


def learner_of(config: object) -> Learner:
    if type(config) not in LEARNERS:
        known = " or ".join(f"jbels.{kind.__name__}()" for kind in LEARNERS)
        raise TypeError(f"expected a config such as {known}, not {repr(config)[:60]}")
    return LEARNERS[type(config)]


def learner_of_state(state: object) -> Learner:
    if not isinstance(state, State):
        raise TypeError(f"expected a state from jbels.init, not a {type(state).__name__}")
    return learner_of(state.config)


def reads_hashes(config: Config) -> bool:
    return learner_of(config).reads_hashes(config)
