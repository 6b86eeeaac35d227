PYTHON ?= python3
# The newest JAX needs a newer Python than jbels does.
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
PYTEST := pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-moa test-oldest test-newest test-versions fuzz benchmark benchmark-gpu

demo: .venv/installed
	$(BIN)/jbels run sea

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/$(PYTEST)

# It needs Chromium on the PATH, or named in CHROMIUM.
test-slow: .venv/installed-test-slow
	$(BIN)/$(PYTEST) -m slow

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

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
