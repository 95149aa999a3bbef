PYTHON ?= python3
VENV ?= .venv
SUITE ?= lda
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow lint bench

demo: $(VENV)/installed
	$(BIN)/ppl-models demo

test: $(VENV)/installed
	$(BIN)/pytest

test-slow: $(VENV)/installed
	$(BIN)/pytest -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench DATA=path/to/data SUITE=lda ARGS="sweep --corpus ap"
bench: $(VENV)/installed
	$(INSTALL) --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks.$(SUITE) --data $(DATA) $(ARGS)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[examples,dev]"
	touch $@
