PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --quiet -rsfE
BENCHMARKS ?= $(filter-out soak,$(basename $(notdir $(shell grep -l __main__ benchmarks/*.py))))

unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all compile lint lint-js simulate bench pin clean

demo: .venv/installed
	$(BIN)/dense demo

test: .venv/installed-test
	$(MAKE) --no-print-directory --jobs 2 lint compile
	$(PYTEST) -m "not thorough"

test-all: lint compile
	DENSE_SEEDS=30 $(PYTEST)

# Otherwise each process of the tests would compile the same kernels at the same time.
compile: .venv/installed-test
	$(BIN)/python -c "from dense.node.warm_up import warm_up; warm_up()"

lint: .venv/installed-test lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages' scripts. Only these checks need Node.js, and CI never skips them.
ifeq ($(CI)$(shell command -v npm),)
lint-js:
	@echo "SKIPPED: the JavaScript checks need Node.js 18 or newer, with npm. On Debian: apt-get install npm"
else
lint-js: node_modules/.package-lock.json
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/tsc
endif

simulate: .venv/installed-test
	DENSE_SEEDS=1000 $(BIN)/pytest --numprocesses auto --quiet tests/node/test_faults.py tests/node/test_erasing.py

bench: .venv/installed-bench
	set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name; done

# Rewrites constraints.txt after a change of dependencies. Needs uv.
pin:
	uv pip compile pyproject.toml --extra bench --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt

clean:
	find dense overlay components -name __pycache__ -prune -exec rm -r {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "DENSE needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'pip>=25'

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@ .venv/installed

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
