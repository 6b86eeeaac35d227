"""Learn from data streams that drift, with pure functions compiled by JAX."""

# ruff: noqa: F401
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jbels import aoselm, bels, data, drift
    from jbels.core.chunk import Chunk, Output, chunked
    from jbels.engine.model import Model
    from jbels.evaluation.prequential import evaluate
    from jbels.evaluation.report import Report
    from jbels.learners.aoselm.learner import AOSELM
    from jbels.learners.bels.config import BELS
    from jbels.learners.bls import BLS
    from jbels.learners.functional import grow, init, predict, scan, step, update
    from jbels.learners.kalman.config import KalmanBELS
    from jbels.live.online import Online
    from jbels.storage.checkpoint import load, load_model, save
    from jbels.studies.comparing import compare
    from jbels.studies.ranking import Ranking, rank
    from jbels.studies.results import Comparison, Sweep
    from jbels.studies.search import select
    from jbels.studies.sweeping import sweep
    from jbels.studies.tuning import tune

# Names load on first use, so that `jbels --help` does not wait for JAX.
_HOMES = {
    "core.chunk": ("Chunk", "Output", "chunked"),
    "live.online": ("Online",),
    "engine.model": ("Model",),
    "evaluation.prequential": ("evaluate",),
    "evaluation.report": ("Report",),
    "studies.search": ("select",),
    "learners.aoselm.learner": ("AOSELM",),
    "learners.kalman.config": ("KalmanBELS",),
    "learners.bels.config": ("BELS",),
    "learners.bls": ("BLS",),
    "learners.functional": ("grow", "init", "predict", "scan", "step", "update"),
    "storage.checkpoint": ("load", "load_model", "save"),
    "studies.comparing": ("compare",),
    "studies.ranking": ("Ranking", "rank"),
    "studies.results": ("Comparison", "Sweep"),
    "studies.sweeping": ("sweep",),
    "studies.tuning": ("tune",),
}
_MODULES = ("aoselm", "bels", "data", "drift")
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> Any:  # A module, a class or a function.
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jbels")
    if name in (*_MODULES, "capymoa", "extend", "layers", "plot", "river", "sklearn"):
        return importlib.import_module(f"jbels.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"jbels.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'jbels' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
