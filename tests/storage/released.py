"""The checkpoints that each format version keeps as fixtures, and what their release answered.

`python -m tests.storage.released FOLDER [NAME ...]` writes them with whichever jbels is imported.
Do that once for a new format version, and never again for an old one.
"""

import contextlib
import csv
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jbels
from jbels.cli.main import main
from jbels.extend import record, register, static
from jbels.layers import RandomFeatures, RidgeOutput, Standardiser

N_ROWS, STOPPED_AT = 260, 150
KALMAN = "--set n_enhancement=6 --set max_linear=4 --set window=24"
BROAD = "--set n_groups=2 --set group_size=2 --set n_enhancement=3 --set ridge=0.1"
AOSELM = "--model aoselm --set n_hidden=8 --set chunk_size=7 --set max_concepts=2"
CLASSES = "--target kind --ignore amount --ignore settled --probabilities"
AMOUNTS = "--target amount --task regression --ignore kind --ignore settled"
# The options of each run. It is stopped half way, with rows that wait for a label or a chunk.
RUNS = {
    "kalman": f"{KALMAN} {CLASSES}",
    "kalman-lags": f"{KALMAN} {AMOUNTS} --lags 3 --intervals",
    "kalman-late-by-rows": f"{KALMAN} {CLASSES} --delay 20 --labelled 0.9",
    "kalman-late-by-clock": f"{KALMAN} {AMOUNTS} --time at --delay 2d --intervals",
    "kalman-label-times": f"{KALMAN} --target kind --time at --label-time settled --probabilities",
    "kalman-fleet": f"{KALMAN} {CLASSES} --group shop --delay 4",
    "bels": f"--model bels {BROAD} --set chunk_size=4 --set max_heads=4 --set max_pool=3 {CLASSES}",
    "bls": f"--model bls {BROAD} --set chunk_size=20 {CLASSES} --delay 9",
    "aoselm": f"{AOSELM} {CLASSES}",
    "aoselm-budget": f"{AOSELM} {CLASSES} --positive high --budget 20% --miss-cost 3 --importances",
    "kalman-forecast": f"{KALMAN} --set trees=false {AMOUNTS} --time at --horizon 4 --lags 1,6 "
    "--level 0.8 --intervals",
    "aoselm-fleet": f"{AOSELM} {AMOUNTS} --group shop --lags 2",
}
FIGURES = ("rows", "labelled_rows", "label_delay", "missing_values", "brier", "mae", "coverage")
BASELINES = ("no_change_accuracy", "majority_accuracy", "last_value_mae")


def table():
    """Dates, gaps and text, with a category and a class that come after the stop."""
    lines = ["at,size,colour,shop,settled,amount,kind"]
    for i in range(N_ROWS):
        at = np.datetime64("2024-01-01T00:00") + np.timedelta64(170 * i, "m")
        settled = at + np.timedelta64(1 + i * 13 % 40, "h")
        size, colour = i * 7 % 11, "teal" if i > 200 and i % 4 == 0 else ["red", "green"][i % 2]
        kind = "rare" if i > 220 and i % 5 == 0 else ["low", "high"][size + 3 * (i % 2) > 6]
        amount = 100 + 2 * size + 5 * (i % 2) + i * 3 % 7 / 4
        cells = at, "" if i % 17 == 5 else size, colour, "abc"[i % 3], settled, amount, kind
        lines.append(",".join(map(str, cells)))
    return [f"{line}\n" for line in lines]


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main([*map(str, arguments)])
        except SystemExit as stop:
            assert stop.code == 0
    return printed.getvalue()


def numbers_in(text):
    """Return the numbers in the lines of a predictions file, without its predicted classes."""
    header, *rows = csv.reader(io.StringIO(text))
    first = 1 if header[-1].startswith("proba") else 0
    return [[round(float(cell), 5) for cell in row[first:]] for row in rows]


def stopped_run(folder, name):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("rows.csv").write_text("".join(table()[: 1 + STOPPED_AT]))
        outputs = "--checkpoint", folder / f"{name}.npz", "--predictions", "predictions.csv"
        command("run", "rows.csv", *RUNS[name].split(), *outputs)


def run_answers(folder, name):
    """Return what the saved model predicts, and what its run gives once the file has grown."""
    extra = [flag for flag in ("--probabilities", "--intervals") if flag in RUNS[name]]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        saved, lines = shutil.copy(folder / f"{name}.npz", "saved.npz"), table()
        Path("rows.csv").write_text("".join(lines))
        command("predict", saved, "rows.csv", "--predictions", "predictions.csv", *extra)
        predicted = Path("predictions.csv").read_text().splitlines(keepends=True)
        # Only the header and the count of the earlier predictions are checked on resuming.
        Path("predictions.csv").write_text("".join(predicted[: 1 + STOPPED_AT]))
        outputs = "--checkpoint", saved, "--predictions", "predictions.csv"
        report = json.loads(command("run", "rows.csv", "--resume", "--json", *outputs))
        resumed = numbers_in(Path("predictions.csv").read_text())
    return {
        "predicted": numbers_in("".join(predicted))[-6:],
        "resumed": resumed[STOPPED_AT::4],
        "figures": [report[figure] or 0 for figure in (*FIGURES, *BASELINES)],
    }


@record
class OwnRidge:
    chunk_size: int = static(default=10)
    ridge: float = 0.1


def register_own_learner():
    def init(config, key, shape):
        nodes = RandomFeatures.init(key, shape.n_features, 5)
        head = RidgeOutput.init(nodes.width, shape.n_outputs, config.ridge)
        return {"layers": (Standardiser.init(shape.n_features), nodes), "head": head}

    def predict(config, learned, x):
        scale, nodes = learned["layers"]
        return jbels.Output(prediction=learned["head"](nodes(scale(x))))

    def update(config, learned, rows):
        scale, nodes = learned["layers"][0].learn(rows.x, rows.weight), learned["layers"][1]
        head = learned["head"].learn(nodes(scale(rows.x)), rows.y, rows.label_weight)
        return {"layers": (scale, nodes), "head": head}

    register(OwnRidge, init=init, predict=predict, update=update, regresses=True)


XS = np.sin(np.arange(180).reshape(60, 3) ** 2)
YS = XS[:, 0] - 2 * XS[:, 1] ** 2
# Bare states. Each file holds a batch of two, from `vmap`.
STATES = {
    "kalman-states": jbels.KalmanBELS(n_enhancement=6, window=24),
    "own-states": OwnRidge(),
}


def saved_states(folder, name):
    def learned(key):
        state = jbels.init(STATES[name], key, n_features=3, n_targets=1)
        return jbels.scan(state, jbels.chunked(XS[:40], YS[:40], 10))[0]

    jbels.save(folder / f"{name}.npz", jax.vmap(learned)(jax.random.split(jax.random.key(0))))


def state_answers(folder, name):
    def go_on(state):
        return jbels.scan(state, jbels.chunked(XS[40:], YS[40:], 10))[1].prediction.ravel()

    resumed = jax.vmap(go_on)(jbels.load(folder / f"{name}.npz"))
    return {"resumed": np.asarray(resumed, float).round(5).tolist()}


def answers(folder, name):
    return (run_answers if name in RUNS else state_answers)(folder, name)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True)
    register_own_learner()
    for name in sys.argv[2:] or [*RUNS, *STATES]:
        (stopped_run if name in RUNS else saved_states)(folder, name)
        # A ring of the trees is mostly empty.
        np.savez_compressed(folder / f"{name}.npz", **dict(np.load(folder / f"{name}.npz")))
        (folder / f"{name}.json").write_text(json.dumps(answers(folder, name)) + "\n")
