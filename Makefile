PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN = $(VENV)/bin
# The version that the tests are run with. The package accepts any from 2.9, and Python 3.15 gets the latest.
TORCH ?= torch==2.13.0; python_version < '3.15'
SELECT = -m "not expensive"

.PHONY: demo test test-all pytest lint format benchmark benchmark-tour

demo: $(VENV)/.installed
	$(BIN)/sb3-reinforce compare GridWorld-v0 --seeds 10 --steps 10000

test: lint pytest

test-all: SELECT =
test-all: test

pytest: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal $(SELECT)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: $(VENV)/.installed $(VENV)-peers/.installed
	$(BIN)/python benchmarks/speed.py --peers $(VENV)-peers/bin/python

benchmark-tour: $(VENV)/.installed $(VENV)-peers/.installed
	$(BIN)/python benchmarks/tour.py --peers $(VENV)-peers/bin/python

$(VENV)/.torch $(VENV)-peers/.torch:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "$(TORCH)"
	touch $@

$(VENV)/.installed: setup.cfg | $(VENV)/.torch
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(VENV)/.torch
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@

$(VENV)-peers/.installed: benchmarks/peers/requirements.txt | $(VENV)-peers/.torch
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@
