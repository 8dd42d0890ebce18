PYTHON ?= python3
BIN := .venv/bin
OLDEST := build/oldest

.PHONY: demo test test-oldest lint docs

demo: .venv/with-plot
	$(BIN)/python -m sknocnn._demo

test: .venv/with-test
	$(BIN)/python -m pytest -q -n auto

test-oldest: $(OLDEST)/ready
	$(OLDEST)/bin/python -m pytest -q $(TESTS)

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/with-docs
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Every ">=" in setup.cfg becomes "==".
$(OLDEST)/ready: setup.cfg pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -nE 's/^ +([a-z-]+)(\[.*\])?>=/\1==/p' setup.cfg > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install -q --no-compile -c $(OLDEST)/constraints.txt -e ".[test]"
	touch $@

# One stamp for each extra in setup.cfg.
.venv/with-%: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
