PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-moa benchmark

demo: .venv/installed
	$(BIN)/jbels run sea

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-moa: .venv/installed-test .venv/installed-capymoa
	$(BIN)/pytest -q -m moa tests/adapters

benchmark: .venv/installed-benchmark
	$(BIN)/python -m experiments.benchmark

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
