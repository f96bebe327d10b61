PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SANDBOX_DIR ?= .sandbox
IMAGE ?= joulie-py

# The tests start hundreds of processes, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test test-unit lint format generate docs bench faults faults-virtual e2e sandbox sandbox-down image dist lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' Makefile

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes --no-deps -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

setup: $(INSTALLED) ## Install the Python packages and the control-plane binaries
	$(BIN)/joulie sandbox install

demo: $(INSTALLED) ## Compare the leading policies on a simulated cluster, on one seed, and write a report
	$(BIN)/joulie replay production --seeds 1 --out out/demo \
		--policies static_partition,prefer-sleep,adaptive-everywhere,adaptive

# These tests wait for half of their time, so it takes five workers to keep two cores busy.
# tests/conftest.py sets the order of the files.
test: setup ## Run all tests, on a real local control plane
	$(BIN)/pytest --numprocesses 5 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# With no programs to find, a test that forgot the `binaries` fixture fails and downloads nothing.
test-unit: $(INSTALLED) ## Run the quick tests, which need no control plane
	JOULIE_SANDBOX_BIN=/nonexistent $(BIN)/pytest -m 'not control_plane and not slow' \
		--numprocesses 2 --dist worksteal $(PYTEST_ARGS)

lint: $(INSTALLED) ## Check style, types and import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED) ## Format the code and apply safe fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(INSTALLED) ## Rewrite the CRDs, the chart's policies and the reference pages from the code
	$(BIN)/python -m tools.generate

docs: $(INSTALLED) ## Build the manual in out/site, and fail on a broken link
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# make passes a SIGTERM only to its own children, so no shell may stand between it and Python.
BENCH ?= $(basename $(notdir $(wildcard benchmarks/bench_*.py)))
bench: setup ## Measure speed and memory against the targets (BENCH=bench_replay runs one)
	@exec $(MAKE) --no-print-directory --keep-going --jobs 1 $(addprefix run-,$(BENCH))

run-%:
	@exec $(BIN)/python -m benchmarks.$*

SEED ?= 1
FAULTS ?= 200
SOAK_MINUTES ?= 0
VIRTUAL_FAULTS ?= 10000
faults-virtual: $(INSTALLED) ## Check every promise under faults in virtual time (SEED, VIRTUAL_FAULTS)
	exec $(BIN)/python -m tests.faults.virtual --seed $(SEED) --faults $(VIRTUAL_FAULTS)

faults: faults-virtual setup ## Do so in virtual time, and then on a sandbox (SEED, FAULTS, SOAK_MINUTES)
	exec $(BIN)/python -m tests.faults --seed $(SEED) --faults $(FAULTS) --soak $(SOAK_MINUTES)

e2e: setup ## Build the images, and install the charts on a real kubelet in a virtual machine
	exec $(BIN)/python -m tests.e2e $(E2E_ARGS)

sandbox: setup ## Start a local cluster with simulated nodes and every service
	$(BIN)/joulie sandbox up --dir $(SANDBOX_DIR)

sandbox-down: $(INSTALLED) ## Stop it
	$(BIN)/joulie sandbox down --dir $(SANDBOX_DIR)

image: ## Build IMAGE and IMAGE-node, with the tag that the charts expect (BUILDER, IMAGE_BUILD_ARGS)
	exec tools/build-image.sh $(IMAGE) $(IMAGE_BUILD_ARGS)

dist: $(INSTALLED) ## Put the wheel, and the charts with IMAGE as their default, in dist/
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	HELM="$$($(BIN)/joulie sandbox install)/helm" tools/package-charts.sh $(IMAGE) dist

EXPORT := $(BIN)/uv export --quiet --no-emit-project --no-header --no-annotate
lock: ## Pin the dependencies again after editing pyproject.toml
	$(EXPORT) --all-extras --output-file requirements.lock
	$(EXPORT) --only-group node --output-file requirements-node.lock
	$(EXPORT) --only-group build --output-file requirements-build.lock
