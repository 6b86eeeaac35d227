"""The live models that each format version keeps as fixtures, and what their release answered.

`python -m tests.storage.released_live FOLDER` writes them with whichever jbels is imported. Do that
once for a new format version, and never again for an old one.
"""

import json
import sys
from pathlib import Path

import numpy as np

import jbels

N_LATE, N_MORE = 20, 40
CONFIGS = {
    "kalman": jbels.KalmanBELS(n_enhancement=6, max_linear=4, window=24, trees=False),
    "aoselm": jbels.AOSELM(n_hidden=8, chunk_size=7),
}
# The options of each model, and its rows. One is still among its first rows.
MODELS = {"kalman": ({"task": "regression"}, 1030), "aoselm": ({"time": "at"}, 50)}


def event(i):
    return {"at": 10.0 * i, "size": None if i % 17 == 5 else i * 7 % 11, "colour": "rg"[i % 2]}


def label(name, i):
    amount = 2 * (i * 7 % 11) + 5 * (i % 2) + i * 3 % 7 / 4
    return amount if name == "kalman" else ["low", "high"][amount > 12]


def play(live, name, start, stop):
    """Labels come `N_LATE` rows late, in tens. Returns a number for each answer."""
    answers = []
    for first in range(start, stop, 10):
        ids = [*range(first, first + 10)]
        answers += live.predict([*map(event, ids)], ids)
        if late := [i - N_LATE for i in ids if i >= N_LATE]:
            live.label(late, [label(name, i) for i in late])
    return [a.probabilities.get("high", 0) if name == "aoselm" else a.prediction for a in answers]


def answers(path, name):
    """Return what a stored model says of its last rows again, and of further ones."""
    live, n_rows = jbels.Online(jbels.load_model(path)), MODELS[name][1]
    counts = [getattr(live.report(), key) for key in ("rows", "labelled_rows", "waiting")]
    repeated = play(live, name, n_rows - 30, n_rows)
    return {
        "counts": counts,
        "repeated": repeated,
        "next": play(live, name, n_rows, n_rows + N_MORE),
    }


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    for name, (options, n_rows) in MODELS.items():
        play(live := jbels.Online(CONFIGS[name], **options), name, 0, n_rows)
        jbels.save(path := folder / f"{name}.npz", live.model)
        np.savez_compressed(path, **dict(np.load(path)))
        path.with_suffix(".json").write_text(json.dumps(answers(path, name)) + "\n")
