"""The table of learners."""

import dataclasses

import jax
import numpy as np

from jbels.core.parts import KINDS, Part, add_kind, parts_of
from jbels.learners import bls
from jbels.learners.aoselm import learner as aoselm
from jbels.learners.bels import learner as bels
from jbels.learners.kalman import learner as kalman
from jbels.learners.protocol import Config, Learner, State, Wrapper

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
# The same for the configs that hold another learner's. Each adds itself.
WRAPPERS: dict[str, type] = {}
for _kind in LEARNERS:
    add_kind(_kind)


def kind_named(name: str) -> type | None:
    """Return the type of config for which `name_of` gives this name."""
    derived = {label: kind for label, kind in KINDS.items() if issubclass(kind, Part)}
    return (derived | WRAPPERS | NAMES).get(name)


def default_config(name: str, **fields: object) -> Config:
    """Return what a name stands for. Nobody tells a learner so chosen where the drifts are."""
    kind = (NAMES | WRAPPERS)[name]
    return kind(**({"detect_drift": True} if name == "aoselm" else {}) | fields)


def plain_config(config: Config) -> Config:
    """Return a state's config with Python's numbers, spelled as briefly as they were given."""
    numbers = {
        name: float(str(np.asarray(value)))
        for name, value in vars(config).items()
        if isinstance(value, jax.Array | np.ndarray | np.floating) and value.ndim == 0
    }
    parts = {name: plain_config(part) for name, part in parts_of(config).items()}
    return dataclasses.replace(config, **numbers, **parts)


def name_of(config: Config) -> str:
    names = (name for name, kind in (NAMES | WRAPPERS).items() if kind is type(config))
    return next(names, type(config).__name__)


def is_config(config: object) -> bool:
    return isinstance(config, Wrapper) or _served_as(config) is not None


def learner_of(config: object) -> Learner:
    if isinstance(config, Wrapper):
        return config._around(learner_of(config.learner))
    if (served := _served_as(config)) is None:
        known = " or ".join(f"jbels.{kind.__name__}()" for kind in LEARNERS)
        raise TypeError(f"expected a config such as {known}, not {repr(config)[:60]}")
    return LEARNERS[served]


def _served_as(config: object) -> type | None:
    """A config with parts may be derived from, to give a choice of them a name of its own."""
    kinds = type(config).__mro__ if isinstance(config, Part) else [type(config)]
    return next((kind for kind in kinds if kind in LEARNERS), None)


def learner_of_state(state: object) -> Learner:
    if not isinstance(state, State):
        raise TypeError(f"expected a state from jbels.init, not a {type(state).__name__}")
    return learner_of(state.config)


def reads_hashes(config: Config) -> bool:
    return learner_of(config).reads_hashes(config)
