PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test quick lint pytest notebooks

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
	$(BIN)/pytest -n 2 --dist worksteal

notebooks: .venv/notebooks.installed
	$(BIN)/jupyter lab notebooks

.venv/%.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.$(if $(filter base,$*),,[$*])'
	touch $@
