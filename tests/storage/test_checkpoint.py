import copy
import json
import os
import pickle
import zipfile

import chex
import jax
import numpy as np
import pytest

import jbels
from jbels.extend import record, register, static
from jbels.storage import archive, states
from tests.streams import steady

XS, YS = steady(100)
CONFIG = jbels.BLS(n_groups=2, n_enhancement=6, chunk_size=8)


@pytest.fixture(scope="module")
def report():
    return jbels.evaluate(CONFIG, XS, np.array(["a", "b", "c"])[YS])


@pytest.fixture
def saved(tmp_path, report):
    jbels.save(tmp_path / "model.npz", report.model)
    return tmp_path / "model.npz"


def test_a_model_comes_back_with_its_labels_and_load_gives_its_state(saved, report):
    expected = report.model.predict(XS)
    for model in jbels.load_model(saved), pickle.loads(pickle.dumps(report.model)):
        np.testing.assert_array_equal(copy.deepcopy(model).predict(XS), expected)
    chex.assert_trees_all_equal(jbels.load(saved), report.state)


def test_numpy_alone_reads_it(saved):
    with np.load(saved, allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        assert all(array.dtype != object for array in arrays.values())
    assert (header["format"], header["version"]) == ("jbels", 3)
    assert header["state"]["config"].keys() == vars(CONFIG).keys()


def test_a_batch_of_states(tmp_path):
    keys = jax.random.split(jax.random.key(0), 3)
    batch = jax.vmap(lambda key: jbels.init(CONFIG, key, 4, 3))(keys)
    jbels.save(tmp_path / "batch.npz", batch)
    chex.assert_trees_all_equal(jbels.load(tmp_path / "batch.npz"), batch)


def test_a_bare_state_is_no_model(saved, report):
    jbels.save(saved, report.state)
    with pytest.raises(ValueError, match=r"open it with jbels\.load"):
        jbels.load_model(saved)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
def test_a_cut_file_is_refused(saved, share):
    os.truncate(saved, int(share * saved.stat().st_size))
    with pytest.raises(ValueError, match="damaged"):
        jbels.load(saved)


def test_a_flipped_bit_is_refused(saved):
    with zipfile.ZipFile(saved) as members:
        largest = max(members.infolist(), key=lambda member: member.file_size)
    data = bytearray(saved.read_bytes())
    data[largest.header_offset + largest.file_size] ^= 1
    saved.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        jbels.load(saved)


def test_a_newer_format_is_refused(saved):
    header, arrays = archive.read(saved)
    archive.write(saved, header | {"version": archive.VERSION + 1}, arrays)
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        jbels.load(saved)


def test_a_field_that_the_file_lacks_takes_the_value_of_the_schema(saved, monkeypatch):
    monkeypatch.setitem(states.ENTRIES[jbels.BLS].absent, "ridge", 7.0)
    header, arrays = archive.read(saved)
    del header["state"]["config"]["ridge"], arrays["state/config/ridge"]
    archive.write(saved, header, arrays)
    assert jbels.load_model(saved).config.ridge == 7


def test_a_registered_learners_static_fields_come_back(tmp_path, own_learners):
    @record
    class Own:
        chunk_size: int = static(default=1)
        share: float = static(default=0.5)
        widths: tuple = static(default=(1,))

    register(Own, init=lambda config, *_: np.ones(config.widths), predict=None, update=None)
    state = jbels.init(Own(share=0.25, widths=(2, 3)), jax.random.key(0), 1, 2)
    jbels.save(tmp_path / "own.npz", state)
    assert jbels.load(tmp_path / "own.npz").config == state.config


def test_a_full_disk_leaves_the_last_checkpoint_whole(saved, report):
    resource, before = pytest.importorskip("resource"), saved.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            jbels.save(saved, report.model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
