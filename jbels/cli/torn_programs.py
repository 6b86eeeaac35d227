"""Mend JAX's compilation cache, in which a kill or a full disk can leave half an entry.

JAX warns of such an entry and compiles again, but never writes over a file that is there.
"""

import contextlib
import glob
import re
from pathlib import Path

WARNING = r"Error reading persistent compilation cache entry for '(.+?)'"


def removed(warning: str) -> bool:
    """If a warning is of a torn entry, delete that in time for JAX to write it anew.

    The warning names only the function, so the function's other entries go too.
    """
    if not (match := re.match(WARNING, warning)):
        return False
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    with contextlib.suppress(OSError):
        for entry in folder.glob(f"{glob.escape(match[1])}-*"):
            entry.unlink(missing_ok=True)
        return True
    return False
