"""The commands for named streams: `jbels generate` and `jbels datasets`."""

import json
import sys
from pathlib import Path

import numpy as np

from jbels.cli import stream_options
from jbels.cli.terminal import print_lines
from jbels.core.checks import check_choice
from jbels.data import named
from jbels.storage.archive import replacing


def generate_command(given: stream_options.Generate) -> None:
    name, path, seed = given.name, given.file, given.seed
    check_choice("a generated stream", name, named.GENERATED)
    if path.suffix not in (".csv", ".arff") and path != Path("-"):
        raise ValueError(f"the file's name must end in .csv or .arff, not {path}")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is")
    xs, ys = map(np.asarray, named.generate(name, seed, given.rows))
    facts = {"stream": name, "seed": seed, "rows": len(ys), **named.drifts(name, len(ys))}
    names, classes = [f"x{i}" for i in range(xs.shape[1])], ",".join(map(str, range(ys.max() + 1)))
    header = [",".join([*names, "class"])]
    if path.suffix == ".arff":
        header = [f"% {json.dumps(facts)}", f"@relation {name}"]
        header += [f"@attribute {column} numeric" for column in names]
        header += [f"@attribute class {{{classes}}}", "@data"]
    table, style = np.column_stack([xs, ys]), {"fmt": "%.9g", "delimiter": ",", "comments": ""}
    if path == Path("-"):
        np.savetxt(sys.stdout, table, header=header[0], **style)
        print(json.dumps(facts), file=sys.stderr)
        return
    with replacing(path) as file:
        np.savetxt(file, table, header="\n".join(header), **style)
    with replacing(path.with_name(f"{path.name}.drifts.json")) as file:
        file.write(json.dumps(facts).encode())
    print(json.dumps(facts))


def datasets_command(given: stream_options.Datasets) -> None:
    print("Generated (--seed chooses the rows)\n")
    print_lines([(name, description) for name, (_, description) in named.GENERATED.items()])
    print("\nPublic data sets, with credit to their authors (downloaded on first use)\n")
    print_lines(
        [
            (name, data_set.credit + "  [on this machine]" * bool(named.find(name)))
            for name, data_set in named.DATA_SETS.items()
        ]
    )
