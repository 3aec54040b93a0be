PYTHON ?= python3
BIN := .venv/bin
EXTRAS := --extra dask --extra gym --extra postgres --extra tensorboard
unexport PYTHONDONTWRITEBYTECODE  # or each process that a test starts would compile its imports again

.PHONY: run test quick lint pytest notebooks lowest newest

run: .venv/base.installed
	$(BIN)/python -m tuner.run --study ars_seeding

test: lint pytest

quick: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist worksteal --durations 30

# The quick tier, with each dependency at the lowest version that pyproject.toml allows, or at its newest.
lowest newest: .venv/dev.installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv/$@
	$(BIN)/uv pip compile --quiet --python .venv/$@/bin/python pyproject.toml $(EXTRAS) --no-deps \
		--resolution $(if $(filter lowest,$@),lowest-direct,highest) -o .venv/$@/versions.txt >/dev/null
	$(BIN)/uv pip install --quiet --python .venv/$@/bin/python -c .venv/$@/versions.txt -e '.[dev]'
	.venv/$@/bin/pytest -n 2 --dist worksteal -m 'not slow'

notebooks: .venv/notebooks.installed
	$(BIN)/jupyter lab notebooks

.venv/%.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.$(if $(filter base,$*),,[$*])'
	touch $@
