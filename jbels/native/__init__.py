"""The compiled kernel, in the best build for this processor. Its source is `kernel/` in a clone.

`JBELS_KERNEL=0` turns it off, and `JBELS_KERNEL=baseline` does without AVX2.
"""

import importlib
import importlib.util
import os
from types import ModuleType

from jbels.core.checks import check_choice

NOT_BUILT = (
    "this jbels was installed without its native kernel, so KalmanBELS is many times slower, and "
    "compiles first; install a C++20 compiler (GCC 11 or Clang 16), and then jbels again"
)


def is_built() -> bool:
    return _has("baseline")


def is_turned_off() -> bool:
    return _setting() == "0"


def library() -> ModuleType | None:
    """Return the kernel's module, or `None` if it was not built or is turned off."""
    if is_turned_off() or not is_built():
        return None
    baseline = importlib.import_module(f"{__name__}._baseline")
    if _setting() != "baseline" and baseline.has_avx2() and _has("avx2"):
        return importlib.import_module(f"{__name__}._avx2")
    return baseline


def describe() -> str:
    if module := library():
        return f"native, {module.__name__.rpartition('._')[2]}"
    return "turned off by JBELS_KERNEL=0" if is_built() else f"missing: {NOT_BUILT}"


def n_threads() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _setting() -> str:
    setting = os.environ.get("JBELS_KERNEL") or "1"
    check_choice("JBELS_KERNEL", setting, ("0", "1", "baseline"))
    return setting


def _has(instruction_set: str) -> bool:
    return importlib.util.find_spec(f"{__name__}._{instruction_set}") is not None
