"""Write the manual's tables and pictures from the results in `experiments/results`.

A table stands between the comments `<!-- table: NAME -->` and `<!-- end -->`.
"""

import csv
import re
from pathlib import Path

from experiments.common import STORED, markdown
from experiments.pictures import beside_peers
from experiments.reproduce import EXPERIMENTS, draw
from experiments.runs import Bench

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.S)
# The tables read no stream.
BENCH = Bench(data=Path(), results=STORED)


def table(name: str) -> str:
    for experiment in EXPERIMENTS.values():
        if name in (experiment.tables or {}):
            return (experiment.tables or {})[name](BENCH)
    with (STORED / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return "\n".join(markdown(header, rows))


def current(page: str) -> str:
    return BLOCK.sub(lambda found: f"{found[1]}\n{table(found[2])}\n\n{found[3]}", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(current(path.read_text("utf-8")), "utf-8")
    for name, experiment in EXPERIMENTS.items():
        if experiment.picture:
            draw(name, BENCH, DOCS / "pictures")
    beside_peers(BENCH).savefig(DOCS / "pictures" / "peers.png", dpi=110)
