"""A signal stops a run soon, whatever labels are waiting, and the run can go on."""

import json
import signal
from pathlib import Path

import pytest

from jbels.cli import stopping
from jbels.engine.backends.single import SingleState
from tests.streams import steady
from tests.tables import as_csv

N_ROWS, FLOOD = 30_000, 25_000
XS, YS = steady(N_ROWS, n_features=2, seed=2)
RUN = ["run", "s.csv", "--model=aoselm", "--set=n_hidden=12", "--set=detect_drift=false", "--json"]
RUN += ["--set=chunk_size=16", "--time=t", "--label-time=known"]
SAVING = ["--checkpoint=m.npz", "--predictions=p.csv", "--checkpoint-every=0"]


@pytest.fixture(autouse=True)
def flood_of_labels(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    rows = [[i, max(i + 1, FLOOD), *XS[i].round(3), YS[i]] for i in range(N_ROWS)]
    file(as_csv("t,known,a,b,label", rows), "s.csv")


def stopped_run(command, monkeypatch, when):
    """Send a signal in the first block that `when` picks. Count the rows learned from then on."""
    run, learned = SingleState.run, []

    def signalling(self, work, final):
        plan, span = work[0]
        chunks = plan.steps(span)[0].chunks
        if is_first := not learned and when(chunks):
            signal.raise_signal(signal.SIGTERM)
        if learned or is_first:
            learned.append(int(chunks.mask.sum()))
        return run(self, work, final)

    with monkeypatch.context() as patch:
        patch.setattr(SingleState, "run", signalling)
        status, output, errors = command(*RUN, *SAVING)
    assert status == 128 + signal.SIGTERM and "--resume" in errors
    assert command(*RUN, *SAVING, "--resume")[0] == command(*RUN, "--predictions=q.csv")[0] == 0
    assert Path("p.csv").read_bytes() == Path("q.csv").read_bytes()
    return output, sum(learned)


def test_labels_that_are_not_due_stay_unlearned(command, monkeypatch):
    calls = iter(range(10**6))
    output, n_learned = stopped_run(command, monkeypatch, lambda _: next(calls) == 3)
    assert 0 < json.loads(output)["rows"] < FLOOD and n_learned == 0


def test_a_flood_of_labels_is_left_to_the_resumed_run(command, monkeypatch):
    monkeypatch.setattr(stopping, "PATIENCE_SECONDS", 0)
    output, n_learned = stopped_run(command, monkeypatch, lambda chunks: chunks.mask.any())
    assert output == "" and n_learned < FLOOD / 4


@pytest.mark.parametrize(("seconds", "rows"), [(0.9, 4096), (3, 1024), (1000, 256)])
def test_slow_batches_get_shorter(seconds, rows):
    assert stopping.patient_batch_rows(4096, seconds) == rows
