PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The wheels of nvcc and CMake are installed only where these are not on PATH.
COMMA := ,
EXTRAS := dev$(if $(shell command -v nvcc),,$(COMMA)nvcc)$(if $(shell command -v cmake),,$(COMMA)cmake)

.PHONY: setup docs demo test test-full fuzz lint bench gpu-check

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q trace collector analyzer tui cli  # As pip does for a wheel; it shortens every start.
	touch $@

demo: setup
	$(BIN)/racetrace demo

test: setup
	$(BIN)/pytest -q -n auto

# Adds the tests that build CUTLASS kernels, of whose wheel only the headers are needed, and those that need PyTorch,
# cuda-python or JAX. To spare yourself PyTorch's CUDA build, install its CPU build in the environment first.
test-full: setup $(VENV)/jax/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps -c constraints.txt nvidia-cutlass
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt torch==2.13.0 \
		cuda-python==13.5.1 cuda-core==1.3.1 nvidia-cuda-nvrtc==13.0.88 ninja
	$(BIN)/pytest -q -n auto -m "slow or not slow"

# JAX needs Python 3.12, so it gets an environment of its own.
JAX_PYTHON ?= $(shell for python in $(PYTHON) python3.14 python3.13 python3.12 ~/.pyenv/versions/*/bin/python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$python && break; done)

$(VENV)/jax/installed:
	$(or $(JAX_PYTHON),$(error JAX needs Python 3.12 or newer. Name one with JAX_PYTHON=)) -m venv $(VENV)/jax
	$(VENV)/jax/bin/pip install --quiet --disable-pip-version-check jax==0.12.1 absl-py
	touch $@

FUZZ_SECONDS ?= 300

fuzz: setup
	PYTHONPATH=tests $(BIN)/python -m fuzzing.runner ptx nvcc traces --seconds $(FUZZ_SECONDS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m racetrace_collector.supported > docs/supported.md

bench: setup
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps -c constraints.txt nvidia-cutlass
	$(BIN)/python benchmarks/bench.py
	$(BIN)/python benchmarks/first_screen.py

# Needs a GPU, and NVBIT_HOME for the nvbit backend.
gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py
