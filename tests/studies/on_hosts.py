"""What a program does with fleets, as one of several processes.

Arguments: a folder that holds `alone.npz`, a port, the number of processes, and a rank.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jbels
from jbels.engine.model import runner_of
from jbels.storage import fleets
from tests.streams import drifting

ELM = jbels.AOSELM(n_hidden=10, chunk_size=4)
XS, YS = drifting(900)
TIMES = np.arange(900.0)
# This sets a member's clock back, which is a notice that only its own process can find.
TIMES[7] = 1e6
# The first part has one member, so that a process has none. Later, members and a class are new.
KEYS = np.where(np.arange(900) < 5, 0, np.arange(900) % 7)
KEYS[750:] = np.arange(150) % 37
YS = np.where(np.arange(900) > 850, 3, YS)
TABLE = dict(zip("abcd", np.asarray(XS).T, strict=True)) | {"t": TIMES, "shop": KEYS, "y": YS}
LATE = {"group": "shop", "time": "t", "delay": 30}


def rows(start, stop):
    return {name: column[start:stop] for name, column in TABLE.items()}


def figures(report):
    timed = "rows_per_second", "compile_seconds"
    kept = {name: value for name, value in report.to_dict().items() if name not in timed}
    return kept | {"predictions": report.predictions.tolist()}


def first_part(path):
    """Return a model whose first 5 rows, of a single member, have been through a file."""
    model = jbels.evaluate(ELM, rows(0, 5) | {"y": [0, 1, 2, 0, 1]}, lags=1, **LATE).model
    jbels.save(path, model)
    return jbels.evaluate(jbels.load_model(path), rows(5, 700), **LATE)


def second_part(model):
    report = jbels.evaluate(model, rows(700, 900), importances=True, **LATE)
    model, later = report.model, rows(0, 50) | {"shop": np.arange(50), "t": 900 + TIMES[100:150]}
    live = jbels.Online(model).predict({name: later[name][1] for name in later if name != "y"})
    with pytest.warns(UserWarning, match="13 rows have no prediction"):
        proba, pickled = (
            model.predict_proba(later),
            pickle.loads(pickle.dumps(model)).predict(later),
        )
    return figures(report) | {
        "later": np.nan_to_num(proba, nan=-1).tolist(),
        "reasons": model.explain({name: column[:3] for name, column in later.items()}),
        "member": model.member(36).predict(later).tolist(),
        "pickled": pickled.tolist(),
        "state": [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(model.state)],
        "live": live.probabilities,
    }


def main(folder, port, count, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, count, rank, None, "deactivate", coordinator_bind_address=address
    )
    fleets.PIECE_BYTES, fleets.PIECE_QUEUES = 2000, 4
    first = first_part(folder / f"start {rank}.npz")
    jbels.save(folder / f"spread {rank}.npz", first.model)
    loaded = jbels.load_model(folder / "alone.npz")
    found = {"first": figures(first), "second": second_part(loaded), "errors": []}
    runners = map(runner_of, (first.model, loaded))
    found["held"] = [(runner.states.size, len(runner.queues)) for runner in runners]
    for mistake in (
        lambda: jbels.evaluate(loaded, rows(700 + rank, 720 + rank), **LATE),
        lambda: jbels.save(folder / ("absent" * rank) / "model.npz", loaded),
    ):
        try:
            mistake()
        except OSError as error:
            found["errors"].append(str(error))
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
