"""The commands for named streams: `jbels generate` and `jbels datasets`."""

import json
import sys
from pathlib import Path

import numpy as np

from jbels.cli import stream_options
from jbels.cli.settings import BOOLEANS
from jbels.cli.terminal import print_lines
from jbels.core.checks import check_choice
from jbels.data import named
from jbels.storage.archive import replacing

NOUNS = {bool: "true or false", int: "a whole number", float: "a number", tuple: "such as 0,1,0"}


def generate_command(given: stream_options.Generate) -> None:
    name, path, seed = given.name, given.file, given.seed
    check_choice("a generated stream", name, named.GENERATED)
    if path.suffix not in (".csv", ".arff") and path != Path("-"):
        raise ValueError(f"the file's name must end in .csv or .arff, not {path}")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is")
    options = _options(given)
    xs, ys = map(np.asarray, named.generate(name, seed, **options))
    facts = {"stream": name, "seed": seed, "rows": options.pop("n_rows")}
    facts |= {"drifts": named.drifts(name, len(ys), options["concepts"]).tolist(), **options}
    names, is_quantity = [f"x{i}" for i in range(xs.shape[1])], ys.dtype.kind == "f"
    target = "target" if is_quantity else "class"
    header = [",".join([*names, target])]
    if path.suffix == ".arff":
        kind = "numeric" if is_quantity else f"{{{','.join(map(str, range(ys.max() + 1)))}}}"
        header = [f"% {json.dumps(facts)}", f"@relation {name}"]
        header += [f"@attribute {column} numeric" for column in names]
        header += [f"@attribute {target} {kind}", "@data"]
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


def _options(given: stream_options.Generate) -> dict:
    """Return every argument of the generator after its key."""
    defaults = named.options_of(given.name)
    flags = {"n_rows": given.rows, "width": given.width, "noise": given.noise}
    options = defaults | {name: value for name, value in flags.items() if value is not None}
    concepts = [] if given.concepts is None else [f"concepts={given.concepts}"]
    for setting in [*concepts, *(given.settings or [])]:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes OPTION=VALUE, not {setting!r}")
        check_choice(f"an option of {given.name}", name, defaults)
        options[name] = _value(name, text, float if name == "width" else type(defaults[name]))
    return options


def _value(name: str, text: str, wanted: type) -> object:
    try:
        if wanted is tuple:
            return tuple(map(int, text.split(",")))
        return BOOLEANS[text.lower()] if wanted is bool else wanted(text)
    except (KeyError, ValueError):
        raise ValueError(f"{name} must be {NOUNS[wanted]}, not {text!r}") from None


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
