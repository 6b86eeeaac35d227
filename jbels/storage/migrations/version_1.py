"""Turn a checkpoint of format 1 into one of format 2."""

import re

import numpy as np

from jbels.storage.archive import Arrays, Json

# By learner, the parts of the paths of its arrays that have changed.
PATHS = {
    "kalman": {
        "heads/linear": "heads/logistic/0",
        "heads/diagonal": "heads/logistic/1",
        "heads/distant": "heads/long_window",
        "heads/recent": "heads/short_window",
        "square": "squared_norm",
        "jury": "combiner",
        "last_losses": "final_losses",
        "pace": "mean_step",
        "strange": "anomalies",
        "spread": "log_interval_factor",
        "usual_memory": "memory_level",
    },
    "bels": {"roster": "slots", "newborn": "untrained"},
    "bls": {"watch": "shifts"},
    "aoselm": {"watch": "shifts", "loose": "unplaced"},
}
# The kinds of record whose names are not simply in lower case now, and the renamed fields.
KINDS = {"Driver": "model", "Feeder": "queue", "Timing": "delay", "Fingerprint": "source"}
KINDS |= {"ClassTally": "class_metrics", "RegressionTally": "regression_metrics"}
KINDS |= {"MemberTally": "member_metrics", "Scores": "confusion"}
FIELDS = {"extras": "role_fields", "timing": "delay", "feeders": "queues", "tally": "metrics"}
FIELDS |= {"insights": "diagnostics", "late": "after_warmup"}


def _table(kind: str, names: str, *rows: tuple) -> Json:
    return {"tuple": [{kind: dict(zip(names.split(), row, strict=True))} for row in rows]}


def _first_kalman_spec() -> Json:
    """Format 1 did not store these tables, and every KalmanBELS in it has them."""
    names = "memory linear_prior low_frequency_prior high_frequency_prior"
    rows: tuple = (150, 10, 10, 10), (3000, 3, 3, 3), (1e5, 30, 20, 20), (1e7, 5, 0.3, 0.05)
    broad = _table("broad_head", names, *rows)
    names = "memory class_prior regression_prior label_noise"
    full = _table("logistic_head", names, (300, 100, 3, 0), (1e5, 3e3, 10, 0.2), (1e6, 1e4, 1, 0.4))
    rows = (30, 50, 10, 0), (100, 50, 3, 0), (500, 300, 30, 0), (3000, 100, 3, 0), (3e4, 30, 1, 0)
    diagonal = _table("logistic_head", names, *rows)
    long = _table("neighbour_head", "power ageing", (8, 0))
    short = _table("neighbour_head", "power ageing", (2, 0.002), (4, 0.002))
    families = {
        "broad": {"broad_heads": {"heads": broad}},
        "logistic": {"logistic_heads": {"full": full, "diagonal": diagonal}},
        "long_window": {"neighbour_heads": {"heads": long, "max_rows": None}},
        "short_window": {"neighbour_heads": {"heads": short, "max_rows": 224}},
    }
    combiner = {
        "votes": _table("vote", "rate memory", (2, 10), (0.5, 300)),
        "stackers": _table("stacker", "prior memory", (0.3, 1e4), (0.01, 1e6)),
        "final_vote": {"vote": {"rate": 0.5, "memory": 1000}},
    }
    pairs = {"tuple": [{"tuple": list(pair)} for pair in families.items()]}
    return {"kalman_spec": {"families": pairs, "combiner": {"combiner": combiner}}}


def from_version_1(header: Json, old_arrays: Arrays) -> tuple[Json, Arrays]:
    learner, arrays = header["state"]["learner"], {}
    for name, array in old_arrays.items():
        for old, new in PATHS.get(learner, {}).items() if name.startswith("state/") else ():
            name = re.sub(rf"/{old}\b", f"/{new}", name)
        arrays[name] = array
    spec = _first_kalman_spec() if learner == "kalman" else None
    header = header | {"state": header["state"] | {"spec": spec}}
    if header.get("model"):
        parts = _renamed(header["model"])["dict"]
        model = parts.pop("driver")["model"] | parts
        del model["engine"], model["config"]
        for i, queue in enumerate(record["queue"] for record in model["queues"]):
            # Its unfinished step held labels only.
            ready = queue["ready"]["dict"].get("row")
            arrays[f"open_step/{i}"] = np.ones(len(arrays[ready["array"]]) if ready else 0, bool)
            queue["open_step"] = {"array": f"open_step/{i}"}
            arrays[f"recent/{i}"] = np.zeros(0)
            clock = {"now": queue.pop("now"), "recent": {"array": f"recent/{i}"}, "stall": 0}
            queue["clock"] = {"clock": clock}
        header["model"] = {"model": model}
    if header.get("run"):
        header["run"] = {"run": _renamed(header["run"])["dict"]}
        progress = header["run"]["run"]["progress"]["progress"]
        disorder = {"setbacks": 0, "first_setback": None, "longest_stall": 0}
        progress["marked"], progress["log"]["log"]["disorder"] = (
            {"dict": {}},
            {"disorder": disorder},
        )
    return header, arrays


def _renamed(value: Json) -> Json:
    if not isinstance(value, dict):
        return [*map(_renamed, value)] if isinstance(value, list) else value
    [(kind, content)] = value.items()
    if kind in ("array", "tuple"):
        return {kind: _renamed(content)}
    names = {} if kind == "dict" else FIELDS
    return {
        KINDS.get(kind, kind.lower()): {names.get(k, k): _renamed(v) for k, v in content.items()}
    }
