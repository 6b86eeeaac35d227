PYTHON ?= python3
# The newest JAX needs a newer Python than jbels does.
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
PYTEST := pytest -q -n auto --maxprocesses 4 --dist loadfile
# The tests start many processes, which would each compile the same source again.
unexport PYTHONDONTWRITEBYTECODE
# Most of what is installed is never imported.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile

KERNEL := $(shell find kernel -name '*.h' -o -name '*.cc')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(KERNEL)

.PHONY: demo lint test test-quick test-all test-slow test-kernel test-moa test-oldest test-newest test-versions fuzz benchmark benchmark-gpu

demo: .venv/installed
	$(BIN)/jbels run sea

test: .venv/installed-test
	$(MAKE) --no-print-directory -j 2 lint test-quick

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# XLA's compiler spends a fifth of its time in malloc, unless that keeps more small blocks at hand.
test-quick test-slow test-all: export GLIBC_TUNABLES = glibc.malloc.tcache_count=1024

test-quick: .venv/installed-test
	$(BIN)/$(PYTEST)

# It needs Chromium on the PATH, or named in CHROMIUM.
test-slow: .venv/installed-test
	$(BIN)/$(PYTEST) -m slow

# In one run, the two suites share their fixtures and their traced programs.
test-all: .venv/installed-test
	$(BIN)/$(PYTEST) -m "not moa"

# The C++ is checked, built with warnings as errors, and tested under AddressSanitizer and UBSan.
# Python itself is not instrumented, so the sanitizer's library must be loaded first. It needs GCC.
test-kernel: .venv/installed-test .venv/installed-kernel-tools
	$(BIN)/clang-format --dry-run --Werror $(KERNEL)
	PATH="$(CURDIR)/$(BIN):$$PATH" CXX=g++ cmake -S . -B build/sanitized -G Ninja --log-level=WARNING \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DCMAKE_CXX_FLAGS="-O1 -g1" \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DJBELS_STRICT=ON -DJBELS_SANITIZE=ON
	$(BIN)/cmake --build build/sanitized
	printf '%s\n' $(filter %.cc,$(KERNEL)) | xargs -P 2 -n 1 $(BIN)/clang-tidy --quiet -p build/sanitized
	$(SANITIZED) JBELS_KERNEL=1 $(SANITIZED_TESTS)
	$(SANITIZED) JBELS_KERNEL=baseline $(SANITIZED_TESTS) -k "not custom_call"

SANITIZED = ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)"
SANITIZED_TESTS = $(BIN)/pytest -q --capture=sys --kernel-from build/sanitized \
	tests/kernel/test_damage.py tests/kernel/test_invariance.py

test-moa: .venv/installed-test .venv/installed-capymoa
	$(BIN)/pytest -q -m moa tests/adapters

test-versions: test-oldest test-newest

# Each lower bound in pyproject.toml is installed exactly.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '[a-z-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/bounds.txt
	.venv-oldest/bin/python -m pip install --quiet -c .venv-oldest/bounds.txt -e ".[test]"
	.venv-oldest/bin/$(PYTEST)

test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager -e ".[test]"
	.venv-newest/bin/$(PYTEST)

FUZZ_SECONDS ?= 600
fuzz: .venv/installed-test
	$(BIN)/python -m experiments.robustness fuzz --seconds $(FUZZ_SECONDS)

benchmark: .venv/installed-benchmark
	$(BIN)/python -m experiments.peer_speed
	$(BIN)/python -m experiments.kernels
	$(BIN)/python -m experiments.benchmark

# JAX's build for GPUs is several GB, so it has an environment of its own.
JAX_EXTRA ?= cuda12
benchmark-gpu: .venv-gpu/installed-$(JAX_EXTRA)
	.venv-gpu/bin/python -m experiments.gpu $(OPTIONS)

.venv-gpu/installed-%: pyproject.toml
	$(PYTHON) -m venv --clear .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet -e ".[lightgbm,river]" "jax[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/installed-kernel-tools: | $(BIN)/python
	$(INSTALL) clang-format==23.1.8 clang-tidy==23.1.7 cmake nanobind ninja
	touch $@

.venv/installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) -e ".[$*]"
	touch $@
