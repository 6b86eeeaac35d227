"""BELS's processor time beside that of another copy of jbels, with the two taking turns.

Unpack an earlier release with `git archive COMMIT jbels | tar -x -C FOLDER`, and give that folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from experiments.common import keep_to_one_core, parser, print_table

# Enhancement nodes, chunk size and rows.
CASES = [(1, 2, 6000), (1, 50, 40_000), (50, 10, 3000), (50, 50, 6000)]
# Runs in both copies, so it uses nothing that the first release lacks.
WORKER = """
import json, sys, time, jax, jbels
xs, ys = jbels.data.sea(jax.random.key(0), 40_000)
for line in sys.stdin:
    nodes, size, rows = json.loads(line)
    state = jbels.init(jbels.BELS(n_enhancement=nodes, chunk_size=size), jax.random.key(0), 3, 2)
    chunks = jax.block_until_ready(jbels.chunked(xs[:rows], ys[:rows], size))
    started = time.process_time()
    jax.block_until_ready(jbels.scan(state, chunks))
    print(time.process_time() - started, flush=True)
"""


def worker(folder: Path) -> subprocess.Popen:
    pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(folder.resolve())}
    return subprocess.Popen([sys.executable, "-c", WORKER], cwd=folder, env=environment, **pipes)


def seconds(process: subprocess.Popen, case: tuple[int, int, int]) -> float:
    assert process.stdin and process.stdout
    print(json.dumps(case), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def row(both: list[subprocess.Popen], case: tuple[int, int, int], rounds: int) -> list[float]:
    """The least time counts, which leaves out the round that compiles."""
    times = [[seconds(process, case) for process in both] for _ in range(rounds + 1)]
    ours, other = (1e6 * min(own) / case[2] for own in zip(*times, strict=True))
    return [*case[:2], ours, other, ours / other]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("other", type=Path, help="a folder that holds the other jbels")
    options.add_argument("--rounds", type=int, default=15)
    given = options.parse_args()
    keep_to_one_core()
    with worker(Path(__file__).parents[1]) as ours, worker(given.other) as other:
        header = ["Enhancement nodes", "Chunk", "µs a row", "The other's", "Ratio"]
        print_table(header, (row([ours, other], case, given.rounds) for case in CASES))
