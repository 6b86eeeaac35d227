"""Learn from data streams that drift, with pure functions compiled by JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jbels import aoselm, data
    from jbels.core.chunk import Chunk, Output, chunked
    from jbels.evaluation.model import Model
    from jbels.evaluation.prequential import evaluate
    from jbels.evaluation.report import Report
    from jbels.evaluation.search import select
    from jbels.learners.aoselm import AOSELM
    from jbels.learners.bels import BELS
    from jbels.learners.bls import BLS
    from jbels.learners.functional import init, predict, scan, step, update
    from jbels.learners.growth import grow
    from jbels.learners.kalman import KalmanBELS
    from jbels.storage.checkpoint import load, load_model, save
    from jbels.studies.comparing import compare
    from jbels.studies.ranking import Ranking, rank
    from jbels.studies.results import Comparison, Sweep
    from jbels.studies.sweeping import sweep
    from jbels.studies.tuning import tune

__all__ = [
    "AOSELM",
    "BELS",
    "BLS",
    "Chunk",
    "Comparison",
    "KalmanBELS",
    "Model",
    "Output",
    "Ranking",
    "Report",
    "Sweep",
    "aoselm",
    "chunked",
    "compare",
    "data",
    "evaluate",
    "grow",
    "init",
    "load",
    "load_model",
    "predict",
    "rank",
    "save",
    "scan",
    "select",
    "step",
    "sweep",
    "tune",
    "update",
]

# Names load on first use, so that `jbels --help` does not wait for JAX.
_HOMES = {
    "core.chunk": ("Chunk", "Output", "chunked"),
    "evaluation.model": ("Model",),
    "evaluation.prequential": ("evaluate",),
    "evaluation.report": ("Report",),
    "evaluation.search": ("select",),
    "learners.aoselm": ("AOSELM",),
    "learners.growth": ("grow",),
    "learners.kalman": ("KalmanBELS",),
    "learners.bels": ("BELS",),
    "learners.bls": ("BLS",),
    "learners.functional": ("init", "predict", "scan", "step", "update"),
    "storage.checkpoint": ("load", "load_model", "save"),
    "studies.comparing": ("compare",),
    "studies.ranking": ("Ranking", "rank"),
    "studies.results": ("Comparison", "Sweep"),
    "studies.sweeping": ("sweep",),
    "studies.tuning": ("tune",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jbels")
    if name in ("aoselm", "capymoa", "data", "extend", "layers", "plot", "river", "sklearn"):
        return importlib.import_module(f"jbels.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"jbels.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'jbels' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
