"""Checkpoints from released versions open whole. Never write these files again.

`released.py` describes those in the folders named `stopped`. Each of the others was written by
`jbels run` on the first 100 rows of `ROWS`, and `expected.json` has what that release answered.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jbels
from jbels.storage import archive, checkpoint, states
from tests.storage import released, released_live
from tests.tables import as_csv

FOLDER = Path(__file__).with_name("version-1")
HEADER = "day,size,kind,shop,y"
ROWS = [
    [
        f"2024-01-{1 + i // 5:02}",
        i * 7 % 11,
        "pqr"[i % 3],
        "ab"[i % 2],
        int(i * 7 % 11 > 4) + (i % 3 == 0),
    ]
    for i in range(140)
]


def answers(command, folder, name):
    """Return the model's predictions, and the figures of its run when that is resumed."""
    source, copy = folder / "rows.csv", shutil.copy(FOLDER / f"{name}.npz", folder)
    source.write_text(as_csv(HEADER, ROWS))
    model = jbels.load_model(copy)
    predict = model.predict_proba if len(model.labels) else model.predict
    status, out, error = command(
        "run", source, "--checkpoint", copy, "--resume", "--limit=140", "--json"
    )
    assert status == 0, error
    figures = [json.loads(out)[key] or 0 for key in ("rows", "brier", "mae", "no_change_accuracy")]
    return [*predict(source)[-5:].ravel().tolist(), *figures]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kalman", "bels", "bls", "aoselm", "fleet"])
def test_version_1(command, tmp_path, name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    np.testing.assert_allclose(answers(command, tmp_path, name), expected, atol=5e-3)


STOPPED = sorted(FOLDER.parent.glob("*/stopped/*.json"))
KALMAN = [path for path in STOPPED if path.stem.startswith("kalman")]


def each(paths):
    def marks(path):
        return [] if path.stem.startswith("kalman") else [pytest.mark.slow]

    cases = [pytest.param(p, id=f"{p.parts[-3]}-{p.stem}", marks=marks(p)) for p in paths]
    return pytest.mark.parametrize("path", cases)


@each([path for path in STOPPED if path not in KALMAN])
def test_it_predicts_and_resumes_as_its_release_did(path, own_learners):
    released.register_own_learner()
    found = released.answers(path.parent, path.stem)
    for name, expected in json.loads(path.read_text()).items():
        now, then = np.array(found[name]), np.array(expected)
        if "budget" in path.stem and name != "figures":
            # The first column has the flags, and a budget now spends them by another rule.
            now, then = now[:, 1:], then[:, 1:]
        np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-3, err_msg=name)


@each(KALMAN)
def test_kalman_keeps_every_learned_number(path):
    stored, loaded = archive.read(path.with_suffix(".npz"))[1], {}
    states.pack(checkpoint.read(path.with_suffix(".npz")).state, loaded)
    kept = {values.tobytes() for values in loaded.values()}
    kept.add(loaded["state/intervals/by_level"][..., 0, :].tobytes())
    lost = [k for k, a in stored.items() if k.startswith("state/") and a.tobytes() not in kept]
    # A model with both stages of its intervals never used this factor.
    assert [k for k in lost if not k.endswith("log_interval_factor") or stored[k].any()] == []


@each(KALMAN)
def test_kalman_goes_on_as_well_as_in_its_release(path):
    """Rounding can change a split, so later answers are held only to be near, and as good."""
    found, expected = released.answers(path.parent, path.stem), json.loads(path.read_text())
    resumed, before = np.array(found["resumed"]), np.array(expected["resumed"])
    # Intervals now follow the row in every model, and are held to their coverage.
    columns = slice(None) if before.max() <= 1 else slice(1)
    # A label that was waiting is learned first, and the stackers' step has been corrected.
    np.testing.assert_allclose(resumed[0, columns], before[0, columns], rtol=1e-3, atol=5e-3)
    assert np.abs(resumed - before)[:, columns].mean() <= 0.05 * before[:, columns].std()
    if "figures" in expected:
        names = *released.FIGURES, *released.BASELINES
        for name, now, then in zip(names, found["figures"], expected["figures"], strict=True):
            near = {"brier": 0.02, "mae": 0.02, "coverage": 0.04}.get(name, 1e-4)
            assert now == pytest.approx(then, rel=near), name


@each(sorted(FOLDER.parent.glob("*/live/*.json")))
def test_a_live_model_keeps_its_waiting_rows_and_goes_on(path):
    found = released_live.answers(path.with_suffix(".npz"), path.stem)
    expected = json.loads(path.read_text())
    assert found["counts"] == expected["counts"]
    np.testing.assert_allclose(found["repeated"], expected["repeated"], rtol=1e-6)
    # Until its 64th row, a model that is still among its first rows has not inferred them anew.
    np.testing.assert_allclose(found["next"][:10], expected["next"][:10], rtol=0.01, atol=0.01)
    assert np.corrcoef(found["next"], expected["next"])[0, 1] > 0.9
