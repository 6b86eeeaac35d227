"""What has been released stays. Run this module to add new names to the list."""

import ast
import dataclasses
import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import typer

from jbels.cli.main import app
from jbels.core.parts import Part

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = [
    "jbels",
    *(f"jbels.{n}" for n in ["data", "aoselm", "plot", "river", "sklearn", "extend", "layers"]),
    "jbels.bels",
    "jbels.drift",
]
# From the bottom up. A folder may import those before it.
ORDER = [
    "core",
    "native",
    "layers",
    "learners",
    "data",
    "features",
    "answers",
    "parallel",
    "engine",
    "evaluation",
    "live",
    "drift",
    "storage",
    "serve",
    "studies",
    "cli",
]


def arguments(name, function):
    yield name
    for place, (key, given) in enumerate(inspect.signature(function).parameters.items()):
        where = "keyword" if given.kind >= given.KEYWORD_ONLY else f"place {place}"
        default = "" if given.default is given.empty else f"={given.default!r}"
        default = "=" if given.default is dataclasses.MISSING else default
        yield f"{name}({key}{default}), {where}"


def members(name, kind):
    is_config = hasattr(kind, "chunk_size") or (
        issubclass(kind, Part) and dataclasses.is_dataclass(kind)
    )
    if is_config or kind.__name__ in ("Classifier", "Regressor", "Chunk", "Shape", "Signal"):
        yield from arguments(name, kind)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    own = {
        k: v for base in kind.__mro__ if "jbels" in base.__module__ for k, v in vars(base).items()
    }
    for key in {*own, *(field.name for field in fields)}:
        if not key.startswith(("_", "enforce")) and not key.endswith("_request"):
            value = getattr(kind, key, None)
            yield from (
                arguments(f"{name}.{key}", value)
                if inspect.isfunction(value)
                else [f"{name}.{key}"]
            )


def public_modules():
    """CapyMOA needs Java, so its base classes have stand-ins here."""
    modules = [*map(importlib.import_module, MODULES)]
    base = SimpleNamespace(Classifier=type("Base", (), {}), Regressor=type("Base", (), {}))
    spec = importlib.util.find_spec("jbels.capymoa")
    with mock.patch("jbels.core.extras.require", return_value=base):
        spec.loader.exec_module(capymoa := importlib.util.module_from_spec(spec))
    return [*modules, capymoa]


def surface():
    for module in public_modules():
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            yield name
            if callable(value):
                yield from (members if inspect.isclass(value) else arguments)(name, value)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (
            f"jbels {name} {flag}" for p in command.params for flag in p.opts + p.secondary_opts
        )


def test_names_and_signatures_are_those_pinned():
    assert set(surface()) == set(PINNED.read_text().splitlines())


def test_the_api_page_lists_every_name():
    page = (ROOT / "docs" / "api.md").read_text()
    names = {name for module in MODULES for name in importlib.import_module(module).__all__}
    assert [n for n in names if f"`{n}" not in page and f"`jbels.{n}`" not in page] == []


def test_each_public_function_and_config_has_an_example():
    values = {f"{m.__name__}.{key}": getattr(m, key) for m in public_modules() for key in m.__all__}
    # These are only ever returned, or raised.
    results = "Output", "Report", "Sweep", "Comparison", "Ranking", "Rows", "Shape", "Warning"
    results += "Ballots", "Review", "Signal", "Score", "Inputs", "Targets", "HeadPredictions"
    wanted = [k for k, value in values.items() if callable(value) and not k.endswith(results)]
    assert [name for name in wanted if ">>>" not in values[name].__doc__] == []


def test_imports_run_one_way():
    for place, folder in enumerate(ORDER):
        allowed = {"core", "data"} if folder == "data" else set(ORDER[: place + 1])
        for path in (ROOT / "jbels" / folder).rglob("*.py"):
            imports = [
                n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
            ]
            used = {n.module.split(".")[1] for n in imports if n.module.startswith("jbels.")}
            assert used <= allowed, path


def test_no_extra_is_imported_and_help_needs_no_jax():
    code = (
        "import sys, jbels.cli.main; assert 'jax' not in sys.modules; from jbels import *; "
        "print(*{'matplotlib', 'river', 'sklearn', 'capymoa', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


if __name__ == "__main__":
    released = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*released, *surface()})) + "\n")
