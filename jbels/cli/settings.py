"""From options to the library's objects, and the process-wide settings that the command owns."""

import contextlib
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import jax

from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.named import cache_folder
from jbels.data.reading import Stream, read

# A command's options, under the names of its parameters in `main`.
Given = dict[str, Any]
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_fields(kind: type, settings: list[str]) -> dict[str, Any]:
    """Return the config fields named by `settings`, each with the type of its default."""
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    fields = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes FIELD=VALUE, not {setting!r}")
        if name not in defaults:
            known = ", ".join(defaults)
            raise ValueError(f"{kind.__name__} has no field {name!r}; its fields are {known}")
        wanted: type = type(defaults[name])
        try:
            fields[name] = BOOLEANS[text.lower()] if wanted is bool else wanted(text)
        except (KeyError, ValueError):
            noun = {bool: "true or false", int: "a whole number", float: "a number"}[wanted]
            raise ValueError(f"{name} must be {noun}, not {text!r}") from None
    return fields


def stream_of(given: Given) -> Stream:
    options = {name: given[name] for name in ("format", "header", "delimiter", "encoding")}
    return read(given["source"], seed=given.get("seed") or 0, **options)


def limits_of(given: Given) -> Limits:
    return Limits(**_picked(given, Limits))


def roles_of(given: Given) -> Roles:
    return Roles(**_picked(given, Roles))


def _picked(given: Given, kind: type) -> Given:
    names = [field.name for field in dataclasses.fields(kind)]
    return {name: given[name] for name in names if given.get(name) is not None}


def use_every_core() -> None:
    """Make each core a device, unless the user has chosen their number or JAX has started."""
    if (
        "device_count" not in os.environ.get("XLA_FLAGS", "")
        and "JAX_NUM_CPU_DEVICES" not in os.environ
    ):
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores)


def keep_compiled_programs() -> None:
    """Turn JAX's compilation cache on, unless there is nowhere to write it."""
    folder = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR") or cache_folder() / "compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
