"""Reproduce a table or a figure of the BELS paper, or a comparison with peers.

Runs are kept in --results, so a command that was stopped goes on where it was.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from experiments import grids, pictures, sensitivity, tables
from experiments.common import keep_to_one_core, parser
from experiments.entrants import PEERS
from experiments.runs import Bench
from experiments.streams import LENGTHS


class Experiment(NamedTuple):
    """What to run, and then the tables by name, or the picture, to make of it."""

    steps: Sequence[Callable[[Bench], None]]
    tables: dict[str, Callable[[Bench], str]] | None = None
    picture: Callable[[Bench], Figure] | None = None


RANKED = [grids.BESIDE_SPEED.measure, grids.SPEED.measure]
EXPERIMENTS = {
    "table-4": Experiment(
        [grids.ABLATION.measure, grids.ABLATION_SPEED.measure],
        {"ablation": tables.ablation, "ablation-time": tables.ablation_time},
    ),
    "table-5": Experiment([grids.WHOLE.measure], {"reproduction": tables.reproduction}),
    "searches": Experiment([grids.SEARCHES.measure], {"searches": tables.searches}),
    "searches-held-out": Experiment(
        [grids.SEARCHES_HELD_OUT.measure], {"searches-held-out": tables.searches_held_out}
    ),
    "table-6": Experiment([grids.SPEED.measure], {"run-time": tables.run_time}),
    "table-7": Experiment(
        [sensitivity.measure],
        {name: tables.sensitivity_to(name) for name in ("chunk_size", "max_heads", "max_pool")},
    ),
    "figure-2": Experiment([grids.CURVES.measure], picture=pictures.curves),
    "figure-3": Experiment(RANKED, picture=pictures.rank_bars),
    "figure-4": Experiment(RANKED, picture=pictures.critical_differences),
    "peers": Experiment([grids.FIRST.measure], {"peers": tables.contest(grids.FIRST)}),
    "held-out": Experiment([grids.HELD_OUT.measure], {"held-out": tables.contest(grids.HELD_OUT)}),
    "overall": Experiment([grids.LONG.measure, grids.LATE.measure], {"overall": tables.overall}),
    "peers-whole": Experiment([grids.LONG.measure], {"peers-whole": tables.contest(grids.LONG)}),
    "peers-late": Experiment([grids.LATE.measure], {"peers-late": tables.contest(grids.LATE)}),
    "accuracy-speed": Experiment(RANKED, picture=pictures.accuracy_and_speed),
}


def draw(name: str, bench: Bench, folder: Path) -> Path:
    picture, path = EXPERIMENTS[name].picture, folder / f"{name}.png"
    assert picture is not None
    figure = picture(bench)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    plt.close(figure)
    return path


def run(name: str, bench: Bench) -> str:
    """Make the runs that the ledgers lack, and return the tables or the picture's path."""
    experiment = EXPERIMENTS[name]
    for step in experiment.steps:
        step(bench)
    if experiment.tables:
        return "\n\n".join(table(bench) for table in experiment.tables.values())
    return str(draw(name, bench, bench.results))


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("experiment", nargs="+", choices=EXPERIMENTS)
    options.add_argument("--results", type=Path, help="default: results, or results/quick")
    options.add_argument("--seeds", type=int, help="default: 3")
    options.add_argument("--stream", action="append", choices=LENGTHS, metavar="NAME")
    options.add_argument("--peer", action="append", choices=PEERS, help="default: all")
    options.add_argument("--quick", action="store_true", help="200 rows, a tiny BELS and no MOA")
    given = options.parse_args(arguments)
    bench = Bench(
        data=given.data,
        results=given.results or Path("results/quick" if given.quick else "results"),
        seeds=given.seeds or (1 if given.quick else 3),
        streams=tuple(given.stream or ()),
        peers=tuple(given.peer or (["River ARF"] if given.quick else PEERS)),
        quick=given.quick,
    )
    for name in given.experiment:
        try:
            print(run(name, bench), end="\n\n")
        except LookupError as error:
            options.error(f"{name}: {error}")


if __name__ == "__main__":
    keep_to_one_core()
    main()
