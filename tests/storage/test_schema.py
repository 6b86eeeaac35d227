"""The schema is complete, and loses no name. Run this module to pin new ones."""

import dataclasses
from pathlib import Path

import jax
import pytest

import jbels
from jbels.learners.registry import BUILT_IN, NAMES
from jbels.storage import archive, schema, states

PINNED = Path(__file__).with_name("names_on_disk.txt")
# These follow from the rest of a checkpoint, or belong to the process that has it open.
NOT_STORED = {"made_for", "regression", "spec", "states", "config", "_compiled_for", "_layout"}
NOT_STORED |= {"share", "after_block", "model", "_is_longest", "longest_mb", "quantiles"}
# A `PanelQueue` leaves these to the queue of its samples.
LEFT_TO_SAMPLES = {"timeline", "keyed", "open_step", "history", "ready", "gate"}


def names_on_disk():
    for kind, entry in schema.RECORDS.items():
        yield from (f"{kind}.{name}" for name in entry.attributes)
    for learner in BUILT_IN:
        arrays = {}
        states.pack(jbels.init(NAMES[learner](), jax.random.key(0), 1, 2), arrays)
        yield from (f"{learner}:{name}" for name in arrays)


def test_the_names_are_those_pinned():
    assert set(names_on_disk()) == set(PINNED.read_text().split())


@pytest.mark.parametrize(
    "entry", [*schema.STATES, *schema.RECORDS.values()], ids=lambda entry: entry.kind.__name__
)
def test_every_field_has_a_name(entry):
    fields, stored = {f.name for f in dataclasses.fields(entry.kind)}, {*entry.attributes.values()}
    unused = LEFT_TO_SAMPLES if entry.kind.__name__ == "PanelQueue" else set()
    assert stored <= fields <= stored | NOT_STORED | unused


@pytest.mark.parametrize("learner", BUILT_IN)
def test_every_record_of_a_state_is_in_the_schema(learner):
    kinds = set()
    state = jbels.init(NAMES[learner](), jax.random.key(0), 1, 2)
    jax.tree.leaves(state, is_leaf=lambda node: kinds.add(type(node)))
    unlisted = {
        kind.__name__ for kind in kinds - states.ENTRIES.keys() if dataclasses.is_dataclass(kind)
    }
    assert unlisted <= {"LeastSquares"}


def test_a_name_from_a_newer_release_is_refused(tmp_path):
    path = tmp_path / "state.npz"
    jbels.save(path, jbels.init(jbels.KalmanBELS(), jax.random.key(0), 1, 2))
    header, arrays = archive.read(path)
    header["state"]["spec"]["kalman_spec"]["novelty"] = 1
    archive.write(path, header, arrays)
    with pytest.raises(ValueError, match=r"newer jbels, which has kalman_spec\.novelty"):
        jbels.load(path)


if __name__ == "__main__":
    released = PINNED.read_text().split() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*released, *names_on_disk()})) + "\n")
