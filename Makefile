PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench docs lock

demo: $(VENV)/.local  ## Play CAMEL on the local model, and keep its trace and report
	$(BIN)/orchestrator camel play "Plan a small vegetable garden" \
		--assistant Gardener --user "Home owner" --max-messages 6 --max-tokens 64 --seed 1 \
		--out out/demo-$$(date +%Y%m%d-%H%M%S) $(ARGS)

test: lint  ## Check the code and run the tests; those whose server is not installed are skipped
	$(BIN)/pytest -ra $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p orchestrator
	$(BIN)/lint-imports

bench: $(VENV)/.dev  ## Install the peer engines, and time them beside this one
	PYTHON=$(BIN)/python bash benchmarks/peers/setup.sh
	$(BIN)/python -m benchmarks.peers.compare $(ARGS)

docs: $(VENV)/.dev  ## Write the API reference from the docstrings
	$(BIN)/python docs/reference.py out/api

lock:  ## Pin every package to the version that is installed
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		| sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.local $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
