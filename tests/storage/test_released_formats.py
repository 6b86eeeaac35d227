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
from tests.storage import released
from tests.tables import as_csv

pytestmark = pytest.mark.slow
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


@pytest.mark.parametrize("name", ["kalman", "bels", "bls", "aoselm", "fleet"])
def test_version_1(command, tmp_path, name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    np.testing.assert_allclose(answers(command, tmp_path, name), expected, atol=5e-3)


@pytest.mark.parametrize(
    "path", sorted(FOLDER.parent.glob("*/stopped/*.json")), ids=lambda p: f"{p.parts[-3]}-{p.stem}"
)
def test_it_predicts_and_resumes_as_its_release_did(path, own_learners):
    released.register_own_learner()
    found = released.answers(path.parent, path.stem)
    for name, expected in json.loads(path.read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-3, err_msg=name)
