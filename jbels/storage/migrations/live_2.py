"""Turn the live part of a checkpoint of format 2 into that of format 3.

The waiting rows and the first rows now belong to the engine, and the rest to the live model.
"""

import numpy as np

from jbels.storage.archive import Arrays, Json

# Before intervals had a level, they reached so many deviations to each side.
SIGMAS = 1.6448536269514722
UNDECIDED, OPEN_LABELS = -1, 1000


def split_live_part(header: Json, arrays: Arrays) -> None:
    if not header.get("live"):
        return
    ledger, ids = (header["live"]["live"][name][name] for name in ("ledger", "ids"))
    for name in "waiting_answers", "closed_answers", "first_answers":
        _complete_answers(ids[name]["dict"], f"live/ids/{name}", arrays)
    answers = ids["waiting_answers"]["dict"]
    arrays["pending/details"] = np.zeros(0, np.uint8)
    tickets = {"time": ids["waiting_times"]}
    tickets |= {"number": answers["place"], "member": answers["member"]} if answers else {}
    waiting = {"keys": ids["waiting_ids"], "tickets": {"dict": tickets}}
    waiting |= {"rows": ids["waiting_rows"], "answers": ids["waiting_answers"]}
    waiting |= {"details": {"array": "pending/details"}, "n_held": 0, "spill": None}
    if sample := ledger["sample"]:
        del sample["sample"]["classes"]
        sample["sample"]["roles"]["roles"]["history"] = False
        sample["sample"]["steps"] = [_step(*step["tuple"]) for step in sample["sample"]["steps"]]
    pending = {"waiting": {"waiting": waiting}, "n_events": header["model"]["model"]["rows"]}
    header["pending"] = {
        "pending": pending | {"sample": sample, "first_answers": ids["first_answers"]}
    }
    metrics = {name: ledger[name] for name in ("progress", "baselines", "rows_read", "expired")}
    state = {name: ledger[name] for name in ("rules", "notices", "position")}
    state |= {"metrics": {"live_metrics": metrics}, "open_labels": OPEN_LABELS if sample else 0}
    closed = {name: ids[f"closed_{name}"] for name in ("ids", "labels", "expired", "answers")}
    header["live"] = {"live": {"state": {"live_state": state}, "closed": {"closed": closed}}}


def _step(kind: str, key: Json, given: Json, detail: Json) -> Json:
    if kind == "event":
        return {"tuple": [kind, key, given, detail, None]}
    return {"tuple": ["drop", key] if given is None else ["label", key, given]}


def _complete_answers(columns: Json, path: str, arrays: Arrays) -> None:
    """Give answers from a file without decisions, bounds or times the columns of later answers."""
    if not columns:
        return
    prediction = arrays[columns["prediction"]["array"]]
    added: Arrays = {"time": np.full(len(prediction), np.nan)}
    if "proba" in columns:
        added = {"decision": np.full(len(prediction), UNDECIDED, np.int8)}
    elif "deviation" in columns:
        margin = SIGMAS * arrays[columns["deviation"]["array"]]
        added |= {"lower": prediction - margin, "upper": prediction + margin}
    for name in added.keys() - columns.keys():
        columns[name] = {"array": f"{path}/{name}"}
        arrays[f"{path}/{name}"] = added[name]
