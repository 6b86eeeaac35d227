import gc
import os
import sys
import tempfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from unittest import mock

import jax
import pytest
from hypothesis import settings
from jax.extend.backend import get_backend

from tests import shapes
from tests.streams import on_jax_path

# Tracing makes many objects that last, and searching them for cycles took a tenth of the time.
gc.set_threshold(100_000, 10, 50)

# Every call in these packages is checked against its shape annotations.
with shapes.checked("jbels.core", "jbels.layers", "jbels.learners"):
    from jbels.cli.main import main
    from jbels.learners import registry
    from tests.configs import small_forests

# The tests spend their time compiling programs that then run briefly, so XLA optimises less here.
# XLA stops at a flag that it does not know, and the newest releases lack some.
FLAGS = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    FLAGS += ["--xla_cpu_use_fusion_emitters=false", "--xla_llvm_disable_expensive_passes=true"]
    FLAGS += ["--xla_cpu_parallel_codegen_split_count=1"]
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ |= {"MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}

# Users may run JAX strictly, so the library must not rely on silent broadcasts or casts.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# A program need not record the Python stack of each of its operations.
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

MAX_PROGRAMS = 1500


def pytest_addoption(parser):
    parser.addoption("--kernel-from", type=Path, help="a folder with another build of the kernel")


def pytest_configure(config):
    for path in folder.glob("_*.so") if (folder := config.getoption("--kernel-from")) else ():
        name = f"jbels.native.{path.name.partition('.')[0]}"
        sys.modules[name] = module_from_spec(spec := spec_from_file_location(name, path))
        spec.loader.exec_module(sys.modules[name])
    # One compilation cache for all workers and subprocesses, outside the user's home.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="jbels-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = folder.name
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder.name)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


@pytest.fixture(autouse=True, scope="module")
def few_programs():
    """Each compiled program maps memory, and Linux allows a process only so many mappings."""
    yield
    if len(get_backend().live_executables()) > MAX_PROGRAMS:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def examples_leave_nothing_behind(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("own_learners")
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def jax_path():
    with on_jax_path():
        yield


@pytest.fixture
def small_trees():
    with small_forests():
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


@pytest.fixture
def own_learners():
    """Forget the learners that a test registers."""
    with mock.patch.dict(registry.LEARNERS), mock.patch.dict(registry.NAMES):
        yield
