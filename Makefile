PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLE ?= examples/knapsack.py

.PHONY: demo monitor test lint

demo: $(VENV)/.installed
	@echo "== python $(EXAMPLE)"
	@$(BIN)/python $(EXAMPLE)
	@echo "== xla-launch run --explain $(EXAMPLE)"
	@$(BIN)/xla-launch run --explain $(EXAMPLE)

monitor: $(VENV)/.installed
	@configs/monitor.sh $(BIN)/xla-launch examples/cooling_service.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal -rsfE

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p xla_launch
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
