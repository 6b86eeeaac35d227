"""The learners that are compared, by the names that the tables give them."""

import dataclasses
from typing import Any

import jbels

# CapyMOA's classes, with its defaults. Its build of MOA has no KUE, so that is only quoted.
MOA = {
    "ARF": "AdaptiveRandomForestClassifier",
    "SRP": "StreamingRandomPatches",
    "LevBag": "LeveragingBagging",
    "SAM-kNN": "SAMkNN",
    "HAT": "HoeffdingAdaptiveTree",
    "DWM": "DynamicWeightedMajority",
}
NAMED = {"KalmanBELS": "kalman", "River ARF": "river-forest", "No-change": "no-change"}
NAMED |= {"LightGBM": "lightgbm", "LightGBM with history": "lightgbm-history"}
NAMED |= {"CatBoost": "catboost", "Vowpal Wabbit": "vowpal-wabbit"}
# It is too slow for the drifting streams, and runs on the tables only.
BOOSTED = {"SGBT": "StreamingGradientBoostedTrees"}
# These two are for quantities.
REGRESSORS = {"SOKNL": "SOKNL", "SGBR": "StreamingGradientBoostedRegression"}
OURS, PEERS = ["KalmanBELS", "BELS"], [*MOA, "River ARF"]
ABLATIONS: dict[str, dict[str, Any]] = {
    "BELS-FPs": {"max_heads": 1, "max_pool": 0},
    "BELS-Ens": {"max_pool": 0},
}
PAPERS_SEARCH = "BELS by the paper's search"


def is_bels(name: str) -> bool:
    return name.startswith(("BELS", "BLS"))


def variant(name: str, searched: jbels.BELS) -> Any:
    """Return BLS, BELS or an ablation, with the settings that a search chose."""
    if name == "BLS":
        return jbels.BLS(**{f.name: vars(searched)[f.name] for f in dataclasses.fields(jbels.BLS)})
    return dataclasses.replace(searched, **ABLATIONS.get(name, {}))


def entrant(name: str) -> Any:
    """Return what `jbels.compare` takes for a learner."""
    if name in NAMED:
        return NAMED[name]
    import capymoa.classifier
    import capymoa.regressor

    if name in REGRESSORS:
        return getattr(capymoa.regressor, REGRESSORS[name])
    return getattr(capymoa.classifier, (MOA | BOOSTED)[name])
