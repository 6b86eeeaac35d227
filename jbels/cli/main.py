"""The entry point. A command's work is imported when it is needed, so that `--help` is quick."""

import atexit
import gc
import inspect
import io
import os
import pkgutil
import sys
import warnings
from typing import Annotated, get_type_hints

import typer

import jbels
from jbels.cli import options, serve_options, stream_options, torn_programs
from jbels.cli.terminal import say

# Each command's options, and the function that takes them and returns the exit status or `None`.
COMMANDS = {
    options.Run: "run:run_command",
    options.Predict: "predictions:predict_command",
    options.Forecast: "forecast:forecast_command",
    serve_options.Serve: "serve:serve_command",
    serve_options.Snapshots: "serve_folder:snapshots_command",
    serve_options.Rollback: "serve_folder:rollback_command",
    serve_options.Export: "serve_export:export_command",
    options.Sweep: "studies:sweep_command",
    options.Compare: "studies:compare_command",
    stream_options.Generate: "streams:generate_command",
    options.Info: "info:info_command",
    stream_options.Datasets: "streams:datasets_command",
}

# Older releases of Typer raise Click's exceptions, and newer ones their own.
USAGE_ERROR: type[Exception] = typer.BadParameter.__bases__[0]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jbels {jbels.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn from data streams that drift."""


def _end_without_reader() -> int:
    """The reader has gone, as `head` does. Return the status that a shell gives for SIGPIPE."""
    # Python would complain again when it exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141


def _add_command(kind: type, function: str) -> None:
    """Typer reads a function's signature, so give it that of the dataclass."""

    def command(**given: object) -> int | None:
        try:
            return pkgutil.resolve_name(f"jbels.cli.{function}")(kind(**given))
        except BrokenPipeError:
            # Typer would make status 1 of it.
            return _end_without_reader()

    # The options for several hosts and for reading a file are the least used, and come last.
    parameters = inspect.signature(kind).parameters.values()
    last = options.Reading.__annotations__ | options.Hosts.__annotations__
    ordered = sorted(parameters, key=lambda parameter: parameter.name in last)
    vars(command)["__signature__"] = inspect.Signature(ordered)
    command.__annotations__ = get_type_hints(kind, include_extras=True)
    app.command(kind.__name__.lower(), help=kind.__doc__)(command)


for _kind, _function in COMMANDS.items():
    _add_command(_kind, _function)


def _show_warning(message: object, *_: object, **__: object) -> None:
    if not torn_programs.removed(str(message)):
        say("warning", message)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one line and status 2."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Importing JAX and tracing make objects that last. Searching them for cycles, as they are
        # made and again at exit, takes most of a second.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("always", torn_programs.WARNING)
            status = app(arguments or ["--help"], prog_name="jbels", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        status = _end_without_reader()
    except (ValueError, OSError, ImportError, USAGE_ERROR) as error:
        say("error", getattr(error, "format_message", error.__str__)())
        status = 2
    sys.exit(status or 0)
