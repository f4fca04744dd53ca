PYTHON ?= python3
BIN := .venv/bin
# Further Triton versions for `make test`, each installed beside the environment's own.
OTHER_TRITONS ?=
WORKERS ?= 2
# The slow tests lie together, so a worker that runs out takes over some of another's.
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist worksteal --benchmark-disable

.PHONY: run test lint
.SECONDARY:

run: .venv/.installed
	$(BIN)/crossgemm run $(ARGS)

# The workers already fill the cores, so threads inside them only contend.
test: export OMP_NUM_THREADS = 1
# Else each process that a test starts would compile the package again.
test: export PYTHONDONTWRITEBYTECODE =
test: .venv/.installed-dev
	$(PYTEST) tests $(ARGS)
	@set -ex; for version in $(OTHER_TRITONS); do \
		test "$$($(BIN)/python -c 'import triton; print(triton.__version__[:3])')" != $$version || continue; \
		$(MAKE) --no-print-directory .venv/triton-$$version; \
		PYTHONPATH=$(CURDIR)/.venv/triton-$$version $(PYTEST) -m triton tests; \
	done

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) scripts/make_venv.py
	touch $@

.venv/.installed-dev: pyproject.toml
	$(PYTHON) scripts/make_venv.py dev
	touch .venv/.installed $@

.venv/triton-%: | .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ 'triton==$*.*'
