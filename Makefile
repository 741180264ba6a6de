PYTHON ?= python3
BIN := .venv/bin
# The tests' processes. They spend part of their time waiting, so there are more than cores. 0 runs the tests in one.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 8))')
DURATIONS := --durations 25
LOCAL := $(BIN)/pytest $(DURATIONS) --ignore guanaco_assets_tests/cluster
CLUSTER := bash guanaco_assets_tests/cluster/run.sh $(DURATIONS)
# The tests start hundreds of processes, and each would compile the same files again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo demo-arena lint services programs images bench constraints
.PHONY: test test-together test-alone test-services test-local test-cluster test-soak test-vllm test-gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Guanaco needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. As with pip, a file that does not compile is no fault.
	-@$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib guanaco_assets
	@touch $@

demo: setup
	$(BIN)/guanaco run examples/demo.yaml

demo-arena: setup
	$(BIN)/python examples/demo_arena.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: test-together
	@$(MAKE) --no-print-directory test-alone

test-together: setup
	$(BIN)/pytest $(DURATIONS) -n $(WORKERS) -m 'not (services or vllm or alone or slow or soak)'

test-alone: setup
	$(BIN)/pytest $(DURATIONS) -m alone $$(grep -rl --include='test_*.py' mark.alone guanaco_assets_tests)

# These need no .venv, so that they can be made beside it.
services: programs images

programs:
	PYTHON=$(PYTHON) bash guanaco_assets_tests/services/install.sh

images: programs
	bash guanaco_assets_tests/cluster/install.sh

test-services: setup services
	@$(MAKE) --no-print-directory --jobs 2 --keep-going --output-sync --old-file images test-local test-cluster

test-local: setup programs
	$(LOCAL) -n $(WORKERS) -m '(services or slow) and not soak'

test-cluster: setup images
	$(CLUSTER) -n $(WORKERS) -m 'services and not soak'

test-soak: setup services
	PYTHON=$(PYTHON) bash guanaco_assets_tests/services/install.sh --soak
	$(CLUSTER) -n $(WORKERS) -m soak
	$(LOCAL) -n $(WORKERS) -m soak

test-vllm: setup
	bash guanaco_assets_tests/vllm/install.sh
	$(BIN)/pytest -m vllm

# Needs a GPU, and vllm or llama-server. MODEL and PROFILES are optional.
test-gpu: setup
	@$(BIN)/python -m guanaco_assets_tests.gpu.lifecycles $(if $(MODEL),--model '$(MODEL)') $(if $(PROFILES),--profiles $(PROFILES))

# For a machine that is otherwise idle. docs/performance.md has the figures, and the other benchmarks.
bench: setup
	bash benchmarks/peers/install.sh
	set -e; for name in conversion deployment replies chat harnesses latency_table scoring; do $(BIN)/python -m benchmarks.$$name; done

# Needs uv.
constraints:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o constraints.txt
