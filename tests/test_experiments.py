"""The experiments run in their quick mode, and the manual's tables are those of the results."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from experiments import manual, pictures, reproduce
from experiments.held_out import frame
from experiments.ledger import Ledger
from experiments.streams import LENGTHS
from tests.streams import drifting


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """Run the command on made-up files that bear the public streams' names."""
    folder = tmp_path_factory.mktemp("experiments")
    xs, ys = drifting(200)
    for name in "electricity", "weather":
        pd.DataFrame(xs).add_prefix("x").assign(y=ys).to_csv(folder / f"{name}.csv.gz", index=False)

    def run(*arguments):
        options = ["--quick", "--data", folder, "--results", folder]
        reproduce.main([*map(str, [*arguments, *options])])
        return folder

    return run


@pytest.fixture(autouse=True)
def leave_the_cache_alone(monkeypatch):
    monkeypatch.setattr("experiments.common.keep_compiled_programs", lambda: None)


@pytest.mark.slow
def test_every_experiment_runs_and_then_resumes(quick, capsys, monkeypatch):
    elsewhere = "held-out", "overall", "searches-held-out"
    names = [name for name in reproduce.EXPERIMENTS if name not in elsewhere]
    folder = quick(*names, "--stream=electricity")
    first = capsys.readouterr().out
    assert first.count("| electricity") >= 8
    assert {path.stem for path in folder.glob("*.png")} == {
        name for name in names if reproduce.EXPERIMENTS[name].picture
    }
    accuracy = Ledger(folder, "accuracy").frame().query("delay == 1").set_index("learner").accuracy
    assert accuracy["KalmanBELS"] > accuracy["No-change"] > 0

    monkeypatch.setattr(Ledger, "add", None)
    quick(*names, "--stream=electricity")
    assert capsys.readouterr().out == first


def test_a_table_without_the_chosen_stream_says_so(quick, capsys):
    with pytest.raises(SystemExit):
        quick("table-4", "--stream=weather")
    assert "none of the chosen streams" in capsys.readouterr().err


def test_held_out_streams_are_seeded():
    first, again, other = (frame("sine", seed) for seed in (0, 0, 1))
    assert len(first) == LENGTHS["sine"]
    assert first.equals(again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("page", sorted(manual.DOCS.glob("*.md")), ids=lambda page: page.name)
def test_the_manual_has_the_stored_results(page):
    text = page.read_text("utf-8")
    assert manual.current(text) == text, "run `python -m experiments.manual`"


def test_the_readmes_picture_compares_only_what_both_have_run():
    leads = [a.points for peers in pictures.leads(manual.BENCH).values() for a in peers.values()]
    assert [own.count() for own in leads] == [5, 5, 2, 15, 19, 19, 6, 6]
    figure = pictures.beside_peers(manual.BENCH)
    dots = [sorted(own.get_offsets()[:, 0]) for own in figure.axes[0].collections]
    plt.close(figure)
    assert dots == [sorted(own) for own in leads]
