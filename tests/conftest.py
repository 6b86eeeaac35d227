import os
import tempfile

import jax
import pytest
from hypothesis import settings

from jbels.cli.main import main

# Users may run JAX strictly, so the library must not rely on silent broadcasts or casts.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # The command line turns the compilation cache on; keep it out of the user's home.
    folder = tempfile.TemporaryDirectory(prefix="jbels-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def file(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="stream.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def command(capsys):
    """Run the command line, and return its status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run
