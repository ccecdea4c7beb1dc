PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test setup format gpu

demo: .venv/.demo-installed
	$(BIN)/streamsel demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

setup: .venv/.all-installed

# Needs only torch, NumPy and pytest in $(PYTHON)'s environment, which may be as old as 3.12.
gpu:
	$(PYTHON) -m pytest --noconftest -m cuda tests/metafs/test_device.py
	$(PYTHON) -m benchmarks.metafs.device

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "streamsel needs Python 3.15 or later. Name one, as in: make demo PYTHON=python3.15")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.demo-installed: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv. The first time, torch is a download of up to 3 GB."
	$(BIN)/python -m pip install --quiet --editable '.[torch]'
	@touch $@

.venv/.all-installed: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv. The first time, torch is a download of up to 3 GB."
	$(BIN)/python -m pip install --quiet --editable '.[torch,dev,bench]'
	@touch $@ .venv/.demo-installed
