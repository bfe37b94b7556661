PYTHON ?= python3
BIN := .venv/bin
UV := UV_PYTHON_DOWNLOADS=never $(BIN)/uv
PYTEST := $(BIN)/pytest --tb=short

.PHONY: demo sandbox unit test slow lint helm spark clients browser fuzz chaos differential real-node bench manifests
.PHONY: platforms lowest lock reference

# For example: make sandbox ARGS=--company
demo sandbox: .venv/has-sandbox
	$(BIN)/muster $@ $(ARGS)

# The core, the dialects and the commands that need no cluster.
unit: .venv/has-dev
	$(PYTEST) -n 2 --dist worksteal tests/unit

# Each worker has a control plane of its own, and spends most of its time waiting for it.
test: .venv/has-dev
	$(PYTEST) -n 4 --dist worksteal -m 'not slow'

# Installing, upgrading, certificates, failover, bad connections and the manual's walk-throughs.
slow: .venv/has-dev
	$(PYTEST) -n 4 --dist worksteal -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change in the table of kinds, which the webhook's rules and muster's rights follow.
manifests: .venv/has-dev
	$(BIN)/python -m tests.generate_manifests

# After a change of a command, chart value, queue property, reason, Event, metric or alert.
reference: .venv/has-dev
	$(BIN)/python -m tests.generate_reference

# Whether each platform and Python has the wheels that muster needs.
platforms: .venv/has-dev
	$(PYTEST) -n 4 tests/packaging

# The tests that go through a library, at the lowest versions that pyproject.toml allows.
lowest: .venv/has-dev
	$(UV) venv --quiet --clear --python $(BIN)/python .lowest
	$(UV) pip install --quiet --python .lowest --resolution lowest-direct --editable '.[sandbox,server,test]'
	.lowest/bin/pytest --tb=short -n 3 --dist worksteal -m 'not slow' tests/unit \
		$(patsubst %,tests/cluster/test_%.py,admission devices gangs status_port)

# After a change of the dependencies. ARGS=--upgrade also moves the pins that still fit.
LOCK = $(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate $(ARGS)
lock: .venv/has-dev
	$(LOCK) pyproject.toml --extra server --output-file requirements/image.txt
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' \
		| $(LOCK) - --output-file requirements/build.txt

# The chart's life cycle, with Helm 3 and Helm 4.
helm: .venv/has-dev
	$(PYTEST) tests/helm

# Needs Java 17 or later.
spark: .venv/has-dev .venv/has-spark
	$(PYTEST) tests/spark

# Dask's operator, Airflow's operators and Flink. Needs Java 17.
clients: .venv/has-dev .clients/dask/installed .clients/airflow/installed .clients/flink/installed
	$(PYTEST) tests/clients

# Needs chromium on the PATH.
browser: .venv/has-dev
	$(PYTEST) tests/browser

# MUSTER_SEED=7 chooses other inputs.
fuzz: .venv/has-dev
	MUSTER_FUZZ_RUNS=5000 MUSTER_RUNS=1500 $(PYTEST) -n 2 tests/unit/test_fuzz.py tests/unit/test_promises.py

# CHAOS_SEEDS=1,2,3 and CHAOS_FAULTS=20 choose the runs and their length.
chaos: .venv/has-dev
	$(PYTEST) -s tests/chaos

# DIFFERENTIAL_SEEDS=1,2,3 and DIFFERENTIAL_WORKLOADS=100 choose the runs and their size.
differential: .venv/has-dev
	$(PYTEST) -s tests/differential

# Needs root, and the programs that docs/testing.md lists.
real-node: .venv/has-dev
	$(BIN)/python -m tests.real_node.isolate $(PYTEST) tests/real_node

# For example: make bench ARGS="core webhook"
bench: .venv/has-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

# Their dependencies conflict, so each client has an environment of its own.
.clients/flink/installed: PIP_FLAGS := --no-deps
.clients/%/installed: tests/clients/requirements/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet $(PIP_FLAGS) --requirement $<
	@touch $@
