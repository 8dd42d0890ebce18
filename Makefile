PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/with-plot
	$(BIN)/python -m sknocnn._demo

test: .venv/with-test
	$(BIN)/python -m pytest -q

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/with-docs
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra in setup.cfg.
.venv/with-%: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
