"""Processes hold only their own members of a fleet, and get the results of one process."""

import io
import os
import pickle

import chex
import numpy as np
import pytest

import jbels
from jbels.engine.queue import Queue
from jbels.parallel import hosts
from jbels.parallel.hosts import Share
from jbels.storage import archive, checkpoint
from tests.processes import finished, free_port
from tests.studies import on_hosts


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Return a folder with one process's checkpoint, and its report."""
    folder = tmp_path_factory.mktemp("hosts")
    report = on_hosts.first_part(folder / "start.npz")
    jbels.save(folder / "alone.npz", report.model)
    return folder, report


@pytest.fixture(scope="module")
def found(alone):
    folder, port = alone[0], free_port()
    commands = (["-m", "tests.studies.on_hosts", folder, port, 2, rank] for rank in range(2))
    for status, _, errors in finished(*commands):
        assert status == 0, errors
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.slow
def test_each_process_holds_its_own_members_and_gets_the_whole_result(alone, found):
    first, second = on_hosts.figures(alone[1]), on_hosts.second_part(alone[1].model)
    assert any("set back" in notice for notice in first["notices"])
    assert [own["held"] for own in found] == [[(4, 4)] * 2, [(3, 3)] * 2]
    for own in found:
        np.testing.assert_equal([own["first"], own["second"]], [first, second])


@pytest.mark.slow
def test_the_checkpoint_is_that_of_one_process(alone, found):
    expected = archive.read(alone[0] / "alone.npz")
    for rank in range(2):
        np.testing.assert_equal(archive.read(alone[0] / f"spread {rank}.npz"), expected)


@pytest.mark.slow
def test_other_data_or_a_failure_in_one_process_is_an_error_in_all(found):
    (differs, failed), (also_differs, cause) = (own["errors"] for own in found)
    assert "needs the same data" in differs
    assert (also_differs, failed) == (differs, f"process 1 failed: {cause}")
    assert cause.startswith("cannot write")


@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_checkpoint_opens_with_any_number_of_processes(alone, count):
    whole = checkpoint.load_runner(path := alone[0] / "alone.npz")
    for share in Share(1, count), Share(count - 1, count):
        own = checkpoint.load_runner(path, share)
        assert (own.n_members, own.states.size) == (7, max(share.size(7), 1))
        assert repr(own.queues) == repr(whole.queues[share.local])
        for place in range(share.size(7)):
            expected = whole.states.member(share.index + count * place)
            chex.assert_trees_all_equal(own.states.member(place), expected)


def test_a_message_holds_only_arrays_and_records():
    def passed(value):
        return hosts._Unpickler(io.BytesIO(pickle.dumps(value, protocol=4))).load()

    message = [Queue(), np.float32(2), np.eye(2)[:, 0]]
    assert repr(passed(message)) == repr(message)
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        passed(os.getcwd)
