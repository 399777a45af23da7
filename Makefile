# Python 3.11+ and make are enough, but for the panel, which needs Node 20.19+.
# ARGS goes to pytest, JupyterLab, the soak or the benchmarks.
SHELL := bash
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TESTBED_PACKAGES := slurmctld slurmd slurm-client munge environment-modules iproute2 gcc g++ libc6-dev patchelf
APT_INSTALL := DEBIAN_FRONTEND=noninteractive sh -c 'apt-get update -qq && \
	apt-get install -qqy --no-install-recommends -o DPkg::Lock::Timeout=300 "$$@"' sh
BUNDLE := extension/data/share/jupyter/labextensions/jupyter-pool/package.json
NODE_MODULES := extension/node_modules/.installed
# One more than the cores, since tests often wait. 0 runs them all in pytest's own process.
TEST_PROCESSES ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 4))')
# A file's tests stay together, and files keep conftest.py's order.
PARALLEL = --numprocesses $(TEST_PROCESSES) --dist loadfile --no-loadscope-reorder

# The tests start thousands of Pythons. Where this is set, each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo lab docs test test-slow test-install test-cluster test-slurm test-host test-browser \
	test-laptop trials test-gpu test-cupy test-oldest test-newest cupy-testbed testbed-packages testbed \
	browser-testbed panel soak lint lint-extension bench

help:
	@echo "make demo          run notebooks/quickstart.ipynb and print its results"
	@echo "make lab           open JupyterLab on the example notebooks, with the panel"
	@echo "make docs          build the manual as a site in build/docs, and check its links"
	@echo "make test          run the quick tests"
	@echo "make test-slow     test the notebooks, the manual, upgrades and a short soak"
	@echo "make test-laptop   test pools through ssh, with cuts (root)"
	@echo "make test-oldest   run both of those on the oldest dependencies that are allowed"
	@echo "make test-newest   run a quick part of them on the newest Python (needs micromamba)"
	@echo "make test-install  test the built package in a fresh environment"
	@echo "make test-cupy     test arrays and GPUs on the real CuPy, with no GPU (needs g++)"
	@echo "make test-cluster  test against real schedulers and MPI (as root, on Debian or Ubuntu)"
	@echo "make test-slurm    its half that needs Slurm; test-host, the other half"
	@echo "make trials        run work through several of Slurm's time limits (likewise)"
	@echo "make test-browser  test the panel in Chromium (likewise)"
	@echo "make test-gpu      test and measure on a real GPU, with CuPy installed"
	@echo "make soak          5,000 cells and 100 pools under random faults, then 1,500 through ssh (root)"
	@echo "make lint          check Python's style and types; lint-extension, TypeScript's"
	@echo "make bench         measure beside ipyparallel and Dask, and Monarch and Ray if installed"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[test]'
	@touch $@

$(VENV)/.lab: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[browser]'
	@touch $@

$(VENV)/.docs: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[docs]'
	@touch $@

$(NODE_MODULES): extension/package.json
	@command -v npm >/dev/null || { echo "The panel is built with Node 20.19 or later, and npm." >&2; exit 1; }
	cd extension && npm install --no-legacy-peer-deps
	@touch $@

