"""`jbels generate`: write a generated stream for other programs, with its true drifts."""

import json
import sys
from pathlib import Path

import numpy as np

from jbels.core.checks import check_choice
from jbels.data import named
from jbels.storage.archive import replacing


def generate_command(name: str, path: Path, seed: int, n_rows: int | None) -> None:
    check_choice("a generated stream", name, named.GENERATED)
    if path.suffix not in (".csv", ".arff") and path != Path("-"):
        raise ValueError(f"the file's name must end in .csv or .arff, not {path}")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is")
    xs, ys = map(np.asarray, named.generate(name, seed, n_rows))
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
