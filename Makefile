PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# NVIDIA's compiler wheels are installed only where no nvcc is on PATH.
COMMA := ,
EXTRAS := dev$(if $(shell command -v nvcc),,$(COMMA)nvcc)

.PHONY: setup demo test test-full lint bench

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

bench: setup
	$(BIN)/python benchmarks/throughput.py
