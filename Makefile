PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The wheels of nvcc and CMake are installed only where these are not on PATH.
COMMA := ,
EXTRAS := dev$(if $(shell command -v nvcc),,$(COMMA)nvcc)$(if $(shell command -v cmake),,$(COMMA)cmake)

.PHONY: setup docs demo test test-full lint bench

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@

demo: setup
	$(BIN)/racetrace demo

test: setup
	$(BIN)/pytest -q -n auto

# Adds the tests that build CUTLASS kernels. Only the wheel's headers are needed.
test-full: setup
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps -c constraints.txt nvidia-cutlass
	$(BIN)/pytest -q -n auto -m "slow or not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m racetrace_collector.supported > docs/supported.md

bench: setup
	$(BIN)/python benchmarks/throughput.py
