PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)/lowest
USER_EXTRAS := dask inspect lm-eval math mcmc openai pandas server timestamps

.PHONY: demo test test-lowest lint docs benchmark lock

demo: $(VENV)/.core
	$(BIN)/lookseal demo

# Each worker has one core. glibc keeps freed arrays' memory, which it would otherwise ask the kernel for again.
TEST_ENV := OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

test: $(VENV)/.test
	$(TEST_ENV) $(BIN)/pytest -n auto --dist worksteal -q

# Each dependency that users get is held to its lower bound, in an environment of its own. The test tools are not.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile pyproject.toml --quiet --system-certs --python $(LOWEST) --resolution lowest-direct \
		$(addprefix --extra=,$(USER_EXTRAS)) --output-file $(LOWEST)/lowest.txt
	$(BIN)/uv pip install --quiet --system-certs --python $(LOWEST) --constraint $(LOWEST)/lowest.txt --editable ".[test]"
	OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/pytest -q $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/python -m scripts.reference

benchmark: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --universal --all-extras --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

INSTALL = $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --constraint requirements.lock

$(VENV)/.core: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable .
	touch $@

# The tests compile what they import, which is a small part of what they install.
$(VENV)/.benchmarks: COMPILE := --compile-bytecode
$(VENV)/.test $(VENV)/.benchmarks: $(VENV)/.%: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) $(COMPILE) --editable ".[$*]"
	touch $@