$(BUNDLE): $(NODE_MODULES) $(wildcard extension/src/* extension/style/*)
	cd extension && npm run build

define PRINT_NOTEBOOK
import sys, textwrap, nbformat
for cell in nbformat.read(sys.argv[1], as_version=4).cells:
    if cell.cell_type == "code":
        print("\n" + textwrap.indent(cell.source, ">>> ", lambda line: True))
        for output in cell.outputs:
            if text := output.get("text") or output.get("data", {}).get("text/plain"):
                print(text.rstrip())
endef

# JUPYTER_PATH puts the venv's python3 kernel ahead of any that the user has installed.
demo: export PRINT_NOTEBOOK := $(PRINT_NOTEBOOK)
demo: $(INSTALLED)
	@mkdir -p build
	JUPYTER_PATH="$(CURDIR)/$(VENV)/share/jupyter" $(BIN)/papermill --kernel python3 \
		--log-level WARNING --cwd notebooks notebooks/quickstart.ipynb "$(CURDIR)/build/quickstart.ipynb"
	@$(BIN)/python -c "$$PRINT_NOTEBOOK" build/quickstart.ipynb

lab: $(VENV)/.lab $(BUNDLE)
	JUPYTER_PATH="$(CURDIR)/extension/data/share/jupyter:$(CURDIR)/$(VENV)/share/jupyter" \
		$(BIN)/jupyter lab notebooks $(ARGS)

# Browsers run the site's search only when it comes from a server.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build --config-file docs/mkdocs/mkdocs.yml
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 -d build/docs"

test: $(INSTALLED)
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest $(PARALLEL) -m slow $(ARGS)

test-install: $(INSTALLED) $(BUNDLE)
	$(BIN)/python -m pytest -m install $(ARGS)

# pip cannot choose the lowest versions. The tests' own tools stay recent, where NumPy 1 lets them.
test-oldest: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --python .venv-oldest pyproject.toml \
		-o .venv-oldest/lowest.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-oldest \
		--constraint .venv-oldest/lowest.txt --editable '.[test]' pip 'pyarrow<21'
	.venv-oldest/bin/python -m pytest $(PARALLEL) -m 'not (browser or cluster or install or laptop)' $(ARGS)

.venv-newest/.installed: pyproject.toml
	micromamba create -q -y -p "$(CURDIR)/.venv-newest" -c conda-forge python pip
	.venv-newest/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		-e . hypothesis matplotlib pandas pytest pytest-timeout
	@touch $@

# Whatever depends on how Python compiles and pickles code.
test-newest: .venv-newest/.installed
	.venv-newest/bin/python -m pytest -m 'not cluster' \
		tests/serialization tests/client/test_{variables,composite,errors}.py \
		tests/transport/test_shared_memory.py tests/tasks/test_{parfor,refusals}.py \
		tests/examples/test_notebooks.py -k 'not test_notebooks or heat' $(ARGS)

cupy-testbed: $(INSTALLED)
	@bash tests/testbed/prepare-cupy.sh

test-cupy: cupy-testbed
	bash tests/testbed/with-cupy.sh $(BIN)/python -m pytest tests/gpu tests/arrays $(ARGS)

testbed-packages:
	@[ "$$(id -u)" = 0 ] || { echo "The testbed starts Slurm's daemons: run it as root." >&2; exit 1; }
	@for package in $(TESTBED_PACKAGES); do \
		dpkg-query -Wf '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || missing=1; \
	done; \
	[ -z "$$missing" ] || $(APT_INSTALL) $(TESTBED_PACKAGES)

# Everything that downloads happens here, because the tests' namespace has no network.
# gpuhost.sh builds its driver when first run, which two targets must not do at once.
testbed: testbed-packages cupy-testbed
	@for script in $(wildcard tests/testbed/prepare-*.sh); do bash $$script || exit; done
	@bash tests/testbed/gpuhost.sh true

# Only one Slurm can run on a host, so the tests that need none are apart, and can run beside it.
test-cluster: test-slurm test-laptop test-host

test-slurm: testbed
	bash tests/testbed/with-slurm.sh $(BIN)/python -m pytest -m 'cluster and slurm and not trial' $(ARGS)
	bash tests/testbed/with-slurm.sh --old $(BIN)/python -m pytest -m cluster \
		tests/schedulers/conformance/test_slurm.py

test-laptop: testbed
	bash tests/testbed/with-slurm.sh bash tests/testbed/with-laptop.sh \
		$(BIN)/python -m pytest -m 'laptop and not trial' $(ARGS)

trials: testbed
	bash tests/testbed/with-slurm.sh $(BIN)/python -m pytest -m 'trial and cluster' $(ARGS)
	bash tests/testbed/with-slurm.sh bash tests/testbed/with-laptop.sh \
		$(BIN)/python -m pytest -m 'trial and laptop' $(ARGS)

test-host: testbed
	bash tests/testbed/gpuhost.sh $(BIN)/python -m pytest -m 'cluster and not slurm' $(ARGS)

panel: $(BUNDLE)

# JupyterHub's proxy. Among the panel's own packages, every user's install would fetch it.
$(VENV)/hub/.installed: | $(BIN)/pip
	npm install --prefix $(VENV)/hub --no-audit --no-fund --ignore-scripts configurable-http-proxy@5
	@touch $@

browser-testbed: $(VENV)/.lab $(VENV)/hub/.installed panel testbed
	@command -v chromium >/dev/null || $(APT_INSTALL) chromium

test-browser: browser-testbed
	bash tests/testbed/with-slurm.sh $(BIN)/python -m pytest -m browser tests/lab $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak $(ARGS)
ifeq ($(shell id -u),0)
	@bash tests/testbed/sshd.sh install
	bash tests/testbed/gpuhost.sh bash tests/testbed/with-laptop.sh \
		$(BIN)/python -m tests.soak --remote --cells 1500 --cycles 8 $(ARGS)
else
	@echo "The soak through ssh was left out, since it needs root." >&2
endif

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest tests/gpu $(ARGS)
	$(BIN)/python -m benchmarks gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

lint-extension: $(NODE_MODULES)
	cd extension && npm run lint

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
